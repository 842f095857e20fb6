"""The tuned numbers that all fusion rules share, for 2-D and 3-D, and those of sharpening."""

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
    outliers: tuple[float, float] = (2, 5)  # a window's sigma, and the mean gaps that make one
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
    noise_patch: Shape = (96, 96)  # pixels, in the sample that EM learns each sensor's noise from
    n_noise_patches: int = 8


FUSION = {
    2: Fusion(),
    3: Fusion(window=3, margin=48, unit=32, patch=(16, 64, 64), noise_patch=(16, 32, 32)),
}


@dataclass(frozen=True)
class Sharpening:
    """The sharpening table of ``benchmarks/recovery.py`` moves with these. Lengths are coarse."""

    patch: int = 48  # pixels along each axis, in the sample that is fitted to
    n_patches: int = 8
    blurs: tuple[float, float, float] = (0.2, 0.45, 1.5)  # sigma: the least, the first, the most
    step: float = 0.04  # of the search for the blur and the shift
    iterations: int = 8
    trusted: tuple[float, float] = (
        0.45,
        0.7,
    )  # explained shares, over which the fitted blur counts
    detail: float = 0.4  # sigma of what is taken away to leave the detail
    most_colours: int = 8  # bands on which beta depends
    # A pixel's weight falls with the detail round it, once that is past this share of its mean.
    calm: float = 0.3
    ridge: float = 0.02
    window: float = 0.8  # sigma of the local fit
    prior: float = 0.15  # the weight of the whole sample in a window
    local: float = 0.6  # the share of the local fit that is applied


SHARPENING = Sharpening()
