"""``jrf register``."""

from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

import jrf
from jrf.cli import terminal
from jrf.cli.options import RULES, TRANSFORMS, Json, OutputFolder, Overwrite, Quiet, Threads, place


def register(
    files: Annotated[
        list[Path], Argument(help="Images or DICOM folders; or one file with bands or frames.")
    ],
    output: OutputFolder,
    transform: Annotated[str, Option(help=f"{TRANSFORMS}.")] = "auto",
    reference: Annotated[
        str, Option(help="The file whose grid the output has, or its place from 0.")
    ] = "0",
    frame: Annotated[
        str, Option(help="What the output covers: reference, common or union.")
    ] = "reference",
    channel: Annotated[
        int | None, Option(help="Register by this channel, from 0. All move together.")
    ] = None,
    nodata: Annotated[float | None, Option(help="The value of missing pixels.")] = None,
    mask: Annotated[
        list[Path] | None,
        Option(help="Register only where this image is not 0. Give one, or one for each file."),
    ] = None,
    method: Annotated[str, Option(help="default, zhu2019, li2016 or orchard2010.")] = "default",
    mixture: Annotated[
        str | None, Option(help="student-t or gaussian, in place of the method's.")
    ] = None,
    fusion: Annotated[str | None, Option(help=f"In place of the method's: {RULES}.")] = None,
    no_fuse: Annotated[bool, Option("--no-fuse", help="Write no fused image.")] = False,
    stack: Annotated[
        bool, Option("--stack", help="Write the aligned images as the bands of one file.")
    ] = False,
    header_only: Annotated[
        bool,
        Option(
            "--header-only",
            help="Correct each NIfTI or GeoTIFF file's affine, and leave its pixels.",
        ),
    ] = False,
    export: Annotated[
        bool, Option("--export", help="Write the transforms for ITK, and as matrices.")
    ] = False,
    seed: Annotated[int, Option(help="Chooses the windows that are compared.")] = 0,
    threads: Threads = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Align images, and write them with their fusion, transforms and a report.

    The exit status is 3 if the output was written, but an alignment is doubtful or failed.

    \b
    Examples:
      jrf register IMG_0001_*.tif -o out --frame common --stack
      jrf register mr.nii.gz ct_folder -o out --export
      jrf register movie.tif -o out --transform rigid --no-fuse
    """
    from jrf import folder

    with terminal.working(quiet=quiet) as progress:
        folder.check(output, overwrite=overwrite)
        progress("Reading", 0)
        single = len(files) == 1
        with jrf.Workers(threads) as workers:
            images = jrf.read_frames(files[0]) if single else workers.map(jrf.read, files)
        if nodata is not None:
            images = [image.changed(nodata=nodata, path=image.path) for image in images]
        if header_only and transform == "auto" and images[0].ndim == 2:
            transform = "affine"  # the most that a header holds
        result = jrf.register(
            images,
            transform=transform,
            reference=place(
                reference, [image.name for image in images] if single else files, "--reference"
            ),
            method=method,
            mixture=mixture,
            fusion=fusion,
            masks=mask and mask * (len(images) if len(mask) == 1 else 1),
            channel=channel,
            frame=cast(Any, frame),
            seed=seed,
            threads=threads,
            progress=lambda stage, done: progress(stage, 0.4 * done),
        )
        for stage, name, done, skip in (
            ("Resampling", "aligned", 0.4, header_only),
            ("Fusing", "fused", 0.5, no_fuse),
        ):
            if not skip:
                progress(stage, done)
                getattr(result, name)
        progress("Writing", 0.8)
        contents = folder.Contents(
            not no_fuse, files[0].name if single else stack, header_only, export, True
        )
        folder.save(
            result, output, contents, overwrite=overwrite, protected=[*files, *(mask or ())]
        )
    if as_json:
        terminal.show_json(
            {
                "output": str(output),
                "transform": result.settings.transform,
                "images": terminal.verdict_records(result),
            }
        )
    elif not quiet:
        terminal.show_verdicts(result)
        terminal.say(f"Transform: {result.settings.transform}. Report: {output / 'report.html'}")
    terminal.finish(result)
