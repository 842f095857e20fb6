"""The runner for mosaics: lay out, place, judge and select."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from jrf import hookspecs, registry
from jrf.core.memory import Budget, Memory
from jrf.core.threads import Progress, Workers
from jrf.errors import InputError, warn_of_alignment
from jrf.hookspecs import Placement
from jrf.io import inputs
from jrf.io.formats import Format
from jrf.io.inputs import ImageLike
from jrf.output.folder import save_mosaic
from jrf.stitching import layout
from jrf.stitching.layout import Positions, as_stage, as_tiles
from jrf.stitching.peaks import peaks
from jrf.stitching.poses import Poses
from jrf.stitching.record import MosaicRecord
from jrf.stitching.rotation import rotated
from jrf.stitching.selection import SELECTIONS, Candidate, rank
from jrf.stitching.settings import STITCHING
from jrf.stitching.shading import Correction
from jrf.stitching.solver import solve
from jrf.stitching.verdicts import judge_seams
from jrf.ties import Scan

PAPERS_PLACEMENTS = ("harris", "sift", "nominal")


class Mosaic(MosaicRecord):
    """What `jrf.mosaic` returns: placed tiles, their verdicts and their blend.

    Attributes
    ----------
    image : Image
        The blended tiles, with their type and channels. Computed on first use.
    positions : ndarray of float64, shape (n_tiles, ndim)
        Where each tile's first pixel lies in the mosaic, in pixels, before any rotation.
    matrices : ndarray of float64, shape (n_tiles, ndim + 1, ndim + 1)
        From each tile's indices to the mosaic's, with any rotation.
    verdicts : tuple of str
        For each tile: "good", "bad" or "unverifiable".
    seams : tuple of Seam
        For each overlap: the tiles `first` and `second`, a `status` like a tile's verdict, and a
        `residual` in pixels, which is NaN without a strong correlation peak.
    ranking : tuple of Rank
        The placements that were tried, with the one that was taken first. Each has a `name`, a
        `score` from 0 to 1, `good`, the `mass` of its evidence and its `positions`.
    good : bool
        False if the selection found none of the placements good.
    names : list of str
        Each tile's name, or else its index.
    scan : Scan
        The tiles, with the positions that were found as its `stage`.
    poses : Poses
        Each tile's position, and its rotation about its centre in radians.
    correction : Correction
        The `gains` and `flat` that `image` is blended with.
    threads : int or None
        How many threads blend the tiles. None is one for each core.
    budget : Budget
        The memory limit. A blend that does not fit in it is lazy.

    Examples
    --------
    The stage is 2 pixels off.

    >>> import jrf
    >>> scene = jrf.experiments.landscape((128, 200))[0]
    >>> result = jrf.mosaic([scene[:, :120], scene[:, 80:]], positions=[[0, 0], [0, 78]])
    >>> result.positions.round().tolist(), result.verdicts
    ([[0.0, 0.0], [0.0, 80.0]], ('good', 'good'))
    """

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        format: Format | None = None,
        protected: Sequence[Path] = (),
    ) -> None:
        """Write the mosaic, ``positions.csv``, ``TileConfiguration.txt`` and a report.

        Parameters
        ----------
        folder : str or path
            Where to write. It is made if it does not exist.
        overwrite : bool, default False
            Whether to write into a folder that is not empty.
        format : {"tiff", "zarr"}, optional
            "zarr" for OME-Zarr, or "tiff" for pyramidal OME-TIFF or tiled GeoTIFF. By default the
            image is ``mosaic.tif``.
        protected : sequence of Path, optional
            Files that must not be written over, besides the tiles.

        Raises
        ------
        InputError
            If the folder cannot take the result.

        Examples
        --------
        >>> import tempfile
        >>> import jrf
        >>> scene = jrf.experiments.landscape((128, 200))[0]
        >>> result = jrf.mosaic([scene[:, :120], scene[:, 80:]], positions=[[0, 0], [0, 78]])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.save(folder)
        ...     sorted(name for name in os.listdir(folder) if name[0] != ".")
        ['TileConfiguration.txt', 'mosaic.tif', 'positions.csv', 'report.html']
        """
        save_mosaic(self, Path(folder), format, protected, overwrite=overwrite)


def mosaic(
    tiles: Iterable[ImageLike],
    *,
    positions: Positions | None = None,
    pixel_size: ArrayLike = 1,
    grid: Sequence[int] | None = None,
    order: str | None = None,
    pattern: str | None = None,
    overlap: float | Sequence[float] | None = None,
    corner: str | None = None,
    channel: int | None = None,
    placement: str | Placement | Sequence[str | Placement] = "auto",
    selection: str = "default",
    rotation: bool = False,
    gains: bool | ArrayLike = True,
    flat: bool | ImageLike = True,
    threads: int | None = None,
    max_memory: Memory = None,
    progress: Progress | None = None,
) -> Mosaic:
    """Place the overlapping tiles of a scan, and say whether each lies right.

    Parameters
    ----------
    tiles : iterable of array_like or path or Image
        Images with one type and number of channels, 2-D or 3-D.
    positions : array_like of shape (n_tiles, ndim) or path, optional
        The stage positions in array order, or a CSV file or a TileConfiguration.txt. With no layout
        at all, OME metadata are used, or else rows and columns in the names.
    pixel_size : float or array_like of shape (ndim,), default 1
        In the units of `positions`: one number, or one for each axis.
    grid : (int, int), optional
        The numbers of rows and columns, in place of `positions`.
    order : {"rows", "columns", "snake-rows", "snake-columns"}, optional
        The order of the tiles on the grid. By default their names decide, or else "rows".
    pattern : str, optional
        Where the names have the row and column, as in ``"_{col}_{row}."``.
    overlap : float or (float, float), optional
        On a grid, as a share of a tile: one number, or between rows and between columns. By default
        it is found.
    corner : str, optional
        Where the first row and column, or the lowest positions, are: "top-left" and so on. By
        default it is found.
    channel : int, optional
        The channel to place by, in place of the luminance or channel mean.
    placement : str or Placement, or a sequence of them, default "auto"
        "correlation", "harris", "sift", "nominal" or a plugin's; or several, to choose among.
        "auto" is "correlation", and the others too if it leaves a bad seam. With the selections of
        [1]_, "auto" is the other three.
    selection : {"default", "she", "she-interval"}, default "default"
        How to choose among placements: by their seams, or as in [1]_ by the similarity of their
        mosaics, with triangular fuzzy numbers or with intervals. Those two need three or more
        placements.
    rotation : bool, default False
        Whether to find a small rotation for each tile.
    gains : bool or array_like of shape (n_tiles,), default True
        True to estimate each tile's gain from the overlaps, False for none, or the gains.
    flat : bool or array_like or path or Image, default True
        True to estimate the flat field from the overlaps, False for none, or an image of it.
    threads : int, optional
        How many threads to use. By default, one for each core.
    max_memory : int or str, optional
        In bytes, or as in "2GiB". By default, half of the machine's or container's memory.
        Tiles that do not fit in it are read again as they are needed.
    progress : callable, optional
        Called as ``progress(stage, done)``, with the name of a stage and the share of the work that
        is done, from 0 to 1. It may raise an exception to cancel.

    Returns
    -------
    result : Mosaic
        The positions and verdicts. It blends the tiles on first use of its `image`.

    Raises
    ------
    InputError
        If a tile or an option cannot be used, or no overlap is found.

    Warns
    -----
    AlignmentWarning
        If a seam is bad.

    References
    ----------
    .. [1] Y. She, J. Wu, X. Chen, G. Ding, L. Lei, X. Cai and J. Wei, "No-reference image mosaicing
       method based on the generalized evidence theory".

    Examples
    --------
    >>> from jrf.experiments import landscape
    >>> scene = landscape()[0]
    >>> result = mosaic([scene[:, :300], scene[:, 240:]], grid=(1, 2))
    >>> result.positions[1].round().tolist(), result.image.shape
    ([0.0, 240.0], (384, 512))
    """
    if selection not in SELECTIONS:
        raise InputError(f"selection is {selection!r}. Choose from {', '.join(SELECTIONS)}.")
    if positions is not None and any(x is not None for x in (grid, order, pattern, overlap)):
        raise InputError("Give positions, or a grid with its order and overlap, but not both.")
    budget = Budget.of(max_memory)
    automatic = placement == "auto" and selection == "default"
    placements = _placements(placement, selection)
    measuring = any(getattr(each, "measures", True) for each in placements.values())
    with Workers(threads, progress) as workers:
        workers.report("Reading", 0.0)
        images = as_tiles(tiles, workers, budget)
        correction, angles = Correction.of(images, gains, flat), None
        if channel is not None:
            channel = inputs.index_into(channel, images[0].n_channels, "channel")
        scan = Scan.unplaced(images, channel)
        ndim = scan.ndim
        if positions is None and all(x is None for x in (grid, order, pattern, overlap)):
            positions = layout.in_headers(images)
        if positions is None:
            cells = layout.cells_of(images, grid, order, pattern)
            scan = layout.on_grid(scan, cells, overlap, corner, workers)
        else:
            given = as_stage(positions, images, pixel_size)
            scan = replace(scan, stage=given.positions[:, -ndim:])
            angles = given.angles[:, -1:] if ndim == 2 else given.angles
            scan = layout.mirrored(scan, layout.signs_of(corner, scan))
        layout.require_together(scan)
        if measuring and not len(scan.pairs):
            raise InputError(
                "The tiles do not overlap at these positions. Check their units, or the overlap."
            )
        if measuring and corner is None and (positions is not None or overlap is not None):
            scan = layout.oriented(scan, workers)
        workers.report("Placing", 0.2)
        scan = scan.with_ties(peaks(scan, workers) if len(scan.pairs) else [])
        odds = (match.odds for each in scan.ties for match in each)
        if measuring and not any(each >= STITCHING[ndim].fair for each in odds):
            raise InputError(
                f"{layout.NO_OVERLAP} Check the layout, or take the placement 'nominal'."
            )

        def place(name: str, component: Placement) -> Candidate:
            matches = component.match(scan, workers)
            found = solve(scan, matches)
            return Candidate(name, matches, found, judge_seams(scan, scan.ties, found))

        candidates = [place(*each) for each in placements.items()]
        if automatic and any(seam.status == "bad" for seam in candidates[0].seams):
            for name in PAPERS_PLACEMENTS:
                with suppress(InputError):  # without OpenCV, or in 3-D
                    candidates.append(place(name, registry.get(hookspecs.jrf_placements, name)))
        workers.report("Judging", 0.9)
        ranks = rank(scan, candidates, selection, workers)
        ranking = tuple(sorted(ranks, key=lambda each: (not each.good, -each.score)))
        best = candidates[ranks.index(ranking[0])]
        poses, seams = Poses.unrotated(best.positions), best.seams
        if rotation:
            poses, matches = rotated(scan, best.positions, workers)
            seams = judge_seams(scan, matches, poses.positions)
            best = Candidate(f"{best.name} with rotation", matches, poses.positions, seams)
            ranking = (*rank(scan, [best], "default", workers), *ranking)
        elif angles is not None and not measuring:
            poses = Poses(best.positions, angles)
    poses = poses.from_zero(scan.shapes).in_space(images[0].ndim)
    if bad := sum(seam.status == "bad" for seam in seams):
        warn_of_alignment(f"{bad} of {len(seams)} seams are bad.")
    placed = Scan(images, poses.positions, channel)
    return Mosaic(placed, poses, seams, ranking, correction, threads, budget)


def _placements(
    wanted: str | Placement | Sequence[str | Placement], selection: str
) -> dict[str, Placement]:
    if wanted == "auto":
        wanted = "correlation" if selection == "default" else PAPERS_PLACEMENTS
    several = wanted if isinstance(wanted, Sequence) and not isinstance(wanted, str) else [wanted]
    found: dict[str, Placement] = {}
    for each in several:
        name = each if isinstance(each, str) else f"{type(each).__name__} {len(found)}"
        found[name] = registry.get(hookspecs.jrf_placements, each)
    if len(found) < (1 if selection == "default" else 3):
        raise InputError(
            f"The selection {selection!r} cannot choose among {len(found)} placements."
        )
    return found
