"""The rules that estimate the scene: estimate, sage, focus, and the default on repeated shots."""

import numpy as np
import pytest
import tifffile
from jrf.plugins.families import StudentT
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

import jrf
from jrf import kernels
from jrf.experiments import landscape
from jrf.fusion.noise import SQUARES, Noise


def error(found, scene):
    gaps = np.asarray(found, float) - scene
    return np.std(gaps - ndimage.gaussian_filter(gaps, 4))


def shots_of(scene, rng, count=5):
    return (scene + 4 * rng.standard_t(2.5, (count, *scene.shape))).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def ground():
    return 60 + 130 * landscape((120, 140))[0].astype(float)


def test_the_kernel_looks_up_scipys_density(rng):
    noise = Noise.about(StudentT(dof=3), 4, 1, 0)
    pair, variance = rng.normal(0, 20, (2, 999)).astype("f4"), rng.random(999, "f4")
    pair[0, 7], costs = np.nan, np.empty((3, 999), "f4")
    kernels.gain_costs(pair, variance, noise.tables[0], costs, 0, 1)
    beta = np.array([[-1], [0], [1]])
    residuals = np.sqrt((pair[0] - beta * pair[1]) ** 2 + beta**2 * variance)
    assert_allclose(costs, np.nan_to_num(-stats.t.logpdf(residuals, 3, scale=2)), atol=0.02)


def test_a_histogram_gives_the_noise_that_made_it(rng):
    entries = np.searchsorted(SQUARES, (3 * rng.standard_t(4, 50_000)) ** 2)
    noise = Noise.about(StudentT(), 1, 1, 1e-3)
    for _ in range(100):
        noise = noise.improved(np.bincount(entries, minlength=len(SQUARES)))
    assert (noise.scale, noise.mixture.dof[0]) == pytest.approx((3, 4), rel=0.1)


@pytest.mark.parametrize("shape", [(120, 140), (30, 40, 44)])
def test_the_estimate_beats_a_median_that_is_told_beta(rng, shape):
    scene = 60 + 130 * landscape(shape)[0].astype(float)
    beta = np.array([1, -1, 1, 0]).reshape(4, *[1] * len(shape))
    sources = 128 + beta * (scene - 128) + 4 * rng.standard_t(2.5, (4, *shape))
    told = 128 + np.median(beta[:3] * (sources[:3] - 128), 0)
    robust, plain = (jrf.fuse(sources, rule="estimate", mixture=x) for x in (None, "gaussian"))
    assert error(robust, scene) < 0.85 * min(error(told, scene), error(plain, scene))


def test_the_estimate_knows_its_noise_and_its_error(rng, ground):
    sigmas = np.array([30, 15, 20])[:, None, None]
    sources = np.uint16(2e4 + 5 * ground + sigmas * rng.normal(size=(3, *ground.shape)))
    found = jrf.fuse(sources, rule="estimate", mixture="gaussian", polarity=1)
    assert found.dtype == np.uint16
    assert_allclose(np.ravel(found.figures["noise"]), sigmas.ravel(), rtol=0.2)
    stated = np.asarray(found.maps["uncertainty"]).mean()
    assert 0.6 < np.std(found - (2e4 + 5 * ground)) / stated < 1.6


def test_what_the_first_sensor_misses_comes_from_the_others(rng, ground):
    sources = ground + np.reshape([0, 25, -9], (3, 1, 1)) + rng.normal(0, 1, (3, *ground.shape))
    sources[0, :, 100:] = sources[:, :5] = np.nan
    found = np.asarray(jrf.fuse(sources, rule="estimate"))
    assert np.isnan(found[:5]).all()
    assert np.abs(found - ground)[5:, 100:].mean() < 1.5


@pytest.mark.parametrize(("rule", "most"), [("default", 0.5), ("sage", 0.7), ("estimate", 0.45)])
def test_repeated_shots_lose_their_noise(rng, ground, rule, most):
    shots = shots_of(ground, rng)
    assert error(jrf.fuse(shots, rule=rule), ground) < most * error(shots[0], ground)


def test_an_object_in_one_repeated_shot_stays(rng, ground):
    shots = shots_of(ground, rng)
    shots[3, 50:56, 50:56] = 250
    assert np.asarray(jrf.fuse(shots))[51:55, 51:55].mean() > ground[51:55, 51:55].mean() + 50


def test_a_blurred_shot_is_no_repeat(rng, ground):
    sharp = np.uint8(ground + rng.normal(0, 8, ground.shape))
    fused = jrf.fuse([ndimage.gaussian_filter(sharp, 1), sharp])
    assert error(fused, sharp) < 0.25 * error(ground, sharp)


def stack_of(rng, side=160, noise=15):
    scene = 1000 + 3000 * landscape((side, side))[0] + rng.normal(0, 100, (side, side))
    depth = np.broadcast_to(np.arange(side) * 4 // side, scene.shape)
    blurs = np.array([ndimage.gaussian_filter(scene, sigma) for sigma in range(4)])
    stack = np.take_along_axis(blurs, np.abs(depth - np.arange(4)[:, None, None]), 0)
    return np.uint16(rng.normal(stack, noise)), scene, depth


def test_a_focus_stack_gives_the_scene_and_its_depth(rng):
    stack, scene, depth = stack_of(rng)
    found = jrf.fuse(stack, rule="focus")
    assert found.dtype == np.uint16
    assert np.std(found - scene) < 0.4 * min(np.std(plane - scene) for plane in stack)
    assert np.mean(np.abs(found.maps["depth"] - depth) < 0.5) > 0.9
    other = jrf.fuse(stack, rule="focus", polarity=2)
    assert_array_equal(other.maps["depth"], found.maps["depth"])


def test_a_z_stack_with_channels_is_fused_plane_by_plane(here, command, rng):
    stack, scene, _ = stack_of(rng)
    both = np.stack([stack, stack // 2], 1)
    tifffile.imwrite("z.tif", both, imagej=True, metadata={"axes": "ZCYX"})
    command("fuse z.tif --rule focus -o sharp.tif --depth depth.tif")
    command("register z.tif --fusion focus -o out")
    for found in (jrf.read("sharp.tif"), jrf.fuse("z.tif", rule="focus"), jrf.load("out").fused):
        assert np.abs(found.channels - [scene, scene / 2])[:, 4:-4, 4:-4].mean() < 25
    saved = jrf.load("out").fused.maps["depth"]
    assert np.nanmean(np.abs(np.subtract(saved, tifffile.imread("depth.tif")))) < 0.05
    assert "gave no depth map" in command("fuse sharp.tif sharp.tif -o x.tif --depth y.tif", 2)


@pytest.mark.parametrize("rule", ["estimate", "focus", "sage", "statistical"])
def test_chunks_and_threads_change_nothing(rng, rule):
    sources = shots_of(60 + 130 * landscape((400, 450))[0], rng, 2)
    whole = jrf.fuse(sources, rule=rule, threads=1)
    chunked = jrf.fuse(sources, rule=rule, threads=3, max_memory="4MiB")
    assert chunked.is_lazy
    assert_array_equal(jrf.fuse(sources, rule=rule, threads=3), whole)
    assert_allclose(np.float32(chunked), whole, atol=1)
    for name, own in whole.maps.items():
        assert np.abs(np.subtract(chunked.maps[name], own, dtype=float)).mean() < 1e-3


def test_alpha_and_beta_are_saved(here, trial):
    result = jrf.register(trial.images[:3], transform="rigid", method="zhu2019", reference=1)
    result.save("out", report=False)
    assert_array_equal(jrf.load("out").model.beta, result.model.beta)
    assert_array_equal(jrf.load("out").model.alpha, result.model.alpha)
    assert result.model.beta[1].mean() > 0.5  # the reference sets the polarity


def test_a_rule_without_noise_takes_no_mixture(ground):
    with pytest.raises(jrf.InputError, match="takes no mixture"):
        jrf.fuse([ground] * 2, rule="mean", mixture="gaussian")
