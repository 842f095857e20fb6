"""The stitching's tuned numbers, for 2-D and 3-D. Log odds are those of `jrf.Match`."""

from dataclasses import dataclass

from jrf.core.arrays import Shape


@dataclass(frozen=True)
class Stitching:
    """``benchmarks/mosaic.py`` moves with these."""

    shifts: int = 700  # that one search compares; a wider range is searched on smaller images
    grain: float = 7  # the samples of band-passed noise that count as one
    radius: int = 3  # pixels of the correlation surface that are interpolated
    block: Shape = (512, 1024)  # pixels that are blended at once, within the cache
    thinnest: int = 7  # pixels of overlap that still give a peak
    most_peaks: int = 4  # for a seam, so that a repeating sample keeps its true one
    least_error: float = 0.01  # pixels; interpolation leaves that much
    fair: float = 5.0  # log odds of a peak that counts as evidence
    sure: float = 15  # log odds beyond which more says nothing
    least_odds: float = 1.0  # log odds that join two components
    agreement: float = 3.0  # pixels within which two seams vote for one offset
    most_voters: int = 12  # seams; a vote costs the square of their number
    jitter_dof: float = 6  # of the Student-t distribution of the stage's errors
    largest_overlap: float = 0.7  # of a tile, where the overlap has to be found
    # To find the axes' directions: how many seams, searched how widely, until no doubt is left.
    probes: tuple[tuple[int, int], ...] = ((2, 1), (6, 1), (24, 2))
    largest_rotation: float = 0.1  # radians between neighbours
    reliability: tuple[float, ...] = (0.9, 0.3, 0.3)  # of residuals, loop closure and agreement
    even: float = 1.5  # pixels of misfit at which good and bad are as likely, for tiles of 512
    # A lone tile may make the mosaic so many times as large, or up to so many pixels.
    largest_gap: tuple[float, int] = (4, 1 << 24)
    tile_share: float = 0.3  # of the memory; the mosaic and its mask may have twice that


@dataclass(frozen=True)
class FlatField:
    """The estimate of shading. The tests of gains and flat fields move with these."""

    blocks: tuple[int, int] = (4, 16)  # whose means are compared: across an overlap, and along it
    most_blocks: int = 1 << 14  # in a scan; more would take memory, and add nothing
    gain_spreads: tuple[float, float] = (0.01, 0.3)  # in log units: the least, and the first guess
    # In log units, by degree. Overlaps cannot see a pattern that repeats with the grid, so high
    # powers are held near zero.
    power_spreads: tuple[float, ...] = (0.3, 0.3, 0.02, 0.02)
    largest_ratio: float = 4  # between two tiles' values of one place; more is a dropped frame
    cells: int = 24  # along each side of a tile, for the pattern that all tiles share
    n_tiles: tuple[int, int] = (8, 128)  # whose median shows that pattern: at least, and at most
    least_agreement: float = 0.35  # correlation between the patterns of a scan's halves


STITCHING = {2: Stitching(), 3: Stitching(2500, 18, 2, (64, 256, 256))}
FLAT_FIELD = FlatField()
