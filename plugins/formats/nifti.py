"""NIfTI. The world is RAS. A fourth axis holds time points or channels, and a fifth vectors."""

import gzip
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import imagecodecs
import nibabel
import numpy as np
from nibabel.arraywriters import make_array_writer

from jrf import FileWarning, Header, Image, LazyArray, Meaning, geometry
from jrf.core.arrays import Array, Box, Floats
from jrf.core.limits import WIDER, check_shape
from jrf.errors import CUT_SHORT, InputError
from jrf.io import units
from jrf.io.axes import from_axes
from jrf.io.bands import some_channels

from . import slices

GREATEST_GZIP_RATIO = 1100
MILLIMETRES = {"meter": 1000, "micron": 0.001}
TIMES = {"second": "sec", "millisecond": "msec", "microsecond": "usec"}
LABELS = (1002, 1003)  # intent codes
ALIKE = 0.01  # voxels by which an sform and a qform may differ


def read(file: Path) -> list[Image]:
    with _opened(file) as (loaded, zipped):
        header, proxy = loaded.header, loaded.dataobj
    shape = (*(*loaded.shape, 1, 1, 1)[:4], math.prod(loaded.shape[4:]))
    check_shape(shape[:3], math.prod(shape))
    room = Path(loaded.file_map["image"].filename or file).stat().st_size
    if math.prod(shape) * proxy.dtype.itemsize > room * (GREATEST_GZIP_RATIO if zipped else 1):
        raise InputError(CUT_SHORT)
    pixels = _lazily(file, shape, proxy)
    across, affine, anchors = slices.flattened(shape[:3], _units(header) @ loaded.affine)
    forms = _forms(header, loaded.affine, shape[:3], file)
    unit = (
        units.time_unit(header.get_xyzt_units()[1]) if hasattr(header, "get_xyzt_units") else None
    )
    step, rgb = float(header["pixdim"][4]), proxy.dtype.names is not None
    meaning = Meaning(
        "labels" if "intent_code" in header and header["intent_code"] in LABELS else None,
        components="rgb" if rgb else "vector" if shape[4] > 1 else "bands",
        times=tuple(step * n for n in range(shape[3])) if unit and step > 0 else (),
        time_unit=unit,
    )
    image = from_axes(
        pixels,
        "ZYX" + ("TCS" if meaning.times or shape[4] > 1 or rgb else "CTS"),
        {},
        meaning,
        affine=affine,
        space="RAS",
        anchors=anchors | {key: x for key, x in forms.items() if across is None or key != "to_itk"},
        header=Header("nifti", {"header": header, "scale": (proxy.slope, proxy.inter)}),
    )
    return [image]


def write(image: Image, file: Path) -> None:
    header, scale = _header(image)
    count, start = image.n_channels // image.meaning.n_times, io.BytesIO()
    header.write_to(start)
    kind = header.get_data_dtype()

    def parts() -> Iterator[bytes]:
        yield start.getvalue().ljust(header.get_data_offset(), b"\0")
        if kind.names:
            yield image.channels.tobytes("F")
            return
        for band, time in product(range(count), range(image.meaning.n_times)):
            values = np.asarray(some_channels(image, time * count + band, 1))
            if scale:
                known = np.nan_to_num(values, nan=image.meaning.fill or 0)
                values = np.rint((known - scale[1]) / scale[0]).clip(
                    *nibabel.casting.shared_range("f8", kind)
                )
            yield values.astype(kind, copy=False).tobytes("F")

    zipped = file.suffix.lower() == ".gz"
    if zipped and not image.is_lazy:  # in one piece it is twice as fast
        file.write_bytes(imagecodecs.gzip_encode(b"".join(parts()), level=1))
        return
    with gzip.GzipFile(file, "wb", 1, mtime=0) if zipped else file.open("wb") as stream:
        stream.writelines(parts())


def write_affine(source: Path, affine: Floats, file: Path) -> None:
    loaded: Any = nibabel.load(source, mmap=False)
    out = type(loaded)(loaded.dataobj.get_unscaled(), None, loaded.header)
    out.header.set_slope_inter(loaded.dataobj.slope, loaded.dataobj.inter)
    with warnings.catch_warnings(action="ignore", category=FileWarning):
        image = read(source)[0]
    code = max(image.anchors["codes"]) or 2
    anchors = {**image.anchors, "codes": [code, code], "to_qform": np.eye(4)}
    _place(out.header, image.changed(affine=affine, anchors=anchors))
    nibabel.save(out, file)


@contextmanager
def _opened(file: Path) -> Iterator[tuple[Any, bool]]:
    """And whether it is compressed. A header in a file of its own is found by its name."""
    if file.suffix in (".hdr", ".img"):
        yield nibabel.load(file, mmap=False), False
        return
    with file.open("rb") as plain:
        zipped = plain.peek(2).startswith(b"\x1f\x8b")
        stream: Any = gzip.GzipFile(fileobj=plain) if zipped else plain
        kind: Any = nibabel.Nifti1Image if b"\x5c" in stream.read(4) else nibabel.Nifti2Image
        stream.seek(0)
        yield kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False), zipped


def _lazily(file: Path, shape: tuple[int, ...], proxy: Any) -> LazyArray:
    """With five axes, and then the colours. Scaled values are float32."""
    names, scaled = proxy.dtype.names or (), (proxy.slope, proxy.inter) != (1, 0)
    kind = np.dtype("u1" if names else "f4" if scaled else proxy.dtype.newbyteorder("="))

    def read(box: Box) -> Array:
        with _opened(file) as (loaded, _):
            stored = np.asarray(loaded.dataobj.reshape(shape)[box[:5]])
        if names:
            return np.stack([stored[name] for name in names[box[5]]], -1)
        return stored.astype(kind, copy=False)[..., None]

    whole = (*shape, len(names) or 1)
    array = LazyArray(whole, kind, read, (*shape[:3], 1, 1, whole[5]))
    return replace(array, load=lambda: read(tuple(slice(0, n) for n in whole)))


def _forms(header: Any, affine: Floats, shape: tuple[int, ...], file: Path) -> dict[str, Any]:
    """The anchors: the codes, the unit, and the worlds of the qform and of ITK, if they differ."""
    if "sform_code" not in header:
        return {"codes": [2, 2]}
    codes, to_mm = [int(header["sform_code"]), int(header["qform_code"])], _units(header)
    found: dict[str, Any] = {"codes": codes, "unit": header.get_xyzt_units()[0]}
    back = np.linalg.inv(to_mm @ affine)
    if not any(codes):
        found["to_itk"] = (
            to_mm @ np.diag([*header["pixdim"][1:4] * [-1, -1, 1], 1]) @ back
        ).tolist()
    elif all(codes):
        corners, qform = geometry.corners(shape), to_mm @ header.get_qform()
        if np.abs(geometry.apply(back @ qform, corners) - corners).max() > ALIKE:
            found["to_qform"] = (qform @ back).tolist()
            if codes[0] != 1 or not _has_right_angles(affine):
                found["to_itk"] = found["to_qform"]
            message = (
                "its sform and qform disagree. jrf goes by the sform, but some programs do not."
            )
            warnings.warn(f"{file.name}: {message}", FileWarning, 2)
    return found


def _header(image: Image) -> tuple[Any, tuple[float, float] | None]:
    """And the slope and the intercept, if floats are stored as scaled integers."""
    fields = image.header.fields if image.header and image.header.format == "nifti" else {}
    own, meaning = fields.get("header"), image.meaning
    second = isinstance(own, nibabel.Nifti2Header) or max(*image.shape, image.n_channels) >= 2**15
    header: Any = (nibabel.Nifti2Header if second else nibabel.Nifti1Header).from_header(own)
    header["magic"], header["vox_offset"] = header.single_magic, 0
    count, kind = image.n_channels // meaning.n_times, WIDER.get(image.dtype.name, image.dtype)
    beyond: tuple[int, ...] = () if image.channel_axis is None else (image.n_channels,)
    if image.rgb and image.dtype == np.uint8:
        beyond, kind = (), "RGB" if count == 3 else "RGBA"
    elif count > 1 and (meaning.n_times > 1 or meaning.components == "vector"):
        beyond = meaning.n_times, count
        header.set_intent(int(header["intent_code"]) or "vector")
    header.set_data_shape(slices.in_space(image)[0] + beyond)
    scale = None
    if own is not None and own.get_data_dtype().kind in "iu" and image.dtype.kind == "f":
        kind, scale = own.get_data_dtype(), fields["scale"]  # they stay integers
        if not image.is_lazy and meaning.kind != "labels":
            values = np.nan_to_num(image.pixels, nan=meaning.fill or 0, posinf=0, neginf=0)
            scaler = make_array_writer(values, kind)
            scale = float(scaler.slope), float(scaler.inter)
    header.set_data_dtype(kind)
    stated = {(each.scale, each.offset) for each in meaning.channels}
    header.set_slope_inter(*scale or (stated.pop() if len(stated) == 1 else (1, 0)))
    if meaning.kind == "labels" and own is None and not header["intent_code"]:
        header.set_intent("label")
    _place(header, image)
    if step := meaning.interval:
        unit = meaning.time_unit or ""
        header["pixdim"][4] = step if unit in TIMES else step * units.TIMES.get(unit, ("", 1))[1]
        header.set_xyzt_units(header.get_xyzt_units()[0], TIMES.get(unit, "sec"))
    return header, scale


def _place(header: Any, image: Image) -> None:
    """With the codes and the unit of its grid. A qform cannot shear, and is then unset."""
    anchors, affine = image.anchors, slices.in_space(image)[1]
    unit = anchors.get("unit", "mm" if image.space == "RAS" else "unknown")
    header.set_xyzt_units(unit, header.get_xyzt_units()[1])
    from_mm, codes = np.linalg.inv(_units(header)), anchors.get("codes", [2, 2])
    sform, qform = from_mm @ affine, from_mm @ anchors.get("to_qform", np.eye(4)) @ affine
    header.set_qform(qform, codes[1] if _has_right_angles(qform) else 0)
    header.set_sform(sform, codes[0])
    if not np.allclose(header.get_best_affine(), sform, 1e-5, 1e-3):
        header.set_qform(qform, 2 * _has_right_angles(qform))
        header.set_sform(sform, 2)


def _has_right_angles(affine: Floats) -> bool:
    axes = affine[:3, :3] / geometry.spacings(affine)
    return bool(np.abs(axes.T @ axes - np.eye(3)).max() < 1e-4)


def _units(header: Any) -> Floats:
    unit = header.get_xyzt_units()[0] if hasattr(header, "get_xyzt_units") else ""
    return np.diag([MILLIMETRES.get(unit, 1.0)] * 3 + [1])
