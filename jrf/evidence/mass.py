"""Mass functions, and Deng's generalized rule for combining them."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jrf import kernels
from jrf.core.arrays import Floats
from jrf.errors import InputError

LARGEST_FRAME = 64  # a focal set is a bit mask
LARGEST_TABLE = 2**26  # masses in one combination
TOLERANCE = 1e-3  # of the sum, so that masses printed to four places are accepted

Labels = Iterable[Hashable]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Mass:
    """A mass function, or many with the same focal sets.

    Parameters
    ----------
    masses
        For each focal set, as a tuple or frozenset of labels, its mass. The masses sum to 1.
        Arrays of one shape make as many functions, and every result then has that shape.
    frame
        The distinct labels, at most 64.
    """

    frame: tuple[Hashable, ...]
    sets: NDArray[np.uint64]  # sorted bit masks
    masses: Floats  # (n_sets, ...)

    def __init__(self, masses: Mapping[Any, ArrayLike], *, frame: Labels) -> None:
        labels = tuple(frame)
        if not 0 < len(labels) <= LARGEST_FRAME:
            raise InputError(f"The frame has {len(labels)} labels. Give 1 to {LARGEST_FRAME}.")
        if len(set(labels)) < len(labels):
            raise InputError(f"The frame {labels} has a label twice.")
        object.__setattr__(self, "frame", labels)
        sets = np.array([self._mask(key) for key in masses], np.uint64)
        if len(np.unique(sets)) < len(sets):
            raise InputError("A focal set is given twice, with its labels in another order.")
        try:
            values = np.array(np.broadcast_arrays(*(np.asarray(v, float) for v in masses.values())))
        except (TypeError, ValueError) as error:
            raise InputError(f"Masses must be numbers, or arrays of one shape. {error}") from error
        if not (values >= 0).all():
            raise InputError("A mass is negative or NaN.")
        totals = values.sum(0)
        if (np.abs(totals - 1) > TOLERANCE).any():
            worst = totals.flat[np.abs(totals - 1).argmax()]
            raise InputError(f"The masses sum to {worst:.6g}. They must sum to 1.")
        self._set(labels, sets, values / totals)

    def __getitem__(self, labels: Labels) -> Any:
        """The mass of exactly this set; 0 if it is not focal."""
        return self._total(self.sets == self._mask(labels))

    def __repr__(self) -> str:
        return f"Mass({self.focal()}, frame={self.frame})"

    def focal(self) -> dict[tuple[Hashable, ...], Any]:
        """The sets that have mass."""
        return {
            tuple(label for bit, label in enumerate(self.frame) if mask >> bit & 1): _plain(mass)
            for mask, mass in zip(self.sets.tolist(), self.masses, strict=True)
        }

    def belief(self, labels: Labels) -> Any:
        """The mass of the set's subsets, but for the empty one, whose belief is its own mass."""
        mask = self._mask(labels)
        return self._total((self.sets & ~mask == 0) & ((self.sets > 0) == (mask > 0)))

    def plausibility(self, labels: Labels) -> Any:
        """The mass of the sets that meet this one. The empty set's is its own mass."""
        mask = self._mask(labels)
        return self._total(self.sets & mask > 0 if mask else self.sets == 0)

    def pignistic(self) -> dict[Hashable, Any]:
        """Each label's equal share of the sets that hold it. They sum to 1 less the empty set's."""
        bits = self.sets >> np.arange(len(self.frame), dtype=np.uint64)[:, None] & np.uint64(1)
        shares = np.tensordot(bits / np.maximum(bits.sum(0), 1), self.masses, 1)
        return {label: _plain(share) for label, share in zip(self.frame, shares, strict=True)}

    def decide(self) -> Any:
        """The label with the largest pignistic share, or None if the empty set has more."""
        choices = np.fromiter((*self.frame, None), object)
        return choices[np.argmax([*self.pignistic().values(), self[()]], 0)]

    def discount(self, reliability: ArrayLike) -> Self:
        """Keep this share of every mass, and give the rest to the whole frame."""
        kept = np.asarray(reliability, float)
        if not ((kept >= 0) & (kept <= 1)).all():
            raise InputError(f"The reliability is {kept}. It must be from 0 to 1.")
        whole = self._mask(self.frame)
        sets = np.union1d(self.sets, whole)
        masses = np.zeros((len(sets), *_common_shape(self.masses.shape[1:], kept.shape)))
        masses[: len(self.sets)] = self._spread(masses.shape[1:]) * kept
        masses[-1] += 1 - kept
        return self._like(sets, masses)

    def _mask(self, labels: Labels) -> np.uint64:
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise InputError(f"{labels!r} is not a set of labels. Write ({labels!r},).")
        chosen = list(labels)
        for label in chosen:
            if label not in self.frame:
                raise InputError(f"{label!r} is not in the frame {self.frame}.")
        return np.uint64(sum({1 << self.frame.index(label) for label in chosen}))

    def _total(self, chosen: NDArray[np.bool_]) -> Any:
        return _plain(self.masses[chosen].sum(0))

    def _spread(self, shape: tuple[int, ...]) -> Floats:
        """The masses, broadcast to (n_sets, *shape)."""
        own = self.masses.shape[1:]
        aligned = self.masses.reshape(len(self.sets), *(1,) * (len(shape) - len(own)), *own)
        return np.broadcast_to(aligned, (len(self.sets), *shape))

    def _like(self, sets: NDArray[np.uint64], masses: Floats) -> Self:
        made = object.__new__(type(self))
        made._set(self.frame, sets, masses)
        return made

    def _set(self, frame: tuple[Hashable, ...], sets: NDArray[np.uint64], masses: Floats) -> None:
        focal = np.flatnonzero(masses.reshape(len(sets), -1).any(1))
        order = focal[sets[focal].argsort()]
        for name, value in (("frame", frame), ("sets", sets[order]), ("masses", masses[order])):
            object.__setattr__(self, name, value)


def combine(first: Mass, *others: Mass) -> Mass:
    """Deng's generalized rule, which is associative and commutative.

    The empty set gets the product of its masses, and the rest is Dempster's rule scaled to what
    is left. Under total conflict the empty set gets everything. A source with no mass on the
    empty set erases the others' mass there, and one with all of it there absorbs everything.
    """
    return reduce(_combine_pair, others, first)


def conflict(first: Mass, second: Mass) -> Any:
    """K: the sum of the products of the masses whose sets do not meet, empty ones included."""
    second, shape = _on_frame_of(first, second)
    meeting = np.tensordot(first.sets[:, None] & second.sets > 0, second._spread(shape), 1)
    return _plain(np.maximum(1 - (first._spread(shape) * meeting).sum(0), 0))


def _combine_pair(first: Mass, second: Mass) -> Mass:
    second, shape = _on_frame_of(first, second)
    most = min(len(first.sets) * len(second.sets), 2 ** len(first.frame))
    size = 2 << (most + 1).bit_length()
    if size * np.prod(shape) > LARGEST_TABLE:
        raise InputError(f"The combination could have {most} focal sets, which is too many.")
    a, b = (
        np.ascontiguousarray(m._spread(shape)).reshape(len(m.sets), -1) for m in (first, second)
    )
    sets, masses = np.zeros(size, np.uint64), np.zeros((size, a.shape[1]))
    kernels.combine_masses(first.sets, a, second.sets, b, sets, masses)
    return first._like(sets, masses.reshape(size, *shape))


def _on_frame_of(first: Mass, second: Mass) -> tuple[Mass, tuple[int, ...]]:
    """The second with its labels in the first's order, and the shape that the two broadcast to."""
    if not isinstance(first, Mass) or not isinstance(second, Mass):
        raise InputError("Only Mass objects can be combined.")
    if set(first.frame) != set(second.frame):
        raise InputError(f"The frames {first.frame} and {second.frame} differ.")
    if first.frame != second.frame:
        second = Mass(second.focal(), frame=first.frame)
    return second, _common_shape(first.masses.shape[1:], second.masses.shape[1:])


def _common_shape(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        raise InputError(f"Arrays of the shapes {first} and {second} do not match.") from None


def _plain(values: Floats) -> Any:
    return values if values.ndim else float(values)
