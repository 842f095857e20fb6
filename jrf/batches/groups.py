"""Which files make which group."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

from jrf.errors import InputError
from jrf.io import tables
from jrf.io.names import counting_order

Groups = str | os.PathLike[str] | Mapping[str, Iterable[str | os.PathLike[str]]]

GROUP = "{group}"
LONGEST_FOLDER = 200  # bytes


def as_groups(given: Groups) -> dict[str, list[Path]]:
    """From a mapping, a pattern or a manifest. The paths are absolute, for workers elsewhere."""
    if isinstance(given, Mapping):
        found = {str(name): list(map(Path, files)) for name, files in given.items()}
    elif isinstance(given, str | os.PathLike):
        found = _matching(str(given)) if GROUP in str(given) else _listed(Path(given))
    else:
        raise InputError("groups must be a manifest, a pattern, or a mapping from names to files.")
    if not found:
        raise InputError(f"There is no group in {given}.")
    folders: dict[str, str] = {}
    for name in found:
        folder = folder_for(name)
        if not 0 < len(folder.encode()) <= LONGEST_FOLDER:
            raise InputError(f"A group's name needs 1 to {LONGEST_FOLDER} bytes: {name[:80]!r}")
        if (twin := folders.setdefault(folder.casefold(), name)) != name:
            raise InputError(f"The groups {twin!r} and {name!r} differ only in case. Rename one.")
    return {name: [file.absolute() for file in files] for name, files in found.items()}


def incomplete(groups: Mapping[str, list[Path]]) -> dict[str, str]:
    """The groups that lack an image which most of them have, each with the reason.

    An image is known by its name without the group's, or else only by the count.
    """
    layouts = Counter(frozenset(_band(x, name) for x in files) for name, files in groups.items())
    usual = max(layouts, key=lambda layout: (layouts[layout], len(layout)))
    counts, agreed = Counter(map(len, groups.values())), 2 * layouts[usual] > len(groups)
    most, found = max(counts, key=counts.__getitem__), {}
    for name, files in groups.items():
        own, wanted = {file.name for file in files}, {x.replace(GROUP, name) for x in usual}
        if own < wanted or (agreed and own & wanted and wanted - own):
            found[name] = f"It lacks {min(wanted - own)}, though other groups have the like."
        elif len(files) < most and 2 * counts[most] > len(groups):
            found[name] = f"It has {len(files)} files, where most groups have {most}."
    return {name: f"{x} Add what is missing, or run it apart." for name, x in found.items()}


def _band(file: Path, group: str) -> str:
    """The first place at which the group's name stands by itself is taken for it."""
    if group in file.parts:
        return file.name
    return re.sub(rf"(?<!\d){re.escape(group)}(?!\d)", GROUP, file.name, count=1)


def folder_for(name: str) -> str:
    """The name, with what a file system would not take as one visible folder percent-encoded."""
    encoded = re.sub(r"[^\w ,.+=()@-]", lambda m: quote(m[0], "", errors="surrogatepass"), name)
    return re.sub(r"^[. ]|[. ]$", lambda m: f"%{ord(m[0]):X}", encoded)


def _matching(pattern: str) -> dict[str, list[Path]]:
    """`{group}` is the group's name, and `*` is anything else within a file's name."""
    parts = re.split(r"(\{group\}|\*)", os.path.expanduser(pattern))
    wild = "".join("*" if part in (GROUP, "*") else glob.escape(part) for part in parts)
    meanings = {GROUP: "(?P=group)", "*": "[^/]*"}
    exact = "".join(meanings.get(part, re.escape(part)) for part in parts)
    exact = exact.replace(meanings[GROUP], "(?P<group>[^/]+)", 1)
    found = defaultdict(list)
    for file in sorted(glob.glob(wild), key=counting_order):
        if match := re.fullmatch(exact, file):
            found[match["group"]].append(Path(file))
    return found


def _listed(manifest: Path) -> dict[str, list[Path]]:
    """A column `group`, and either a column `file` or one column for each image."""
    if not manifest.exists():
        raise InputError(f"There is no {manifest}. Name a CSV file, or a pattern with {GROUP}.")
    for rows, _, index, names in tables.headings(tables.read_text(manifest), manifest):
        if "group" in names and len(names) > 1:
            return _below(rows, index, names, manifest)
    raise InputError(
        f"{manifest} needs a heading with the columns group and file. Save it as CSV in UTF-8."
    )


def _below(
    rows: list[list[str]], heading: int, names: list[str], manifest: Path
) -> dict[str, list[Path]]:
    own = names.index("group")
    found: dict[str, list[Path]] = defaultdict(list)
    others = [column for column, name in enumerate(names) if name and column != own]
    columns = [names.index("file")] if "file" in names else others
    for line, row in enumerate(rows[heading + 1 :], heading + 2):
        cells = [cell.strip() for cell in row] + [""] * len(names)
        if not any(cells):
            continue
        if (
            any(cells[len(names) :])
            or "\0" in "".join(cells)
            or not all(cells[c] for c in (own, *columns))
        ):
            raise InputError(f"{manifest}, row {line}: it needs one value under each heading.")
        found[" ".join(cells[own].split())] += [
            manifest.parent / cells[column] for column in columns
        ]
    return found
