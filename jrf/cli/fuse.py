"""``jrf fuse`` and ``jrf score``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import jrf
from jrf.cli import options as o
from jrf.cli import terminal

Sources = Annotated[list[Path], Argument(help="Images that are aligned.")]


def fuse(
    context: Context,
    files: Sources,
    output: o.OutputFile,
    rule: Annotated[str, Option(help=f"{o.RULES}.")] = "default",
    mixture: Annotated[
        str | None,
        Option(help="The noise, for estimate and sage: student-t, gaussian or a plugin's."),
    ] = None,
    weight: Annotated[
        list[float] | None, Option(help="How much a file counts. Give one for each, in order.")
    ] = None,
    polarity: Annotated[
        str, Option(help="The file, or its place from 0, that decides what is bright.")
    ] = "0",
    origins: Annotated[
        Path | None, Option("--map", help="Also write each region's source, as its place from 0.")
    ] = None,
    depth: Annotated[
        Path | None, Option(help="With the rule focus, also write the plane that is in focus.")
    ] = None,
    uncertainty: Annotated[
        Path | None, Option(help="With the rule estimate, also write its standard deviation.")
    ] = None,
    threads: o.Threads = None,
    max_memory: o.MaxMemory = None,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Fuse images that are already aligned.

    \b
    Examples:
      jrf fuse thermal.png visible.jpg -o fused.png --weight 2 --weight 1
      jrf fuse stack.tif --rule focus -o sharp.tif --depth depth.tif
    """
    from jrf import hookspecs, registry
    from jrf.core.memory import Budget
    from jrf.io.atomic import staged
    from jrf.io.files import encode, read_within

    maps = {name: x for name, x in (("depth", depth), ("uncertainty", uncertainty)) if x}
    targets = [output, *maps.values(), *([origins] if origins else [])]
    with terminal.working(quiet=quiet) as progress:
        for target in targets:
            o.check_new(target, overwrite=overwrite)
        with staged(targets, protected=files) as drafts:
            progress("Fusing", 0.1)
            chosen = registry.get(hookspecs.jrf_fusion_rules, rule)
            if len(files) == 1 and getattr(chosen, "by_plane", False):
                images = jrf.read_frames(files[0], max_memory=max_memory, by_plane=True)
            else:
                images = [read_within(x, Budget.of(max_memory).pixels / len(files)) for x in files]
            first = o.place(polarity, files, "--polarity")
            fused = jrf.fuse(
                images, **o.forwarded(context, jrf.fuse, weights=weight, polarity=first)
            )
            progress("Writing", 0.8)
            own_units = isinstance(chosen, jrf.PhysicalRule)
            encode(fused if own_units else _storable(fused, output), drafts[0])
            for name, draft in zip(maps, drafts[1:], strict=False):
                if name not in fused.maps:
                    raise jrf.InputError(f"The rule {rule} gave no {name} map.")
                encode(fused.maps[name], draft)
            if origins:
                places = jrf.source_map(images, fused, threads=threads)
                kind = "u1" if len(images) < 256 else "u2"
                encode(places.changed(places.pixels.astype(kind)), drafts[-1])
    if not quiet:
        terminal.say(f"Wrote {' and '.join(map(str, targets))}")
        for file, noise in zip(files, fused.figures.get("noise", ()), strict=False):
            terminal.say(
                f"Noise of {file}: {', '.join(f'{x:.4g}' for x in noise or ()) or 'unused'}"
            )


def score(
    files: Sources,
    fused: Annotated[Path, Option("--fused", "-f", help="The fused image to measure.")],
    metric: Annotated[
        list[str] | None, Option(help="qabf, mi, nmi, ag, mssim or a plugin's. It may be repeated.")
    ] = None,
    threads: o.Threads = None,
    as_json: o.Json = False,
) -> None:
    """Measure a fused image against its sources, by default with every built-in metric.

    \b
    Example:
      jrf score thermal.png visible.jpg --fused fused.png
    """
    from jrf.fusion.quality import METRICS

    with terminal.working(quiet=True):
        scores = jrf.score(files, fused, metrics=metric or METRICS, threads=threads)
    if as_json:
        terminal.show_json(scores)
        return
    for name, value in scores.items():
        terminal.say(f"{name:<6} {value:.4f}")


def _storable(fused: "jrf.Image", file: Path) -> "jrf.Image":
    """For a picture file, a fusion from 0 to 1 goes over the range of its largest integers."""
    import numpy as np

    from jrf.io.formats import suffix_of, writer_of

    if fused.dtype.kind != "f" or writer_of(fused, suffix := suffix_of(file.name)):
        return fused
    whole = fused.loaded()
    known = np.isfinite(whole.channels[0])
    for kind in (np.uint16, np.uint8):
        levels = np.rint(np.nan_to_num(whole.pixels) * np.iinfo(kind).max).astype(kind)
        if writer_of(found := whole.changed(levels, mask=known), suffix):
            return found
    return fused
