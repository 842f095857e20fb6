"""Threads for kernels that release the GIL."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from numbers import Integral
from typing import Any, Self, TypeVar

from jrf.core.settings import CHUNKING
from jrf.errors import InputError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

Progress = Callable[[str, float], None]


class Workers:
    """The threads of one run. No pool outlives its ``with`` block, so a fork inherits none.

    Outside a ``with`` block, all work runs on the caller's thread.

    Parameters
    ----------
    threads : int, optional
        How many to use, the caller's included. By default, one for each usable core.
    progress : callable, optional
        Called with what `report` is told, and again every so often while work is shared out. It is
        called only on the thread that made this, and may raise to cancel the run.

    Attributes
    ----------
    count : int
        The number of threads.

    Examples
    --------
    >>> with Workers(2) as workers:
    ...     workers.map(len, ["a", "bcd", "ef"])
    [1, 3, 2]
    """

    def __init__(self, threads: int | None = None, progress: Progress | None = None) -> None:
        if threads is None:
            affinity = getattr(os, "sched_getaffinity", None)
            threads = len(affinity(0)) if affinity else os.cpu_count() or 1
        if not isinstance(threads, Integral) or threads < 1:
            raise InputError(f"threads is {threads!r}. Give a whole number from 1 up, or None.")
        self.count: int = int(threads)
        self._pool: ThreadPoolExecutor | None = None
        self._progress: Progress | None = progress
        self._owner: int = threading.get_ident()
        self._state: tuple[str, float] = ("Starting", 0.0)
        self._due: float = 0.0

    def __enter__(self) -> Self:
        if self.count > 1:
            self._pool = ThreadPoolExecutor(self.count - 1, "jrf")
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._pool = None

    def report(self, stage: str, done: float) -> None:
        """Tell `progress` what is being done. On another thread than the owner's, do nothing.

        Parameters
        ----------
        stage : str
            The name of the stage.
        done : float
            The share of the run that is behind, from 0 to 1.
        """
        if self._progress and threading.get_ident() == self._owner:
            self._state, self._due = (stage, done), time.monotonic() + CHUNKING.pulse
            self._progress(stage, done)

    def map(self, function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        """Call a function on each item. The caller works too, so calls may be nested.

        Parameters
        ----------
        function : callable
            It takes one item. Calls overlap only while it releases the GIL.
        items : iterable
            All are listed before the first call.

        Returns
        -------
        outcomes : list
            In the items' order. An exception from any call is raised here.
        """
        queue = list(enumerate(items))[::-1]
        if self._progress:
            function = partial(self._pulsing, function)
        if self._pool is None or len(queue) < 2:
            return [function(item) for _, item in reversed(queue)]
        outcomes: list[Any] = [None] * len(queue)

        def drain() -> None:
            while True:
                try:
                    index, item = queue.pop()
                except IndexError:
                    return
                outcomes[index] = function(item)

        helpers = [self._pool.submit(drain) for _ in range(min(self.count, len(queue)) - 1)]
        try:
            drain()
        finally:
            queue.clear()
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()
        return outcomes

    def share(self, kernel: Callable[..., object], *arguments: object, size: int) -> None:
        """Split one job among the threads.

        Parameters
        ----------
        kernel : callable
            ``kernel(*arguments, part, parts)`` is called for each `part` below `parts`, and does
            that part of the job in place. Its result must not depend on `parts`.
        *arguments
            The same for every call.
        size : int
            The job's size in pixels. A small job is not split.

        Examples
        --------
        >>> def square(values, part, parts):
        ...     values[part::parts] = [value**2 for value in values[part::parts]]
        >>> values = [1, 2, 3]
        >>> Workers(1).share(square, values, size=3)
        >>> values
        [1, 4, 9]
        """
        parts = min(self.count * CHUNKING.parts_per_thread, size // CHUNKING.least_part)
        if parts < 2 or not (self._pool or self._progress):
            kernel(*arguments, 0, 1)
        else:
            self.map(lambda part: kernel(*arguments, part, parts), range(parts))

    def _pulsing(self, function: Callable[[Item], Outcome], item: Item) -> Outcome:
        if time.monotonic() > self._due:
            self.report(*self._state)
        return function(item)


SERIAL = Workers(1)
