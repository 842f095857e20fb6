"""Quality metrics for fused images."""

import math
from dataclasses import dataclass

import numpy as np

from jrf import Workers, filters, kernels
from jrf.core.arrays import Pixels
from jrf.mixture import mutual_information


@dataclass(frozen=True)
class EdgePreservation:
    """The metric "qabf": Xydeas and Petrovic's Q^AB/F, with Sobel edges.

    It says how well the fused image keeps the strength and direction of the sources' edges.

    Examples
    --------
    >>> import jrf
    >>> image = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    >>> whole, faded = (jrf.score([image], x, metrics=["qabf"]) for x in (image, image // 4))
    >>> whole["qabf"] > 0.95, faded["qabf"] < 0.2
    (True, True)
    """

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        """Measure how much of the sources' edges is kept. A volume is scored in all three planes.

        Parameters
        ----------
        sources : ndarray of float32, shape (n_sources, *shape)
            Aligned grey levels from 0 to 255, with NaN where missing.
        fused : ndarray of float32, shape `shape`
            Their fusion, on the same scale.
        workers : Workers
            The threads to use.

        Returns
        -------
        score : float
            From 0 to about 1. It is 0 if the sources have no edges.

        Examples
        --------
        >>> image = np.random.default_rng(0).uniform(0, 255, (32, 32)).astype(np.float32)
        >>> round(EdgePreservation().score(image[None], image, Workers(1)), 2)
        0.97
        """
        kept = total = 0.0
        for across in range(3 if fused.ndim == 3 else 1):
            stack = np.ascontiguousarray(np.moveaxis(filters.volumes(sources), across + 1, 1))
            planes = np.ascontiguousarray(np.moveaxis(filters.volume(fused), across, 0))
            rows = np.empty((planes.size // planes.shape[2], 2))
            workers.share(kernels.edge_preservation, stack, planes, rows, size=stack.size)
            kept, total = kept + rows[:, 0].sum(), total + rows[:, 1].sum()
        return float(kept / total) if total else 0.0


@dataclass(frozen=True)
class MutualInformation:
    """The metrics "mi" and "nmi": the information that the fusion F shares with each source S.

    Attributes
    ----------
    normalised : bool, default False
        Whether to divide by the entropies, as "nmi" does.

    Examples
    --------
    >>> import jrf
    >>> image = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    >>> round(jrf.score([image], 255 - image, metrics=["nmi"])["nmi"], 6)  # polarity is ignored
    1.0
    """

    normalised: bool = False

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        """Measure the mutual information, on 256 grey levels.

        Parameters
        ----------
        sources : ndarray of float32, shape (n_sources, *shape)
            Aligned grey levels from 0 to 255, with NaN where missing.
        fused : ndarray of float32, shape `shape`
            Their fusion, on the same scale.
        workers : Workers
            The threads to use.

        Returns
        -------
        score : float
            The sum over the sources of I(S; F), in bits. If `normalised`, the mean of
            ``2 I(S; F) / (H(S) + H(F))`` instead, from 0 to 1.

        Examples
        --------
        Each of two sources shares one bit.

        >>> image = np.float32([[0, 255], [0, 255]])
        >>> MutualInformation().score(np.array([image, image]), image, Workers(1))
        2.0
        """

        def shared(source: Pixels) -> float:
            information, own, other = mutual_information(fused, source, 256)
            apart = own + other
            return 2 * information / (apart or 1) / len(sources) if self.normalised else information

        return sum(workers.map(shared, sources))


@dataclass(frozen=True)
class AverageGradient:
    """The metric "ag": the sharpness of the fused image alone. Noise raises it too.

    Examples
    --------
    >>> import jrf
    >>> flat = np.full((16, 16), 100, np.uint8)
    >>> jrf.score([flat], flat, metrics=["ag"])
    {'ag': 0.0}
    """

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        """Measure the average gradient of the fused image. The sources are not used.

        Parameters
        ----------
        sources : ndarray of float32, shape (n_sources, *shape)
            Aligned grey levels from 0 to 255, with NaN where missing.
        fused : ndarray of float32, shape `shape`
            Their fusion, on the same scale.
        workers : Workers
            The threads to use.

        Returns
        -------
        score : float
            The mean over the pixels of the step to the next one, as an RMS over the axes, in grey
            levels.

        Examples
        --------
        >>> ramp = 3 * np.indices((8, 8), np.float32).sum(0)
        >>> round(AverageGradient().score(ramp[None], ramp, Workers(1)), 4)
        3.0
        """
        return kernels.mean_step(filters.volume(fused)) / math.sqrt(fused.ndim)


@dataclass(frozen=True)
class StructuralSimilarity:
    """The metric "mssim": Wang et al.'s SSIM, in Gaussian windows with a sigma of 1.5 pixels.

    Examples
    --------
    >>> import jrf
    >>> image = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    >>> jrf.score([image], 255 - image, metrics=["mssim"])["mssim"] < 0  # polarity counts
    True
    """

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        """Measure the mean structural similarity of the fused image to the sources.

        Parameters
        ----------
        sources : ndarray of float32, shape (n_sources, *shape)
            Aligned grey levels from 0 to 255, with NaN where missing.
        fused : ndarray of float32, shape `shape`
            Their fusion, on the same scale.
        workers : Workers
            The threads to use.

        Returns
        -------
        score : float
            The mean over the sources and pixels, without a rim of 5 pixels. It is from -1 to 1.

        Examples
        --------
        >>> image = np.random.default_rng(0).uniform(0, 255, (32, 32)).astype(np.float32)
        >>> round(StructuralSimilarity().score(image[None], image, Workers(1)), 4)
        1.0
        """
        taps = filters.gaussian(1.5, 5).astype(np.float32)
        local = filters.volume(np.empty_like(fused))
        total = 0.0
        for source in filters.volumes(sources):
            images = source, filters.volume(fused)
            workers.share(kernels.local_similarity, *images, taps, local, size=4 * fused.size)
            total += kernels.inner_mean(local, 5)
        return total / len(sources)
