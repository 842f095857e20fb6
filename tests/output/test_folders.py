"""A folder holds one whole result, whatever happens to the runs that write it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import jrf
from jrf.batches.job import Job
from jrf.io import atomic
from jrf.output.folder import Contents

# Runs a command again and again in forks, each of which a signal stops at one change to the disk.
KILLER = """
import json, os, shutil, signal, sys, jrf.cli, jrf.api.register, jrf.api.mosaic, jrf.plugins
arguments, number, seed = json.loads(sys.argv[1])
CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir"}

def run(left):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    def count(event, details):
        nonlocal left
        if event in CHANGES or event == "open" and details[2] & os.O_CREAT:
            left -= 1
            if left == 0:
                os.kill(os.getpid(), number)
    sys.addaudithook(count)
    sys.argv[1:] = arguments
    try:
        jrf.cli.main()
    except SystemExit as end:
        open(f"{home}/count", "w").write(str(-left)) if left < 0 else None
        os._exit(end.code or 0)

def turn(name, left):
    shutil.copytree("before", name)
    os.chdir(name)
    status = run(left)
    os.chdir(home)
    return status

import random
home = os.getcwd()
assert turn("after", 0) == 0
total = int(open("count").read())
moments = random.Random(seed).sample(range(1, total), min(7, total - 1))
for moment in moments:
    turn(f"killed{moment}", moment)
shutil.rmtree("before")
shutil.copytree(f"killed{moments[0]}", "before")
assert turn("again", 0) == 0
"""
COMMANDS = {
    "register": ("register a.png b.png c.png --export", "register a.png d.png --no-fuse"),
    "mosaic": ("mosaic a.png d.png --grid 1x2 --format zarr", "mosaic a.png d.png --grid 1x2"),
    "apply": ("apply first b.png -s b.png", "apply first c.png -s b.png"),
    "points": ("points first cells.csv -s b.png", "points first cells.csv -s c.png"),
    "fuse": ("fuse a.png b.png", "fuse a.png c.png"),
}


@pytest.fixture(autouse=True)
def pictures(here, scene, rng):
    for name, (top, left) in {"a": (0, 0), "b": (3, 3), "c": (6, 2), "d": (1, 50)}.items():
        jrf.write(np.uint8(250 * scene[0][top : top + 110, left : left + 110]), f"{name}.png")
    jrf.write(rng.integers(0, 255, (110, 110), np.uint8), "x.png")
    Path("cells.csv").write_text("x,y\n50,60\n")


def contents(folder):
    """Each file's bytes, but for those of drafts."""
    files = (each for each in Path(folder).rglob("*") if atomic.DRAFT not in str(each))
    return {str(x.relative_to(folder)): x.read_bytes() for x in files if x.is_file()}


def comparable(files):
    return {name: b"" if name.endswith(".tif") else data for name, data in files.items()}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
@pytest.mark.parametrize("name", [*COMMANDS, "new"])
def test_a_killed_command_leaves_the_old_result_the_new_one_or_a_refusal(
    here, command, name, number
):
    first, second = COMMANDS.get(name, (None, COMMANDS["register"][0]))
    output = {"apply": "out/o.png", "fuse": "out/o.png", "points": "out/o.csv"}.get(name, "out")
    command("register a.png b.png c.png -o first --no-fuse")
    if first:
        command(f"{first} -o {output}")
        Path("out/notes.txt").write_text("mine")
    inputs = list(here.iterdir())
    Path("before").mkdir()
    for each in inputs:
        each.rename(Path("before", each.name))
    old = comparable(contents("before/out"))
    job = json.dumps([f"{second} -o {output} --overwrite".split(), number, 0])

    subprocess.run([sys.executable, "-c", KILLER, job], check=True, capture_output=True)

    new, killed = comparable(contents("after/out")), list(Path().glob("killed*"))
    assert len(killed) >= 3
    for folder in killed:
        if comparable(contents(folder / "out")) not in (old, new):
            assert number == signal.SIGKILL
            assert (folder / "out/notes.txt").read_text() == "mine"
            with pytest.raises(jrf.InputError, match="incomplete"):
                jrf.load(folder / "out")
        assert number == signal.SIGKILL or not list(folder.rglob(f"{atomic.DRAFT}*"))
    assert comparable(contents("again/out")) == new


@pytest.mark.parametrize("listed", [True, False])
def test_overwriting_removes_the_earlier_result_and_keeps_the_users_files(command, listed):
    command("register a.png b.png c.png -o out --export --format zarr")
    if not listed:  # as version 0.1.0 left it
        for each in (*Path("out/ties").iterdir(), Path("out", atomic.MANIFEST)):
            each.unlink()
    Path("out/aligned/notes.txt").write_text("mine")
    command("register a.png d.png -o out --overwrite --no-fuse")
    command("register a.png d.png -o fresh --no-fuse")
    assert contents("out") == contents("fresh") | {"aligned/notes.txt": b"mine"}
    assert not Path("out/transforms").exists()


def test_an_earlier_result_that_is_an_input_is_not_removed(command):
    command("register a.png b.png -o out")
    before = contents("out")
    assert "is an input" in command("register a.png out/fused.png -o out --overwrite --no-fuse", 2)
    assert "is an input" in command(
        "points out cells.csv -s b.png -o out/transforms.json --overwrite", 2
    )
    assert contents("out") == before


def test_an_altered_list_removes_nothing_outside_its_folder(here, command):
    command("register a.png b.png -o out")
    Path("out", atomic.MANIFEST).write_text(
        json.dumps({"files": ["../x.png", str(here / "d.png")]})
    )
    command("register a.png c.png -o out --overwrite")
    assert (Path("x.png").exists(), Path("d.png").exists()) == (True, True)


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_runs_into_one_folder_the_slower_is_refused(command, exists):
    if exists:
        Path("out").mkdir()

    def slower():
        with atomic.replacing(Path("out"), "mine.txt", overwrite=False) as new:
            (new / "mine.txt").touch()
            command("register a.png b.png -o out")

    with pytest.raises(jrf.InputError, match="not empty"):
        slower()
    assert sorted(os.listdir("out/aligned")) == ["a.png", "b.png"]
    assert not [*Path().rglob("mine.txt"), *Path().rglob(f"{atomic.DRAFT}*")]


def test_a_failed_transform_is_never_used_as_if_it_were_good(command):
    command("register a.png b.png x.png -o out --export", 3)
    names = set(contents("out"))
    assert {"aligned/b.png", "failed/x.png", "transforms/1.tfm"} <= names
    assert not names & {"aligned/x.png", "transforms/2.tfm"}
    for line in (
        "apply out x.png -s x.png -o o.png",
        "points out cells.csv -s b.png --target x.png",
    ):
        assert "x.png: failed" in command(line, 2)
    with pytest.warns(jrf.AlignmentWarning, match=r"images\[2\] failed"):
        jrf.load("out").map_points([1, 2], source=2)
    command("register a.png b.png x.png -o stacked --stack", 3)
    bands = jrf.read_frames("stacked/aligned/stack.tif")
    assert [bool(band.usable[50, 50]) for band in bands] == [True, True, False]


def test_a_mistyped_position_is_refused_by_its_tiles_name(command):
    Path("stage.csv").write_text("name,x,y\na.png,0,0\nd.png,50,1\nb.png,3e6,3\n")
    assert "(b.png) lies 2,999,840 px from all other" in command("mosaic stage.csv -o out", 2)
    Path("stage.csv").write_text("name,x,y\na.png,0,0\nd.png,50,1\nb.png,3000,3\n")
    command("mosaic stage.csv -o out")


def test_a_batch_notices_a_changed_zarr_store(here):
    pixels = np.asarray(jrf.read("a.png"))
    stores = [zarr.create_array(f"{name}.zarr", data=pixels, chunks=(64, 64)) for name in "ab"]
    job = Job("g", [here / "a.zarr", here / "b.zarr"], here, {}, {}, Contents(*[False] * 5))
    job.run()
    record = json.loads((job.folder / "batch.json").read_text())
    record["made_from"]["files"] = [stamp[:3] for stamp in record["made_from"]["files"]]
    for text in (None, json.dumps(record)):  # the second is as version 0.1.0 wrote it
        if text:
            (job.folder / "batch.json").write_text(text)
        assert job.finished()
    (job.folder / "notes.txt").write_text("mine")
    stores[1][:] = np.asarray(jrf.read("b.png"))
    assert not job.finished()
    job.run()
    assert_allclose(jrf.load(job.folder).map_points([50, 50], source=1), [53, 53], atol=0.1)
    assert (job.folder / "notes.txt").exists()


def test_a_batch_has_its_folder_alone_and_leaves_no_other_batchs_groups(here):
    options = {"workers": 1, "report": False, "fuse": False}
    pair = ["a.png", "b.png"]
    jrf.batch({"one": pair, "two": pair}, "out", **options)
    with pytest.raises(jrf.InputError, match="two was made from other files"):
        jrf.batch({"one": pair}, "out", **options)
    with atomic.locked(here / "out/groups"), pytest.raises(jrf.InputError, match="Another batch"):
        jrf.batch({"one": pair}, "out", **options, overwrite=True)
    jrf.batch({"one": pair}, "out", **options, overwrite=True)
    assert sorted(os.listdir("out/groups")) == [".jrf-batch", "one"]


def test_a_picture_past_pillows_own_limit_is_read(monkeypatch):
    wanted = np.asarray(jrf.read("a.png"))
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 100)
    for name in ("a.png", "a.bmp", "a.pgm"):
        jrf.write(wanted, name)
        assert_array_equal(jrf.read(name), wanted)
    jrf.write(wanted, "a.jpg")
    assert jrf.read("a.jpg").shape == wanted.shape
