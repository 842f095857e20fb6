"""What an image's values show of their meaning, where nothing states it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from jrf.core.arrays import Array
from jrf.core.image import Image
from jrf.core.meaning import AIR
from jrf.core.settings import VALUES

GOLDEN = 0.6180339887  # its multiples spread evenly


@dataclass
class Survey:
    """Sums over runs of four pixels along an image's rows."""

    whole: bool = True  # whether all values are whole numbers
    signed: bool = False
    foreground: int = 0  # pixels that do not have the commonest value
    changes: int = 0  # of those, how many differ from their neighbour
    unit_steps: int = 0  # changes by 1
    span: float = 0.0  # from the lowest value to the highest
    variation: float = 0.0  # the sum of the steps between neighbours
    ramps: float = 0.0  # of that, the part in steps that go on in the same direction
    total: float = 0.0
    positive: int = 0
    undershoot: float = 0.0  # how far below 0 a cubic goes midway between pixels
    air: int = 0  # pixels near -1000
    bone: int = 0  # and near 1000, which are as many if the sign means nothing
    count: int = 0

    @classmethod
    def of(cls, image: Image) -> Self:
        """From as few rows as give enough changes. A lone lesion takes all of them."""
        found = cls()
        for rows in _rows(image):
            if (varied := rows[(rows != rows[:, :1]).any(1)]).size:
                found._add(varied)
            if found.changes >= VALUES.enough:
                break
        return found

    @property
    def are_labels(self) -> bool:
        """Labels are whole numbers in patches, with no ramps between the patches.

        A smooth image has patches too, but many, and each 1 above the last.
        """
        terraced = 3 * self.unit_steps > 2 * self.changes and self.span > VALUES.most_ranks
        patchy = self.changes <= VALUES.most_changes * self.foreground
        steep = self.ramps <= VALUES.most_ramps * self.variation
        return self.whole and self.changes > 0 and patchy and steep and not terraced

    @property
    def gain(self) -> float:
        """The share by which the total grows along one axis, if a cubic is cut off at 0."""
        return 0.0 if self.signed or not self.total else self.undershoot / self.total

    @property
    def fill(self) -> float:
        """Air for Hounsfield units, which have a peak there, and else 0."""
        return AIR if self.air > max(VALUES.least_air * self.count, 2 * self.bone) else 0

    def _add(self, rows: Array) -> None:
        values: Array = rows.astype(np.float64 if rows.dtype.itemsize > 2 else np.float32)
        values[~np.isfinite(values)] = 0
        steps = np.diff(values)
        sizes, before, after = np.abs(steps), steps[:, :-1], steps[:, 1:]
        still = values[:, 1:][sizes == 0]
        self.whole &= rows.dtype.kind != "f" or bool((values == values.round()).all())
        if self.whole:
            ground = np.partition(still, still.size // 2)[still.size // 2] if still.size else 0
            self.foreground += np.count_nonzero(still != ground) + sizes.size - still.size
            self.unit_steps += int(np.count_nonzero(sizes == 1))
            self.span = max(self.span, float(np.ptp(values)))
            self.variation += float(sizes.sum())
            self.ramps += float(np.maximum(sizes[:, :-1], sizes[:, 1:])[before * after > 0].sum())
        self.changes += sizes.size - still.size
        self.count += values.size
        if values.min() < 0:
            self.signed = True
            self.air += int(np.count_nonzero(np.abs(values + 1000) <= 100))
            self.bone += int(np.count_nonzero(np.abs(values - 1000) <= 100))
        else:
            middles = 9 * (values[:, 1:-2] + values[:, 2:-1]) - values[:, :-3] - values[:, 3:]
            self.undershoot -= float(np.minimum(middles, 0).sum()) / 16
            self.total += float(values.sum())
            self.positive += int(np.count_nonzero(values))


def _rows(image: Image) -> Iterator[Array]:
    """Of a few channels, a sample and then all, in sets that are each spread over a chunk."""
    boxes = list(image.chunks()) if image.is_lazy else [(slice(None),) * image.ndim]
    for index in np.argsort((np.arange(len(boxes)) - len(boxes) // 2) * GOLDEN % 1):
        part = image.cropped(boxes[index])
        channels, nodata = part.channels[:: math.ceil(part.n_channels / 3)], part.nodata
        leading, first = channels.shape[:-1], math.ceil(VALUES.sample / channels.shape[-1])
        places = (np.arange(first) + 0.5) * GOLDEN % 1 * math.prod(leading)
        count = math.ceil(channels.size / VALUES.sample / 16) | 1
        rest = (np.arange(n, math.prod(leading), count) for n in range(count))
        for chosen in chain([places.astype(int)], rest):
            rows = channels[np.unravel_index(chosen, leading)]
            with np.errstate(over="ignore"):
                rows = rows if nodata is None else np.where(rows == nodata, 0, rows)
            yield rows
