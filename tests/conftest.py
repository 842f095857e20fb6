import numpy as np
import pytest
from hypothesis import settings

from jrf.experiments import displace, landscape

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def scene():
    return landscape((240, 300))


@pytest.fixture(scope="session")
def trial(scene):
    return displace(scene, shift=6, degrees=5)
