"""Repeated shots of one scene, whose noise the default rule averages away."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jrf import Workers, filters
from jrf.core.arrays import Floats, Pixels

from .denoise import blocks_of


@dataclass(frozen=True)
class Repetition:
    """The repeats in ``benchmarks/recovery.py`` move with these."""

    n_blocks: int = 64  # of 16 x 16 pixels, in which two sources are compared
    # Of their difference's variance, so much may be left in means of 4 x 4. White noise has 1/16.
    white: float = 0.25
    shared: float = 0.3  # the most that those means may differ, over how much they vary
    dof: float = 3
    # A shot keeps its own values as its local mean square from the others, in variances of its
    # noise, goes through this range: there something has moved, or one shot is sharper.
    own: tuple[float, float] = (2.2, 3.4)
    window: float = 1.5  # sigma of that mean, in pixels


REPETITION = Repetition()


@dataclass(frozen=True)
class Repeats:
    """The sources that differ from the first by noise alone, once a gain and offset are applied."""

    members: list[int]
    gains: Floats
    offsets: Floats
    noise: float

    @classmethod
    def fit(cls, sources: Pixels) -> Self:
        """From the sources, or a sample of them."""
        blocks = np.array([blocks_of(source, 16, REPETITION.n_blocks) for source in sources])
        found = [(0, 1.0, 0.0, 0.0)]
        for index in range(1, len(sources)):
            pair = blocks[[0, index]][:, np.isfinite(blocks[[0, index]]).all((0, 2, 3))]
            if pair.shape[1] and (alike := _alike(pair)):
                found.append((index, *alike))
        members, gains, offsets, noises = np.transpose(found)
        return cls(
            members.astype(int).tolist(), gains, offsets, noises.sum() / max(len(found) - 1, 1)
        )

    def merge(self, sources: Pixels, workers: Workers) -> None:
        """In place, each moves to the robust mean of them all, but for what it alone shows."""
        if len(self.members) < 2:
            return
        gains, offsets = (
            x.astype("f4").reshape(-1, *[1] * (sources.ndim - 1))
            for x in (self.gains, self.offsets)
        )
        shots = sources[self.members] * gains + offsets
        mean, variance = np.median(shots, 0), np.float32(self.noise**2)
        for _ in range(2):
            weights = 1 / (np.float32(REPETITION.dof) * variance + np.square(shots - mean))
            mean = (weights * shots).sum(0) / weights.sum(0)
        low, high = REPETITION.own
        for index, gap, gain in zip(self.members, shots - mean, gains, strict=True):
            squares = np.minimum(gap * gap / variance, 2 * high)
            shared = (high - filters.smooth(squares, REPETITION.window, workers)) / (high - low)
            sources[index] -= shared.clip(0, 1) * gap / gain


def _alike(pair: Pixels) -> tuple[float, float, float] | None:
    """The second's gain and offset, and the noise of each, if blocks (2, n, 16, 16) are repeats."""
    first, second = _means(pair)
    if np.var(first - second) >= min(first.var(), second.var()):
        return None
    gain = first.std() / second.std()
    offset = first.mean() - gain * second.mean()
    gaps = pair[0] - gain * pair[1] - offset
    spread = 1.48 * np.median(np.abs(gaps))
    gaps = gaps.clip(-3 * spread, 3 * spread)
    # A sharper shot has more detail, so that the difference goes with the sum.
    steps, sums = np.diff(gaps), np.diff(pair[0] + gain * pair[1])
    sharper = abs(np.mean(np.sign(steps) * np.sign(sums))) > 0.2
    coarse = np.mean(np.square(_means(gaps)))
    if sharper or not coarse < min(REPETITION.white * gaps.var(), REPETITION.shared * first.var()):
        return None
    return float(gain), float(offset), float(gaps.std() / 2**0.5)


def _means(blocks: Pixels) -> Pixels:
    means: Pixels = blocks.reshape(*blocks.shape[:-2], 4, 4, 4, 4).mean((-3, -1))
    return means
