"""Maps in all the ways that they are placed and masked, as rasterio reads them back."""

import warnings
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import rasterio
import rasterio.shutil
import rioxarray
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine, warp
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer
from scipy import ndimage

import jrf

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning"),
    pytest.mark.filterwarnings("ignore:Use `@` matmul"),
]
CRS, PLACE = "EPSG:32633", Affine(30, 0, 500_000, 0, -30, 5_200_000)
UNPLACED = {"crs": None, "transform": None}
INNER, UNSEEN = np.s_[..., 12:-12, 12:-12], np.s_[..., :, :5]


def write(name, pixels, fields=(), **profile):
    bands = pixels.reshape(-1, *pixels.shape[-2:])
    sizes = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with rasterio.open(
        name, "w", **sizes, **{"crs": CRS, "transform": PLACE, "dtype": bands.dtype} | profile
    ) as out:
        for key, value in dict(fields).items():
            out.write_colormap(1, value) if key == "colormap" else setattr(out, key, value)
        out.write(bands)


@pytest.fixture
def views(scene):
    """The reference, which is written as a.tif; another band that is off; and where it belongs."""
    first, second = (np.uint16(1000 + 4000 * each) for each in scene[:2])
    write("a.tif", first)
    return first, ndimage.shift(second, (3.4, -5.6), mode="mirror"), second


def assert_aligned(found, truth):
    assert np.corrcoef(found[INNER].ravel(), truth[INNER].ravel())[0, 1] > 0.99


@pytest.mark.parametrize("max_memory", [None, "4MiB"])
@pytest.mark.parametrize(("crs", "size"), [("EPSG:32632", 1000), ("EPSG:4326", 0.011)])
def test_another_crs_is_resampled_once_onto_the_references_grid(scene, crs, size, max_memory):
    home = Affine(1000, 0, 200_000, 0, -1000, 5_300_000)
    (x,), (y,) = warp.transform(CRS, crs, [240_000], [5_280_000])
    own, (rows, columns) = Affine(size, 0, x, 0, -size, y), np.indices((160, 200)).reshape(2, -1)
    there = np.array(warp.transform(crs, CRS, *(own * (columns + 0.5, rows + 0.5))))
    places = np.array((~home * tuple(there))[::-1]) - 0.5
    pixels = ndimage.map_coordinates(scene[1], places, mode="mirror").reshape(160, 200)
    write("a.tif", scene[0], transform=home)
    write("b.tif", pixels, crs=crs, transform=own * Affine.translation(2, -1))

    jrf.register(["a.tif", "b.tif"], transform="affine", max_memory=max_memory).save("out")

    result = jrf.load("out")
    found = result.map_points(np.c_[rows, columns], source=1)
    assert np.linalg.norm(found - places.T, axis=1).mean() < 0.1
    assert 1500 < result.distances[1].shift < 2600
    at = result.map_points(np.moveaxis(np.indices((60, 60)), 0, -1) + 70, source=0, target=1)
    with rasterio.open("out/aligned/b.tif") as out:
        assert (out.crs, out.transform) == (CRS, home)
        once = ndimage.map_coordinates(pixels, np.moveaxis(at, -1, 0))
        assert_allclose(out.read(1)[70:130, 70:130], once, atol=0.005)
        assert_array_equal(result.apply("b.tif", source=1), out.read(1))


def test_one_crs_under_two_spellings_can_have_its_header_corrected(views, command):
    write("b.tif", views[1], crs=f"{CRS}+5773")
    command("register a.tif b.tif -o out --header-only --transform translation")
    with rasterio.open("out/aligned/b.tif") as out:
        assert_array_equal(out.read(1), views[1])
        assert_allclose(out.transform * (0, 0), PLACE * (5.6, -3.4), atol=3, rtol=0)


def bent(row, column):
    return 15 + 4e-4 * column + 2e-7 * row**2, 47 - 3e-4 * row + 1e-7 * row * column


@pytest.mark.parametrize("frame", ["reference", "common"])
def test_the_references_control_points_go_with_its_grid(views, command, frame):
    for name, pixels, error in (("a.tif", views[0], 0), ("b.tif", views[1], 2)):
        lattice = [(r, c) for r in range(0, 241, 60) for c in range(0, 301, 75)]
        points = [GroundControlPoint(r + error, c, *bent(r, c)) for r, c in lattice]
        write(name, pixels, gcps=points, crs="EPSG:4326", transform=None)
    command(f"register a.tif b.tif -o out --frame {frame}")
    row, column = jrf.load("out").map_points([100, 200], source=0)
    for name in ("aligned/a.tif", "aligned/b.tif", "fused.tif"):
        with rasterio.open(f"out/{name}") as out, GCPTransformer(out.gcps[0]) as model:
            assert_allclose(model.xy(row, column), bent(100.5, 200.5), atol=1e-7, rtol=0)
    assert_allclose(
        jrf.load("out").map_points([103.4, 194.4], source=1, target=0), [100, 200], atol=0.2
    )


def camera(row, column):
    one, east, north = np.eye(20)[:3].tolist()
    return RPC(
        0,
        500,
        47,
        0.03,
        one,
        np.negative(north).tolist(),
        row,
        120,
        15,
        0.05,
        one,
        east,
        column,
        150,
    )


def test_rpcs_are_the_references_and_never_stale(views, command):
    write("a.tif", views[0], rpcs=camera(120, 150), **UNPLACED)
    write("b.tif", views[1], rpcs=camera(125, 140), **UNPLACED)
    command("register a.tif b.tif -o out --frame union")
    with rasterio.open("out/aligned/b.tif") as out, RPCTransformer(out.rpcs) as model:
        found = np.array(model.rowcol(15, 47, 0, op=float)) - 0.5
    assert_allclose(found, jrf.load("out").map_points([120, 150], source=0), atol=1e-3)
    write("plain.tif", views[0], **UNPLACED)
    command("register plain.tif b.tif -o plain")
    with rasterio.open("plain/aligned/b.tif") as out:
        assert out.rpcs is None
        assert_aligned(out.read(1), views[2])


@pytest.mark.parametrize("name", ["b.png", "b.jpg", "b.tif"])
def test_a_world_file_places_a_picture(views, command, name):
    PIL.Image.fromarray(np.uint8(np.rot90(views[1]) // 20)).save(name)
    turned = PLACE * Affine(0, -1, 300, 1, 0, 0)
    lines = [turned.a, turned.d, turned.b, turned.e, *(turned * (0.5, 0.5))]
    Path(f"b.{name[2]}{name[-1]}w").write_text("\r\n".join(map(str, lines)))
    command(f"register a.tif {name} -o out --transform translation")
    with rasterio.open(f"out/aligned/{name}") as out:
        assert (out.crs, out.transform) == (CRS, PLACE)
        assert_aligned(out.read(1), views[2])
    command(f"register {name} a.tif -o back --transform translation")
    with rasterio.open(f"back/aligned/{name}") as out:
        assert out.transform.almost_equals(turned)


def test_a_viewers_statistics_do_not_make_a_picture_a_map(views):
    PIL.Image.fromarray(views[0]).save("b.png")
    with rasterio.open("b.png") as data:
        data.stats()
    assert Path("b.png.aux.xml").exists()
    assert jrf.read("b.png").header.format == "picture"


@pytest.mark.parametrize("place", [{}, UNPLACED])
@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_alpha_is_a_mask_after_any_number_of_bands(views, command, count, place):
    bands = np.stack([views[1]] * count + [np.full_like(views[1], 65535)])
    bands[:, 80:120, 80:120] = 0
    kinds = (ColorInterp.gray, *[ColorInterp.undefined] * (count - 1), ColorInterp.alpha)
    write("a.tif", views[0], **place)
    write("b.tif", bands, {"colorinterp": kinds}, **place)
    command("register a.tif b.tif -o out")
    with rasterio.open("out/aligned/b.tif") as out:
        *found, alpha = out.read()
        assert out.colorinterp == kinds
    assert set(np.unique(alpha)) == {0, 65535}
    assert not alpha[UNSEEN].any()
    assert not alpha[90:110, 90:110].any()
    assert found[0][alpha > 0].min() > 500


@pytest.mark.parametrize("options", ["", "--max-memory 4MiB", "--format cog"])
def test_a_stack_marks_each_bands_gaps_even_if_every_value_is_used(views, command, options):
    for name, pixels, scale in (("a.tif", views[0], 2), ("b.tif", views[1], 3)):
        levels = np.interp(pixels, np.percentile(pixels, [2, 98]), (0, 255)).astype("u1")
        write(name, levels, {"descriptions": [name], "scales": [scale]})
    command(f"register a.tif b.tif -o out --stack {options}")
    with rasterio.open("out/aligned/stack.tif") as out, rasterio.open("a.tif") as first:
        assert (out.descriptions, out.scales) == (("a.tif", "b.tif"), (2, 3))
        assert_array_equal(out.read(1), first.read(1))
        masks = out.read_masks()
    assert (masks[0].all(), masks[1][INNER].all(), masks[1][UNSEEN].any()) == (True, True, False)


@pytest.mark.parametrize("name", ["b.tif", "b.png"])
def test_a_colour_table_is_kept_and_no_class_is_invented(views, command, rng, name):
    legend = {0: (9, 9, 9, 255), 10: (0, 100, 0, 255), 80: (0, 100, 200, 255)}
    write("moving.tif", views[1])
    command("register a.tif moving.tif -o out --no-fuse")
    write(name, rng.choice(list(legend), views[1].shape).astype("u1"), {"colormap": legend})
    command(f"apply out {name} -s moving.tif -o moved{name}")
    with rasterio.open(f"moved{name}") as out:
        assert {
            label: out.colormap(1)[label] for label in np.unique(out.read(1)).tolist()
        } == legend


@pytest.mark.parametrize(
    ("driver", "name"), [("VRT", "b.vrt"), ("ENVI", "b.img"), ("netCDF", "b.nc"), ("HFA", "b.x")]
)
def test_whatever_gdal_reads_is_taken(views, command, driver, name):
    write("source.tif", views[1].astype("i2"), nodata=-9999)
    rasterio.shutil.copy("source.tif", name, driver=driver)
    command(f"register a.tif {name} -o out --no-fuse")
    with rasterio.open(next(Path("out/aligned").glob("b*.tif"))) as out:
        assert (out.crs, out.nodata, out.dtypes) == (CRS, -9999, ("int16",))
        assert_aligned(out.read(1), views[2])


def test_a_jpeg_2000_file_refuses_a_header_only_correction(views, command):
    write("b.jp2", views[1], REVERSIBLE="YES", QUALITY=100)
    assert "b.jp2" in command("register a.tif b.jp2 -o out --header-only", 2)


def test_several_files_are_moved_into_a_folder(views, command):
    write("b.tif", views[1])
    write("c.tif", views[1] + 500)
    command("register a.tif b.tif -o out --no-fuse")
    command("apply out b.tif c.tif -s b.tif -o moved --format cog")
    with rasterio.open("moved/c.tif") as out, rasterio.open("out/aligned/b.tif") as aligned:
        assert out.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert_allclose(out.read(1)[INNER], aligned.read(1)[INNER] + 500, atol=1)
    Path("bad.tif").write_text("no image")
    assert "bad.tif" in command("apply out b.tif bad.tif -s b.tif -o other", 2)
    assert not Path("other").exists()


@pytest.mark.parametrize("chunks", [None, 100])
@pytest.mark.parametrize("place", [PLACE, Affine(28, 9, 500_000, 9, -28, 5_200_000)])
def test_xarrays_go_in_and_come_out(views, chunks, place):
    write("a.tif", views[0], transform=place)
    write(
        "b.tif", np.stack([views[1], views[1] // 2]), {"scales": [2, 2]}, nodata=0, transform=place
    )
    with warnings.catch_warnings(action="ignore"):
        first, second = (rioxarray.open_rasterio(x, chunks=chunks) for x in ("a.tif", "b.tif"))
        second = second.assign_coords(band=["red", "nir"]).transpose("x", "band", "y")
        found = jrf.register([first, second]).aligned[1].to_xarray()
        assert (found.rio.crs, found.rio.nodata, found.scale_factor) == (CRS, 0, 2)
        assert found.rio.transform().almost_equals(place)
    assert (found.dims, list(found.band.values)) == (("band", "y", "x"), ["red", "nir"])
    assert_aligned(found.sel(band="red").values, views[2])


def test_an_xarray_keeps_its_dates_and_refuses_uneven_coordinates(rng):
    import xarray

    dates = np.array(["2020-01-01", "2020-01-11"], "datetime64[ns]")
    coords = {"time": dates, "lat": np.arange(9.0), "lon": np.arange(12.0)}
    cube = xarray.DataArray(rng.random((2, 9, 12)), coords, list(coords))
    image = jrf.Image(cube)
    assert (image.space, image.meaning.interval) == ("EPSG:4326", 864_000)
    assert image.to_xarray().drop_vars("spatial_ref").equals(cube)
    with pytest.raises(jrf.InputError, match="along lat are not evenly spaced"):
        jrf.Image(cube.assign_coords(lat=np.arange(9.0) ** 2))


@pytest.mark.parametrize("swapped", [False, True])
def test_a_radiometric_jpeg_gives_its_sensors_counts(scene, swapped):
    counts = np.uint16(16_000 + 900 * scene[0][:60, :80])
    stored = counts.byteswap() if swapped else counts
    record = np.array([2, 80, 60, *[0] * 13], "<u2").tobytes() + stored.astype("<u2").tobytes()
    directory = np.array([1 << 16 | 2, 100, 1, 96, len(record), 0, 0, 0], ">u4").tobytes()
    start = b"FFF\0".ljust(20, b"\0") + np.array([100, 64, 1], ">u4").tobytes()
    segment = b"FLIR\0\1\0\0" + start.ljust(64, b"\0") + directory + record
    extra = b"\xff\xe1" + (len(segment) + 2).to_bytes(2, "big") + segment
    PIL.Image.new("RGB", (320, 240)).save("camera.jpg", extra=extra)
    assert_array_equal(jrf.read("camera.jpg"), counts)


@pytest.mark.parametrize("name", ["b.png", "b.tif", "b.jpg", "b.bmp", "b.pgm"])
def test_fusing_the_aligned_files_leaves_out_what_was_not_seen(views, command, name):
    narrow = np.uint8(views[2][30:-30, 30:-30] // 20)
    narrow[50:55, 50:55] = 0
    PIL.Image.fromarray(np.uint8(views[0] // 20)).save("a.png")
    PIL.Image.fromarray(narrow).save(name)
    command(f"register a.png {name} -o out --no-fuse")
    command(f"fuse out/aligned/a.png out/aligned/{name} -o mean.png --rule mean")
    assert_array_equal(np.asarray(jrf.read("mean.png"))[:28], views[0][:28] // 20)
