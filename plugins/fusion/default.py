"""The default fusion rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jrf import InputError, Scene, Workers, filters, kernels
from jrf.core.arrays import Box, Pixels
from jrf.fusion import bands
from jrf.fusion.settings import FUSION
from jrf.fusion.whole import fuse_as_one_chunk
from jrf.hookspecs import ChunkFusion
from jrf.impulses import Impulses

from . import denoise, targets
from .repeats import Repeats
from .simple import weights_for
from .targets import TARGETS


@dataclass(frozen=True)
class DefaultRule:
    """The rule "default", which makes a fusion to look at.

    It removes noise, starts from a Laplacian pyramid, and fits the formation model (eq. 5 in [1]_)
    with soft gains. Then it brightens small targets that stand out in a faint source.

    Attributes
    ----------
    iterations : int, default 12
        Of EM. The first three bring most of the improvement.
    window : int, optional
        The odd side of the windows in which a sensor's gain and offset are constant, from 3 to 15
        pixels. By default 5, or 3 in 3-D.
    weights : tuple of float, optional
        For each source, the factor on its contrast when it competes with the others.
    momentum : float, default 0.75
        The share of the last step that each iteration repeats, since plain EM converges slowly.
    floor : float, default 0.5
        The least noise variance, in grey levels squared. Without it the fusion copies one source.
    least_impulses : float, default 0.005
        The share of a source's pixels that must be impulses before any are removed.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/

    Examples
    --------
    It keeps more of a visible and an infrared image's edges than their mean does.

    >>> import jrf
    >>> images = jrf.experiments.landscape((96, 128))[:2]
    >>> fusions = [jrf.fuse(images, rule=rule) for rule in (DefaultRule(), "mean")]
    >>> own, mean = (jrf.score(images, fused, metrics=["qabf"])["qabf"] for fused in fusions)
    >>> own > mean
    True
    """

    iterations: int = 12
    window: int | None = None
    weights: tuple[float, ...] | None = None
    momentum: float = 0.75
    floor: float = 0.5
    least_impulses: float = 0.005

    def __post_init__(self) -> None:
        if self.window not in (None, *range(3, 16, 2)):
            raise InputError(f"window is {self.window!r}. Give an odd number from 3 to 15.")

    def weighted(self, weights: Sequence[float]) -> Self:
        """Give the rule with a weight for each source.

        Parameters
        ----------
        weights : sequence of float
            One for each source, above 0 and at most 1.

        Returns
        -------
        rule : DefaultRule
            Each source's contrast is multiplied by its weight, where the sources compete.

        Examples
        --------
        >>> DefaultRule().weighted([1.0, 0.5]).weights
        (1.0, 0.5)
        """
        return replace(self, weights=tuple(weights))

    def prepare(self, source: Pixels, sample: Pixels, workers: Workers) -> Pixels:
        """Remove a source's impulses, or the heavy tails of its dense noise.

        A clean source passes unchanged.

        Parameters
        ----------
        source : ndarray of float32
            Grey levels from 0 to 255 on the source's own grid, with NaN where missing. It may be a
            chunk.
        sample : ndarray of float32
            What statistics are taken from: all of the source, or a plane of patches from it with
            missing rows between them.
        workers : Workers
            The threads to use.

        Returns
        -------
        cleaned : ndarray of float32, shaped like `source`
            A cleaned copy, or `source` itself. What was missing stays NaN.

        Examples
        --------
        >>> source = np.tile(np.linspace(100, 150, 64, dtype=np.float32), (64, 1))
        >>> source[4::8, 4::8] = 255
        >>> round(float(DefaultRule().prepare(source, source, Workers(1)).max()), -1)
        150.0
        """
        if level := denoise.noise_level(sample):
            return denoise.without_tails(source, level, workers)
        found = Impulses.fit(sample, 0, 255, filters.STRETCH.sample)
        # A large uniform share is dense noise or fine texture, and not impulses.
        impulses = replace(
            found,
            saturated=found.saturated * (found.saturated > self.least_impulses),
            uniform=found.uniform * (2 * self.least_impulses < found.uniform < 0.25),
        )
        if not impulses.saturated and not impulses.uniform:
            return source
        return impulses.remove(source, workers, passes=2)

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        """Fuse sources that fit in memory. The first sets the polarity.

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
        A square that is bright in the first source and dark in the second stays bright.

        >>> sources = np.full((2, 64, 64), 120, np.float32)
        >>> sources[:, 30:34, 30:34] = [[[180]], [[60]]]
        >>> fused = DefaultRule().fuse(sources, Workers(1))
        >>> bool(fused[32, 32] > fused[8, 8] + 40)
        True
        """
        return fuse_as_one_chunk(self, sources, workers)

    def survey(self, scene: Scene, workers: Workers) -> ChunkFusion:
        """Measure the scene's noise, contrast and low frequencies, and give what fuses a chunk.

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
        >>> images = jrf.experiments.landscape((400, 400))[:2]
        >>> whole, lazy = (jrf.fuse(images, max_memory=limit) for limit in (None, "4MiB"))
        >>> lazy.is_lazy, np.allclose(lazy.pixels[:32, :32], whole.pixels[:32, :32], atol=0.02)
        (True, True)
        """
        sample = scene.sample(workers, filled=False)
        repeats, weights = Repeats.fit(sample), weights_for(self.weights, sample)
        if len(repeats.members) > 1:  # the dense noise is what their mean leaves
            sample = sample.copy()
            for source in sample:
                filters.inpaint(source, workers)
            repeats.merge(sample, workers)
        noise = denoise.SharedNoise.fit(sample, workers)
        # A chunk that is the whole scene has all of the bands, and needs nothing from outside it.
        depth, ranks, base, spreads = bands.n_bands(scene.shape, 4), None, None, None

        def split(sources: Pixels, workers: Workers) -> bands.Salience:
            repeats.merge(sources, workers)
            noise.remove(sources, workers)
            return bands.Salience(sources, weights, ranks).deeper(scene.depth or depth, workers)

        def look(sources: Pixels) -> Pixels:
            own = split(sources, workers)
            start = own.deeper(TARGETS.octaves, workers).collapsed(workers, level=TARGETS.level)
            blobs = [targets.blobs_of(source, workers) for source in sources]
            blobs.append(targets.blobs_of(start, workers, TARGETS.level))
            squares = bands.at_level(np.square(blobs), scene.depth - TARGETS.level, workers)
            return np.concatenate([own.stacked(), squares])

        if scene.depth:
            count, ranks = len(sample), bands.ranks_of(scene.coarse, workers)
            stacked, squares = np.split(scene.gather(look, workers), [2 * count])
            spreads = np.sqrt(squares.reshape(count + 1, -1).mean(1, dtype=float))
            below = bands.Salience.unstacked(stacked, weights, ranks)
            base = below.deeper(depth - scene.depth, workers).collapsed(workers)

        def fuse(sources: Pixels, box: Box, workers: Workers) -> Pixels:
            # A smooth continuation has no detail to contribute, and leaves no seam where it begins.
            scene.fill(sources, box, workers)
            own = None if base is None else scene.cut(base, box)
            start = split(sources, workers).collapsed(workers, own)
            fused = self._fit(sources, start, weights, workers)
            return targets.keep_targets(sources, fused, weights, workers, spreads)

        return fuse

    def _fit(self, sources: Pixels, start: Pixels, weights: Pixels, workers: Workers) -> Pixels:
        previous = fused = start
        side = self.window or FUSION[fused.ndim].window
        spare: list[Pixels] = []
        for count in range(self.iterations):
            out = spare.pop() if spare else np.empty_like(fused)
            images = filters.volumes(sources), filters.volume(fused), filters.volume(previous)
            settings = weights**4, self.momentum, side, self.floor, count % 2 == 1
            workers.share(
                kernels.sage_step, *images, *settings, filters.volume(out), size=sources.size
            )
            if previous is not fused:
                spare.append(previous)
            previous, fused = fused, out
        return fused
