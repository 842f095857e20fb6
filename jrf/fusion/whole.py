"""A scene that fits in memory is one chunk, so a `jrf.SurveyingRule` needs no second path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jrf import filters
from jrf.core.arrays import Box, Pixels, Shape
from jrf.core.fused import Fused
from jrf.core.threads import Workers
from jrf.hookspecs import ChunkFusion, SurveyingRule


def fuse_as_one_chunk(rule: SurveyingRule, sources: Pixels, workers: Workers) -> Pixels:
    """`jrf.FusionRule.fuse`, by way of the rule's survey. The scene's depth is 0."""
    return np.asarray(as_one_chunk(rule, workers, sources))


def as_one_chunk(rule: Any, workers: Workers, sources: Pixels) -> Pixels | Fused:
    """Likewise, with the rule's maps if it has any."""
    scene = Whole(sources)
    fuse: ChunkFusion = rule.survey(scene, workers)
    return fuse(sources, tuple(slice(0, n) for n in scene.shape), workers)


@dataclass(frozen=True)
class Whole:
    """Nothing is copied: the sample and the coarse level are the sources themselves."""

    coarse: Pixels
    depth: ClassVar[int] = 0
    margin: ClassVar[int] = 0

    @property
    def shape(self) -> Shape:
        return self.coarse.shape[1:]

    def sample(
        self, workers: Workers, *, filled: bool = True, boxes: Sequence[Box] | None = None
    ) -> Pixels:
        whole = self.gather(lambda sources: sources, workers) if filled else self.coarse
        return np.concatenate([whole[:, *box] for box in boxes], 1) if boxes else whole

    def gather(self, look: Callable[[Pixels], Pixels], workers: Workers) -> Pixels:
        self.fill(self.coarse, (), workers)
        return look(self.coarse)

    def fill(self, sources: Pixels, box: Box, workers: Workers) -> None:
        for source in sources:
            filters.inpaint(source, workers)

    def cut(self, coarse: Pixels, box: Box) -> Pixels:
        return coarse
