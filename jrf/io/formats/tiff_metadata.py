"""What a TIFF says besides its pixels: spacing, and a camera's tags."""

import struct
from functools import lru_cache
from pathlib import Path
from typing import Any

import tifffile
from PIL.TiffImagePlugin import ImageFileDirectory_v2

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
DIRECTORIES = (34665, 34853)  # EXIF and GPS
INTEROPERABILITY = 40965  # a pointer, which would dangle
# Names, make, model, date, artist and XMP. All higher tags are kept but those that
# describe the pixels' layout, or a place that no longer holds.
PLAIN_TAGS = (269, 271, 272, 285, 306, 315, 316, 700)
FIRST_PRIVATE = 33432
DROPPED = (33550, 33922, 34264, 34735, 34736, 34737, 42113, 50838, 50839, *DIRECTORIES)


def spacing_of(tiff: tifffile.TiffFile, index: int) -> dict[str, float]:
    """Micrometres by axis, from OME or ImageJ metadata. A dpi tag says nothing of the scene."""
    if tiff.is_ome:
        pixels = _ome_pixels(tiff, index)
        return {
            axis: float(pixels[key]) * MICROMETRES.get(pixels.get(f"{key}Unit", "µm"), 1)
            for axis in "XYZ"
            if pixels.get(key := f"PhysicalSize{axis}")
        }
    notes = tiff.imagej_metadata or {}
    if notes.get("unit") not in MICROMETRES:
        return {}
    x, y = tiff.pages.first.resolution
    sizes = {"X": 1 / x, "Y": 1 / y, "Z": abs(notes.get("spacing", 1))}
    return {axis: size * MICROMETRES[notes["unit"]] for axis, size in sizes.items()}


def stage_of(tiff: tifffile.TiffFile, index: int) -> dict[str, float]:
    """The stage's position at the first plane, in micrometres by axis."""
    planes = _ome_pixels(tiff, index).get("Plane", {}) if tiff.is_ome else {}
    plane = planes[0] if isinstance(planes, list) else planes
    return {
        axis: float(plane[key]) * MICROMETRES.get(plane.get(f"{key}Unit", "µm"), 1)
        for axis in "XYZ"
        if (key := f"Position{axis}") in plane
    }


def notes_of(tiff: tifffile.TiffFile, index: int) -> dict[str, Any]:
    """What tifffile can write back of OME or ImageJ metadata, apart from axes and spacing."""
    if tiff.is_ome:
        pixels = _ome_pixels(tiff, index)
        channels = pixels.get("Channel", [])
        notes: dict[str, Any] = {
            key: pixels[key] for key in ("TimeIncrement", "TimeIncrementUnit") if key in pixels
        }
        channels = channels if isinstance(channels, list) else [channels]
        return {
            **notes,
            "Channel": [
                {k: v for k, v in c.items() if k not in ("ID", "SamplesPerPixel", "LightPath")}
                for c in channels
            ],
        }
    kept = ("finterval", "fps", "mode", "Info", "Labels", "LUTs", "Ranges", "min", "max")
    return {key: value for key, value in (tiff.imagej_metadata or {}).items() if key in kept}


def camera_tags(tiff: tifffile.TiffFile, file: Path) -> dict[str, Any]:
    """The tags to write back, and the EXIF and GPS directories."""
    tags, directories = tiff.pages.first.tags, {}
    with file.open("rb") as stream:
        start = stream.read(16 if tiff.is_bigtiff else 8)
        for code in DIRECTORIES:
            if code in tags:
                own = ImageFileDirectory_v2(start, group=code)
                stream.seek(tags[code].valueoffset)
                own.load(stream)
                directories[code] = {
                    k: (own.tagtype[k], own[k]) for k in own if k != INTEROPERABILITY
                }
    kept = [
        tag
        for tag in tags
        if tag.code in PLAIN_TAGS or (tag.code >= FIRST_PRIVATE and tag.code not in DROPPED)
    ]
    return {
        "byteorder": tiff.byteorder,
        "tags": [tag.astuple() for tag in kept],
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
    images = tifffile.xml2dict(xml).get("OME", {}).get("Image", {})
    return images if isinstance(images, list) else [images]
