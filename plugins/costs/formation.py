"""The papers' two terms, which estimate the fused image F together with the motion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from jrf import Batch, Family, Method
from jrf.core.arrays import Pixels
from jrf.formation import Formation, Patches, Summary, log_likelihood
from jrf.mixture import Mixture, Posterior, Samples


@dataclass(frozen=True)
class JointFormation:
    """Minus the log-likelihood of [I; F] and of the distortion (Zhu et al. 2019, eq. 8).

    `warm_up` and `least_samples` are as in the term "intensity".
    """

    warm_up: int = 5
    least_samples: int = 20
    model: Formation | None = None
    patches: tuple[Patches, ...] = ()  # F, alpha and beta in each batch
    log_likelihood: tuple[float, ...] = ()  # per sample, by iteration
    raw_intensities: ClassVar[bool] = True
    fits_mixture: ClassVar[bool] = True
    window_sides: ClassVar[tuple[int, int]] = (5, 3)

    def start(self, batch: Batch, method: Method, family: Family, rng: np.random.Generator) -> Self:
        """Forget the last windows' F, and seed both mixtures unless it already has them."""
        if self.model and self.model.noise:
            return replace(self, patches=())
        model = Formation(family, method.n_components, method.noise_components, method.learn_dof)
        patches, history = _start(batch), []
        if patches.joint.counted.sum() < self.least_samples * (model.n_components + 1):
            return replace(self, model=model)
        model = model.seeded(patches, rng)
        for _ in range(self.warm_up):
            found = model.step(patches)
            patches, summaries = found.patches, [model.summarise(found)]
            history.append(log_likelihood(summaries))
            model = model.maximise(summaries)
        return replace(self, model=model, log_likelihood=tuple(history))

    def accumulate(
        self, batch: Batch, gradient: Pixels, precision: Pixels
    ) -> tuple[Patches, Summary] | None:
        """Update F, alpha and beta (eqs. 11 to 13, 17 and 18), and add the gradient of eq. 21.

        F follows the motion, so it is eliminated from the precision: P_II - P_IF P_FI / P_FF.
        """
        if not (self.model and self.model.noise):
            return None
        patches = self.patches[batch.index] if self.patches else None
        if patches is None or (batch.whole() > patches.joint.counted).any():
            patches = self.model.step(_start(batch)).patches
        else:
            values = np.concatenate([batch.values, patches.fused[:, None]], 1)
            patches = replace(patches, joint=Samples(values, batch.whole()))
        found = self.model.step(patches)
        patches = found.patches
        slope, own = _derivatives(self.model.noise, patches.distortion(), found.noise)
        coupling = -(own * patches.beta[:, None]).sum(2)
        curvature = np.float32(1e-6) - (coupling * patches.beta).sum(1)
        if self.model.joint and found.joint:
            joint_slope, joint = _derivatives(self.model.joint, patches.joint, found.joint)
            slope += joint_slope[:, :-1]
            own += joint[:, :-1, :-1]
            coupling += joint[:, :-1, -1]
            curvature += joint[:, -1, -1]
        gradient += slope
        precision += own - coupling[:, None] * (coupling / curvature[:, None])[:, :, None]
        return patches, self.model.summarise(found)

    def update(self, summaries: Sequence[tuple[Patches, Summary]]) -> Self:
        """The M-step of both mixtures (eqs. 14 to 16)."""
        if not (self.model and self.model.noise):
            return self
        patches, parts = zip(*summaries, strict=True)
        if not any(each.joint.counted.any() for each in patches):
            return self
        history, model = (*self.log_likelihood, log_likelihood(parts)), self.model.maximise(parts)
        return replace(self, model=model, patches=patches, log_likelihood=history)

    def fitted(self) -> dict[str, Any]:
        """Both mixtures and their log-likelihood, for ``result.model``."""
        joint = self.model and self.model.joint
        return {"joint": joint, "formation": self.model, "log_likelihood": self.log_likelihood}


def _derivatives(mixture: Mixture, samples: Samples, posterior: Posterior) -> tuple[Pixels, Pixels]:
    n_blocks, ndim, n_pixels, lanes = samples.values.shape
    out = np.zeros_like(samples.values), np.zeros((n_blocks, ndim, ndim, lanes), np.float32)
    mixture.add_gradient(samples, posterior, np.arange(n_pixels), 1, *out)
    return out


def _start(batch: Batch) -> Patches:
    """F is the images' mean level, plus their details with signs that agree with the strongest."""
    levels = batch.values.mean(2, keepdims=True)
    details = batch.values - levels
    energies = (details * details).sum(2, keepdims=True) + np.float32(1e-12)
    leader = np.take_along_axis(details, energies.argmax(1, keepdims=True), 1)
    signs = np.sign((details * leader).sum(2, keepdims=True))
    shares = energies / energies.sum(1, keepdims=True)
    fused = (shares * signs * details).sum(1) + levels.mean(1)
    return Patches.about(batch.values, fused, batch.whole())
