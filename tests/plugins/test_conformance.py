"""The built-in components keep the contract, and the checks catch those that do not."""

from dataclasses import dataclass

import numpy as np
import pytest
from jrf.plugins.families import StudentT

import jrf
from jrf import testing


def test_the_built_in_components_keep_the_contract():
    testing.check_plugin("jrf")


class Heavy(StudentT):
    def evaluate(self, distance2, dof, ndim):
        density, weight = super().evaluate(distance2, dof, ndim)
        return density, 1.1 * weight


class Unscaled(StudentT):
    def evaluate(self, distance2, dof, ndim):
        density, weight = super().evaluate(distance2, dof, ndim)
        return density + 0.1, weight


class Unlearning(StudentT):
    def update(self, dof, means, ndim):
        return 20 * dof


@dataclass(frozen=True)
class Shifts:
    """Translations, with one method of theirs replaced."""

    method: str
    wrong: object

    def start(self, matrix, shape):
        right = jrf.LinearModel(("shift",)).start(matrix, shape)

        def stepped(own, step):
            return kind(jrf.LinearTransform.stepped(own, step).matrix, own.basis)

        kind = type("Wrong", (jrf.LinearTransform,), {"stepped": stepped, self.method: self.wrong})
        return kind(right.matrix, right.basis)

    def from_dict(self, stored):
        return jrf.LinearModel(("shift",)).from_dict(stored)


@dataclass(frozen=True)
class Doing:
    job: object

    def fuse(self, sources, workers):
        return self.job(sources)

    def score(self, sources, fused, workers):
        return self.job(fused)

    def match(self, scan, workers):
        return [[jrf.Match(self.job(each), np.eye(2), 9)] for each in scan.offsets(scan.stage)]


@pytest.mark.parametrize(
    ("check", "component", "complaint"),
    [
        ("family", Heavy(), "slope of the log density"),
        ("family", Unscaled(), "integrate to 1"),
        ("family", Unlearning(), "lower the likelihood"),
        ("transform_model", Shifts("jacobian", lambda _, p: np.ones((*p.shape, 2))), "must match"),
        ("transform_model", Shifts("to_dict", lambda own: {"matrix": own.matrix}), "JSON"),
        ("transform_model", Shifts("to_dict", lambda _: {"matrix": np.eye(3).tolist()}), "restore"),
        ("fusion_rule", Doing(lambda x: x.mean(0)), "One known source"),
        ("fusion_rule", Doing(lambda x: np.fmax.reduce(x) / 255), "about the same"),
        ("fusion_rule", Doing(lambda x: x[0] + np.random.default_rng().random()), "each time"),
        ("metric", Doing(np.mean), "finite number"),
        ("metric", Doing(lambda x: x.fill(0)), "not be written"),
        ("placement", Doing(np.negative), "less the first"),
    ],
)
def test_a_broken_promise_is_named(check, component, complaint):
    with pytest.raises(AssertionError, match=complaint):
        getattr(testing, f"check_{check}")(component)
