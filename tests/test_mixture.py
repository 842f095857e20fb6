import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from jrf import hookspecs, registry
from jrf.mixture import Mixture, Samples


def family(name):
    return registry.get(hookspecs.jrf_mixture_families, name)


def random_mixture(name, ndim, n_components, rng):
    roots = rng.normal(size=(n_components, ndim, ndim))
    dof = rng.uniform(1, 30, n_components) if name == "student-t" else np.full(n_components, np.inf)
    weights, means = rng.dirichlet([3] * n_components), rng.normal(size=(n_components, ndim))
    return Mixture(family(name), weights, means, roots @ roots.mT + np.eye(ndim), dof)


def per_sample(array, n):
    return np.moveaxis(array, 1, -1).reshape(-1, array.shape[1])[:n]


@given(st.integers(1, 7), st.integers(1, 9), st.integers(1, 600))
@pytest.mark.parametrize("name", ["student-t", "gaussian"])
def test_the_e_step_matches_scipy(name, ndim, n_components, n):
    rng = np.random.default_rng(n)
    mixture, table = random_mixture(name, ndim, n_components, rng), rng.normal(0, 2, (n, ndim))
    parts = zip(mixture.means, mixture.scales, mixture.dof, strict=True)
    joint = np.array([np.atleast_1d(stats.multivariate_t(*p).logpdf(table)) for p in parts]).T
    joint += np.log(mixture.weights)
    posterior = mixture.expect(Samples.pack(table))
    assert_allclose(per_sample(posterior.responsibilities, n), special.softmax(joint, 1), atol=3e-5)
    assert posterior.log_likelihood == pytest.approx(special.logsumexp(joint, 1).sum(), rel=1e-5)


@pytest.mark.parametrize("dof", [1.0, 4.0, 30.0])
def test_latent_weight_is_the_slope_of_the_log_density(dof):
    radius, step = np.linspace(0.1, 8, 257), 1e-5
    log_density = stats.t(dof).logpdf
    slope = (log_density(radius + step) - log_density(radius - step)) / (2 * step)
    distance2 = np.square(radius, dtype=np.float32)[None, None]
    weights = family("student-t").evaluate(distance2, np.array([dof]), 1)[1]
    assert_allclose(weights[0, 0], -slope / radius, rtol=1e-5)


@given(st.integers(0, 999), st.booleans())
@pytest.mark.parametrize("name", ["student-t", "gaussian"])
def test_em_never_lowers_the_likelihood(name, seed, learn_dof):
    rng = np.random.default_rng(seed)
    mixture, samples = random_mixture(name, 3, 4, rng), Samples.pack(rng.standard_t(3, (900, 3)))
    history = []
    for _ in range(8):
        history.append(mixture.expect(samples).log_likelihood)
        mixture = mixture.improve(samples, 1e-6, learn_dof=learn_dof)
    assert np.diff(history).min() > -0.01


def test_em_recovers_known_parameters(rng):
    truth = [([0, 0], [[1, 0.5], [0.5, 2]], 3), ([14, -9], [[0.5, 0], [0, 0.3]], 10)]
    draws = [
        stats.multivariate_t(*each, seed=rng).rvs(n)
        for each, n in zip(truth, (20_000, 40_000), strict=True)
    ]
    samples = Samples.pack(np.concatenate(draws))
    mixture = Mixture.seed(family("student-t"), samples.table(), 2, 1e-6, rng)
    for _ in range(300):
        mixture = mixture.improve(samples, 1e-6, learn_dof=True)
    order = mixture.means[:, 0].argsort()
    means, scales, dof = zip(*truth, strict=True)
    assert_allclose(mixture.weights[order], [1 / 3, 2 / 3], atol=0.01)
    assert_allclose(mixture.means[order], means, atol=0.05)
    assert_allclose(mixture.scales[order], scales, atol=0.08)
    assert_allclose(mixture.dof[order], dof, rtol=0.15)


def test_student_t_tends_to_the_gaussian():
    distance2 = np.linspace(0, 12, 50, dtype=np.float32)[None, None]
    gaussian = family("gaussian").evaluate(distance2, np.array([np.inf]), 3)[0]
    gaps = [
        np.abs(family("student-t").evaluate(distance2, np.array([dof]), 3)[0] - gaussian).max()
        for dof in (10.0, 100.0, 1000.0, 10_000.0)
    ]
    assert np.all(np.diff(gaps) < 0)
    assert gaps[-1] < 0.005


@pytest.mark.parametrize("name", ["student-t", "gaussian"])
@pytest.mark.parametrize("kind", ["one point", "a line", "a far outlier"])
def test_collapsing_components_stay_finite(rng, name, kind):
    table = {
        "one point": np.full((500, 3), 0.5),
        "a line": rng.random((500, 1)) * [1, 1, 1],
        "a far outlier": np.r_[rng.random((500, 3)), [[1e4, 1e4, 1e4]]],
    }[kind]
    samples = Samples.pack(table)
    mixture = Mixture.seed(family(name), samples.table(), 6, 1e-6, rng)
    for _ in range(40):
        mixture = mixture.improve(samples, 1e-6, learn_dof=True)
    assert np.isfinite(mixture.expect(samples).log_likelihood)
    assert np.linalg.eigvalsh(mixture.scales).min() > 0
