"""Placed tiles, and their blend."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from numpy.typing import ArrayLike

from jrf.core.arrays import Floats
from jrf.core.image import Image
from jrf.core.memory import Budget
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.io import inputs
from jrf.io.inputs import ImageLike
from jrf.stitching.blend import blend
from jrf.stitching.layout import as_tiles
from jrf.stitching.poses import Poses
from jrf.stitching.selection import Rank
from jrf.stitching.shading import Correction
from jrf.stitching.verdicts import Seam, Status, judge_tiles
from jrf.ties import Scan


@dataclass(frozen=True, eq=False, repr=False)
class MosaicRecord:
    """Placed tiles. `jrf.Mosaic` describes the attributes."""

    scan: Scan
    poses: Poses
    seams: tuple[Seam, ...]
    ranking: tuple[Rank, ...]
    correction: Correction
    threads: int | None
    budget: Budget

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {status}" for status, n in Counter(self.verdicts).most_common())
        return f"<jrf.Mosaic: tiles {counts}>"

    @property
    def positions(self) -> Floats:
        """(n_tiles, ndim): each tile's first pixel in the mosaic's indices, before any rotation."""
        return self.poses.positions

    @cached_property
    def matrices(self) -> Floats:
        """(n_tiles, ndim + 1, ndim + 1): from each tile's indices to the mosaic's."""
        return self.poses.matrices(self.scan.shapes)

    @property
    def good(self) -> bool:
        """False if the selector found none of the placements good."""
        return self.ranking[0].good

    @property
    def names(self) -> list[str]:
        """Each tile's name, or else its index as text."""
        return [tile.name or str(index) for index, tile in enumerate(self.scan.tiles)]

    @cached_property
    def verdicts(self) -> tuple[Status, ...]:
        """For each tile: "good", "bad" or "unverifiable"."""
        return judge_tiles(len(self.positions), self.seams)

    @cached_property
    def image(self) -> Image:
        """The blended tiles, with their type and channels. Computed on first use."""
        return self._blend(self.scan.tiles, self.correction)

    def apply(
        self,
        tiles: Iterable[ImageLike],
        *,
        gains: bool | ArrayLike = True,
        flat: bool | ImageLike = True,
    ) -> Image:
        """Blend other tiles at the same positions: another channel, plane or imaging cycle.

        Parameters
        ----------
        tiles : iterable of array_like or path or Image
            One for each tile that was placed, in the same order and with the same shape. Stacks may
            take the place of planes.
        gains : bool or array_like of shape (n_tiles,), default True
            True to estimate each tile's gain from the overlaps, False for none, or the gains.
        flat : bool or array_like or path or Image, default True
            True to estimate the flat field from the overlaps, False for none, or an image of it.

        Returns
        -------
        image : Image
            The blend, with the type and channels of `tiles`. What no tile covers is missing.

        Examples
        --------
        >>> import jrf
        >>> scene = jrf.experiments.landscape((128, 200))[0]
        >>> result = jrf.mosaic([scene[:, :120], scene[:, 80:]], positions=[[0, 0], [0, 78]])
        >>> other = 1 - scene
        >>> blended = result.apply([other[:, :120], other[:, 80:]], gains=False, flat=False)
        >>> bool(abs(blended.pixels[64, 100] - other[64, 100]) < 0.01)
        True
        """
        given = inputs.one_each(tiles, self.scan.tiles, "tiles")
        with Workers(self.threads) as workers:
            others = as_tiles(given, workers, self.budget)
        for index, (other, tile) in enumerate(zip(others, self.scan.tiles, strict=True)):
            if other.shape[-tile.ndim :] != tile.shape:
                raise InputError(
                    f"{inputs.label(index, other, 'tiles')} has the shape {other.shape}, but the "
                    f"tile that was placed has {tile.shape}."
                )
        return self._blend(others, Correction.of(others, gains, flat))

    def _blend(self, tiles: Sequence[Image], correction: Correction) -> Image:
        poses = self.poses.in_space(tiles[0].ndim)
        placed, channels = Scan(tiles, poses.positions), range(tiles[0].n_channels)
        with Workers(self.threads) as workers:
            shadings = [correction.shading(placed, channel, workers) for channel in channels]
            return blend(tiles, poses, shadings, workers, budget=self.budget)
