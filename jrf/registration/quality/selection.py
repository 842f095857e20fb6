"""The choice of the finest level to fit at, and of the transform model."""

from dataclasses import dataclass, replace

import numpy as np

from jrf.core.arrays import Flags, Floats
from jrf.registration.data.group import Group
from jrf.registration.data.models import Named, model_of, motions_of
from jrf.registration.data.windows import Windows
from jrf.registration.matching.graph import COARSEST_SIDE, MIDDLE_SIDE
from jrf.registration.matching.measure import GRID_SIDE, GroupEvidence
from jrf.registration.optimize.deform import FieldFit
from jrf.registration.optimize.refine import Fit, descend, refine
from jrf.registration.optimize.sparse import nodes_of, stepped
from jrf.registration.settings import Context

IMPRECISE = 0.2  # samples; a level with a larger error shows too little that the images share
SHARP = 0.5  # of that
NOISY = 2000  # windows; if a fit needed more, a brief try of another sees nothing
REAL = 0.55  # the share of what a false field of its size would lose, that a real one must gain
KEPT = 0.88  # the share of its evidence that a fit must keep, to replace another
UNOBSERVABLE = 7  # a wider model with this many times the error does not see its own extra motions


@dataclass(frozen=True)
class Candidate:
    """A wider model's fit, and how far beyond chance it moves each two images."""

    fit: Fit | None
    misfit: Floats


def finish(group: Group, context: Context, free: Flags, step_length: float) -> Fit:
    """Refine to the finest level that the images agree on."""
    spacing, near = group.spacing_for(MIDDLE_SIDE[group.ndim]) / 2, group
    if spacing >= 2:
        fit = descend(group, spacing, 2, context.middle, context, free, step_length)
        near, step_length = fit.group, fit.step_length
    fits, spacing = [refine(near, 1, context.fine, context, free, step_length)], 1
    coarsest = max(2, group.spacing_for(GRID_SIDE[group.ndim]))
    while 2 * spacing <= coarsest and _all_imprecise(fits[-1]):
        spacing *= 2
        fits.append(refine(near, spacing, context.imprecise, context, free, step_length))
    if len(fits) == 1:
        return fits[0]
    if GroupEvidence(fits[-1].group).between(len(group) - 1, (len(group) - 2,)).information:
        # Without shared edges, one image is so blurred that its slopes are wider than a window.
        fits.append(refine(fits[-1].group, 2 * spacing, context.fine, context, free, step_length))
    # Faint images can drift away from the place that a search found for them.
    choices = [*reversed(fits), replace(fits[-1], group=group)]
    evidences = [_agreement(each.group) for each in choices]
    return next(
        f
        for f, own in zip(choices, evidences, strict=True)
        if own >= KEPT * max(evidences) or own == max(evidences)
    )


def try_wider(
    fit: Fit, wider: Named, context: Context, measured: GroupEvidence | None, hint: float
) -> Candidate:
    """Try a wider model: briefly, and in full if that or anything else hints at a misfit.

    `measured` is the coarse alignment's, if it needed no search. A first try that moves the
    images by less than `hint` pixels is no hint.
    """
    start, spacing = fit.group.under(model_of(wider)), fit.windows.spacing
    if measured and not measured.has_outliers() and _worst(fit) < 1.6 * IMPRECISE * spacing:
        # A misfit that the windows could see would have raised the error, region by region.
        if measured.is_plain() and _worst(fit) < hint / 4:
            return Candidate(None, np.zeros_like(fit.errors))
        count = 256 if start.ndim == 2 else 128
        trial = replace(context.coarse, fewest_windows=count, most_windows=count, iterations=2)
        brief = refine(start, spacing, trial, context, fit.free, fit.step_length)
        misfit = _beyond(
            fit.group.gaps(brief.group), 2 * brief.sampling_error * brief.step_length * spacing
        )
        # Without rotation in the model, only the wider one can tell a disc from what is on it.
        seen = "turn" in motions_of(fit.group.model, start.ndim) or (
            len(fit.windows) <= NOISY and brief.errors.max() < max(0.7, UNOBSERVABLE * _worst(fit))
        )
        if seen and misfit.max() < hint:
            return Candidate(None, misfit)
    # A model that is too simple can be far off in places, so the candidate starts coarse. Faint
    # images drift apart there: a candidate that has moved away and lost evidence is not heard.
    for side in (COARSEST_SIDE[start.ndim], GRID_SIDE[start.ndim]):
        near = descend(
            start, start.spacing_for(side), 2 * spacing, context.faint, context, fit.free
        )
        settings = replace(context.fine if spacing == 1 else context.imprecise, most_windows=2048)
        candidate = refine(near.group, spacing, settings, context, fit.free, near.step_length)
        gaps = fit.group.gaps(candidate.group)
        if gaps.max() < 1 or _agreement(candidate.group) > 0.95 * _agreement(fit.group):
            # What the wider model cannot determine, it cannot clear either.
            unobservable = candidate.errors > np.maximum(2 * spacing, UNOBSERVABLE * fit.errors)
            misfit = _beyond(gaps, np.minimum(2 * candidate.errors, 2 * spacing))
            return Candidate(
                candidate, np.where(unobservable, np.maximum(misfit, candidate.errors), misfit)
            )
    return Candidate(None, np.zeros_like(gaps))


def imprecision(fit: Fit) -> Floats:
    """Each image's usual error to the others, over what its level allows. A free motion gives 0."""
    errors = np.sort(fit.errors, 1)[:, len(fit.group) // 2]  # the first is to the image itself
    return np.nan_to_num(errors / (IMPRECISE * fit.windows.spacing), posinf=0)


def _all_imprecise(fit: Fit) -> bool:
    moving = imprecision(fit)[fit.free]
    return bool(moving.max() > 1 and moving.min() > SHARP)


def _worst(fit: Fit) -> float:
    return float(fit.errors.max(initial=0, where=np.isfinite(fit.errors)))


def _beyond(gaps: Floats, chance: Floats | float) -> Floats:
    beyond: Floats = np.sqrt(np.maximum(gaps**2 - chance**2, 0))
    return beyond


def _agreement(group: Group) -> float:
    measured = GroupEvidence(group)
    found = [measured.between(index, (index - 1,)) for index in range(1, len(group))]
    return sum(each.score if each.information else each.strength for each in found)


def is_real(fit: FieldFit, start: Group) -> bool:
    """Whether a field gained about as much agreement as a false one of its size would lose.

    A field that has only slid along edges, or fitted what one sensor alone sees, gains little.
    """
    mirrored = nodes_of(fit.group, fit.free).reshape(-1, len(start), start.ndim)[::-1]
    false = stepped(fit.group, fit.free, np.roll(mirrored, 1, -1).reshape(len(mirrored), -1))
    own, before, wrong = (_correlation(fit.windows, each) for each in (fit.group, start, false))
    return own - before > REAL * (own - wrong) > 0


def _correlation(windows: Windows, group: Group) -> float:
    """The squared correlation of gradients, summed over windows and neighbours in the list."""
    mapped, total = windows.mapped(group.transforms), 0.0
    for index in range(min(windows.n_spread + 1, len(windows.batches))):
        batch = windows.sample(mapped, index)
        slopes = batch.gradients.reshape(*batch.gradients.shape[:2], -1, batch.valid.shape[-1])
        powers = np.einsum("bdpl,bdpl->bdl", slopes, slopes) + np.float32(1e-5)
        products = np.einsum("bdpl,bdpl->bdl", slopes[:, 1:], slopes[:, :-1])
        total += float((products / powers[:, 1:] * (products / powers[:, :-1])).sum(dtype=float))
    return total
