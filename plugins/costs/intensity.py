"""The mixture of the images' joint intensities (Orchard and Mann 2010)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from jrf import Batch, Family, Method
from jrf.core.arrays import Indices, Pixels
from jrf.mixture import Mixture, Samples, Statistics


@dataclass(frozen=True)
class JointIntensity:
    """The cost term "intensity": minus the log-likelihood of the joint intensities [1]_.

    They follow a mixture, which EM fits as the images move. Beside another term, it is multiplied
    by the method's ``joint_weight``. ``benchmarks/paper.py`` moves with these settings.

    Attributes
    ----------
    floor : float, default 1e-4
        The least variance, on a range of 1, so that no component collapses.
    warm_up : int, default 4
        Iterations of EM before a new mixture moves the images.
    least_samples : int, default 20
        For each component. With fewer, the images hardly overlap, and the term adds nothing.
    weight : float
        The factor on the cost. `start` sets it from the method.
    learn_dof : bool
        Whether EM updates the shape parameters. `start` sets it from the method.
    mixture : Mixture or None
        What has been fitted so far, with one dimension for each image.
    log_likelihood : tuple of float
        In nats per sample, by iteration.

    References
    ----------
    .. [1] J. Orchard and R. Mann, "Registering a multisensor ensemble of images", IEEE Transactions
       on Image Processing 19(5), 1236-1247, 2010.

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> result = jrf.register([scene[3:], scene[:-3]], method=Method("intensity"))
    >>> result.map_points([[53, 60]], source=1).round().tolist()
    [[50.0, 60.0]]
    """

    floor: float = 1e-4
    warm_up: int = 4
    least_samples: int = 20
    weight: float = 1.0
    learn_dof: bool = False
    mixture: Mixture | None = None
    log_likelihood: tuple[float, ...] = ()  # per sample, by iteration
    raw_intensities: ClassVar[bool] = True
    fits_mixture: ClassVar[bool] = True

    def start(self, batch: Batch, method: Method, family: Family, rng: np.random.Generator) -> Self:
        """Seed a mixture of ``method.n_components`` from the batch, and warm it up.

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
        term : JointIntensity
            With the mixture. It is this one if it already has one, or if there are too few samples.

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
        >>> term = JointIntensity().start(batch, Method(n_components=3), StudentT(), rng)
        >>> term.mixture.means.shape
        (3, 2)
        """
        samples = None if self.mixture else _samples(batch)
        if not samples or samples.counted.sum() < self.least_samples * method.n_components:
            return self
        table = samples.table()
        table = table[:: len(table) // 256 + 1]
        mixture = Mixture.seed(family, table, method.n_components, self.floor, rng)
        for _ in range(self.warm_up):
            mixture = mixture.improve(samples, self.floor, learn_dof=method.learn_dof)
        weight = method.joint_weight if len(method.terms) > 1 else 1
        return replace(self, mixture=mixture, weight=weight, learn_dof=method.learn_dof)

    def accumulate(self, batch: Batch, gradient: Pixels, precision: Pixels) -> Statistics | None:
        """Do the E-step (eq. 11 in [1]_) on nine pixels of each window, and add the derivatives.

        Only the windows that every image covers count.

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
        summary : Statistics or None
            What the M-step needs. Without a mixture it is None, and nothing is added.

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
        >>> term = JointIntensity().start(batch, Method(), StudentT(), rng)
        >>> gradient, precision = np.zeros_like(batch.values), np.zeros((2, 2, 2, 16), np.float32)
        >>> round(term.accumulate(batch, gradient, precision).counts.sum())  # 9 in 32 windows
        288
        """
        if self.mixture is None:
            return None
        samples, pixels = _samples(batch), _spread_pixels(*batch.gradients.shape[2:4])
        posterior = self.mixture.expect(samples)
        scale = self.weight * batch.values.shape[2] / len(pixels)
        self.mixture.add_gradient(samples, posterior, pixels, scale, gradient, precision)
        return self.mixture.summarise(samples, posterior, learn_dof=self.learn_dof)

    def update(self, summaries: Sequence[Statistics]) -> Self:
        """Do the M-step of the mixture: eqs. 14 and 15 in [1]_, with the latent weights.

        Parameters
        ----------
        summaries : sequence of Statistics
            What `accumulate` gave for each batch.

        Returns
        -------
        term : JointIntensity
            With the new mixture, and one more `log_likelihood`. It is this one if there is no
            mixture, or there are fewer samples than components.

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
        >>> term = JointIntensity().start(batch, Method(), StudentT(), rng)
        >>> gradient, precision = np.zeros_like(batch.values), np.zeros((2, 2, 2, 16), np.float32)
        >>> for _ in range(2):
        ...     term = term.update([term.accumulate(batch, gradient, precision)])
        >>> term.log_likelihood[1] > term.log_likelihood[0]
        True
        """
        if self.mixture is None:
            return self
        count = sum(float(part.counts.sum()) for part in summaries)
        if count < len(self.mixture.weights):
            return self
        likelihood = sum(part.log_likelihood for part in summaries) / count
        mixture = self.mixture.maximise(summaries, self.floor)
        return replace(self, mixture=mixture, log_likelihood=(*self.log_likelihood, likelihood))

    def fitted(self) -> dict[str, Any]:
        """Give what has been fitted, for ``result.model``.

        Returns
        -------
        fields : dict
            The `joint` mixture and the `log_likelihood` of a `jrf.Model`.

        Examples
        --------
        >>> JointIntensity().fitted()  # before its start
        {'joint': None, 'log_likelihood': ()}
        """
        return {"joint": self.mixture, "log_likelihood": self.log_likelihood}


def _samples(batch: Batch) -> Samples:
    """A few pixels of each window that every image covers. Their neighbours add little."""
    pixels = _spread_pixels(*batch.gradients.shape[2:4])
    return Samples(batch.values.take(pixels, 2), batch.whole(len(pixels)))


@cache
def _spread_pixels(ndim: int, n_pixels: int) -> Indices:
    """Nine pixels of a window: a 3 x 3 lattice, or a cube's corners and centre."""
    side = round(n_pixels ** (1 / ndim))
    grid = np.arange(n_pixels).reshape((side,) * ndim)
    if ndim == 2:
        return grid[np.ix_(*[[side // 6, side // 2, -1 - side // 6]] * 2)].ravel()
    return np.append(grid[np.ix_(*[[1, -2]] * 3)], n_pixels // 2)
