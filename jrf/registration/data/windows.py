"""The small windows in which images are compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from jrf import geometry, kernels
from jrf.core.arrays import Floats, Pixels
from jrf.hookspecs import Transform
from jrf.registration.data.group import Group
from jrf.registration.data.pyramid import Level
from jrf.registration.settings import SAMPLING, LevelSettings

LANES = kernels.LANES


@dataclass(frozen=True)
class WindowBatch:
    """The `jrf.Batch` of some windows."""

    values: Pixels
    gradients: Pixels
    valid: Pixels
    jacobian: Pixels
    index: int  # among the batches of its windows

    def whole(self, n_pixels: int | None = None) -> Pixels:
        covered: Pixels = self.valid.min(1, keepdims=True)
        return covered.repeat(n_pixels or self.values.shape[2], 1)


@dataclass(frozen=True)
class Windows:
    """Windows that stay put in the frame while the images move."""

    anchors: Floats  # all centres, then the points one sample further along each axis
    jacobian: Pixels
    levels: Sequence[Level]
    spacing: float
    side: int
    batches: Sequence[slice]  # of blocks
    across_edges: bool = False  # whether the gradients along a window's main edge are dropped

    @classmethod
    def draw(
        cls,
        group: Group,
        spacing: float,
        level: LevelSettings,
        count: int,
        rng: np.random.Generator,
        *,
        local: bool = False,
    ) -> Self:
        """About `count` windows, in proportion to the group's edge strength.

        With `local`, their parameters are each window's own shift, and not the transform's.
        """
        settings, side = SAMPLING[group.ndim], level.window
        n_batches = math.ceil(count / settings.batch)
        n_blocks = math.ceil(count / (LANES * n_batches))
        count, ndim, steps = n_batches * n_blocks * LANES, group.ndim, group.steps(spacing)
        levels, margin = group.levels(spacing), steps * (side // 2 + 1)
        candidates = _candidates(group, levels, margin, settings.candidates * count, rng)
        weights = _edge_weights(group.transforms, levels, candidates).cumsum(dtype=float)
        # A few batches are spread over the frame. The rest are compact, and reuse what is cached.
        spread = np.arange(count).reshape(-1, n_batches).T
        even = np.arange(n_batches) % settings.spread_every == 0
        order = np.concatenate([spread[even].ravel(), np.sort(spread[~even], None)])
        marks = (order + 0.5) * (weights[-1] / count)
        # A strong edge draws one candidate several times, so each draw is moved a little.
        centres = candidates[:, np.searchsorted(weights, marks)]
        centres += steps[:, None] * (rng.random((ndim, count)) - 0.5)
        offsets = np.c_[np.zeros(ndim), np.diag(steps)]
        anchors = (centres[:, None] + offsets[:, :, None]).reshape(ndim, -1).T
        batches = [slice(i * n_blocks, (i + 1) * n_blocks) for i in range(n_batches)]
        if local:
            jacobian = np.zeros((count // LANES, ndim + 1, ndim, ndim, LANES), np.float32)
            jacobian[:, 0] = np.diag(1 / steps)[..., None]
        else:
            jacobian = _jacobian(group.transforms[0], anchors, steps)
        return cls(anchors, jacobian, levels, spacing, side, batches, level.across_edges)

    def __len__(self) -> int:
        return len(self.jacobian) * LANES

    @property
    def n_spread(self) -> int:
        """Each of this many batches, from the first, is a fair sample of all the windows."""
        return math.ceil(len(self.batches) / SAMPLING[self.anchors.shape[1]].spread_every)

    @property
    def centres(self) -> Floats:
        return self.anchors[: len(self)]

    def mapped(self, transforms: Sequence[Transform]) -> list[Floats]:
        """The anchors in each image's world coordinates, as `sample` takes them."""
        pairs = zip(transforms, self.levels, strict=True)
        return [_in_level(each, level, self.anchors, len(self)) for each, level in pairs]

    def sample(self, mapped: Sequence[Floats], index: int) -> WindowBatch:
        blocks = self.batches[index]
        n_blocks, n_images, ndim = blocks.stop - blocks.start, len(mapped), self.anchors.shape[1]
        values = np.empty((n_blocks, n_images, self.side**ndim, LANES), np.float32)
        gradients = np.empty((n_blocks, n_images, ndim, self.side**ndim, LANES), np.float32)
        valid = np.empty((n_blocks, n_images, LANES), np.float32)
        for image, (level, anchors) in enumerate(zip(self.levels, mapped, strict=True)):
            kernels.sample_windows(
                level.sampler, anchors, image, values, gradients, valid, blocks.start
            )
        if self.across_edges:
            kernels.across_edges(gradients)
        return WindowBatch(values, gradients, valid, self.jacobian[blocks], index)


def _in_level(transform: Transform, level: Level, points: Floats, n_windows: int) -> Floats:
    mapped = np.ascontiguousarray(transform(points).T, float)
    if level.patches:
        level.patches.relocate(mapped, n_windows)
    return mapped


def _candidates(
    group: Group, levels: Sequence[Level], margin: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """(ndim, about count): a random point in each cell of a grid over the frame, or in patches."""
    for level, transform in zip(levels, group.transforms, strict=True):
        if level.patches:
            return np.nan_to_num(
                geometry.invert(transform)(level.patches.random_points(count, rng))
            ).T
    last = np.array(group.shape) - 1
    margin = np.minimum(margin, 0.4 * last)
    lengths = last - 2 * margin
    cells = np.ceil(lengths * (count / lengths.prod()) ** (1 / group.ndim)).astype(int)
    corners = np.indices(cells).reshape(group.ndim, -1)
    corners = np.concatenate([corners, corners[:, : -corners.shape[1] % LANES]], 1)
    points: Floats = (corners + rng.random(corners.shape)) * (lengths / cells)[:, None]
    points += margin[:, None]
    return points


def _edge_weights(
    transforms: Sequence[Transform], levels: Sequence[Level], points: Floats
) -> Pixels:
    strengths = np.empty((len(transforms), points.shape[1]), np.float32)
    for transform, level, out in zip(transforms, levels, strengths, strict=True):
        kernels.edge_strength(level.sampler, _in_level(transform, level, points.T, len(out)), out)
    seen = strengths < np.inf
    strengths = np.where(seen, np.minimum(strengths, 1), np.float32(0))  # 1 is the image's range
    np.sqrt(strengths, out=strengths)  # or the few strongest edges would take all the windows
    strengths /= strengths.sum(1, keepdims=True) + np.float32(1e-9)
    weights: Pixels = strengths.sum(0) * (seen.sum(0) > 1) + np.float32(1e-12)
    return weights


def _jacobian(transform: Transform, anchors: Floats, steps: Floats) -> Pixels:
    # It must vary within a window: from the centre alone, a disc's rim seems to fix its rotation.
    ndim = len(steps)
    slopes = transform.jacobian(anchors).transpose(1, 2, 0) / steps[:, None, None]
    slopes = slopes.reshape(ndim, -1, ndim + 1, len(anchors) // (ndim + 1) // LANES, LANES)
    slopes[:, :, 1:] -= slopes[:, :, :1]
    return np.ascontiguousarray(slopes.transpose(3, 2, 0, 1, 4), np.float32)
