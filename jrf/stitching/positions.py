"""Files of positions: CSV, and Fiji's TileConfiguration.txt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from jrf import tables
from jrf.arrays import Floats
from jrf.errors import InputError
from jrf.image import Grid
from jrf.stitching.poses import Poses

NAME_COLUMNS = ("name", "file", "filename", "tile", "image")
TURNS = {2: ["rotation"], 3: ["rotation_zy", "rotation_zx", "rotation_yx"]}
FIJI_LINE = re.compile(r"^([^#;\n][^;\n]*);[^;\n]*;\s*\(([^)\n]*)\)")


@dataclass(frozen=True)
class Listing:
    """A file's rows. Positions are in array order, and turns in radians."""

    file: Path
    names: list[str]
    positions: Floats
    turns: Floats | None = None

    def of(self, names: Sequence[str]) -> tuple[Floats, Floats | None]:
        """By name; or by order, where the file lists the same tiles under other names."""
        rows = {PureWindowsPath(name).name: row for row, name in enumerate(self.names)}
        absent = [name for name in names if name not in rows]
        if not absent and len(rows) == len(self.names) and len(set(names)) == len(names):
            order = [rows[name] for name in names]
        elif len(names) == len(self.positions) and len(absent) in (0, len(names)):
            order = list(range(len(names)))
        else:
            which = f", and none for {absent[0]}" if absent and self.names else ""
            raise InputError(
                f"{self.file} has {len(self.positions)} positions for {len(names)} tiles{which}."
            )
        return self.positions[order], None if self.turns is None else self.turns[order]


def read(file: Path) -> Listing:
    text = tables.read_text(file)
    return _read_fiji(text, file) if re.search(r"(?m)^\s*dim\s*=", text) else _read_csv(text, file)


def as_csv(names: Sequence[str], poses: Poses, verdicts: Sequence[str]) -> str:
    ndim, turned = poses.positions.shape[1], poses.turns.any()
    rows = [["name", *"xyz"[:ndim], *TURNS[ndim] * bool(turned), "verdict"]]
    for name, position, turn, verdict in zip(
        names, poses.positions, np.degrees(poses.turns), verdicts, strict=True
    ):
        figures = [f"{x:.4f}" for x in position[::-1]] + [f"{x:.6f}" for x in turn if turned]
        rows.append([tables.as_text(name), *figures, verdict])
    return tables.written(rows, ",")


def as_fiji(names: Sequence[str], poses: Poses) -> str:
    lines = [f"dim = {poses.positions.shape[1]}", ""]
    for name, position in zip(names, poses.positions, strict=True):
        plain = re.sub(r"[;\r\n]|^#", "_", name)  # the format has no quoting
        lines.append(f"{plain}; ; ({', '.join(f'{x:.4f}' for x in position[::-1])})")
    return "\n".join(lines) + "\n"


def _read_fiji(text: str, file: Path) -> Listing:
    names, positions = [], []
    for line, content in enumerate(text.splitlines()):
        if found := FIJI_LINE.match(content.strip()):
            names.append(found[1].strip())
            positions.append([tables.number(x, False, line, file) for x in found[2].split(",")])
        elif not re.match(r"\s*(#|$|\w+\s*=)", content):
            raise InputError(f"{file}, line {line + 1}, is not like 'a.tif; ; (0.0, 0.0)'.")
    if {len(position) for position in positions} not in ({2}, {3}):
        raise InputError(f"{file} must give every tile two coordinates, or every tile three.")
    return Listing(file, names, np.array(positions)[:, ::-1])


def _read_csv(text: str, file: Path) -> Listing:
    try:
        table = tables.Table.find(text, Grid((1, 1, 1), np.eye(4)), file)
    except InputError:
        table = tables.Table.find(text, Grid((1, 1), np.eye(3)), file)
    heading = table.names
    named = [heading.index(name) for name in NAME_COLUMNS if name in heading][:1]
    names = [re.sub(r"^'(?=[=+\-@\t\r])", "", c) for row in table.cells(named) for c in row]
    turns = [heading.index(name) for name in TURNS[len(table.columns)] if name in heading]
    angles = np.radians(table.numbers(turns, file)) if turns else None
    return Listing(file, names, table.numbers(table.columns, file), angles)
