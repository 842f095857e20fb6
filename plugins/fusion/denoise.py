"""Dense noise, in images on a scale of 0 to 255."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jrf import Workers, filters, kernels
from jrf.core.arrays import Floats, Pixels


@dataclass(frozen=True)
class Denoising:
    """The noisy column of ``benchmarks/fusion.py`` moves with these."""

    block: int = 16  # pixels: the side of those in which the noise is measured
    n_blocks: int = 128
    dense: float = 7.0  # grey levels of noise that nine blocks in ten must have
    dof: float = 4  # of the Student-t that takes off the tails
    spread: float = 1.8  # its scale, over the noise level
    slope: float = 1.3  # makes up for what its weights take from small differences
    strength: float = 0.9  # the noise variance that shrinkage assumes, over the one measured
    n_levels: tuple[int, int] = (4, 2)  # of wavelets in 2-D and 3-D; deeper ones hold no noise
    chunk: int = 1 << 16  # pixels that stay in the cache


DENOISING = Denoising()


def blocks_of(image: Pixels, side: int, count: int) -> Pixels:
    """(count, side, side), spread over an image's planes. There are none if it is too small."""
    planes = filters.volume(image)
    room = np.subtract(planes.shape, (0, side - 1, side - 1))
    if room.min() < 1:
        return np.empty((0, side, side), np.float32)
    corners = (np.arange(count)[:, None] * filters.SPREAD % 1 * room).astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(planes, (side, side), (1, 2))
    return np.asarray(windows[tuple(corners.T)])


def noise_level(image: Pixels) -> float:
    """The standard deviation of white noise that is dense everywhere, or 0 if there is none.

    Fine texture looks like noise, but seldom covers a whole image.
    """
    blocks = blocks_of(image, DENOISING.block, DENOISING.n_blocks)
    # For white noise, the median of this mixed difference is 4.05 standard deviations.
    detail = np.abs(np.diff(np.diff(blocks[np.isfinite(blocks).all((1, 2))], 2, 1), 2, 2))
    if len(detail) < DENOISING.n_blocks // 16:
        return 0.0
    levels = np.sort(np.sort(detail.reshape(len(detail), -1))[:, detail[0].size // 2]) / 4.05
    dense = levels[len(levels) // 10] > DENOISING.dense
    return float(levels[len(levels) * 2 // 3]) if dense else 0.0


def without_tails(image: Pixels, level: float, workers: Workers) -> Pixels:
    """One Student-t weighted step about a median, which leaves nearly Gaussian noise."""
    out = np.empty_like(image)
    workers.share(kernels.median_planes, filters.volume(image), filters.volume(out), size=out.size)
    scale2, dof = np.float32((DENOISING.spread * level) ** 2), DENOISING.dof

    def step(start: int) -> None:
        own, pilot = (each.reshape(-1)[start : start + DENOISING.chunk] for each in (image, out))
        np.copyto(pilot, own, where=np.isnan(pilot))
        gap = own - pilot
        pilot += gap * np.float32(DENOISING.slope * dof) / (dof + gap * gap / scale2)

    workers.map(step, range(0, out.size, DENOISING.chunk))
    return out


@dataclass(frozen=True)
class SharedNoise:
    """The aligned sources that have dense noise, its levels, and their principal components."""

    noisy: list[int]
    levels: Floats
    axes: Floats

    @classmethod
    def fit(cls, sources: Pixels, workers: Workers) -> Self:
        """From the sources, or a sample of them. It fills in what a noisy one is missing."""
        levels = [noise_level(source) for source in sources]
        noisy = [index for index, level in enumerate(levels) if level]
        scales = np.array(levels)[noisy]
        if not noisy:
            return cls(noisy, scales, np.eye(0))
        for index in noisy:
            filters.inpaint(sources[index], workers)
        coarse = np.array([filters.reduce(sources[index], workers) for index in noisy])
        details = np.diff(coarse).reshape(len(noisy), -1)
        details = details[:, :: details.shape[1] // DENOISING.chunk + 1] / scales[:, None]
        return cls(noisy, scales, np.linalg.eigh(np.einsum("dn,en->de", details, details))[1])

    def remove(self, sources: Pixels, workers: Workers) -> None:
        """In place, by shrinking the components, so that what they share is denoised once."""
        noisy = [sources[index] for index in self.noisy]
        if not noisy:
            return
        _mix(noisy, self.axes.T / self.levels, workers)
        for component in noisy:
            component -= white_noise(component, workers)
        _mix(noisy, self.levels[:, None] * self.axes, workers)
        for source in noisy:
            np.clip(source, 0, 255, out=source)


def white_noise(level: Pixels, workers: Workers, depth: int = 0) -> Pixels:
    """The noise in a level of an image whose own noise has unit variance."""
    shift, below = 2**depth, None
    if depth + 1 < DENOISING.n_levels[level.ndim - 2]:
        taps = np.zeros(max(shift, 2) + 1)
        taps[[-1 - shift, -1]] = 0.5
        smooth = filters.correlate(level, [taps] * level.ndim, workers)
        below = filters.volume(white_noise(smooth, workers, depth + 1))
        del smooth
    out, variance = np.empty_like(level), DENOISING.strength / (2 * shift) ** level.ndim
    arguments = filters.volume(level), below, shift, variance, filters.volume(out)
    workers.share(kernels.haar_noise, *arguments, size=out.size)
    return out


def _mix(images: list[Pixels], matrix: Floats, workers: Workers) -> None:
    """Multiply each pixel's values by a matrix, in place."""
    single = matrix.astype(np.float32)

    def chunk(start: int) -> None:
        parts = [image.reshape(-1)[start : start + DENOISING.chunk] for image in images]
        for part, mixed in zip(parts, np.einsum("de,en->dn", single, np.array(parts)), strict=True):
            part[...] = mixed

    workers.map(chunk, range(0, images[0].size, DENOISING.chunk))
