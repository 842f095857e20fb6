import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from jrf import registry
from jrf.experiments import displace, landscape

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.register_profile("long", max_examples=500, deadline=None, database=None)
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


@pytest.fixture(scope="session")
def install_example(tmp_path_factory):
    """Builds a package of examples/ with pip, and gives the folder that it is installed in."""

    def install(name):
        home = tmp_path_factory.mktemp(name)
        source = shutil.copytree(Path(__file__).parent.parent / "examples" / name, home / "source")
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
        subprocess.run(
            [*pip, "--no-index", "--target", home / "site", source], check=True, cwd=home
        )
        return home / "site"

    return cache(install)


@pytest.fixture
def example_plugin(install_example, monkeypatch):
    site = install_example("plugin")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    registry.installed.cache_clear()
    yield
    registry.installed.cache_clear()
