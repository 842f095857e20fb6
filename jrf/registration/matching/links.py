"""Guesses at where one image lies against others, and the components that they join."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jrf.core.arrays import Floats
from jrf.core.components import DisjointSet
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


class Tree(DisjointSet):
    """Components of linked images, and for each image a matrix from the frame into its world."""

    def __init__(self, poses: Floats) -> None:
        super().__init__(len(poses))
        self.poses = list(poses)

    def join(self, link: Link) -> None:
        """Move the image, and all that is linked to it, to where the link puts it."""
        partner = link.partners[0]
        if not self.connected(link.image, partner):
            change = np.linalg.solve(self.poses[link.image], link.matrix @ self.poses[partner])
            for index in self.subset(link.image):
                self.poses[index] = self.poses[index] @ change
            self.merge(partner, link.image)

    def bridges(self, link: Link, first: int, second: int) -> bool:
        """Whether a link leads from one image's set to the other's."""
        ends = {self.roots[link.image], self.roots[link.partners[0]]}
        return ends == {self.roots[first], self.roots[second]}

    def unmatched(self) -> Iterator[tuple[int, Partners]]:
        """Images, each with members of a larger set that it has not joined when its turn comes."""
        components = self.components()
        for rank, target in enumerate(components[:MOST_TARGETS]):
            for scout in range(MOST_SCOUTS):
                for members in components[rank + 1 :]:
                    if scout < len(members) and not self.connected(members[scout], target[0]):
                        grown = sorted(self.subset(target[0]))
                        yield members[scout], nearest(members[scout], grown)
