"""The papers' two terms, which estimate the fused image F together with the motion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jrf.formation import Expectation, Formation, Patches, Summary, log_likelihood
from jrf.mixture import Mixture, Posterior, Samples
from jrf.registration.data.group import Group
from jrf.registration.data.windows import Batch, Windows
from jrf.registration.terms import Pull

WARM_UP = 5  # iterations of EM before new mixtures pull


@dataclass(frozen=True)
class JointFormation:
    """Minus the log-likelihood of [I; F] and of the distortion (Zhu et al. 2019, eq. 8)."""

    model: Formation
    patches: tuple[Patches | None, ...] = ()  # F, alpha and beta in each batch
    log_likelihood: tuple[float, ...] = ()  # per sample, by iteration

    def started(self, windows: Windows, group: Group, rng: np.random.Generator) -> Self:
        term = replace(self, patches=(None,) * len(windows.batches))
        if self.model.noise is not None:
            return term
        patches = _start(windows.sample(windows.mapped(group.transforms), 0))
        if patches.joint.counted.sum() < 20 * (self.model.n_components + 1):
            return term
        model, history = self.model.seeded(patches, rng), []
        for _ in range(WARM_UP):
            found = model.step(patches)
            patches, summaries = found.patches, [model.summarise(found)]
            history.append(log_likelihood(summaries))
            model = model.maximise(summaries)
        return replace(term, model=model, log_likelihood=tuple(history))

    def pull(self, batch: Batch, total: Pull) -> tuple[Patches, Summary] | None:
        if self.model.noise is None:
            return None
        patches = self.patches[batch.index]
        if patches is None or (batch.whole() > patches.joint.counted).any():
            patches = self.model.step(_start(batch)).patches
        else:
            values = np.concatenate([batch.values, patches.fused[:, None]], 1)
            patches = replace(patches, joint=Samples(values, batch.whole()))
        found = self.model.step(patches)
        self._add(found, total)
        return found.patches, self.model.summarise(found)

    def updated(self, summaries: Sequence[tuple[Patches, Summary]]) -> Self:
        if self.model.noise is None:
            return self
        patches, parts = zip(*summaries, strict=True)
        if not any(each.joint.counted.any() for each in patches):
            return self
        history = (*self.log_likelihood, log_likelihood(parts))
        return replace(
            self, model=self.model.maximise(parts), patches=patches, log_likelihood=history
        )

    def softening(self, batch: Batch) -> float:
        return 0.0

    def _add(self, found: Expectation, total: Pull) -> None:
        """Eq. 21. F follows the motion, so it is eliminated: P_II - P_IF P_FI / P_FF."""
        assert self.model.noise is not None
        patches = found.patches
        own = _pull(self.model.noise, patches.distortion(), found.noise)
        coupling = -(own.precision * patches.beta[:, None]).sum(2)
        stiffness = np.float32(1e-6) - (coupling * patches.beta).sum(1)
        residual, precision = own.residual, own.precision
        if self.model.joint and found.joint:
            joint = _pull(self.model.joint, patches.joint, found.joint)
            residual += joint.residual[:, :-1]
            precision += joint.precision[:, :-1, :-1]
            coupling += joint.precision[:, :-1, -1]
            stiffness += joint.precision[:, -1, -1]
        precision -= coupling[:, None] * (coupling / stiffness[:, None])[:, :, None]
        np.add(total.residual, residual, out=total.residual)
        np.add(total.precision, precision, out=total.precision)


def _pull(mixture: Mixture, samples: Samples, posterior: Posterior) -> Pull:
    total = Pull.none(samples.values)
    total.add_mixture(mixture, samples, posterior, np.arange(samples.values.shape[2]), 1)
    return total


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
