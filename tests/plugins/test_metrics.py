import numpy as np
import pytest
from scipy import ndimage, stats

import jrf


@pytest.fixture(params=[(60, 75), (20, 24, 28)])
def pair(request, rng):
    source = ndimage.gaussian_filter(rng.uniform(-200, 455, request.param), 1).clip(0, 255)
    fused = (0.7 * source + rng.normal(30, 9, source.shape)).clip(0, 255)
    return source.astype(np.uint8), fused.astype(np.uint8)


def test_information_matches_scipys_entropies(pair):
    joint = stats.contingency.crosstab(*map(np.ravel, pair)).count
    first, second, both = (
        stats.entropy(c, base=2) for c in (joint.sum(0), joint.sum(1), joint.ravel())
    )
    found = jrf.score([pair[0]] * 2, pair[1], metrics=["mi", "nmi"])
    shared = first + second - both
    assert found == pytest.approx({"mi": 2 * shared, "nmi": 2 * shared / (first + second)})


@pytest.mark.parametrize("slopes", [(3, 4), (1, 2, 2)])
def test_the_average_gradient_of_a_ramp_is_its_rms_slope(slopes):
    ramp = np.tensordot(slopes, np.indices((20,) * len(slopes)), 1).astype(np.uint8)
    assert jrf.score([ramp], ramp, metrics="ag")["ag"] == pytest.approx(
        np.sqrt(np.mean(np.square(slopes)))
    )


def test_mssim_matches_its_definition(pair):
    def mean(values):
        return ndimage.gaussian_filter(values, 1.5, truncate=3.5)[(slice(5, -5),) * values.ndim]

    x, y = np.array(pair, float)
    c1, c2, mx, my = 2.55**2, 7.65**2, mean(x), mean(y)
    structure = (2 * (mean(x * y) - mx * my) + c2) / (mean(x * x + y * y) - mx**2 - my**2 + c2)
    expected = (structure * (2 * mx * my + c1) / (mx**2 + my**2 + c1)).mean()
    assert jrf.score(pair[:1], pair[1])["mssim"] == pytest.approx(expected, rel=1e-4)


def test_missing_pixels_are_left_out(pair):
    keep = np.indices(pair[0].shape)[-1] < 18
    masked = [jrf.Image(image, mask=keep) for image in pair]
    cropped = [image[..., :18] for image in pair]
    assert jrf.score(masked[:1], masked[1]) == pytest.approx(
        jrf.score(cropped[:1], cropped[1]), rel=0.03
    )
