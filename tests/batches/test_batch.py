"""Batches, on local processes and on a scheduler with two workers of its own."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import jrf
from jrf.batches.groups import as_groups, folder_for, incomplete
from jrf.cli import app
from jrf.experiments import displace, landscape

DEADLY = """
import os, jrf

class Deadly:
    def fuse(self, sources, workers):
        if sources.shape[1] == 77:
            os._exit(1)
        return sources[0]

@jrf.hookimpl
def jrf_fusion_rules():
    return {"deadly": Deadly}
"""


def capture(folder, number, shape=(96, 128), scene=None):
    """Three bands, each displaced in the same way in every capture."""
    trial = displace(scene or landscape(shape, seed=number)[:3], shift=3, degrees=2, crop=False)
    for band, image in enumerate(trial.images, 1):
        jrf.write(jrf.Image(np.uint8(255 * image.clip(0, 1))), folder / f"IMG_{number}_{band}.png")
    return trial


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flight [1]")
    for number in range(24):
        capture(folder, number)
    return folder


def pattern(folder):
    return f"{folder}/IMG_{{group}}_*.png"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def started(*command, cwd):
    with subprocess.Popen(
        [sys.executable, *command], stderr=subprocess.DEVNULL, cwd=cwd
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def cluster(home, *preamble):
    """The address of a scheduler on loopback, and its two workers' processes."""
    note = home / "scheduler.json"
    common = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    common += "--scheduler-file", note
    dask = "-c", ";".join([*preamble, "from dask.__main__ import main; main()"])
    with ExitStack() as stack:
        stack.enter_context(started(*dask, "scheduler", "--port", "0", *common, cwd=home))
        wait_for(lambda: note.exists() and note.read_text().endswith("}"))
        worker = *dask, "worker", "--nthreads", "1", "--no-nanny", *common
        workers = [stack.enter_context(started(*worker, cwd=home)) for _ in range(2)]
        address = json.loads(note.read_text())["address"]
        with Client(address) as client:
            client.wait_for_workers(2, 120)
        yield address, workers


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster")) as (found, _):
        yield found


@pytest.fixture(scope="module")
def expected(flight, address, tmp_path_factory):
    out = tmp_path_factory.mktemp("expected")
    jrf.batch(pattern(flight), out, scheduler=address)
    return contents(out)


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def finished(out):
    return {
        each.parent.name: each.stat().st_mtime_ns for each in out.glob("groups/[!.]*/batch.json")
    }


def test_a_group_comes_out_as_it_does_alone(flight, expected, tmp_path):
    jrf.register(sorted(flight.glob("IMG_7_*"))).save(tmp_path)
    alone = contents(tmp_path)
    del alone[".jrf-files"]  # a group's also lists its batch.json
    assert alone == {name: expected[f"groups/7/{name}"] for name in alone}


def test_local_processes_give_the_same_files(flight, expected, tmp_path):
    outcome = CliRunner().invoke(app, ["batch", pattern(flight), "-o", tmp_path, "--workers", "2"])
    assert (outcome.exit_code, outcome.output[:14]) == (0, "Groups: 24 ok.")
    assert contents(tmp_path) == expected


def test_bad_groups_stop_nothing_and_come_first(flight, address, tmp_path):
    names = {"=1+1": "IMG_1", "<b>/../x": "IMG_2"}
    groups = {name: sorted(flight.glob(f"{stem}_*")) for name, stem in names.items()}
    groups["unrelated"] = [flight / "IMG_1_1.png", flight / "IMG_2_1.png"]
    groups["lost"] = [flight / "IMG_1_1.png", flight / "gone.png"]

    outcomes = jrf.batch(groups, tmp_path, scheduler=address)

    assert [each.status for each in outcomes] == ["error", "failed", "ok", "ok"]
    rows = list(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))
    assert {row["group"] for row in rows[2:]} == {"'=1+1", "<b>/../x"}
    assert "gone.png" in rows[0]["reason"]
    assert rows[1]["image"] == "IMG_2_1.png"
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page
    assert page.index("lost") < page.index("unrelated") < page.index("=1+1")
    assert set(finished(tmp_path)) == {"=1+1", "%3Cb%3E%2F..%2Fx", "unrelated"}


def test_a_worker_that_is_killed_loses_nothing(flight, expected, tmp_path):
    out = tmp_path / "out"
    with cluster(tmp_path) as (address, workers):
        jrf.batch(
            pattern(flight),
            out,
            scheduler=address,
            progress=lambda _, done: done > 0.2 and workers[0].kill(),
        )
        assert workers[0].poll() is not None
    assert contents(out) == expected


def test_a_killed_run_resumes(flight, expected, address, tmp_path):
    out = tmp_path / "out"
    with cluster(tmp_path) as (own, _):
        command = "-m", "jrf", "batch", pattern(flight), "-o", out, "--scheduler", own
        with started(*command, cwd=tmp_path):
            wait_for(lambda: len(finished(out)) >= 3)
    before = finished(out)

    jrf.batch(pattern(flight), out, scheduler=address)

    assert len(before) < 24
    assert before.items() <= finished(out).items()
    assert contents(out) == expected


def test_a_full_disk_stops_the_run_and_spoils_nothing(flight, expected, address, tmp_path):
    out, full = tmp_path / "out", "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (9000,) * 2)"
    with cluster(tmp_path, full) as (own, _):
        outcome = CliRunner().invoke(app, ["batch", pattern(flight), "-o", out, "--scheduler", own])
    assert (outcome.exit_code, finished(out)) == (2, {})
    assert "File too large" in outcome.output

    jrf.batch(pattern(flight), out, scheduler=address)

    assert contents(out) == expected


def test_a_group_that_kills_its_workers_is_the_only_one_lost(tmp_path, monkeypatch):
    (tmp_path / "deadly.py").write_text(DEADLY)
    (tmp_path / "deadly-1.dist-info").mkdir()
    (tmp_path / "deadly-1.dist-info" / "METADATA").write_text("Name: deadly\nVersion: 1\n")
    (tmp_path / "deadly-1.dist-info" / "entry_points.txt").write_text("[jrf]\ndeadly = deadly\n")
    for number in range(3):
        capture(tmp_path, number, (77 if number == 1 else 96, 128))
    env = {
        **os.environ,
        "PYTHONPATH": str(tmp_path),
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0",
    }
    options = "-o", "out", "--fusion", "deadly", "--workers", "1", "--json"
    command = sys.executable, "-m", "jrf", "batch", pattern(tmp_path), *options

    done = subprocess.run(command, capture_output=True, env=env, cwd=tmp_path)

    statuses = {each["group"]: each["status"] for each in json.loads(done.stdout)["groups"]}
    assert (done.returncode, statuses) == (3, {"0": "ok", "1": "error", "2": "ok"})


def test_changed_files_or_settings_need_overwrite(flight, address, tmp_path):
    for file in flight.glob("IMG_[12]_*"):
        shutil.copy(file, tmp_path)
    out, options = tmp_path / "out", {"scheduler": address, "report": False}
    jrf.batch(pattern(tmp_path), out, **options)
    before = finished(out)
    capture(tmp_path, 2, (99, 120))

    for changes in ({}, {"transform": "affine"}):
        with pytest.raises(jrf.InputError, match="other files or settings"):
            jrf.batch(pattern(tmp_path), out, **options, **changes)
    jrf.batch(pattern(tmp_path), out, **options, overwrite=True)

    assert finished(out)["1"] == before["1"]
    assert jrf.load(out / "groups" / "2").grid.shape == (99, 120)


def test_a_rig_is_estimated_once_and_checked_in_each_capture(flight, address, tmp_path):
    for file in flight.glob("IMG_?_*"):
        shutil.copy(file, tmp_path)
    trial = capture(tmp_path, 10, scene=[np.full((96, 128), 0.5)] * 3)
    capture(tmp_path, 11, (99, 120))
    capture(tmp_path, 12, scene=[np.roll(x, 3 * i) for i, x in enumerate(landscape((96, 128))[:3])])

    outcomes = jrf.batch(pattern(tmp_path), tmp_path / "out", rig=5, scheduler=address)

    poor = {each.group: each.status for each in outcomes if each.status != "ok"}
    assert poor == {"10": "doubtful", "11": "error", "12": "doubtful"}
    blank, other = (jrf.load(tmp_path / "out" / "groups" / name) for name in ("10", "3"))
    assert trial.apd(blank.map_points) < 0.08
    assert_allclose(blank.transforms[2].matrix, other.transforms[2].matrix)
    before = finished(tmp_path / "out")
    jrf.batch(pattern(tmp_path), tmp_path / "out", rig=5, scheduler=address)
    assert finished(tmp_path / "out") == before


def test_overwriting_with_another_flight_finds_a_new_rig(address, tmp_path):
    for name, step in (("monday", 2), ("tuesday", -3)):
        (tmp_path / name).mkdir()
        for number in range(3):
            bands = landscape((96, 128), seed=number)[:3]
            scene = [np.roll(band, step * index, 1) for index, band in enumerate(bands)]
            capture(tmp_path / name, number, scene=scene)
        options = {"rig": 2, "scheduler": address, "overwrite": True, "report": False}
        outcomes = jrf.batch(pattern(tmp_path / name), tmp_path / "out", **options)
        assert [each.status for each in outcomes] == ["ok"] * 3
    before = finished(tmp_path / "out")
    jrf.batch(pattern(tmp_path / name), tmp_path / "out", **options)
    assert finished(tmp_path / "out") == before


@pytest.mark.parametrize(("stack", "status"), [(False, "doubtful"), (True, "error")])
def test_a_capture_that_lacks_a_band_is_not_ok(address, tmp_path, stack, status):
    for number in range(3):
        capture(tmp_path, number)
    (tmp_path / "IMG_1_2.png").unlink()
    outcomes = jrf.batch(pattern(tmp_path), tmp_path / "out", stack=stack, scheduler=address)
    assert [each.status for each in outcomes] == [status, "ok", "ok"]
    assert "IMG_1_2.png" in outcomes[0].reason
    assert (tmp_path / "out/groups/1").exists() != stack


@pytest.mark.parametrize(
    ("groups", "lacking"),
    [
        ({"1": "B1_1 B2_1", "2": "B1_2 B2_2", "3": "B1_3 B2_3"}, ""),
        ({"a": "a_r a_g a_b", "b": "b_r b_g b_b", "c": "c_r c_g c_x"}, "c"),
        ({"a": "a/r a/g a/b", "b": "b/r b/b"}, "b"),
        ({"a": "1 2 3", "b": "4 5 6", "c": "7 8"}, "c"),
        ({"a": "1 2 3", "b": "4 5"}, ""),
    ],
)
def test_a_missing_band_is_known_by_its_name_or_by_the_count(groups, lacking):
    found = incomplete({name: list(map(Path, files.split())) for name, files in groups.items()})
    assert "".join(found) == lacking


@pytest.mark.parametrize(
    "text",
    [
        "group,file\na,1.png\nb,3.png\na\xa0,2.png\nb,4.png\n",
        "\ufeffnotes\r\n\r\nRed; Group ;NIR;\r\n1.png;a;2.png;\r\n;;;\r\n3.png ;b; 4.png",
        'file\tgroup\tnote\n"1.png"\ta\n2.png\ta\tx\n3.png\tb\n4.png\tb\n',
    ],
)
def test_a_manifest_may_be_long_or_wide(tmp_path, text):
    (tmp_path / "m.csv").write_bytes(text.encode())
    files = [tmp_path / f"{number}.png" for number in range(1, 5)]
    assert as_groups(tmp_path / "m.csv") == {"a": files[:2], "b": files[2:]}


@pytest.mark.parametrize(
    ("groups", "options", "message"),
    [
        ("group,file\na,\n", {}, "row 2"),
        ("a,b\n1,2\n", {}, "needs a heading"),
        ("group,file\n", {}, "no group"),
        ("group,file\na,1\nA,2\n", {}, "only in case"),
        ("group,file\na,1\n", {"transform": "wobbly"}, "no transform model"),
        ("group,file\na,1\n", {"transform": "bspline", "rig": 3}, "is a matrix"),
        ("group,file\na,out/groups/a/1.png\n", {}, "lies in the output"),
    ],
)
def test_a_bad_batch_is_refused_before_it_starts(tmp_path, groups, options, message):
    (tmp_path / "m.csv").write_text(groups)
    with pytest.raises(jrf.InputError, match=message):
        jrf.batch(tmp_path / "m.csv", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["..", ".", "a/b", "a\\b", " x.", "%2F", "é:*", "\udcff"])
def test_any_name_becomes_one_folder_of_its_own(name):
    folder = folder_for(name)
    assert Path(folder).parts == (folder,)
    assert folder[0] != "."
    assert folder != folder_for(folder)
