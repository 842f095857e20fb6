"""A matcher: phase correlation. A learned one would return `jrf.Ties.between` its points."""

import numpy as np

import jrf


class PhaseCorrelation:
    """It finds any translation between images of one sensor. jrf judges what it proposes."""

    effort = 5  # about the milliseconds that it takes; cheaper matchers are asked first

    def propose(self, pair, motions, workers):
        low, high = pair.boxes[:, 0].min(0), pair.boxes[:, 1].max(0)
        shape = (128 if pair.ndim == 2 else 32,) * pair.ndim
        steps = (high - low) / shape
        to_frame = jrf.geometry.scaling(steps, low)
        fixed, moving = (_spectrum(pair.read(index, to_frame, shape)) for index in (0, 1))
        cross = fixed.conj() * moving
        surface = np.fft.ifftn(cross / (np.abs(cross) + 1e-9)).real
        peak = np.array(np.unravel_index(surface.argmax(), surface.shape))
        lag = (peak + shape) % surface.shape - shape
        yield jrf.geometry.scaling(np.ones(pair.ndim), lag * steps)


def _spectrum(values):
    """Padded to twice the size, so that a shift is not taken for the opposite one."""
    known = np.isfinite(values)
    centred = np.where(known, values - values[known].sum() / max(known.sum(), 1), 0)
    return np.fft.fftn(centred, [2 * n for n in values.shape], range(values.ndim))
