"""The classical fusion rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from jrf import Grid, Image, Scene, Workers, kernels
from jrf.core.arrays import Box, Pixels
from jrf.fusion import bands
from jrf.fusion.physical import band_by_band
from jrf.fusion.whole import fuse_as_one_chunk
from jrf.geometry import PointMap
from jrf.hookspecs import ChunkFusion


@dataclass(frozen=True)
class Mean:
    """The rule "mean": the weighted average of the sources that cover each pixel.

    It is in the sources' own units and type, band by band. If they differ in their scale or offset,
    those are applied first. If they differ in their bands, the result is grey or RGB.

    Attributes
    ----------
    weights : tuple of float, optional
        One for each source. By default they are equal.
    margin : int
        0, since it looks at no other pixel.

    Examples
    --------
    >>> import jrf
    >>> jrf.fuse(np.uint8([[[10, 90]] * 2, [[50, 20]] * 2]), rule="mean").pixels[0].tolist()
    [30, 55]
    """

    weights: tuple[float, ...] | None = None
    margin: ClassVar[int] = 0

    def weighted(self, weights: Sequence[float]) -> Self:
        """Give the rule with a weight for each source.

        Parameters
        ----------
        weights : sequence of float
            One for each source, above 0 and at most 1.

        Returns
        -------
        rule : Mean
            Each source's share is in proportion to its weight.

        Examples
        --------
        >>> Mean().weighted([1, 0.25]).weights
        (1, 0.25)
        """
        return replace(self, weights=tuple(weights))

    def combine(
        self,
        sources: Sequence[Image],
        to_indices: Sequence[PointMap | None],
        grid: Grid,
        workers: Workers,
    ) -> Image:
        """Average the sources that are known at each pixel, as `jrf.PhysicalRule.combine` says.

        Examples
        --------
        >>> sources = [Image(np.float32([[10, np.nan]])), Image(np.float32([[30, 50]]))]
        >>> Mean().combine(sources, [None, None], sources[0].grid, Workers(1)).pixels.tolist()
        [[20.0, 50.0]]
        """
        weights = np.array(self.weights or [1] * len(sources), np.float32)

        def average(planes: Pixels) -> Pixels:
            mean, columns = np.empty(grid.shape, np.float32), planes.reshape(len(planes), -1)
            workers.share(kernels.known_mean, columns, weights, mean.ravel(), size=mean.size)
            return mean

        return band_by_band(average, sources, to_indices, grid, workers)


@dataclass(frozen=True)
class Laplacian:
    """The rule "laplacian": the largest detail at each level, and the mean of the coarsest.

    It works on a Laplacian pyramid, and is the baseline LP of section IV in [1]_.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/

    Examples
    --------
    >>> import jrf
    >>> images = np.full((2, 64, 64), 100, np.uint8)
    >>> images[0, 16, 16] = images[1, 48, 48] = 200
    >>> (jrf.fuse(images, rule="laplacian").pixels[[16, 48], [16, 48]] > 190).tolist()
    [True, True]
    """

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        """Fuse sources that fit in memory.

        Parameters
        ----------
        sources : ndarray of float32, shape (n_sources, *shape)
            Aligned grey levels from 0 to 255, with NaN where missing. They may be overwritten.
        workers : Workers
            The threads to use.

        Returns
        -------
        fused : ndarray of float32, shape `shape`
            On the same scale.

        Examples
        --------
        A detail of one source keeps its contrast, where a mean would halve it.

        >>> sources = np.full((2, 64, 64), 100, np.float32)
        >>> sources[0, 32, 32] = 200
        >>> round(float(Laplacian().fuse(sources, Workers(1))[32, 32]), -1)
        200.0
        """
        return fuse_as_one_chunk(self, sources, workers)

    def survey(self, scene: Scene, workers: Workers) -> ChunkFusion:
        """Fuse the levels from ``scene.depth`` down, and give what adds a chunk's finer levels.

        Parameters
        ----------
        scene : Scene
            The aligned sources.
        workers : Workers
            The threads to use.

        Returns
        -------
        fuse : callable
            ``fuse(sources, box, workers)`` is like `FusionRule.fuse`, for the sources in one box of
            the scene. The box has one slice for each axis, and includes the margin.

        Examples
        --------
        `jrf.fuse` calls it for images that do not fit in memory.

        >>> import jrf
        >>> images = np.random.default_rng(0).integers(0, 256, (2, 512, 512), np.uint8)
        >>> whole, lazy = (jrf.fuse(images, rule=Laplacian(), max_memory=x) for x in (None, "4MiB"))
        >>> lazy.is_lazy, np.allclose(lazy.pixels[:32, :32], whole.pixels[:32, :32], atol=1)
        (True, True)
        """
        coarse = scene.gather(lambda chunk: bands.at_level(chunk, scene.depth, workers), workers)
        deeper = bands.n_bands(scene.shape, 8) - scene.depth
        base = bands.fuse_bands(coarse, bands.strongest, workers, deeper)

        def fuse(sources: Pixels, box: Box, workers: Workers) -> Pixels:
            scene.fill(sources, box, workers)
            own = scene.cut(base, box)
            return bands.fuse_bands(sources, bands.strongest, workers, scene.depth, own)

        return fuse


def weights_for(given: Sequence[float] | None, sources: Pixels) -> Pixels:
    return np.array(given or [1] * len(sources), np.float32)
