"""The window kernels and the transforms, against closed forms and finite differences."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from jrf.plugins.costs.covariance import LocalCovariance
from jrf.plugins.costs.intensity import JointIntensity
from numpy.testing import assert_allclose
from scipy import ndimage, stats

from jrf import Method, hookspecs, kernels, registry
from jrf.core.threads import SERIAL
from jrf.geometry import lattice
from jrf.registration.data.group import Group
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.data.windows import Windows
from jrf.registration.optimize.newton import accumulate
from jrf.registration.settings import LevelSettings

MODELS = ["translation", "rigid", "similarity", "affine", "homography"]
SHAPES = [(90, 70), (30, 34, 38)]


def model(name):
    return registry.get(hookspecs.jrf_transform_models, name)


def sampled(shape, rng):
    ndim = len(shape)
    base = ndimage.gaussian_filter(rng.random(shape, np.float32), 3)
    images = [base + ndimage.gaussian_filter(rng.random(shape, np.float32), 4) for _ in range(3)]
    pyramids = [Pyramid.build(image, np.eye(ndim + 1), SERIAL) for image in images]
    group = Group.place(pyramids, [np.eye(ndim + 1)] * 3, model("affine"))
    windows = Windows.draw(group, 1, LevelSettings((), 5, 64, 64, 0, 0), 64, rng)
    return group, windows, windows.sample(windows.mapped(group.transforms), 0)


def derivatives(term, batch):
    gradient, precision, (summary,) = accumulate(batch, (term,))
    return SimpleNamespace(residual=gradient, precision=precision, summary=summary)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", MODELS)
def test_jacobians_match_finite_differences(name, shape):
    transform, points = model(name).start(np.eye(len(shape) + 1), shape), lattice(shape)
    jacobian = transform.jacobian(points)
    for k, step in enumerate(1e-6 * np.eye(jacobian.shape[2])):
        slope = (transform.stepped(step)(points) - transform.stepped(-step)(points)) / 2e-6
        assert_allclose(jacobian[..., k], slope, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_rigid_steps_stay_rigid(rng, shape):
    transform = model("rigid").start(np.eye(len(shape) + 1), shape)
    for _ in range(20):
        transform = transform.stepped(rng.normal(0, 0.5, 3 * len(shape) - 3))
    linear = transform.matrix[:-1, :-1]
    assert_allclose(linear @ linear.T, np.eye(len(shape)), atol=1e-12)


@pytest.mark.parametrize("ndim", [2, 3])
def test_windows_of_a_ramp_have_its_values_and_slopes(rng, ndim):
    slopes, turn = np.array([0.3, -0.2, 0.1][:ndim]), stats.special_ortho_group(ndim, 1).rvs()
    ramp = np.tensordot(slopes, np.indices((40,) * ndim), 1).astype(np.float32)
    level = kernels.Level(ramp.reshape(-1, 40, 40), np.eye(ndim + 1), 0, 1)
    centres = rng.uniform(10, 30, (ndim, 16))
    centres[0, -3:] = -5, 38.5, np.nan
    anchors = np.concatenate([centres, *(centres + turn[:, [axis]] for axis in range(ndim))], 1)
    values, valid = np.empty((1, 1, 5**ndim, 16), np.float32), np.empty((1, 1, 16), np.float32)
    gradients = np.empty((1, 1, ndim, 5**ndim, 16), np.float32)
    kernels.sample_windows(level, anchors, 0, values, gradients, valid, 0)
    offsets = np.indices((5,) * ndim).reshape(ndim, -1) - 2
    expected = (slopes @ turn @ offsets)[:, None] + slopes @ centres
    assert valid.ravel().tolist() == [1] * 13 + [0] * 3
    assert_allclose(values[0, 0, :, :13], expected[:, :13], atol=1e-5)
    assert_allclose(np.moveaxis(gradients[0, 0, ..., :13], 0, -1) - slopes @ turn, 0, atol=1e-5)
    assert not values[..., 13:].any()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_local_residual_is_the_slope_of_the_total_correlation(rng, shape):
    batch, term = sampled(shape, rng)[2], LocalCovariance(floor=1e-3)

    def cost(values):
        centred = np.moveaxis(values - values.mean(2, keepdims=True), 3, 1)
        c = centred @ centred.mT / values.shape[2] + term.floor * np.eye(3)
        own = np.log(c.diagonal(0, 2, 3)).sum()
        return values.shape[2] * (np.linalg.slogdet(c)[1].sum() - own) / 2

    values, change = batch.values.astype(float), 1e-6 * rng.normal(size=batch.values.shape)
    slope = (cost(values + change) - cost(values - change)) / 2
    assert np.vdot(derivatives(term, batch).residual, change) == pytest.approx(slope, rel=0.01)


def test_the_joint_residual_is_the_slope_of_the_likelihood(rng):
    batch = sampled(SHAPES[0], rng)[2]
    family = registry.get(hookspecs.jrf_mixture_families, "student-t")
    term = JointIntensity().start(batch, Method("joint", n_components=3), family, rng)
    residual = derivatives(term, batch).residual

    def likelihood(change):
        return derivatives(
            term, replace(batch, values=batch.values + change)
        ).summary.log_likelihood

    change = 1e-3 * np.sign(residual)
    slope = (likelihood(-change) - likelihood(change)) / 2 * 25 / 9  # 9 pixels stand for all 25
    assert np.vdot(residual, change) == pytest.approx(slope, rel=0.01)


@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_and_hessian_follow_from_the_jacobian_at_every_pixel(rng, shape):
    group, windows, batch = sampled(shape, rng)
    total, ndim = derivatives(LocalCovariance(), batch), len(shape)
    offsets = np.indices((5,) * ndim).reshape(ndim, -1).T - 2
    points = (windows.centres[:, None] + offsets).reshape(-1, ndim)
    jacobian = group.transforms[0].jacobian(points).reshape(4, 16, len(offsets), ndim, -1)
    slopes = np.einsum("bdapl,blpam->dmbpl", batch.gradients, jacobian)
    expected = np.einsum("dmbpl,bdpl->dmbl", slopes, total.residual)
    by_window = np.empty(expected.shape, np.float32)
    kernels.motion_gradients(
        batch.gradients, batch.jacobian, total.residual, batch.valid, by_window
    )
    assert_allclose(by_window, expected - expected.mean(0), atol=1e-4 * np.abs(expected).max())

    slopes -= slopes.mean(3, keepdims=True)
    expected = np.einsum("dmbpl,ekbpl,bdel->dmek", slopes, slopes, total.precision, optimize=True)
    found = np.empty((3 * slopes.shape[1],) * 2)
    kernels.motion_hessian(batch.gradients, batch.jacobian, total.precision, 1, found)
    assert_allclose(found, expected.reshape(found.shape), atol=1e-4 * np.abs(expected).max())


def test_kernels_refuse_shapes_that_do_not_fit():
    values, wrong = np.zeros((2, 3, 49, 16), np.float32), np.zeros((2, 3, 25, 16), np.float32)
    with pytest.raises(ValueError, match="residual must have the shape"):
        kernels.covariance_gradient(values, 1e-5, wrong, np.zeros((2, 3, 3, 16), np.float32))
    with pytest.raises(ValueError, match="too thin"):
        kernels.Level(np.zeros((1, 5, 1), np.float32), np.eye(3), 0, 1)
