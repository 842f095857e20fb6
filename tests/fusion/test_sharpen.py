"""Sharpening, against bands that SciPy has coarsened."""

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import jrf
from jrf import geometry
from jrf.core.threads import SERIAL
from jrf.experiments import landscape
from jrf.fusion.sensor import Sensor


def coarsened(bands, ratio, blur=0.45, shift=0):
    axes = [(np.arange(round(n / ratio)) + 0.5) * ratio - 0.5 + shift for n in bands.shape[1:]]
    places = np.meshgrid(*axes, indexing="ij")
    blurred = (ndimage.gaussian_filter(band, blur * ratio) for band in bands)
    return np.array([ndimage.map_coordinates(x, places, mode="reflect") for x in blurred])


def scene_of(shape):
    first, second = 1000 * landscape(shape)[0], 100 * landscape(shape, seed=1)[0]
    return np.array([500 + first + second, 2500 - 2 * first + second], float), first


def rms(found, truth):
    return np.sqrt(np.mean((np.asarray(found) - truth)[..., 10:-10, 10:-10] ** 2))


def bands_of(coarse):
    return jrf.Image(coarse, channel_axis=0)


@pytest.mark.parametrize(
    ("shape", "ratio", "blur"),
    [((240, 300), 2, 0.55), ((240, 300), 2.5, 0.4), ((240, 300), 6, 0.5), ((48, 60, 60), 2, 0.5)],
)
def test_it_finds_the_blur_and_gives_the_bands_back(shape, ratio, blur):
    truth, pan = scene_of(shape)
    coarse = coarsened(truth, ratio, blur)
    found = jrf.sharpen(bands_of(coarse), pan, register=False)
    plain = [ndimage.zoom(x, ratio, mode="reflect", grid_mode=True) for x in coarse]
    assert rms(found, truth) < 0.25 * rms(plain, truth)
    assert found.figures["blur"][0] == pytest.approx(blur, abs=0.03)
    assert np.abs(coarsened(found.pixels, ratio, blur) - coarse).mean() < 0.01 * coarse.std()


def test_bands_out_of_line_are_registered():
    truth, pan = scene_of((320, 320))
    straight, moved = (bands_of(coarsened(truth, 4, shift=x)) for x in (0, 2.3))
    best, ignored = (rms(jrf.sharpen(x, pan, register=False), truth) for x in (straight, moved))
    assert rms(jrf.sharpen(moved, pan), truth) < 1.15 * best < ignored / 2


def test_chunks_leave_no_seam():
    truth, pan = scene_of((600, 640))
    coarse = bands_of(coarsened(truth, 4))
    whole, parts = (jrf.sharpen(coarse, pan, register=False, max_memory=x) for x in (None, "4MiB"))
    assert parts.is_lazy
    assert_allclose(parts, whole, atol=0.5)


@pytest.mark.parametrize("shape", [(40, 50), (20, 24, 28)])
def test_parallel_grids_are_enlarged_as_any_others(rng, shape):
    matrix = geometry.scaling([0.37] * len(shape), -1.1)
    turned, plane = matrix.copy(), rng.random([n // 3 for n in shape], np.float32)
    turned[0, 1] = 1e-12
    sensors = [Sensor(jrf.MatrixMap(x), shape, plane.shape, 0.4, SERIAL) for x in (matrix, turned)]
    for step in (Sensor.restore, Sensor.spread):
        assert_allclose(*(step(x, plane, np.empty(shape, "f4")) for x in sensors), atol=2e-5)


def test_the_command_keeps_the_bands_meaning(here, command):
    truth, pan = scene_of((240, 240))
    coarse = coarsened(truth, 4).round().astype(np.uint16)
    coarse[1, :5] = 0
    for name, bands, size in (("ms.tif", coarse, 8), ("pan.tif", pan[None], 2)):
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(size, 0, 5e5, 0, -size, 5e6)}
        layout = (*bands.shape[::-1], *place.values(), bands.dtype, 0)
        with rasterio.open(name, "w", "GTiff", *layout) as out:
            out.write(bands)
            out.descriptions, out.scales = ("red", "nir")[: len(bands)], (1e-4,) * len(bands)
    command("sharpen ms.tif pan.tif -o sharp.tif")
    with rasterio.open("sharp.tif") as sharp, rasterio.open("pan.tif") as guide:
        assert (sharp.transform, sharp.dtypes[0]) == (guide.transform, "uint16")
        assert (sharp.descriptions, sharp.scales) == (("red", "nir"), (1e-4, 1e-4))
        assert_array_equal(sharp.read_masks()[:, [5, 18, 22], 99] > 0, [[1, 1, 1], [0, 0, 1]])
        assert rms(sharp.read()[:, 20:], truth[:, 20:]) < 8
    assert "no finer than the image" in command("sharpen pan.tif ms.tif -o x.tif", 2)


def test_images_apart_are_refused():
    truth, pan = scene_of((120, 120))
    far = jrf.Image(coarsened(truth, 4)[0], affine=geometry.scaling([4, 4], 999), space="map")
    with pytest.raises(jrf.InputError, match="do not overlap"):
        jrf.sharpen(far, jrf.Image(pan, space="map"))
