"""The local term of the default method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from jrf import Batch, Family, Method, kernels
from jrf.core.arrays import Floats, Pixels


@dataclass(frozen=True)
class LocalCovariance:
    """The cost term "covariance": minus the total correlation of the images in each window.

    For the window's covariance C, that is ``(log det C - sum of log C_dd) / 2`` a pixel. The
    formation model (eq. 5 in [1]_) says that C has rank one, plus noise. Leaving C free copes with
    shadows and with reversed contrast, and needs no fused image.

    Attributes
    ----------
    floor : float, default 3e-6
        The noise variance, on a range of 1. It keeps a flat window from counting.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> result = jrf.register([scene[3:], 1 - scene[:-3]], method=Method("covariance"))
    >>> result.map_points([[53, 60]], source=1).round().tolist()
    [[50.0, 60.0]]
    """

    floor: float = 3e-6

    def start(self, batch: Batch, method: Method, family: Family, rng: np.random.Generator) -> Self:
        """Get ready for a new set of windows. It fits nothing, and uses no argument.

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
        term : LocalCovariance
            This one.
        """
        return self

    def accumulate(self, batch: Batch, gradient: Pixels, precision: Pixels) -> None:
        """Add ``(C^-1 - diag(C)^-1) (I - mean)`` to `gradient`, and ``C^-1`` to `precision`.

        Parameters
        ----------
        batch : Batch
            The windows.
        gradient : ndarray of float32, shape (n_blocks, n_images, n_pixels, 16)
            The derivative of the cost in each of ``batch.values``. It is added to in place.
        precision : ndarray of float32, shape (n_blocks, n_images, n_images, 16)
            For one pixel of each window, a symmetric and positive semidefinite approximation of the
            Hessian in the intensities. It is added to in place.

        Examples
        --------
        Images that rise and fall together are tied by a negative entry off the diagonal.

        >>> from types import SimpleNamespace
        >>> shared, own = np.random.default_rng(0).random((2, 1, 49, 16), np.float32)
        >>> batch = SimpleNamespace(values=np.stack([shared, shared + own / 10], 1))
        >>> gradient, precision = np.zeros_like(batch.values), np.zeros((1, 2, 2, 16), np.float32)
        >>> LocalCovariance().accumulate(batch, gradient, precision)
        >>> np.sign(precision[0, :, :, 0]).tolist()
        [[1.0, -1.0], [-1.0, 1.0]]
        """
        kernels.covariance_gradient(batch.values, self.floor, gradient, precision)

    def update(self, summaries: Sequence[None]) -> Self:
        """Do nothing. There is no M-step, since each window has its own C.

        Parameters
        ----------
        summaries : sequence of None
            Not used.

        Returns
        -------
        term : LocalCovariance
            This one.
        """
        return self

    def hessian_correction(self, batch: Batch) -> Floats:
        """Give what the Gauss-Newton Hessian overstates, because C follows the motion.

        Parameters
        ----------
        batch : Batch
            The windows.

        Returns
        -------
        correction : ndarray of float64, shape (n_images * n_parameters,) * 2
            Over the parameters of each image in turn. It is subtracted from the Hessian for the
            stated error.

        Examples
        --------
        For two images, and a translation in 2-D:

        >>> from types import SimpleNamespace
        >>> rng, jacobian = np.random.default_rng(0), np.zeros((1, 3, 2, 2, 16), np.float32)
        >>> jacobian[:, 0] = np.eye(2)[..., None]
        >>> values = rng.random((1, 2, 49, 16), np.float32)
        >>> gradients = rng.random((1, 2, 2, 49, 16), np.float32)
        >>> batch = SimpleNamespace(values=values, gradients=gradients, jacobian=jacobian)
        >>> correction = LocalCovariance().hessian_correction(batch)
        >>> correction.shape, np.allclose(correction, correction.T, atol=1e-3)
        ((4, 4), True)
        """
        out = np.empty((batch.values.shape[1] * batch.jacobian.shape[3],) * 2)
        kernels.covariance_correction(
            batch.values, batch.gradients, batch.jacobian, self.floor, out
        )
        return out
