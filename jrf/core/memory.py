"""The memory that a job may use."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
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
        """From bytes, or a text such as "2GiB" or "500M". By default, half of all."""
        if memory is None:
            return cls(available() // 2)
        parts = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(memory).lower())
        if parts:
            number, prefix, binary = parts.groups()
            limit = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
        if not parts or limit < LEAST_MEMORY:
            raise InputError(f"max_memory is {memory!r}. Give 4MiB or more, as in 500MB or 2GiB.")
        return cls(int(limit))

    def require(self, size: float, job: str, remedy: str = "") -> None:
        """Refuse a job that needs more bytes than the limit and the allowance beside it."""
        if size > self.limit + CHUNKING.allowance:
            raise InputError(
                f"{job} needs about {math.ceil(size / 2**20)}MiB, but max_memory is "
                f"{self.limit / 2**20:.0f}MiB. Allow that much{remedy and f', or {remedy}'}."
            )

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


@cache
def available(root: Path = Path("/")) -> int:
    """The machine's memory in bytes; or a container's or a cluster job's limit, if it is less."""
    limits = [2**34]
    if hasattr(os, "sysconf"):
        limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
            for each in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # "max" is no limit
                    limits.append(
                        int((root / "sys/fs/cgroup" / controllers / each / name).read_text())
                    )
    return min(limits)
