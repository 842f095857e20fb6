"""Whether two placed images show the same thing, mainly by the directions of their edges."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jrf import filters, geometry, kernels
from jrf.core.arrays import Pixels, Shape
from jrf.core.components import Components, DisjointSet
from jrf.mixture import mutual_information
from jrf.registration.data.group import Group

# By dimension, in samples.
GRID_SIDE = {2: 160, 3: 40}
REGION_SIDE = {2: 16, 3: 8}
N_SHIFTS = {2: 7**2, 3: 5**3}
MEAN_SIDE = {2: 15, 3: 7}  # of the window whose mean direction is removed

DISCOUNT = {2: 1.0, 3: 0.7}  # a search of a volume has more ways to find agreement by chance
SOME = 6.0  # evidence, in standard deviations of chance
ACCEPTED = {2: 8.0, 3: 11.0}
PLAIN = 16.0  # more than outlines alone can give
MOST_OUTLIERS = 0.25
MOST_PARTNERS = 4
MOST_COMPONENTS = 6  # that an image is compared with, so that many unrelated cost linear time
PEAK = 0.4  # the share of a region's peak that is kept out of its chance
SMALL_OVERLAP = 600  # samples; in so few, a fit can agree by chance, and chance is ill known
NEGLIGIBLE = 0.5  # samples

Partners = tuple[int, ...]


class Connections(NamedTuple):
    """The components that evidence joins, from the strictest kind to the loosest."""

    agreed: Components
    by_edges: Components
    some: Components


@dataclass(frozen=True)
class Evidence:
    strength: float  # the agreement at the estimate, in standard deviations of chance
    outlier_fraction: float  # the share of decided regions whose agreement peaks elsewhere
    share: float  # of the regions with edges in both, those that agree
    information: float = 0.0  # what the intensities share, if the edges give no evidence

    @property
    def by_edges(self) -> bool:
        return self.strength > SOME

    @property
    def some(self) -> bool:
        return self.by_edges or self.information > 0

    @property
    def score(self) -> float:
        """For ranking. Shared intensities count as a little more than the least by edges."""
        return (
            SOME + 3 * self.information
            if self.information
            else self.strength * (1 - self.outlier_fraction)
        )

    @property
    def agreed(self) -> bool:
        return self.by_edges and self.outlier_fraction < MOST_OUTLIERS


class GroupEvidence:
    """The evidence among a group's images, measured as it is asked for."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.spacing = group.spacing_for(GRID_SIDE[group.ndim])
        steps, side = group.steps(self.spacing), REGION_SIDE[group.ndim]
        lengths = (np.array(group.shape) - 1) / steps
        self._to_frame = geometry.MatrixMap(geometry.scaling(steps))
        self._shape = tuple(int(length) + 1 for length in lengths)
        self._regions = [math.ceil(length / side) for length in self._shape]
        self._regions[-1] += self._regions[-1] % (kernels.LANES // side)
        self._values: dict[int, Pixels] = {}
        self._fields: dict[int, Pixels] = {}
        self._known: dict[frozenset[tuple[int, ...]], Evidence] = {}

    def between(self, image: int, partners: Partners) -> Evidence:
        """The evidence of one image by the mean edge directions of others."""
        keyframe = frozenset([(image,), partners])
        if keyframe not in self._known:
            fields = [self._field(index) for index in partners]
            found = self._compare(sum(fields[1:], fields[0]), self._field(image))
            if not found.by_edges:
                shared = shared_information(self._values[image], self._values[partners[0]])
                found = replace(found, information=shared)
            self._known[keyframe] = found
        return self._known[keyframe]

    def components(self, accept: Callable[[int, Partners, Evidence], bool]) -> Components:
        """The components of images that connections of accepted evidence join, largest first."""
        joined, visited = DisjointSet(len(self.group)), dict[int, int]()
        # The second sweep lets an image try the components that grew after its turn.
        for turn, image in enumerate([*range(len(self.group))] * 2):
            latest = {joined.roots[i]: t for i, t in sorted(visited.items(), key=lambda x: x[1])}
            latest.pop(joined.roots[image], None)
            others = sorted(latest, key=lambda root: (len(joined.subset(root)), latest[root]))
            for root in others[::-1][:MOST_COMPONENTS]:
                choices = _partners(image, sorted(joined.subset(root)))
                if any(accept(image, each, self.between(image, each)) for each in choices):
                    joined.merge(root, image)
            visited[image] = turn
        return joined.components()

    def connections(self) -> Connections:
        agreed = self.components(lambda _, __, evidence: evidence.agreed)
        if len(agreed) == 1:
            return Connections(agreed, agreed, agreed)
        by_edges = self.components(lambda _, __, evidence: evidence.by_edges)
        return Connections(agreed, by_edges, self.components(lambda _, __, evidence: evidence.some))

    def is_plain(self) -> bool:
        """Whether every pair that was compared agrees in far more than its outlines."""
        return all(each.strength > PLAIN for each in self._known.values())

    def has_outliers(self) -> bool:
        """Whether regions peak elsewhere, among the pairs that were found to be supported."""
        return any(
            each.by_edges and each.outlier_fraction > MOST_OUTLIERS / 2
            for each in self._known.values()
        )

    def holds_for(self, moved: Group) -> bool:
        """Whether the same images, placed a little differently, would be supported as before."""
        return bool(self.group.gaps(moved).max() < NEGLIGIBLE * self.spacing)

    def _field(self, index: int) -> Pixels:
        if index not in self._fields:
            group, side = self.group, REGION_SIDE[self.group.ndim]
            to_world = geometry.compose(self._to_frame, group.transforms[index])
            spacing = self.spacing * group.scales[index]
            values = self._values[index] = group.pyramids[index].read(
                to_world, self._shape, spacing
            )
            padded = tuple((count + 1) * side for count in self._regions)
            self._fields[index] = orientation(values, padded, side // 2)[0]
        return self._fields[index]

    def _compare(self, fixed: Pixels, moving: Pixels) -> Evidence:
        """Each region is correlated over small shifts. The other shifts tell what chance gives."""
        ndim, n_shifts = self.group.ndim, N_SHIFTS[self.group.ndim]
        surfaces = np.empty((*self._regions, n_shifts), np.float32)
        out = surfaces if ndim == 3 else surfaces[None]
        kernels.region_agreement(filters.volumes(fixed), filters.volumes(moving), out)
        surfaces = surfaces.reshape(-1, n_shifts)
        here, best = surfaces[:, n_shifts // 2], surfaces.max(1)
        variances = np.maximum((surfaces * surfaces).sum(1) - PEAK * best * best, 0) / (
            n_shifts - PEAK
        )
        strength = float(here.sum()) / (math.sqrt(variances.sum()) + 1e-9)
        shared = np.count_nonzero(fixed[0] * moving[0])
        strength *= float(shared / (shared + SMALL_OVERLAP)) * DISCOUNT[ndim]
        chance = np.sqrt(variances)
        busy = np.count_nonzero(chance > 0.2 * chance.sum() / len(chance))
        chance = np.hypot(chance, 0.2 * chance.sum() / len(chance))  # empty regions get no vote
        agree = np.count_nonzero((here > 2 * chance) & (here > best / 2))
        elsewhere = np.count_nonzero((best > 4 * chance) & (here < best / 2))
        return Evidence(
            strength, float(elsewhere / (agree + elsewhere + 1)), float(agree / (busy + 1))
        )


def nearest(image: int, members: Sequence[int]) -> Partners:
    """A few members to stand for a set. Neighbours in the list are usually the most alike."""
    return tuple(sorted(members, key=lambda index: abs(index - image))[:MOST_PARTNERS])


def _partners(image: int, members: Sequence[int]) -> list[Partners]:
    """The nearest member; then several, whose mean has less noise; then each of those alone."""
    near = nearest(image, members)
    return [near] if len(near) == 1 else [near[:1], near, *((index,) for index in near[1:])]


def orientation(values: Pixels, padded: Shape, margin: int = 0) -> tuple[Pixels, float]:
    """An image's edge directions, (2 or 5, *padded) with zeros around them, and their energy."""
    ndim = values.ndim
    field = np.zeros((2 if ndim == 2 else 5, *padded), np.float32)
    energy = kernels.orientation_field(
        filters.volume(values), MEAN_SIDE[ndim], margin, filters.volumes(field)
    )
    return field, energy


N_BINS = 12
FEWEST_SAMPLES = 2000
LEAST_SHARED = 0.2  # of the smaller entropy
SHIFT = 0.06  # of an axis; the information must fall by `FALL` at each such shift
FALL = 0.92


def shared_information(first: Pixels, second: Pixels) -> float:
    """Mutual information over the smaller entropy, if it is high and peaks here. Otherwise 0."""
    a, b = _bins(first), _bins(second)
    here = _shared(a, b)
    if here < LEAST_SHARED:
        return 0.0
    for axis, length in enumerate(a.shape):
        shift = max(1, round(SHIFT * length))
        x, y = np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0)
        if max(_shared(x[shift:], y[:-shift]), _shared(x[:-shift], y[shift:])) > FALL * here:
            return 0.0
    return here


def _bins(values: Pixels) -> Pixels:
    """Levels that round to equal bins."""
    known = np.isfinite(values)
    low, high = values.min(where=known, initial=3e38), values.max(where=known, initial=-3e38)
    scale = (N_BINS - 0.01) / (high - low) if low < high else np.nan
    return np.asarray(np.floor((values - low) * scale), np.float32)


def _shared(first: Pixels, second: Pixels) -> float:
    if np.count_nonzero(np.isfinite(first + second)) < FEWEST_SAMPLES:
        return 0.0
    information, *entropies = mutual_information(first, second, N_BINS)
    return information / max(min(entropies), 0.5)
