"""A long list of which only a few items are in memory at a time."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeVar

Item = TypeVar("Item")


class Recent(Sequence[Item]):
    """Items are made when they are asked for, and the last `room` of them are kept."""

    def __init__(self, make: Callable[[int], Item], count: int, room: int) -> None:
        self._made, self._count = lru_cache(room)(make), count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Item:  # type: ignore[override]
        return self._made(range(self._count)[index])

    def forget(self) -> None:
        self._made.cache_clear()
