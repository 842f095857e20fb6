"""Writing files so that a failure leaves no half file, and no input is lost."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.io import sidecars
from jrf.io.names import located

DRAFT = ".jrf-draft-"


@contextmanager
def staged(
    targets: Sequence[Path], protected: Sequence[Path] = (), *, folders: bool = False
) -> Iterator[list[Path]]:
    """Temporary paths to write, which take the targets' places only if the block succeeds.

    They lie to each other as the targets do. With `folders`, a target may be a whole folder.
    """
    if len({target.resolve() for target in targets}) < len(targets):
        raise InputError("Two outputs have the same name.")
    for target in targets:
        store = target.suffix.lower() == ".zarr" and sidecars.is_zarr(target)
        if target.is_dir() and not (folders or store):
            raise InputError(f"{target} is a folder, so no file can be written there.")
        if target.exists() and any(_holds(target, located(each)[0]) for each in protected):
            raise InputError(
                f"{target} is an input, and is never written over. Choose another place."
            )
    places = [target.parent.resolve() / target.name for target in targets]
    home = root = Path(os.path.commonpath([place.parent for place in places]))
    while not home.exists():
        home = home.parent
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=home) as scratch:
        drafts = [Path(scratch, "new", place.relative_to(root)) for place in places]
        for draft in drafts:
            draft.parent.mkdir(parents=True, exist_ok=True)
        yield drafts
        for target in targets:
            target.parent.mkdir(parents=True, exist_ok=True)
        for index, (draft, target) in enumerate(zip(drafts, targets, strict=True)):
            if target.is_dir():
                target.rename(Path(scratch, str(index)))
            for stale in sidecars.own(target) if target.exists() else ():
                stale.unlink(missing_ok=True)
            draft.replace(target)
        for left in [each for each in Path(scratch, "new").rglob("*") if each.is_file()]:
            left.replace(root / left.relative_to(Path(scratch, "new")))


def _holds(target: Path, source: Path) -> bool:
    return source.exists() and any(map(target.samefile, [source, *source.resolve().parents]))


Writers = dict[str, Callable[[Path], object]]  # by path in the folder


def check(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that cannot take a result."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the output.")
    if not overwrite and folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another folder, or ask to overwrite it.")


def write_files(
    folder: Path, writers: Writers, protected: Sequence[Path] = (), threads: int | None = 1
) -> None:
    """Write every file or none. One thread takes them in order, and more start from the last."""
    with staged([folder / name for name in writers], protected) as drafts, Workers(threads) as own:
        jobs = list(zip(writers.values(), drafts, strict=True))
        own.map(lambda job: job[0](job[1]), jobs if own.count == 1 else jobs[::-1])


def write_text(text: str, file: Path) -> None:
    file.write_text(text, encoding="utf-8", errors="replace", newline="")
