"""A DICOM file's frames: their values, and where each lies in the patient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

from jrf.core.arrays import Array, Floats
from jrf.core.limits import check_shape
from jrf.errors import InputError

from .codecs import decoder_for

PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Where a file with several frames may keep what a file with one has at its top.
GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
}


@dataclass(frozen=True)
class Frame:
    dataset: Any
    index: int

    def get(self, name: str) -> Any:
        """An attribute, from wherever this frame has it; or None."""
        own = self.dataset.get("PerFrameFunctionalGroupsSequence", [])[self.index : self.index + 1]
        groups = (*own, *self.dataset.get("SharedFunctionalGroupsSequence", []))
        holders = [item for group in groups for item in group.get(GROUPS[name], [])]
        holders += [self.dataset, *self.dataset.get("DetectorInformationSequence", [])]
        return next((x for holder in holders if (x := holder.get(name)) not in (None, "")), None)

    @property
    def directions(self) -> Floats | None:
        """(3, 3) in LPS: along a row, down a column, and out of the plane."""
        stated = self.get("ImageOrientationPatient")
        if stated is None or self.get("ImagePositionPatient") is None:
            return None
        along, down = np.array(stated, float).reshape(2, 3)
        return np.array([along, down, np.cross(along, down)])

    @property
    def position(self) -> Floats:
        """Doses and nuclear medicine state only the first frame's, and the way on from there."""
        dataset, start = self.dataset, np.array(self.get("ImagePositionPatient"), float)
        if not self.index or "PerFrameFunctionalGroupsSequence" in dataset:
            return start
        offsets = dataset.get("GridFrameOffsetVector")
        step = float(dataset.get("SpacingBetweenSlices") or 0)
        depth = offsets[self.index] - offsets[0] if offsets else self.index * step
        assert self.directions is not None
        return np.asarray(start + depth * self.directions[2])


def frames_of(dataset: Any) -> list[Frame]:
    if "Rows" not in dataset or not any(name in dataset for name in PIXELS):
        return []
    if not isinstance(count := dataset.get("NumberOfFrames") or 1, int):
        raise InputError(f"Its number of frames is {count!r}.")
    check_shape((count, dataset.Rows, dataset.Columns), 1)
    return [Frame(dataset, index) for index in range(count)]


def values_of(frames: list[Frame]) -> Array:
    """(n_frames, rows, columns), and perhaps RGB: in the modality's units, with the highest white.

    They are 16-bit integers where those hold them exactly.
    """
    planes, stored, last = [], np.empty(0), None
    for frame in frames:
        if frame.dataset is not last:
            stored, last = _stored(frame.dataset), frame.dataset
        planes.append(_rescaled(stored[frame.index], frame))
    return np.stack(planes)


def _stored(dataset: Any) -> Array:
    if "TotalPixelMatrixColumns" in dataset:
        raise InputError("Its frames are the tiles of a slide. Convert it to OME-TIFF first.")
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    values, _ = decoder_for(dataset.file_meta.TransferSyntaxUID).as_array(dataset)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    kind = dataset.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        values = apply_color_lut(values, dataset)[..., :3]
        values = (values >> 8 if values.max() > 255 else values).astype(np.uint8)
    elif kind == "MONOCHROME1":
        values = ~values if values.dtype.kind == "i" else 2**dataset.BitsStored - 1 - values
    elif dataset.BitsAllocated == 1:
        values = values * np.uint8(255)
    colours = (3,) * (kind == "PALETTE COLOR" or dataset.SamplesPerPixel > 1)
    return values.reshape(-1, dataset.Rows, dataset.Columns, *colours)


def _rescaled(values: Array, frame: Frame) -> Array:
    dataset = frame.dataset
    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(values, dataset)
    slope = float(frame.get("RescaleSlope") or 1)
    intercept = float(frame.get("RescaleIntercept") or 0)
    if (slope, intercept) == (1, 0) or values.ndim > 2:
        return values
    scaled = slope * values + intercept
    whole = scaled.clip(-32768, 32767).astype(np.int16)
    return whole if (whole == scaled).all() else scaled.astype(np.float32)
