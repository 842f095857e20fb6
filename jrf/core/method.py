"""Registration methods: which terms the engine minimises, and their settings."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from jrf.errors import InputError

Frame = Literal["reference", "common", "union"]

COSTS = {"local": ("covariance", "intensity"), "joint": ("intensity",)}  # lists of terms


@dataclass(frozen=True)
class Method:
    """The settings of a registration method.

    Attributes
    ----------
    cost
        "local": local covariance, plus `joint_weight` times the joint intensities of I.
        "formation": the papers' joint intensities of [I; F], plus their formation model.
        "joint": the joint intensities of I alone.
        Or one cost term: the name of a plugin's, or a `jrf.CostTerm`.
    mixture
        The name of the mixture family.
    n_components
        K, in the mixture of joint intensities.
    noise_components
        R, in the mixture of the formation model's distortion.
    window
        h, the odd side of a window in samples. By default 7 in 2-D and 5 in 3-D, or for the
        formation model 5 and 3.
    joint_weight
        The weight of the joint intensities beside the local cost.
    learn_dof
        Whether EM updates the family's shape parameters, such as the degrees of freedom.
    coefficients
        Whether to compare Laplacian pyramid coefficients, in place of intensities.
    own_start
        Whether the cost also makes the rough alignment. The papers name no way to start, and the
        local cost finds a start more reliably.

    Examples
    --------
    >>> Method.named("zhu2019", n_components=9).mixture
    'student-t'
    """

    cost: Any = "local"
    mixture: str = "student-t"
    n_components: int = 6
    noise_components: int = 2
    window: int | None = None
    joint_weight: float = 0.2
    learn_dof: bool = False
    coefficients: bool = False
    own_start: bool = False

    def __post_init__(self) -> None:
        for name, most in (("n_components", 64), ("noise_components", 16)):
            count = getattr(self, name)
            if not isinstance(count, Integral) or not 1 <= int(count) <= most:
                raise InputError(f"{name} is {count!r}. Give a whole number from 1 to {most}.")
            object.__setattr__(self, name, int(count))
        if not 0 <= self.joint_weight < np.inf:
            raise InputError(f"joint_weight is {self.joint_weight!r}. Give 0 or more.")
        if self.window not in (None, 3, 5, 7, 9, 11, 13):
            raise InputError(f"window is {self.window!r}. Give an odd number from 3 to 13.")

    @property
    def terms(self) -> tuple[Any, ...]:
        """The terms that `cost` stands for, as names or objects."""
        return COSTS.get(self.cost, (self.cost,)) if isinstance(self.cost, str) else (self.cost,)

    @classmethod
    def named(cls, name: "str | Method", **changes: object) -> "Method":
        """A preset, with some of its settings changed."""
        if not isinstance(name, Method) and (not isinstance(name, str) or name not in PRESETS):
            raise InputError(f"There is no method {name!r}. Choose from {', '.join(PRESETS)}.")
        method = name if isinstance(name, Method) else PRESETS[name]
        return replace(method, **changes) if changes else method  # type: ignore[arg-type]


PRESETS = {
    "default": Method(),
    "zhu2019": Method("formation", learn_dof=True),
    "li2016": Method("formation", "gaussian"),
    "orchard2010": Method("joint", "gaussian"),
}
