import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import jrf
from jrf.cli import app

NAMES = ["a.png", "b [red].jpg", "c.tif", "sub/a.png"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, trial):
    monkeypatch.chdir(tmp_path)
    for name, image, dtype in zip(NAMES, trial.images, ["u1", "u1", "u2", "u2"], strict=True):
        levels = (image.clip(0, 1) * np.iinfo(dtype).max).astype(dtype)
        jrf.write(jrf.Image(levels), name)


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def files(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*") if p.is_file())


def test_register_writes_every_image_in_its_own_format(trial):
    done = run("register", *NAMES, "-o", "out", "--reference", "c.tif")
    assert (done.exit_code, done.stdout.count(" ok "), done.stderr) == (0, 4, "")
    assert "b [red].jpg" in done.stdout
    aligned = ["aligned/a-3.png", "aligned/a.png", "aligned/b [red].jpg", "aligned/c.tif"]
    assert [name for name in files("out") if name.startswith("aligned")] == aligned
    result = jrf.load("out")
    assert trial.apd(result.map_points) < 0.08
    assert [image.dtype for image in result.aligned] == ["u1", "u1", "u2", "u2"]
    assert np.array_equal(result.aligned[2], jrf.read("c.tif"))


def test_a_failed_image_gives_status_3_and_still_an_output(rng):
    jrf.write(jrf.Image(rng.integers(0, 255, (200, 200), np.uint8)), "noise.png")
    done = run("register", "a.png", "c.tif", "noise.png", "-o", "out", "--transform", "rigid")
    assert (done.exit_code, jrf.load("out").verdicts[2].status) == (3, "failed")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["register", "a.png"], "At least 2"),
        (["register", "a.png", "absent.png"], "absent.png"),
        (["register", "a.png", "sub"], "sub"),
        (["register", "a.png", "c.tif", "--transform", "x"], "no transform model"),
        (["register", "a.png", "c.tif", "--reference", "z.png"], "z.png"),
        (["fuse", "a.png", "c.tif"], "must end in"),
    ],
)
def test_bad_input_gives_status_2_and_writes_nothing(arguments, message):
    done = run(*arguments, "-o", "out")
    assert (done.exit_code, message in done.stderr, files(".")) == (2, True, NAMES)


def test_earlier_output_needs_overwrite_and_inputs_are_never_replaced():
    assert run("register", "a.png", "c.tif", "-o", "out").exit_code == 0
    assert "not empty" in run("register", "a.png", "c.tif", "-o", "out").stderr
    assert run("register", "a.png", "c.tif", "-o", "out", "--overwrite").exit_code == 0
    before = Path("out/aligned/c.tif").read_bytes()
    done = run("register", "a.png", "out/aligned/c.tif", "-o", "out", "--overwrite")
    assert (done.exit_code, Path("out/aligned/c.tif").read_bytes()) == (2, before)
    assert "is an input" in run("fuse", "a.png", "c.tif", "-o", "c.tif", "--overwrite").stderr


@pytest.mark.parametrize(("name", "white"), [("f.tif", 1), ("f.png", 65535)])
def test_fuse_writes_what_the_library_gives(name, white):
    assert run("fuse", "a.png", "c.tif", "-o", name).exit_code == 0
    assert np.allclose(jrf.read(name).pixels / white, jrf.fuse(["a.png", "c.tif"]), atol=1e-4)


def test_fuse_takes_weights_and_polarity_and_writes_a_map():
    options = "--weight", "1", "--weight", "2", "--polarity", "c.tif", "--map", "map.png"
    assert run("fuse", "a.png", "c.tif", "-o", "f.tif", *options).exit_code == 0
    fused = jrf.fuse(["a.png", "c.tif"], weights=[1, 2], polarity=1)
    assert np.array_equal(jrf.read("f.tif"), fused)
    assert np.array_equal(jrf.read("map.png"), jrf.source_map(["a.png", "c.tif"], fused))


def test_score_prints_what_the_library_gives():
    done = run("score", "a.png", "c.tif", "--fused", "sub/a.png")
    printed = {name: float(value) for name, value in map(str.split, done.stdout.splitlines())}
    assert printed == pytest.approx(jrf.score(["a.png", "c.tif"], "sub/a.png"), abs=1e-4)


def test_the_demo_runs_as_a_program():
    done = subprocess.run([sys.executable, "-m", "jrf", "demo"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count(" ok ")) == (0, 4)
    assert jrf.read("jrf-demo.png").rgb
