"""One group of a batch. Its folder appears whole or not at all, and says what it was made from."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from jrf.api.register import register
from jrf.api.result import Result, load
from jrf.batches import rig
from jrf.batches.groups import folder_for
from jrf.errors import InputError, without_warnings
from jrf.io import atomic, sidecars
from jrf.io.names import located
from jrf.output import folder
from jrf.output.earlier import files_in

Status = Literal["error", "failed", "doubtful", "ok"]  # the worst first

RECORD = "batch.json"


@dataclass(frozen=True)
class Outcome:
    """How one group of a batch went.

    Attributes
    ----------
    group : str
        The group's name.
    status : {"error", "failed", "doubtful", "ok"}
        The worst of its images' verdicts, or "error" if it has no output.
    error : float
        That verdict's error in pixels. It is infinite for "error".
    image : str
        The name of that verdict's image. It is empty for "error".
    reason : str
        Why, and what to try.

    Examples
    --------
    >>> fine = Outcome("day", "ok", 0.1, "a.tif", "")
    >>> broken = Outcome.of_error("night", "A file is empty.")
    >>> [each.group for each in sorted([fine, broken], key=lambda each: each.rank)]
    ['night', 'day']
    """

    group: str
    status: Status
    error: float
    image: str
    reason: str

    @property
    def rank(self) -> tuple[int, float]:
        """A key that sorts the worst first: by status, and then by falling error."""
        return get_args(Status).index(self.status), -self.error

    @classmethod
    def of_error(cls, group: str, reason: str) -> "Outcome":
        """Make the outcome of a group that has no output.

        Parameters
        ----------
        group : str
            The group's name.
        reason : str
            What went wrong.

        Returns
        -------
        outcome : Outcome
            With the status "error".
        """
        return cls(group, "error", math.inf, "", reason)


@dataclass(frozen=True)
class Job:
    """`options` are those of `register` that decide the result, and `limits` the others."""

    group: str
    files: list[Path]
    output: Path
    options: Mapping[str, Any]
    limits: Mapping[str, Any]
    contents: folder.Contents
    rig: Path | None = None

    @property
    def folder(self) -> Path:
        return self.output / "groups" / folder_for(self.group)

    def finished(self) -> Outcome | None:
        """The outcome of an earlier run with the same files and settings."""
        if atomic.is_incomplete(self.folder):
            return None
        try:
            record = json.loads((self.folder / RECORD).read_bytes())
            outcome = Outcome(**{**record["outcome"], "error": float(record["outcome"]["error"])})
            wanted, then = self.made_from(), (self.folder / RECORD).stat().st_mtime_ns
            # Version 0.1.0 stamped a folder by itself alone. That holds if nothing in it is newer.
            plain = [list(stamp[:3]) for stamp in wanted["files"] if stamp[3:4] < [then]]
            return outcome if record["made_from"] in (wanted, wanted | {"files": plain}) else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    @property
    def digest(self) -> str:
        """Of its files' names, sizes and times."""
        present = [file for file in self.files if located(file)[0].exists()]
        return hashlib.sha256(json.dumps(_stamps(present)).encode()).hexdigest()

    def made_from(self) -> Any:
        stamps = _stamps(self.files)
        fixed = self.rig and json.loads(self.rig.read_bytes())["images"]
        facts = {"files": stamps, "options": self.options, **asdict(self.contents), "rig": fixed}
        return json.loads(json.dumps(facts, default=repr))

    def registered(self) -> Result:
        if self.rig:
            return rig.follow(load(self.rig), self.files, **self.limits)
        return without_warnings(register, self.files, **self.options, **self.limits)

    def run(self) -> Outcome:
        """Only a failure to write is raised, since the other groups would meet it too."""
        if outcome := self.finished():  # by a worker that was lost before it could say so
            return outcome
        try:
            made_from = (
                self.made_from() if all(located(x)[0].exists() for x in self.files) else None
            )
            result = self.registered()
            outcome = _worst(self.group, result)
            stored = {**asdict(outcome), "error": repr(outcome.error)}
            record = json.dumps({"outcome": stored, "made_from": made_from}, indent=1)
            fused, extra = (
                result.fused if self.contents.fuse else None,
                {RECORD: partial(atomic.write_text, record)},
            )
            folder.save_record(
                result, fused, self.folder, self.contents, (), overwrite=True, extra=dict(extra)
            )
        except OSError:
            raise
        except Exception as error:
            if self.folder.exists():
                atomic.remove(self.folder, files_in)
            reason = str(error) if isinstance(error, InputError) else repr(error)
            return Outcome.of_error(self.group, reason)
        return outcome


def _stamps(files: list[Path]) -> list[list[Any]]:
    """Each one's name, size and time; and the newest time and a digest of what belongs to it."""
    stamps: list[list[Any]] = []
    for given in files:
        file = located(given)[0]
        parts = sorted(file.rglob("*")) if file.is_dir() else sidecars.telling(file)
        own, *rest = [(str(x), (s := x.stat()).st_size, s.st_mtime_ns) for x in (file, *parts)]
        digest = hashlib.sha256(json.dumps(rest).encode()).hexdigest()
        stamps.append([str(given), *own[1:], *([max(x[2] for x in rest), digest] if rest else [])])
    return stamps


def _worst(group: str, result: Result) -> Outcome:
    outcomes = (
        Outcome(group, verdict.status, verdict.error, grid.name or "", verdict.reason)
        for grid, verdict in zip(result.grids, result.verdicts, strict=True)
    )
    return min(outcomes, key=lambda outcome: outcome.rank)
