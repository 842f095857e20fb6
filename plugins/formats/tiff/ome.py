"""What the OME-XML of a TIFF says, and which planes of a set lie in one file."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from jrf import Channel, Meaning
from jrf.errors import InputError
from jrf.io import units

INTERNAL = ("ID", "SamplesPerPixel", "Name")  # of a channel's attributes
MISSING = "Planes that its OME metadata lists are missing. It was cut short, or lacks a file."


@dataclass(frozen=True)
class Metadata:
    """A file's OME-XML: the text to open it with, if that is not its own, and its images."""

    text: str | None
    images: list[Element]
    is_set: bool

    @classmethod
    def of(cls, text: str, file: Path, *, whole_set: bool) -> "Metadata":
        """Unless for the `whole_set`, it lists only the planes in this file."""
        root = ElementTree.fromstring(text)
        own, pointer = root.get("UUID"), root.find("{*}BinaryOnly")
        if pointer is not None:
            with suppress(OSError):
                root = ElementTree.fromstring(
                    _text_in(file.parent / pointer.attrib["MetadataFile"])
                )
        is_set = pointer is not None
        for image in root.findall("{*}Image"):
            pixels = image.findall("{*}Pixels")[0]
            for data in pixels.findall("{*}TiffData[{*}UUID]"):
                home = data.findall("{*}UUID")[0]
                if home.text == own or home.get("FileName") == file.name:
                    data.remove(home)
                else:
                    is_set = True
                    if not whole_set:
                        pixels.remove(data)
            if pixels.find("{*}TiffData") is None:
                root.remove(image)
        changed = ElementTree.tostring(root, "unicode") if is_set else None
        return cls(changed, root.findall("{*}Image"), is_set)


def own_planes(series: Any) -> tuple[Any, dict[str, list[int]]]:
    """A series without the planes that it lacks, and the indices that are left along each axis."""
    count = series.ndim - series.keyframe.ndim
    present = np.reshape([page is not None for page in series], series.shape[:count])
    kept = [np.unique(each).tolist() for each in np.nonzero(present)] if count else []
    if not present[np.ix_(*kept)].all():
        raise InputError(MISSING)

    def part(level: Any) -> Any:
        pages, shape = list(filter(None, level)), (*map(len, kept), *level.shape[count:])
        return tifffile.TiffPageSeries(
            pages, shape, level.dtype, level.axes, parent=level.parent, name=level.name, kind="ome"
        )

    found = part(series)
    found.levels += map(part, series.levels[1:])
    return found, dict(zip(series.axes, kept, strict=False))


def described(
    image: Element, kept: dict[str, list[int]]
) -> tuple[dict[str, float | None], Meaning, dict[str, Any]]:
    """The pixel sizes, the meaning and the header's fields, for some indices along some axes."""
    pixels = image.findall("{*}Pixels")[0]
    channels = [each.attrib for each in pixels.findall("{*}Channel")]
    channels = [each for n, each in enumerate(channels) if n in kept.get("C", [n])]
    step, planes = float(pixels.get("TimeIncrement", 0)), pixels.findall("{*}Plane")
    times = step * np.array(kept.get("T", range(int(pixels.get("SizeT", 1)))), float)
    timed = {int(x.get("TheT", 0)): x for x in reversed(planes) if "DeltaT" in x.attrib}
    unit = units.time_unit(pixels.get("TimeIncrementUnit", "s")) if step else None
    if not step and len(timed) == len(times) > 1:
        times = np.array([timed[n].get("DeltaT") for n in sorted(timed)], float)
        unit = units.time_unit(timed[min(timed)].get("DeltaTUnit", "s"))
    meaning = Meaning(
        channels=tuple(Channel(each.get("Name")) for each in channels),
        times=tuple(times.tolist()) if unit and len(times) > 1 else (),
        time_unit=unit,
    )
    stage = _micrometres(planes[0], "Position") if planes else {}
    fields = {
        "channels": [{k: v for k, v in each.items() if k not in INTERNAL} for each in channels],
        "stage": {axis: place for axis, place in stage.items() if place is not None},
    }
    return _micrometres(pixels, "PhysicalSize"), meaning, fields


def _micrometres(element: Element, prefix: str) -> dict[str, float | None]:
    """By axis, lengths such as PositionX, each of which has its own unit."""
    found: dict[str, float | None] = {}
    for axis in "XYZ":
        if length := element.get(prefix + axis):
            unit = element.get(f"{prefix}{axis}Unit", "µm")
            factor = 1 if unit == "reference frame" else units.micrometres(unit)
            found[axis] = factor and float(length) * factor
    return found


def _text_in(file: Path) -> str | bytes:
    if file.suffix.lower() in (".ome", ".xml"):
        return file.read_bytes()
    with tifffile.TiffFile(file) as tiff:
        return tiff.pages.first.description
