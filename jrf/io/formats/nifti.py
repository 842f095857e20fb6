"""NIfTI. The world is RAS, and a fourth axis holds channels or time points."""

import math
from pathlib import Path
from typing import Any

import imagecodecs
import nibabel
import numpy as np

from jrf.core.arrays import Floats
from jrf.core.image import Header, Image
from jrf.core.limits import check_shape
from jrf.errors import CUT_SHORT, InputError
from jrf.io.names import WIDER

GREATEST_GZIP_RATIO = 1100
MILLIMETRES = {"meter": 1000, "micron": 0.001}


def read(file: Path, most: float) -> Image:
    loaded: Any = nibabel.load(file, mmap=False)
    header, shape = loaded.header, (*loaded.shape, 1, 1)
    spatial, count = shape[: 3 if shape[2] > 1 else 2], math.prod(shape[3:])
    check_shape(spatial, count)
    stored = math.prod(shape) * header.get_data_dtype().itemsize
    if stored > file.stat().st_size * (GREATEST_GZIP_RATIO if file.suffix.lower() == ".gz" else 1):
        raise InputError(CUT_SHORT)
    pixels = np.asarray(loaded.dataobj)
    if (loaded.dataobj.slope, loaded.dataobj.inter) != (1, 0):
        pixels = pixels.astype(np.float32)
    rgb = pixels.dtype.names is not None
    if rgb:
        pixels = np.stack([pixels[name] for name in pixels.dtype.names or ()], -1)
    axis = len(spatial) if count > 1 or rgb else None
    pixels = pixels.reshape(spatial if axis is None else (*spatial, -1))
    affine = _units(header) @ loaded.affine  # the sform, or else the qform, or else the spacing
    space: str | None = "RAS"
    if len(spatial) == 2:
        affine = affine[np.ix_([0, 1, 3], [0, 1, 3])]
        if not np.allclose(loaded.affine[2, :2], 0):  # not axial, so it has no place in a plane
            affine, space = np.diag([*header.get_zooms()[:2], 1]), None
    return Image(
        pixels,
        affine=affine,
        channel_axis=axis,
        rgb=rgb,
        space=space,
        header=Header("nifti", {"header": header}),
        name=file.name,
        path=file,
    )


def write(image: Image, file: Path) -> None:
    own = image.header.fields["header"] if image.header and image.header.format == "nifti" else None
    pixels = np.moveaxis(image.channels, 0, -1).reshape(*(*image.shape, 1)[:3], -1)
    pixels = pixels[..., 0] if image.channel_axis is None else pixels
    pixels = pixels.astype(WIDER.get(pixels.dtype.name, pixels.dtype), copy=False)
    second = isinstance(own, nibabel.Nifti2Header)
    kind: Any = nibabel.Nifti2Image if second else nibabel.Nifti1Image
    # Scaled integers stay integers, under a new scale.
    scaled = own is not None and own.get_data_dtype().kind in "iu" and pixels.dtype.kind == "f"
    out = kind(pixels, None, own, dtype=None if scaled else pixels.dtype)
    if own is None and image.space == "RAS":
        out.header.set_xyzt_units("mm")
    _place(out, image.affine)
    plain, zipped = out.to_bytes(), file.suffix.lower() == ".gz"
    file.write_bytes(imagecodecs.gzip_encode(plain, level=1) if zipped else plain)


def copy_with_affine(source: Path, affine: Floats, file: Path) -> None:
    loaded: Any = nibabel.load(source, mmap=False)
    out = type(loaded)(loaded.dataobj.get_unscaled(), None, loaded.header)
    out.header.set_slope_inter(loaded.dataobj.slope, loaded.dataobj.inter)
    _place(out, affine)
    nibabel.save(out, file)


def _place(out: Any, affine: Floats) -> None:
    """Set both forms alike. A qform cannot shear, and is then marked as unset."""
    full = np.eye(4)
    axes = [*range(len(affine) - 1), 3]
    full[np.ix_(axes, axes)] = affine
    full = np.linalg.inv(_units(out.header)) @ full
    code = int(out.header["sform_code"] or out.header["qform_code"] or 2)
    out.set_qform(full, code)
    if not np.allclose(out.get_qform(), full, atol=1e-3):
        out.set_qform(None, 0)
    out.set_sform(full, code)


def _units(header: Any) -> Floats:
    return np.diag([MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)] * 3 + [1])
