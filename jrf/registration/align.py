"""A small group from start to finish: match, fit, measure ties, choose the model, and deform."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from jrf import geometry
from jrf.core.arrays import Flags, Floats
from jrf.core.components import DisjointSet
from jrf.core.recent import Recent
from jrf.hookspecs import Transform
from jrf.registration.data.group import Group
from jrf.registration.data.models import (
    MATRIX_MODELS,
    Models,
    Named,
    model_of,
    motions_of,
    nearest_under,
)
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.matching.forest import CoarseAlignment, Partners, nearest
from jrf.registration.matching.graph import align_coarsely
from jrf.registration.matching.measure import Measurement
from jrf.registration.matching.pair import ImagePair, View
from jrf.registration.matching.score import Scored
from jrf.registration.optimize.deform import FieldFit, deform
from jrf.registration.optimize.newton import Terms
from jrf.registration.optimize.precise import fit_precisely, imprecision
from jrf.registration.optimize.refine import Fit
from jrf.registration.quality.check import Check, check_all
from jrf.registration.quality.selection import simplest
from jrf.registration.quality.verdict import Assessment, Verdict, judge
from jrf.registration.settings import KEYFRAMES, MATCHING, OPTIMIZATION, QUALITY, Context


@dataclass(frozen=True)
class Alignment:
    """A fitted group. `errors` are between each two images, in pixels of the frame."""

    coarse: CoarseAlignment
    group: Group
    model: Named
    errors: Floats  # in a large group, one for each image, to the frame
    context: Context = field(repr=False)
    terms: Terms = ()  # as fitted to `members`
    members: tuple[int, ...] = ()
    settled: Mapping[int, Verdict] = field(default_factory=dict)  # whatever the ties now say

    @cached_property
    def views(self) -> Recent[View]:
        group, starts = self.group, self.coarse.starts

        def view(i: int) -> View:
            return View(group.pyramids[i], group.transforms[i], matrices[i], starts[i])

        matrices = group.projections
        return Recent(view, len(group), min(len(group), KEYFRAMES.most_at_once))

    @cached_property
    def checks(self) -> dict[int, Check]:
        """Of a small group, in the order in which they were made."""
        found: dict[int, Check] = {}
        for image, check in self._checked():
            found.pop(image, None)
            found[image] = check
        return found

    @cached_property
    def assessment(self) -> Assessment:
        """Each image's verdict and residuals, from its ties."""
        group, reference, errors = self.group, self.context.reference, self.errors
        errors = errors[reference] if errors.ndim == 2 else np.hypot(errors, errors[reference])
        linear = hasattr(group.transforms[0], "matrix")
        motions = motions_of(group.model, group.ndim) if linear else None
        checks = self.checks.items() if len(group) <= KEYFRAMES.most_at_once else self._checked()
        found = judge(self.views, reference, checks, errors, self.coarse, motions)
        verdicts = (self.settled.get(index, own) for index, own in enumerate(found.verdicts))
        return replace(found, verdicts=tuple(verdicts))

    def _checked(self) -> Iterator[tuple[int, Check]]:
        def score(image: int, partners: Partners) -> Scored:
            views, limit = self.views, self.context.max_shift
            pair = ImagePair([views[i] for i in partners], views[image], limit)
            return Scored.of(pair, self.coarse.scores.get((image, partners)))

        checks = check_all(len(self.group), self.context.reference, score)
        for count, each in enumerate(checks, 1):
            yield each
            if count % KEYFRAMES.fresh_every == 0 and len(self.group) > KEYFRAMES.most_at_once:
                self.context.workers.report("Checking", min(0.7 + 0.3 * count / len(self.group), 1))
                self.views.forget()

    @property
    def residual(self) -> float:
        """The mean of the errors that the ties show."""
        return sum(check.error for check in self.checks.values()) / len(self.checks)

    def having(self, fit: Fit | FieldFit, chosen: Sequence[int]) -> Self:
        """With the transforms and errors of some images that were fitted on their own."""
        transforms, errors, block = (
            list(self.group.transforms),
            self.errors.copy(),
            np.ix_(chosen, chosen),
        )
        errors[block] = np.where(fit.free | fit.free[:, None], fit.errors, errors[block])
        for index, transform in zip(chosen, fit.group.transforms, strict=True):
            transforms[index] = transform
        first = {} if self.members else {"terms": fit.terms, "members": tuple(chosen)}
        return replace(self, group=self.group.moved(transforms), errors=errors, **first)  # type: ignore[arg-type]


def align(
    pyramids: Sequence[Pyramid], starts: Sequence[Floats], models: Models, context: Context
) -> Alignment:
    """The linear stage."""
    coarse = align_coarsely(pyramids, starts, models, context)
    found = _fitted(coarse, coarse.group, _first_model(coarse, models), context)
    if captured := _captured(found):
        group = found.group
        pyramids = [p.interior if i in captured else p for i, p in enumerate(group.pyramids)]
        within = _fitted(coarse, replace(group, pyramids=tuple(pyramids)), found.model, context)
        found = min(found, within, key=lambda each: each.residual)
    if not models.auto or (better := _chosen_model(found)) == found.model:
        return found
    chosen = _fitted(coarse, found.group, better, context)
    return chosen if chosen.residual < 1.5 * found.residual + QUALITY.too_simple else found


def align_to(
    held: Group,
    pyramids: Sequence[Pyramid],
    starts: Sequence[Floats],
    models: Models,
    context: Context,
) -> Alignment:
    """`align` in the frame of `held`, where the first images stay as they are."""
    coarse, count = align_coarsely(pyramids, starts, models, context), len(held)
    # A held image that most of the others matched gives the way between the two frames.
    guide = next(min(members) for members in coarse.components if min(members) < count)
    joined = DisjointSet(len(pyramids), [*coarse.components, range(count)]).components()
    coarse = replace(coarse, components=sorted(joined, key=lambda members: 0 not in members))
    model = model_of(models.fitted)
    group = nearest_under(model, coarse.group, coarse.starts)
    to_held = np.linalg.solve(held.projections[guide], group.projections[guide])

    def in_held(own: Group) -> Group:
        moved = (
            model.start(m @ np.linalg.inv(to_held), held.shape) for m in own.projections[count:]
        )
        return replace(own, transforms=(*held.transforms, *moved), shape=held.shape)

    if not hasattr(held.transforms[0], "matrix"):
        return _fitted(coarse, in_held(group), models.fitted, context, count)
    # Matrices can be fitted in the block's own frame, which may lie far outside the other.
    fixed = [model.start(matrix @ to_held, group.shape) for matrix in held.projections]
    found = _fitted(
        coarse, group.moved([*fixed, *group.transforms[count:]]), models.fitted, context, count
    )
    return replace(
        found, group=in_held(found.group), errors=found.errors * geometry.pixel_size(to_held)
    )


def deformed(linear: Alignment, models: Models, held: Sequence[Transform] = ()) -> Alignment:
    """With a field for each component, if the model has one and the ties are the better for it."""
    if models.deformable is None:
        return linear
    group = linear.group.under(model_of(models.deformable))
    group = group.moved([*held, *group.transforms[len(held) :]])
    before = after = replace(linear, group=group, model=models.deformable)
    if all(
        check.error < QUALITY.least_gain and check.finest.quiet for check in before.checks.values()
    ):
        return before
    after = replace(after, members=())
    for members in linear.coarse.components:
        if len(members) > 1 and (free := np.greater_equal(members, len(held))).any():
            after = after.having(deform(group.subset(members), free, linear.context), members)
    return after if after.members and evidence_gained(before, after) > 0 else before


def evidence_gained(before: Alignment, after: Alignment) -> float:
    """By the ties that spoke best for each image before, measured again."""
    gain = 0.0
    for image, check in before.checks.items():
        was, pair = check.scored.best, after.checks[image].scored.pair
        gain += Measurement.of(pair, was.lattice, was.feature, rim=was.rim).evidence - was.evidence
    return gain


def _fitted(
    coarse: CoarseAlignment, group: Group, name: Named, context: Context, n_held: int = 0
) -> Alignment:
    """Each component is fitted alone, so that an unmatched image does not move the others."""
    before = _n_parameters(group)
    if group.model != model_of(name) or (group is coarse.group and coarse.searched and not n_held):
        group = nearest_under(model_of(name), group, coarse.starts)
    found = Alignment(coarse, group, name, np.full((len(group),) * 2, np.inf), context)

    def fit(chosen: list[int], free: Flags) -> Fit:
        start = found.group.subset(chosen)
        rough = _n_parameters(start) > before or (coarse.searched and len(coarse.sure) > 1)
        fits = fit_precisely(start, context, free, coarse.step_length, rough=rough)
        starts = [coarse.starts[index] for index in chosen]
        return _best(fits, start, starts, context, coarse.searched)

    for members in coarse.components:
        if len(members) == 1 or not (free := np.greater_equal(members, n_held)).any():
            continue
        together = fit(members, free)
        found, scores = found.having(together, members), imprecision(together)
        # An image that is much less precise than the rest needs a coarser level than they do.
        if scores.min() <= OPTIMIZATION[group.ndim].sharp:
            for image in np.array(members)[free & (scores > 1)].tolist():
                chosen = [*nearest(image, [x for x in members if x != image]), image]
                found = found.having(fit(chosen, np.equal(chosen, image)), chosen)
    return found


def _n_parameters(group: Group) -> int:
    return int(group.transforms[0].jacobian(np.zeros((1, group.ndim))).shape[2])


def _best(
    fits: list[Fit], start: Group, starts: Sequence[Floats], context: Context, searched: bool
) -> Fit:
    """The fit with the most evidence, or else the start, if that has clearly more.

    Faint images can drift away from the place that a matcher found for them.
    """
    stayed = not searched or start.gaps(fits[0].group).max() < QUALITY.harmless
    if len(fits) == 1 and stayed and context.max_shift == np.inf:
        return fits[0]

    def pairs(group: Group) -> Iterator[ImagePair]:
        """Each image with those before it. Its samples are dropped after its last pair."""
        views = View.all_of(group, starts)
        for n in range(1, len(views)):
            partners = [views[i] for i in nearest(n, range(n))]
            yield ImagePair(partners, views[n], context.max_shift)
            if len(partners) == MATCHING[2].partners:
                partners[-1].memo.clear()

    def evidence(placed: Iterable[ImagePair]) -> float:
        return sum(map(Scored.outline_of, scores, placed))

    middle, fine = MATCHING[start.ndim].sides[1:3]
    scores = [Scored(pair).measured(middle).measured(fine).completed() for pair in pairs(start)]
    values, own = [evidence(pairs(x.group)) for x in fits], evidence([x.pair for x in scores])
    # The start was fitted to these very ties, and owes some of its evidence to that.
    least = own - (1 - QUALITY.kept) * abs(own) - abs(own) ** 0.5
    if (most := max(values)) < least:
        return replace(fits[-1], group=start)
    # Between fits that are alike in evidence and in place, the coarser has the smaller error.
    best = fits[values.index(most)].group
    good = (
        x for x, value in zip(fits, values, strict=True) if value >= most - abs(most) ** 0.5 / 2
    )
    return [x for x in good if best.gaps(x.group).max() < QUALITY.largest_error][-1]


def _first_model(coarse: CoarseAlignment, models: Models) -> Named:
    """For "auto", the simplest that keeps the coarse alignment."""
    group, main = coarse.group, np.ix_(*[coarse.components[0]] * 2)
    if not models.auto:
        return models.fitted
    if not coarse.searched:
        return next(name for name in models.coarse_models if model_of(name) == group.model)
    near = 0.3 * group.spacing_for(MATCHING[group.ndim].sides[1])
    for name in MATRIX_MODELS[1 : 7 - group.ndim]:
        if group.gaps(nearest_under(model_of(name), group, coarse.starts))[main].max() < near:
            break
    return name


def _chosen_model(found: Alignment) -> Named:
    """The widest that any image's ties ask for, or that the fit shows beyond its own error."""
    checks = [check for check in found.checks.values() if check.scored.significant]
    if not checks:
        return found.model
    group, wanted = found.group, max(simplest(check.selection.afresh()) for check in checks)
    allowed = np.maximum(QUALITY.precise[0] * found.errors, QUALITY.precise[1])
    for name in MATRIX_MODELS[wanted:]:
        simpler = name in MATRIX_MODELS[: MATRIX_MODELS.index(str(found.model))]
        if (
            not simpler
            or (
                group.gaps(nearest_under(model_of(name), group, found.coarse.starts)) <= allowed
            ).all()
        ):
            break
    return name


def _captured(found: Alignment) -> set[int]:
    """Images with a rim whose ties within it disagree with the fit."""
    motions = motions_of(found.group.model, found.group.ndim)
    return {
        index
        for image, check in found.checks.items()
        if check.scored.sure
        and check.scored.pair.has_rim
        and not check.clean
        and not check.scored.by_rim
        if check.wanted >= 0
        and check.selection.under(motions).misfit > QUALITY.clean * check.finest.sample
        for index in (image, *check.partners)
        if found.group.pyramids[index].surround
    }
