"""Cameras that are fixed together: one estimate from several captures, for all of them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from jrf import geometry, hookspecs, registry
from jrf.api.result import Result
from jrf.core.arrays import Floats, Shape
from jrf.core.grid import Grid
from jrf.core.memory import Budget, Memory
from jrf.core.method import Method
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.hookspecs import Transform, TransformModel
from jrf.io import inputs
from jrf.io.inputs import ImageLike
from jrf.registration.align import Alignment
from jrf.registration.data.group import Group
from jrf.registration.data.models import model_of
from jrf.registration.data.prepare import build_pyramids
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.matching.forest import CoarseAlignment
from jrf.registration.quality.verdict import TiePoints, Verdict
from jrf.registration.record import Model
from jrf.registration.settings import QUALITY, Context

OUTLIER = 3  # times the usual distance from the most central capture
UNSTEADY = "The rig's captures do not agree on it to a pixel. Register each group on its own."


def combine(results: Sequence[Result]) -> Result:
    """The mean of the captures that agree. Each error includes how much they differ.

    The frame is the reference's grid, and each world is the image's own indices.
    """
    layouts = Counter(tuple(grid.shape for grid in result.grids) for result in results)
    if not layouts:
        raise InputError("None of the rig's groups can be registered. Try one with `register`.")
    shapes = layouts.most_common(1)[0][0]
    alike = [result for result in results if tuple(g.shape for g in result.grids) == shapes]
    first, identity = alike[0], np.eye(len(shapes[0]) + 1)
    places, verdicts = zip(*(_agreed(alike, index) for index in range(len(shapes))), strict=True)
    name, frame = _widest(alike), shapes[first.reference]
    return replace(
        first,
        grids=tuple(Grid(shape, identity) for shape in shapes),
        from_frame=tuple(_through(model_of(name), frame, each) for each in places),
        verdicts=verdicts,
        ties=(TiePoints.none(len(shapes[0])),) * len(shapes),
        fitted=Model(()),
        settings=replace(first.settings, transform=name),
    )


def follow(
    rig: Result, images: Iterable[ImageLike], *, threads: int | None, max_memory: Memory
) -> Result:
    """Move a capture as the rig says. Its verdicts are whether its own pixels bear that out."""
    with Workers(threads) as workers:
        budget = Budget.of(max_memory)
        group = inputs.as_group(images, workers, most=budget.pixels)
        shapes, expected = [image.shape for image in group], [grid.shape for grid in rig.grids]
        if shapes != expected:
            raise InputError(f"Its shapes are {shapes}, but the rig's are {expected}.")
        model, frame = model_of(rig.settings.transform), shapes[rig.reference]
        moves = tuple(
            _through(model, frame, geometry.apply(image.affine, _places(rig, index)))
            for index, image in enumerate(group)
        )

        def placed(pyramids: Sequence[Pyramid]) -> Group:
            return Group(pyramids, moves, frame, model)

        family = registry.get(hookspecs.jrf_mixture_families, "student-t")
        context = Context.of(Method(), family, len(frame), 0, workers)
        own = placed(build_pyramids(group, rig.settings.channel, context, placed, budget))
    everyone, context = [list(range(len(group)))], replace(context, reference=rig.reference)
    coarse = CoarseAlignment(own, own.projections, everyone, everyone)
    found = Alignment(coarse, own, model, np.zeros(len(group)), context).assessment
    verdicts = [
        fixed if fixed.status != "ok" else replace(seen, error=math.hypot(seen.error, fixed.error))
        for fixed, seen in zip(rig.verdicts, found.verdicts, strict=True)
    ]
    return replace(
        rig,
        grids=tuple(image.grid for image in group),
        from_frame=moves,
        verdicts=tuple(verdicts),
        ties=found.ties,
        images=tuple(group),
        threads=threads,
        max_memory=max_memory,
        stored=None,
    )


def _agreed(results: Sequence[Result], index: int) -> tuple[Floats, Verdict]:
    """`_places` of one image, from the captures in which it has its best verdict."""
    for status in ("ok", "doubtful", "failed"):
        if best := [result for result in results if result.verdicts[index].status == status]:
            break
    moved = np.array([_places(result, index) for result in best])
    points = geometry.lattice(best[0].grids[best[0].reference].shape)
    gaps = np.linalg.norm(moved - moved[:, None], axis=-1).mean(-1)
    gaps /= max(
        1, geometry.pixel_size(geometry.fit(points, moved[0], {"shear"}))
    )  # in the coarser pixels
    central = int(gaps.sum(1).argmin())
    near = gaps[central] <= OUTLIER * np.median(gaps[central]) + 0.1
    own = best[central].verdicts[index]
    error = math.hypot(
        own.error / math.sqrt(near.sum()), float(np.sqrt(np.mean(gaps[central, near] ** 2)))
    )
    unsteady = status == "ok" and error > QUALITY.too_simple
    verdict = Verdict("doubtful", error, UNSTEADY) if unsteady else replace(own, error=error)
    return moved[near].mean(0), verdict


def _places(result: Result, index: int) -> Floats:
    """An image's indices at a lattice over the reference."""
    points = geometry.lattice(result.grids[result.reference].shape)
    return result.route(index, result.reference).to_source(points)


def _widest(results: Sequence[Result]) -> str:
    """The transform model that holds all of their transforms."""
    matrices = [getattr(each, "matrix", None) for result in results for each in result.transforms]
    if any(matrix is None for matrix in matrices):
        return "lens"
    affine = all(not matrix[-1, :-1].any() for matrix in matrices if matrix is not None)
    return "affine" if affine else "homography"


def _through(model: TransformModel, frame: Shape, places: Floats) -> Transform:
    """The transform that leads a lattice over the frame to some places, by Gauss-Newton."""
    points = geometry.lattice(frame)
    found = model.start(geometry.fit(points, places, {"shear"}), frame)
    for _ in range(6):
        gaps, jacobian = geometry.invert(found)(places) - points, found.jacobian(points)
        found = found.stepped(np.linalg.lstsq(jacobian.reshape(gaps.size, -1), gaps.ravel())[0])
    return found
