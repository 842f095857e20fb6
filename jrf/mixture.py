"""Mixtures of elliptical distributions, fitted by EM on the compiled kernels.

Samples are float32 arrays (blocks, ndim, rows, 16), as the window kernels make them. `pack` makes
one from an ordinary table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jrf import kernels
from jrf.core.arrays import Array, Floats, Indices, Pixels
from jrf.hookspecs import Family, LearningFamily

LANES = kernels.LANES


@dataclass(frozen=True)
class Samples:
    """`values` (blocks, ndim, rows, 16), and 1 or 0 in `counted` (blocks, rows, 16) for each."""

    values: Pixels
    counted: Pixels

    @classmethod
    def pack(cls, table: ArrayLike) -> Self:
        """From finite values (n, ndim)."""
        rows = np.asarray(table)
        padded = np.zeros((rows.shape[1] + 1, -len(rows) % (LANES * LANES) + len(rows)), "f4")
        padded[:-1, : len(rows)], padded[-1, : len(rows)] = rows.T, 1
        blocks = padded.reshape(len(padded), -1, LANES, LANES)
        return cls(np.ascontiguousarray(blocks[:-1].swapaxes(0, 1)), blocks[-1])

    def table(self) -> Pixels:
        """The counted values, (n, ndim)."""
        rows: Pixels = np.moveaxis(self.values, 1, -1)[self.counted > 0]
        return rows


@dataclass(frozen=True)
class Posterior:
    """An E-step. The arrays are (blocks, n_components, rows, 16)."""

    distance2: Pixels
    responsibilities: Pixels
    weights: Pixels  # responsibility times latent weight
    log_likelihood: float


@dataclass(frozen=True)
class Statistics:
    """All that an M-step needs from some samples."""

    counts: Floats
    moments: Floats  # per component, the weighted sum of y y' for y = [x - mean; 1]
    shape_sums: Floats | None
    log_likelihood: float


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mixture of `n_components` distributions of one family in `ndim` dimensions.

    Attributes
    ----------
    weights
        (n_components,), with a sum of 1.
    means
        (n_components, ndim).
    scales
        (n_components, ndim, ndim): the scale matrices, which for Gaussians are covariances.
    dof
        (n_components,): the family's shape parameters. Infinite for Gaussians.
    centred
        Whether the means stay at zero.
    """

    family: Family
    weights: Floats
    means: Floats
    scales: Floats
    dof: Floats
    centred: bool = False

    @classmethod
    def seed(
        cls,
        family: Family,
        table: Pixels,
        n_components: int,
        floor: float,
        rng: np.random.Generator,
    ) -> Self:
        """A start for EM: broad components about samples from the table (n, ndim), far apart."""
        table64 = table.astype(float)
        means = [table64[rng.integers(len(table))]]
        gaps = np.full(len(table), np.inf)
        for _ in range(n_components - 1):
            gaps = np.minimum(gaps, np.abs(table64 - means[-1]).sum(1) + 1e-12)
            means.append(table64[np.searchsorted(gaps.cumsum(), rng.random() * gaps.sum() * 0.999)])
        centred = table64 - table64.mean(0)
        scale = centred.T @ centred / (4 * len(table)) + floor * np.eye(table.shape[1])
        return cls(
            family,
            np.full(n_components, 1 / n_components),
            np.array(means),
            np.array([scale] * n_components),
            np.asarray(family.start(n_components), float),
        )

    @cached_property
    def centres(self) -> Pixels:
        return np.ascontiguousarray(self.means, np.float32)

    @cached_property
    def whiteners(self) -> Pixels:
        """Lower triangular W, with W'W the inverse of each scale matrix."""
        return np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(self.scales)), np.float32)

    @cached_property
    def precisions(self) -> Pixels:
        return self.whiteners.mT @ self.whiteners

    @cached_property
    def _log_priors(self) -> Pixels:
        log_volumes = np.log(self.whiteners.diagonal(0, 1, 2), dtype=float).sum(1)
        priors: Pixels = (np.log(self.weights) + log_volumes).astype(np.float32)
        return priors

    def expect(self, samples: Samples) -> Posterior:
        """The E-step (Zhu et al. 2019, eq. 11, with the latent weights that it omits)."""
        n_blocks, ndim, n_rows, _ = samples.values.shape
        distance2 = np.empty((n_blocks, len(self.weights), n_rows, LANES), np.float32)
        kernels.mixture_distances(samples.values, self.centres, self.whiteners, distance2)
        evaluated = self.family.evaluate(_flat(distance2), self.dof, ndim)
        log_density, weights = (
            np.require(each, np.float32, ["C", "W"]).reshape(distance2.shape) for each in evaluated
        )
        total = kernels.mixture_posterior(log_density, weights, self._log_priors, samples.counted)
        return Posterior(distance2, log_density, weights, total)

    def along(
        self, samples: Samples, posterior: Posterior, direction: Pixels, derivatives: Pixels
    ) -> None:
        """Add the slope and curvature of EM's cost to `derivatives` (2, blocks, rows, 16).

        They are taken as each sample moves in `direction`, (blocks, ndim, 16).
        """
        fixed = self.centres, self.precisions, posterior.weights
        kernels.mixture_along(samples.values, *fixed, direction, derivatives[0], derivatives[1])

    def add_gradient(
        self,
        samples: Samples,
        posterior: Posterior,
        pixels: Indices,
        scale: float,
        gradient: Pixels,
        precision: Pixels,
    ) -> None:
        """Add `scale` times the derivatives of EM's cost, as `CostTerm.accumulate` must.

        The samples' rows are these `pixels` of each window.
        """
        fixed = self.centres, self.precisions, posterior.weights
        kernels.mixture_gradient(samples.values, *fixed, pixels, scale, gradient, precision)

    def reordered(self, order: Sequence[int]) -> Self:
        """With dimension ``order[i]`` in place i."""
        return replace(self, means=self.means[:, order], scales=self.scales[:, order][:, :, order])

    def summarise(
        self, samples: Samples, posterior: Posterior, *, learn_dof: bool = False
    ) -> Statistics:
        n_components, ndim = self.means.shape
        counts, moments = np.empty(n_components), np.empty((n_components, ndim + 1, ndim + 1))
        gamma = posterior.responsibilities
        kernels.mixture_moments(
            samples.values, self.centres, gamma, posterior.weights, counts, moments
        )
        shape_sums = None
        if learn_dof and isinstance(self.family, LearningFamily):
            statistic = self.family.statistic(_flat(posterior.distance2), self.dof, ndim)
            shape_sums = (statistic * _flat(gamma)).sum(2).sum(0, dtype=float)
        return Statistics(counts, moments, shape_sums, posterior.log_likelihood)

    def maximise(self, parts: Sequence[Statistics], floor: float | Floats) -> Self:
        """The M-step. No scale falls below ``diag(floor)``, so that no component collapses."""
        counts = np.add.reduce([part.counts for part in parts]) + 1e-9
        moments = np.add.reduce([part.moments for part in parts])
        first, total = moments[:, :-1, -1], moments[:, -1, -1:] + 1e-9
        shifts = first / total * (not self.centred)
        scatter = moments[:, :-1, :-1] - first[:, :, None] * shifts[:, None]
        ndim = shifts.shape[1]
        roots = np.sqrt(floor * np.ones(shifts.shape[1]))
        units = roots * roots[:, None]
        variances, axes = np.linalg.eigh(scatter / counts[:, None, None] / units)
        # The sums are single precision, so a far outlier needs a floor in proportion.
        least = np.maximum(1, 1e-6 * variances[:, -1:])
        scales = axes * np.maximum(variances, least)[:, None] @ axes.mT * units
        dof = self.dof
        sums = [part.shape_sums for part in parts if part.shape_sums is not None]
        if sums and isinstance(self.family, LearningFamily):
            updated = self.family.update(dof, np.add.reduce(sums) / counts, ndim)
            dof = np.where(counts > 1, updated, dof)
        means = self.centres + shifts
        return replace(self, weights=counts / counts.sum(), means=means, scales=scales, dof=dof)

    def improve(self, samples: Samples, floor: float, *, learn_dof: bool = False) -> Self:
        """One iteration of EM."""
        statistics = self.summarise(samples, self.expect(samples), learn_dof=learn_dof)
        return self.maximise([statistics], floor)


def entropy(counts: Array) -> float:
    """Of a histogram, in bits."""
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log2(shares)).sum())


def mutual_information(first: Pixels, second: Pixels, n_bins: int) -> tuple[float, float, float]:
    """That of two images' rounded levels below `n_bins`, and then their entropies, in bits."""
    counts = np.zeros((n_bins + 1,) * 2, np.uint32)
    kernels.joint_counts(first.ravel(), second.ravel(), counts)
    joint = counts[:-1, :-1]
    own, other = entropy(joint.sum(1)), entropy(joint.sum(0))
    return own + other - entropy(joint), own, other


def _flat(array: Pixels) -> Pixels:
    return array.reshape(*array.shape[:2], -1)
