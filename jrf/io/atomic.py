"""Writing files so that a failure leaves no half file, and no input is lost."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jrf.errors import InputError


@contextmanager
def staged(targets: Sequence[Path], protected: Sequence[Path] = ()) -> Iterator[list[Path]]:
    """Temporary files to write, which take the targets' places only if the block succeeds."""
    if len({target.resolve() for target in targets}) < len(targets):
        raise InputError("Two outputs have the same name.")
    for target in targets:
        if target.is_dir() and not (target.suffix.lower() == ".zarr" and is_zarr(target)):
            raise InputError(f"{target} is a folder, so no file can be written there.")
        if target.exists() and any(_holds(target, each) for each in protected):
            raise InputError(
                f"{target} is an input, and is never written over. Choose another place."
            )
    parents = {target.parent.absolute() for target in targets}
    home = Path(os.path.commonpath(parents))
    while not home.exists():
        home = home.parent
    with tempfile.TemporaryDirectory(prefix=".jrf-", dir=home) as scratch:
        drafts = [Path(scratch, str(index), target.name) for index, target in enumerate(targets)]
        for draft in drafts:
            draft.parent.mkdir()
        yield drafts
        for parent in parents:
            parent.mkdir(parents=True, exist_ok=True)
        for draft, target in zip(drafts, targets, strict=True):
            if target.is_dir():
                target.rename(draft.with_name("replaced"))
            draft.replace(target)


def is_zarr(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))


def _holds(target: Path, source: Path) -> bool:
    return source.exists() and any(map(target.samefile, [source, *source.resolve().parents]))


Writers = dict[str, Callable[[Path], object]]  # by path in the folder


def check(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that cannot take a result."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the output.")
    if not overwrite and folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another folder, or ask to overwrite it.")


def write_text(text: str, file: Path) -> None:
    file.write_text(text, encoding="utf-8", errors="replace", newline="")
