import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import jrf
from jrf.core.grid import Grid
from jrf.core.threads import SERIAL
from jrf.geometry import Chain, NewtonInverse, scaling
from jrf.resampling.resample import resample


def moved(image, to_index, interpolation="cubic", shape=None):
    image = image if isinstance(image, jrf.Image) else jrf.Image(image)
    return resample(
        image, to_index, Grid(shape or image.shape, image.affine), SERIAL, interpolation
    )


def shift(*offset):
    return jrf.MatrixMap(scaling([1] * len(offset), offset))


@given(st.sampled_from([(40, 300), (9, 8), (12, 30, 21)]), st.integers(0, 999), st.booleans())
@pytest.mark.parametrize(("interpolation", "order"), [("cubic", 3), ("linear", 1)])
def test_interpolation_matches_scipy(interpolation, order, shape, seed, as_function):
    rng = np.random.default_rng(seed)
    image, matrix = rng.random(shape, np.float32) - 0.5, np.eye(len(shape) + 1)
    matrix[:-1] += rng.uniform(-0.1, 0.1, matrix[:-1].shape)
    to_index = Chain((jrf.MatrixMap(matrix),)) if as_function else jrf.MatrixMap(matrix)
    found = moved(image, to_index, interpolation).pixels
    points = to_index(np.indices(shape).reshape(len(shape), -1).T)
    expected = ndimage.map_coordinates(image, points.T, order=order, mode="mirror")
    depth = np.minimum(points, np.array(shape) - 1 - points).min(1)
    assert_allclose(found.ravel()[depth >= 0], expected[depth >= 0], atol=1e-4)
    assert np.isnan(found.ravel()[depth < -0.501]).all()
    assert np.isfinite(found.ravel()[depth > -0.499]).all()


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i2", "i4", "u8", "f2", "f4", ">f8", "?"])
@pytest.mark.parametrize("axis", [None, 0, 2])
def test_a_whole_pixel_shift_keeps_type_layout_and_values(rng, dtype, axis):
    shape = {None: (20, 30), 0: (2, 20, 30), 2: (20, 30, 5)}[axis]
    image = jrf.Image(rng.integers(0, 100, shape).astype(dtype), channel_axis=axis)
    found = moved(image, shift(2, 3))
    assert (found.dtype, found.pixels.shape) == (np.dtype(dtype).newbyteorder("="), shape)
    assert_allclose(found.channels[:, :-2, :-3], image.channels[:, 2:, 3:], atol=2e-3)
    assert np.isnan(found.grey()[-2:]).all()


@given(st.sampled_from([(40, 300), (12, 30, 21)]), st.integers(0, 999), st.booleans())
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4"])
@pytest.mark.parametrize(("interpolation", "order"), [("cubic", 3), ("linear", 1)])
def test_integers_are_scipys_values_rounded(interpolation, order, dtype, shape, seed, as_function):
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    low, high = max(limits.min, -70000), min(limits.max, 70000)
    image, matrix = rng.integers(low, high, shape).astype(dtype), np.eye(len(shape) + 1)
    matrix[:-1] += rng.uniform(-0.1, 0.1, matrix[:-1].shape)
    to_index = Chain((jrf.MatrixMap(matrix),)) if as_function else jrf.MatrixMap(matrix)
    found = moved(image, to_index, interpolation)
    points = to_index(np.indices(shape).reshape(len(shape), -1).T)
    exact = ndimage.map_coordinates(image, points.T, float, order=order, mode="mirror")
    depth = np.minimum(points, np.array(shape) - 1 - points).min(1)
    gaps = found.pixels.ravel() - np.clip(exact, limits.min, limits.max)
    assert np.abs(gaps[depth >= 0]).max() < 0.5 + 1e-4 * (high - low)
    assert not found.pixels.ravel()[depth < -0.501].any()
    assert np.isnan(found.grey().ravel()[depth < -0.501]).all()
    assert np.isfinite(found.grey().ravel()[depth > -0.499]).all()


def test_integers_are_clipped_and_do_not_wrap():
    step = np.zeros((20, 20), np.uint8)
    step[:, 10:] = 255
    row = moved(step, shift(0, 0.5)).pixels[5, :-1]
    assert row[:9].max() < 10
    assert row[10:].min() > 245


def test_detail_on_a_large_offset_survives(rng):
    image = 1e12 + rng.random((20, 20))
    assert_allclose(moved(image, shift(1, 0)).pixels[:-1] - 1e12, image[1:] - 1e12, atol=1e-3)


def test_missing_pixels_neither_spread_nor_bleed():
    image = np.full((40, 40), 1000, np.int16)
    image[10:20, 10:20] = -9999
    found = moved(jrf.Image(image, mask=image > 0), shift(0.3, -0.4))
    assert_array_equal(found.mask, image > 0)
    assert_array_equal(found.pixels[found.mask], 1000)


def test_labels_are_never_blended(rng):
    labels = rng.choice([3, 2**40 + 1, 77], (30, 30))
    found = moved(labels, shift(0.2, 0.8), "label")  # the nearest has over half of the weight
    assert_array_equal(found.pixels[:, :-1], labels[:, 1:])


def test_shrinking_does_not_alias():
    stripes = np.tile(np.float32([0, 1]), (120, 60))
    found = moved(stripes, jrf.MatrixMap(scaling([4, 4])), shape=(30, 30))
    assert_allclose(found.pixels, 0.5, atol=0.01)


def test_newtons_inverse_undoes_a_curved_map(rng):
    def bend(points):
        return 3 * points + 4 * np.sin(points[:, ::-1] / 9) + 100

    points = rng.uniform(0, 200, (50, 2))
    assert_allclose(NewtonInverse(bend)(bend(points)), points, atol=1e-5)
