import json

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ImageOps

import jrf


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "axis"),
    [
        ("a.png", (20, 30), "u1", "auto"),
        ("a.png", (20, 30, 3), "u2", "auto"),
        ("a.png", (20, 30, 4), "u1", "auto"),
        ("a.pgm", (20, 30), "u2", "auto"),
        ("a.bmp", (20, 30, 3), "u1", "auto"),
        ("a.tif", (20, 30), "f4", "auto"),
        ("a.tif", (20, 30, 3), "u2", "auto"),
        ("a.tif", (20, 30, 4), "u1", "auto"),
        ("a.tif", (3, 20, 30), "i2", 0),
        ("a.tif", (20, 30, 4), "u2", 2),
        ("a.TIFF", (9, 20, 30), "f8", None),
        ("a.tif", (2, 9, 20, 30), "u1", 0),
    ],
)
def test_files_keep_pixels_type_and_channels(tmp_path, rng, name, shape, dtype, axis):
    image = jrf.Image(rng.integers(0, 30_000, shape).astype(dtype), channel_axis=axis)
    jrf.write(image, tmp_path / name)
    found = jrf.read(tmp_path / name)
    assert (found.dtype, found.channel_axis, found.rgb) == (dtype, image.channel_axis, image.rgb)
    assert_array_equal(found, image)


@pytest.mark.parametrize(("name", "shape"), [("a.png", (20, 30, 3)), ("a.tif", (9, 20, 30))])
def test_a_bare_array_is_written(tmp_path, rng, name, shape):
    pixels = rng.integers(0, 255, shape, np.uint8)
    jrf.write(pixels, tmp_path / name)
    found = jrf.read(tmp_path / name)
    assert found.rgb == (shape[-1] == 3)
    assert_array_equal(found, pixels)


@pytest.mark.parametrize("pixels", [np.zeros(5), np.zeros((2, 20, 30)), "a.png"])
def test_what_is_no_image_is_not_written(tmp_path, pixels):
    with pytest.raises(jrf.InputError):
        jrf.write(pixels, tmp_path / "a.tif")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.png", "a.jp2", "a.nii"])
def test_a_lazy_image_is_written_to_a_format_without_chunks(tmp_path, rng, name):
    pixels = rng.integers(0, 255, (20, 30), np.uint8)
    jrf.write(jrf.Image(pixels).deferred(), tmp_path / name)
    assert_array_equal(jrf.read(tmp_path / name), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_pictures_are_turned_upright(tmp_path, rng, name, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(rng.integers(0, 255, (20, 30, 3), np.uint8)).save(
        tmp_path / name, exif=exif
    )
    with PIL.Image.open(tmp_path / name) as picture:
        assert_array_equal(jrf.read(tmp_path / name), ImageOps.exif_transpose(picture))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp"])
@pytest.mark.parametrize(("colours", "kind"), [(16, "labels"), (200, None)])
def test_a_palette_is_a_legend_or_a_photographs_colours(tmp_path, rng, name, colours, kind):
    picture = PIL.Image.fromarray(rng.integers(0, 255, (20, 30, 3), np.uint8)).quantize(colours)
    picture.save(tmp_path / name)
    image = jrf.read(tmp_path / name)
    assert image.meaning.kind == kind
    assert_array_equal(image, picture if kind else picture.convert("RGB"))
    assert_array_equal(image.in_colour(), picture.convert("RGB"))


@pytest.mark.parametrize("mode", ["LA", "RGBA"])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparent_pixels_are_missing(tmp_path, rng, name, mode):
    pixels = rng.integers(0, 3, (20, 30, len(mode)), np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / name)
    assert_array_equal(np.isnan(jrf.read(tmp_path / name).grey()), pixels[..., -1] == 0)


def test_a_file_is_read_by_its_content_and_not_its_name(tmp_path, rng):
    pixels = rng.integers(0, 255, (20, 30), np.uint8)
    (tmp_path / "a.tif").write_bytes(imagecodecs.png_encode(pixels))
    assert_array_equal(jrf.read(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.tif"])
def test_a_truncated_file_is_named(tmp_path, rng, name, kept):
    file = tmp_path / name
    jrf.write(jrf.Image(rng.integers(0, 255, (90, 90), np.uint8)), file)
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(jrf.InputError, match=f"Cannot read .*{name}"):
        jrf.read(file)


@pytest.mark.parametrize(("side", "why"), [(2**25, "past the limit"), (900_000, "is shorter")])
def test_an_absurd_header_is_refused(tmp_path, side, why):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((20, 20), np.uint8), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(side)
    with pytest.raises(jrf.InputError, match=why):
        jrf.read(tmp_path / "a.tif")


def test_a_format_that_would_lose_data_is_refused(tmp_path):
    with pytest.raises(jrf.InputError, match=r"must end in .tif"):
        jrf.write(jrf.Image(np.zeros((20, 20), np.float32)), tmp_path / "a.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["default", "li2016"])
def test_a_saved_result_loads_whole(tmp_path, trial, method):
    bands = jrf.Image(np.stack([trial.images[1]] * 2, 1), channel_axis=1)
    result = jrf.register([trial.images[0], bands], reference=1, method=method)
    result.save(tmp_path / "out")
    loaded = jrf.load(tmp_path / "out")
    assert (loaded.verdicts, loaded.settings) == (result.verdicts, result.settings)
    assert_array_equal(loaded.transforms[0].matrix, result.transforms[0].matrix)
    assert_array_equal(loaded.model.joint.dof, result.model.joint.dof)
    assert (loaded.model.noise is None) == (method == "default")
    assert_array_equal(loaded.fused, result.fused)
    for index in range(2):
        assert_array_equal(loaded.aligned[index], result.aligned[index])
    assert_allclose(loaded.apply(trial.images[0], source=0), result.aligned[0])


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 99}'])
def test_a_damaged_record_is_named(tmp_path, text):
    (tmp_path / "transforms.json").write_text(text)
    with pytest.raises(jrf.InputError, match=r"transforms\.json"):
        jrf.load(tmp_path)


def test_a_record_cannot_name_a_file_outside_its_folder(tmp_path, trial):
    jrf.register(trial.images[:2]).save(tmp_path / "out")
    file = tmp_path / "out/transforms.json"
    record = json.loads(file.read_text())
    record["fused"]["file"] = "../secret.tif"
    file.write_text(json.dumps(record))
    with pytest.raises(jrf.InputError, match="outside"):
        np.asarray(jrf.load(file).fused)
