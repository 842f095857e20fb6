"""Running jobs on Dask. Its scheduler gives the work of a lost worker to the others."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from jrf.errors import InputError, missing_extra

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")

PATIENCE = 30  # seconds, for a scheduler or a first worker


@contextmanager
def connected(scheduler: "str | Client | None", workers: int) -> Iterator["Client"]:
    """A client of a cluster. Without one, this many local processes are started."""
    try:
        from distributed import Client, LocalCluster
    except ModuleNotFoundError as error:
        raise missing_extra("A batch", error, "scale") from error
    with ExitStack() as stack:
        if scheduler is None:
            # Whoever can reach a scheduler can run code on it, so it takes only our own key.
            scheduler = stack.enter_context(
                LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    memory_limit=0,
                    security=True,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    silence_logs=logging.CRITICAL,
                )
            )
        try:
            client = scheduler
            if not isinstance(client, Client):
                client = stack.enter_context(
                    Client(scheduler, timeout=PATIENCE, set_as_default=False)
                )
            client.wait_for_workers(1, PATIENCE)
        except (OSError, ValueError) as error:
            raise InputError(f"The scheduler {scheduler} cannot be used. {error}") from error
        yield client


def each(
    client: "Client", function: Callable[[Item], Any], items: Sequence[Item]
) -> Iterator[tuple[Item, Any]]:
    """The items with their outcomes, as they finish. One that kills its workers gives None."""
    from distributed import KilledWorker, as_completed

    futures = dict(zip(client.map(function, items, pure=False), items, strict=True))
    suspects = []
    try:
        for future in as_completed(futures, loop=client.loop):
            try:
                yield futures[future], future.result()
            except KilledWorker:
                suspects.append(futures[future])
    finally:
        client.cancel(list(futures))
    for item in suspects:  # which may only have been waiting beside the one that did it
        yield from each(client, function, [item]) if len(items) > 1 else [(item, None)]
