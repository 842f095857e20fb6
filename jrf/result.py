"""What a registration found, and what can be done with it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from jrf import geometry, hookspecs, inputs, registry
from jrf.arrays import Floats
from jrf.errors import InputError
from jrf.fusion.scene import fuse_any
from jrf.fusion.sources import Source, arranged
from jrf.geometry import Chain, MatrixMap
from jrf.hookspecs import Family, FusionRule, Transform, TransformModel
from jrf.image import Grid, Image
from jrf.inputs import ImageLike
from jrf.io import Format
from jrf.lazy import Budget, Memory
from jrf.model import Continuation, Fields, Model
from jrf.presets import Method
from jrf.registration.verdict import Verdict
from jrf.resampling.frames import Frame, grid_for
from jrf.resampling.resample import Interpolation
from jrf.resampling.route import Route
from jrf.threads import Workers


@dataclass(frozen=True)
class Settings:
    """The options of `register` that decide its result."""

    transform: str | TransformModel
    method: Method
    mixture: str | Family
    fusion: str | FusionRule | None
    channel: int | None
    seed: int
    frame: Frame = "reference"

    def __post_init__(self) -> None:
        if self.frame not in get_args(Frame):
            raise InputError(f"frame is {self.frame!r}. Choose from {', '.join(get_args(Frame))}.")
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
    max_memory: Memory = None
    # In a loaded result: reads the aligned image with this index, or for None the fused one.
    stored: Callable[[int | None], Image] | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return f"<jrf.Result: {', '.join(verdict.status for verdict in self.verdicts)}>"

    @cached_property
    def transforms(self) -> tuple[MatrixMap | Chain, ...]:
        """For each image, the map from the reference's world coordinates into its own."""
        return tuple(self._between(self.reference, index) for index in range(len(self.grids)))

    @cached_property
    def grid(self) -> Grid:
        """That of the outputs: the reference's, or a part or an extension of it."""
        routes = [self.route(index, self.reference) for index in self._kept]
        return grid_for(self.settings.frame, routes)

    @cached_property
    def aligned(self) -> tuple[Image, ...]:
        """Each image on the outputs' grid, by cubic spline. Computed on first use."""
        with Workers(self.threads) as workers:
            return tuple(workers.map(lambda i: self._aligned(i, workers), range(len(self.grids))))

    @cached_property
    def fused(self) -> Image:
        """One image of all that did not fail, on the outputs' grid. Computed on first use."""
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
        chosen = registry.get(hookspecs.jrf_fusion_rules, rule)
        sources = []
        for index, image in enumerate(self.images or self.aligned):
            moved = self.images is not None and not self._is_in_place(index)
            to_index = self.route(index).to_source if moved else None
            sources.append(Source(image, inputs.label(index, image), to_index))
        failed = set(range(len(sources))).difference(self._kept)
        kept = arranged(sources, weights, self.reference if polarity is None else polarity, failed)
        with Workers(self.threads) as workers:
            return fuse_any(kept, self.grid, chosen, workers, Budget.of(self.max_memory))

    def route(self, source: int, target: int | None = None) -> Route:
        """The way from one image's grid to another's, or by default to that of the outputs."""
        source = inputs.index_into(source, len(self.grids), "source")
        if target is None:
            return Route(self.grids[source], self.grid, self.transforms[source])
        target = inputs.index_into(target, len(self.grids), "target")
        return Route(self.grids[source], self.grids[target], self._between(target, source))

    def map_points(self, points: ArrayLike, *, source: int, target: int | None = None) -> Floats:
        """Where one image's indices (..., ndim) lie in another, by default in the outputs."""
        return self.route(source, target).map_points(points)

    def apply(
        self, image: ImageLike, *, source: int, interpolation: Interpolation = "cubic"
    ) -> Image:
        """Move another image, such as a label map, as image `source` was moved.

        `interpolation` is "cubic", "linear", "nearest" or "label". Labels are never blended.
        """
        return self.route(source).apply(
            image, interpolation=interpolation, threads=self.threads, max_memory=self.max_memory
        )

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        fuse: bool = True,
        stack: bool | str = False,
        header_only: bool = False,
        export: bool = False,
        report: bool = True,
        format: Format | None = None,
    ) -> None:
        """Write the aligned images, their fusion and the transforms, which `jrf.load` reads.

        Parameters
        ----------
        stack
            Whether the aligned images go into one file, or that file's name.
        header_only
            Whether to copy NIfTI or GeoTIFF files with a corrected affine, and not resample them.
        export
            Whether to write each transform for ITK, and as a plain matrix if it has one.
        format
            "zarr" for OME-Zarr, or "tiff" for pyramidal OME-TIFF or tiled GeoTIFF. By default each
            image keeps its own.
        """
        from jrf.output import folder as output  # which reads results, and so imports this module

        contents = output.Contents(fuse, stack, header_only, export, report, format)
        output.save(self, Path(folder), contents, overwrite=overwrite)

    def _repr_html_(self) -> str:
        from jrf import report

        return report.summary(self)

    @cached_property
    def _estimate(self) -> tuple[Image, Fields]:
        """The registration's EM, carried on from its windows to every pixel."""
        kept = sorted(self._kept, key=lambda index: index != self.reference)
        rule = Continuation(self.fitted, kept, self.settings.method, len(self.grids))
        return self.fuse(rule=rule), rule.fields[0]

    @property
    def _kept(self) -> list[int]:
        """The images that did not fail."""
        return [index for index, verdict in enumerate(self.verdicts) if verdict.status != "failed"]

    def _is_in_place(self, index: int) -> bool:
        return index == self.reference and self.settings.frame == "reference"

    def _aligned(self, index: int, workers: Workers) -> Image:
        if self.images is None:
            return self._read(index)
        if self._is_in_place(index):
            return self.images[index]
        budget = Budget.of(self.max_memory)
        most = budget.pixels / len(self.images)
        return self.route(index).move(self.images[index], "cubic", workers, budget, most)

    def _read(self, index: int | None) -> Image:
        if self.stored is None:
            raise InputError("This result has no images. Use `apply` on the originals.")
        return self.stored(index)

    def _between(self, source: int, target: int) -> MatrixMap | Chain:
        if source == target:
            return MatrixMap(np.eye(len(self.grids[0].affine)))
        return geometry.compose(geometry.invert(self.from_frame[source]), self.from_frame[target])
