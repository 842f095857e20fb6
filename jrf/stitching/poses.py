"""Where tiles lie in a mosaic, and files of that: CSV, and Fiji's TileConfiguration.txt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Self

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats, Indices
from jrf.core.grid import Grid
from jrf.errors import InputError
from jrf.io import tables


@dataclass(frozen=True, eq=False)
class Poses:
    """Each tile's position, and its rotation about its centre: an angle for each pair of axes."""

    positions: Floats
    angles: Floats

    @classmethod
    def unrotated(cls, positions: Floats) -> Self:
        count, ndim = positions.shape
        return cls(positions, np.zeros((count, ndim * (ndim - 1) // 2)))

    def in_space(self, ndim: int) -> Self:
        """The same poses for stacks, if they are those of planes."""
        extra = ndim - self.positions.shape[1]
        positions = np.pad(self.positions, ((0, 0), (extra, 0)))
        return type(self)(positions, np.pad(self.angles, ((0, 0), (2 * extra, 0))))

    def rotations(self) -> Floats:
        """(n, ndim, ndim), by Rodrigues' formula."""
        count, ndim = self.positions.shape
        skew = np.zeros((count, ndim, ndim))
        skew[(slice(None), *np.triu_indices(ndim, 1))] = self.angles
        skew -= skew.swapaxes(1, 2).copy()
        half = np.linalg.norm(self.angles, axis=1)[:, None, None] / (2 * np.pi)
        change: Floats = np.sinc(2 * half) * skew + np.sinc(half) ** 2 / 2 * skew @ skew
        return np.eye(ndim) + change

    def matrices(self, shapes: Indices) -> Floats:
        """From each tile's indices to the mosaic's."""
        rotations, centres = self.rotations(), (shapes - 1) / 2
        shifts = self.positions + (centres - np.einsum("nij,nj->ni", rotations, centres))
        matrices = np.array([geometry.scaling([1] * len(shift), shift) for shift in shifts])
        matrices[:, :-1, :-1] = rotations
        return matrices

    def bounds(self, shapes: Indices) -> tuple[Floats, Floats]:
        """The lowest and the highest of the mosaic's indices that each tile reaches."""
        half = (shapes - 1) / 2
        extent = np.einsum("nij,nj->ni", np.abs(self.rotations()), half)
        return self.positions + (half - extent), self.positions + (half + extent)

    def from_zero(self, shapes: Indices) -> Self:
        return replace(self, positions=self.positions - self.bounds(shapes)[0].min(0))


NAME_COLUMNS = ("name", "file", "filename", "tile", "image")
ANGLES = {2: ["rotation"], 3: ["rotation_zy", "rotation_zx", "rotation_yx"]}
FIJI_LINE = re.compile(r"^([^#;\n][^;\n]*);[^;\n]*;\s*\(([^)\n]*)\)")


@dataclass(frozen=True)
class Listing:
    """A file's rows. Positions are in array order, and angles in radians."""

    file: Path
    names: list[str]
    positions: Floats
    angles: Floats | None = None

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
        return self.positions[order], None if self.angles is None else self.angles[order]


def read_listing(file: Path) -> Listing:
    text = tables.read_text(file)
    return _read_fiji(text, file) if re.search(r"(?m)^\s*dim\s*=", text) else _read_csv(text, file)


def as_csv(names: Sequence[str], poses: Poses, verdicts: Sequence[str]) -> str:
    ndim, rotated = poses.positions.shape[1], poses.angles.any()
    rows = [["name", *"xyz"[:ndim], *ANGLES[ndim] * bool(rotated), "verdict"]]
    for name, position, angle, verdict in zip(
        names, poses.positions, np.degrees(poses.angles), verdicts, strict=True
    ):
        figures = [f"{x:.4f}" for x in position[::-1]] + [f"{x:.6f}" for x in angle if rotated]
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
    columns = [heading.index(name) for name in ANGLES[len(table.columns)] if name in heading]
    angles = np.radians(table.numbers(columns, file)) if columns else None
    return Listing(file, names, table.numbers(table.columns, file), angles)
