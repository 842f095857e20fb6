"""``jrf register``, ``fuse`` and ``score``."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Argument, Option

import jrf
from jrf import io, storage
from jrf.cli import terminal
from jrf.pipeline import METRICS

RULES = "default, sage, statistical, laplacian, mean, or a plugin's"
Files = Annotated[list[Path], Argument(help="PNG, JPEG or TIFF files.", show_default=False)]
Rule = Annotated[str, Option(help=f"The fusion rule: {RULES}.")]
Threads = Annotated[int | None, Option(help="By default, one for each core.", show_default=False)]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]


def register(
    files: Files,
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    transform: Annotated[
        str, Option(help="auto, translation, rigid, similarity, affine, homography, or a plugin's.")
    ] = "auto",
    reference: Annotated[
        str, Option(help="The file whose grid the output has, or its place in the list from 0.")
    ] = "0",
    method: Annotated[str, Option(help="default, zhu2019, li2016 or orchard2010.")] = "default",
    mixture: Annotated[
        str | None, Option(help="student-t or gaussian, in place of the method's family.")
    ] = None,
    fusion: Annotated[str | None, Option(help=f"In place of the method's own: {RULES}.")] = None,
    seed: Annotated[int, Option(help="Chooses the windows that are compared.")] = 0,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Align images, and write them with their fusion and transforms.

    The exit status is 3 if the output was written, but an alignment is doubtful or failed.
    """
    with terminal.working() as progress:
        storage.check_folder(output, overwrite=overwrite)
        result = jrf.register(
            files,
            transform=transform,
            reference=_place(reference, files, "--reference"),
            method=method,
            mixture=mixture,
            fusion=fusion,
            seed=seed,
            threads=threads,
            progress=lambda stage, done: progress(stage, 0.5 * done),
        )
        for stage, name, done in (("Resampling", "aligned", 0.5), ("Fusing", "fused", 0.65)):
            progress(stage, done)
            getattr(result, name)
        progress("Writing", 0.9)
        result.save(output, overwrite=overwrite)
    terminal.show_verdicts(result)
    terminal.finish(result)


def fuse(
    files: Files,
    output: Annotated[Path, Option("--output", "-o", help="The image file to write.")],
    rule: Rule = "default",
    weight: Annotated[
        list[float] | None, Option(help="How much a file counts. Give one for each, in order.")
    ] = None,
    polarity: Annotated[
        str, Option(help="The file, or its place from 0, that decides what is bright.")
    ] = "0",
    origins: Annotated[
        Path | None,
        Option("--map", help="Also write each region's source, as its place in the list."),
    ] = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Fuse images that are already aligned."""
    targets = [output, origins] if origins else [output]
    with terminal.working() as progress:
        for target in targets:
            check_file(target, overwrite=overwrite)
        with io.staged(targets, protected=files) as drafts:
            progress("Fusing", 0.1)
            images, first = (
                [jrf.read(file) for file in files],
                _place(polarity, files, "--polarity"),
            )
            fused = jrf.fuse(images, rule=rule, weights=weight, polarity=first, threads=threads)
            progress("Writing", 0.8)
            io.encode(_for_format(fused, output.suffix), drafts[0])
            if origins:
                places = jrf.source_map(images, fused, threads=threads).pixels
                unsigned = places.astype(np.uint8 if len(files) < 256 else np.uint16)
                io.encode(jrf.Image(unsigned, channel_axis=None), drafts[1])
    typer.echo(f"Wrote {terminal.printable(' and '.join(map(str, targets)))}")


def score(
    files: Annotated[list[Path], Argument(help="The aligned sources.", show_default=False)],
    fused: Annotated[Path, Option("--fused", "-f", help="The fused image to measure.")],
    metric: Annotated[
        list[str] | None, Option(help="qabf, mi, nmi, ag, mssim or a plugin's. It may be repeated.")
    ] = None,
    threads: Threads = None,
) -> None:
    """Measure a fused image against its sources, by default with every built-in metric."""
    with terminal.working():
        scores = jrf.score(files, fused, metrics=metric or METRICS, threads=threads)
    for name, value in scores.items():
        typer.echo(f"{name:<6} {value:.4f}")


def check_file(file: Path, *, overwrite: bool) -> None:
    if file.suffix.lower() not in io.SUFFIXES:
        raise jrf.InputError(f"The name {file} must end in one of {', '.join(io.SUFFIXES)}.")
    if file.exists() and not overwrite:
        raise jrf.InputError(f"{file} exists. Choose another name, or pass --overwrite.")


def _place(reference: str, files: list[Path], option: str) -> int:
    names = [file.name for file in files]
    if Path(reference) in files:
        return files.index(Path(reference))
    if names.count(reference) == 1:
        return names.index(reference)
    if not reference.isdecimal():
        raise jrf.InputError(f"{option} is {reference}, which is not exactly one of the files.")
    return int(reference)


def _for_format(fused: jrf.Image, suffix: str) -> jrf.Image:
    """A fusion from 0 to 1 goes into a picture format at the greatest depth that it has."""
    depths = io.PICTURE_DEPTHS.get(suffix.lower())
    if not depths or fused.dtype.kind != "f":
        return fused
    pixels = np.rint(np.nan_to_num(fused.pixels) * (256 ** depths[-1] - 1)).astype(f"u{depths[-1]}")
    return jrf.Image(pixels, channel_axis=fused.channel_axis, rgb=fused.rgb)
