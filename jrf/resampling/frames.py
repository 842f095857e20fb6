"""A movie whose frames are each moved along a route of their own."""

from collections.abc import Sequence

from jrf.core.image import Image
from jrf.core.memory import Budget, Memory
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.io import inputs
from jrf.io.bands import joined, split
from jrf.io.inputs import ImageLike
from jrf.resampling.resample import Interpolation, settled, unseen
from jrf.resampling.route import Route


def move_frames(
    movie: ImageLike,
    routes: Sequence[Route | None],
    interpolation: Interpolation,
    threads: int | None,
    max_memory: Memory,
) -> Image:
    """All frames get the interpolation that suits the movie. One with no route is missing."""
    budget = Budget.of(max_memory)
    whole, interpolation = settled(inputs.as_image(movie, "image", budget.pixels), interpolation)
    with inputs.naming(whole.name or "image"):
        frames = split(whole)
        if len(frames) != len(routes):
            raise InputError(f"It has {len(frames)} frames, but {len(routes)} were registered.")
        pairs, some = zip(routes, frames, strict=True), next(filter(None, routes))
        fitted = [(route or some).for_image(frame) for route, frame in pairs]
    with Workers(threads) as workers:

        def move(index: int) -> Image:
            moved = fitted[index].move(frames[index], interpolation, workers, budget, len(frames))
            return moved if routes[index] else unseen(moved)

        return joined(workers.map(move, range(len(frames))))
