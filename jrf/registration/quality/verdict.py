"""Whether each image's alignment can be trusted, and if not, where it is off and what to try."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from jrf import geometry
from jrf.core.arrays import Flags, Floats
from jrf.registration.data.models import MATRIX_MODELS
from jrf.registration.matching.forest import CoarseAlignment
from jrf.registration.matching.pair import ImagePair, View
from jrf.registration.quality.check import Check
from jrf.registration.quality.error import ResidualMap
from jrf.registration.quality.selection import NESTED, level_of
from jrf.registration.settings import MATCHING, QUALITY

Status = Literal["ok", "doubtful", "failed"]

REFERENCE, WIDER = "It is the reference.", 'Try a wider model: transform="{}".'
NOTHING = (
    "It matches no other image. Check that it shows the same scene, or give a start in `initial`."
)
ODD_REFERENCE = "The reference matches no other image. Choose another reference."
APART = "It matches some images, but none that match the reference. Give a start in `initial`."
OUTLINE = "Only its outline, a caption or its broad intensities match. Look at it."
WEAK = "Too few of its ties agree to rule out chance. Look at it, or give a start in `initial`."
REPEATS = "The scene repeats, and it matches as well at another shift. Give `max_shift`."
HIDDEN_ROTATION = 'Its outline could hide a rotation. Try a wider model: transform="rigid".'
UNOBSERVABLE = "The scene leaves a motion free, as a disc does its rotation. Try a simpler model."
CONFLICT = "Its broad shapes and its fine detail disagree on where it lies. Look at it."
DEFORMED = 'It is deformed: try transform="bspline".'
TOO_DEFORMED = "The model cannot follow it there. Look at it."
PARTIAL = "Only a part of it matches, and the rest may be off, as with parallax. Look at it."
IMPRECISE = "It shares too little detail to be placed precisely. Look at it."


@dataclass(frozen=True)
class Verdict:
    """How far one image's alignment to the reference can be trusted.

    Attributes
    ----------
    status : {"ok", "doubtful", "failed"}
        "ok" means that tie points rule out chance, and show an error of at most 2 pixels, with
        less than a tenth of the overlap more than 3 pixels off. "failed" means that nothing
        supports the alignment, and "doubtful" is the rest.
    error : float
        The expected error, in pixels of the coarser of the image and the reference. It is 0 for the
        reference, and infinite for an image that failed.
    reason : str
        Why, and what to try. It is for people to read, and its words may change.

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> result = jrf.register([scene[3:], scene[:-3]], transform="translation")
    >>> result.verdicts[1].status, result.verdicts[1].error < 1
    ('ok', True)
    """

    status: Status
    error: float
    reason: str


@dataclass(frozen=True, eq=False)
class TiePoints:
    """Where an image is still out of line after the fit, as ``result.ties[i]``.

    The reference has none, and nor has any image of a result that version 0.1.0 saved.

    Attributes
    ----------
    points : ndarray of float64, shape (n, ndim)
        The centres of small patches, in the reference's pixel indices.
    residuals : ndarray of float64, shape (n, ndim)
        From each to where the aligned image shows the same thing, in the reference's pixels. NaN
        where no match was found. On a straight edge, only the part across it is given.
    agree : ndarray of bool, shape (n,)
        Whether the residual is within about a pixel of the coarser of the two images.

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> ties = jrf.register([scene[3:], scene[:-3]]).ties[1]
    >>> bool(ties.agree.mean() > 0.9), ties.points.shape == ties.residuals.shape
    (True, True)
    """

    points: Floats
    residuals: Floats
    agree: Flags

    @classmethod
    def none(cls, ndim: int) -> Self:
        return cls(np.empty((0, ndim)), np.empty((0, ndim)), np.empty(0, bool))


def tie_points(found: ResidualMap, reference: View) -> TiePoints:
    patches = found.measurement.patches
    usable = np.isfinite(patches.evidence) | np.isfinite(found.lengths)
    centres, moves = patches.centres[usable], found.residuals[usable]
    points = _indices(reference, centres)
    residuals = _indices(reference, centres + np.nan_to_num(moves)) - points + 0 * moves
    near = max(1, 0.5 * patches.spacing / found.pixel)
    return TiePoints(points.round(3), residuals.round(3), found.lengths[usable] <= near)


@dataclass(frozen=True)
class Assessment:
    """What the ties say of a group. `wanted` is the widest matrix model that an image asks for."""

    verdicts: tuple[Verdict, ...]
    ties: tuple[TiePoints, ...]
    wanted: int


def judge(
    views: Sequence[View],
    reference: int,
    checks: Iterable[tuple[int, Check]],
    errors: Floats,
    coarse: CoarseAlignment,
    motions: Collection[str] | None,
) -> Assessment:
    """An image needs a chain of sound ties to the reference, and a small error.

    `errors` are the fit's own, to the reference, in pixels of the frame. `motions` are those of the
    fitted model, or None if it is not a matrix.
    """
    matched, sure = (
        {i: x for x in map(set, each) for i in x} for each in (coarse.components, coarse.sure)
    )
    centre, found = views[reference].box.mean(0), {reference: Verdict("ok", 0.0, REFERENCE)}
    ties, wanted, size = (
        [TiePoints.none(len(centre))] * len(views),
        {},
        views[reference].pixel(centre),
    )
    chained = {reference: 0.0}  # what the ties show, summed along the chain, in the frame
    for index, check in checks:
        partner, scored, own = check.partners[0], check.scored, errors[index]
        before = min(chained[i] for i in check.partners)
        chained[index] = math.hypot(check.error * check.finest.pixel, before)
        if motions and reference in check.partners and own > check.finest.pixel / 2:
            # Where intensities are too faint to tell the fit's error, the ties still bound it.
            same = check.selection.under(motions)
            own = min(own, math.hypot(same.misfit, same.error) * check.finest.pixel)
        error = math.hypot(own, chained[index]) / max(scored.pair.moving.pixel(centre), size)
        # A field can make any two images agree, so it must have matched before it had one.
        plausible = scored.plausible or scored.outline > MATCHING[len(centre)].plausible
        seen = (scored.sure and motions) or (plausible and reference in matched[index])
        known = reference in sure[index]
        if not seen and not known:
            apart = ODD_REFERENCE if len(sure[reference]) == 1 else APART
            verdict = Verdict("failed", math.inf, NOTHING if len(sure[index]) == 1 else apart)
        elif known and not check.sound and (lost := _too_simple(coarse, reference, index, motions)):
            verdict = replace(lost, error=max(error, lost.error))
        elif reason := _unproven(check, motions):
            verdict = Verdict("doubtful", max(error, QUALITY.largest_error), reason)
        elif reason := _misfit(check, views[reference], motions):
            verdict = Verdict("doubtful", error, reason)
        elif all(found[i].status != "ok" for i in check.partners):
            verdict = replace(found[partner], error=max(error, found[partner].error))
        elif not error <= QUALITY.largest_error:
            verdict = Verdict("doubtful", error, UNOBSERVABLE if math.isinf(error) else IMPRECISE)
        elif error > QUALITY.harmless and scored.partial:
            verdict = Verdict("doubtful", max(error, QUALITY.largest_error), PARTIAL)
        else:
            verdict = Verdict("ok", error, "Its ties agree with the group's.")
        found[index], ties[index] = verdict, tie_points(check.shown, views[reference])
        wanted[index] = check.wanted if motions and scored.sure and not check.clean else 0
    verdicts = tuple(found[index] for index in range(len(views)))
    return Assessment(verdicts, tuple(ties), max(wanted.values()))


def _too_simple(
    coarse: CoarseAlignment, reference: int, index: int, motions: Collection[str] | None
) -> Verdict | None:
    """If the model is so far from making the coarse alignment that the ties may be lost."""
    if motions is None:
        return None
    fixed, moving = View.all_of(
        coarse.group.subset([reference, index]), [coarse.starts[reference], coarse.starts[index]]
    )
    pair = ImagePair([fixed], moving)
    points = pair.overlap[0] + geometry.lattice((2,) * pair.ndim) * np.ptp(pair.overlap, axis=0)
    moved = geometry.apply(pair.motion, points)
    fits = (geometry.apply(geometry.fit(points, moved, each), points) for each in NESTED[:-1])
    gaps = [np.linalg.norm(x - moved) / len(points) ** 0.5 / max(pair.pixels) for x in fits] + [0]
    if not (error := float(gaps[level_of(motions)])) > QUALITY.wrong:
        return None
    wanted = next(i for i, gap in enumerate(gaps) if gap < QUALITY.too_simple)
    said = f"The model leaves it about {error:.0f} px off, most of all at its borders. "
    return Verdict("doubtful", error, said + WIDER.format(MATRIX_MODELS[wanted]))


def _unproven(check: Check, motions: Collection[str] | None) -> str | None:
    """Why another placement could be the right one."""
    scored, settings = check.scored, MATCHING[check.scored.pair.ndim]
    if not scored.significant:
        return OUTLINE if scored.outline > settings.significant else WEAK
    if motions and "turn" not in motions and scored.pair.has_rim:
        faint = scored.best.evidence < settings.sure
        if faint and scored.measured(settings.sides[2]).best.evidence < settings.sure:
            return HIDDEN_ROTATION
    return REPEATS if check.repeats else None


def _misfit(check: Check, reference: View, motions: Collection[str] | None) -> str | None:
    """Where the ties show the image to be off, and what would mend it."""
    if check.sound and check.error <= QUALITY.harmless:
        return None
    worst, wider = check.worst, motions is not None and check.wanted > level_of(motions)
    if check.sound and not (
        wider and check.matrix.misfit > max(QUALITY.too_simple, check.finest.sample / 2)
    ):
        return None
    said = _where(worst, reference)
    explained = check.matrix.misfit > QUALITY.explained * max(check.error, check.smooth.misfit)
    if explained and worst.smooth and wider:
        return said + WIDER.format(MATRIX_MODELS[check.wanted])
    if not said:
        return IMPRECISE
    if explained and worst.smooth and motions is not None:
        return said + CONFLICT
    if worst.smooth:
        return said + (DEFORMED if motions else TOO_DEFORMED)
    return f"{said}That part moves on its own, as with parallax. Mask it, or register it apart."


def _where(found: ResidualMap, reference: View) -> str:
    """A sentence on the patches that are off, with the place where they are thickest."""
    off = found.outliers
    if found.outlier_fraction < QUALITY.most_outliers:
        off = off | (found.coherent & (found.lengths > QUALITY.wrong / 2))
    if not off.any():
        return ""
    patches, lengths = found.measurement.patches, found.lengths[off]
    centres = patches.centres[off] / (30 * patches.spacing)
    tried = centres[:: 1 + len(centres) // 64]
    crowding = np.exp(-np.square(centres - tried[:, None]).sum(2)) @ lengths
    thickest = tried[[crowding.argmax()]] * (30 * patches.spacing)
    place = list(map(round, _indices(reference, thickest)[0]))
    near = "row {}, column {}".format(*place) if len(place) == 2 else f"the voxel {tuple(place)}"
    share = off.sum() / (found.coherent | off).sum()
    return f"{share:.0%} of it is about {np.median(lengths):.0f} px off, most of all near {near}. "


def _indices(view: View, points: Floats) -> Floats:
    return geometry.apply(np.linalg.inv(view.pyramid.affine), view.to_world(points))
