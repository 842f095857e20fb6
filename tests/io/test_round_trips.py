"""Random images, with their meaning and geometry, through every writer and another's reader."""

import warnings
from pathlib import Path
from xml.etree import ElementTree

import nibabel
import nrrd
import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import jrf
from jrf.io.files import encode
from jrf.io.formats import suffixes

NAMES = st.text("abé <&>\"'01", min_size=1, max_size=6).map(lambda text: f"n{text}n")
LPS = np.diag([-1.0, -1, 1, 1])


@st.composite
def images(draw, space, types, ndims=(2,), counts=(1, 2, 5), n_times=(1,), rgb=False):
    """Some of each one's pixels are unseen, and some that were seen are 0."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    ndim, dtype = draw(st.sampled_from(ndims)), np.dtype(draw(st.sampled_from(types)))
    rgb = rgb and draw(st.booleans())
    count, n_times = 3 if rgb else draw(st.sampled_from(counts)), draw(st.sampled_from(n_times))
    shape = (count * n_times, *rng.integers(9, 30, ndim).tolist())
    pixels = rng.integers(draw(st.integers(0, 1)), 120, shape).astype(dtype)
    hidden = rng.random(shape if not rgb and draw(st.booleans()) else shape[1:]) < 0.2
    hidden = np.broadcast_to(hidden & draw(st.booleans()), shape)
    pixels[hidden] = np.nan if dtype.kind == "f" else 0
    affine = np.diag([*rng.uniform(0.2, 3, ndim), 1])
    if space != "µm":
        turn = Rotation.random(rng=rng) if ndim == 3 else Rotation.from_euler("z", rng.normal())
        affine[:-1] = np.c_[
            turn.as_matrix()[:ndim, :ndim] @ affine[:-1, :-1], rng.normal(0, 99, ndim)
        ]
    channels = [
        jrf.Channel(draw(NAMES), "K", *rng.uniform(0.5, 2, 2).tolist()) for _ in range(count)
    ]
    meaning = jrf.Meaning(
        draw(st.sampled_from([None, "labels"])),
        channels,
        "rgb" if rgb else "bands",
        times=[0.5 * n for n in range(n_times)] if n_times > 1 else (),
        time_unit="second" if n_times > 1 else None,
    )
    whole = np.ma.masked_array(pixels, hidden & (dtype.kind != "f"))
    axis = 0 if len(whole) > 1 else None
    image = jrf.Image(
        whole if axis == 0 else whole[0],
        affine=affine,
        channel_axis=axis,
        space=space,
        meaning=meaning,
    )
    return image.deferred() if draw(st.booleans()) else image


def missing(image):
    whole = image.loaded()
    return np.isnan([whole.plane(channel) for channel in range(image.n_channels)])


def write(image, file, format=None):
    """Gives what it says is lost."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        encode(image, file, format)
    assert all(each.category is jrf.FileWarning for each in caught)
    return " ".join(str(each.message) for each in caught)


def assert_comes_back(image, file, lost, *, masked=True):
    """Through jrf, with all but what was said to be lost."""
    back, seen = jrf.read(file), ~missing(image)
    assert_array_equal(back.channels[seen], image.channels[seen])
    assert not masked or np.array_equal(missing(back), ~seen)
    if "coordinates" not in lost:
        assert_allclose(back.affine, image.affine, atol=1e-4)
        assert back.space == image.space
    for n in range(image.n_channels):
        own, found = image.meaning.channel(n), back.meaning.channel(n)
        assert "names" in lost or found.name == own.name
        assert "units" in lost or found.unit == own.unit
        assert "scale" in lost or (found.scale, found.offset) == (own.scale, own.offset)
    assert "time" in lost or back.meaning.interval == image.meaning.interval


MAPS = {"a.tif": None, "a.tiff": "tiff", "cog.tif": "cog", "a.jp2": None}
PICTURES = {"a.png": ["u1", "u2"], "a.pgm": ["u1", "u2"], "a.bmp": ["u1"]}
SCANS = ("a.nii", "a.nii.gz", "a.mgz", "a.mgh", "a.nrrd", "a.nhdr", "a.mha", "a.mhd")
MICROSCOPY = ("a.ome.tif", "a.ome.tiff", "a.ome.zarr", "a.zarr")


def test_every_writer_is_tried():
    tried = {name[name.index(".") :] for name in (*MAPS, *PICTURES, *SCANS, *MICROSCOPY)}
    assert set(suffixes(written=True)) == tried | {".jpg", ".jpeg"}


@pytest.mark.parametrize("name", MAPS)
@given(data=st.data())
def test_maps(tmp_path_factory, name, data):
    types = ["u1", "u2", "i2"] + ["i4", "f4", "f8"] * (name != "a.jp2")
    image = data.draw(images("EPSG:32633", types, rgb=True))
    file, seen = tmp_path_factory.mktemp("files") / name, ~missing(image)
    assert not write(image, file, MAPS[name])
    with rasterio.open(file) as found:
        assert found.crs == image.space
        assert_allclose(found.xy(3, 5), jrf.MatrixMap(image.affine)([3, 5]), atol=1e-6)
        assert_array_equal(found.read()[seen], image.channels[seen])
        assert_array_equal(found.read_masks() > 0, seen)
        described = zip(found.descriptions, found.units, found.scales, found.offsets, strict=True)
        for (name, unit, *numbers), own in zip(described, image.meaning.channels, strict=True):
            assert (name, unit) == (own.name, own.unit)
            assert_allclose(numbers, (own.scale, own.offset))
    assert jrf.read(file).meaning.kind == image.meaning.kind


@pytest.mark.parametrize("name", PICTURES)
@given(data=st.data())
def test_pictures(tmp_path_factory, name, data):
    image = data.draw(images("EPSG:32633", PICTURES[name], counts=[1], rgb=name != "a.pgm"))
    file, seen = tmp_path_factory.mktemp("files") / name, ~missing(image)
    lost = write(image, file)
    assert lost.endswith("its channel names, its units, its scale.")
    assert ("coordinates" in lost) == (name == "a.pgm")
    with warnings.catch_warnings(action="ignore"), rasterio.open(file) as found:
        assert_array_equal(found.read()[seen], image.channels[seen])
        if "coordinates" not in lost:
            assert_allclose(found.xy(3, 5), jrf.MatrixMap(image.affine)([3, 5]), atol=1e-6)
            assert found.crs == image.space
        if name == "a.png" and not image.meaning.kind:
            assert_array_equal(found.dataset_mask() > 0, seen[0])
    plain = image.changed(affine=None, space=None)
    write(plain, file := file.with_stem("plain"))
    assert_comes_back(plain, file, lost)


@pytest.mark.parametrize("name", ["a.jpg", "a.jpeg"])
def test_a_jpeg_has_a_mask_that_gdal_reads(tmp_path, scene, name):
    seen = np.indices(scene[0].shape).sum(0) > 40
    image = jrf.Image(np.uint8(250 * scene[0]), mask=seen)
    jrf.write(image, tmp_path / name)
    with warnings.catch_warnings(action="ignore"), rasterio.open(tmp_path / name) as found:
        assert_array_equal(found.read_masks(1) > 0, seen)
    with PIL.Image.open(tmp_path / name) as picture:
        assert np.abs(np.asarray(picture, float) - image.pixels).mean() < 1.5
    assert_array_equal(jrf.read(tmp_path / name).mask, seen)


def read_scan(file, sitk):
    """(x, y, z, values) and the affine, by a library that did not write it."""
    if file.suffix in (".nrrd", ".nhdr"):
        voxels, header = nrrd.read(str(file))
        assert header["space"] == "left-posterior-superior"
        affine = nibabel.affines.from_matvec(
            header["space directions"][-3:].T, header["space origin"]
        )
        return np.moveaxis(voxels.reshape(-1, *voxels.shape[-3:]), 0, -1), LPS @ affine
    if file.suffix in (".mgz", ".mgh"):  # no other library here reads it
        with nibabel.openers.ImageOpener(file) as stream:
            found = nibabel.MGHImage.from_bytes(stream.read())
        return np.asarray(found.dataobj).reshape(*found.shape[:3], -1), found.affine
    found = sitk.ReadImage(file)
    size, ndim = found.GetSize(), found.GetDimension()
    linear = (np.reshape(found.GetDirection(), (ndim, ndim)) * found.GetSpacing())[:3, :3]
    voxels = sitk.GetArrayFromImage(found).reshape(
        -1, *size[2::-1], found.GetNumberOfComponentsPerPixel()
    )
    affine = nibabel.affines.from_matvec(linear, found.GetOrigin()[:3])
    return voxels.transpose(3, 2, 1, 0, 4).reshape(*size[:3], -1), LPS @ affine


@pytest.mark.parametrize("name", SCANS)
@given(data=st.data())
def test_scans(tmp_path_factory, sitk, name, data):
    image = data.draw(images("RAS", ["u1", "i2", "i4", "f4"], [3], n_times=[1, 1, 2]))
    file, seen = tmp_path_factory.mktemp("files") / name, ~missing(image)
    lost = write(image, file)
    voxels, affine = read_scan(file, sitk)
    assert_allclose(affine, image.affine, atol=1e-3)
    if "scale" not in lost:  # readers apply it
        own = image.meaning.channel(0)
        assert_allclose(
            np.moveaxis(voxels, -1, 0)[seen],
            image.channels[seen] * own.scale + own.offset,
            atol=1e-4,
        )
        return
    assert_array_equal(np.moveaxis(voxels, -1, 0)[seen], image.channels[seen])
    assert_comes_back(image, file, lost, masked=False)


@pytest.mark.parametrize("name", MICROSCOPY)
@given(data=st.data())
def test_microscopy(tmp_path_factory, name, data):
    image = data.draw(images("µm", ["u1", "u2", "i2", "f4"], [2, 3], n_times=[1, 3]))
    file, meaning = tmp_path_factory.mktemp("files") / name, image.meaning
    assert not write(image, file)
    if "zarr" in name:
        group = zarr.open_group(file, mode="r")
        axes = "".join(axis["name"] for axis in group.attrs["multiscales"][0]["axes"]).upper()
        scale = group.attrs["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]
        pixels, steps = group["0"][...], dict(zip(axes, scale["scale"], strict=True))
        names = [each["label"] for each in group.attrs["omero"]["channels"]]
    else:
        with tifffile.TiffFile(file) as tiff:
            pixels, axes = tiff.asarray(), tiff.series[0].axes
            notes = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        keys = {"T": "TimeIncrement"} | {axis: f"PhysicalSize{axis}" for axis in "ZYX"}
        steps = {axis: float(notes.get(keys[axis])) for axis in axes if axis != "C"}
        names = [each.get("Name") for each in notes.findall("{*}Channel")]
    pixels = pixels.transpose([axes.index(axis) for axis in "TCZYX" if axis in axes])
    assert_array_equal(pixels.reshape(image.channels.shape), image.channels)
    assert_allclose([steps[axis] for axis in "ZYX"[-image.ndim :]], image.affine.diagonal()[:-1])
    assert (names, steps.get("T")) == ([each.name for each in meaning.channels], meaning.interval)
    assert_comes_back(image, file, "")
    assert jrf.read(file).meaning.kind == meaning.kind


@given(data=st.data())
def test_plain_tiffs(tmp_path_factory, data):
    image = data.draw(images(None, ["u1", "i2", "u4", "f4"], [2, 3], n_times=[1, 3], rgb=True))
    image, file = image.changed(affine=None), tmp_path_factory.mktemp("files") / "a.tif"
    assert not write(image, file)
    assert_comes_back(image, file, "")
    if image.ndim == 2 and not image.meaning.times and not image.is_lazy:
        with warnings.catch_warnings(action="ignore"), rasterio.open(file) as found:
            assert_array_equal(found.read_masks() > 0, ~missing(image))
            assert found.descriptions == tuple(each.name for each in image.meaning.channels)


def test_a_replaced_picture_loses_its_old_world_file(here):
    pixels = np.ones((9, 9), np.uint8)
    jrf.write(jrf.Image(pixels, space="EPSG:32633"), "a.png")
    assert sorted(map(str, Path().iterdir())) == ["a.pgw", "a.png", "a.png.aux.xml"]
    jrf.write(pixels, "a.png")
    assert list(Path().iterdir()) == [Path("a.png")]


def test_a_plugins_format_is_read_by_content_and_written_by_suffix(here, example_plugin, scene):
    jrf.write(jrf.Image(scene[0], space="µm"), "a.npz")
    assert_array_equal(np.load("a.npz")["channels"][0], scene[0])
    assert jrf.read(Path("a.npz").rename("a.png")).space == "µm"
    with pytest.warns(jrf.FileWarning, match="b.npz is written without its channels' meaning"):
        jrf.write(jrf.Image(scene[0], nodata=0), "b.npz")
