"""The memory that a job may use."""

import os
import re
from dataclasses import dataclass
from typing import Self

from jrf.core.arrays import Shape
from jrf.core.lazy import LARGEST_CHUNK, TILE, grown
from jrf.errors import InputError

Memory = int | str | None
BYTES_PER_PIXEL = 20  # that a job in memory needs, for each value of its inputs
CHUNK_SHARE = 0.4  # of the limit; the rest is for overviews, caches and outputs
LEAST_MEMORY = 1 << 22


@dataclass(frozen=True)
class Budget:
    """A limit on the bytes that a job's pixels take."""

    limit: int

    @classmethod
    def of(cls, memory: Memory) -> Self:
        """From bytes, or a text such as "2GiB" or "500M". By default, half of the machine's."""
        if memory is None:
            sysconf = getattr(os, "sysconf", None)
            return cls(
                sysconf("SC_PHYS_PAGES") * sysconf("SC_PAGE_SIZE") // 2 if sysconf else 2**33
            )
        parts = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(memory).lower())
        if parts:
            number, prefix, binary = parts.groups()
            limit = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
        if not parts or limit < LEAST_MEMORY:
            raise InputError(f"max_memory is {memory!r}. Give 4MiB or more, as in 500MB or 2GiB.")
        return cls(int(limit))

    @property
    def pixels(self) -> int:
        """How many values of input a job in memory may have."""
        return self.limit // BYTES_PER_PIXEL

    def chunk(self, shape: Shape, cost: float, unit: Shape, margin: int = 0) -> Shape:
        """Whole `unit`s, which with a margin fit if each pixel costs as much as `cost` of input."""
        sides = grown(unit, shape, min(CHUNK_SHARE * self.pixels / cost, LARGEST_CHUNK), margin)
        pairs = zip(sides, shape, strict=True)
        return tuple(side // TILE * TILE if 2 * TILE < side < n else side for side, n in pairs)
