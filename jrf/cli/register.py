"""``jrf register``."""

import math
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Context, Option

import jrf
from jrf.cli import options as o
from jrf.cli import terminal


def register(
    context: Context,
    files: Annotated[
        list[Path], Argument(help="Images or DICOM folders; or one file with bands or frames.")
    ],
    output: o.OutputFolder,
    transform: o.Transform = "auto",
    reference: Annotated[
        str, Option(help="The file whose grid the output has, or its place from 0.")
    ] = "0",
    mirror: o.Mirror = False,
    max_shift: o.MaxShift = None,
    smoothness: Annotated[
        float | None, Option(help="Of a diffeomorphic field, in the reference's units.")
    ] = None,
    frame: o.Frame = "reference",
    channel: o.Channel = None,
    nodata: Annotated[float | None, Option(help="The value of missing pixels.")] = None,
    mask: Annotated[
        list[Path] | None,
        Option(help="Register only where this image is not 0. Give one, or one for each file."),
    ] = None,
    method: o.Method = "default",
    mixture: o.Mixture = None,
    fusion: o.Fusion = None,
    no_fuse: o.NoFuse = False,
    stack: o.Stack = False,
    header_only: Annotated[
        bool,
        Option(
            "--header-only",
            help="Correct each NIfTI or GeoTIFF file's affine, and leave its pixels.",
        ),
    ] = False,
    export: o.Export = False,
    seed: o.Seed = 0,
    format: o.Format = None,
    threads: o.Threads = None,
    max_memory: o.MaxMemory = None,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
    as_json: o.Json = False,
) -> None:
    """Align images, and write them with their fusion, transforms and a report.

    The exit status is 3 if the output was written, but an alignment is doubtful or failed.

    \b
    Examples:
      jrf register IMG_0001_*.tif -o out --frame common --stack
      jrf register mr.nii.gz ct_folder -o out --export
      jrf register movie.tif -o out --transform rigid --no-fuse
    """
    from jrf import hookspecs, registry
    from jrf.core.memory import Budget
    from jrf.fusion.scene import room_for
    from jrf.io import atomic, inputs
    from jrf.io.names import located
    from jrf.output import folder

    with terminal.working(quiet=quiet) as progress:
        atomic.check(output, overwrite=overwrite)
        progress("Reading", 0)
        single = len(files) == 1
        bands = located(files[0])[0].name if single else stack
        contents = folder.Contents(not no_fuse, bands, header_only, export, True, cast(Any, format))
        rule = registry.get(hookspecs.jrf_fusion_rules, fusion or "default")
        by_plane = getattr(rule, "by_plane", False)
        with jrf.Workers(threads) as workers:
            images = (
                jrf.read_frames(files[0], max_memory=max_memory, by_plane=by_plane)
                if single
                else inputs.as_group(files, workers, most=Budget.of(max_memory).pixels)
            )
        if nodata is not None:
            images = [image.changed(nodata=nodata, path=image.path) for image in images]
        if not no_fuse:  # a fusion that cannot fit is refused before the registration
            room_for(
                images, min((x.shape for x in images), key=math.prod), rule, Budget.of(max_memory)
            )
        if header_only and transform == "auto" and images[0].ndim == 2:
            transform = "affine"  # the most that a header holds
        names = [image.name for image in images] if single else files
        options = o.forwarded(
            context,
            jrf.register,
            transform=transform,
            reference=o.place(reference, names, "--reference"),
            masks=mask and mask * (len(images) if len(mask) == 1 else 1),
            progress=lambda stage, done: progress(stage, 0.4 * done),
        )
        result = jrf.register(images, **options)
        for stage, name, done, skip in (
            ("Resampling", "aligned", 0.4, header_only),
            ("Fusing", "fused", 0.5, no_fuse),
        ):
            if not skip:
                progress(stage, done)
                getattr(result, name)
        progress("Writing", 0.8)
        result.save(
            output, overwrite=overwrite, protected=[*files, *(mask or ())], **vars(contents)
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
