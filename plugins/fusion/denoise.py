"""Dense noise, in images on a scale of 0 to 255."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jrf import Workers, filters, kernels
from jrf.core.arrays import Floats, Pixels

BLOCK, N_BLOCKS = 16, 128
DENSE = 7.0  # grey levels of noise that nine blocks in ten must have
DOF, SPREAD = 4, 1.8  # of the Student-t; its scale is this many times the noise level
SLOPE = 1.3  # makes up for what the weights take from small differences
STRENGTH = 0.9  # the noise variance that shrinkage assumes, over the one measured
N_LEVELS = {2: 4, 3: 2}
CHUNK = 1 << 16


def noise_level(image: Pixels) -> float:
    """The standard deviation of white noise that is dense everywhere, or 0 if there is none.

    Fine texture looks like noise, but seldom covers a whole image.
    """
    planes = filters.volume(image)
    room = np.subtract(planes.shape, (0, BLOCK - 1, BLOCK - 1))
    if room.min() < 1:
        return 0.0
    corners = (np.arange(N_BLOCKS)[:, None] * filters.SPREAD % 1 * room).astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(planes, (BLOCK, BLOCK), (1, 2))
    blocks = windows[tuple(corners.T)]
    # For white noise, the median of this mixed difference is 4.05 standard deviations.
    detail = np.abs(np.diff(np.diff(blocks[np.isfinite(blocks).all((1, 2))], 2, 1), 2, 2))
    if len(detail) < N_BLOCKS // 16:
        return 0.0
    levels = np.sort(np.sort(detail.reshape(len(detail), -1))[:, detail[0].size // 2]) / 4.05
    return float(levels[len(levels) * 2 // 3]) if levels[len(levels) // 10] > DENSE else 0.0


def without_tails(image: Pixels, level: float, workers: Workers) -> Pixels:
    """One Student-t weighted step about a median, which leaves nearly Gaussian noise."""
    out = np.empty_like(image)
    workers.share(kernels.median_planes, filters.volume(image), filters.volume(out), size=out.size)
    scale2 = np.float32((SPREAD * level) ** 2)

    def step(start: int) -> None:
        own, pilot = (
            image.reshape(-1)[start : start + CHUNK],
            out.reshape(-1)[start : start + CHUNK],
        )
        np.copyto(pilot, own, where=np.isnan(pilot))
        gap = own - pilot
        pilot += gap * np.float32(SLOPE * DOF) / (DOF + gap * gap / scale2)

    workers.map(step, range(0, out.size, CHUNK))
    return out


@dataclass(frozen=True)
class SharedNoise:
    """The aligned sources that have dense noise, its levels, and their principal components."""

    noisy: list[int]
    levels: Floats
    axes: Floats

    @classmethod
    def fit(cls, sources: Pixels, levels: list[float], workers: Workers) -> Self:
        """From complete sources, or a sample of them, and their noise levels."""
        noisy = [index for index, level in enumerate(levels) if level]
        scales = np.array(levels)[noisy]
        if not noisy:
            return cls(noisy, scales, np.eye(0))
        coarse = np.array([filters.reduce(sources[index], workers) for index in noisy])
        details = np.diff(coarse).reshape(len(noisy), -1)
        details = details[:, :: details.shape[1] // CHUNK + 1] / scales[:, None]
        return cls(noisy, scales, np.linalg.eigh(np.einsum("dn,en->de", details, details))[1])

    def remove(self, sources: Pixels, workers: Workers) -> None:
        """In place, by shrinking the components, so that what they share is denoised once."""
        noisy = [sources[index] for index in self.noisy]
        if not noisy:
            return
        _mix(noisy, self.axes.T / self.levels, workers)
        for component in noisy:
            component -= _noise(component, 0, workers)
        _mix(noisy, self.levels[:, None] * self.axes, workers)
        for source in noisy:
            np.clip(source, 0, 255, out=source)


def _noise(level: Pixels, depth: int, workers: Workers) -> Pixels:
    """The noise in a level of an image whose own noise has unit variance."""
    shift, below = 2**depth, None
    if depth + 1 < N_LEVELS[level.ndim]:
        taps = np.zeros(max(shift, 2) + 1)
        taps[[-1 - shift, -1]] = 0.5
        smooth = filters.correlate(level, [taps] * level.ndim, workers)
        below = filters.volume(_noise(smooth, depth + 1, workers))
        del smooth
    out, variance = np.empty_like(level), STRENGTH / (2 * shift) ** level.ndim
    arguments = filters.volume(level), below, shift, variance, filters.volume(out)
    workers.share(kernels.haar_noise, *arguments, size=out.size)
    return out


def _mix(images: list[Pixels], matrix: Floats, workers: Workers) -> None:
    """Multiply each pixel's values by a matrix, in place."""
    single = matrix.astype(np.float32)

    def chunk(start: int) -> None:
        parts = [image.reshape(-1)[start : start + CHUNK] for image in images]
        for part, mixed in zip(parts, np.einsum("de,en->dn", single, np.array(parts)), strict=True):
            part[...] = mixed

    workers.map(chunk, range(0, images[0].size, CHUNK))
