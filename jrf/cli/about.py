"""``jrf plugins`` and ``jrf config``: what is installed, and where."""

import importlib.util
import shlex
import sys
import sysconfig
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jrf.cli import terminal
from jrf.cli.options import Json
from jrf.errors import InputError, PluginWarning


def plugins(as_json: Json = False) -> None:
    """List the components, where each comes from, and any plugin that failed to load."""
    from jrf import registry

    with warnings.catch_warnings(action="ignore", category=PluginWarning):
        offers, failures = registry.offers(), registry.installed().failures
    if as_json:
        terminal.show_json({"components": list(map(vars, offers)), "failed": failures})
        return
    rows = [[each.kind.capitalize(), each.name, each.origin, each.note] for each in offers]
    terminal.show_table(["Kind", "Name", "Origin", "Note"], rows)
    for name, reason in failures.items():
        terminal.say(f"The plugin {name} failed to load. {reason}")


def config(
    cflags: Annotated[bool, Option("--cflags", help="The flags for compiling.")] = False,
    libs: Annotated[bool, Option("--libs", help="The flags for linking.")] = False,
    cmake_dir: Annotated[bool, Option("--cmake-dir", help="The value for jrf_DIR.")] = False,
    python: Annotated[bool, Option("--python", help="The interpreter for jrf_open.")] = False,
    as_json: Json = False,
) -> None:
    """Say how to build a C or C++ program with jrf. Flags are quoted for a shell.

    \b
    Examples:
      cc main.c $(jrf config --cflags --libs)
      cmake -B build -Djrf_DIR="$(jrf config --cmake-dir)"
    """
    as_json = as_json or not (cflags or libs or cmake_dir or python)
    with terminal.working(quiet=True):
        found = _locations()
        if libs or as_json:
            found["libs"] = _link_flags(Path(found["library"]))
    flags = [f"-I{found['include']}"] * cflags + (found["libs"] if libs else [])
    lines = [shlex.join(flags)] * bool(flags) + [found["cmake"]] * cmake_dir
    lines += [found["python"]] * python
    if as_json:
        terminal.show_json(found)
    else:
        for line in lines:
            terminal.say(line)


def _locations() -> dict[str, Any]:
    spec = importlib.util.find_spec("jrf._ext.capi")
    if not spec or not spec.origin:
        raise InputError("jrf has no C interface on this system.")
    library = next(each for each in Path(spec.origin).parent.glob("libjrf.*") if each.is_file())
    return {
        "python": sys.executable,
        "include": str(Path(str(files("jrf") / "include" / "jrf.h")).parent),
        "cmake": str(Path(str(files("jrf") / "cmake" / "jrf-config.cmake")).parent),
        "library": str(library),
    }


def _link_flags(library: Path) -> list[str]:
    setting, own = sysconfig.get_config_var, [str(library), f"-Wl,-rpath,{library.parent}"]
    shared = Path(setting("LIBDIR"), f"libpython{setting('LDVERSION')}{library.suffix}")
    if shared.exists():
        # Without the path, the system's own libpython could be loaded in its place.
        return [*own, str(shared), f"-Wl,-rpath,{shared.parent}"]
    static = Path(setting("LIBPL"), setting("LIBRARY"))
    if static.exists():
        needs = shlex.split(f"{setting('LIBS')} {setting('SYSLIBS')}")
        return [*own, str(static), "-rdynamic", *needs]
    raise InputError(
        f"This Python has no {shared.name} to link. "
        "Install libpython with conda, or python3-dev with apt."
    )
