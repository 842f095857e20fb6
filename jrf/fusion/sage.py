"""The papers' estimator of the fused image, over whole images."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from jrf import filters
from jrf.core.arrays import Indices, Pixels, Shape
from jrf.core.method import Method
from jrf.core.threads import Workers
from jrf.formation import Fields, Formation, Patches, Summary, log_likelihood
from jrf.fusion import bands
from jrf.fusion.settings import FUSION
from jrf.mixture import LANES, Samples

WHITE = np.float32(255)


@dataclass(frozen=True)
class Estimate:
    """F, with the model that it was fitted with. alpha and beta are (n_sources, *shape)."""

    fused: Pixels
    alpha: Pixels
    beta: NDArray[np.int8]
    model: Formation
    log_likelihood: tuple[float, ...]


@dataclass(frozen=True)
class Sage:
    """A fusion rule: EM on the formation model, whose cost is summed over overlapping windows.

    It estimates F, alpha and beta by eqs. 11 to 18 in [1]_, as `jrf.formation.Formation` corrects
    them. The rules "sage" and "statistical" are instances.

    Attributes
    ----------
    model : Formation
        The settings, and perhaps fitted mixtures to go on from.
    window : int, optional
        h, the odd side of a window in pixels. By default 5, or 3 in 3-D.
    iterations : int, default 6
        Of EM: 1 or more.
    sliding : bool, default False
        Whether there is a window at every pixel. Otherwise each pixel lies in h of them, at
        different places, which gives nearly the same result in 1 / h of the time in 2-D.
    coefficients : bool, default False
        Whether to fuse each level of a Laplacian pyramid, in place of the pixels.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/

    Examples
    --------
    >>> import jrf
    >>> from jrf.plugins.families import Gaussian
    >>> jrf.fuse(jrf.experiments.phantom(32), rule=Sage(Formation(Gaussian()), iterations=3))
    <jrf.Image 32 x 32 float32>
    """

    model: Formation
    window: int | None = None
    iterations: int = 6
    sliding: bool = False
    coefficients: bool = False

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        """Estimate the fused image F.

        Parameters
        ----------
        sources : ndarray of float32, shape (n_sources, *shape)
            Aligned grey levels from 0 to 255, with NaN where missing. They may be overwritten.
        workers : Workers
            The threads to use.

        Returns
        -------
        fused : ndarray of float32, shape `shape`
            On the same scale, and not clipped.

        Examples
        --------
        Opposite contrasts do not cancel, as they would in a mean.

        >>> from jrf.plugins.families import StudentT
        >>> image = np.random.default_rng(0).uniform(50, 200, (30, 30)).astype(np.float32)
        >>> fused = Sage(Formation(StudentT())).fuse(np.array([image, 255 - image]), Workers(1))
        >>> bool(np.corrcoef(fused.ravel(), image.ravel())[0, 1] > 0.95)
        True
        """
        return self.estimate(sources, workers).fused

    def estimate(self, sources: Pixels, workers: Workers) -> Estimate:
        """Estimate the fused image F, and keep the model that was fitted with it.

        Parameters
        ----------
        sources : ndarray of float32, shape (n_sources, *shape)
            Aligned grey levels from 0 to 255, with NaN where missing. They may be overwritten.
        workers : Workers
            The threads to use.

        Returns
        -------
        estimate : Estimate
            `fused` is what `fuse` gives. `alpha`, in grey levels over 255, and `beta`, in {-1, 0,
            1}, are (n_sources, *shape). `model` has the fitted mixtures, and `log_likelihood` is in
            nats per sample, by iteration. With `coefficients`, all but `fused` are those of the
            finest level.

        Examples
        --------
        >>> from jrf.plugins.families import StudentT
        >>> image = np.random.default_rng(0).uniform(50, 200, (30, 30)).astype(np.float32)
        >>> found = Sage(Formation(StudentT())).estimate(np.array([image, 255 - image]), Workers(1))
        >>> found.beta[:, 15, 15].tolist()
        [1, -1]
        """
        for source in sources:
            filters.inpaint(source, workers)
        if not self.coefficients:
            return self._fit(sources, bands.salient(sources, workers), workers)
        finest: list[Estimate] = []

        def combine(details: Pixels) -> Pixels:
            found = self._fit(details, bands.strongest(details), workers)
            finest.extend([] if finest else [found])
            return found.fused

        fused = bands.fuse_bands(sources, combine, workers)
        return replace(finest[0], fused=fused)

    def _fit(self, sources: Pixels, start: Pixels, workers: Workers) -> Estimate:
        layout = _Layout(start.shape, self.window or FUSION[start.ndim].window)
        images, fused = layout.pad(sources), layout.pad(start[None])[0]
        tilings = [list(layout.batches(shift)) for shift in layout.shifts(self.sliding)]
        fitted: dict[tuple[int, int], tuple[Pixels, Pixels]] = {}

        def gather(tiling: int, batch: int) -> tuple[Patches, Indices]:
            corners, counted = tilings[tiling][batch]
            places = corners[:, None] + layout.offsets[:, None]
            counts = np.repeat(counted[:, None], len(layout.offsets), 1)
            values = np.empty((len(places), len(images) + 1, *places.shape[1:]), np.float32)
            for index, image in enumerate((*images, fused)):
                values[:, index] = image.take(places)
            if (tiling, batch) not in fitted:
                return Patches.about(values[:, :-1], values[:, -1], counts), places
            return Patches(Samples(values, counts), *fitted[tiling, batch]), places

        def visit(model: Formation, total: Pixels, tiling: int, batch: int) -> Summary | None:
            patches, places = gather(tiling, batch)
            # The joint term is the same in every window over a pixel, so one stands for all.
            model = replace(model, joint=None) if tiling else model
            found = model.fit_windows(patches)
            fitted[tiling, batch] = found.patches.alpha, found.patches.beta
            for sums, part in zip(total, model.derivatives(found, len(tilings)), strict=True):
                sums[places] += part  # the windows of one tiling share no pixel
            return model.summarise(found) if tiling == 0 else None

        model, history = self.model, []
        if model.noise is None or model.noise.means.shape[1] != len(sources):
            model = model.seeded(gather(0, len(tilings[0]) // 2)[0], np.random.default_rng(0))
        for _ in range(self.iterations):
            total = np.zeros((2, len(fused)), np.float32)
            visits = [
                workers.map(partial(visit, model, total, index), range(len(tiling)))
                for index, tiling in enumerate(tilings)
            ]
            fused -= model.newton_step(total, len(tilings))
            summaries = [summary for summary in visits[0] if summary]
            history.append(log_likelihood(summaries))
            model = model.maximise(summaries)
        alpha, beta = (
            layout.spread([fitted[0, batch][which] for batch in range(len(tilings[0]))])
            for which in range(2)
        )
        return Estimate(layout.crop(fused), alpha, beta.astype(np.int8), model, tuple(history))


class _Layout:
    """Tilings by windows of an image that is padded, flattened and scaled to a range of 1."""

    def __init__(self, shape: Shape, side: int) -> None:
        self.shape, self.side = shape, side
        self.counts = tuple(math.ceil(length / side) + 1 for length in shape)
        self.padded = tuple((count + 1) * side for count in self.counts)
        within = np.indices((side,) * len(shape)).reshape(len(shape), -1)
        self.offsets = np.asarray(np.ravel_multi_index(tuple(within), self.padded))

    def pad(self, stack: Pixels) -> Pixels:
        ends = np.subtract(self.padded, self.shape) - self.side
        widths = [(self.side, end) for end in ends]
        padded = np.pad(stack, [(0, 0), *widths], "symmetric").reshape(len(stack), -1)
        padded /= WHITE
        return padded

    def crop(self, flat: Pixels) -> Pixels:
        inner = tuple(slice(self.side, self.side + n) for n in self.shape)
        return WHITE * flat.reshape(self.padded)[inner]

    def shifts(self, sliding: bool) -> list[Shape]:
        side, ndim = self.side, len(self.shape)
        if sliding:
            return list(product(range(side), repeat=ndim))
        return [tuple(k * 2**axis % side for axis in range(ndim)) for k in range(side)]

    def batches(self, shift: Shape) -> Iterator[tuple[Indices, Pixels]]:
        """The windows' first pixels (blocks, 16), and 0 for the repeats that fill a block."""
        grid = self.side * np.indices(self.counts).reshape(len(shift), -1)
        corners = np.ravel_multi_index(tuple(grid + np.array(shift)[:, None]), self.padded)
        spare = -len(corners) % LANES
        # The repeats come first, so that a scatter ends on the window that counts.
        counted = np.pad(np.ones(len(corners), np.float32), (spare, 0)).reshape(-1, LANES)
        corners = np.pad(corners, (spare, 0), "edge").reshape(-1, LANES)
        step = max(1, FUSION[len(shift)].batch // (LANES * len(self.offsets)))
        for start in range(0, len(corners), step):
            yield corners[start : start + step], counted[start : start + step]

    def spread(self, batches: list[Pixels]) -> Pixels:
        """(n, *shape), from a value (blocks, n, 16) for each window of the unshifted tiling."""
        values = np.concatenate(batches).swapaxes(0, 1).reshape(batches[0].shape[1], -1)
        values = values[:, -math.prod(self.counts) :].reshape(-1, *self.counts)
        for axis, length in enumerate(self.shape, 1):
            values = values.take(1 + np.arange(length) // self.side, axis)
        return values


@dataclass(frozen=True)
class Continuation:
    """A fusion rule that goes on from a registration's mixtures, and keeps alpha and beta."""

    formation: Formation
    members: Sequence[int]  # the images that its mixtures were fitted to
    kept: Sequence[int]  # the images that will be the sources
    method: Method
    n_images: int
    fields: list[Fields] = field(default_factory=list)

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        formation, members = self.formation, self.members
        if sorted(members) == sorted(self.kept):
            formation = formation.reordered([members.index(index) for index in self.kept])
        else:
            formation = replace(formation, joint=None, noise=None)
        rule = Sage(formation, self.method.window, coefficients=self.method.coefficients)
        found = rule.estimate(sources, workers)
        alpha, beta = (np.zeros((self.n_images, *sources.shape[1:]), t) for t in ("f4", "i1"))
        alpha[list(self.kept)], beta[list(self.kept)] = found.alpha, found.beta
        self.fields.append((alpha, beta))
        return found.fused
