"""One contrast for a group: each image's values are mapped onto those of a leading image.

It is the regression of the correlation ratio. It must come before any smoothing, with which a
map that rises and falls does not commute.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jrf.core.arrays import Floats, Pixels


@dataclass(frozen=True)
class Mapping:
    """The unlike contrasts of ``benchmarks/anatomy.py`` move with these."""

    samples: int = 30_000
    bins: int = 24
    # A table is used if it leaves less than this share of what a rising line leaves unexplained,
    # or if the line explains less than this share of what the table does.
    worthwhile: float = 0.7
    entries: int = 1024


MAPPING = Mapping()


def tables_for(images: Sequence[Pixels]) -> list[Pixels | None]:
    """For aligned images from 0 to 1. One that is already like the lead needs none."""
    samples = [x.ravel()[:: x.size // MAPPING.samples + 1].clip(0, 1) for x in images]
    # The lead is the first image or the one least like it: whichever the other predicts better.
    first, odd = samples[0], min(samples, key=lambda x: _correlation(x, samples[0]))
    lead = odd if _regression(first, odd)[1] < _regression(odd, first)[1] else first
    places, tables = np.linspace(0, MAPPING.bins, MAPPING.entries + 1), list[Pixels | None]()
    for sample in samples:
        means, left = _regression(sample, lead)
        by_line = max(_correlation(sample, lead), 0) ** 2
        helps = (
            left < MAPPING.worthwhile * (1 - by_line) or MAPPING.worthwhile * (1 - left) > by_line
        )
        tables.append(np.interp(places, range(len(means)), means).astype("f4") if helps else None)
    return tables


def mapped(image: Pixels, table: Pixels | None) -> Pixels:
    if table is None:
        return image
    entries = np.nan_to_num(image * MAPPING.entries).astype(np.intp)
    return np.where(np.isnan(image), image, table.take(entries, mode="clip"))


def _correlation(first: Pixels, second: Pixels) -> float:
    return float(np.mean((first - first.mean()) * second) / (first.std() * second.std() + 1e-12))


def _regression(given: Pixels, wanted: Pixels) -> tuple[Floats, float]:
    """The mean of `wanted` in each bin of `given`, and the share of its variance that is left."""
    bins = np.rint(given * MAPPING.bins).astype(np.intp)
    counts, sums = (np.bincount(bins, x, MAPPING.bins + 1) for x in (None, wanted))
    seen = np.flatnonzero(counts > min(5, counts.max() - 1))
    means = np.interp(np.arange(len(counts)), seen, sums[seen] / counts[seen])
    return means, float(np.mean(np.square(wanted - means[bins])) / (wanted.var() + 1e-12))
