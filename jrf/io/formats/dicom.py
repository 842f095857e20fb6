"""A DICOM series, read as a NIfTI file of it would be: column first, in RAS millimetres."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.misc import is_dicom
from pydicom.pixels.processing import apply_modality_lut

from jrf.core.image import Image
from jrf.core.limits import check_shape
from jrf.errors import InputError

UNEVEN = 0.05  # of the slice spacing


def read(path: Path, most: float) -> Image:
    """A folder is one series, and a file is one picture."""
    files = [path]
    if not path.is_file():
        files = sorted(file for file in path.iterdir() if file.is_file() and is_dicom(file))
    slices = [pydicom.dcmread(file, defer_size=4096) for file in files]
    slices = [each for each in slices if "PixelData" in each]
    if not slices:
        raise InputError("It holds no DICOM images. A folder is read only as a DICOM series.")
    first = slices[0]
    series = {each.get("SeriesInstanceUID") for each in slices}
    if len(series) > 1:
        raise InputError(f"It holds {len(series)} DICOM series. Put each in its own folder.")
    if int(first.get("NumberOfFrames") or 1) > 1 or first.get("SamplesPerPixel", 1) > 1:
        raise InputError("Colour and multi-frame DICOM are not read. Convert it to NIfTI first.")
    check_shape((first.Columns, first.Rows, len(slices)), 1)
    name = path.resolve().name
    if len(slices) == 1:
        return Image(_values(first).T, channel_axis=None, name=name)
    directions = np.array([each.ImageOrientationPatient for each in slices], float)
    if np.ptp(directions, axis=0).max() > 1e-3 or len({(s.Rows, s.Columns) for s in slices}) > 1:
        raise InputError("Its slices differ in size or orientation. Remove any scout images.")
    along, down = directions[0].reshape(2, 3)
    slices.sort(key=lambda each: np.cross(along, down) @ np.array(each.ImagePositionPatient, float))
    positions = np.array([each.ImagePositionPatient for each in slices], float)
    steps = np.diff(positions, axis=0)
    gaps, step = np.linalg.norm(steps, axis=1), steps.mean(0)
    if np.abs(steps - step).max() >= UNEVEN * gaps.mean():
        raise InputError(
            f"Its slice spacing is uneven, from {gaps.min():.3g} to {gaps.max():.3g} mm. "
            "A slice may be missing or repeated."
        )
    between_rows, between_columns = map(float, first.PixelSpacing)
    to_lps = np.eye(4)
    to_lps[:3] = np.c_[along * between_columns, down * between_rows, step, positions[0]]
    pixels = np.stack([_values(each) for each in slices]).T
    to_ras = np.diag([-1, -1, 1, 1]) @ to_lps
    return Image(pixels, affine=to_ras, channel_axis=None, space="RAS", name=name, path=path)


def _values(dataset: pydicom.Dataset) -> np.typing.NDArray[np.generic]:
    """In the modality's units, as 16-bit integers where those hold them exactly."""
    values = apply_modality_lut(dataset.pixel_array, dataset)
    if values.dtype.kind != "f":
        return values
    whole = values.clip(-32768, 32767).astype(np.int16)
    return whole if (whole == values).all() else values.astype(np.float32)
