"""Rough alignment. Refine from the start, and search ever wider only for what stays unsupported."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jrf.hookspecs import TransformModel
from jrf.registration.data.group import Group
from jrf.registration.matching.links import Link, Tree
from jrf.registration.matching.measure import FIRM, PLAIN, Partners, Support, Survey
from jrf.registration.matching.search import Reach, search
from jrf.registration.matching.starts import starts_for
from jrf.registration.optimize.newton import Fit, descend
from jrf.registration.settings import Run

# By dimension: the sides, in samples, of the first level and of the one where support is judged.
COARSEST_SIDE = {2: 24, 3: 14}
MIDDLE_SIDE = {2: 96, 3: 28}
CHANCE = 1.0  # the merit that a search finds in any two images, beyond that of a fixed start
LONGEST_DRIFT = 0.55  # radians, or relative stretch, that refinement can follow rather than guess


@dataclass(frozen=True)
class Rung:
    needs: str  # the motion without which it is not worth climbing
    reach: Reach
    worth: float  # of the support that it finds, since a wider search finds more by chance


RUNGS = {
    2: [
        Rung("shift", Reach(80, shift=0.25, turn=0.46), 0.9),
        Rung("shift", Reach(80, shift=1, turn=3.2), 0.7),
        Rung("shift", Reach(176, shift=0.15, turn=0.44), 0.9),  # night scenes share only detail
        Rung("zoom", Reach(80, shift=1, turn=0.45, zoom=0.6), 0.65),
        Rung("shear", Reach(40, shift=1, turn=0.65, zoom=0.4, shear=0.3), 0.55),
        Rung("zoom", Reach(48, shift=1, turn=3.2, zoom=0.55), 0.55),
    ],
    3: [
        Rung("shift", Reach(16, shift=0.3, turn=0.8), 0.85),
        Rung("shift", Reach(16, shift=1, turn=2.2), 0.7),
    ],
}


@dataclass(frozen=True)
class Located:
    """A group aligned to about a sample of the middle level."""

    group: Group
    sets: list[list[int]]  # that support each other, largest first
    firm: bool  # whether firm links join all of the images
    survey: Survey | None = None  # if no search was needed
    gain: float = 1.0


def locate(
    given: Group,
    models: Sequence[TransformModel],
    motions: Container[str],
    run: Run,
    *,
    n_rungs: int | None = None,
) -> Located:
    """Refinement tries each of the models in turn, and a search makes only the given motions."""
    links: list[Link] = []
    starts = []
    for start in starts_for(given, motions):
        starts.append(start)
        for worth, model in zip((1, 0.8), models, strict=False):
            fit = _refined(
                start.under(model), run, COARSEST_SIDE[given.ndim], MIDDLE_SIDE[given.ndim]
            )
            survey = Survey(fit.group)
            sets = survey.sets(partial(_note, links, start, fit, worth, run))
            if len(sets) == 1:
                return Located(fit.group, sets, True, survey, fit.gain)
    # Refinement may have left a good start, and a search may find nothing better.
    Survey(given).sets(partial(_note, links, given, None, 1, run))
    tree = Tree(starts[0].matrices)
    for link in links:
        if link.firm:
            tree.join(link)
    for rung in RUNGS[given.ndim][:n_rungs]:
        for start in _starts_of(rung, starts) if rung.needs in motions else ():
            for image, partners in tree.strays():
                rivals = [link for link in links if tree.bridges(link, image, partners[0])]
                bar = max((link.merit for link in rivals), default=0)
                together = _together(start, tree, image, partners)
                found = _climb(together, models, motions, rung, bar, run)
                links.append(replace(found, image=image, partners=partners))
                if found.firm:
                    tree.join(links[-1])
    firm = len(tree.sets()) == 1
    links.sort(key=lambda link: (link.support.some, link.merit), reverse=True)
    for link in links:
        if link.support.some:
            tree.join(link)
    sets = tree.sets()
    for link in links:
        tree.join(link)
    return Located(Group.place(given.pyramids, tree.poses, models[-1]), sets, firm)


def _starts_of(rung: Rung, starts: Sequence[Group]) -> Sequence[Group]:
    """The two likeliest. A search over all shifts needs only one, unless they differ in zoom."""
    zooms = [np.divide(start.scales, start.scales[0]) for start in starts[:2]]
    return starts[: 1 if rung.reach.shift >= 1 and np.allclose(zooms[0], zooms[-1]) else 2]


def _refined(group: Group, run: Run, first: float, last: float, *, alone: bool = False) -> Fit:
    """Refine from one side of grid to another: all of the images, or the last one alone."""
    free = np.arange(len(group)) == len(group) - 1 if alone else None
    spacings = group.spacing_for(first), group.spacing_for(last)
    return descend(group, *spacings, run.patient if alone else run.rough, run, free)


def _note(
    links: list[Link],
    start: Group,
    fit: Fit | None,
    worth: float,
    run: Run,
    image: int,
    partners: Partners,
    support: Support,
) -> bool:
    group = fit.group if fit else start
    links.append(_link(start, group, fit, image, partners, support, worth, run))
    return links[-1].firm


def _link(
    start: Group,
    group: Group,
    fit: Fit | None,
    image: int,
    partners: Partners,
    support: Support,
    worth: float,
    run: Run,
) -> Link:
    """Judge where an image has got to from `start`. Only a refined position can be firm."""
    firm, agreed = False, support.by_edges if run.deforms else support.agreed
    if fit is not None and agreed and support.strength > FIRM[group.ndim]:
        # Two outlines agree at almost any angle. A large error or a long drift gives that away.
        pair, plain = [image, partners[0]], support.strength > PLAIN
        error = 0 if plain or run.deforms else fit.errors[image, list(partners)].min()
        own, other = np.linalg.solve(start.matrices[pair], group.matrices[pair])[:, :-1, :-1]
        near = np.abs(own - other).max() < LONGEST_DRIFT
        firm = bool(near and error < group.spacing_for(MIDDLE_SIDE[group.ndim]))
    matrix = group.matrices[image] @ np.linalg.inv(group.matrices[partners[0]])
    return Link(image, partners, matrix, support, firm, worth * support.merit)


def _together(start: Group, tree: Tree, image: int, partners: Partners) -> Group:
    """The partners, linked as they are but around the first one's start, and then the image."""
    to_start = np.linalg.solve(tree.poses[partners[0]], start.matrices[partners[0]])
    poses = [*(tree.poses[index] @ to_start for index in partners), start.matrices[image]]
    return Group.place([start.pyramids[i] for i in (*partners, image)], poses, start.model)


def _climb(
    together: Group,
    models: Sequence[TransformModel],
    motions: Container[str],
    rung: Rung,
    bar: float,
    run: Run,
) -> Link:
    """The best that one search finds for the last image. To be firm, it must come near `bar`."""
    last, found = len(together) - 1, []
    others = tuple(range(last))
    for rank, matrix in enumerate(search(together, rung.reach, motions, run.workers)):
        candidate = Group.place(together.pyramids, [*together.matrices[:-1], matrix], models[0])
        for group, fit, worth in _attempts(candidate, models, rung.reach.side, run):
            support = Survey(group).between(last, others)
            link = _link(candidate, group, fit, last, others, support, rung.worth * worth, run)
            if link.firm and link.merit > 0.9 * rung.worth * worth * bar:
                return link
            found.append(replace(link, firm=False))
            if not support.some and support.strength < (3 if rank else 2 * (fit is not None)):
                break
    best = max(found, key=lambda link: link.merit)
    return best if best.support.some else replace(best, merit=best.merit - CHANCE)


def _attempts(
    candidate: Group, models: Sequence[TransformModel], side: float, run: Run
) -> Iterator[tuple[Group, Fit | None, float]]:
    """A candidate as it was found, then refined. Faint images are lost if refined too coarsely."""
    yield candidate, None, 1.0
    last = max(side, MIDDLE_SIDE[candidate.ndim])
    for model, first, worth in ((models[0], last, 1.0), (models[-1], last / 2, 0.9)):
        fit = _refined(candidate.under(model), run, first, last, alone=True)
        yield fit.group, fit, worth
