"""Frames, apertures and captions, which lie at the same pixels of every image."""

from dataclasses import replace

import numpy as np

from jrf import filters, geometry
from jrf.registration.data.group import Group
from jrf.registration.matching.measure import GRID_SIDE, GroupEvidence, nearest

WIDESPREAD = 0.45  # agreement in this share of the regions is no overlay's
STRONG, BLANK = 3, 0.1  # times the mean edge


def may_have_captured(group: Group, measured: GroupEvidence | None) -> bool:
    """Whether the images were found to lie pixel on pixel, and agree only in places.

    One point is enough, since they can turn about the centre of a round aperture.
    """
    first = group.pyramids[0]
    if group.ndim == 3 or any(pyramid.shape != first.shape for pyramid in group.pyramids):
        return False
    if any(pyramid.levels[0].pixels.shape != first.shape for pyramid in group.pyramids):
        return False  # they are lazy, and cannot be masked
    points = geometry.lattice(group.shape)
    pairs = zip(group.pyramids, group.transforms, strict=True)
    indices = np.array([geometry.apply(p.levels[0].from_world, move(points)) for p, move in pairs])
    if np.abs(indices - indices[0]).max((0, 2)).min() > group.spacing_for(GRID_SIDE[2]):
        return False
    measured = measured or GroupEvidence(group)
    shares = (measured.between(i, nearest(i, range(i))[:1]).share for i in range(1, len(group)))
    return max(shares) < WIDESPREAD


def unveiled(group: Group) -> Group:
    """The group without the strong edges that all of its images have at the same pixels."""
    first, shared, blank = group.pyramids[0], np.array(True), np.array(True)
    spacing = first.finest * group.spacing_for(GRID_SIDE[2])
    index = first.levels.index(first.level(spacing))
    for pyramid in group.pyramids:
        pixels = pyramid.levels[min(index, len(pyramid.levels) - 1)].pixels
        if shared.ndim and pixels.shape != shared.shape:
            return group
        edges = np.nan_to_num(np.hypot(*np.gradient(pixels * pyramid.gain)), posinf=0)
        shared = shared & (edges > STRONG * edges.mean())
        blank = blank & (edges < BLANK * edges.mean())
    near = filters.correlate(shared.astype(np.float32), [filters.BINOMIAL] * 2)
    # What lies beyond a frame goes too, or coarse levels would see the edge across the gap.
    near += filters.correlate(blank.astype(np.float32), [filters.BINOMIAL] * 2) > 0.9
    to_level = geometry.MatrixMap(first.levels[index].from_world @ first.affine)
    return replace(group, pyramids=tuple(each.without(near, to_level) for each in group.pyramids))
