"""What a registration found, and what can be done with it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, cast

import numpy as np

from jrf import geometry
from jrf.core.fused import Fused
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.memory import Budget
from jrf.core.threads import Workers
from jrf.errors import InputError, warn_of_alignment
from jrf.fusion.sage import Sage
from jrf.fusion.scene import fuse_any
from jrf.fusion.sources import Source, arranged, rule_for
from jrf.geometry import MatrixMap
from jrf.hookspecs import Family, Rule
from jrf.io import atomic, inputs
from jrf.io.formats import Format
from jrf.io.inputs import ImageLike
from jrf.output.folder import Contents, save_record
from jrf.output.storage import read_record
from jrf.registration.record import Model, Record, fields_of
from jrf.report import pages
from jrf.resampling.frames import move_frames
from jrf.resampling.resample import Interpolation


class Result(Record):
    """A registered group, as `jrf.register` and `jrf.load` return it.

    Attributes
    ----------
    verdicts : tuple of Verdict
        For each image, whether its alignment to the reference can be trusted.
    ties : tuple of TiePoints
        For each image, what is left of its misalignment, at points all over the overlap.
    distances : tuple of Distances or None
        For each image, its shift and error in mm, µm or metres; None if the images have no unit.
    transforms : tuple of callable
        For each image, the map of points (n_points, ndim) from the reference's world coordinates
        into its own. Each has ``inverse`` and ``@``, and ``matrix`` if it is one.
    aligned : tuple of Image
        Each image on the outputs' grid. Computed on first use.
    fused : Image
        The fusion of the images that did not fail, on that grid. Computed on first use.
    grid : Grid
        The outputs' `shape`, `affine` and `space`.
    model : Model
        The mixtures that EM fitted.
    reference : int
        The index of the image whose lattice the outputs have.
    kept : list of int
        The indices of the images that did not fail.
    grids : tuple of Grid
        Each image's `shape`, `affine`, `space` and `name`.
    from_frame : tuple of Transform
        What was estimated: for each image, a transform from the common frame into its world
        coordinates.
    fitted : Model
        Like `model`, but without `alpha` and `beta`.
    settings : Settings
        The options of `register` that decided the result.
    images : tuple of Image or None
        The inputs, or None in a result from `load`.
    threads : int or None
        How many threads make the images. None is one for each core.
    max_memory : int or str or None
        As in `register`. Images that do not fit in it are lazy.
    stored : callable or None
        In a loaded result, it reads the aligned image with an index, or for None the fused one.

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> result = jrf.register([scene[3:], scene[:-3]], transform="translation")
    >>> result.transforms[1]([[10, 20]]).round().tolist()
    [[13.0, 20.0]]
    >>> result.aligned[1].shape, result.fused.shape
    ((93, 128), (93, 128))
    """

    @classmethod
    def of(cls, record: Record, **changes: Any) -> Self:
        """Make the result that has a record's fields.

        Parameters
        ----------
        record : Record
            What a registration found.
        **changes
            Fields to replace, such as `images` or `threads`.

        Returns
        -------
        result : Result
            A new result, which has computed no images yet.
        """
        return cls(**{each.name: getattr(record, each.name) for each in fields(record)} | changes)

    def __repr__(self) -> str:
        return f"<jrf.Result: {', '.join(verdict.status for verdict in self.verdicts)}>"

    @cached_property
    def fused(self) -> Fused:
        """One image of all that did not fail, on the outputs' grid. Computed on first use."""
        if self.images is None:
            return cast(Fused, self._read(None))
        if self.settings.fusion is None and self.fitted.formation is not None:
            return self._estimate
        return self.fuse(rule=self.settings.fusion or "default")

    @cached_property
    def model(self) -> Model:
        """The mixtures that EM fitted, as a `Model`."""
        if self.fitted.formation is None or self.images is None:
            return self.fitted
        return replace(self.fitted, estimate=lambda: fields_of(self._estimate))

    def fuse(
        self,
        *,
        rule: str | Rule = "default",
        mixture: str | Family | None = None,
        weights: Iterable[float] | None = None,
        polarity: int | None = None,
    ) -> Fused:
        """Fuse the images that did not fail, with other options than `fused` has.

        Parameters
        ----------
        rule : str or FusionRule or PhysicalRule, default "default"
            "default", "estimate", "focus", "mean", "sage", "statistical", "laplacian", or another.
        mixture : str or Family, optional
            The family of the noise, for "estimate" and the papers' rules.
        weights : iterable of float, optional
            For each image, how much it counts: 0 or more. An image with 0 is left out. Other
            unequal weights need a `WeighingRule`, such as "default" or "mean".
        polarity : int, optional
            The image that decides whether a structure is bright or dark. By default, the reference.

        Returns
        -------
        fused : Fused
            On the outputs' grid, with the type and scale that `jrf.fuse` gives.

        Examples
        --------
        >>> import jrf
        >>> scene = jrf.experiments.landscape((96, 128))[0]
        >>> result = jrf.register([scene[3:], scene[:-3]], transform="translation")
        >>> result.fuse(rule="mean", weights=[2, 1])
        <jrf.Image 93 x 128 float32>
        """
        chosen, sources = rule_for(rule, mixture), []
        for index, image in enumerate(self.images or self.aligned):
            moved = self.images is not None and not self._is_in_place(index)
            to_index = self.route(index).to_source if moved else None
            sources.append(Source(image, inputs.label(index, image), to_index))
        return self._fused(sources, self.grid, chosen, weights, polarity)

    def template(self, *, rule: str | Rule = "mean") -> Fused:
        """Fuse the images in the group's mean shape, with the reference's pose, size and grid.

        Parameters
        ----------
        rule : str or FusionRule or PhysicalRule, default "mean"
            As for `fuse`.

        Returns
        -------
        template : Fused
            Under a deformable model it favours no image. Under a matrix it is what `fuse` gives.

        Examples
        --------
        >>> import jrf
        >>> images = jrf.experiments.distort([jrf.experiments.landscape((96, 96))[0]] * 3)[0]
        >>> jrf.register(images, transform="diffeomorphic").template().ndim
        2
        """
        if self.images is None:
            raise InputError("A loaded result has no originals to make a template of.")
        grid, pose = (
            self.grids[self.reference],
            getattr(self.from_frame[self.reference], "affine", None),
        )
        if pose is None:
            return self.fuse(rule=rule)
        to_frame, sources = MatrixMap(np.linalg.solve(pose, grid.affine)), []
        for index, image in enumerate(self.images):
            onward = (
                self.from_frame[index],
                self._to_own_worlds[index],
                MatrixMap(image.affine).inverse,
            )
            sources.append(
                Source(image, inputs.label(index, image), geometry.compose(to_frame, *onward))
            )
        return self._fused(sources, grid, rule_for(rule, None), None, None)

    def apply(
        self,
        image: ImageLike,
        *,
        source: int | Literal["each"],
        interpolation: Interpolation = "auto",
    ) -> Image:
        """Move another image, such as a label map, as one of the group was moved.

        Parameters
        ----------
        image : array_like or path or Image
            It has the shape of image `source`, or lies elsewhere in the same named space.
        source : int or "each"
            The index of the image whose transform to use. With "each", `image` is a movie with a
            frame for each of the group, and every frame is moved by its own transform. One whose
            transform failed is missing.
        interpolation : {"auto", "cubic", "linear", "nearest", "label"}, default "auto"
            "nearest" and "label" never blend values: "label" takes the one with most linear
            weight. "auto" is "nearest" for labels, and else
            "cubic"; but "linear" or "nearest" for counts so sparse that a spline would ring.

        Returns
        -------
        moved : Image
            On the outputs' grid, with the type and channels of `image`.

        Examples
        --------
        >>> import jrf
        >>> scene = jrf.experiments.landscape((96, 128))[0]
        >>> result = jrf.register([scene[3:], scene[:-3]], transform="translation")
        >>> labels = (0 * scene[:-3]).astype("uint8")
        >>> labels[13, 20] = 7
        >>> int(result.apply(labels, source=1, interpolation="label").pixels[10, 20])
        7
        """
        if source == "each":
            kept = set(self.kept)
            routes = [self.route(i) if i in kept else None for i in range(len(self.grids))]
            return move_frames(image, routes, interpolation, self.threads, self.max_memory)
        route = self.route(source)
        if doubt := self._failure(source):
            warn_of_alignment(doubt)
        return route.apply(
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
        folder : str or path
            Where to write. It is made if it does not exist.
        overwrite : bool, default False
            Whether to write into a folder that is not empty. An earlier result in it is removed,
            and other files stay.
        fuse : bool, default True
            Whether to write the fused image.
        stack : bool or str, default False
            Whether the aligned images go into one file, or that file's name.
        header_only : bool, default False
            Whether to copy NIfTI or GeoTIFF files with a corrected affine, and not resample them.
        export : bool, default False
            Whether to write each transform for ITK, and as a plain matrix if it has one.
        report : bool, default True
            Whether to write ``report.html``. A loaded result writes none.
        format : {"tiff", "zarr", "cog"}, optional
            "zarr" for OME-Zarr, "tiff" for pyramidal OME-TIFF or tiled GeoTIFF, or "cog" for
            cloud-optimised GeoTIFF. By default each image keeps its own.
        protected : sequence of Path, optional
            Files that must not be written over, besides the inputs.

        Raises
        ------
        InputError
            If the folder cannot take the result, or the options do not suit the images.

        Examples
        --------
        >>> import tempfile
        >>> import jrf
        >>> scene = jrf.experiments.landscape((96, 128))[0]
        >>> result = jrf.register([scene[3:], scene[:-3]], transform="translation")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.save(folder, report=False)
        ...     sorted(name for name in os.listdir(folder) if name[0] != ".")
        ['aligned', 'fused.tif', 'motion.csv', 'ties', 'transforms.json']
        """
        contents = Contents(fuse, stack, header_only, export, report, format)
        atomic.check(Path(folder), overwrite=overwrite)
        fused = self.fused if fuse else None
        save_record(self, fused, Path(folder), contents, protected, overwrite=overwrite)

    def _fused(
        self,
        sources: list[Source],
        grid: Grid,
        rule: Rule,
        weights: Iterable[float] | None,
        polarity: int | None,
    ) -> Fused:
        failed = set(range(len(sources))).difference(self.kept)
        kept = arranged(sources, weights, self.reference if polarity is None else polarity, failed)
        with Workers(self.threads) as workers:
            return fuse_any(kept, grid, rule, workers, Budget.of(self.max_memory))

    def _repr_html_(self) -> str:
        try:
            return pages.summary(self, None if self.fused.is_lazy else self.fused)
        except InputError:  # a loaded result without its images
            return pages.summary(self, None)

    @cached_property
    def _estimate(self) -> Fused:
        """The registration's EM, carried on from its windows to every pixel."""
        formation, members, method = (
            self.fitted.formation,
            self.fitted.members,
            self.settings.method,
        )
        assert formation is not None
        kept = sorted(self.kept, key=lambda index: index != self.reference)
        if sorted(members) == sorted(kept):
            formation = formation.reordered([members.index(index) for index in kept])
        else:
            formation = replace(formation, joint=None)
        return self.fuse(rule=Sage(formation, method.window, coefficients=method.coefficients))


def load(path: str | os.PathLike[str]) -> Result:
    """Load the result that `Result.save` wrote. Loading runs none of its content.

    Parameters
    ----------
    path : str or path
        The output folder, or its ``transforms.json``. That file alone is enough for
        `Result.map_points` and `Result.apply`.

    Returns
    -------
    result : Result
        Its `images` are None. Its `aligned` and `fused` are read from the folder on first use.

    Raises
    ------
    InputError
        If the file is missing or damaged, or needs a newer jrf.

    Examples
    --------
    >>> import tempfile
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> result = jrf.register([scene[3:], scene[:-3]], transform="translation")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.save(folder, fuse=False, report=False)
    ...     loaded = load(folder)
    >>> loaded.map_points([[13, 20]], source=1).round().tolist()
    [[10.0, 20.0]]
    """
    return Result.of(read_record(Path(path)))
