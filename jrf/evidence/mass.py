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

    Mass on the empty set means that the truth may be none of the frame's labels. ``mass[labels]``
    is the mass of exactly that set.

    Parameters
    ----------
    masses : mapping
        For each focal set, as a tuple or frozenset of labels, its mass. The masses must sum to 1
        within 0.001, and are scaled to sum to 1. Arrays of one shape make as many functions, and
        every result then has that shape.
    frame : iterable of hashable
        The frame of discernment: 1 to 64 distinct labels.

    Attributes
    ----------
    frame : tuple
        The labels.
    sets : ndarray of uint64, shape (n_sets,)
        The focal sets as sorted bit masks. Bit i stands for ``frame[i]``.
    masses : ndarray of float64, shape (n_sets, ...)
        Their masses.

    Raises
    ------
    InputError
        If a mass is negative, the sum is not 1, or a label is not in the frame.

    Examples
    --------
    >>> mass = Mass({("a",): 0.5, ("a", "b"): 0.25, (): 0.25}, frame="abc")
    >>> mass[("a",)], mass[("b",)], mass[()]
    (0.5, 0.0, 0.25)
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
        """List the sets that have mass.

        Returns
        -------
        focal : dict of tuple to float or ndarray
            Each set's mass, under its labels in the frame's order.

        Examples
        --------
        >>> Mass({("b", "a"): 1, ("c",): 0}, frame="abc").focal()
        {('a', 'b'): 1.0}
        """
        return {
            tuple(label for bit, label in enumerate(self.frame) if mask >> bit & 1): _plain(mass)
            for mask, mass in zip(self.sets.tolist(), self.masses, strict=True)
        }

    def belief(self, labels: Labels) -> Any:
        """Sum the mass of a set's subsets, without the empty one.

        Parameters
        ----------
        labels : iterable of hashable
            A set of the frame's labels, such as ``("a",)``. It must not be a bare string.

        Returns
        -------
        belief : float or ndarray
            From 0 to 1. The empty set's belief is its own mass.

        Examples
        --------
        >>> mass = Mass({("a",): 0.5, ("a", "b"): 0.25, (): 0.25}, frame="abc")
        >>> mass.belief(("a",)), mass.belief(("a", "b"))
        (0.5, 0.75)
        """
        mask = self._mask(labels)
        return self._total((self.sets & ~mask == 0) & ((self.sets > 0) == (mask > 0)))

    def plausibility(self, labels: Labels) -> Any:
        """Sum the mass of the sets that meet a set.

        Parameters
        ----------
        labels : iterable of hashable
            A set of the frame's labels, such as ``("a",)``. It must not be a bare string.

        Returns
        -------
        plausibility : float or ndarray
            From 0 to 1. The empty set's plausibility is its own mass.

        Examples
        --------
        >>> mass = Mass({("a",): 0.5, ("a", "b"): 0.25, (): 0.25}, frame="abc")
        >>> mass.plausibility(("a",)), mass.plausibility(("b",))
        (0.75, 0.25)
        """
        mask = self._mask(labels)
        return self._total(self.sets & mask > 0 if mask else self.sets == 0)

    def pignistic(self) -> dict[Hashable, Any]:
        """Share each set's mass equally among its labels.

        Returns
        -------
        shares : dict of label to float or ndarray
            They sum to 1 less the empty set's mass.

        Examples
        --------
        >>> mass = Mass({("a",): 0.5, ("a", "b"): 0.25, (): 0.25}, frame="abc")
        >>> mass.pignistic()
        {'a': 0.625, 'b': 0.125, 'c': 0.0}
        """
        bits = self.sets >> np.arange(len(self.frame), dtype=np.uint64)[:, None] & np.uint64(1)
        shares = np.tensordot(bits / np.maximum(bits.sum(0), 1), self.masses, 1)
        return {label: _plain(share) for label, share in zip(self.frame, shares, strict=True)}

    def decide(self) -> Any:
        """Choose the label with the largest pignistic share.

        Returns
        -------
        label : hashable or None, or an ndarray of them
            None if the empty set has more. A tie goes to the first in the frame.

        Examples
        --------
        >>> Mass({("a",): [0.9, 0.2], (): [0.1, 0.8]}, frame="ab").decide().tolist()
        ['a', None]
        """
        choices = np.fromiter((*self.frame, None), object)
        return choices[np.argmax([*self.pignistic().values(), self[()]], 0)]

    def discount(self, reliability: ArrayLike) -> Self:
        """Keep a share of every mass, and give the rest to the whole frame.

        Parameters
        ----------
        reliability : float or array_like
            The share to keep, from 0 to 1. An array is broadcast against the functions.

        Returns
        -------
        discounted : Mass
            On the same frame.

        Examples
        --------
        >>> Mass({("a",): 1}, frame="ab").discount(0.75).focal()
        {('a',): 0.75, ('a', 'b'): 0.25}
        """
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
        vars(self).update(frame=frame, sets=sets[order], masses=masses[order])


def combine(first: Mass, *others: Mass) -> Mass:
    """Combine mass functions by Deng's generalized rule: eq. 2 in [1]_.

    The rule is associative and commutative. The empty set gets the product of its masses, and the
    rest is Dempster's rule scaled to what is left. Under total conflict the empty set gets
    everything. A source with no mass on the empty set erases the others' mass there, and one with
    all of it there absorbs everything.

    Parameters
    ----------
    first : Mass
        One source of evidence.
    *others : Mass
        More sources with the same labels. Their shapes are broadcast.

    Returns
    -------
    combined : Mass
        On the frame of `first`.

    Raises
    ------
    InputError
        If the frames or shapes do not match, or there could be too many focal sets.

    References
    ----------
    .. [1] Y. She, J. Wu, X. Chen, G. Ding, L. Lei, X. Cai and J. Wei, "No-reference image mosaicing
       method based on the generalized evidence theory".

    Examples
    --------
    >>> first = Mass({("a",): 0.5, ("a", "b"): 0.5}, frame="ab")
    >>> combine(first, first).focal()
    {('a',): 0.75, ('a', 'b'): 0.25}
    """
    return reduce(_combine_pair, others, first)


def conflict(first: Mass, second: Mass) -> Any:
    """Measure the conflict between two mass functions: K of eq. 2 in [1]_.

    Parameters
    ----------
    first, second : Mass
        Sources with the same labels. Their shapes are broadcast.

    Returns
    -------
    conflict : float or ndarray
        The sum of the products of the masses whose sets do not meet, empty ones included. It is
        from 0 to 1.

    References
    ----------
    .. [1] Y. She, J. Wu, X. Chen, G. Ding, L. Lei, X. Cai and J. Wei, "No-reference image mosaicing
       method based on the generalized evidence theory".

    Examples
    --------
    >>> first = Mass({("a",): 0.5, ("a", "b"): 0.5}, frame="ab")
    >>> conflict(first, Mass({("b",): 1}, frame="ab"))
    0.5
    """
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
