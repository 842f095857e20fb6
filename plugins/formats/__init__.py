"""The built-in file formats, as far as jrf needs them before it reads or writes a file.

Each has a module, which is imported on first use. It has ``read(file)``, and perhaps
``write(image, file)``, ``write_affine`` and ``read_set``.
"""

import importlib
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from jrf import Image
from jrf.core.arrays import Floats
from jrf.core.meaning import is_map
from jrf.errors import missing_extra
from jrf.io import notes, sidecars

TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG, JPEG, BMP = b"\x89PNG", b"\xff\xd8\xff", b"BM"
NETPBM = tuple(b"P%c" % kind for kind in b"123456f")
JPEG_2000 = (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")
NIFTI_SIZES = tuple(size.to_bytes(4, order) for size in (348, 540) for order in ("little", "big"))
GEO_TAGS = (33922, 34264, 50844)  # tie points, a matrix, RPCs
EVERYTHING = (
    "coordinates",
    "channel names",
    "units",
    "scale",
    "no-data value",
    "palette",
    "time step",
)


@dataclass(frozen=True)
class Reader:
    """A `jrf.FileFormat` that is read, but not written.

    Examples
    --------
    >>> FORMATS["czi"]().claims(Path("cells"), b"ZISRAWFILE")
    50
    """

    module: str
    suffixes: tuple[str, ...]
    claims: Callable[[Path, bytes], int]
    extra: str | None = None

    def read(self, path: Path) -> Sequence[Image]:
        found: Sequence[Image] = self._module().read(path)
        return found

    def read_set(self, path: Path) -> Sequence[Image]:
        found: Sequence[Image] = getattr(self._module(), "read_set", self.read)(path)
        return found

    def _module(self) -> Any:
        try:
            return importlib.import_module(f"{__name__}.{self.module}")
        except ModuleNotFoundError as error:
            if self.extra is None:
                raise
            sure = self.claims is not _anything
            subject = "This format" if sure else "It is no format that jrf knows. Asking GDAL"
            raise missing_extra(subject, error, self.extra) from error


@dataclass(frozen=True)
class Writer(Reader):
    """A `jrf.FileFormat` that is written too.

    Examples
    --------
    >>> import numpy as np
    >>> FORMATS["bmp"]().losses(Image(np.zeros((4, 6), np.uint8), space="µm"))
    ['its coordinates']
    """

    holds: Callable[[Image], bool] = lambda image: True
    places: Callable[[str | None], bool] = lambda space: True  # whether it stores such coordinates
    stores: tuple[str, ...] = ()  # of the other things that `notes.losses` knows
    lossy: bool = False
    function: str = "write"

    def write(self, images: Sequence[Image], path: Path) -> None:
        (image,) = images
        getattr(self._module(), self.function)(image, path)

    def losses(self, image: Image) -> list[str]:
        lost = notes.losses(image, (*self.stores, *["coordinates"] * self.places(image.space)))
        return lost + ["its exact labels"] * (self.lossy and image.meaning.kind == "labels")


@dataclass(frozen=True)
class Placeable(Writer):
    """A `jrf.FileFormat` whose files can be given another affine.

    Examples
    --------
    >>> [name for name, make in FORMATS.items() if hasattr(make(), "write_affine")]
    ['geotiff', 'nifti']
    """

    def write_affine(self, source: Path, affine: Floats, path: Path) -> None:
        self._module().write_affine(source, affine, path)


@dataclass(frozen=True)
class Nifti(Placeable):
    """NIfTI, which has one scale and one offset for all channels.

    Examples
    --------
    >>> import numpy as np
    >>> from jrf import Channel, Meaning
    >>> dose = Image(np.zeros((4, 6), np.uint32), meaning=Meaning(channels=[Channel(scale=1e-6)]))
    >>> FORMATS["nifti"]().losses(dose)
    []
    """

    def losses(self, image: Image) -> list[str]:
        alike = len({(each.scale, each.offset) for each in image.meaning.channels}) == 1
        return [each for each in super().losses(image) if not (alike and each == "its scale")]


def _starts(*signatures: bytes) -> Callable[[Path, bytes], int]:
    return lambda path, head: 50 * head.startswith(signatures)


def _inflated(head: bytes) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(31).decompress(head, len(head))
    return head


def _geotiff(path: Path, head: bytes) -> int:
    if not head.startswith(TIFF) or _dicom(path, head):
        return 0
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        return 60 * bool(tiff.pages and any(code in tiff.pages.first.tags for code in GEO_TAGS))


def _with_sidecars(path: Path, head: bytes) -> int:
    return 55 * bool(head.startswith((*TIFF, PNG, JPEG, BMP, *NETPBM)) and sidecars.telling(path))


def _anything(path: Path, head: bytes) -> int:
    return int(bool(head))


def _dicom(path: Path, head: bytes) -> int:
    """A TIFF's signature may come before DICOM's. Old files have none."""
    return 70 if head[128:132] == b"DICM" else 10 * (not head or head.startswith(b"\x08\0"))


def _nifti(path: Path, head: bytes) -> int:
    header = path.with_suffix(".hdr") if path.suffix == ".img" else None
    if header and header.is_file():
        head = header.read_bytes()
    return 50 * _inflated(head).startswith(NIFTI_SIZES)


def _freesurfer(path: Path, head: bytes) -> int:
    named = path.name.lower().endswith((".mgz", ".mgh", ".mgh.gz"))  # it has no signature
    return 50 * (named and _inflated(head).startswith(b"\0\0\0\1"))


def _metaimage(path: Path, head: bytes) -> int:
    return 50 * (b"NDims" in head and head[:5].isalpha())


def _picture(suffixes: tuple[str, ...], *signatures: bytes, **options: Any) -> Writer:
    deepest, most = options.pop("deepest", 1), options.pop("most_channels", 3)

    def holds(image: Image) -> bool:
        plain = image.channel_axis is None or (image.rgb and image.n_channels <= most)
        fits = image.dtype.kind == "u" and image.dtype.itemsize <= deepest
        return plain and fits and image.ndim == 2 and not image.anchors.get("anchored")

    places = is_map if suffixes != (".pgm",) else lambda space: False  # GDAL looks for no .pmw
    return Writer("pictures", suffixes, _starts(*signatures), None, holds, places, **options)


def _is_flat_map(image: Image) -> bool:
    return is_map(image.space) and image.ndim == 2


def _is_short_plane(image: Image) -> bool:
    return image.ndim == 2 and image.dtype.kind in "ui" and image.dtype.itemsize <= 2


def _is_mgh(image: Image) -> bool:
    return image.ndim == 3 and image.dtype.name in ("uint8", "int16", "int32", "float32")


def _is_patient(space: str | None) -> bool:
    return space == "RAS"


_TIFFS = (".tif", ".tiff", ".ome.tif", ".ome.tiff")
_MAP: dict[str, Any] = {"extra": "geo", "places": is_map, "stores": EVERYTHING[1:]}
_SCAN: dict[str, Any] = {"extra": "medical", "places": _is_patient}
_MASKED = ("no-data value", "palette")  # a picture keeps which pixels had that value
FORMATS: dict[str, Callable[[], Reader]] = {
    "geotiff": partial(Placeable, "geo", _TIFFS, _geotiff, holds=_is_flat_map, **_MAP),
    "tiff": partial(
        Writer, "tiff", _TIFFS, _starts(*TIFF), places=lambda x: x == "µm", stores=EVERYTHING[1:]
    ),
    "cog": partial(Writer, "geo", (), _starts(), function="write_cog", **_MAP),
    "slide": partial(Reader, "tiff", (".svs", ".ndpi", ".qptiff", ".scn", ".lsm"), _starts()),
    "png": partial(_picture, (".png",), PNG, deepest=2, most_channels=4, stores=_MASKED),
    "jpeg": partial(_picture, (".jpg", ".jpeg"), JPEG, stores=_MASKED, lossy=True),
    "pgm": partial(_picture, (".pgm",), *NETPBM, deepest=2, most_channels=1, stores=_MASKED[:1]),
    "bmp": partial(_picture, (".bmp",), BMP, most_channels=4, stores=_MASKED),
    "jpeg2000": partial(
        Writer, "geo", (".jp2",), _starts(*JPEG_2000), holds=_is_short_plane, **_MAP
    ),
    "world-file": partial(Reader, "geo", (), _with_sidecars, "geo"),
    "gdal": partial(Reader, "geo", (".vrt", ".img", ".nc"), _anything, "geo"),
    "nifti": partial(Nifti, "nifti", (".nii", ".nii.gz"), _nifti, stores=("time step",), **_SCAN),
    "freesurfer": partial(
        Writer, "freesurfer", (".mgz", ".mgh"), _freesurfer, holds=_is_mgh, **_SCAN
    ),
    "nrrd": partial(Writer, "itk", (".nrrd", ".nhdr"), _starts(b"NRRD"), **_SCAN),
    "metaimage": partial(Writer, "itk", (".mha", ".mhd"), _metaimage, **_SCAN),
    "dicom": partial(Reader, "dicom", (".dcm",), _dicom, "medical"),
    "ome-zarr": partial(
        Writer,
        "omezarr",
        (".zarr", ".ome.zarr"),
        lambda path, head: 50 * (not head and sidecars.is_zarr(path)),
        "scale",
        stores=EVERYTHING,
    ),
    "czi": partial(Reader, "zeiss", (".czi",), _starts(b"ZISRAWFILE"), "microscope"),
    "nd2": partial(Reader, "nikon", (".nd2",), _starts(b"\xda\xce\xbe\x0a"), "microscope"),
    "lif": partial(
        Reader,
        "leica",
        (".lif",),
        lambda path, head: 50 * (head[:4] == b"\x70\0\0\0" and head[8:9] == b"*"),
        "microscope",
    ),
}
