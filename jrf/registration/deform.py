"""Deformation after a linear stage: coarse to fine, and only as supple as the images ask for."""

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import Self, cast

import numpy as np

from jrf.core.arrays import Flags, Floats
from jrf.hookspecs import Deformation
from jrf.registration.data.group import Group
from jrf.registration.data.windows import Windows
from jrf.registration.matching.measure import GroupEvidence, nearest
from jrf.registration.optimize.newton import measure
from jrf.registration.optimize.springs import Network, Stiffness, springs_of
from jrf.registration.settings import Context, LevelSettings
from jrf.registration.terms import Term

# By dimension, in samples.
FIRST_SIDE = {2: 48, 3: 24}
NEAREST_NODES = {2: 10, 3: 8.5}
WINDOWS_PER_CELL = {2: 6, 3: 16}

FEWEST_WINDOWS, MOST_WINDOWS = 1024, 16384
FEW_NODES, MOST_NODES = 400, 2000  # a grid with few is always refined, and one with more never
EVIDENCE = 0.15  # in between, the images must decide this much of a node
REACH = 6  # the penalty also pulls toward the linear fit, over the frame's length divided by this
FIRST_WEIGHT, HEAVIEST_START, WEIGHTS = 100.0, 3000.0, (3.0, 1e7)  # of the penalty
CAUTION = 2.5  # times the weight that would best predict the images
REGION = 10  # samples; windows closer than that share their luck
ITERATIONS, FREE_ITERATIONS = 8, 4  # the first ones leave the weight alone
LONGEST_STEP, TOLERANCE = 2.0, 0.006  # samples
FIRST_GAIN, LARGEST_GAIN = 1.5, 4.0
REAL = 0.55  # the share of what a false field of its size would lose, that a real one must gain
WIDESPREAD = 0.7  # agreement in this share of the regions vouches for all of a field


@dataclass(frozen=True)
class Field:
    """Where the fit of a deformation stands."""

    group: Group
    free: Flags
    weight: float = 4 * FIRST_WEIGHT
    evidence: float = 1.0
    terms: tuple[Term, ...] = ()
    windows: Windows | None = None
    noise: Floats | None = None  # (window, image, axis): a motion that luck alone could give

    @property
    def first(self) -> Deformation:
        """That of a free image. They all have the same nodes."""
        return cast(Deformation, self.group.transforms[int(self.free.argmax())])

    @property
    def parameters(self) -> Floats:
        """(node, image and axis). Those of an image that is held count as 0."""
        pairs = zip(self.group.transforms, self.free, strict=True)
        zeros = np.zeros_like(self.first.parameters)
        return np.hstack([cast(Deformation, t).parameters if free else zeros for t, free in pairs])

    def stepped(self, step: Floats) -> Group:
        steps = step.reshape(len(step), len(self.group), -1).swapaxes(0, 1)
        moves = zip(self.group.transforms, steps, self.free, strict=True)
        return self.group.moved([t.stepped(each) if free else t for t, each, free in moves])

    def refined(self, spacing: float) -> Self:
        """With as many nodes as suit samples this far apart."""
        first, ndim = self.first, self.group.ndim
        most = MOST_NODES if self.evidence > EVIDENCE else FEW_NODES
        if first.spacing < 2 * NEAREST_NODES[ndim] * spacing or len(first.parameters) > most:
            return self
        pairs = zip(self.group.transforms, self.free, strict=True)
        finer = [cast(Deformation, t).refined() if free else t for t, free in pairs]
        return replace(self, group=self.group.moved(finer)).refined(spacing)


def deform(group: Group, free: Flags, context: Context) -> tuple[Field, Floats] | None:
    """Deform the free images. The errors are between each two, in pixels of the frame.

    It gives None if the linear placement is as good, so that aligned images stay as they are.
    """
    field, coarsest = Field(group, free), int(math.log2(group.spacing_for(FIRST_SIDE[group.ndim])))
    # The few patches of a lazy image's fine levels cannot hold a field.
    finest = next(n for n in count() if not any(x.patches for x in group.levels(2**n)))
    for level in range(max(coarsest, finest), finest - 1, -1):
        settings = context.middle if level > finest else context.fine
        field = _converge(field.refined(2**level), 2**level, settings, context)
    return (field, _errors(field)) if _is_real(field, group) else None


def _converge(field: Field, spacing: float, settings: LevelSettings, context: Context) -> Field:
    """Newton steps on one set of windows, while the penalty's weight settles."""
    from scipy import sparse

    group, first, ndim = field.group, field.first, field.group.ndim
    steps, area = group.steps(spacing), math.prod(group.shape)
    wanted = min(int(WINDOWS_PER_CELL[ndim] * area / first.spacing**ndim), MOST_WINDOWS)
    windows = settings.draw(group, spacing, max(wanted, FEWEST_WINDOWS), context.rng, local=True)
    network = Network(first.jacobian(windows.centres), steps, field.free)
    scale = area / (len(windows) * settings.window**ndim * spacing)
    tension = first.spacing**ndim * (REACH / max(group.shape)) ** 4
    penalty = sparse.csr_array(first.penalty() + tension * sparse.eye_array(len(first.parameters)))
    places = (windows.centres // (REGION * steps)).astype(int) @ 65536 ** np.arange(ndim)
    regions = np.unique(places, return_inverse=True)[1][:, None]
    terms = tuple(term.started(windows, group, context.rng) for term in settings.terms)
    weight, gains = min(field.weight / 4, HEAVIEST_START), np.full(len(windows), FIRST_GAIN)
    stiffness, last, change = None, None, math.inf
    for done in range(ITERATIONS):
        found = measure(
            field.group, windows, terms, context.workers, springs_of, len(windows.batches)
        )
        forces, springs, terms = found[0].T * np.float32(scale), *found[1:]
        parameters = field.parameters
        bending = penalty @ parameters
        if stiffness and done >= FREE_ITERATIONS:
            # MacKay's rule: the field's energy should equal the work that the noise can do.
            luck = network.to_nodes @ (
                forces * context.rng.choice([-1, 1], regions.max() + 1)[regions]
            )
            noise = stiffness.response(luck)
            best = CAUTION * np.vdot(luck, noise) / (np.vdot(parameters, bending) + 1e-12)
            change = float(np.clip(np.clip(best, *WEIGHTS) / weight, 0.25, 10))
            weight *= change
        stiffness = Stiffness(network, springs, scale / gains, penalty * weight)
        step = -stiffness.response(network.to_nodes @ forces + weight * bending)
        lengths = np.linalg.norm(step.reshape(-1, ndim), axis=1).repeat(ndim).reshape(step.shape)
        step /= np.maximum(lengths / (LONGEST_STEP * spacing), 1)
        field, moved = replace(field, group=field.stepped(step)), network.to_windows @ step
        if last is not None:  # a window that moves on the same way is softer than it seemed
            again = (moved * last * stiffness.own).sum(1)
            again /= (last * last * stiffness.own).sum(1) + 1e-30
            gains = (gains / (1 - again).clip(0.6, 2)).clip(1, LARGEST_GAIN)
        last, by_image = moved, moved.reshape(len(windows), -1, ndim)
        size = np.abs(by_image - by_image[:, :1]).mean() / spacing
        if size < TOLERANCE * (1 if spacing == 1 else 4) and 0.5 < change < 2:
            break
    assert stiffness
    noise = (network.to_windows @ noise).reshape(by_image.shape)
    return Field(field.group, field.free, weight, stiffness.evidence, terms, windows, noise)


def _is_real(field: Field, start: Group) -> bool:
    """Whether the field gained about as much agreement as a false one of its size would lose.

    A field that has only slid along edges, or fitted what one sensor alone sees, gains little.
    """
    assert field.windows
    mirrored = field.parameters.reshape(-1, len(start), start.ndim)[::-1]
    false = field.stepped(np.roll(mirrored, 1, -1).reshape(len(mirrored), -1))
    own, before, wrong = (_agreement(field.windows, each) for each in (field.group, start, false))
    return own - before > REAL * (own - wrong) > 0


def _agreement(windows: Windows, group: Group) -> float:
    """The squared correlation of gradients, summed over windows and neighbours in the list."""
    mapped, total = windows.mapped(group.transforms), 0.0
    for index in range(min(windows.n_spread + 1, len(windows.batches))):
        batch = windows.sample(mapped, index)
        slopes = batch.gradients.reshape(*batch.gradients.shape[:2], -1, batch.valid.shape[-1])
        powers = np.einsum("bdpl,bdpl->bdl", slopes, slopes) + np.float32(1e-5)
        products = np.einsum("bdpl,bdpl->bdl", slopes[:, 1:], slopes[:, :-1])
        total += float((products / powers[:, 1:] * (products / powers[:, :-1])).sum(dtype=float))
    return total


def _errors(field: Field) -> Floats:
    """From luck; and where regions give no evidence, the field may be off by its own size."""
    assert field.windows
    assert field.noise is not None
    group, measured = field.group, GroupEvidence(field.group)
    everyone = range(len(group))
    shares = [
        max(measured.between(i, (j,)).share for j in nearest(i, everyone)[1:]) for i in everyone
    ]
    moved = (field.first.jacobian(field.windows.centres) @ field.parameters).reshape(
        field.noise.shape
    )
    unsure = np.maximum(1 - np.array(shares) / WIDESPREAD, 0)
    errors: Floats = np.hypot(
        2 * _apart(field.noise), _apart(moved) * np.maximum(unsure, unsure[:, None])
    )
    return errors


def _apart(motions: Floats) -> Floats:
    """The mean distance between each two images' motions, (window, image, axis)."""
    some = motions[:: len(motions) // 512 + 1]
    apart: Floats = np.linalg.norm(some[:, None] - some[:, :, None], axis=-1).mean(0)
    return apart
