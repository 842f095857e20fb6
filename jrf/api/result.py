"""What a registration found, and what can be done with it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from jrf import hookspecs, registry
from jrf.core.image import Image
from jrf.core.memory import Budget
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.formation import Fields
from jrf.fusion.sage import Continuation
from jrf.fusion.scene import fuse_any
from jrf.fusion.sources import Source, arranged
from jrf.hookspecs import FusionRule
from jrf.io import atomic, inputs
from jrf.io.inputs import ImageLike
from jrf.io.names import Format
from jrf.output.folder import Contents, save_record
from jrf.output.storage import read_record
from jrf.registration.record import Model, Record
from jrf.report import pages
from jrf.resampling.resample import Interpolation


class Result(Record):
    """A registered group, and what can be made of it."""

    @classmethod
    def of(cls, record: Record, **changes: Any) -> Self:
        """The result that has a record's fields."""
        return cls(**{each.name: getattr(record, each.name) for each in fields(record)} | changes)

    def __repr__(self) -> str:
        return f"<jrf.Result: {', '.join(verdict.status for verdict in self.verdicts)}>"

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
        failed = set(range(len(sources))).difference(self.kept)
        kept = arranged(sources, weights, self.reference if polarity is None else polarity, failed)
        with Workers(self.threads) as workers:
            return fuse_any(kept, self.grid, chosen, workers, Budget.of(self.max_memory))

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
        protected: Sequence[Path] = (),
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
        protected
            Files that must not be written over, besides the inputs.
        """
        contents = Contents(fuse, stack, header_only, export, report, format)
        atomic.check(Path(folder), overwrite=overwrite)
        save_record(self, self.fused if fuse else None, Path(folder), contents, protected)

    def _repr_html_(self) -> str:
        try:
            return pages.summary(self, None if self.fused.is_lazy else self.fused)
        except InputError:  # a loaded result without its images
            return pages.summary(self, None)

    @cached_property
    def _estimate(self) -> tuple[Image, Fields]:
        """The registration's EM, carried on from its windows to every pixel."""
        assert self.fitted.formation is not None
        kept = sorted(self.kept, key=lambda index: index != self.reference)
        rule = Continuation(
            self.fitted.formation, self.fitted.members, kept, self.settings.method, len(self.grids)
        )
        return self.fuse(rule=rule), rule.fields[0]


def load(path: str | os.PathLike[str]) -> Result:
    """The result that `Result.save` wrote, from its folder or its ``transforms.json``.

    That file alone is enough for `map_points` and `apply`. Loading runs none of its content.
    """
    return Result.of(read_record(Path(path)))
