"""A TIFF's tags beyond its pixels: a camera's, and those in which GDAL describes bands."""

import struct
from dataclasses import replace
from html import escape, unescape
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tifffile
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from jrf import Channel, Header, Image
from jrf.io import gaps, notes

GDAL_METADATA, GDAL_NODATA = 42112, 42113
ROLES = {"name": "description", "unit": "unittype", "scale": "scale", "offset": "offset"}
DIRECTORIES = (34665, 34853)  # EXIF and GPS
INTEROPERABILITY = 40965  # a pointer, which would dangle
# Names, make, model, date, artist and XMP. All higher tags are kept but those that
# describe the pixels' layout, or a place that no longer holds.
PLAIN_TAGS = (269, 271, 272, 285, 306, 315, 316, 700)
FIRST_PRIVATE = 33432
PLACING = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
DROPPED = (*PLACING, 34412, 50838, 50839, GDAL_METADATA, GDAL_NODATA, *DIRECTORIES)


def gdal_items(page: Any) -> dict[tuple[str, int | None], str]:
    """By their names, and their bands or None."""
    root = ElementTree.fromstring(page.tags.valueof(GDAL_METADATA) or "<none/>")
    return {
        (item.attrib["name"], int(item.attrib["sample"]) if "sample" in item.attrib else None): (
            unescape(item.text or "")  # GDAL escapes them twice
        )
        for item in root.iter("Item")
        if "domain" not in item.attrib
    }


def with_gdal(image: Image, page: Any) -> Image:
    items, meaning = gdal_items(page), image.meaning
    if items:
        channels = []
        for band in range(image.n_channels // meaning.n_times):
            found: Any = {
                k: items[key] for k, role in ROLES.items() if (key := (role.upper(), band)) in items
            }
            found |= {key: float(found[key]) for key in ("scale", "offset") if key in found}
            channels.append(replace(meaning.channel(band), **found))
        meaning = replace(meaning, channels=tuple(channels) if set(channels) != {Channel()} else ())
        meaning = notes.restored(meaning, items.get((notes.KEY, None)), image.n_channels)
        own = {name: text for (name, band), text in items.items() if band is None}
        own = {name: text for name, text in own.items() if name not in (notes.KEY, gaps.KEY)}
        assert image.header
        header = Header(image.header.format, {**image.header.fields, "metadata": own})
        image = image.changed(meaning=meaning, header=header)
    nodata = page.tags.valueof(GDAL_NODATA)
    return image if nodata is None else image.changed(nodata=nodata)


def for_gdal(image: Image, dialect: str) -> list[Any]:
    """As tifffile's extra tags. Where `finish` may have gaps to add, it leaves a place for them."""
    text, extra = _metadata(image, dialect, None), []
    if text or (image.dtype.kind != "f" and (image.is_lazy or image.mask is not None)):
        extra.append((GDAL_METADATA, "s", 0, text or "<GDALMetadata/>", True))
    if image.nodata is not None:
        extra.append((GDAL_NODATA, "s", 0, f"{image.nodata:.17g}", True))
    return extra


def finish(
    file: Path, image: Image, dialect: str, found: gaps.Gaps, directories: dict[int, Any]
) -> None:
    """Add what is known only once the pixels are written."""
    if found.boxes and image.dtype.kind != "f":
        with tifffile.TiffFile(file, mode="r+") as tiff:
            tiff.pages.first.tags[GDAL_METADATA].overwrite(_metadata(image, dialect, found.text))
    _append_directories(file, directories)


def _metadata(image: Image, dialect: str, gaps_text: str | None) -> str | None:
    meaning, root = image.meaning, ElementTree.Element("GDALMetadata")
    count = image.n_channels // meaning.n_times
    noted = notes.text_of(
        meaning,
        "kind",
        "fill",
        components=meaning.components == "vector",
        channels=gaps.has_several_nodata(image) or len(meaning.channels) > count,
        palette=dialect != "tiff",
        times=bool(meaning.interval),
        time_unit=bool(meaning.interval),
    )
    own = image.header.fields.get("metadata", {}) if image.header else {}
    for name, text in {**own, notes.KEY: noted, gaps.KEY: gaps_text}.items():
        if text:
            ElementTree.SubElement(root, "Item", name=name).text = escape(text)
    has_names = dialect == "ome" and meaning.components != "rgb"
    for band, (field, role) in product(range(count), ROLES.items()):
        value = getattr(meaning.channel(band), field)
        if value != getattr(Channel(), field) and not (field == "name" and has_names):
            item = {"name": role.upper(), "sample": str(band), "role": role}
            ElementTree.SubElement(root, "Item", item).text = escape(str(value))
    return ElementTree.tostring(root).decode() if len(root) else None


def of_camera(tiff: tifffile.TiffFile, file: Path) -> dict[str, Any]:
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


def _append_directories(file: Path, directories: dict[int, Any]) -> None:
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
