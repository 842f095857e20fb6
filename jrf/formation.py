"""The papers' joint model of the images I and their fusion F, and its EM steps in windows.

[I; F] follows one mixture. In each window I = beta F + alpha + A, with beta in {-1, 0, 1}, and the
distortion A follows a second mixture whose means are zero (Zhu et al. 2019, eqs. 3 to 8).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jrf import kernels
from jrf.core.arrays import Array, Pixels
from jrf.hookspecs import Family
from jrf.mixture import LANES, Mixture, Posterior, Samples, Statistics

Fields = tuple[Pixels, Array]  # alpha and beta


@dataclass(frozen=True)
class Patches:
    """Windows, each with its own alpha and beta. The last axis is 16 windows."""

    joint: Samples  # (blocks, images and then F, pixel, 16)
    alpha: Pixels  # (blocks, image, 16)
    beta: Pixels

    @classmethod
    def about(cls, values: Pixels, fused: Pixels, counted: Pixels) -> Self:
        """From images (blocks, image, pixel, 16) and F, with alpha and beta by least squares."""
        joint = Samples(np.concatenate([values, fused[:, None]], 1), counted)
        n_blocks, n_images = values.shape[:2]
        alpha, beta = np.zeros((2, n_blocks, n_images, LANES), np.float32)
        identity = np.eye(n_images, dtype=np.float32)[None]
        kernels.formation_fit(joint.values, np.ones_like(fused)[:, None], identity, alpha, beta)
        return cls(joint, alpha, beta)

    @property
    def fused(self) -> Pixels:
        return self.joint.values[:, -1]

    def distortion(self) -> Samples:
        out = np.empty((*self.alpha.shape[:2], *self.fused.shape[1:]), np.float32)
        kernels.formation_residual(self.joint.values, self.alpha, self.beta, out)
        return Samples(out, self.joint.counted)

    def with_fused(self, fused: Pixels) -> Self:
        values = self.joint.values.copy()
        values[:, -1] = fused
        return replace(self, joint=Samples(values, self.joint.counted))


@dataclass(frozen=True)
class Expectation:
    """An E-step of both mixtures, and the patches after the updates that followed it."""

    patches: Patches
    joint: Posterior | None
    noise: Posterior


Summary = tuple[Statistics | None, Statistics]


@dataclass(frozen=True)
class Formation:
    """The model of images I and their fusion F, with its mixtures once they are fitted.

    [I; F] follows one mixture (eq. 3 in [1]_). In each window ``I = beta F + alpha + A`` (eq. 5),
    with beta in {-1, 0, 1}. The distortion A follows a second mixture, whose means are zero
    (eq. 7). With a Gaussian family it is the model of [2]_. Values are from 0 to about 1. The
    methods give the equation numbers of [1]_.

    Attributes
    ----------
    family : Family
        The distribution of both mixtures' components.
    n_components : int, default 6
        K, in the mixture of [I; F]. With 0 there is only the formation model.
    noise_components : int, default 2
        R, in the mixture of the distortion.
    learn_dof : bool, default True
        Whether EM updates the family's shape parameters.
    floor : float, default 1e-4
        The least variance. Without it F copies one image, whose distortion then collapses.
    fused_floor : float, default 0.03
        The least variance of F in the joint mixture. With less, F snaps to the clusters of I, and
        shows false contours.
    joint, noise : Mixture or None
        The mixtures of [I; F] and of A. They are None until `seeded`.
    least_curvature : float, default 1000
        The least second derivative of the cost in F. It shortens a step where no image sees F,
        which would jump to a cluster.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/
    .. [2] Y. Li, Z. He, H. Zhu, W. Zhang and Y. Wu, "Jointly registering and fusing images from
       multiple sensors", Information Fusion 27, 85-94, 2016.

    Examples
    --------
    The second image has the opposite polarity.

    >>> from jrf.plugins.families import StudentT
    >>> rng = np.random.default_rng(0)
    >>> fused = rng.random((1, 25, 16), np.float32)
    >>> patches = Patches.about(np.stack([fused, 1 - fused], 1), fused, np.ones_like(fused))
    >>> model = Formation(StudentT()).seeded(patches, rng)
    >>> model.step(patches).patches.beta[0, :, 0].tolist()
    [1.0, -1.0]
    """

    family: Family
    n_components: int = 6
    noise_components: int = 2
    learn_dof: bool = True
    floor: float = 1e-4
    fused_floor: float = 0.03
    joint: Mixture | None = None
    noise: Mixture | None = None
    least_curvature: float = 1000

    def seeded(self, patches: Patches, rng: np.random.Generator) -> Self:
        """Make a start for each mixture.

        Parameters
        ----------
        patches : Patches
            Windows of the images and F, each with its own alpha and beta.
        rng : numpy.random.Generator
            It chooses the means of the joint mixture.

        Returns
        -------
        model : Formation
            With `noise`, and with `joint` unless `n_components` is 0.
        """
        joint, count = None, self.noise_components
        if self.n_components:
            table = patches.joint.table()
            table = table[:: len(table) // 512 + 1]
            joint = Mixture.seed(self.family, table, self.n_components, self.fused_floor, rng)
        variances = np.square(patches.distortion().table(), dtype=float).mean(0)
        spreads = 4.0 ** (np.arange(count) - (count - 1) / 2)[:, None, None]
        scales = spreads * np.diag(variances) + self.floor * np.eye(len(variances))
        weights, means = np.full(count, 1 / count), np.zeros((count, len(variances)))
        dof = np.asarray(self.family.start(count), float)
        noise = Mixture(self.family, weights, means, scales, dof, centred=True)
        return replace(self, joint=joint, noise=noise)

    def fit_windows(self, patches: Patches) -> Expectation:
        """Do the E-step (eqs. 11 and 12), then SAGE's update of alpha and beta (eqs. 17 and 18).

        Beta is the best of -1, 0 and 1 for each image in turn. The model must be seeded.

        Parameters
        ----------
        patches : Patches
            Windows of the images and F, each with its own alpha and beta.

        Returns
        -------
        found : Expectation
            Both mixtures' posteriors, and the patches with their new alpha and beta.
        """
        assert self.noise is not None
        noise = self.noise.expect(patches.distortion())
        alpha, beta = np.empty_like(patches.alpha), patches.beta.copy()
        kernels.formation_fit(
            patches.joint.values, noise.weights, self.noise.precisions, alpha, beta
        )
        joint = self.joint.expect(patches.joint) if self.joint else None
        return Expectation(Patches(patches.joint, alpha, beta), joint, noise)

    def derivatives(self, found: Expectation) -> Pixels:
        """Give the derivatives in F of EM's cost, which is a parabola in F.

        Parameters
        ----------
        found : Expectation
            What `fit_windows` gave.

        Returns
        -------
        derivatives : ndarray of float32, shape (2, n_blocks, n_pixels, 16)
            The first and then the second derivative, at each pixel of each window.
        """
        assert self.noise is not None
        patches = found.patches
        out = np.zeros((2, *patches.fused.shape), np.float32)
        if self.joint and found.joint:
            only_fused = np.zeros((*patches.joint.values.shape[:2], LANES), np.float32)
            only_fused[:, -1] = 1
            self.joint.along(patches.joint, found.joint, only_fused, out)
        self.noise.along(patches.distortion(), found.noise, -patches.beta, out)
        return out

    def newton_step(self, derivatives: Pixels) -> Pixels:
        """Give Newton's step for F.

        Parameters
        ----------
        derivatives : ndarray of float32, shape (2, ...)
            The first and second derivatives, summed over the windows that cover each pixel.

        Returns
        -------
        step : ndarray of float32, shape (...)
            The first derivative over the second. Subtract it from F.
        """
        step: Pixels = derivatives[0] / np.maximum(derivatives[1], self.least_curvature)
        return step

    def step(self, patches: Patches) -> Expectation:
        """Do `fit_windows`, and then update F (eq. 13, corrected to solve dQ/dF = 0).

        Parameters
        ----------
        patches : Patches
            Windows that share no pixels.

        Returns
        -------
        found : Expectation
            Both mixtures' posteriors, and the patches with their new alpha, beta and F.
        """
        found = self.fit_windows(patches)
        fused = patches.fused - self.newton_step(self.derivatives(found))
        return replace(found, patches=found.patches.with_fused(fused))

    def summarise(self, found: Expectation) -> Summary:
        """Sum up what the M-step needs from some windows.

        Parameters
        ----------
        found : Expectation
            What `fit_windows` or `step` gave.

        Returns
        -------
        joint : Statistics or None
            For the mixture of [I; F], if there is one.
        noise : Statistics
            For the mixture of the distortion.
        """
        assert self.noise is not None
        patches, joint = found.patches, None
        if self.joint and found.joint:
            joint = self.joint.summarise(patches.joint, found.joint, learn_dof=self.learn_dof)
        noise = self.noise.summarise(patches.distortion(), found.noise, learn_dof=self.learn_dof)
        return joint, noise

    def maximise(self, summaries: Sequence[Summary]) -> Self:
        """Do the M-step of both mixtures (eqs. 14 to 16, with the latent weights).

        Parameters
        ----------
        summaries : sequence of tuple
            What `summarise` gave for each batch of windows.

        Returns
        -------
        model : Formation
            With the new mixtures.
        """
        assert self.noise is not None
        parts = [joint for joint, _ in summaries if joint]
        floors = np.append(np.full(self.noise.means.shape[1], self.floor), self.fused_floor)
        joint = self.joint.maximise(parts, floors) if self.joint else None
        noise = self.noise.maximise([noise for _, noise in summaries], self.floor)
        return replace(self, joint=joint, noise=noise)

    def reordered(self, order: Sequence[int]) -> Self:
        """Permute the images.

        Parameters
        ----------
        order : sequence of int
            Image ``order[i]`` goes to place i. F stays last.

        Returns
        -------
        model : Formation
            With its mixtures' dimensions in that order.
        """
        joint = self.joint.reordered([*order, len(order)]) if self.joint else None
        return replace(self, joint=joint, noise=self.noise.reordered(order) if self.noise else None)


def log_likelihood(summaries: Sequence[Summary]) -> float:
    """Eq. 8 at the E-step, per sample."""
    total = sum(part.log_likelihood for summary in summaries for part in summary if part)
    return total / max(1.0, sum(float(noise.counts.sum()) for _, noise in summaries))
