"""``jrf batch``."""

from collections import Counter
from typing import Annotated

import typer
from typer import Argument, Option

import jrf
from jrf.cli import options as o
from jrf.cli import terminal
from jrf.core.figures import for_json

MOST_SHOWN = 10


def batch(
    context: typer.Context,
    groups: Annotated[
        str, Argument(help="A CSV file with the columns group and file, or a pattern with {group}.")
    ],
    output: o.OutputFolder,
    transform: o.Transform = "auto",
    reference: Annotated[int, Option(help="Its place in each group, from 0.")] = 0,
    mirror: o.Mirror = False,
    max_shift: o.MaxShift = None,
    frame: o.Frame = "reference",
    channel: o.Channel = None,
    method: o.Method = "default",
    mixture: o.Mixture = None,
    fusion: o.Fusion = None,
    no_fuse: o.NoFuse = False,
    no_report: Annotated[bool, Option("--no-report", help="Write none for each group.")] = False,
    stack: o.Stack = False,
    export: o.Export = False,
    format: o.Format = None,
    seed: o.Seed = 0,
    rig: Annotated[
        int, Option(help="For fixed cameras: estimate once, from this many groups.")
    ] = 0,
    workers: Annotated[int | None, Option(help="Local processes. By default, one a core.")] = None,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler's address.")] = None,
    max_memory: o.MaxMemory = None,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
    as_json: o.Json = False,
) -> None:
    """Register many groups, each into its own folder. Run it again to resume.

    The exit status is 3 if a group is not ok, or could not be registered.

    \b
    Examples:
      jrf batch 'flight/IMG_{group}_*.tif' -o out --rig 10 --no-fuse
      jrf batch groups.csv -o out --scheduler tcp://head:8786
    """
    with terminal.working(quiet=quiet) as progress:
        progress("Starting", 0)
        outcomes = jrf.batch(groups, output, **o.forwarded(context, jrf.batch, progress=progress))
    poor = [each for each in outcomes if each.status != "ok"]
    if as_json:
        rows = [{**vars(x), "error": for_json(x.error)} for x in outcomes]
        terminal.show_json({"output": str(output), "groups": rows})
    elif not quiet:
        if poor:
            worst = [[x.group, x.status, x.image, x.reason] for x in poor[:MOST_SHOWN]]
            terminal.show_table(["Group", "Verdict", "Image", "Reason"], worst)
        counts = ", ".join(f"{n} {s}" for s, n in Counter(x.status for x in outcomes).items())
        terminal.say(f"Groups: {counts}. Report: {output / 'report.html'}")
    if poor:
        raise typer.Exit(terminal.NOT_OK)
