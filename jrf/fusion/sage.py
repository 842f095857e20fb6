"""The papers' estimator of the fused image, with their joint mixture as the prior of F."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from jrf import filters
from jrf.core.arrays import Array, Box, Flags, Pixels
from jrf.core.fused import Fused
from jrf.core.image import Image
from jrf.core.threads import Workers
from jrf.formation import Fields, Formation
from jrf.fusion import bands, em
from jrf.fusion.noise import Noise
from jrf.fusion.settings import FUSION
from jrf.fusion.whole import Whole, fuse_as_one_chunk
from jrf.hookspecs import ChunkFusion, Family, Scene
from jrf.mixture import LANES, Mixture, Samples, Statistics

WHITE = np.float32(255)
LEARNT_LEVELS = 3  # of a pyramid; the coarser ones have the mixtures of the last


@dataclass(frozen=True)
class Estimate:
    """F, with the model that it was fitted with. alpha and beta are (n_sources, *shape)."""

    fused: Pixels
    alpha: Pixels
    beta: NDArray[np.int8]
    model: Formation
    log_likelihood: tuple[float, ...]


@dataclass(frozen=True)
class _Learnt:
    """The mixtures of one level, from a sample of it."""

    joint: Mixture | None
    noises: Sequence[Noise]
    log_likelihood: tuple[float, ...] = ()


@dataclass(frozen=True)
class Sage:
    """A fusion rule: variational EM on the formation model of [1]_.

    The rules "sage" and "statistical" are instances. Their maps are "alpha" and "beta".

    Attributes
    ----------
    model : Formation
        The settings, and perhaps a fitted joint mixture to go on from.
    window : int, optional
        h, the odd side of a window in pixels. By default 5, or 3 in 3-D.
    iterations : int, default 6
        Of EM: 1 or more.
    sliding : bool, default False
        Whether there is a window at every pixel, and not at every second one along each axis.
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
    places: tuple[tuple[int, ...], int] | None = None
    has_maps: ClassVar[bool] = True

    def with_family(self, family: Family) -> Self:
        """Give the rule with another family of mixtures.

        Examples
        --------
        >>> from jrf.plugins.families import Gaussian, StudentT
        >>> Sage(Formation(StudentT())).with_family(Gaussian()).model.family
        Gaussian()
        """
        return replace(self, model=replace(self.model, family=family, joint=None, noise=None))

    def numbered(self, places: Sequence[int], count: int) -> Self:
        """Give the rule for sources that are at these places among so many images.

        Examples
        --------
        >>> from jrf.plugins.families import StudentT
        >>> Sage(Formation(StudentT())).numbered([2, 0], 3).places
        ((2, 0), 3)
        """
        return replace(self, places=(tuple(places), count))

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        """Estimate the fused image F, as `jrf.FusionRule.fuse` says.

        Examples
        --------
        Opposite contrasts do not cancel, as they would in a mean.

        >>> from jrf.plugins.families import StudentT
        >>> image = np.random.default_rng(0).uniform(50, 200, (30, 30)).astype(np.float32)
        >>> fused = Sage(Formation(StudentT())).fuse(np.array([image, 255 - image]), Workers(1))
        >>> bool(np.corrcoef(fused.ravel(), image.ravel())[0, 1] > 0.95)
        True
        """
        return fuse_as_one_chunk(self, sources, workers)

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
            1}, are (n_sources, *shape). `model` has the fitted joint mixture, and `log_likelihood`
            is in nats per sample, by iteration. With `coefficients`, all but `fused` are those of
            the finest level.

        Examples
        --------
        >>> from jrf.plugins.families import StudentT
        >>> image = np.random.default_rng(0).uniform(50, 200, (30, 30)).astype(np.float32)
        >>> found = Sage(Formation(StudentT())).estimate(np.array([image, 255 - image]), Workers(1))
        >>> found.beta[:, 15, 15].tolist()
        [1, -1]
        """
        return _Survey(self, Whole(sources), workers).estimate(sources, (), workers)

    def survey(self, scene: Scene, workers: Workers) -> ChunkFusion:
        """Learn the mixtures and the low frequencies, as `jrf.SurveyingRule.survey` says.

        Examples
        --------
        >>> import jrf
        >>> images = jrf.experiments.landscape((600, 600))[:2]
        >>> jrf.fuse(images, rule="sage", max_memory="8MiB").maps["beta"].is_lazy
        True
        """
        survey = _Survey(self, scene, workers)

        def fuse(sources: Pixels, box: Box, workers: Workers) -> Fused:
            found = survey.estimate(sources, box, workers)
            maps = {"alpha": self._in_order(found.alpha), "beta": self._in_order(found.beta)}
            return Fused.of(Image(found.fused, channel_axis=None), maps)

        return fuse

    def _in_order(self, stack: Array) -> Image:
        """With a channel for each of the user's images, which is 0 for one that was left out."""
        places, count = self.places or (range(len(stack)), len(stack))
        whole = np.zeros((count, *stack.shape[1:]), stack.dtype)
        whole[list(places)] = stack
        return Image(whole, channel_axis=0)


class _Survey:
    """What all chunks share: the low frequencies, and the mixtures that a sample gives."""

    def __init__(self, rule: Sage, scene: Scene, workers: Workers) -> None:
        self.rule, self.scene = rule, scene
        sample = scene.sample(workers, filled=False, boxes=em.patches_of(scene.shape))
        self.weights, gaps = np.ones(len(sample), np.float32), np.isnan(sample)
        for source in sample:
            filters.inpaint(source, workers)
        total = bands.n_bands(scene.shape, 8 if rule.coefficients else 4)
        self.depth, self.levels = scene.depth or total, list[_Learnt]()
        self.base: Pixels | None = None
        if rule.coefficients:
            bands.fuse_bands(sample, partial(self._learn, workers), workers, LEARNT_LEVELS)
            if scene.depth:
                coarse = scene.gather(lambda x: bands.at_level(x, scene.depth, workers), workers)
                self.base = self._by_level(coarse, scene.depth, total, None, workers)[0]
            return
        coarse = (
            scene.coarse
            if scene.depth
            else scene.gather(lambda x: bands.reduced(x, workers), workers)
        )
        self.ranks = bands.ranks_of(coarse, workers)
        start = self._split(sample, bands.n_bands(sample.shape[1:], 4), workers).collapsed(workers)
        self._learn(workers, sample, start, gaps)
        if scene.depth:
            carried = scene.gather(
                lambda x: self._split(x, scene.depth, workers).stacked(), workers
            )
            below = bands.Salience.unstacked(carried, self.weights, self.ranks)
            self.base = below.deeper(total - scene.depth, workers).collapsed(workers)

    def estimate(self, sources: Pixels, box: Box, workers: Workers) -> Estimate:
        self.scene.fill(sources, box, workers)
        base, finest = None if self.base is None else self.scene.cut(self.base, box), self.levels[0]
        if self.rule.coefficients:
            fused, ((alpha, beta),) = self._by_level(sources, 0, self.depth, base, workers)
        else:
            start = self._split(sources, self.depth, workers).collapsed(workers, base)
            fit = self._fit(finest, sources, start, workers)
            fused, (alpha, beta) = fit.scene, fit.fields()
        model = replace(self.rule.model, joint=finest.joint)
        return Estimate(fused, alpha / WHITE, beta, model, finest.log_likelihood)

    def _split(self, sources: Pixels, depth: int, workers: Workers) -> bands.Salience:
        """The start. It must have no outlier, or EM takes that for a feature of one sensor."""
        calm = em.without_outliers(sources, workers)
        return bands.Salience(calm, self.weights, self.ranks).deeper(depth, workers)

    def _by_level(
        self, sources: Pixels, first: int, last: int, base: Pixels | None, workers: Workers
    ) -> tuple[Pixels, list[Fields]]:
        """The fusion of some levels of a pyramid, and the fields of level 0 if it is among them."""
        levels, fields = iter(range(first, last)), []

        def combine(details: Pixels) -> Pixels:
            level = next(levels)
            learnt = self.levels[min(level, LEARNT_LEVELS - 1)]
            fit = self._fit(learnt, details, _strongest(details, workers), workers)
            fields.extend([] if level else [fit.fields()])
            return fit.scene

        return bands.fuse_bands(sources, combine, workers, last - first, base), fields

    def _fit(
        self, learnt: _Learnt, sources: Pixels, start: Pixels, workers: Workers
    ) -> em.SceneFit:
        prior = _JointPrior(self.rule.model, learnt.joint, sources, workers)
        fit = em.SceneFit(sources, start, learnt.noises, self._windows, workers)
        for _ in range(self.rule.iterations):
            fit.step(prior)
        return fit

    def _learn(
        self,
        workers: Workers,
        sources: Pixels,
        start: Pixels | None = None,
        gaps: Flags | None = None,
    ) -> Pixels:
        model, floor = self.rule.model, self.rule.model.floor * float(WHITE) ** 2
        scene = _strongest(sources, workers) if start is None else start
        known = sources if gaps is None else np.where(gaps, np.float32("nan"), sources)
        variances = (em.rough_variance(source, workers) for source in known)
        noises = (Noise.about(model.family, x, model.noise_components, floor) for x in variances)
        own = [replace(noise, learn_dof=model.learn_dof) for noise in noises]
        joint = model.joint if model.joint and model.joint.means.shape[1] == len(own) + 1 else None
        if model.n_components and not joint:
            table = np.concatenate([sources, scene[None]]).reshape(len(own) + 1, -1).T / WHITE
            table, rng = table[:: len(table) // 512 + 1], np.random.default_rng(0)
            joint = Mixture.seed(model.family, table, model.n_components, model.fused_floor, rng)
        prior = _JointPrior(model, joint, sources, workers, learn=True)
        fit, history = em.SceneFit(known, scene, own, self._windows, workers), []
        for _ in range(self.rule.iterations + 1):  # the first takes F as known
            fit.step(prior, learn=True)
            history.append(fit.log_likelihood + prior.log_likelihood)
        self.levels.append(_Learnt(prior.joint, fit.noises, tuple(history[1:])))
        return fit.scene

    @property
    def _windows(self) -> em.Windows:
        ndim = len(self.scene.shape)
        side = self.rule.window or FUSION[ndim].window
        window = em.Window(math.sqrt((side**2 - 1) / 12), self.rule.sliding)
        return em.Windows(window, window, side**ndim)


def _strongest(details: Pixels, workers: Workers) -> Pixels:
    return bands.strongest(em.without_outliers(details, workers))


@dataclass
class _JointPrior:
    """What the joint mixture of [I; F] says of F, given I."""

    model: Formation
    joint: Mixture | None
    sources: Pixels
    workers: Workers
    learn: bool = False
    log_likelihood: float = 0.0

    def __call__(self, scene: Pixels, sums: Pixels) -> None:
        if joint := self.joint:
            columns, totals = self.sources.reshape(len(self.sources), -1), sums.reshape(2, -1)

            def visit(part: slice) -> Statistics | None:
                samples = Samples.pack(np.vstack([columns[:, part], scene.ravel()[part]]).T / WHITE)
                posterior, out = joint.expect(samples), np.zeros((2, *samples.counted.shape), "f4")
                only_fused = np.zeros((*samples.values.shape[:2], LANES), np.float32)
                only_fused[:, -1] = 1
                joint.along(samples, posterior, only_fused, out)
                own = totals[:, part]
                own += out.reshape(2, -1)[:, : own.shape[1]] / np.array([[-WHITE], [WHITE**2]])
                if self.learn:
                    return joint.summarise(samples, posterior, learn_dof=self.model.learn_dof)
                return None

            step = FUSION[scene.ndim].batch
            parts = self.workers.map(
                visit, [slice(n, n + step) for n in range(0, scene.size, step)]
            )
            if found := [part for part in parts if part]:
                floors = np.append(np.full(len(columns), self.model.floor), self.model.fused_floor)
                self.joint = joint.maximise(found, floors)
                self.log_likelihood = sum(part.log_likelihood for part in found) / scene.size
        np.maximum(sums[1], self.model.least_curvature / WHITE**2, out=sums[1])
