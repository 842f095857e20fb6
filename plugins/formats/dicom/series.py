"""Files sorted into series, and frames into images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.misc import is_dicom

from jrf import Channel, Image, Meaning
from jrf.core.arrays import Floats
from jrf.core.limits import SHORTEST_REGISTERED, check_shape
from jrf.core.meaning import AIR
from jrf.errors import InputError
from jrf.io.axes import Series, from_axes

from .frames import Frame, frames_of, values_of

UNEVEN = 0.05  # of the slice spacing, or of a pixel
PARALLEL = 1e-3  # between direction cosines
TO_RAS = np.diag([-1, -1, 1, 1])


def read(path: Path) -> Sequence[Image]:
    """A folder gives the volumes anywhere below it. If it has none, its other images."""
    if path.is_file():
        dataset = pydicom.dcmread(path, force=True)
        if "DirectoryRecordSequence" in dataset:
            return read(path.parent)
        if not (frames := frames_of(dataset)):
            raise InputError("It is DICOM, but holds no pixels. It may have been cut short.")
        return [_image(frames, columns_first=False)]
    files = sorted(file for file in path.rglob("*") if file.is_file() and is_dicom(file))
    stacks = _stacks(
        [x for file in files for x in frames_of(pydicom.dcmread(file, defer_size=4096))]
    )
    if not stacks:
        raise InputError("It holds no DICOM images. A folder is read only as a DICOM series.")
    placed = [each for each in stacks if len(each) > 1 and each[0].directions is not None]
    stacks = [each for each in placed if len(each) >= SHORTEST_REGISTERED[3]] or placed or stacks
    datasets = [each[0].dataset for each in stacks]
    names = [str(x.get("SeriesDescription") or f"Series {x.get('SeriesNumber')}") for x in datasets]
    return Series(names, lambda index: _image(stacks[index], columns_first=True))


def _stacks(frames: list[Frame]) -> list[list[Frame]]:
    """By series, size and direction, so that a scout stands alone. Copies are dropped."""
    found: dict[Any, list[list[Frame]]] = defaultdict(list)
    for frame in {(x.dataset.get("SOPInstanceUID") or id(x), x.index): x for x in frames}.values():
        dataset, own = frame.dataset, frame.directions
        stacks = found[dataset.get("SeriesInstanceUID"), dataset.Rows, dataset.Columns, own is None]
        alike = (
            x
            for x in stacks
            if own is None or np.abs(own - np.array(x[0].directions)).max() < PARALLEL
        )
        if stack := next(alike, None):
            stack.append(frame)
        else:
            stacks.append([frame])
    stacks = [stack for each in found.values() for stack in each]
    return sorted(stacks, key=lambda stack: int(stack[0].dataset.get("SeriesNumber") or 0))


def _image(frames: list[Frame], *, columns_first: bool) -> Image:
    """A volume, if the frames lie in different places; or else a picture or a movie."""
    first, dataset = frames[0], frames[0].dataset
    check_shape((len(frames), dataset.Rows, dataset.Columns), 1)
    frames = sorted(frames, key=lambda x: (int(x.dataset.get("InstanceNumber") or 0), x.index))
    meaning = Meaning()
    if dataset.get("Modality") == "CT":
        meaning = Meaning("intensity", (Channel(unit="HU"),), fill=AIR)
    elif dataset.get("Modality") == "SEG":
        meaning = Meaning("labels")
    elif scale := dataset.get("DoseGridScaling"):
        meaning = Meaning("intensity", (Channel(scale=float(scale)),))
    spacing = np.array(
        first.get("PixelSpacing") or dataset.get("ImagerPixelSpacing") or [0, 0], float
    )
    if first.directions is None or not np.ptp([x.position for x in frames], axis=0).any():
        return _picture(frames, spacing, meaning)
    places = _by_place(frames)
    to_lps, tilted = _affine(places, np.where(spacing > 0, spacing, 1))
    values = values_of([frame for place in places for frame in place])
    values = values.reshape(len(places), -1, dataset.Rows, dataset.Columns, values[0, 0, 0].size)
    if not columns_first:
        to_lps = to_lps[:, [2, 1, 0, 3]]
    return from_axes(
        values,
        "XTYZS" if columns_first else "ZTYXS",
        {},
        replace(meaning, components="rgb") if values.shape[-1] > 1 else meaning,
        affine=TO_RAS @ to_lps,
        space="RAS",
        anchors={"codes": [1, 1], **({"tilted": True} if tilted and columns_first else {})},
    )


def _picture(frames: list[Frame], spacing: Floats, meaning: Meaning) -> Image:
    """Frames in colour are a stack of planes, so that each pixel's colours stay together."""
    values, step = values_of(frames), float(frames[0].dataset.get("FrameTime") or 0)
    if step:
        times = tuple(step * n for n in range(len(frames)))
        meaning = replace(meaning, times=times, time_unit="millisecond")
    axes = "TYX" if values.ndim == 3 else "ZYXS"
    meaning = Meaning(components="rgb") if values.ndim > 3 else meaning
    return from_axes(values, axes, dict(zip("YX", 1e3 * spacing, strict=True)), meaning)


def _by_place(frames: list[Frame]) -> list[list[Frame]]:
    """Along the normal. Each place has a frame for each time point or echo."""
    assert frames[0].directions is not None
    normal, places = frames[0].directions[2], defaultdict(list)
    for frame in frames:
        places[round(float(normal @ frame.position), 2)].append(frame)
    if len(counts := set(map(len, places.values()))) > 1:
        raise InputError(
            f"It has from {min(counts)} to {max(counts)} slices in one place. "
            "A slice may be missing or repeated."
        )
    return [places[depth] for depth in sorted(places)]


def _affine(places: list[list[Frame]], spacing: Floats) -> tuple[Floats, bool]:
    """From (column, row, slice) to LPS, and whether the gantry was tilted."""
    positions, directions = np.array([x[0].position for x in places]), places[0][0].directions
    assert directions is not None
    if len(places) < 2:
        raise InputError("Its frames lie side by side in one plane.")
    steps = np.diff(positions, axis=0)
    gaps, step = np.linalg.norm(steps, axis=1), steps.mean(0)
    if np.abs(steps - step).max() >= UNEVEN * gaps.mean():
        raise InputError(
            f"Its slice spacing is uneven, from {gaps.min():.3g} to {gaps.max():.3g} mm. "
            "A slice may be missing or repeated."
        )
    straight = directions[2] * (directions[2] @ step)
    tilted = bool(np.linalg.norm(step - straight) * len(steps) > UNEVEN * spacing.min())
    to_lps = np.eye(4)
    to_lps[:3] = np.c_[directions[:2].T * spacing[::-1], step if tilted else straight, positions[0]]
    return to_lps, tilted
