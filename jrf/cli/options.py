"""Options that several commands have."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from jrf.errors import InputError

RULES = "default, estimate, focus, mean, sage, statistical, laplacian, or a plugin's"
TRANSFORMS = (
    "auto, translation, rigid, similarity, affine, homography, lens, bspline, diffeomorphic, "
    "or a plugin's"
)

Transform = Annotated[str, Option(help=f"{TRANSFORMS}.")]
Frame = Annotated[str, Option(help="What the output covers: reference, common or union.")]
Channel = Annotated[int | None, Option(help="Register by this channel, from 0. All move together.")]
Mirror = Annotated[bool, Option("--mirror", help="An image may be the others' reflection.")]
MaxShift = Annotated[
    float | None, Option(help="The most pixels that an image may move against the reference.")
]
Method = Annotated[str, Option(help="default, zhu2019, li2016 or orchard2010.")]
Mixture = Annotated[str | None, Option(help="student-t, gaussian or a plugin's, for the method's.")]
Fusion = Annotated[str | None, Option(help=f"In place of the method's: {RULES}.")]
NoFuse = Annotated[bool, Option("--no-fuse", help="Write no fused image.")]
Stack = Annotated[bool, Option("--stack", help="Write the aligned images as one file's bands.")]
Export = Annotated[bool, Option("--export", help="Write the transforms for ITK, and as matrices.")]
Seed = Annotated[int, Option(help="Chooses the windows that are compared.")]
Threads = Annotated[int | None, Option(help="By default, one for each core.")]
MaxMemory = Annotated[
    str | None, Option(help="As in 2GiB. Larger jobs work by chunk. By default, half of all.")
]
Format = Annotated[
    str | None,
    Option(
        help="zarr for OME-Zarr; tiff for pyramidal OME-TIFF or tiled GeoTIFF; "
        "cog for cloud-optimised GeoTIFF."
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only errors.")]
Json = Annotated[bool, Option("--json", help="Print the outcome as JSON.")]
OutputFolder = Annotated[Path, Option("--output", "-o", help="The folder to write.")]
OutputFile = Annotated[Path, Option("--output", "-o", help="The file to write.")]


def place(wanted: str, names: Sequence[str | Path | None], option: str) -> int:
    """The index of a file in a list, from its path, its name or its place."""
    for same in (
        [Path(wanted) == name for name in names],
        [Path(wanted).name == Path(n or "").name for n in names],
    ):
        if same.count(True) == 1:
            return same.index(True)
    if not wanted.isdecimal() or int(wanted) >= len(names):
        listed = ", ".join(str(name) for name in names[:8])
        raise InputError(f"{option} is {wanted}. Give one of {listed}, or its place from 0.")
    return int(wanted)


def check_new(file: Path, *, overwrite: bool, image: bool = True) -> None:
    from jrf.io.formats import suffixes

    if image and not file.name.lower().endswith(known := tuple(suffixes(written=True))):
        raise InputError(f"The name {file} must end in one of {', '.join(known)}.")
    if file.exists() and not overwrite:
        raise InputError(f"{file} exists. Choose another name, or pass --overwrite.")


def forwarded(context: Context, function: Callable[..., object], **changes: Any) -> dict[str, Any]:
    """The options of a command that a function has as keywords. ``--no-x`` is its ``x=False``."""
    given = context.params | {k[3:]: not v for k, v in context.params.items() if k[:3] == "no_"}
    keywords = inspect.getfullargspec(function).kwonlyargs
    return {name: given[name] for name in keywords if name in given} | changes
