"""Scans as files, through the command line."""

import csv
import json

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from jrf.cli import app
from jrf.experiments import cut_tiles, landscape

TILES, STAGE, TRUE = cut_tiles(landscape((420, 520))[0], (3, 4), 128, overlap=0.3, noise=0.003)
NAMES = [f"tile {index}.tif" for index in range(12)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for name, tile in zip(NAMES, TILES, strict=True):
        tifffile.imwrite(tmp_path / "in" / name, tile)
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(app, ["mosaic", *map(str, arguments)])


def placed(*arguments, output="out"):
    outcome = run(*arguments, "-o", output, "--json")
    assert outcome.exit_code == 0, outcome.output
    return np.array([tile["position"] for tile in json.loads(outcome.stdout)["tiles"]])


def assert_true(positions):
    assert_allclose(positions, TRUE - TRUE.min(0), atol=0.3)


def test_a_grid_in_the_order_of_the_numbers(folder):
    assert_true(placed(*sorted(folder.glob("in/*")), "--grid", "3x4"))
    with (folder / "out/positions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == NAMES
    assert_true([[float(row["y"]), float(row["x"])] for row in rows])
    assert tifffile.imread("out/mosaic.tif").dtype == np.uint16


def test_files_listed_by_hand_keep_their_order(folder):
    words = [folder / f"{letter}.tif" for letter in "qwertyuiopas"]
    for name, word in zip(NAMES, words, strict=True):
        (folder / "in" / name).rename(word)
    assert_true(placed(*words, "--grid", "3x4"))


def test_a_spreadsheet_in_micrometres_and_another_order(folder):
    rows = [f"C:\\scan\\{n};{x / 2};{y / 2};7" for n, (y, x) in zip(NAMES, STAGE, strict=True)]
    text = "\r\n".join(
        ["File;X;Y;Z", *(r.replace(".0", ",0").replace(".5", ",5") for r in rows[::-1])]
    )
    (folder / "stage.csv").write_text(text, "utf-8-sig")
    assert_true(placed("in", "--positions", "stage.csv", "--pixel-size", 0.5))


def test_a_tile_configuration_names_its_tiles(folder):
    rows = [f"{name}; ; ({x}, {y})" for name, (y, x) in zip(NAMES, STAGE, strict=True)]
    (folder / "in/TileConfiguration.txt").write_text("# Fiji\ndim = 2\n\n" + "\n".join(rows))
    assert_true(placed("in/TileConfiguration.txt"))


def test_one_ome_tiff_with_stage_positions(folder):
    with tifffile.TiffWriter("scan.ome.tif") as file:
        for tile, (y, x) in zip(TILES, STAGE, strict=True):
            plane = {"PositionX": [-x / 4000], "PositionXUnit": ["mm"], "PositionY": [y / 4]}
            file.write(
                tile, metadata={"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "Plane": plane}
            )
    assert_true(placed("scan.ome.tif"))
    with tifffile.TiffFile("out/mosaic.tif") as file:
        assert 'PhysicalSizeX="0.25"' in file.ome_metadata


@pytest.mark.parametrize(
    ("listing", "extra"), [("positions.csv", ["--rotation"]), ("TileConfiguration.txt", [])]
)
def test_written_positions_give_the_same_mosaic_again(folder, listing, extra):
    first = placed("in", "--grid", "3x4", *extra)
    for name in NAMES:
        (folder / "in" / name).rename(folder / "in" / name.replace("tile", "cycle2"))
    again = placed("in", "--positions", f"out/{listing}", "--placement", "nominal", output="two")
    assert_allclose(again, first, atol=1e-3)
    a, b = (tifffile.imread(f"{name}/mosaic.tif") for name in ("out", "two"))
    assert np.abs(a.astype(int) - b).mean() < 1


def test_names_stay_text(folder):
    (folder / "in" / NAMES[0]).rename(folder / "in/=<b>.tif")
    placed("in", "--grid", "3x4")
    assert "\n'=<b>.tif," in (folder / "out/positions.csv").read_text()
    page = (folder / "out/report.html").read_text()
    assert "=&lt;b&gt;.tif" in page
    assert (page.count("<circle"), page.count("<line")) == (12, page.count("</line>"))
    assert_true(placed("in", "--positions", "out/positions.csv", output="two"))


def test_bad_seams_give_status_3(folder):
    outcome = run("in", "--grid", "3x4", "--overlap", 0.3, "--placement", "nominal", "-o", "out")
    assert outcome.exit_code == 3
    assert "none is good" in outcome.output
    assert '<line class="bad"' in (folder / "out/report.html").read_text()


def test_an_unreadable_tile_is_named_and_nothing_is_written(folder):
    (folder / "in" / NAMES[7]).write_bytes((folder / "in" / NAMES[7]).read_bytes()[:900])
    outcome = run("in", "--grid", "3x4", "-o", "out")
    assert outcome.exit_code == 2
    assert NAMES[7] in outcome.output
    assert not (folder / "out").exists()
