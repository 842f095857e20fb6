"""Damaged copies of what jrf parses itself are read, or refused with a clear error."""

import json
import re
from contextlib import suppress

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import jrf
from jrf.batches.groups import as_groups
from jrf.experiments import distort, landscape
from jrf.io.files import read_within
from jrf.output.tables import move_points
from jrf.stitching import layout as scans

PIECES = [
    b"",
    b",",
    b";",
    b'"',
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"-",
    b"1e999",
    b"nan",
    b"9" * 5000,
    b"(",
    b"=",
]
VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    2**70,
    1e308,
    "",
    "x",
    "../a",
    [],
    [0],
    [[1]],
    [None] * 3,
    {},
    {"a": 1},
]
TILES = [jrf.Image(np.zeros((9, 9)), name=name) for name in ("a.tif", "b.tif")]
ROUTE = jrf.Route(TILES[0].grid, TILES[1].grid, jrf.MatrixMap(np.eye(3)))


def finite_positions(file):
    assert np.isfinite(scans.as_stage(file, TILES, 1).positions).all()


TEXTS = {
    "points.csv": (b'id,x,y\n"a, b",1.5,2\nc,3,4\n', lambda file: move_points(file, ROUTE)),
    "positions.csv": (b"name;x;y;rotation\na.tif;0;0;0\nb.tif;5,5;1;0,1\n", finite_positions),
    "TileConfiguration.txt": (
        b"# c\ndim = 2\na.tif; ; (0.0, 0.0)\nb.tif; ; (5.5, 1)\n",
        finite_positions,
    ),
    "groups.csv": (b"group,file\na,1.png\na,2.png\n", as_groups),
}


@st.composite
def damaged(draw, content, pieces):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        content = content[:start] + draw(pieces) + content[start + draw(st.integers(0, 4)) :]
    return content


@st.composite
def altered(draw, record):
    """With one value, at any depth, replaced or dropped."""
    if not record or not isinstance(record, dict | list) or not draw(st.integers(0, 7)):
        return draw(st.sampled_from(VALUES))
    copy = record.copy()
    key = draw(st.sampled_from(list(record) if isinstance(record, dict) else range(len(record))))
    copy[key] = draw(altered(record[key]))
    if not draw(st.integers(0, 15)):
        del copy[key]
    return copy


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("home"), distort(landscape((64, 64))[:2], size=0.5)[0]
    jrf.register(images, method="zhu2019").save(folder / "linear", report=False)
    jrf.register(images, transform="bspline").save(folder / "bent", report=False)
    jrf.write(jrf.Image(np.ones((2, 20, 30)), channel_axis=0, space="µm"), folder / "a.zarr")
    return folder


@pytest.mark.parametrize("name", TEXTS)
@given(data=st.data())
def test_tables(home, name, data):
    content, use = TEXTS[name]
    (home / name).write_bytes(data.draw(damaged(content, st.sampled_from(PIECES))))
    with suppress(jrf.InputError):
        use(home / name)


@pytest.mark.parametrize("name", ["linear", "bent"])
@given(data=st.data())
def test_a_saved_result_that_loads_can_be_used(home, name, data):
    record = json.loads((home / name / "transforms.json").read_text())
    (home / name / "altered.json").write_text(json.dumps(data.draw(altered(record))))
    with suppress(jrf.InputError):
        result = jrf.load(home / name / "altered.json")
        assert result.map_points([[3, 4]], source=1).shape == (1, 2)
        assert result.apply(np.ones((64, 64)), source=1).shape == result.grid.shape
        assert {verdict.status for verdict in result.verdicts} <= {"ok", "doubtful", "failed"}
        assert result.aligned[1].ndim == result.fused.ndim == 2


@given(st.data())
def test_ome_zarr_metadata(home, data):
    notes = home / "a.zarr" / ".zattrs"
    before = notes.read_text()
    notes.write_text(json.dumps(data.draw(altered(json.loads(before)))))
    try:
        with suppress(jrf.InputError):
            image = jrf.read(home / "a.zarr")
            assert image.pixels.size == 1200
            jrf.write(image, home / "copy.tif")
    finally:
        notes.write_text(before)


@pytest.mark.parametrize(
    "options", [{"tile": (16, 16), "ome": True}, {"rowsperstrip": 5, "compression": "zlib"}, {}]
)
@given(data=st.data())
def test_tiff_layouts(home, options, data):
    file = home / "a.tif"
    tifffile.imwrite(file, np.ones((20, 30), "u1"), **options)
    content = bytearray(file.read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(4, 220))] = data.draw(st.integers(0, 255))
    file.write_bytes(content)
    for most in (0, np.inf):
        with suppress(jrf.InputError):
            image = read_within(file, most)
            assert image.cropped((slice(0, 1),) * image.ndim).dtype == image.dtype


@given(st.text("{}rowcl()[]*+?\\._0", max_size=14))
def test_patterns_for_tile_names(pattern):
    tiles = [tile.changed(name=f"t_{index}_0.tif") for index, tile in enumerate(TILES)]
    with suppress(jrf.InputError):
        jrf.mosaic(tiles, pattern=pattern, overlap=0.1, placement="nominal")
        assert re.search("{row}|{col}", pattern) or not pattern
