"""What a registration found, and what can be done with it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from jrf import geometry, hookspecs, inputs, registry
from jrf.arrays import Floats, Shape
from jrf.errors import InputError
from jrf.fusion import Source, arranged, fuse_sources
from jrf.geometry import Chain, MatrixMap
from jrf.hookspecs import Family, FusionRule, Transform, TransformModel
from jrf.image import Image
from jrf.inputs import ImageLike
from jrf.model import Continuation, Fields, Model
from jrf.presets import Method
from jrf.registration.verdict import Verdict
from jrf.resample import Interpolation, resample
from jrf.threads import Workers


@dataclass(frozen=True, eq=False)
class Grid:
    """Where an image's pixels lie."""

    shape: Shape
    affine: Floats
    name: str | None


@dataclass(frozen=True)
class Settings:
    """The options of `register` that decide its result."""

    transform: str | TransformModel
    method: Method
    mixture: str | Family
    fusion: str | FusionRule | None
    channel: int | None
    seed: int

    def __post_init__(self) -> None:
        for name, value in (("seed", self.seed), ("channel", self.channel or 0)):
            if not isinstance(value, Integral) or value < 0:
                raise InputError(f"{name} is {value!r}. Give a whole number from 0 up.")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A registered group.

    Attributes
    ----------
    grids
        Each image's shape, affine and name.
    from_frame
        What was estimated: for each image, a transform from the common frame into its world.
    reference
        The index of the image whose grid the outputs have.
    verdicts
        For each image, whether its alignment to the reference can be trusted.
    images
        The inputs, or None in a result from `load`.
    """

    grids: tuple[Grid, ...]
    from_frame: tuple[Transform, ...]
    reference: int
    verdicts: tuple[Verdict, ...]
    fitted: Model
    settings: Settings
    images: tuple[Image, ...] | None = None
    threads: int | None = None
    # In a loaded result: reads the aligned image with this index, or for None the fused one.
    stored: Callable[[int | None], Image] | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return f"<jrf.Result: {', '.join(verdict.status for verdict in self.verdicts)}>"

    @cached_property
    def transforms(self) -> tuple[MatrixMap | Chain, ...]:
        """For each image, the map from the reference's world coordinates into its own."""
        return tuple(self._between(self.reference, index) for index in range(len(self.grids)))

    @cached_property
    def aligned(self) -> tuple[Image, ...]:
        """Each image on the reference's grid, by cubic spline. Computed on first use."""
        with Workers(self.threads) as workers:
            return tuple(workers.map(lambda i: self._aligned(i, workers), range(len(self.grids))))

    @cached_property
    def fused(self) -> Image:
        """One image of all that did not fail, on the reference's grid. Computed on first use."""
        if self.images is None:
            return self._read(None)
        if self.settings.fusion is None and self.fitted.formation is not None:
            return self._estimate[0]
        return self.fuse(rule=self.settings.fusion or "default")

    @cached_property
    def model(self) -> Model:
        """What EM fitted."""
        if self.images is None or self.fitted.formation is None:
            return self.fitted
        return replace(self.fitted, estimate=lambda: self._estimate[1])

    def fuse(
        self,
        *,
        rule: str | FusionRule = "default",
        weights: Iterable[float] | None = None,
        polarity: int | None = None,
    ) -> Image:
        """Like `fused`, with the options of `jrf.fuse`. The reference sets the polarity."""
        chosen, grid = registry.get(hookspecs.jrf_fusion_rules, rule), self.grids[self.reference]
        sources = []
        for index, image in enumerate(self.images or self.aligned):
            moved = self.images is not None and index != self.reference
            to_index = self._index_map(self.reference, index) if moved else None
            sources.append(Source(image, inputs.label(index, image), to_index))
        failed = [
            index for index, verdict in enumerate(self.verdicts) if verdict.status == "failed"
        ]
        kept = arranged(sources, weights, self.reference if polarity is None else polarity, failed)
        with Workers(self.threads) as workers:
            return fuse_sources(kept, grid.shape, grid.affine, chosen, workers)

    def map_points(self, points: ArrayLike, *, source: int, target: int | None = None) -> Floats:
        """Where one image's indices (..., ndim) lie in another, by default the reference."""
        indices, ndim = np.asarray(points, float), len(self.grids[0].shape)
        if indices.shape[-1:] != (ndim,):
            raise InputError(f"points has the shape {indices.shape}; it must be (n, {ndim}).")
        source = inputs.index_into(source, len(self.grids), "source")
        target = inputs.index_into(
            self.reference if target is None else target, len(self.grids), "target"
        )
        moved = self._index_map(source, target)(indices.reshape(-1, ndim))
        return np.ascontiguousarray(moved).reshape(indices.shape)

    def apply(
        self, image: ImageLike, *, source: int, interpolation: Interpolation = "cubic"
    ) -> Image:
        """Move another image that lies on the grid of image `source` onto the reference's grid.

        `interpolation` is "cubic", "linear", "nearest" or "label". Labels are never blended.
        """
        source = inputs.index_into(source, len(self.grids), "source")
        moving = inputs.as_image(image, "image")
        if moving.shape != self.grids[source].shape:
            raise InputError(
                f"The image has the shape {moving.shape}, but image {source} was registered with "
                f"{self.grids[source].shape}. Check `source`."
            )
        with Workers(self.threads) as workers:
            return self._moved(moving, source, workers, interpolation)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write ``aligned/``, ``fused.*`` and ``transforms.json``, which `jrf.load` reads."""
        from jrf import storage  # which builds results, and so imports this module

        storage.save(self, folder, overwrite=overwrite)

    @cached_property
    def _estimate(self) -> tuple[Image, Fields]:
        """The registration's EM, carried on from its windows to every pixel."""
        kept = [index for index, verdict in enumerate(self.verdicts) if verdict.status != "failed"]
        kept.sort(key=lambda index: index != self.reference)
        rule = Continuation(self.fitted, kept, self.settings.method, len(self.grids))
        return self.fuse(rule=rule), rule.fields[0]

    def _aligned(self, index: int, workers: Workers) -> Image:
        if self.images is None:
            return self._read(index)
        image = self.images[index]
        return image if index == self.reference else self._moved(image, index, workers, "cubic")

    def _moved(self, image: Image, source: int, workers: Workers, how: Interpolation) -> Image:
        grid, to_index = self.grids[self.reference], self._index_map(self.reference, source)
        how = "nearest" if source == self.reference and how in ("cubic", "linear") else how
        return resample(image, to_index, grid.shape, grid.affine, workers, how)

    def _read(self, index: int | None) -> Image:
        if self.stored is None:
            raise InputError("This result has no images. Use `apply` on the originals.")
        return self.stored(index)

    def _between(self, source: int, target: int) -> MatrixMap | Chain:
        if source == target:
            return MatrixMap(np.eye(len(self.grids[0].affine)))
        return geometry.compose(geometry.invert(self.from_frame[source]), self.from_frame[target])

    def _index_map(self, source: int, target: int) -> MatrixMap | Chain:
        if source == target:
            return self._between(source, target)
        to_world, from_world = (
            MatrixMap(self.grids[source].affine),
            MatrixMap(self.grids[target].affine).inverse,
        )
        return geometry.compose(to_world, self._between(source, target), from_world)
