"""The ``jrf`` command. Its modules import the library only once a command runs."""

import signal
import sys

import typer

from jrf.cli.about import config, plugins
from jrf.cli.batch import batch
from jrf.cli.demo import demo
from jrf.cli.fuse import fuse, score
from jrf.cli.mosaic import mosaic
from jrf.cli.move import apply, points
from jrf.cli.register import register
from jrf.cli.sharpen import sharpen

app = typer.Typer(
    help="Align images of one scene from different sensors, fuse them, and stitch tiles.",
    epilog="Start with: jrf demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo,
    register,
    apply,
    points,
    fuse,
    sharpen,
    score,
    mosaic,
    batch,
    plugins,
    config,
):
    app.command()(command)


def main() -> None:
    for name in ("SIGTERM", "SIGHUP"):  # they clean up as Ctrl-C does, unless they are ignored
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    app(prog_name="jrf")
