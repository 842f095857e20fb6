"""The one writer. A failure leaves no half file and no mixed folder, and no input is lost."""

import json
import os
import platform
import shutil
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.io import sidecars
from jrf.io.names import located

DRAFT = ".jrf-draft-"
MANIFEST = ".jrf-files"  # the files of a folder's result, and whether all of them are there

Writers = dict[str, Callable[[Path], object]]  # by path in the folder


@contextmanager
def staged(
    targets: Sequence[Path], protected: Sequence[Path] = (), *, sweep: bool = True
) -> Iterator[list[Path]]:
    """Temporary paths to write, which take the targets' places only if the block succeeds.

    They lie to each other as the targets do. Files that are written beside them come along.
    """
    if len({target.resolve() for target in targets}) < len(targets):
        raise InputError("Two outputs have the same name.")
    _require_free(targets, protected)
    places = [target.parent.resolve() / target.name for target in targets]
    root = Path(os.path.commonpath([place.parent for place in places]))
    with _scratch(root, sweep=sweep) as new:
        drafts = [new / place.relative_to(root) for place in places]
        for draft in drafts:
            draft.parent.mkdir(parents=True, exist_ok=True)
        yield drafts
        stale = [each for place in places if place.exists() for each in sidecars.own(place)]
        _require_free([*stale, *(root / name for name in _contents(new))], protected)
        _swap(root, new, [str(each.relative_to(root)) for each in stale], _contents(new))


@contextmanager
def replacing(
    folder: Path,
    last: str,
    protected: Sequence[Path] = (),
    *,
    overwrite: bool,
    unlisted: Callable[[Path], list[str]] = lambda folder: [],
) -> Iterator[Path]:
    """An empty folder to write, whose files become the one result in `folder`.

    A new folder appears by one rename. In an old one the user's other files stay, and the file
    `last` goes first and comes last. `unlisted` finds the files of a result that has no manifest.
    """
    check(folder, overwrite=overwrite)
    _require_free(_paths(folder, _listed(folder) or unlisted(folder)), protected)
    with _scratch(folder.resolve()) as new:
        yield new
        names = sorted(_contents(new), key=lambda name: name == last)
        _list(new, names, whole=True)
        if not folder.exists():
            folder.resolve().parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # another run came first
                new.rename(folder.resolve())
                return
            folder.mkdir(exist_ok=True)
        with locked(folder):
            check(folder, overwrite=overwrite)
            before, was_whole = _listed(folder) or unlisted(folder), not is_incomplete(folder)
            _require_free(_paths(folder, [*before, *names]), protected)
            _list(folder, [*before, *names], whole=False, by_way_of=new.parent)
            try:
                _swap(folder, new, sorted(before, key=lambda name: name != last), names)
            except BaseException:
                _list(folder, before, whole=was_whole, by_way_of=new.parent)
                raise
            (new / MANIFEST).replace(folder / MANIFEST)


def remove(folder: Path, unlisted: Callable[[Path], list[str]]) -> None:
    """Take the result out of a folder, and the folder too unless the user has files in it."""
    with _scratch(folder.parent) as new:
        _swap(folder, new, [*(_listed(folder) or unlisted(folder)), MANIFEST], [])
    with suppress(OSError):
        folder.rmdir()


def check(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that cannot take a result. What a killed run has left is no obstacle."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the output.")
    if overwrite or not folder.is_dir() or is_incomplete(folder):
        return
    if any(not each.name.startswith(DRAFT) for each in folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another folder, or ask to overwrite it.")


def is_incomplete(folder: Path) -> bool:
    """Whether a run was killed while it replaced the result."""
    return _manifest(folder).get("whole") is False


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[bool | None]:
    """Whether this process now has a folder to itself; None if the file system cannot say."""
    if sys.platform == "win32":
        yield None
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        held: bool | None = True
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            held = False if isinstance(error, BlockingIOError) else None
        yield held
    finally:
        os.close(handle)


def write_all(writers: Writers, folder: Path, threads: int | None = 1) -> None:
    """One thread takes them in order, and more start from the last."""
    jobs = [(write, folder / name) for name, write in writers.items()]
    for parent in {file.parent for _, file in jobs}:
        parent.mkdir(parents=True, exist_ok=True)
    with Workers(threads) as own:
        own.map(lambda job: job[0](job[1]), jobs if own.count == 1 else jobs[::-1])


def write_text(text: str, file: Path) -> None:
    file.write_text(text, encoding="utf-8", errors="replace", newline="")


@contextmanager
def _scratch(near: Path, *, sweep: bool = True) -> Iterator[Path]:
    """An empty folder on the same disk. A `sweep` clears those of this machine's killed runs."""
    home = next(each for each in (near, *near.parents) if each.exists())
    prefix = f"{DRAFT}{zlib.crc32(platform.node().encode()):x}-"
    for other in list(home.glob(f"{prefix}*")) if sweep else ():
        with suppress(OSError), locked(other, wait=False) as held:
            if held and any(other.iterdir()):  # a run fills its own only once it has the lock
                shutil.rmtree(other)
    scratch = home / f"{prefix}{os.urandom(6).hex()}"
    try:
        scratch.mkdir()
        with locked(scratch):
            (scratch / "new").mkdir()
            yield scratch / "new"
    finally:
        try:
            shutil.rmtree(scratch, ignore_errors=True)
        finally:  # a signal may have stopped the first try
            shutil.rmtree(scratch, ignore_errors=True)


def _swap(folder: Path, new: Path, old: Sequence[str], names: Sequence[str]) -> None:
    """Move the old files out and the new ones in. If that fails, move all of them back."""
    leaving = [each for each in _paths(folder, dict.fromkeys([*old, *names])) if _is_output(each)]
    if len(names) == 1 and leaving == [folder / names[0]] and leaving[0].is_file():
        leaving = []  # one rename replaces it
    moves = [(each, new.with_name(str(index))) for index, each in enumerate(leaving)]
    moves += [(new / name, folder / name) for name in names]
    done = 0
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            done += 1
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves[:done]):
            if not os.path.lexists(source):
                target.replace(source)
        raise
    for parent in sorted({x for each in leaving for x in each.parents if folder in x.parents})[
        ::-1
    ]:
        with suppress(OSError):
            parent.rmdir()


def _contents(folder: Path) -> list[str]:
    """The files below a folder. A Zarr store counts as one."""
    found = []
    for each in sorted(folder.iterdir()):
        whole = not each.is_dir() or _is_output(each)
        found += [each.name] if whole else [f"{each.name}/{name}" for name in _contents(each)]
    return found


def _is_output(path: Path) -> bool:
    if path.is_dir():
        return path.suffix.lower() == ".zarr" and sidecars.is_zarr(path)
    return os.path.lexists(path)


def _manifest(folder: Path) -> dict[str, object]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / MANIFEST).read_bytes()))
    return {}


def _listed(folder: Path) -> list[str]:
    names = _manifest(folder).get("files")
    return list(map(str, names)) if isinstance(names, list) else []


def _list(
    folder: Path, names: Collection[str], *, whole: bool, by_way_of: Path | None = None
) -> None:
    if not names:
        (folder / MANIFEST).unlink(missing_ok=True)
        return
    draft = (by_way_of or folder) / MANIFEST
    write_text(json.dumps({"whole": whole, "files": sorted(set(names))}, indent=1), draft)
    draft.replace(folder / MANIFEST)


def _paths(folder: Path, names: Iterable[str]) -> list[Path]:
    """A list that someone has altered cannot lead out of the folder."""
    plain = (Path(name) for name in names)
    return [folder / x for x in plain if x.parts and not x.is_absolute() and ".." not in x.parts]


def _require_free(targets: Iterable[Path], protected: Sequence[Path]) -> None:
    if not (present := [each for each in targets if each.exists()]):
        return
    sources = {each.resolve() for each, _ in map(located, protected) if each.exists()}
    held = {_identity(x) for x in sources.union(*(source.parents for source in sources))}
    for target in present:
        if not _is_output(target):
            raise InputError(f"{target} is a folder, so no file can be written there.")
        if _identity(target) in held:
            raise InputError(
                f"{target} is an input, and is never written over. Choose another place."
            )


def _identity(path: Path) -> tuple[int, int]:
    return (found := path.stat()).st_dev, found.st_ino
