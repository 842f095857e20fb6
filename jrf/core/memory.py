"""The memory that a job may use."""

import math
import os
import re
from dataclasses import dataclass
from typing import Self

from jrf.core.arrays import Shape
from jrf.core.lazy import grown
from jrf.core.limits import MOST_PIXELS
from jrf.core.settings import CHUNKING
from jrf.errors import InputError

Memory = int | str | None
LEAST_MEMORY = 1 << 22


@dataclass(frozen=True)
class Budget:
    """A limit on the bytes that a job's pixels take."""

    limit: int

    @classmethod
    def of(cls, memory: Memory) -> Self:
        """From bytes, or a text such as "2GiB" or "500M". By default, half of the machine's."""
        if memory is None:
            if not hasattr(os, "sysconf"):
                return cls(2**33)
            return cls(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)
        parts = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(memory).lower())
        if parts:
            number, prefix, binary = parts.groups()
            limit = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
        if not parts or limit < LEAST_MEMORY:
            raise InputError(f"max_memory is {memory!r}. Give 4MiB or more, as in 500MB or 2GiB.")
        return cls(int(limit))

    def count(self, bytes_each: float) -> int:
        """How many things of this size fit."""
        return int(self.limit / bytes_each)

    @property
    def pixels(self) -> int:
        """How many values of input a job in memory may have."""
        return self.count(CHUNKING.value_bytes)

    def holds(self, shape: Shape, values_each: float) -> bool:
        """Whether an image can be made whole, if each pixel needs this many values of input."""
        size = math.prod(shape)
        return size <= MOST_PIXELS and size * values_each <= self.pixels

    def plan(self, shape: Shape, values_each: float, unit: Shape, margin: int = 0) -> Shape:
        """The chunk in which to make an image, if each pixel needs this many values of input.

        It is a multiple of `unit`, and fits with a margin around it.
        """
        most = min(CHUNKING.chunk_share * self.pixels / values_each, CHUNKING.largest_chunk)
        sides, tile = grown(unit, shape, most, margin), CHUNKING.tile
        pairs = zip(sides, shape, strict=True)
        return tuple(side // tile * tile if 2 * tile < side < n else side for side, n in pairs)
