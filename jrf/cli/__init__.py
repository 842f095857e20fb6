"""The ``jrf`` command."""

import typer

from jrf.cli.commands import fuse, register, score
from jrf.cli.demo import demo

app = typer.Typer(
    help="Align images of one scene from different sensors, and fuse them into one.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (demo, register, fuse, score):
    app.command()(command)


def main() -> None:
    app(prog_name="jrf")
