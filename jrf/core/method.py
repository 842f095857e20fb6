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
    cost : str or CostTerm, default "local"
        "local": local covariance, plus `joint_weight` times the joint intensities of the images I.
        "formation": the joint intensities of I and their fusion F, plus the formation model (eq. 8
        in [1]_).
        "joint": the joint intensities of I alone [2]_.
        Or one cost term: the name of a plugin's, or a `jrf.CostTerm`.
    mixture : str, default "student-t"
        The name of the mixture family.
    n_components : int, default 6
        K, in the mixture of joint intensities (eq. 3 in [1]_): from 1 to 64.
    noise_components : int, default 2
        R, in the mixture of the formation model's distortion (eq. 7): from 1 to 16.
    window : int, optional
        h, the odd side of a window in samples: from 3 to 13. By default 7 in 2-D and 5 in 3-D, or
        for the formation model 5 and 3.
    joint_weight : float, default 0.2
        The weight of the joint intensities beside the local cost: 0 or more.
    learn_dof : bool, default False
        Whether EM updates the family's shape parameters, such as the degrees of freedom.
    coefficients : bool, default False
        Whether to compare Laplacian pyramid coefficients, in place of intensities.
    own_start : bool, default False
        Whether the cost also makes the coarse alignment. The papers name no way to start, and the
        local cost finds a start more reliably.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/
    .. [2] J. Orchard and R. Mann, "Registering a multisensor ensemble of images", IEEE Transactions
       on Image Processing 19(5), 1236-1247, 2010.

    Examples
    --------
    >>> Method(n_components=9).terms
    ('covariance', 'intensity')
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
        """Take a preset, with some of its settings changed.

        Parameters
        ----------
        name : str or Method
            "default", "zhu2019", "li2016", "orchard2010", or a method to start from.
        **changes
            Attributes of `Method`.

        Returns
        -------
        method : Method
            The preset with those changes.

        Raises
        ------
        InputError
            If there is no such preset, or a setting is out of range.

        Examples
        --------
        >>> method = Method.named("zhu2019", n_components=9)
        >>> method.cost, method.mixture, method.n_components
        ('formation', 'student-t', 9)
        """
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
