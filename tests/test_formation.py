"""The papers' EM: each update against the objective that it should maximise."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jrf
from jrf import hookspecs, registry
from jrf.core.threads import SERIAL
from jrf.experiments import displace, landscape
from jrf.formation import Formation, Patches
from jrf.fusion.sage import Sage

FAMILIES = ["student-t", "gaussian"]


def synthetic(name, seed=0):
    """Windows drawn from the formation model, a start for EM on them, and their true beta."""
    rng = np.random.default_rng(seed)
    fused = rng.uniform(0.3, 0.7, (8, 25, 16))
    beta, alpha = rng.integers(-1, 2, (8, 3, 1, 16)), rng.random((8, 3, 1, 16))
    beta[:, 0] = 1
    values = beta * fused[:, None] + alpha + 0.012 * rng.standard_t(5, (8, 3, 25, 16))
    start = fused + rng.normal(0, 0.05, fused.shape)
    patches = Patches.about(values.astype("f4"), start.astype("f4"), np.ones(fused.shape, "f4"))
    family = registry.get(hookspecs.jrf_mixture_families, name)
    return Formation(family, 3).seeded(patches, rng), patches, beta[:, :, 0]


def objective(model, patches):
    both = model.joint.expect(patches.joint), model.noise.expect(patches.distortion())
    return sum(each.log_likelihood for each in both)


def quadratic(mixture, weights, values):
    """EM's cost for each window, with the E-step held."""
    gaps = values[:, None].astype(float) - mixture.means[:, :, None, None]
    return (
        np.einsum("bkpl,bkipl,kij,bkjpl->bl", weights, gaps, np.linalg.inv(mixture.scales), gaps)
        / 2
    )


def noise_cost(model, found, alpha, beta, fused):
    distortion = (
        found.patches.joint.values[:, :-1] - beta[:, :, None] * fused[:, None] - alpha[:, :, None]
    )
    return quadratic(model.noise, found.noise.weights, distortion)


@given(seed=st.integers(0, 999))
@pytest.mark.parametrize("name", FAMILIES)
def test_no_step_lowers_the_likelihood(name, seed):
    model, patches, _ = synthetic(name, seed)
    model = model.maximise([model.summarise(model.fit_windows(patches))])  # within the floors
    history = [objective(model, patches)]
    for _ in range(6):
        history.append(objective(model, model.fit_windows(patches).patches))
        found = model.step(patches)
        patches = found.patches
        history.append(objective(model, patches))
        model = model.maximise([model.summarise(found)])
        history.append(objective(model, patches))
    assert np.diff(history)[np.arange(18) % 3 != 2].min() > -0.05
    assert np.diff(history[::3]).min() > -0.05
    assert history[-1] > history[0] + 100


@pytest.mark.parametrize("name", FAMILIES)
def test_alpha_zeroes_its_derivative(name):
    model, patches, _ = synthetic(name)
    found = model.fit_windows(patches)
    alpha, beta, fused = found.patches.alpha.astype(float), found.patches.beta, patches.fused
    for step in 1e-3 * np.eye(3)[:, :, None]:
        below, here, above = (
            noise_cost(model, found, alpha + k * step, beta, fused) for k in (-1, 0, 1)
        )
        assert np.abs((above - below) / (above + below - 2 * here)).max() < 1e-2  # of the step


def test_no_single_change_of_beta_is_better_with_alpha_refitted():
    model, patches, _ = synthetic("student-t")
    found = model.fit_windows(patches)
    fused, images = patches.fused.astype(float), patches.joint.values[:, :-1]
    precision = np.einsum("bkpl,kij->blpij", found.noise.weights, np.linalg.inv(model.noise.scales))
    best = noise_cost(model, found, found.patches.alpha, found.patches.beta, fused)
    for image, value in product(range(3), (-1, 0, 1)):
        beta = found.patches.beta.copy()
        beta[:, image] = value
        pulled = np.einsum("blpij,bjpl->bli", precision, images - beta[:, :, None] * fused[:, None])
        alpha = np.linalg.solve(precision.sum(2), pulled[..., None])[..., 0].swapaxes(1, 2)
        assert (noise_cost(model, found, alpha, beta, fused) > best - 1e-3).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_the_update_of_f_zeroes_its_derivative(rng, name):
    model, patches, _ = synthetic(name)
    found = model.fit_windows(patches)
    slope, curvature = model.derivatives(found)
    fused, step = patches.fused - slope.astype(float) / curvature, rng.normal(0, 1e-3, slope.shape)

    def cost(fused):
        joint = np.concatenate([patches.joint.values[:, :-1], fused[:, None]], 1)
        own = noise_cost(model, found, found.patches.alpha, found.patches.beta, fused)
        return own + quadratic(model.joint, found.joint.weights, joint)

    below, here, above = (cost(fused + k * step) for k in (-1, 0, 1))
    assert np.abs((above - below) / (above + below - 2 * here)).max() < 1e-2


@pytest.mark.parametrize("field", ["weights", "means", "scales", "dof"])
def test_em_ends_where_the_likelihood_is_level_in_each_parameter(field):
    model, patches, _ = synthetic("student-t")
    mixture, samples = replace(model.noise, centred=False), patches.distortion()
    for _ in range(1500):
        mixture = mixture.improve(samples, 1e-9, learn_dof=True)
    value = getattr(mixture, field)
    step = {"weights": np.array([0.3, -0.3]) * value.min(), "means": 0.003}.get(field, 0.1 * value)
    changed = (replace(mixture, **{field: value + k * step}) for k in (-1, 0, 1))
    below, here, above = (each.expect(samples).log_likelihood for each in changed)
    assert abs(above - below) < 0.5 * (2 * here - above - below)


def test_em_recovers_beta_and_the_fused_values():
    model, patches, beta = synthetic("student-t")
    for _ in range(10):
        found = model.step(patches)
        patches, model = found.patches, model.maximise([model.summarise(found)])
    assert_array_equal(patches.beta, beta)
    assert np.std(patches.distortion().values) < 0.015
    assert not model.noise.means.any()


@pytest.mark.parametrize("sliding", [False, True])
def test_em_over_a_whole_image_raises_the_likelihood(scene, sliding):
    model = Formation(registry.get(hookspecs.jrf_mixture_families, "student-t"))
    found = Sage(model, sliding=sliding).estimate(255 * np.array(scene)[:, :80, :90], SERIAL)
    assert np.diff(found.log_likelihood).min() > 0
    rest = np.array(scene)[:, :80, :90] - found.beta * found.fused / 255 - found.alpha
    windows = np.array(scene)[:, :80, :90].reshape(4, 16, 5, 18, 5)
    assert np.var(rest) < 0.6 * windows.var((2, 4)).mean()  # what beta = 0 would leave


@pytest.mark.parametrize(
    "method",
    [
        "zhu2019",
        "li2016",
        "orchard2010",
        jrf.Method.named("li2016", coefficients=True),
        jrf.Method.named("zhu2019", n_components=4, noise_components=1, window=7, own_start=True),
    ],
)
def test_each_preset_registers_and_fuses(trial, method):
    result = jrf.register(trial.images[:3], transform="rigid", method=method, reference=1)
    assert replace(trial, images=trial.images[:3]).apd(result.map_points) < 0.15
    assert result.model.log_likelihood[-1] > result.model.log_likelihood[0]
    assert jrf.score(result.aligned, result.fused)["qabf"] > 0.45


def test_the_result_exposes_the_papers_model(trial):
    method = jrf.Method.named("zhu2019", n_components=5, noise_components=3)
    result = jrf.register(trial.images, transform="rigid", method=method)
    model = result.model
    assert (model.joint.scales.shape, model.noise.scales.shape) == ((5, 5, 5), (3, 4, 4))
    assert np.ptp(model.joint.dof) > 0
    assert model.alpha.shape == model.beta.shape == (4, *result.fused.shape)
    assert set(np.unique(model.beta)) == {-1, 0, 1}
    explained = model.beta[0] * result.fused.pixels + model.alpha[0]
    assert np.corrcoef(explained.ravel(), trial.images[0].ravel())[0, 1] > 0.97


@pytest.mark.parametrize(
    ("method", "mixture", "transform", "fusion"),
    [
        ("zhu2019", "gaussian", "translation", None),
        ("li2016", "student-t", "rigid", "statistical"),
        ("orchard2010", "student-t", "similarity", "sage"),
        ("default", "gaussian", "affine", "laplacian"),
    ],
)
def test_components_combine_in_volumes(method, mixture, transform, fusion):
    trial = displace(landscape((44, 48, 52))[:2], shift=2, degrees=0)
    options = {"method": method, "mixture": mixture, "transform": transform, "fusion": fusion}
    result = jrf.register(trial.images, **options)
    assert trial.apd(result.map_points) < 0.3
    fusions = result.fused, jrf.fuse(result.aligned, rule="mean")
    ours, mean = (jrf.score(result.aligned, each)["qabf"] for each in fusions)
    assert ours > 1.1 * mean


@pytest.mark.parametrize("rule", ["sage", "statistical", "laplacian"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (50, 60)])
def test_singular_sources_fuse_to_themselves(rule, shape):
    image = np.full(shape, 90, np.uint8)
    image[:, shape[1] // 2 :] = 200
    assert_allclose(jrf.fuse([image] * 3, rule=rule), image, atol=3)
