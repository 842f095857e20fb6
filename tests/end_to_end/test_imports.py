"""What is loaded, and when."""

import subprocess
import sys

import pytest

import jrf

SLOW = {"scipy", "rich", "jinja2", "imagecodecs", "tifffile", "dask", "cv2"}


def loaded(code):
    script = f"import sys, jrf\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split())


def test_the_command_starts_without_the_library():
    assert not loaded("import jrf.cli") & {"numpy", *SLOW}


def test_an_easy_registration_loads_no_slow_package():
    code = "x = jrf.experiments.landscape((120, 150)); jrf.register([x[0][3:], x[1][:-3]]).fused"
    assert not loaded(code) & SLOW


def test_modules_load_on_first_use():
    assert "jrf.fusion.sage" in loaded("jrf.fusion.sage.Sage, jrf.formation.Formation")


@pytest.mark.parametrize("name", ["nothing", "__main__", "a.b"])
def test_an_unknown_name_is_an_attribute_error(name):
    assert not hasattr(jrf, name)
    assert not hasattr(jrf.fusion, name)


def test_every_public_name_is_defined_where_the_stub_says():
    assert [getattr(jrf, name).__name__ for name in jrf.__all__ if name != "hookimpl"] == [
        name for name in jrf.__all__ if name != "hookimpl"
    ]
