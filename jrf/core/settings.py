"""How work is cut up. These change the time and the memory that a job takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Chunking:
    """``benchmarks/scale.py`` and ``kernels.py`` move with these."""

    value_bytes: int = 20  # that a job in memory needs, for each value of its inputs
    allowance: int = 32 << 20  # bytes that a job may need beyond its limit
    image_bytes: int = 30_000  # for each image of a group: its ties, transform and descriptions
    held_share: float = 0.4  # of the memory, for the frames or tiles that were last used
    chunk_share: float = 0.4  # of the memory; the rest is for overviews, caches and outputs
    largest_chunk: int = 1 << 23  # pixels; a larger one gains nothing
    least_read: int = 1 << 18  # values; reading fewer at once costs more in calls than in bytes
    read_at_once: int = 1 << 18  # values; a smaller file is not worth opening twice
    tile: int = 512  # pixels: the side of the tiles in a file that is written
    least_part: int = 1 << 17  # pixels; a smaller share takes less time than waking a thread
    parts_per_thread: int = 4  # so that a slow thread does not hold up the rest
    cached: int = 1 << 15  # pixels whose temporary arrays stay in the processor's cache
    pulse: float = 0.05  # seconds between calls of `progress`, which is when a run can be cancelled


CHUNKING = Chunking()


@dataclass(frozen=True)
class Values:
    """How an image's values are judged. ``tests/core/test_values.py`` has the kinds of image."""

    sample: int = 1 << 13  # pixels that are looked at in one go
    enough: int = 1500  # changes between neighbours that settle the shares below to 0.02
    most_changes: float = 0.6  # of the pixels in labels; noise and texture change at most
    most_ramps: float = 0.3  # of the variation in labels; a blurred edge is a ramp
    most_ranks: int = 16  # labels that may lie each beside the next in number, as tissues do
    most_classes: int = 64  # a palette with more colours in use may be a photograph's
    least_air: float = 0.005  # of a CT's pixels
    most_gain: float = 0.01  # of the total count, that cutting a spline off at 0 may add
    fewest_counts: float = 8  # in a lit pixel; rounding loses a good part of fewer


VALUES = Values()
