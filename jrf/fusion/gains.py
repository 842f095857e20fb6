"""Beta for sharpening: how each band's detail follows that of the guides, on the coarse grid."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jrf import filters
from jrf.core.arrays import Flags, Pixels
from jrf.fusion.settings import SHARPENING


def details_of(stack: Pixels, sigma: float = SHARPENING.detail) -> Pixels:
    return np.array([plane - filters.smooth(plane, sigma) for plane in stack])


@dataclass(frozen=True)
class Gains:
    """Beta for standardised guides, as a linear function of the colours."""

    centres: Pixels  # of the bands and then the guides, and likewise
    spreads: Pixels
    energy: float = 1.0  # the mean of the guides' squared detail
    gram: Pixels | None = None  # the weighted mean of its products
    table: Pixels | None = None  # (n_bands, n_guides, n_colours)

    def terms(self, bands: Pixels, seen: Pixels) -> tuple[Pixels, Pixels, Pixels]:
        """The guides' detail, its energy, and the colours, of which the first is 1."""
        axes = (slice(None), *[None] * (bands.ndim - 1))
        scores = np.concatenate([bands, seen]) - self.centres[axes]
        scores /= self.spreads[axes]
        details, step = (
            details_of(scores[len(bands) :]),
            math.ceil(len(bands) / SHARPENING.most_colours),
        )
        chosen = [scores[: len(bands) : step], *([scores[len(bands) :]] if len(seen) > 1 else [])]
        colours = np.concatenate([np.ones_like(bands[:1]), *(np.tanh(x / 2) for x in chosen)])
        return details, filters.smooth(np.square(details).sum(0), 0.7), colours

    def weights(self, energy: Pixels) -> Pixels:
        return np.asarray(
            1 / np.sqrt(energy / np.float32(self.energy) + np.float32(SHARPENING.calm))
        )

    @classmethod
    def fitted(cls, views: Sequence[tuple[Pixels, Pixels, Flags]]) -> Self:
        """From the bands, the guides as they are seen, and the usable pixels of each view."""
        values = np.hstack([np.concatenate([bands, seen])[:, ok] for bands, seen, ok in views])
        spreads = values.std(1)
        found = cls(values.mean(1), np.where(spreads > 0, spreads, np.float32(1)))
        each = [
            [x[..., ok] for x in (*found.terms(bands, seen), details_of(bands))]
            for bands, seen, ok in views
        ]
        details, energy, colours, wanted = (np.concatenate(x, -1) for x in zip(*each, strict=True))
        found = replace(found, energy=float(energy.mean()) + 1e-12)
        weights, design = (
            found.weights(energy),
            (details[:, None] * colours).reshape(-1, len(energy)),
        )
        weighted = design * weights
        gram = (weighted @ design.T).astype(float)
        ridge = SHARPENING.ridge * (gram.diagonal() + gram[0, 0]) + 1e-9 * len(energy)
        table = np.linalg.solve(gram + np.diag(ridge), weighted @ wanted.T).T.astype(np.float32)
        own = gram[:: len(colours), :: len(colours)].astype(np.float32) / len(energy)
        return replace(found, gram=own, table=table.reshape(len(wanted), len(details), -1))

    def over(self, bands: Pixels, seen: Pixels, usable: Flags) -> Callable[[int], Pixels]:
        """What gives a band's beta (n_guides, *coarse), for the guides in their own units."""
        details, energy, colours = self.terms(bands, seen)
        weighted, count = details * (self.weights(energy) * usable), len(details)
        gram, table = self.gram, self.table
        assert gram is not None
        assert table is not None
        local = [[filters.smooth(a * b, SHARPENING.window) for b in details] for a in weighted]
        matrices = np.array(local) + (SHARPENING.prior * gram).reshape(
            count, count, *[1] * usable.ndim
        )
        ridge = SHARPENING.ridge * np.trace(matrices) + np.float32(1e-12)
        for row in range(count):
            matrices[row, row] += ridge
        inverses, axes = _inverted(matrices), (slice(None), *[None] * usable.ndim)

        def beta(band: int) -> Pixels:
            found = np.tensordot(table[band], colours, 1)
            rest = details_of(bands[band : band + 1])[0] - (found * details).sum(0)
            pulls = np.array([filters.smooth(x * rest, SHARPENING.window) for x in weighted])
            found += np.float32(SHARPENING.local) * (inverses * pulls).sum(1)
            return np.asarray(found / self.spreads[len(bands) :][axes])

        return beta


def _inverted(matrices: Pixels) -> Pixels:
    """Positive definite ones (k, k, *shape), in place, by Gauss-Jordan."""
    for k, row in enumerate(matrices):
        pivot = 1 / row[k]
        row[k] = 1
        row *= pivot
        for other in (each for index, each in enumerate(matrices) if index != k):
            factor = other[k].copy()
            other[k] = 0
            other -= factor * row
    return matrices
