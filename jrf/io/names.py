"""File names."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath

from jrf.io.formats import suffix_of


def counting_order(file: str | Path) -> str:
    """A key for sorting that puts 2 before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(file))


def located(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file that a path names, and the series after a "#", if the path itself is no file."""
    text = os.fspath(path)
    if "#" in text and not os.path.exists(text):
        for mark in re.finditer("#", text):
            if os.path.exists(text[: mark.start()]):
                return Path(text[: mark.start()]), text[mark.end() :]
    return Path(text), None


def stem_and_suffix(name: str | None, index: int) -> tuple[str, str]:
    """For the output of an image with this name and place."""
    given = PurePath(name or "").name or str(index)
    if picked := re.fullmatch(r"(.+)#(\d+)", given):
        stem, suffix = stem_and_suffix(picked[1], index)
        return f"{stem}-{picked[2]}", suffix
    return given.removesuffix(suffix_of(given)), suffix_of(given)


def unique(parts: Iterable[tuple[str, str]]) -> list[str]:
    """File names from stems and suffixes, with a number added where two would be the same."""
    names: dict[str, str] = {}
    for index, (stem, suffix) in enumerate(parts):
        while (stem + suffix).casefold() in names:
            stem += f"-{index}"
        names[(stem + suffix).casefold()] = stem + suffix
    return list(names.values())
