"""Connected components. SciPy's own would add a quarter of a second to the start of a command."""

from collections.abc import Iterable, Sequence

Components = list[list[int]]


class DisjointSet:
    """The indices below `count`, in sets that can be merged. Each of `groups` is merged at once.

    Examples
    --------
    >>> DisjointSet(5, [[3, 1], [4, 3]]).components()
    [[1, 3, 4], [0], [2]]
    """

    def __init__(self, count: int, groups: Iterable[Sequence[int]] = ()) -> None:
        self.roots = list(range(count))  # for each index, the one that stands for its set
        self._members = [[index] for index in self.roots]
        for group in groups:
            for index in group[1:]:
                self.merge(group[0], index)

    def connected(self, first: int, second: int) -> bool:
        return self.roots[first] == self.roots[second]

    def subset(self, index: int) -> list[int]:
        """The members of an index's set, in no order."""
        return self._members[self.roots[index]]

    def merge(self, first: int, second: int) -> None:
        """The larger set keeps its root, or else the first."""
        large, small = sorted((self.subset(first), self.subset(second)), key=len, reverse=True)
        if large is not small:
            for index in small:
                self.roots[index] = large[0]
            large += small

    def components(self) -> Components:
        """The sets, each in order, with the largest first."""
        found = [sorted(self._members[root]) for root in set(self.roots)]
        return sorted(found, key=lambda members: (-len(members), members))
