"""The resampler's tuned numbers, for 2-D and 3-D."""

from dataclasses import dataclass

from jrf.core.arrays import Shape


@dataclass(frozen=True)
class Resampling:
    """``benchmarks/resampling.py`` and ``scale.py`` move with these."""

    unit: Shape = (512, 512)  # pixels; a chunk is a multiple of it
    patch: Shape = (128, 128)  # pixels, in a lazy image's sample for its noise
    n_patches: int = 32
    overview: int = 1 << 21  # pixels, at most, of a lazy image's small copy
    shortest_halved: int = 40  # pixels; an overview keeps a shorter axis, for the pyramid to halve
    alignment: int = 16  # pixels, of a part's corner, so that its holes are filled as in the whole
    # A map without a matrix is asked only at a lattice of points.
    tolerance: float = 0.01  # pixels by which the interpolated map may miss
    widest: int = 4  # the points are at most 2 to this power apart
    n_probes: int = 256  # places where the miss is measured


RESAMPLING = {2: Resampling(), 3: Resampling((16, 128, 128), (4, 64, 64))}
