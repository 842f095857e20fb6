"""The tuned numbers that all fusion rules share, for 2-D and 3-D."""

from dataclasses import dataclass

from jrf.core.arrays import Shape


@dataclass(frozen=True)
class Fusion:
    """``benchmarks/fusion.py`` moves with the first five, and ``scale.py`` with the rest."""

    window: int = 5  # pixels: the side within which a sensor's gain and offset are constant
    # As `bands.ranks_of` explains, the first source's lead in energy grows from one value of
    # `priority` to the other as the share of reversed structure goes through `conflict`.
    conflict: tuple[float, float] = (0.12, 0.17)
    priority: tuple[float, float] = (2, 150)
    rank_pixels: int = 1 << 16  # that are enough to measure that share
    batch: int = 12_000  # samples of the papers' EM that fit the cache
    coarse_share: float = 0.04  # of the memory, for each coarse copy of a scene's sources
    margin: int = 96  # pixels around a chunk, or 6 of the coarse level's if that is more
    unit: int = 128  # pixels; a chunk's side is a multiple of it
    chunk_bytes: int = 16  # for each source's pixel in a chunk
    # Where no chunk of all sources fits, a few are fused whole at a time, and then their fusions.
    turn_bytes: int = 28  # for each of their pixels, with the fusions that wait
    fewest_in_turn: int = 3
    patch: Shape = (256, 256)  # pixels, in a scene's sample for its noise
    n_patches: int = 16


FUSION = {2: Fusion(), 3: Fusion(window=3, margin=48, unit=32, patch=(16, 64, 64))}
