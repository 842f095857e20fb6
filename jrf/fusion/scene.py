"""Fusion by chunk, for sources that do not fit in memory together."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import pairwise

import numpy as np

from jrf import filters, geometry
from jrf.core import lazy
from jrf.core.arrays import Box, Pixels, Shape
from jrf.core.fused import Fused, by_chunk
from jrf.core.grid import Grid
from jrf.core.image import Image, all_eight_bit
from jrf.core.memory import Budget
from jrf.core.settings import CHUNKING
from jrf.core.threads import Workers
from jrf.fusion.physical import combine_any
from jrf.fusion.settings import FUSION
from jrf.fusion.sources import Source, fuse_sources, load_sources, scale_for, weighed
from jrf.fusion.whole import as_one_chunk
from jrf.geometry import MatrixMap
from jrf.hookspecs import ChunkFusion, FusionRule, LocalRule, PhysicalRule, Rule, SurveyingRule
from jrf.io.inputs import naming
from jrf.resampling.overview import pass_over, spread_boxes
from jrf.resampling.resample import warp
from jrf.resampling.route import shrinkage


def fuse_any(
    sources: Sequence[Source], grid: Grid, chosen: Rule, workers: Workers, budget: Budget
) -> Fused:
    """Fuse onto a grid. If the sources are too large, the result is lazy."""
    sources = [replace(source, image=source.image.in_colour()) for source in sources]
    rule, images = weighed(chosen, sources), [source.image for source in sources]
    room = room_for(images, grid.shape, rule, budget)
    if 1 < room < len(sources):
        return Fused.of(_in_turn(sources, grid, chosen, workers, room))
    if isinstance(rule, PhysicalRule):
        return combine_any(sources, grid, rule, workers, budget)
    has_maps = getattr(rule, "has_maps", False)
    if room > 1 or room == len(sources):
        loaded = [replace(source, image=source.image.loaded()) for source in sources]
        whole = partial(as_one_chunk, rule, workers) if has_maps else None
        return fuse_sources(loaded, grid, rule, workers, whole)
    threads, stretch = workers.count, not all_eight_bit(images)

    @cache
    def prepared() -> tuple[ChunkedScene, ChunkFusion]:
        with Workers(threads) as own:
            surveyed = own.map(lambda source: _surveyed(source, own, stretch=stretch), sources)
            scene = plan.surveyed(surveyed, own)
            if isinstance(rule, SurveyingRule):
                return scene, rule.survey(scene, own)
        return scene, lambda levels, box, workers: rule.fuse(levels, workers)

    def fused(box: Box) -> Fused:
        (scene, fuse), part = prepared(), replace(grid, shape=lazy.shape_of(box))
        with Workers(threads) as own:
            parts = scene.parts(box, own)
            return fuse_sources(parts, part, rule, own, lambda levels: fuse(levels, box, own))

    plan, rgb = ChunkedScene.planned(sources, grid.shape, rule, budget), any(x.rgb for x in images)
    kind = np.empty((1,) * len(grid.shape) + (3,) * rgb, np.float32 if stretch else np.uint8)
    model = Fused.of(Image(kind, channel_axis=-1 if rgb else None, rgb=rgb))
    if has_maps:
        model = fused(plan.around((slice(0, 1),) * len(grid.shape)))
    return by_chunk(model, grid, plan.chunk, plan.around, fused)


def room_for(images: Sequence[Image], shape: Shape, rule: Rule, budget: Budget) -> int:
    """How many sources to fuse whole at a time, or 0 for all of them by chunk.

    A job that can be done in neither way is refused.
    """
    largest = max([shape, *(image.shape for image in images)], key=math.prod)
    sizes = [max(image.pixels.size, math.prod(shape)) for image in images]
    if budget.holds(largest, sum(sizes) / math.prod(largest)):
        return len(images)
    settings, each = FUSION[len(shape)], max(sizes) * FUSION[len(shape)].turn_bytes
    local = isinstance(rule, LocalRule | PhysicalRule)
    side = settings.unit + 2 * (rule.margin if local else settings.margin)  # type: ignore[union-attr]
    least = math.prod(min(side, length) for length in shape) * len(images) * settings.chunk_bytes
    least = least if local or isinstance(rule, SurveyingRule) else math.inf
    if least <= budget.limit:
        return 0
    if len(images) > settings.fewest_in_turn and budget.count(each) >= settings.fewest_in_turn:
        return budget.count(each)
    whole = min(sum(sizes) * CHUNKING.value_bytes, settings.fewest_in_turn * each)
    budget.require(min(least, whole), f"Fusing these {len(images)} images", "do not fuse them")
    return 0 if least <= whole else min(len(images), settings.fewest_in_turn)


def _in_turn(
    sources: Sequence[Source], grid: Grid, rule: Rule, workers: Workers, room: int
) -> Image:
    """Fuse runs of a long series, and then their fusions."""
    if len(sources) > room:
        count = min(room, math.ceil(len(sources) / room))
        ends = np.linspace(0, len(sources), count + 1).round().astype(int).tolist()
        runs = [sources[start:stop] for start, stop in pairwise(ends)]
        totals = [sum(source.weight for source in run) for run in runs]
        weights = [x / max(totals) if hasattr(rule, "weighted") else 1.0 for x in totals]
        sources = [
            replace(run[0], image=_in_turn(run, grid, rule, workers, room), to_index=None, weight=x)
            for run, x in zip(runs, weights, strict=True)
        ]
    return fuse_any(sources, grid, rule, workers, Budget(sys.maxsize)).changed()  # with no maps


@dataclass(frozen=True, eq=False)
class ChunkedScene:
    """The `jrf.Scene` of sources that are fused by chunk."""

    sources: Sequence[Source]
    shape: Shape
    rule: FusionRule
    depth: int
    margin: int
    chunk: Shape
    coarse: Pixels = field(default_factory=lambda: np.empty(0, np.float32))

    @classmethod
    def planned(
        cls, sources: Sequence[Source], shape: Shape, rule: FusionRule, budget: Budget
    ) -> "ChunkedScene":
        ndim, settings = len(shape), FUSION[len(shape)]
        excess = math.prod(shape) * len(sources) / (settings.coarse_share * budget.pixels)
        deepest = int(math.log2(sorted(shape)[-2] / 8))
        depth = max(2, min(math.ceil(math.log2(excess) / ndim), deepest))  # targets are at level 2
        margin = rule.margin if isinstance(rule, LocalRule) else max(settings.margin, 6 << depth)
        reads = [shrinkage(s.to_index, shape) if s.to_index else 1 for s in sources]
        most_read = max(r * s.image.n_channels for r, s in zip(reads, sources, strict=True))
        colour = 2 * any(source.image.rgb for source in sources)
        cost = 0.7 * len(sources) + colour + most_read / 2
        chunk = budget.plan(shape, cost, (max(settings.unit, 1 << depth),) * ndim, margin)
        return cls(sources, shape, rule, depth, margin, chunk)

    def surveyed(self, sources: Sequence[Source], workers: Workers) -> "ChunkedScene":
        """With these sources, which have their scales, and with `coarse` if the rule needs it."""
        scene, whole = replace(self, sources=sources), tuple(slice(0, n) for n in self.shape)
        if not isinstance(self.rule, SurveyingRule):
            return scene
        coarse = np.empty((len(sources), *lazy.shape_of(lazy.halved(whole, self.depth))), "f4")
        to_grid = MatrixMap(geometry.scaling([2**self.depth] * len(self.shape)))
        for source, out in zip(sources, coarse, strict=True):
            assert source.scale
            small = pass_over(source.image, None, workers).overview
            to_small = MatrixMap(small.to_full).inverse
            to_index = geometry.compose(to_grid, *filter(None, [source.to_index]), to_small)
            warp(source.scale.apply(small.pixels), to_index, out, workers, cubic=False)
            # What fills a gap comes from its very edge, which an overview does not show.
            gaps, alone = np.isnan(out), replace(scene, sources=[source])
            for box in lazy.boxes(self.shape, (32 << self.depth,) * len(self.shape)):
                outer = lazy.widened(box, 4 << self.depth, self.shape)
                near = gaps[lazy.halved(outer, self.depth)]
                if near.any() and not near.all():
                    level = alone._aligned(outer, workers)[0]
                    for _ in range(self.depth):
                        level = filters.reduce(level, workers, least_known=0)
                    inner = lazy.halved(lazy.within(box, outer), self.depth)
                    out[lazy.halved(box, self.depth)] = level[inner]
            filters.inpaint(out, workers)
        return replace(scene, coarse=coarse)

    def sample(
        self, workers: Workers, *, filled: bool = True, boxes: Sequence[Box] | None = None
    ) -> Pixels:
        settings, read = FUSION[len(self.shape)], self._filled if filled else self._aligned
        boxes = boxes or spread_boxes(self.shape, settings.patch, settings.n_patches, 2**self.depth)
        return np.concatenate([read(box, workers) for box in boxes], 1)

    def gather(self, look: Callable[[Pixels], Pixels], workers: Workers) -> Pixels:
        whole = None
        for box in lazy.boxes(self.shape, self.chunk):
            outer = self.around(box)
            found = look(self._filled(outer, workers))
            if whole is None:
                whole = np.empty((len(found), *self.coarse.shape[1:]), np.float32)
            inner = lazy.halved(lazy.within(box, outer), self.depth)
            whole[:, *lazy.halved(box, self.depth)] = found[:, *inner]
        assert whole is not None
        return whole

    def fill(self, sources: Pixels, box: Box, workers: Workers) -> None:
        for source, coarse in zip(sources, self.coarse, strict=True):
            filters.inpaint(source, workers, (self.depth, self.cut(coarse, box)))

    def cut(self, coarse: Pixels, box: Box) -> Pixels:
        return coarse[lazy.halved(box, self.depth)].copy()

    def around(self, box: Box) -> Box:
        return lazy.widened(box, self.margin, self.shape, max(32, 1 << self.depth))

    def parts(self, box: Box, workers: Workers) -> list[Source]:
        return workers.map(lambda source: source.part(box), self.sources)

    def _aligned(self, box: Box, workers: Workers) -> Pixels:
        return load_sources(self.parts(box, workers), lazy.shape_of(box), self.rule, workers)[0]

    def _filled(self, box: Box, workers: Workers) -> Pixels:
        sources = self._aligned(box, workers)
        self.fill(sources, box, workers)
        return sources


def _surveyed(source: Source, workers: Workers, *, stretch: bool) -> Source:
    """With the scale and the sample that all of its chunks share."""
    image = source.image.deferred()
    with naming(source.label):
        found = pass_over(image, None, workers)
    scale = scale_for(found, stretch=stretch)
    return replace(source, image=image, scale=scale, sample=scale.apply(found.patches))
