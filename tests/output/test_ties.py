"""Ties and distances, as they are saved and shown."""

import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import jrf
from jrf.cli import app
from jrf.experiments import landscape

SCENE = landscape((160, 200))[0]


def placed(pixel, space, origin=(5e5, 4e6)):
    """Two maps, the second 3 rows and 4 columns from where its header says."""
    affine = np.array([[0, pixel, origin[0]], [-pixel, 0, origin[1]], [0, 0, 1]])
    crops = {"a.tif": SCENE[3:, 4:], "b.tif": SCENE[:-3, :-4]}
    return [jrf.Image(x, affine=affine, space=space, name=name) for name, x in crops.items()]


@pytest.mark.parametrize(
    ("images", "shift", "unit"),
    [
        (placed(30, "EPSG:32633"), 150, "m"),
        (placed(10, "EPSG:2263"), 15.24, "m"),  # US survey feet
        (placed(1e-4, "EPSG:4326", (10, 60)), np.hypot(3 * 11.12, 4 * 5.56), "m"),
        (placed(0.5, "RAS"), 2.5, "mm"),
        (placed(0.2, "µm"), 1, "µm"),
    ],
)
def test_the_shift_and_the_error_are_given_as_lengths(images, shift, unit):
    result = jrf.register(images, transform="translation")
    found = result.distances[1]
    assert (found.shift, found.unit) == (pytest.approx(shift, rel=0.01), unit)
    assert found.error == pytest.approx(result.verdicts[1].error * shift / 5, rel=0.1)


@pytest.mark.parametrize("space", [None, "my own bench"])
def test_images_without_a_unit_have_no_distances(space):
    assert jrf.register(placed(2, space)).distances == (None, None)


def test_ties_are_saved_as_a_table_and_loaded(tmp_path):
    images = placed(30, "EPSG:32633")
    images[1] = images[1].changed(np.where(np.arange(196) > 130, SCENE[::-1][3:, 4:], images[1]))
    result = jrf.register(images, transform="translation")
    result.save(tmp_path / "out", report=False)
    ties, loaded = result.ties[1], jrf.load(tmp_path / "out").ties[1]
    assert np.isnan(ties.residuals).any()
    for name in ("points", "residuals", "agree"):
        assert np.array_equal(getattr(loaded, name), getattr(ties, name), equal_nan=True)
    [file] = (tmp_path / "out/ties").iterdir()
    heading, *rows = csv.reader(file.read_text().splitlines())
    assert (file.name, ",".join(heading)) == ("b.csv", "row,column,d_row,d_column,agree,x,y")
    table = np.array([[float(cell or "nan") for cell in row] for row in rows])
    np.testing.assert_allclose(table[:, :5], np.c_[ties.points, ties.residuals, ties.agree])
    np.testing.assert_allclose(table[:, 5:], [5e5, 4e6] + table[:, 1::-1] * [30, -30])


def test_a_record_without_ties_opens(tmp_path):
    jrf.register(placed(1, None)).save(tmp_path / "out", report=False)
    file = tmp_path / "out/transforms.json"
    record = json.loads(file.read_text())
    del record["search"]
    for entry in record["images"]:
        del entry["ties"]
    file.write_text(json.dumps(record))
    loaded = jrf.load(file)
    assert loaded.ties[1].points.shape == (0, 2)
    assert loaded.map_points([0, 0], source=0, target=1) == pytest.approx([3, 4], abs=0.05)


def test_the_command_takes_mirror_and_max_shift_and_says_metres(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = placed(30, "EPSG:32633")
    jrf.write(first, "a.tif")
    jrf.write(second.changed(second.pixels[:, ::-1]), "b.tif")
    options = ["--mirror", "--max-shift", "20", "--transform", "translation"]
    done = CliRunner().invoke(app, ["register", "a.tif", "b.tif", "-o", "out", *options])
    assert done.exit_code == 0
    assert "150 m" in done.output
    settings = jrf.load("out").settings
    assert (settings.mirror, settings.max_shift) == (True, 20)
