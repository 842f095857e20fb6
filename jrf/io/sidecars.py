"""The small files that describe an image from beside it, as GIS programs and Zarr keep them."""

import re
from pathlib import Path

SHARED = (".wld", ".tab", ".rpb", "_rpc.txt")  # which follow the stem, whatever the format
TELLING = re.compile(rb'<(GeoTransform|SRS|GCPList|NoDataValue|ColorTable|Scale)\b|domain="RPC"')


def world_file(file: Path) -> Path:
    return file.with_suffix(f"{file.suffix[:2]}{file.suffix[-1:]}w")


def auxiliary(file: Path) -> Path:
    return file.with_name(f"{file.name}.aux.xml")


def own(file: Path) -> list[Path]:
    """The names of those that belong to this file alone, and are stale once it is replaced."""
    named = [file.with_name(file.name + end) for end in (".aux.xml", ".msk", ".ovr")]
    return [*named, world_file(file)] if file.suffix else named


def telling(file: Path) -> list[Path]:
    """Those that place the image or say what is missing. Viewers leave others, with statistics."""
    if not file.suffix:
        return []
    ends = [world_file(file).suffix, f"{file.suffix}w", f"{file.suffix}.msk", *SHARED]
    names = dict.fromkeys(file.stem + case for end in ends for case in (end, end.upper()))
    found = [each for each in map(file.with_name, names) if each.is_file()]
    notes = auxiliary(file)
    return [*found, notes] if notes.is_file() and TELLING.search(notes.read_bytes()) else found


def is_zarr(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
