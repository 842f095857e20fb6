import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jrf.plugins.fusion import denoise
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import jrf
from jrf import kernels
from jrf.core.threads import SERIAL
from jrf.experiments import landscape

shapes = st.tuples(st.integers(1, 90), st.integers(1, 250)) | st.tuples(*[st.integers(8, 60)] * 3)


def eight_bit(image):
    return np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8)


def qabf(sources, fused):
    return jrf.score(sources, fused, metrics=["qabf"])["qabf"]


@given(shapes)
def test_copies_of_one_image_fuse_to_that_image(shape):
    image = eight_bit(ndimage.gaussian_filter(np.random.default_rng(0).random(shape), 1))
    fused = jrf.fuse([image, image]).pixels
    assert fused.dtype == np.uint8
    assert_array_equal(fused, image)


def test_the_first_image_sets_the_polarity(scene):
    image = eight_bit(scene[0])
    assert np.corrcoef(jrf.fuse([image, 255 - image]).pixels.ravel(), image.ravel())[0, 1] > 0.95


@pytest.mark.parametrize("shape", [(160, 200), (40, 50, 60)])
def test_each_sources_own_object_is_kept_whole(shape):
    sources = np.full((2, *shape), 100, np.uint8)
    sources[0, 10:30, 8:20], sources[1, 10:30, 30:42] = 180, 180
    fused = jrf.fuse(list(sources)).pixels.astype(float)
    for columns in (slice(11, 17), slice(33, 39)):
        assert fused[15:25, columns].mean() - fused[15:25, 24:26].mean() > 70


def test_the_default_rule_keeps_more_edges_than_the_mean(scene):
    sources = [eight_bit(image) for image in scene[:3]]
    assert qabf(sources, jrf.fuse(sources)) > 1.5 * qabf(sources, jrf.fuse(sources, rule="mean"))


def test_salt_and_pepper_hardly_lowers_the_quality(scene, rng):
    sources = eight_bit(np.array(scene[:3]))
    salted = np.where(
        rng.random(sources.shape) < 0.04, rng.choice([0, 255], sources.shape), sources
    )
    assert qabf(sources, jrf.fuse(salted.astype(np.uint8))) > 0.96 * qabf(
        sources, jrf.fuse(sources)
    )


def test_other_types_are_stretched_into_float32(scene):
    fused = jrf.fuse([scene[0], scene[1]]).pixels
    assert (fused.dtype, fused.min() >= 0, fused.max() <= 1) == (np.float32, True, True)
    assert np.abs(jrf.fuse([1e4 * scene[0] - 7, 1e-9 * scene[1]]).pixels - fused).mean() < 1e-4


@pytest.mark.parametrize("rule", ["default", "sage", "statistical", "laplacian", "mean"])
def test_only_what_no_source_covers_is_missing(scene, rule):
    first, second = scene[0].copy(), scene[1].copy()
    first[:100], second[:, :120] = np.nan, np.inf
    assert_array_equal(
        np.isnan(jrf.fuse([first, second], rule=rule)), np.isnan(first) & np.isinf(second)
    )


def test_the_edge_of_a_partial_source_leaves_no_seam():
    dark, bright = np.full((100, 200), 40, np.uint8), np.full((100, 200), 200, np.uint8)
    fused = jrf.fuse([dark, jrf.Image(bright, mask=np.indices(dark.shape)[1] < 90)]).pixels
    assert np.abs(np.diff(fused.astype(int))).max() <= 1


def test_the_mean_rule_is_the_mean(rng):
    sources = rng.integers(0, 256, (3, 20, 30), np.uint8)
    assert_array_equal(jrf.fuse(sources, rule="mean"), np.rint(sources.mean(0)))


def test_a_colour_source_keeps_its_colours(scene):
    colour = eight_bit(0.3 + 0.3 * np.dstack(scene[:3]))
    fused = jrf.fuse([colour, eight_bit(0.3 + 0.3 * scene[3])]).pixels.astype(int)
    assert_allclose(np.diff(fused), np.diff(colour.astype(int)), atol=1)


@pytest.mark.parametrize("shape", [(1, 150, 210), (30, 28, 70)])
@pytest.mark.parametrize(("side", "odd"), [(5, 0), (5, 1), (3, 1), (7, 0)])
def test_a_window_step_matches_its_formula(rng, shape, side, odd):
    def box(x):
        return ndimage.uniform_filter(x, side, mode="mirror", axes=(-3, -2, -1))

    sources, fused = rng.uniform(0, 255, (2, *shape)), rng.uniform(0, 255, shape)
    covariance = box(sources * fused) - box(sources) * box(fused)
    variance, signs = box(sources**2) - box(sources) ** 2, np.sign(covariance)
    rest = variance + box(fused**2) - box(fused) ** 2 - 2 * signs * covariance
    beta = ((variance + 0.5) / (rest + 0.5)) ** 2
    beta *= signs / beta.sum(0)
    alpha, used = (
        box(fused) - (beta * box(sources)).sum(0),
        1.0 * (sum(np.indices(shape)[:2]) % 2 == odd),
    )
    expected = ((box(used * beta) * sources).sum(0) + box(used * alpha)) / box(used)
    sources, fused, found = sources.astype("f4"), fused.astype("f4"), np.empty(shape, "f4")
    kernels.sage_step(sources, fused, fused, np.ones(2, "f4"), 0, side, 0.5, odd, found, 0, 1)
    assert np.abs(found - expected.clip(0, 255)).mean() < 0.01


def test_qabf_matches_its_definition(scene):
    sources = eight_bit(np.array(scene[:2]))
    fused = sources.max(0)

    def edges(image):
        down, right = (ndimage.sobel(image.astype(float), a, mode="nearest") for a in (0, 1))
        slope = np.divide(-down, right, out=np.full_like(down, np.inf), where=right != 0)
        return np.hypot(down, right), np.arctan(slope)

    (strength, angle), (own, own_angle) = (
        np.swapaxes([edges(s) for s in sources], 0, 1),
        edges(fused),
    )
    ratio = np.minimum(strength, own) / np.maximum(strength, own).clip(1e-9)
    parallel = 1 - np.abs(angle - own_angle) / (np.pi / 2)
    kept = (
        0.9994 / (1 + np.exp(-15 * (ratio - 0.5))) * 0.9879 / (1 + np.exp(-22 * (parallel - 0.8)))
    )
    assert qabf(sources, fused) == pytest.approx(np.average(kept, weights=strength), rel=1e-4)


def test_qabf_of_a_volume_is_high_for_itself_and_low_for_a_blur():
    volume = eight_bit(landscape((30, 40, 50))[0])
    assert qabf([volume], volume) == pytest.approx(0.9753, abs=1e-3)
    assert qabf([volume], ndimage.gaussian_filter(volume, 3)) < 0.2


@pytest.mark.parametrize("shape", [(200, 260), (50, 60, 70)])
def test_dense_noise_is_measured_and_removed_better_than_by_a_median(rng, shape):
    clean = 60 + 130 * np.array(landscape(shape)[:3])
    assert denoise.noise_level(clean[0]) == 0
    assert denoise.noise_level(clean[0] + rng.normal(0, 15, shape).astype("f4")) == pytest.approx(
        15, rel=0.12
    )
    noisy = (clean + 12 * rng.standard_t(3, clean.shape)).astype(np.float32)
    restored = np.array([denoise.without_tails(x, denoise.noise_level(x), SERIAL) for x in noisy])
    denoise.SharedNoise.fit(restored, SERIAL).remove(restored, SERIAL)
    assert np.std(restored - clean) < np.std(ndimage.median_filter(noisy, 3, axes=(-2, -1)) - clean)


@pytest.mark.parametrize("shape", [(150, 330), (30, 60, 70)])
def test_the_haar_levels_add_up_to_all_the_detail(rng, shape):
    # Far below the assumed noise, everything but the coarsest mean is noise.
    image = rng.normal(0, 1e-3, shape).astype(np.float32)
    side = 2 ** denoise.DENOISING.n_levels[len(shape) - 2]
    smooth = image
    for axis in range(len(shape)):
        smooth = ndimage.correlate1d(smooth, np.bartlett(2 * side + 1) / side, axis)
    inner = (slice(side, -side),) * len(shape)
    assert_allclose(denoise.white_noise(image, SERIAL)[inner], (image - smooth)[inner], atol=1e-8)


def test_the_pilot_is_a_smoothed_median(rng):
    image, found = rng.random((1, 90, 230), np.float32), np.empty((1, 90, 230), np.float32)
    kernels.median_planes(image, found, 0, 1)
    median = ndimage.median_filter(image[0], 3, mode="mirror")
    expected = ndimage.correlate(median, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="mirror")
    assert_allclose(found[0], expected, atol=1e-6)


@pytest.mark.parametrize("polarity", [0, 1])
def test_one_image_sets_the_polarity_even_where_it_is_the_weaker(scene, polarity):
    ramp = np.linspace(0.25, 1, scene[0].shape[1])
    sources = [eight_bit(0.5 + gain * (scene[0] - 0.5)) for gain in (ramp, -ramp[::-1])]
    fused = jrf.fuse(sources, polarity=polarity).pixels.astype(float)
    for part in np.split(np.arange(300), 3):
        slopes = np.diff(fused[:, part]), np.diff(sources[polarity][:, part].astype(float))
        assert np.corrcoef(*map(np.ravel, slopes))[0, 1] > 0.9


def test_weights_favour_a_source_and_zero_leaves_it_out(scene):
    sources = [eight_bit(scene[0]), eight_bit(scene[1][::-1])]
    kept = [qabf(sources[:1], jrf.fuse(sources, weights=[w, 1])) for w in (0.3, 1, 3)]
    assert kept[0] + 0.1 < kept[1] < kept[2] - 0.1
    assert_array_equal(jrf.fuse(sources, weights=[0, 1]), sources[1])
    mean = jrf.fuse(sources, rule="mean", weights=[1, 3])
    assert_allclose(mean, np.average(sources, 0, [1, 3]), atol=0.51)


def test_the_source_map_names_the_source_that_has_the_detail(scene):
    sources = eight_bit(np.array(scene[:2]))
    sources[0, :, 150:] = sources[1, :, :150] = 128
    origins = jrf.source_map(sources, jrf.fuse(sources)).pixels
    assert (origins[:, :135] == 0).all()
    assert (origins[:, 165:] == 1).all()


def test_a_colour_that_does_not_fit_is_paled_and_keeps_its_hue():
    colour, grey = np.full((64, 64, 3), (200, 120, 40), np.uint8), np.full((64, 64), 130, np.uint8)
    grey[28:36, 28:36] = 230
    red, green, blue = jrf.fuse([colour, grey]).pixels[32, 32].astype(int)
    assert (red, abs(red + blue - 2 * green) <= 1, green > 200) == (255, True, True)


def test_a_faint_warm_target_stands_out_from_a_busy_scene(scene):
    person, visible = (slice(100, 124), slice(150, 160)), eight_bit(scene[1])
    thermal = eight_bit(0.4 + 0.02 * scene[2])
    thermal[person] += 30
    fused = jrf.fuse([thermal, visible]).pixels
    assert fused[person].mean() - fused[85:139, 135:175].mean() > 30
