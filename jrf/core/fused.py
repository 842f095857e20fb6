"""A fused image, with what its rule found besides."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from jrf.core import lazy
from jrf.core.arrays import Box, Shape
from jrf.core.grid import Grid
from jrf.core.image import Image


class Fused(Image):
    """The `Image` that a fusion gives, with the maps and figures of its rule.

    Attributes
    ----------
    maps : mapping of str to Image
        On the same grid: "depth" from the rule "focus", "uncertainty" from "estimate", and "alpha"
        and "beta" from the papers' rules. A long series that is fused in turn has none.
    figures : mapping of str to list
        "noise" from "estimate": for each image, a value for each band.

    Examples
    --------
    >>> import numpy as np, jrf
    >>> scene = 100 * jrf.experiments.landscape((64, 64))[0]
    >>> shots = np.random.default_rng(0).normal(scene, 2, (4, 64, 64))
    >>> fused = jrf.fuse(shots, rule="estimate", mixture="gaussian")
    >>> fused.maps["uncertainty"].shape, round(fused.figures["noise"][0][0])
    ((64, 64), 2)
    """

    maps: Mapping[str, Image]
    figures: Mapping[str, list[Any]]

    @classmethod
    def of(
        cls,
        image: Image,
        maps: Mapping[str, Image] | None = None,
        figures: Mapping[str, list[Any]] | None = None,
    ) -> Self:
        """Attach maps and figures to an image, as a `jrf.PhysicalRule` may.

        Parameters
        ----------
        image : Image
            The fusion.
        maps : mapping of str to Image, optional
            Of the image's shape. They get its coordinates. Each name becomes that of a file.
        figures : mapping of str to list, optional
            What JSON can hold.

        Returns
        -------
        fused : Fused
            It shares the image's pixels.

        Examples
        --------
        >>> import numpy as np
        >>> Fused.of(Image(np.ones((2, 2))), {"count": Image(np.ones((2, 2), "u1"))}).maps
        {'count': <jrf.Image 'count' 2 x 2 uint8>}
        """
        found, placement = object.__new__(cls), image.grid.placement
        placed = {name: x.changed(**placement, name=name) for name, x in (maps or {}).items()}
        vars(found).update(vars(image), maps=placed, figures=dict(figures or {}))
        return found


def for_each(fused: Image, change: Callable[[Image], Image]) -> Fused:
    """The same change to a fusion and to each of its maps."""
    maps = {name: change(each) for name, each in getattr(fused, "maps", {}).items()}
    return Fused.of(change(fused), maps, getattr(fused, "figures", {}))


def by_chunk(
    model: Fused,
    grid: Grid,
    chunk: Shape,
    around: Callable[[Box], Box],
    fuse: Callable[[Box], Fused],
) -> Fused:
    """A lazy fusion like the model. Each box is cut from the fusion of a box around it."""

    def computed(like: Image, name: str | None) -> Image:
        def make(box: Box) -> Image:
            whole = fuse(outer := around(box))
            return (whole.maps[name] if name else whole).cropped(lazy.within(box, outer))

        return like.computed(grid, make, chunk)

    maps = {name: computed(each, name) for name, each in model.maps.items()}
    return Fused.of(computed(model, None), maps, model.figures)
