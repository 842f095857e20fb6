"""NRRD and MetaImage, through SimpleITK. Their world is LPS, and jrf's is RAS."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

with warnings.catch_warnings(action="ignore"):  # of its own bindings
    import SimpleITK

from jrf import Header, Image, Meaning, geometry
from jrf.core.arrays import Floats
from jrf.core.limits import GREATEST_COMPRESSION, WIDER, check_shape
from jrf.errors import CUT_SHORT, InputError
from jrf.io import notes
from jrf.io.axes import from_axes

from . import slices

sitk: Any = SimpleITK
INTERNAL = ("ITK_", "NRRD_", "JRF_")  # keys that describe the file, and not the image


def read(file: Path) -> list[Image]:
    with file.open("rb") as stream:
        is_nrrd = stream.read(4) == b"NRRD"
    reader, detached = sitk.ImageFileReader(), file.suffix.lower() in (".nhdr", ".mhd")
    reader.SetFileName(str(file))
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    with _briefly(InputError):
        reader.ReadImageInformation()
        size, ndim = reader.GetSize(), min(reader.GetDimension(), 3)
        check_shape(size[:3], 1)
        if not detached and np.prod(size, dtype=float) > GREATEST_COMPRESSION * file.stat().st_size:
            raise InputError(CUT_SHORT)
        loaded = reader.Execute()
    affine: Floats = np.eye(ndim + 1)
    anchors: dict[str, Any] = {}
    linear = np.reshape(loaded.GetDirection(), (len(size), -1)) * loaded.GetSpacing()
    affine[:-1] = np.c_[linear[:ndim, :ndim], loaded.GetOrigin()[:ndim]]
    affine = _flip(ndim) @ affine
    if ndim == 3:
        _, affine, anchors = slices.flattened(size[:3], affine)
    keys = {key: loaded.GetMetaData(key) for key in loaded.GetMetaDataKeys()}
    count = loaded.GetNumberOfComponentsPerPixel()
    colour = "color" in keys.get("NRRD_kinds[0]", "") + keys.get("NRRD_pixel_original_axis", "")
    meaning = Meaning(
        "labels" if "Segment0_ID" in keys else None,  # 3D Slicer's segmentations
        components="rgb" if colour else "vector" if count > 1 else "bands",
    )
    stored = sitk.GetArrayFromImage(loaded).reshape(*size[::-1], count)
    own = {key: text for key, text in keys.items() if not key.startswith(INTERNAL)}
    image = from_axes(
        stored.transpose(*reversed(range(len(size))), -1),
        "ZYXT"[3 - ndim :][: len(size)] + "C",
        {},
        meaning,
        affine=affine,
        space="RAS",
        anchors=anchors,
        header=Header("itk", {"keys": own, "partial": detached}),
    )
    return [
        image.changed(meaning=notes.restored(image.meaning, keys.get(notes.KEY), image.n_channels))
    ]


def write(image: Image, file: Path) -> None:
    shape, affine = (image.shape, image.affine)
    if "plane" in image.anchors:
        shape, affine = slices.in_space(image)
    kind = np.dtype(WIDER.get(image.dtype.name, image.dtype.name))
    pixels = image.channels.astype(kind, copy=False).reshape(-1, *shape).T
    several = image.n_channels > 1
    out = sitk.GetImageFromArray(pixels if several else pixels[..., 0], isVector=several)
    affine = _flip(len(shape)) @ affine
    out.SetSpacing(geometry.spacings(affine).tolist())
    out.SetDirection((affine[:-1, :-1] / geometry.spacings(affine)).ravel().tolist())
    out.SetOrigin(affine[:-1, -1].tolist())
    keys = image.header.fields["keys"] if image.header and image.header.format == "itk" else {}
    noted = notes.text_of(image.meaning, "kind", "times", "time_unit", components=image.rgb)
    for key, text in {**keys, notes.KEY: noted}.items():
        if text and not key.endswith(("_Extent", "ExtentOffset")):  # they count the old voxels
            out.SetMetaData(key, text)
    with _briefly(OSError):
        sitk.WriteImage(out, str(file), True, 1)


def _flip(ndim: int) -> Any:
    return geometry.scaling([-1, -1, 1][:ndim])


@contextmanager
def _briefly(kind: type[Exception]) -> Iterator[None]:
    """ITK's messages start with places in its own source."""
    try:
        yield
    except RuntimeError as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        raise kind(lines[-1].rpartition("): ")[2]) from error
