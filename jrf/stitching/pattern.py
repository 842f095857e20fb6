"""The part of the flat field that overlaps cannot see: what most tiles show in the same place."""

import numpy as np

from jrf import filters, geometry
from jrf.arrays import Floats, Pixels
from jrf.geometry import MatrixMap
from jrf.resampling.resample import sample
from jrf.stitching.scan import Scan
from jrf.stitching.shading import Shading, block_means
from jrf.threads import SERIAL, Workers

CELLS = 24  # along each side of a tile
FEWEST_TILES, MOST_TILES = 8, 128
LEAST_AGREEMENT = 0.35


def common_pattern(scan: Scan, shading: Shading, workers: Workers) -> Pixels | None:
    """A flat field for what `shading` leaves, or None if it could be the scene's own.

    The median over the tiles is taken of gradients, since a sample may cover half of them, but its
    edges do not. It counts only if the scan's halves agree on it, both ways.
    """
    shape = scan.tiles[0].shape[-2:]
    if len(scan.tiles) < FEWEST_TILES or (scan.shapes[:, -2:] != shape).any() or min(shape) < CELLS:
        return None
    chosen = np.unique(np.linspace(0, len(scan.tiles) - 1, MOST_TILES).astype(int))
    edges = [np.arange(CELLS + 1) * length // CELLS for length in shape]

    def thumbnail(index: int) -> Floats:
        tile = scan.tiles[index]
        whole = (slice(None),) * tile.ndim
        pixels = shading.corrected(tile.grey(scan.channel), index, tile.shape, whole)
        filters.inpaint(pixels)
        return block_means(pixels, edges)

    small = np.array(workers.map(thumbnail, chosen.tolist()), float)
    if small.min() < 0 or not small.any():
        return None
    logs = np.log(small + 0.02 * small.mean())
    slopes = np.hstack([np.diff(logs, axis=axis).reshape(len(logs), -1) for axis in (1, 2)])
    agreement = min(_agreement(slopes[np.argsort(x)]) for x in scan.stage[chosen, -2:].T)
    if agreement < LEAST_AGREEMENT:
        return None
    typical = np.median(slopes, 0)
    variance = (1.86 * np.median(np.abs(slopes - typical), 0)) ** 2 / len(slopes)  # of a median
    field = _integrated(typical**3 / (typical**2 + variance + 1e-20))
    flat, steps = np.empty(shape, np.float32), CELLS / np.array(shape)
    # A border that goes on in a straight line, for the half cell beyond the last centres.
    padded = np.exp(np.pad(field, 1, "reflect", reflect_type="odd")).astype(np.float32)
    sample(padded, MatrixMap(geometry.scaling(steps, (steps + 1) / 2)), flat, SERIAL)
    return flat


def _agreement(slopes: Floats) -> float:
    """The correlation of the first half's median with the second half's."""
    first, second = (np.median(half, 0) for half in np.array_split(slopes, 2))
    # The roots keep a few strong edges from deciding it.
    first, second = (np.sign(x) * np.sqrt(np.abs(x)) for x in (first, second))
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))


def _integrated(slopes: Floats) -> Floats:
    """The field of mean 0 whose steps down and across are nearest to these."""
    step = np.diff(np.eye(CELLS), axis=0)
    down, across = np.split(slopes, 2)
    source = step.T @ down.reshape(CELLS - 1, CELLS) + across.reshape(CELLS, CELLS - 1) @ step
    rates, waves = np.linalg.eigh(step.T @ step)
    total = rates[:, None] + rates
    total[0, 0] = np.inf
    field: Floats = waves @ (waves.T @ source @ waves / total) @ waves.T
    return field
