"""Registration methods: which terms the engine minimises, and their settings."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from jrf.errors import InputError
from jrf.hookspecs import Family
from jrf.registration.engine import Effort, Run
from jrf.registration.terms import JointIntensity, LocalCovariance
from jrf.threads import Workers


@dataclass(frozen=True)
class Method:
    """The settings of a registration method.

    Attributes
    ----------
    mixture
        The name of the mixture family.
    n_components
        K, the number of components in the mixture of joint intensities.
    joint_weight
        The weight of the joint-intensity term, where the local term's is 1.
    window
        h, the odd side of a window in samples. By default 7 in 2-D and 5 in 3-D.
    """

    mixture: str = "student-t"
    n_components: int = 6
    joint_weight: float = 0.2
    window: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.n_components, Integral) or not 1 <= self.n_components <= 64:
            raise InputError(f"n_components is {self.n_components!r}. Give 1 to 64.")
        if not 0 <= self.joint_weight < np.inf:
            raise InputError(f"joint_weight is {self.joint_weight!r}. Give 0 or more.")
        if self.window not in (None, 3, 5, 7, 9, 11, 13):
            raise InputError(f"window is {self.window!r}. Give an odd number from 3 to 13.")

    def plan(self, family: Family, ndim: int, rng: np.random.Generator, workers: Workers) -> Run:
        local = LocalCovariance()
        joint = JointIntensity(family, self.n_components, self.joint_weight)
        fewest, tolerance, growth = (512, 0.0075, 6) if ndim == 2 else (384, 0.03, 1.7)
        return Run(
            rough=Effort((local,), 128, 1024, enough=0.2, tolerance=0.05),
            precise=Effort((local, joint), fewest, 6400, 0.03, tolerance, growth),
            window=int(self.window or (7 if ndim == 2 else 5)),
            rng=rng,
            workers=workers,
        )


PRESETS = {"default": Method()}


def method_of(wanted: str | Method) -> Method:
    if isinstance(wanted, Method):
        return wanted
    if not isinstance(wanted, str) or wanted not in PRESETS:
        raise InputError(f"There is no method {wanted!r}. Choose from {', '.join(PRESETS)}.")
    return PRESETS[wanted]
