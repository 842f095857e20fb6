"""Coarse alignment: refine from the start, and ask the matchers only for what stays unmatched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from jrf.core.arrays import Floats
from jrf.core.components import Components, DisjointSet
from jrf.hookspecs import Matcher
from jrf.registration.data.group import Group
from jrf.registration.data.models import Models, model_of, motions_of
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.matching.forest import (
    CoarseAlignment,
    Forest,
    Link,
    Partners,
    Scores,
    nearest,
)
from jrf.registration.matching.pair import ImagePair, View
from jrf.registration.matching.score import SIMILARITY, Scored, is_allowed, polished
from jrf.registration.optimize.refine import Fit, descend
from jrf.registration.settings import MATCHING, Context
from jrf.ties import Ties


def align_coarsely(
    pyramids: Sequence[Pyramid], starts: Sequence[Floats], models: Models, context: Context
) -> CoarseAlignment:
    given = Group.place(pyramids, starts, model_of(models.coarse_models[0]))
    tries = [_Refinement(given.under(model_of(x)), starts, context) for x in models.coarse_models]
    # Each model is first given up at its first failure, since the next may well do better.
    for thorough, each in product((False, True), tries):
        components = _connected(len(given), context.reference, each.accept, thorough=thorough)
        if len(components) == 1 and not context.given_start:
            found = each.fit.group, starts, components, components, each.fit.step_length
            return CoarseAlignment(*found, scores=each.scores)
    links = [Link(i, others[0], x) for each in tries for (i, others), x in each.scores.items()]
    forest = Forest(View.all_of(given, starts), links)
    # A user's start competes with its refinement, which a rim or a decoy may have drawn away.
    forest.join(lambda scored: scored.conclusive and not context.given_start)
    for matcher in context.matchers:
        if matcher.effort > MATCHING[given.ndim].cheap:
            forest.join(lambda scored: scored.sure and not scored.usual.repeats)
        for image, partners in forest.unmatched():
            for pair in forest.pairs(image, partners, context):
                if not forest.connected(image, partners[0]):
                    start = Link(image, partners[0], Scored(pair))
                    _search(forest, start, matcher, models, context)
    return forest.finished(tries[-1].given.model)


@dataclass(frozen=True, eq=False)
class _Refinement:
    """A fit on intensities from the start, and the scores of its pairs, each made on demand."""

    given: Group
    starts: Sequence[Floats]
    context: Context
    scores: Scores = field(default_factory=dict)

    @cached_property
    def fit(self) -> Fit:
        first, last = map(self.given.spacing_for, MATCHING[self.given.ndim].refined_sides)
        return descend(self.given, first, last, self.context.coarse, self.context, None)

    @cached_property
    def views(self) -> list[View]:
        return View.all_of(self.fit.group, self.starts)

    def accept(self, image: int, partners: Partners) -> bool:
        if (image, partners) not in self.scores:
            fixed = [self.views[index] for index in partners]
            if not is_allowed(pair := ImagePair(fixed, self.views[image], self.context.max_shift)):
                return False
            self.scores[image, partners] = Scored.of(pair)
        return self.scores[image, partners].conclusive


def _search(
    forest: Forest, start: Link, matcher: Matcher, models: Models, context: Context
) -> None:
    """Polish and score a matcher's proposals, until the best so far is conclusive."""
    pair, costly = start.scored.pair, matcher.effort > MATCHING[2].cheap
    own = motions_of(model_of(models.fitted), pair.ndim)
    widest = own | motions_of(model_of(models.coarse_models[-1]), pair.ndim)
    if models.auto and pair.ndim == 2:
        own = widest = widest | {"tilt"}
    nested = [own & {"shift", "turn"}, own & SIMILARITY, widest - {"tilt"}, widest]
    motions = list(dict.fromkeys(nested))
    for proposal in matcher.propose(pair, own, context.workers):
        if not is_allowed(moved := pair.moved(_as_matrix(proposal, widest))):
            continue
        for rim in (False, True)[: 1 + pair.has_rim]:
            best = forest.best(start.image, start.partner)
            bar = best.best.evidence if best and best.sure else 0
            if not (rim and bar):  # an outline is fitted rigidly, and only for want of better
                allowed = motions[:1] if rim else motions
                found = polished(moved, allowed, bar, rim=rim, closely=costly and not rim)
                forest.links.append(replace(start, scored=found))
                if found.sure and found.usual.rivalled and (other := found.usual.runner_up):
                    found = polished(other.pair, allowed, 0, rim=rim, closely=False)
                    forest.links += [replace(start, scored=found)] * is_allowed(found.pair)
        if (best := forest.best(start.image, start.partner)) and best.conclusive:
            break
    forest.join(lambda scored: scored.conclusive)


def _as_matrix(proposal: Floats | Ties, motions: frozenset[str]) -> Floats:
    if not isinstance(proposal, Ties):
        return np.asarray(proposal, float)
    matrix = proposal.fit(motions - {"tilt"})
    for _ in range(2 if "tilt" in motions else 0):
        matrix = proposal.fit(motions, matrix)
    return matrix


def choices(image: int, members: Sequence[int], reference: int) -> list[Partners]:
    """A few members together, whose mean has the least noise, and then each of them alone.

    The reference comes first among them, so that all images are sampled on its lattice.
    """
    near = tuple(dict.fromkeys([reference] * (reference in members) + [*nearest(image, members)]))
    return list(dict.fromkeys([near[: MATCHING[2].partners], *((index,) for index in near)]))


def _connected(
    count: int, reference: int, accept: Callable[[int, Partners], bool], *, thorough: bool
) -> Components:
    """The components that accepted matches join."""
    joined, tried = DisjointSet(count), set[frozenset[Partners]]()
    # The second sweep lets an image try the components that grew after its turn.
    order = sorted(range(count), key=lambda index: abs(index - reference))
    for turn, image in enumerate(order * 2):
        others = (
            x for x in joined.components() if image not in x and not set(x).isdisjoint(order[:turn])
        )
        for members in list(others)[: MATCHING[2].targets]:
            for partners in choices(image, members, reference):
                if (key := frozenset([(image,), partners])) not in tried:
                    tried.add(key)
                    if accept(image, partners):
                        joined.merge(partners[0], image)
                        break
        if not thorough and not joined.connected(image, reference):
            break
    return joined.components()
