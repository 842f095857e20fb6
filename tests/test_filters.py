import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from jrf import filters
from jrf.impulses import Impulses

planes = st.tuples(st.integers(1, 150), st.integers(1, 420))
volumes = st.tuples(st.integers(2, 55), st.integers(1, 30), st.integers(1, 130))


def noise(shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def smoothed(image, taps):
    for axis in range(image.ndim):
        image = ndimage.correlate1d(image, taps, axis, mode="mirror")
    return image


@given(planes | volumes, st.sampled_from([1, 3, 21]), st.integers(0, 2))
def test_correlation_matches_scipy(shape, n_taps, margin):
    image, taps = noise(shape), noise((n_taps,)) / n_taps
    expected = np.pad(image, margin + 12, "reflect")
    expected = smoothed(expected, taps)[(slice(12, -12),) * len(shape)]
    found = filters.correlate(image, [taps] * len(shape), margin=margin)
    assert_allclose(found, expected, atol=1e-6)


@given(planes | volumes)
def test_reduction_keeps_every_second_pixel_of_the_smoothed_image(shape):
    expected = smoothed(noise(shape), filters.BINOMIAL)[(slice(None, None, 2),) * len(shape)]
    assert_allclose(filters.reduce(noise(shape)), expected, atol=1e-6)


@given((planes | volumes).filter(lambda shape: min(shape) > 1))
def test_expansion_smooths_the_level_with_zeros_between_its_pixels(shape):
    spread = np.zeros(shape, np.float32)
    coarse = noise(tuple((n + 1) // 2 for n in shape))
    spread[(slice(None, None, 2),) * len(shape)] = coarse
    found = filters.add_expanded(coarse, np.ones(shape, np.float32), (-9, 9))
    assert_allclose(found, 1 + smoothed(spread, 2 * filters.BINOMIAL), atol=1e-5)


@given(planes | volumes, st.floats(0.05, 0.95))
def test_inpainting_keeps_known_pixels_and_stays_within_their_range(shape, share):
    image = 5 + noise(shape)
    image.flat[1:][noise(shape).ravel()[:-1] < share] = np.nan
    filled, known = image.copy(), np.isfinite(image)
    filters.inpaint(filled)
    assert_array_equal(filled[known], image[known])
    assert np.all((filled > 4.999) & (filled < 6.001))


def test_robust_range_is_close_to_the_percentiles(rng):
    image = rng.normal(size=(300, 400)).astype(np.float32)
    assert_allclose(filters.robust_range(image, 0.01), np.percentile(image, [1, 99]), atol=0.15)


def test_many_hot_pixels_do_not_set_the_range(rng):
    image = rng.random((300, 400), np.float32)
    image[rng.random(image.shape) < 0.01] = 500
    assert filters.robust_range(image, 0.001)[1] < 2.1


@pytest.mark.parametrize("rate", [0.002, 0.04, 0.15])
def test_impulses_are_counted_and_removed(scene, rng, rate):
    clean = 255 * scene[0].clip(0.01, 0.99)
    hit = rng.random(clean.shape) < rate
    noisy = np.where(hit, 255 * rng.integers(0, 2, clean.shape), clean).astype(np.float32)
    impulses = Impulses.fit(noisy, 0, 255, clean.size)
    assert impulses.saturated == pytest.approx(rate, abs=5 * (rate / clean.size) ** 0.5)
    gap = np.abs(impulses.remove(noisy, passes=2) - clean)
    assert gap[hit].mean() < 8
    assert gap[~hit].mean() < 0.1
