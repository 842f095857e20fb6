"""Which files make which group."""

import glob
import os
import re
from collections import defaultdict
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
