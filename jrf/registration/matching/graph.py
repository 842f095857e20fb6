"""Rough alignment. Refine from the start, and search ever wider only for what stays unsupported."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jrf.hookspecs import TransformModel
from jrf.registration.data.group import Group
from jrf.registration.matching.links import Link, Tree
from jrf.registration.matching.measure import ACCEPTED, PLAIN, Evidence, GroupEvidence, Partners
from jrf.registration.matching.search import SearchRange, search
from jrf.registration.matching.starts import starts_for
from jrf.registration.optimize.refine import Fit, descend
from jrf.registration.settings import Context

# By dimension: the sides, in samples, of the first level and of the one where evidence is judged.
COARSEST_SIDE = {2: 24, 3: 14}
MIDDLE_SIDE = {2: 96, 3: 28}
CHANCE = 1.0  # the score that a search finds in any two images, beyond that of a fixed start
LONGEST_DRIFT = 0.55  # radians, or relative stretch, that refinement can follow rather than guess


@dataclass(frozen=True)
class Search:
    needs: str  # the motion without which it is not worth climbing
    range: SearchRange
    worth: float  # of the evidence that it finds, since a wider search finds more by chance


SEARCHES = {
    2: [
        Search("shift", SearchRange(80, shift=0.25, turn=0.46), 0.9),
        Search("shift", SearchRange(80, shift=1, turn=3.2), 0.7),
        Search(
            "shift", SearchRange(176, shift=0.15, turn=0.44), 0.9
        ),  # night scenes share only detail
        Search("zoom", SearchRange(80, shift=1, turn=0.45, zoom=0.6), 0.65),
        Search("shear", SearchRange(40, shift=1, turn=0.65, zoom=0.4, shear=0.3), 0.55),
        Search("zoom", SearchRange(48, shift=1, turn=3.2, zoom=0.55), 0.55),
    ],
    3: [
        Search("shift", SearchRange(16, shift=0.3, turn=0.8), 0.85),
        Search("shift", SearchRange(16, shift=1, turn=2.2), 0.7),
    ],
}


@dataclass(frozen=True)
class CoarseAlignment:
    """A group aligned to about a sample of the middle level."""

    group: Group
    components: list[list[int]]  # that evidence each other, largest first
    accepted: bool  # whether accepted links join all of the images
    measured: GroupEvidence | None = None  # if no search was needed
    step_length: float = 1.0


def align_coarsely(
    given: Group,
    models: Sequence[TransformModel],
    motions: Container[str],
    context: Context,
    *,
    n_searches: int | None = None,
) -> CoarseAlignment:
    """Refinement tries each of the models in turn, and a search makes only the given motions."""
    links: list[Link] = []
    starts = []
    for start in starts_for(given, motions):
        starts.append(start)
        for worth, model in zip((1, 0.8), models, strict=False):
            fit = _refined(
                start.under(model), context, COARSEST_SIDE[given.ndim], MIDDLE_SIDE[given.ndim]
            )
            measured = GroupEvidence(fit.group)
            components = measured.components(partial(_note, links, start, fit, worth, context))
            if len(components) == 1:
                return CoarseAlignment(fit.group, components, True, measured, fit.step_length)
    # Refinement may have left a good start, and a search may find nothing better.
    GroupEvidence(given).components(partial(_note, links, given, None, 1, context))
    tree = Tree(starts[0].matrices)
    for link in links:
        if link.accepted:
            tree.join(link)
    for attempt in SEARCHES[given.ndim][:n_searches]:
        for start in _starts_of(attempt, starts) if attempt.needs in motions else ():
            for image, partners in tree.unmatched():
                others = [link for link in links if tree.bridges(link, image, partners[0])]
                bar = max((link.score for link in others), default=0)
                together = _together(start, tree, image, partners)
                found = _searched(together, models, motions, attempt, bar, context)
                links.append(replace(found, image=image, partners=partners))
                if found.accepted:
                    tree.join(links[-1])
    accepted = len(tree.components()) == 1
    links.sort(key=lambda link: (link.evidence.some, link.score), reverse=True)
    for link in links:
        if link.evidence.some:
            tree.join(link)
    components = tree.components()
    for link in links:
        tree.join(link)
    return CoarseAlignment(
        Group.place(given.pyramids, tree.poses, models[-1]), components, accepted
    )


def _starts_of(attempt: Search, starts: Sequence[Group]) -> Sequence[Group]:
    """The two likeliest. A search over all shifts needs only one, unless they differ in zoom."""
    zooms = [np.divide(start.scales, start.scales[0]) for start in starts[:2]]
    return starts[: 1 if attempt.range.shift >= 1 and np.allclose(zooms[0], zooms[-1]) else 2]


def _refined(
    group: Group, context: Context, first: float, last: float, *, alone: bool = False
) -> Fit:
    """Refine from one side of grid to another: all of the images, or the last one alone."""
    free = np.arange(len(group)) == len(group) - 1 if alone else None
    spacings = group.spacing_for(first), group.spacing_for(last)
    return descend(group, *spacings, context.faint if alone else context.coarse, context, free)


def _note(
    links: list[Link],
    start: Group,
    fit: Fit | None,
    worth: float,
    context: Context,
    image: int,
    partners: Partners,
    evidence: Evidence,
) -> bool:
    group = fit.group if fit else start
    links.append(_link(start, group, fit, image, partners, evidence, worth, context))
    return links[-1].accepted


def _link(
    start: Group,
    group: Group,
    fit: Fit | None,
    image: int,
    partners: Partners,
    evidence: Evidence,
    worth: float,
    context: Context,
) -> Link:
    """Judge where an image got to from `start`. Only a refined position is accepted."""
    accepted, agreed = False, evidence.by_edges if context.deforms else evidence.agreed
    if fit is not None and agreed and evidence.strength > ACCEPTED[group.ndim]:
        # Two outlines agree at almost any angle. A large error or a long drift gives that away.
        pair, plain = [image, partners[0]], evidence.strength > PLAIN
        error = 0 if plain or context.deforms else fit.errors[image, list(partners)].min()
        own, other = np.linalg.solve(start.matrices[pair], group.matrices[pair])[:, :-1, :-1]
        near = np.abs(own - other).max() < LONGEST_DRIFT
        accepted = bool(near and error < group.spacing_for(MIDDLE_SIDE[group.ndim]))
    matrix = group.matrices[image] @ np.linalg.inv(group.matrices[partners[0]])
    return Link(image, partners, matrix, evidence, accepted, worth * evidence.score)


def _together(start: Group, tree: Tree, image: int, partners: Partners) -> Group:
    """The partners, linked as they are but around the first one's start, and then the image."""
    to_start = np.linalg.solve(tree.poses[partners[0]], start.matrices[partners[0]])
    poses = [*(tree.poses[index] @ to_start for index in partners), start.matrices[image]]
    return Group.place([start.pyramids[i] for i in (*partners, image)], poses, start.model)


def _searched(
    together: Group,
    models: Sequence[TransformModel],
    motions: Container[str],
    attempt: Search,
    bar: float,
    context: Context,
) -> Link:
    """The best that one search finds for the last image. It is accepted only near `bar`."""
    last, found = len(together) - 1, []
    others = tuple(range(last))
    for rank, matrix in enumerate(search(together, attempt.range, motions, context.workers)):
        candidate = Group.place(together.pyramids, [*together.matrices[:-1], matrix], models[0])
        for group, fit, worth in _attempts(candidate, models, attempt.range.side, context):
            evidence = GroupEvidence(group).between(last, others)
            link = _link(
                candidate, group, fit, last, others, evidence, attempt.worth * worth, context
            )
            if link.accepted and link.score > 0.9 * attempt.worth * worth * bar:
                return link
            found.append(replace(link, accepted=False))
            if not evidence.some and evidence.strength < (3 if rank else 2 * (fit is not None)):
                break
    best = max(found, key=lambda link: link.score)
    return best if best.evidence.some else replace(best, score=best.score - CHANCE)


def _attempts(
    candidate: Group, models: Sequence[TransformModel], side: float, context: Context
) -> Iterator[tuple[Group, Fit | None, float]]:
    """A candidate as it was found, then refined. Faint images are lost if refined too coarsely."""
    yield candidate, None, 1.0
    last = max(side, MIDDLE_SIDE[candidate.ndim])
    for model, first, worth in ((models[0], last, 1.0), (models[-1], last / 2, 0.9)):
        fit = _refined(candidate.under(model), context, first, last, alone=True)
        yield fit.group, fit, worth
