"""She et al.'s choice among mosaics, by how alike each is to the others."""

from collections.abc import Callable, Mapping
from itertools import combinations

import numpy as np

from jrf.core.arrays import Pixels
from jrf.evidence import Mass, combine

FRAME = ("A", "B")  # "generally similar", and "similar"
INTERVALS = {("A",): (0.92, 0.96), ("B",): (0.96, 1.0), FRAME: (0.94, 0.98)}
SUPPORT = 5
BLOCK = 8


def mssim(first: Pixels, second: Pixels) -> float:
    """Eq. 1, over the blocks that both images cover. Values are from 0 to 255."""
    whole = tuple(slice(n - n % BLOCK) for n in first.shape)
    split = [part for n in first.shape for part in (n // BLOCK, BLOCK)]
    a, b = first[whole].reshape(split), second[whole].reshape(split)
    within = tuple(range(1, len(split), 2))
    mean_a, mean_b = a.mean(within), b.mean(within)
    level, spread = mean_a**2 + mean_b**2 + 2.55**2, a.var(within) + b.var(within) + 7.65**2
    index = (1 - (mean_a - mean_b) ** 2 / level) * (1 - (a - b).var(within) / spread)
    known = index[np.isfinite(index)]
    return float(known.mean()) if known.size else 0.0


def memberships(similarity: float) -> tuple[float, float]:
    """Eq. 3: triangles about 0.94 and 0.96."""
    a, b = (max(0.0, 1 - abs(similarity - peak) / 0.04) for peak in (0.94, 0.96))
    return a, b


def triangular(similarity: float) -> Mass:
    """The larger membership goes to its label, the smaller to both, and the rest to neither."""
    a, b = memberships(similarity)
    total = max(1.0, a + b)
    masses = {("A" if a > b else "B",): max(a, b) / total, FRAME: min(a, b) / total}
    return Mass({**masses, (): max(0.0, 1 - a - b)}, frame=FRAME)


def interval(similarity: float) -> Mass:
    """Masses that fall with the distance to each set's interval."""
    low, high = np.array(list(INTERVALS.values())).T
    distances = np.sqrt((similarity - (low + high) / 2) ** 2 + (high - low) ** 2 / 12)
    support = np.exp(-SUPPORT * distances)
    return Mass(dict(zip(INTERVALS, support / support.sum(), strict=True)), frame=FRAME)


def beliefs(
    similarities: Mapping[tuple[int, int], float], assign: Callable[[float], Mass]
) -> list[Mass]:
    """For each mosaic, the combined evidence of the pairs that it is in."""
    count = 1 + max(map(max, similarities))
    return [
        combine(*(assign(value) for pair, value in similarities.items() if index in pair))
        for index in range(count)
    ]


def compare(mosaics: list[Pixels]) -> dict[tuple[int, int], float]:
    return {(a, b): mssim(mosaics[a], mosaics[b]) for a, b in combinations(range(len(mosaics)), 2)}
