import csv
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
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
        (["register", "a.png"], "only one image"),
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


def test_json_and_quiet():
    done = run("register", "a.png", "c.tif", "-o", "out", "--json", "--no-fuse")
    assert [each["status"] for each in json.loads(done.stdout)["images"]] == ["ok", "ok"]
    assert not list(Path("out").glob("fused*"))
    assert run("register", "a.png", "c.tif", "-o", "other", "-q").output == ""


def test_channel_nodata_and_mask(trial, rng):
    bands = np.stack([rng.integers(1, 60_000, trial.images[1].shape), 1 + 900 * trial.images[1]])
    bands[:, :40] = 0
    jrf.write(jrf.Image(bands.astype("u2"), channel_axis=0), "bands.tif")
    jrf.write(jrf.Image(np.uint8(np.indices(bands.shape[1:])[1] > 30)), "mask.png")
    options = "--channel", "1", "--nodata", "0", "--mask", "mask.png"
    assert run("register", "a.png", "bands.tif", "-o", "out", *options).exit_code == 0
    result = jrf.load("out")
    assert replace(trial, images=trial.images[:2]).apd(result.map_points) < 0.1
    assert (result.aligned[1].nodata, result.aligned[1].usable[:15].any()) == (0, False)


def test_stack_writes_the_bands_as_one_file():
    assert (
        run("register", "c.tif", "sub/a.png", "-o", "out", "--stack", "--frame", "common").exit_code
        == 0
    )
    stack = tifffile.imread("out/aligned/stack.tif")
    assert np.array_equal(stack, jrf.register(["c.tif", "sub/a.png"], frame="common").aligned)
    assert np.array_equal(stack, jrf.load("out").aligned)


@pytest.mark.parametrize("axes", ["TYX", "CYX", "ZYX", "TCYX"])
def test_the_frames_of_one_file_come_back_as_one_file(scene, axes):
    frames = np.array([scene[0][10 + n : 210 + n, 20 - 2 * n : 270 - 2 * n] for n in range(4)])
    frames = np.stack([frames, frames / 2], 1) if axes == "TCYX" else frames
    notes = {"axes": axes, "unit": "um"}
    tifffile.imwrite("=movie.tif", frames, imagej=True, resolution=(2, 2), metadata=notes)
    assert run("register", "=movie.tif", "-o", "out", "--no-fuse").exit_code == 0
    with tifffile.TiffFile("out/aligned/=movie.tif") as tiff:
        assert (tiff.series[0].axes, tiff.pages.first.resolution) == (axes, (2, 2))
        assert np.nanmax(np.abs(tiff.asarray() - frames[0])) < 0.02
    last = list(csv.DictReader(Path("out/motion.csv").read_text().splitlines()))[-1]
    assert last["name"] == "'=movie.tif 3"
    found = [float(last[key]) for key in ("shift_x", "shift_y", "rotation", "zoom")]
    assert found == pytest.approx([6, -3, 0, 1], abs=0.02)


def test_apply_moves_labels_and_chains_results():
    run("register", "a.png", "c.tif", "-o", "first")
    run("register", "sub/a.png", "a.png", "-o", "second", "--frame", "union")
    labels = (jrf.read("c.tif").pixels > 30_000).astype(np.uint8) * 7
    jrf.write(jrf.Image(labels), "labels.png")
    chain = "-s", "c.tif", "--then", "second", "-s", "1", "--target", "0"
    assert (
        run(
            "apply", "first", "labels.png", "-o", "l.png", *chain, "--interpolation", "label"
        ).exit_code
        == 0
    )
    direct = jrf.register(["sub/a.png", "c.tif"]).apply(labels, source=1, interpolation="label")
    assert set(np.unique(jrf.read("l.png"))) == {0, 7}
    assert (jrf.read("l.png").pixels == direct.pixels).mean() > 0.995


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        ("name,x,y\ncell,30.5,40\n", ","),
        ("\ufeffCells of slide 3;;\r\n;;\r\nName; Y ;X\r\ncell;40;30,5\r\n;;\r\n", ";"),
        ('name\trow\tcolumn\n"a, b"\t40\t30.5', "\t"),
    ],
)
def test_points_are_read_as_spreadsheets_save_them(text, delimiter):
    run("register", "a.png", "c.tif", "-o", "out")
    Path("p.csv").write_bytes(text.encode())
    printed = run("points", "out", "p.csv", "-s", "c.tif").stdout
    row = [cells for cells in csv.reader(printed.splitlines(), delimiter=delimiter) if any(cells)][
        -1
    ]
    found = [float(cell.replace(",", ".")) for cell in row[1:]]
    expected = jrf.load("out").map_points([40, 30.5], source=1)
    assert found == pytest.approx(expected[::-1] if delimiter == "," else expected, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "message"), [("1,2\n", "needs a heading"), ("x,y\n1,two\n", "row 2")]
)
def test_a_bad_table_is_explained(text, message):
    run("register", "a.png", "c.tif", "-o", "out")
    Path("p.csv").write_text(text)
    done = run("points", "out", "p.csv", "-s", "1")
    assert (done.exit_code, message in done.stderr) == (2, True)


def test_an_interrupt_leaves_no_file(monkeypatch):
    def interrupted(image, file, format):
        file.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr("jrf.output.folder.encode", interrupted)
    assert run("register", "a.png", "c.tif", "-o", "out").exit_code == 130
    assert files(".") == NAMES


def test_help_does_not_load_the_library():
    code = "import sys, jrf.cli; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
