"""What a TIFF says besides its pixels: spacing, and a camera's tags."""

import struct
from functools import lru_cache
from pathlib import Path
from typing import Any

import tifffile
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from jrf.core.image import Header

MICROMETRES = {
    "nm": 1e-3,
    "µm": 1,
    "um": 1,
    "micron": 1,
    "microns": 1,
    "\\u00B5m": 1,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}
OME_NOTES: tuple[str, ...] = ("TimeIncrement", "TimeIncrementUnit")
IMAGEJ_NOTES = ("finterval", "fps", "mode", "Info", "Labels", "LUTs", "Ranges", "min", "max")
DIRECTORIES = (34665, 34853)  # EXIF and GPS
INTEROPERABILITY = 40965  # a pointer, which would dangle
# Names, make, model, date, artist and XMP. All higher tags are kept but those that
# describe the pixels' layout, or a place that no longer holds.
PLAIN_TAGS = (269, 271, 272, 285, 306, 315, 316, 700)
FIRST_PRIVATE = 33432
DROPPED = (33550, 33922, 34264, 34735, 34736, 34737, 42113, 50838, 50839, *DIRECTORIES)


def header_of(tiff: tifffile.TiffFile, file: Path, index: int, axes: str) -> Header:
    """What is kept of a series with these axes."""
    turned = tiff.series[index].keyframe.tags.valueof("Orientation", 1) != 1
    fields = {"turned": turned, "stack": next((a for a in "CT" if a in axes), axes[0])}
    if tiff.is_ome:
        return Header("ome", fields | _ome_fields(_ome_pixels(tiff, index)))
    if tiff.is_imagej:
        notes = {k: v for k, v in (tiff.imagej_metadata or {}).items() if k in IMAGEJ_NOTES}
        return Header("imagej", fields | {"notes": notes})
    return Header("tiff", fields | _camera_tags(tiff, file))


def spacing_of(tiff: tifffile.TiffFile, index: int) -> dict[str, float]:
    """Micrometres by axis, from OME or ImageJ metadata. A dpi tag says nothing of the scene."""
    if tiff.is_ome:
        sizes = _micrometres(_ome_pixels(tiff, index), "PhysicalSize")
        return {axis: size for axis, size in sizes.items() if size}
    notes = tiff.imagej_metadata or {}
    if notes.get("unit") not in MICROMETRES:
        return {}
    x, y = tiff.pages.first.resolution
    sizes = {"X": 1 / x, "Y": 1 / y, "Z": abs(notes.get("spacing", 1))}
    return {axis: size * MICROMETRES[notes["unit"]] for axis, size in sizes.items()}


def _ome_fields(pixels: dict[str, Any]) -> dict[str, Any]:
    """What tifffile can write back, apart from axes and spacing; and the first plane's position."""
    notes = {key: pixels[key] for key in OME_NOTES if key in pixels}
    notes["Channel"] = [
        {k: v for k, v in channel.items() if k not in ("ID", "SamplesPerPixel", "LightPath")}
        for channel in _listed(pixels.get("Channel", []))
    ]
    return {"notes": notes, "stage": _micrometres(_listed(pixels.get("Plane", {}))[0], "Position")}


def _micrometres(element: dict[str, Any], prefix: str) -> dict[str, float]:
    """By axis, an OME element's lengths such as PositionX, each of which has its own unit."""
    return {
        axis: float(element[key]) * MICROMETRES.get(element.get(f"{key}Unit", "µm"), 1)
        for axis in "XYZ"
        if element.get(key := prefix + axis, "") != ""
    }


def _camera_tags(tiff: tifffile.TiffFile, file: Path) -> dict[str, Any]:
    """The tags to write back, and the EXIF and GPS directories."""
    tags, directories = tiff.pages.first.tags, {}
    with file.open("rb") as stream:
        start = stream.read(16 if tiff.is_bigtiff else 8)
        for code in DIRECTORIES:
            if code in tags:
                own = ImageFileDirectory_v2(start, group=code)
                stream.seek(tags[code].valueoffset)
                own.load(stream)
                keys = [key for key in own if key != INTEROPERABILITY]
                directories[code] = {key: (own.tagtype[key], own[key]) for key in keys}
    kept = [t for t in tags if t.code in PLAIN_TAGS or t.code >= FIRST_PRIVATE]
    return {
        "byteorder": tiff.byteorder,
        "tags": [tag.astuple() for tag in kept if tag.code not in DROPPED],
        "directories": directories,
        "resolution": tiff.pages.first.resolution,
        "resolutionunit": tiff.pages.first.resolutionunit,
        "software": tags.valueof(305),
        "description": tiff.pages.first.description,
    }


def placeholders(directories: dict[int, Any]) -> list[tuple[int, int, int, int, bool]]:
    """tifffile writes no directories. So these hold their places, under the next lower codes."""
    return [(code - 1, 4, 1, 0, True) for code in directories]


def append_directories(file: Path, directories: dict[int, Any]) -> None:
    """Add the directories to the end of a file, and turn the placeholders into their pointers."""
    if not directories:
        return
    with tifffile.TiffFile(file) as tiff:
        order, tags = tiff.byteorder, tiff.pages.first.tags
        places = {code: tags[code - 1].offset for code in directories}
    with file.open("r+b") as stream:
        start = stream.read(8)
        for code, entries in directories.items():
            directory = ImageFileDirectory_v2(start, group=code)
            for key, (kind, value) in entries.items():
                directory.tagtype[key], directory[key] = kind, value
            offset = stream.seek(stream.seek(0, 2) % 2, 2)
            stream.write(directory.tobytes(offset))
            stream.seek(places[code])
            stream.write(struct.pack(f"{order}HHII", code, 4, 1, offset))


def _ome_pixels(tiff: tifffile.TiffFile, index: int) -> dict[str, Any]:
    images = _ome_images(tiff.ome_metadata or "")
    return dict(images[min(index, len(images) - 1)].get("Pixels", {}))


@lru_cache(1)  # a file with many tiles describes them all in one text
def _ome_images(xml: str) -> list[dict[str, Any]]:
    return _listed(tifffile.xml2dict(xml).get("OME", {}).get("Image", {}))


def _listed(elements: Any) -> list[dict[str, Any]]:
    """tifffile gives a list only if an XML element is repeated."""
    return elements if isinstance(elements, list) else [elements]
