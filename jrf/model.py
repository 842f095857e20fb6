"""What a registration's EM fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from jrf.arrays import Array, Pixels
from jrf.formation import Formation
from jrf.fusion.sage import Sage
from jrf.mixture import Mixture
from jrf.presets import Method
from jrf.registration.formation import JointFormation
from jrf.registration.terms import JointIntensity, Term
from jrf.threads import Workers

Fields = tuple[Pixels, Array]  # alpha and beta


@dataclass(frozen=True, eq=False)
class Model:
    """What EM fitted at the finest level, with each image scaled to a range of about 0 to 1.

    Attributes
    ----------
    members
        The images that the mixtures' dimensions stand for: the largest supported set.
    joint
        The mixture of their joint intensities, or None if they hardly overlap. With the formation
        model, its last dimension is F.
    log_likelihood
        Per sample, by iteration.
    """

    members: tuple[int, ...]
    joint: Mixture | None
    log_likelihood: tuple[float, ...]
    formation: Formation | None = field(default=None, repr=False)
    estimate: Callable[[], Fields] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, terms: Sequence[Term], members: tuple[int, ...]) -> Self:
        term = terms[-1]
        if isinstance(term, JointFormation):
            return cls(members, term.model.joint, term.log_likelihood, term.model)
        assert isinstance(term, JointIntensity)
        return cls(members, term.mixture, term.log_likelihood)

    @property
    def noise(self) -> Mixture | None:
        """The mixture of the distortion, if the method has the formation model."""
        return self.formation.noise if self.formation else None

    @property
    def alpha(self) -> Pixels | None:
        """The offsets (n_images, *shape) on the reference's grid, computed with F on first use."""
        return self.estimate()[0] if self.estimate else None

    @property
    def beta(self) -> Array | None:
        """The gains, -1, 0 or 1, likewise. Both are 0 for an image that failed."""
        return self.estimate()[1] if self.estimate else None


@dataclass(frozen=True)
class Continuation:
    """A fusion rule that goes on from a registration's mixtures, and keeps alpha and beta."""

    model: Model
    kept: Sequence[int]  # the images that will be the sources
    method: Method
    n_images: int
    fields: list[Fields] = field(default_factory=list)

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        formation, members = self.model.formation, self.model.members
        assert formation is not None
        if sorted(members) == sorted(self.kept):
            formation = formation.reordered([members.index(index) for index in self.kept])
        else:
            formation = replace(formation, joint=None, noise=None)
        rule = Sage(formation, self.method.window, coefficients=self.method.coefficients)
        found = rule.estimate(sources, workers)
        alpha, beta = (np.zeros((self.n_images, *sources.shape[1:]), t) for t in ("f4", "i1"))
        alpha[list(self.kept)], beta[list(self.kept)] = found.alpha, found.beta
        self.fields.append((alpha, beta))
        return found.fused
