"""Guesses at where one image lies against others, and the components that they join."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jrf.core.arrays import Floats
from jrf.registration.matching.measure import Evidence, Partners, nearest

MOST_TARGETS = 3  # the components that a stray one is searched against
MOST_SCOUTS = 2  # the members that search for a set


@dataclass(frozen=True)
class Link:
    image: int
    partners: Partners
    matrix: Floats  # from the first partner's world into the image's
    evidence: Evidence
    accepted: bool  # beyond doubt, so that no search is needed
    score: float  # ranks the links that are not


class Tree:
    """Components of linked images, and for each image a matrix from the frame into its world."""

    def __init__(self, poses: Floats) -> None:
        self.poses = list(poses)
        self._labels = list(range(len(poses)))

    def joined(self, first: int, second: int) -> bool:
        return self._labels[first] == self._labels[second]

    def join(self, link: Link) -> None:
        """Move the image, and all that is linked to it, to where the link puts it."""
        partner, label = link.partners[0], self._labels[link.image]
        if self.joined(link.image, partner):
            return
        change = np.linalg.solve(self.poses[link.image], link.matrix @ self.poses[partner])
        for index, own in enumerate(self._labels):
            if own == label:
                self.poses[index] = self.poses[index] @ change
                self._labels[index] = self._labels[partner]

    def bridges(self, link: Link, first: int, second: int) -> bool:
        """Whether a link leads from one image's set to the other's."""
        ends = {self._labels[link.image], self._labels[link.partners[0]]}
        return ends == {self._labels[first], self._labels[second]}

    def components(self) -> list[list[int]]:
        """Largest first."""
        members: dict[int, list[int]] = {}
        for index, label in enumerate(self._labels):
            members.setdefault(label, []).append(index)
        return sorted(members.values(), key=len, reverse=True)

    def unmatched(self) -> Iterator[tuple[int, Partners]]:
        """Images, each with members of a larger set that it has not joined when its turn comes."""
        components = self.components()
        for rank, target in enumerate(components[:MOST_TARGETS]):
            for scout in range(MOST_SCOUTS):
                for members in components[rank + 1 :]:
                    if scout < len(members) and not self.joined(members[scout], target[0]):
                        grown = next(each for each in self.components() if target[0] in each)
                        yield members[scout], nearest(members[scout], grown)
