"""What an image's numbers stand for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from jrf.errors import InputError

Kind = Literal["intensity", "labels"]
Components = Literal["bands", "rgb", "vector"]

NO_CRS = "an unnamed map projection"
AIR = -1024  # Hounsfield units


@dataclass(frozen=True)
class Channel:
    """What the numbers of one channel stand for.

    Attributes
    ----------
    name : str, optional
        Such as a band's description or a stain.
    unit : str, optional
        That of ``scale * value + offset``.
    scale, offset : float
        From the stored values to that unit. The pixels stay as they are stored.
    nodata : float, optional
        The value that marks a pixel of this channel as missing.

    Examples
    --------
    >>> heat = Channel("thermal", unit="K", scale=0.01, nodata=0)
    >>> 29_315 * heat.scale + heat.offset
    293.15000000000003
    """

    name: str | None = None
    unit: str | None = None
    scale: float = 1.0
    offset: float = 0.0
    nodata: float | None = None

    def __post_init__(self) -> None:
        if self.nodata is not None:  # NaN is missing anyway
            nodata = float(self.nodata)
            object.__setattr__(self, "nodata", None if math.isnan(nodata) else nodata)


@dataclass(frozen=True)
class Meaning:
    """What an image's numbers stand for. It goes with the pixels through every step.

    Attributes
    ----------
    kind : {"intensity", "labels"}, optional
        Labels are never blended. If it is not stated, jrf judges it from the values.
    channels : tuple of Channel
        One for each channel, or for each of a time point's; or one for all; or none.
    components : {"bands", "rgb", "vector"}, default "bands"
        What the channels of a time point are together.
    alpha : bool, default False
        Whether the mask is an alpha band in files. RGBA keeps its alpha as a channel instead.
    palette : mapping of int to (int, int, int, int), optional
        Each label's red, green, blue and opacity, from 0 to 255.
    fill : float, optional
        What integers without a no-data value hold where nothing was seen. If it is not stated, it
        is air for a CT and otherwise 0.
    space : str, optional
        What the world coordinates are: "RAS" millimetres, "µm" in array order, or a map's CRS with
        x first.
    anchors : mapping
        What else ties the grid to the world, as plain data: control points, RPCs, NIfTI's codes or
        a slice's plane. A resampled image takes these and `space` from its new grid.
    times : tuple of float
        Those of a movie's frames, or of the one frame that this is. The channel axis holds all
        channels of the first time point, then those of the second, and so on.
    time_unit : str, optional
        That of `times`, such as "second" or "millisecond". Without one they count the frames.

    Examples
    --------
    >>> import numpy as np
    >>> import jrf
    >>> atlas = jrf.Image(np.uint8([[0, 17], [41, 41]]), meaning=Meaning("labels"))
    >>> atlas.changed(nodata=0).meaning.channel(0).nodata
    0.0
    """

    kind: Kind | None = None
    channels: tuple[Channel, ...] = ()
    components: Components = "bands"
    alpha: bool = False
    palette: Mapping[int, tuple[int, ...]] | None = None
    fill: float | None = None
    space: str | None = None
    anchors: Mapping[str, Any] = field(default_factory=dict)
    times: tuple[float, ...] = ()
    time_unit: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in (None, *KINDS):
            raise InputError(f"kind is {self.kind!r}. Choose from {', '.join(KINDS)}.")
        if self.components not in COMPONENTS:
            choices = ", ".join(COMPONENTS)
            raise InputError(f"components is {self.components!r}. Choose from {choices}.")
        if not isinstance(self.space, str | None):
            raise InputError(f"The space is {self.space!r}. Give a text.")
        vars(self).update(channels=tuple(self.channels), times=tuple(self.times))

    @property
    def n_times(self) -> int:
        """How many time points the channel axis holds."""
        return len(self.times) or 1

    @property
    def interval(self) -> float | None:
        """The mean step from one time point to the next, if they have a unit."""
        if len(self.times) < 2 or not self.time_unit:
            return None
        return (self.times[-1] - self.times[0]) / (len(self.times) - 1)

    def channel(self, index: int) -> Channel:
        """Say what one place along the channel axis holds.

        Parameters
        ----------
        index : int
            The place, from 0 up.

        Returns
        -------
        channel : Channel
            A plain one, if nothing is known of it.
        """
        return self.channels[index % len(self.channels)] if self.channels else PLAIN

    def with_nodata(self, nodata: float | None) -> Self:
        """Give every channel one no-data value.

        Parameters
        ----------
        nodata : float or None
            The value, or None to have none.

        Returns
        -------
        meaning : Meaning
            The same in all else.
        """
        if nodata is None and not self.channels:
            return self
        channels = tuple(replace(each, nodata=nodata) for each in self.channels or (PLAIN,))
        return replace(self, channels=channels)


KINDS, COMPONENTS = get_args(Kind), get_args(Components)
PLAIN, UNSTATED = Channel(), Meaning()


def is_map(space: str | None) -> bool:
    return space not in (None, "RAS", "µm")
