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
    """The cost term "formation": minus the log-likelihood of [I; F] and of the distortion.

    That is eq. 8 in [1]_, or with a Gaussian family the cost of [2]_. It estimates the fused image
    F in each window, together with the motion of the images I.

    Attributes
    ----------
    warm_up : int, default 5
        Iterations of EM before new mixtures move the images.
    least_samples : int, default 20
        For each joint component, and once more. With fewer, the images hardly overlap, and the term
        adds nothing.
    model : Formation or None
        The settings, and the mixtures that have been fitted so far.
    patches : tuple of Patches
        F, alpha and beta in each batch.
    log_likelihood : tuple of float
        In nats per sample, by iteration.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/
    .. [2] Y. Li, Z. He, H. Zhu, W. Zhang and Y. Wu, "Jointly registering and fusing images from
       multiple sensors", Information Fusion 27, 85-94, 2016.

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> result = jrf.register([scene[3:], scene[:-3]], method=Method("formation"))
    >>> result.model.joint.means.shape, result.model.noise.means.shape  # F is the third dimension
    ((6, 3), (2, 2))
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
        """Forget the last windows' F, and seed both mixtures unless it already has them.

        Parameters
        ----------
        batch : Batch
            The first batch of the new windows, which is a fair sample of all.
        method : Method
            The registration's settings.
        family : Family
            The mixture family that was asked for.
        rng : numpy.random.Generator
            The only source of randomness.

        Returns
        -------
        term : JointFormation
            With mixtures that are warmed up, or with none if there are too few samples.

        Examples
        --------
        >>> from types import SimpleNamespace
        >>> from jrf.plugins.families import StudentT
        >>> rng = np.random.default_rng(0)
        >>> shared, own = rng.random((2, 2, 25, 16), np.float32)
        >>> batch = SimpleNamespace(
        ...     values=np.stack([shared, shared + own / 10], 1),
        ...     gradients=np.zeros((2, 2, 2, 25, 16), np.float32),
        ...     whole=lambda n_pixels=25: np.ones((2, n_pixels, 16), np.float32),
        ...     index=0,
        ... )
        >>> term = JointFormation().start(batch, Method(n_components=3), StudentT(), rng)
        >>> term.model.joint.means.shape, len(term.log_likelihood)
        ((3, 3), 5)
        """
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
        """Update F, alpha and beta, and add the derivatives in the intensities.

        The updates are eqs. 11 to 13, 17 and 18 in [1]_, and the derivatives are those of eq. 21,
        all with the latent weights. F follows the motion, so it is eliminated from the precision:
        ``P_II - P_IF P_FI / P_FF``.

        Parameters
        ----------
        batch : Batch
            The windows.
        gradient : ndarray of float32, shape (n_blocks, n_images, n_pixels, 16)
            The derivative of the cost in each of ``batch.values``. It is added to in place.
        precision : ndarray of float32, shape (n_blocks, n_images, n_images, 16)
            For one pixel of each window, a symmetric and positive semidefinite approximation of the
            Hessian in the intensities. It is added to in place.

        Returns
        -------
        summary : (Patches, tuple) or None
            The batch's new F, alpha and beta, and the statistics of both mixtures. Without mixtures
            it is None, and nothing is added.

        References
        ----------
        .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to
           joint groupwise image registration and fusion by a Student-t mixture model", 22nd
           International Conference on Information Fusion, Ottawa, 2019.
           https://eprints.whiterose.ac.uk/146913/

        Examples
        --------
        >>> from types import SimpleNamespace
        >>> from jrf.plugins.families import StudentT
        >>> rng = np.random.default_rng(0)
        >>> shared, own = rng.random((2, 2, 25, 16), np.float32)
        >>> batch = SimpleNamespace(
        ...     values=np.stack([shared, shared + own / 10], 1),
        ...     gradients=np.zeros((2, 2, 2, 25, 16), np.float32),
        ...     whole=lambda n_pixels=25: np.ones((2, n_pixels, 16), np.float32),
        ...     index=0,
        ... )
        >>> term = JointFormation().start(batch, Method(), StudentT(), rng)
        >>> gradient, precision = np.zeros_like(batch.values), np.zeros((2, 2, 2, 16), np.float32)
        >>> patches, _ = term.accumulate(batch, gradient, precision)
        >>> patches.beta[0, :, 0].tolist()  # both images see F with the same polarity
        [1.0, 1.0]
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
        """Do the M-step of both mixtures: eqs. 14 to 16 in [1]_, with the latent weights.

        Parameters
        ----------
        summaries : sequence of (Patches, tuple)
            What `accumulate` gave for each batch, in their order.

        Returns
        -------
        term : JointFormation
            With the new mixtures and patches, and one more `log_likelihood`. It is this one if
            there are no mixtures, or no window that every image covers.

        References
        ----------
        .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to
           joint groupwise image registration and fusion by a Student-t mixture model", 22nd
           International Conference on Information Fusion, Ottawa, 2019.
           https://eprints.whiterose.ac.uk/146913/

        Examples
        --------
        >>> from types import SimpleNamespace
        >>> from jrf.plugins.families import StudentT
        >>> rng = np.random.default_rng(0)
        >>> shared, own = rng.random((2, 2, 25, 16), np.float32)
        >>> batch = SimpleNamespace(
        ...     values=np.stack([shared, shared + own / 10], 1),
        ...     gradients=np.zeros((2, 2, 2, 25, 16), np.float32),
        ...     whole=lambda n_pixels=25: np.ones((2, n_pixels, 16), np.float32),
        ...     index=0,
        ... )
        >>> term = JointFormation().start(batch, Method(), StudentT(), rng)
        >>> gradient, precision = np.zeros_like(batch.values), np.zeros((2, 2, 2, 16), np.float32)
        >>> term = term.update([term.accumulate(batch, gradient, precision)])
        >>> len(term.patches), term.log_likelihood[-1] > term.log_likelihood[0]
        (1, True)
        """
        if not (self.model and self.model.noise):
            return self
        patches, parts = zip(*summaries, strict=True)
        if not any(each.joint.counted.any() for each in patches):
            return self
        history, model = (*self.log_likelihood, log_likelihood(parts)), self.model.maximise(parts)
        return replace(self, model=model, patches=patches, log_likelihood=history)

    def fitted(self) -> dict[str, Any]:
        """Give what has been fitted, for ``result.model``.

        Returns
        -------
        fields : dict
            The `joint` mixture, the `formation` and the `log_likelihood` of a `jrf.Model`.

        Examples
        --------
        >>> JointFormation().fitted()  # before its start
        {'joint': None, 'formation': None, 'log_likelihood': ()}
        """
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
