"""A scene that fits in memory is one chunk, so a `jrf.SurveyingRule` needs no second path."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from jrf import filters
from jrf.core.arrays import Box, Pixels, Shape
from jrf.core.threads import Workers
from jrf.hookspecs import SurveyingRule


def fuse_as_one_chunk(rule: SurveyingRule, sources: Pixels, workers: Workers) -> Pixels:
    """`jrf.FusionRule.fuse`, by way of the rule's survey. The scene's depth is 0."""
    scene = _Whole(sources, sources.shape[1:])
    return rule.survey(scene, workers)(sources, tuple(slice(0, n) for n in scene.shape), workers)


@dataclass(frozen=True)
class _Whole:
    """Nothing is copied: the sample and the coarse level are the sources themselves."""

    coarse: Pixels
    shape: Shape
    depth: ClassVar[int] = 0
    margin: ClassVar[int] = 0

    def sample(self, workers: Workers, *, filled: bool = True) -> Pixels:
        return self.gather(lambda sources: sources, workers) if filled else self.coarse

    def gather(self, look: Callable[[Pixels], Pixels], workers: Workers) -> Pixels:
        self.fill(self.coarse, (), workers)
        return look(self.coarse)

    def fill(self, sources: Pixels, box: Box, workers: Workers) -> None:
        for source in sources:
            filters.inpaint(source, workers)

    def cut(self, coarse: Pixels, box: Box) -> Pixels:
        return coarse
