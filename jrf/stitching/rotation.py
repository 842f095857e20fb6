"""A small rotation for each tile, from a rigid registration of each overlap."""

from dataclasses import dataclass

import numpy as np

from jrf.core.arrays import Floats
from jrf.core.image import Image
from jrf.core.memory import Budget
from jrf.core.method import Method
from jrf.core.threads import SERIAL, Workers
from jrf.errors import InputError
from jrf.registration.record import Settings
from jrf.registration.run import register_group
from jrf.stitching.poses import Poses
from jrf.stitching.settings import STITCHING
from jrf.stitching.solver import adjust, solve
from jrf.ties import Match, Matches, Scan

RIGID = Settings("rigid", Method(), "student-t", None, None, 0)


@dataclass(frozen=True)
class _Joint:
    """One place as each tile has it, from the tile's centre, and the second tile's rotation."""

    first: Floats
    second: Floats
    angle: Floats
    error: float  # pixels
    lever: float


def rotated(scan: Scan, positions: Floats, workers: Workers) -> tuple[Poses, Matches]:
    """The poses, and the seams' matches for tiles that are rotated so."""
    jobs = zip(scan.pairs.tolist(), scan.offsets(positions), strict=True)
    joints = workers.map(lambda job: _register(scan, *job), jobs)
    poses, found = Poses.unrotated(positions), [joint for joint in joints if joint]
    if not found:
        raise InputError("No overlap is large and detailed enough to measure a rotation in.")
    weights = np.array([(joint.lever / joint.error) ** 2 for joint in found])
    angles = adjust(
        scan.pairs[[joint is not None for joint in joints]],
        np.array([joint.angle for joint in found]),
        weights[:, None, None] * np.eye(poses.angles.shape[1]),
        poses.angles,
        STITCHING[scan.ndim].largest_rotation,
    )
    rotations, matches = Poses(positions, angles).rotations(), []
    for (a, b), joint, shifts in zip(scan.pairs, joints, scan.ties, strict=True):
        if joint:
            matches.append([_match(scan, a, b, joint, rotations, STITCHING[scan.ndim].sure)])
        else:  # a correlation peak holds at the overlap's middle
            middles = [(_middle(scan, a, b, each.offset), each.odds) for each in shifts]
            matches.append([_match(scan, a, b, j, rotations, odds) for j, odds in middles])
    return Poses(solve(scan, matches), angles), matches


def _match(scan: Scan, a: int, b: int, joint: _Joint, rotations: Floats, odds: float) -> Match:
    between = rotations[a] @ joint.first - rotations[b] @ joint.second
    offset = between + (scan.shapes[a] - scan.shapes[b]) / 2
    return Match(offset, np.eye(len(offset)) / joint.error**2, odds)


def _middle(scan: Scan, a: int, b: int, offset: Floats) -> _Joint:
    middle = (np.maximum(offset, 0) + np.minimum(scan.shapes[a], offset + scan.shapes[b])) / 2
    first, second = middle - scan.shapes[a] / 2, middle - offset - scan.shapes[b] / 2
    return _Joint(first, second, np.zeros(0), error=0.2, lever=0)


def _register(scan: Scan, pair: list[int], offset: Floats) -> _Joint | None:
    boxes = scan.overlap(pair, offset)[0]
    try:
        parts = [
            Image(scan.grey(*each), channel_axis=None) for each in zip(pair, boxes, strict=True)
        ]
        found = register_group(parts, RIGID, 0, None, SERIAL, Budget.of(None))
    except InputError:  # too thin, or blank
        return None
    move, error = found.transforms[1], found.verdicts[1].error
    ndim, middle = len(offset), (np.array(parts[0].shape) - 1) / 2
    moved = move(middle + np.eye(ndim + 1, ndim, -1))
    back = moved[1:] - moved[0]  # the rotation from the second tile to the first
    angle = np.arcsin(((back - back.T) / 2)[np.triu_indices(ndim, 1)].clip(-1, 1))
    if not error < 2 or np.abs(angle).max() > STITCHING[scan.ndim].largest_rotation:
        return None
    first, second = (
        place + [each.start for each in box] - (scan.shapes[tile] - 1) / 2
        for place, box, tile in zip((middle, moved[0]), boxes, pair, strict=True)
    )
    return _Joint(first, second, angle, max(error, 0.02), float(middle.max()) / 2)
