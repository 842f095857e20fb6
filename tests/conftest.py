import os
import shutil
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from typer.testing import CliRunner

import jrf
from jrf import registry
from jrf.cli import app
from jrf.experiments import displace, landscape

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.register_profile("long", max_examples=500, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def sitk():
    with warnings.catch_warnings(action="ignore"):  # its import warns of its own bindings
        import SimpleITK

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    return SimpleITK


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def command():
    """Runs the command line in this process, and gives what it printed."""

    def run(line, status=0):
        with warnings.catch_warnings():
            warnings.simplefilter("always", jrf.FileWarning)
            outcome = CliRunner().invoke(app, line, catch_exceptions=False)
        assert outcome.exit_code == status, outcome.output
        return outcome.output

    return run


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
