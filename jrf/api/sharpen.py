"""`jrf.sharpen`: coarse bands on the grid of finer ones."""

import os
import warnings
from collections.abc import Iterable

import numpy as np

import jrf
from jrf import geometry
from jrf.core.fused import Fused
from jrf.core.image import Image
from jrf.core.memory import Budget, Memory
from jrf.core.threads import Progress, Workers
from jrf.errors import AlignmentWarning, InputError, warn_of_alignment
from jrf.fusion.physical import combine_any
from jrf.fusion.sensor import ratios_of
from jrf.fusion.sharpen import Sharpen
from jrf.fusion.sources import Source
from jrf.geometry import MatrixMap, PointMap
from jrf.io import inputs
from jrf.io.inputs import ImageLike
from jrf.resampling import worlds


def sharpen(
    image: ImageLike,
    guides: ImageLike | Iterable[ImageLike],
    *,
    register: bool = True,
    threads: int | None = None,
    max_memory: Memory = None,
    progress: Progress | None = None,
) -> Fused:
    """Give coarse bands the detail of finer ones, as in pansharpening.

    Parameters
    ----------
    image : array_like or path or Image
        The coarse bands.
    guides : array_like or path or Image, or an iterable of them
        A pan band, or several fine bands that are aligned with each other. If neither the image nor
        the first guide has coordinates or a pixel size, they are taken to cover the same area.
    register : bool, default True
        Whether to align the image with the first guide. Otherwise the coordinates are trusted.
    threads : int, optional
        How many threads to use. By default, one for each core.
    max_memory : int or str, optional
        In bytes, or as in "2GiB". By default, half of the machine's or container's memory.
        If the images do not fit in it, the result is lazy.
    progress : callable, optional
        As for `jrf.fuse`.

    Returns
    -------
    sharp : Fused
        On the first guide's grid, with the image's type, bands, names, scale and missing pixels.
        Its figures are "blur", the sensor's sigma in coarse pixels, and "verdict".

    Raises
    ------
    InputError
        If the images do not overlap, or the guides are no finer than the image.

    Warns
    -----
    AlignmentWarning
        If the registration is not ok. If it failed, the coordinates are used as they are.

    Examples
    --------
    >>> import jrf
    >>> pan = jrf.experiments.landscape((256, 256))[0]
    >>> band = 2 * pan.reshape(64, 4, 64, 4).mean((1, 3))
    >>> bool(np.abs(sharpen(band, pan).pixels - 2 * pan).mean() < 0.01)
    True
    """
    budget = Budget.of(max_memory)
    several = isinstance(guides, Iterable) and not hasattr(guides, "shape")
    given = list(guides) if several and not isinstance(guides, str | os.PathLike) else [guides]  # type: ignore[arg-type]
    if not given:
        raise InputError("At least one guide is needed.")
    names = ["image", *(f"guides[{index}]" for index in range(len(given)))]
    most = budget.pixels / len(names)
    coarse, *fine = (
        inputs.as_image(each, name, most).in_colour()
        for each, name in zip([image, *given], names, strict=True)
    )
    if coarse.meaning.kind == "labels":
        raise InputError("The image has labels, which cannot be sharpened. Use `apply` on it.")
    if any(each.ndim != coarse.ndim for each in fine):
        raise InputError("The image and the guides must all be 2-D, or all be 3-D.")
    inputs.require_one_space([coarse, *fine])
    coarse, grid = _placed(coarse, fine[0]), fine[0].grid
    to_coarse = _by_coordinates(fine[0], coarse)
    _require_finer(to_coarse, fine[0], coarse)
    with Workers(threads, progress) as workers:
        status = "ok"
        if register:
            workers.report("Aligning", 0.0)
            with warnings.catch_warnings(action="ignore", category=AlignmentWarning):
                found = jrf.register([fine[0], coarse], threads=threads, max_memory=max_memory)
            status, reason = found.verdicts[1].status, found.verdicts[1].reason
            if status != "ok":
                warn_of_alignment(f"{coarse.name or 'image'}: {status}. {reason}")
            if status != "failed":
                to_coarse = found.route(1, 0).to_source
        workers.report("Sharpening", 0.4)
        ways = [None if _on_one_grid(x, fine[0]) else _by_coordinates(fine[0], x) for x in fine]
        sources = list(map(Source, [coarse, *fine], names, [to_coarse, *ways]))
        ratio = float(ratios_of(to_coarse, grid.shape).max())
        sharp = combine_any(sources, grid, Sharpen(ratio, register), workers, budget)
    return Fused.of(sharp, figures={**sharp.figures, "verdict": [status]})


def _placed(coarse: Image, guide: Image) -> Image:
    """An image and a guide that say nothing of where they lie cover the same area."""
    identity = np.eye(coarse.ndim + 1)
    if coarse.space or guide.space or any((x.affine != identity).any() for x in (coarse, guide)):
        return coarse
    ratios = np.divide(guide.shape, coarse.shape)
    return coarse.changed(affine=geometry.scaling(ratios, (ratios - 1) / 2))


def _on_one_grid(first: Image, second: Image) -> bool:
    return first.shape == second.shape and np.allclose(first.affine, second.affine)


def _by_coordinates(guide: Image, other: Image) -> PointMap:
    between = worlds.between(guide.grid, other.grid)
    return geometry.compose(MatrixMap(guide.affine), between, MatrixMap(other.affine).inverse)


def _require_finer(to_coarse: PointMap, guide: Image, coarse: Image) -> None:
    name, ratios = guide.name or "The guide", ratios_of(to_coarse, guide.shape)
    if ratios.max() < 1.05:
        raise InputError(
            f"{name} is no finer than the image: its pixels are {1 / ratios.max():.3g} times as "
            "wide. Give the coarse bands first, and then the fine ones."
        )
    reached = to_coarse(geometry.outline(guide.shape))
    if (np.fmax.reduce(reached) < 0).any() or (np.fmin.reduce(reached) > coarse.shape).any():
        raise InputError(f"{name} and the image do not overlap, by their coordinates.")
