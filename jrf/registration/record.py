"""What a registration found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from jrf import geometry, hookspecs, registry
from jrf.core.arrays import Array, Floats, Pixels
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.memory import Budget, Memory
from jrf.core.method import Frame, Method
from jrf.core.threads import Workers
from jrf.errors import InputError, warn_of_alignment
from jrf.formation import Fields, Formation
from jrf.geometry import Chain, MatrixMap
from jrf.hookspecs import CostTerm, Family, Rule, Transform, TransformModel
from jrf.io import inputs
from jrf.mixture import Mixture
from jrf.registration.matching.initial import plain_poses
from jrf.registration.quality.distances import Distances, as_distances
from jrf.registration.quality.verdict import TiePoints, Verdict
from jrf.resampling import worlds
from jrf.resampling.route import Route, grid_for


@dataclass(frozen=True, eq=False)
class Model:
    """What EM fitted at the finest level, with each image scaled to a range of about 0 to 1.

    Attributes
    ----------
    members : tuple of int
        The images that the mixtures' dimensions stand for: the largest connected component of
        images that match.
    joint : Mixture or None
        The mixture of their joint intensities (eq. 3 in [1]_). It is None if they hardly overlap,
        or if no cost term fits one. With the formation model, its last dimension is the fused image
        F.
    log_likelihood : tuple of float
        In nats per sample, by iteration.
    noise : Mixture or None
        The mixture of the distortion (eq. 7), if the method has the formation model.
    alpha, beta : ndarray of shape (n_images, *shape), or None
        That model's offsets and gains (eq. 5), on the outputs' grid.
    formation : Formation or None
        That model's settings and both of its mixtures.
    estimate : callable or None
        It gives `alpha` and `beta`.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> result = jrf.register([scene[3:], scene[:-3]], transform="translation")
    >>> result.model.members, result.model.joint.means.shape
    ((0, 1), (6, 2))
    """

    members: tuple[int, ...]
    joint: Mixture | None = None
    log_likelihood: tuple[float, ...] = ()
    formation: Formation | None = field(default=None, repr=False)
    estimate: Callable[[], Fields] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, terms: Sequence[CostTerm], members: tuple[int, ...]) -> Self:
        """Collect what the cost terms have fitted.

        Parameters
        ----------
        terms : sequence of CostTerm
            Those that have a method ``fitted`` give the fields.
        members : tuple of int
            The images that they were fitted to.

        Returns
        -------
        model : Model
            Where two terms give one field, it has the later one's.
        """
        parts = (term.fitted() for term in terms if hasattr(term, "fitted"))
        return cls(members, **{key: value for part in parts for key, value in part.items()})

    @property
    def noise(self) -> Mixture | None:
        """The mixture of the distortion, if the method has the formation model."""
        return self.formation.noise if self.formation else None

    @property
    def alpha(self) -> Pixels | None:
        """(n_images, *shape), float32: the offsets on a range of 1. Computed on first use."""
        return self.estimate()[0] if self.estimate else None

    @property
    def beta(self) -> Array | None:
        """(n_images, *shape), int8: the gains, -1, 0 or 1. Both are 0 for an image that failed."""
        return self.estimate()[1] if self.estimate else None


@dataclass(frozen=True)
class Settings:
    """The options of `register` that decide its result."""

    transform: str | TransformModel
    method: Method
    mixture: str | Family
    fusion: str | Rule | None
    channel: int | None
    seed: int
    frame: Frame = "reference"
    mirror: bool = False
    max_shift: float | None = None
    smoothness: float | None = None

    def __post_init__(self) -> None:
        if self.frame not in get_args(Frame):
            raise InputError(f"frame is {self.frame!r}. Choose from {', '.join(get_args(Frame))}.")
        for name, value in (("seed", self.seed), ("channel", self.channel or 0)):
            if not isinstance(value, Integral) or value < 0:
                raise InputError(f"{name} is {value!r}. Give a whole number from 0 up.")

        if self.max_shift is not None and not (
            isinstance(self.max_shift, Real) and 0 <= self.max_shift < 1e300
        ):
            raise InputError(f"max_shift is {self.max_shift!r}. Give pixels from 0 up, or None.")
        if self.smoothness is not None and not (
            isinstance(self.smoothness, Real) and 0 < self.smoothness < 1e300
        ):
            raise InputError(f"smoothness is {self.smoothness!r}. Give a length above 0, or None.")

    def check(self) -> None:
        """Refuse a component that does not exist, before any image is read."""
        registry.get(hookspecs.jrf_mixture_families, self.mixture)
        registry.get(hookspecs.jrf_fusion_rules, self.fusion or "default")
        for term in self.method.terms:
            registry.get(hookspecs.jrf_cost_terms, term)


def fields_of(fused: Image) -> Fields:
    """Alpha and beta, from the maps of a fusion by one of the papers' rules."""
    maps = getattr(fused, "maps", {})
    return maps["alpha"].channels, maps["beta"].channels


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """A registered group. `jrf.Result` describes the attributes."""

    grids: tuple[Grid, ...]
    from_frame: tuple[Transform, ...]
    reference: int
    verdicts: tuple[Verdict, ...]
    fitted: Model
    settings: Settings
    images: tuple[Image, ...] | None = None
    threads: int | None = None
    max_memory: Memory = None
    ties: tuple[TiePoints, ...] = field(kw_only=True)
    # In a loaded result: reads the aligned image with this index, or for None the fused one.
    stored: Callable[[int | None], Image] | None = field(default=None, kw_only=True)

    @cached_property
    def transforms(self) -> tuple[MatrixMap | Chain, ...]:
        """For each image, the map from the reference's world coordinates into its own."""
        return tuple(self._between(self.reference, index) for index in range(len(self.grids)))

    @cached_property
    def corrections(self) -> tuple[MatrixMap | Chain, ...]:
        """For each image, from the reference's indices to where its header put the same point."""
        to_world = MatrixMap(self.grids[self.reference].affine)
        return tuple(
            geometry.compose(to_world, transform, start.inverse, to_world.inverse)
            for transform, start in zip(self.transforms, self.starts, strict=True)
        )

    @cached_property
    def starts(self) -> tuple[MatrixMap | Chain, ...]:
        """Like `transforms`, but as the headers alone have it."""
        common = worlds.common(self.grids, self.reference)
        poses = plain_poses([worlds.relocated(grid, common) for grid in self.grids])
        back = np.linalg.inv(poses[self.reference])
        return tuple(
            geometry.compose(MatrixMap(pose @ back), onward)
            for pose, onward in zip(poses, self._to_own_worlds, strict=True)
        )

    @cached_property
    def distances(self) -> tuple[Distances | None, ...]:
        """For each image, its shift and error as lengths; None if the images have no unit."""
        reference, found = self.grids[self.reference], []
        centre = (np.array(reference.shape) - 1) / 2
        for index, move in enumerate(self.corrections):
            linear = geometry.linearise(
                self.route(index, self.reference).to_source, reference.shape
            )
            error = self.verdicts[index].error / min(geometry.pixel_size(linear), 1)
            found.append(as_distances(reference, move(centre[None])[0] - centre, error))
        return tuple(found)

    @cached_property
    def grid(self) -> Grid:
        """The outputs' grid: the reference's, or a part or an extension of it."""
        routes = [self.route(index, self.reference) for index in self.kept]
        return grid_for(self.settings.frame, routes)

    @cached_property
    def aligned(self) -> tuple[Image, ...]:
        """Each image on the outputs' grid, by the interpolation "auto". Computed on first use."""
        with Workers(self.threads) as workers:
            return tuple(workers.map(lambda i: self._aligned(i, workers), range(len(self.grids))))

    def route(self, source: int, target: int | None = None) -> Route:
        """Give the way from one image's grid to another's.

        Parameters
        ----------
        source : int
            The index of the image to start from.
        target : int, optional
            The index of the image to end on. By default, the outputs' grid.

        Returns
        -------
        route : Route
            It moves images and points from `source` to `target`, and exports the transform.

        Examples
        --------
        >>> import jrf
        >>> scene = jrf.experiments.landscape((96, 128))[0]
        >>> result = jrf.register([scene[3:], scene[:-3]], transform="translation")
        >>> result.route(0, 1).map_points([[10, 20]]).round().tolist()
        [[13.0, 20.0]]
        """
        source = inputs.index_into(source, len(self.grids), "source")
        if target is None:
            return Route(self.grids[source], self.grid, self.transforms[source])
        target = inputs.index_into(target, len(self.grids), "target")
        return Route(self.grids[source], self.grids[target], self._between(target, source))

    def map_points(self, points: ArrayLike, *, source: int, target: int | None = None) -> Floats:
        """Find where points of one image lie in another.

        Parameters
        ----------
        points : array_like, shape (..., ndim)
            Indices into image `source`, in array order, with pixel centres at integers.
        source : int
            The index of the image that the points are in.
        target : int, optional
            The index of the image to find them in. By default, the outputs' grid.

        Returns
        -------
        moved : ndarray of float64, shaped like `points`
            Indices into `target`. They may lie outside it.

        Examples
        --------
        >>> import jrf
        >>> scene = jrf.experiments.landscape((96, 128))[0]
        >>> result = jrf.register([scene[3:], scene[:-3]], transform="translation")
        >>> result.map_points([13, 20], source=1, target=0).round().tolist()
        [10.0, 20.0]
        """
        route = self.route(source, target)
        if doubt := self._failure(source, target):
            warn_of_alignment(doubt)
        return route.map_points(points)

    @property
    def kept(self) -> list[int]:
        """The indices of the images that did not fail."""
        return [index for index, verdict in enumerate(self.verdicts) if verdict.status != "failed"]

    def _failure(self, *indices: int | None) -> str | None:
        failed = (i for i in indices if i is not None and self.verdicts[i].status == "failed")
        return next(
            (f"The transform of images[{i}] failed. {self.verdicts[i].reason}" for i in failed),
            None,
        )

    def _is_in_place(self, index: int) -> bool:
        return index == self.reference and self.grid is self.grids[index]

    @cached_property
    def _to_own_worlds(self) -> tuple[MatrixMap | Chain, ...]:
        """From the world in which the group was registered."""
        common = worlds.common(self.grids, self.reference)
        return tuple(worlds.between(common, grid) for grid in self.grids)

    def _aligned(self, index: int, workers: Workers) -> Image:
        if self.images is None:
            return self._read(index)
        if self._is_in_place(index):
            return self.images[index]
        budget, count = Budget.of(self.max_memory), len(self.images)
        return self.route(index).move(self.images[index], "auto", workers, budget, count)

    def _read(self, index: int | None) -> Image:
        if self.stored is None:
            raise InputError("This result has no images. Use `apply` on the originals.")
        return self.stored(index)

    def _between(self, source: int, target: int) -> MatrixMap | Chain:
        if source == target:
            return MatrixMap(np.eye(len(self.grids[0].affine)))
        to_common, onward = self._to_own_worlds[source].inverse, self._to_own_worlds[target]
        back = geometry.invert(self.from_frame[source])
        return geometry.compose(to_common, back, self.from_frame[target], onward)
