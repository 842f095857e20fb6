"""Files that are read and written by chunk, against the libraries of their formats."""

import json
import subprocess
import sys

import numpy as np
import PIL.ExifTags
import PIL.Image
import pytest
import rasterio
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import jrf
from jrf.cli import app
from jrf.experiments import displace, landscape
from jrf.geometry import scaling
from jrf.io.files import read_within

PLACE = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)


def write_map(file, bands, **options):
    sizes = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    where = {"crs": "EPSG:32633", "transform": PLACE, "dtype": bands.dtype, "tiled": True}
    with rasterio.open(file, "w", **sizes, **where, **options) as out:
        out.write(bands)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((150, 210), {}),
        (
            (150, 210),
            {"byteorder": ">", "rowsperstrip": 7, "compression": "lzw", "predictor": True},
        ),
        ((150, 210), {"tile": (32, 48), "compression": "zstd"}),
        ((150, 210, 3), {"tile": (64, 64), "compression": "jpeg"}),
        ((150, 210, 3), {"photometric": "rgb"}),
        ((3, 150, 210), {"tile": (32, 32), "photometric": "rgb", "planarconfig": "separate"}),
        ((9, 2, 50, 70), {"imagej": True, "metadata": {"axes": "ZCYX"}}),
        ((2, 9, 50, 70), {"ome": True, "tile": (16, 32), "metadata": {"axes": "CZYX"}}),
    ],
)
def test_any_box_of_a_tiff_is_what_tifffile_reads(tmp_path, rng, shape, options):
    file, kind = tmp_path / "a.tif", "u1" if options.get("compression") == "jpeg" else "u2"
    tifffile.imwrite(file, rng.integers(0, 255, shape).astype(kind), **options)
    expected, image = tifffile.imread(file), read_within(file, 0)
    assert image.is_lazy
    assert_array_equal(image, expected)
    for _ in range(10):
        index = tuple(slice(*np.sort(rng.choice(n + 1, 2, replace=False))) for n in shape)
        assert_array_equal(image.pixels[index], expected[index])


def block_means(pixels):
    height, width = (n // 2 for n in pixels.shape[-2:])
    even = pixels[..., : 2 * height, : 2 * width]
    return even.reshape(*pixels.shape[:-2], height, 2, width, 2).mean((-3, -1))


@pytest.mark.parametrize("layout", ["grey", "rgb", "bands", "volume"])
@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
def test_a_pyramid_is_written_and_read_back(tmp_path, rng, name, layout):
    shape, axis = {
        "grey": ((1301, 2203), None),
        "rgb": ((700, 1101, 3), 2),
        "bands": ((600, 1101, 2), 2),
        "volume": ((9, 301, 1101), None),
    }[layout]
    sizes = [3, 0.5, 0.5][-len(shape) + (axis is not None) :]
    pixels, file = rng.integers(0, 60000, shape).astype("u2"), tmp_path / name
    lazy = jrf.LazyArray.over(zarr.array(pixels, chunks=(300,) * len(shape)))
    image = jrf.Image(
        lazy, channel_axis=axis, rgb=layout == "rgb", affine=scaling(sizes), space="µm"
    )

    jrf.write(image, file)

    back = read_within(file, 0)
    assert_array_equal(back.channels, image.channels)
    assert_allclose(back.affine, image.affine)
    assert (back.rgb, back.space) == (image.rgb, "µm")
    second = zarr.open(file)["1"][...] if "zarr" in name else tifffile.imread(file, level=1)
    second = back.changed(second).channels
    means = block_means(image.channels)
    assert_allclose(second[..., : means.shape[-2], : means.shape[-1]], means, atol=0.5)


def test_a_cameras_tags_outlast_writing_by_chunk(tmp_path, rng):
    exif, pixels = PIL.Image.Exif(), rng.integers(0, 255, (1100, 600), "u1")
    exif[PIL.ExifTags.Base.Make], exif[PIL.ExifTags.IFD.GPSInfo] = "Maker", {1: "N"}
    PIL.Image.fromarray(pixels).save(tmp_path / "a.tif", exif=exif.tobytes())

    jrf.write(read_within(tmp_path / "a.tif", 0), tmp_path / "b.tif")

    with PIL.Image.open(tmp_path / "b.tif") as written:
        assert written.getexif()[PIL.ExifTags.Base.Make] == "Maker"
        assert written.getexif().get_ifd(PIL.ExifTags.IFD.GPSInfo) == {1: "N"}
        assert_array_equal(written, pixels)
    assert tifffile.imread(tmp_path / "b.tif", level=1).shape == (550, 300)


def test_a_pyramid_of_labels_has_no_new_values(tmp_path, rng):
    grid = jrf.Image(np.zeros((1100, 1100), "u1")).grid
    route = jrf.Route(grid, grid, jrf.MatrixMap(scaling([1, 1], 0.3)))
    labels = 100 * rng.integers(0, 2, grid.shape, "u1")
    jrf.write(route.apply(labels, interpolation="label", max_memory="4MiB"), tmp_path / "a.tif")
    assert set(np.unique(tifffile.imread(tmp_path / "a.tif", level=1))) == {0, 100}


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_from_other_writers_is_read(tmp_path, rng, version):
    group, pixels = (
        zarr.open_group(tmp_path / "a.zarr", zarr_format=version),
        rng.random((1, 2, 1, 40, 60)),
    )
    group.create_array("s0", data=pixels)
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    moves = [{"type": "scale", "scale": [1, 1, 9, 250, 500]}]
    moves += [{"type": "translation", "translation": [0, 0, 0, 1000, 0]}]
    notes = {
        "multiscales": [
            {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": moves}]}
        ]
    }
    group.attrs.update(notes if version == 2 else {"ome": notes})

    image = jrf.read(tmp_path / "a.zarr")

    assert_array_equal(image.channels, pixels[0, :, 0])
    assert_allclose(image.affine, scaling([0.25, 0.5], [1, 0]))
    assert [frame.shape for frame in jrf.read_frames(tmp_path / "a.zarr")] == [(40, 60)] * 2


@pytest.fixture
def bands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moved = displace(landscape((700, 1300))[:2], shift=9, degrees=1).images
    pixels = np.uint16(1 + 9000 * np.array(moved).clip(0, 1))
    for name, band in zip("ab", pixels, strict=True):
        write_map(f"{name}.tif", band[None], compress="deflate")
        tifffile.imwrite(f"{name}.ome.tif", band, tile=(128, 128))
    write_map("both.tif", pixels, nodata=0)
    return pixels


def run(command):
    outcome = CliRunner().invoke(app, command, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output


@pytest.mark.parametrize("files", ["a.tif b.tif", "a.tif b.tif --stack", "both.tif"])
def test_maps_come_out_tiled_and_as_from_memory(bands, tmp_path, files):
    run(f"register {files} -o whole")
    run(f"register {files} -o parts --max-memory 8MB")

    last = sorted((tmp_path / "parts" / "aligned").iterdir())[-1].name
    for name, tolerance in ((f"aligned/{last}", 1), ("fused.tif", 0.02)):
        with rasterio.open(f"whole/{name}") as whole, rasterio.open(f"parts/{name}") as parts:
            assert_allclose(parts.read(), whole.read(), atol=tolerance)
            assert_array_equal(parts.dataset_mask(), whole.dataset_mask())
            assert (parts.transform, parts.crs) == (PLACE, whole.crs)
            assert (parts.block_shapes[0], parts.overviews(1)) == ((512, 512), [2])
    assert (tmp_path / "parts" / "report.html").read_text().count("data:image/jpeg") == 4


def test_zarr_output_is_replaced_loaded_and_never_an_input(bands, tmp_path):
    run("register a.ome.tif b.ome.tif -o out --format zarr --max-memory 8MB")
    run("register b.ome.tif a.ome.tif -o out --format zarr --overwrite")
    run("apply out a.ome.tif -s 1 -o moved.ome.tif --max-memory 4MiB")
    run("fuse out/aligned/a.ome.zarr out/aligned/b.ome.zarr -o f.png --max-memory 8MB")

    assert_array_equal(jrf.load("out").aligned[0], bands[1])
    assert_allclose(jrf.load("out").aligned[1], tifffile.imread("moved.ome.tif"), atol=1)
    notes = json.loads((tmp_path / "out" / "fused.ome.zarr" / ".zattrs").read_text())
    assert notes["multiscales"][0]["version"] == "0.4"
    again = "register out/aligned/a.ome.zarr out/aligned/b.ome.zarr -o out --overwrite"
    assert "is an input" in CliRunner().invoke(app, again).output


def test_a_file_that_is_cut_short_later_is_named(bands, tmp_path):
    image = read_within("b.ome.tif", 0)
    (tmp_path / "b.ome.tif").write_bytes((tmp_path / "b.ome.tif").read_bytes()[:90_000])
    with pytest.raises(jrf.InputError, match=r"Cannot read b\.ome\.tif"):
        jrf.write(image, "copy.tif")
    assert not (tmp_path / "copy.tif").exists()


@pytest.mark.parametrize(
    "files", ["a.tif b.tif", "a.ome.tif b.ome.tif", "a.tif b.tif --format zarr"]
)
def test_a_full_disk_leaves_nothing(bands, tmp_path, files):
    code = (
        "import resource as r, jrf.cli; r.setrlimit(r.RLIMIT_FSIZE, (2**19,) * 2); jrf.cli.main()"
    )
    before = set(tmp_path.iterdir())
    arguments = f"register {files} -o out --max-memory 8MB".split()
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1][:6]) == (2, "Error:")
    assert set(tmp_path.iterdir()) == before


def test_all_but_zarr_and_batches_work_without_the_extra(bands):
    code = (
        "import sys, jrf.cli; sys.modules.update(dict.fromkeys(['dask', 'distributed', 'zarr']));"
        "jrf.cli.main()"
    )
    said = [
        subprocess.run([sys.executable, "-c", code, *line.split()], capture_output=True, text=True)
        for line in (
            "register a.ome.tif b.ome.tif -o out --max-memory 8MB",
            "fuse a.ome.tif b.ome.tif -o f.zarr",
            "batch {group}.ome.tif -o many",
        )
    ]
    assert [each.returncode for each in said] == [0, 2, 2]
    assert all('pip install ".[scale]"' in each.stderr for each in said[1:])


def test_tiles_that_are_cut_short_in_a_later_page_are_refused(tmp_path):
    file = tmp_path / "pages.tif"
    with tifffile.TiffWriter(file) as writer:
        for _ in range(2):
            writer.write(np.ones((70, 70), np.uint8), tile=(32, 32), metadata=None)
    file.write_bytes(file.read_bytes()[:-2000])
    with pytest.raises(jrf.InputError, match="shorter than its header says"):
        jrf.read(file)
