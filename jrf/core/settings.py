"""How work is cut up. These change the time and the memory that a job takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Chunking:
    """``benchmarks/scale.py`` and ``kernels.py`` move with these."""

    value_bytes: int = 20  # that a job in memory needs, for each value of its inputs
    chunk_share: float = 0.4  # of the memory; the rest is for overviews, caches and outputs
    largest_chunk: int = 1 << 23  # pixels; a larger one gains nothing
    least_read: int = 1 << 18  # values; reading fewer at once costs more in calls than in bytes
    tile: int = 512  # pixels: the side of the tiles in a file that is written
    least_part: int = 1 << 17  # pixels; a smaller share takes less time than waking a thread
    parts_per_thread: int = 4  # so that a slow thread does not hold up the rest
    cached: int = 1 << 15  # pixels whose temporary arrays stay in the processor's cache
    pulse: float = 0.05  # seconds between calls of `progress`, which is when a run can be cancelled


CHUNKING = Chunking()
