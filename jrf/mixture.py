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

    With the Student-t family it is eq. 3 in [1]_.

    Attributes
    ----------
    family : Family
        The distribution of each component.
    weights : ndarray of float64, shape (n_components,)
        The mixing proportions, with a sum of 1.
    means : ndarray of float64, shape (n_components, ndim)
        In the units of the samples.
    scales : ndarray of float64, shape (n_components, ndim, ndim)
        The scale matrices, which for Gaussians are covariances.
    dof : ndarray of float64, shape (n_components,)
        The family's shape parameters. Infinite for Gaussians.
    centred : bool, default False
        Whether EM leaves the means as they are, at zero.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/

    Examples
    --------
    >>> from jrf.plugins.families import Gaussian
    >>> rng = np.random.default_rng(0)
    >>> table = np.r_[rng.normal(2, 0.5, (300, 1)), rng.normal(8, 0.5, (100, 1))]
    >>> mixture = Mixture.seed(Gaussian(), table, 2, 1e-4, rng)
    >>> for _ in range(20):
    ...     mixture = mixture.improve(Samples.pack(table), 1e-4)
    >>> sorted(mixture.means[:, 0].round().tolist()), sorted(mixture.weights.round(2).tolist())
    ([2.0, 8.0], [0.25, 0.75])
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
        """Make a start for EM: broad components about samples that lie far apart.

        Parameters
        ----------
        family : Family
            The distribution of each component.
        table : ndarray, shape (n_samples, ndim)
            Finite samples.
        n_components : int
            The number of components in the mixture.
        floor : float
            A variance that is added to the diagonal of each scale matrix.
        rng : numpy.random.Generator
            It chooses the samples.

        Returns
        -------
        mixture : Mixture
            With equal weights and equal scales.
        """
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
        """(n_components, ndim): the means as float32, for the kernels."""
        return np.ascontiguousarray(self.means, np.float32)

    @cached_property
    def whiteners(self) -> Pixels:
        """(n_components, ndim, ndim): lower triangular W, with W'W the inverse of each scale."""
        return np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(self.scales)), np.float32)

    @cached_property
    def precisions(self) -> Pixels:
        """(n_components, ndim, ndim): the inverse of each scale matrix, as float32."""
        return self.whiteners.mT @ self.whiteners

    @cached_property
    def _log_priors(self) -> Pixels:
        log_volumes = np.log(self.whiteners.diagonal(0, 1, 2), dtype=float).sum(1)
        priors: Pixels = (np.log(self.weights) + log_volumes).astype(np.float32)
        return priors

    def expect(self, samples: Samples) -> Posterior:
        """Do the E-step: eq. 11 in [1]_, with the latent weights that it omits.

        Parameters
        ----------
        samples : Samples
            Values (n_blocks, ndim, n_rows, 16), and which of them count. ``Samples.pack`` makes
            them from a table.

        Returns
        -------
        posterior : Posterior
            Its `distance2`, `responsibilities` and `weights` are (n_blocks, n_components, n_rows,
            16). A weight is a responsibility times a latent weight. Its `log_likelihood` is the sum
            over the samples that count, in nats.

        References
        ----------
        .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to
           joint groupwise image registration and fusion by a Student-t mixture model", 22nd
           International Conference on Information Fusion, Ottawa, 2019.
           https://eprints.whiterose.ac.uk/146913/
        """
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
        """Add the first and second derivatives of EM's cost, as each sample moves along a line.

        Parameters
        ----------
        samples : Samples
            Values (n_blocks, ndim, n_rows, 16), and which of them count. ``Samples.pack`` makes
            them from a table.
        posterior : Posterior
            What `expect` gave for them.
        direction : ndarray of float32, shape (n_blocks, ndim, 16)
            The line's direction, which all rows of a window share.
        derivatives : ndarray of float32, shape (2, n_blocks, n_rows, 16)
            The first and then the second derivatives. It is added to in place.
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
        """Add the derivatives of EM's cost in the samples, as `CostTerm.accumulate` must.

        Parameters
        ----------
        samples : Samples
            Values (n_blocks, ndim, n_rows, 16), and which of them count. ``Samples.pack`` makes
            them from a table.
        posterior : Posterior
            What `expect` gave for them.
        pixels : ndarray of intp, shape (n_rows,)
            The pixel of each window that each of the samples' rows is.
        scale : float
            A factor on the cost.
        gradient : ndarray of float32, shape (n_blocks, ndim, n_pixels, 16)
            It is added to in place, at `pixels`.
        precision : ndarray of float32, shape (n_blocks, ndim, ndim, 16)
            The Hessian for one pixel of each window. It is added to in place.
        """
        fixed = self.centres, self.precisions, posterior.weights
        kernels.mixture_gradient(samples.values, *fixed, pixels, scale, gradient, precision)

    def reordered(self, order: Sequence[int]) -> Self:
        """Permute the dimensions.

        Parameters
        ----------
        order : sequence of int
            Dimension ``order[i]`` goes to place i.

        Returns
        -------
        mixture : Mixture
            With its means and scales in that order.
        """
        return replace(self, means=self.means[:, order], scales=self.scales[:, order][:, :, order])

    def summarise(
        self, samples: Samples, posterior: Posterior, *, learn_dof: bool = False
    ) -> Statistics:
        """Sum up what the M-step needs from some samples.

        Parameters
        ----------
        samples : Samples
            Values (n_blocks, ndim, n_rows, 16), and which of them count. ``Samples.pack`` makes
            them from a table.
        posterior : Posterior
            What `expect` gave for them.
        learn_dof : bool, default False
            Whether to learn the shape parameters, if the family is a `LearningFamily`.

        Returns
        -------
        statistics : Statistics
            Each component's count and weighted moments, and the log-likelihood.
        """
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
        """Do the M-step: eqs. 14 and 15 in [1]_, with the latent weights that eq. 14 omits.

        Parameters
        ----------
        parts : sequence of Statistics
            What `summarise` gave for each part of the samples.
        floor : float or ndarray of shape (ndim,)
            The least variance, above 0. No scale falls below ``diag(floor)``, so that no component
            collapses.

        Returns
        -------
        mixture : Mixture
            With new weights, means and scales, and new shape parameters if they are learnt.

        References
        ----------
        .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to
           joint groupwise image registration and fusion by a Student-t mixture model", 22nd
           International Conference on Information Fusion, Ottawa, 2019.
           https://eprints.whiterose.ac.uk/146913/
        """
        counts = np.add.reduce([part.counts for part in parts]) + 1e-9
        moments = np.add.reduce([part.moments for part in parts])
        first, total = moments[:, :-1, -1], moments[:, -1, -1:] + 1e-9
        shifts = first / total * (not self.centred)
        scatter = moments[:, :-1, :-1] - first[:, :, None] * shifts[:, None]
        ndim = shifts.shape[1]
        roots = np.sqrt(floor * np.ones(ndim))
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
        """Do one iteration of EM.

        Parameters
        ----------
        samples : Samples
            Values (n_blocks, ndim, n_rows, 16), and which of them count. ``Samples.pack`` makes
            them from a table.
        floor : float
            The least variance, above 0.
        learn_dof : bool, default False
            Whether to learn the shape parameters, if the family is a `LearningFamily`.

        Returns
        -------
        mixture : Mixture
            The mixture after `expect`, `summarise` and `maximise`.
        """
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
