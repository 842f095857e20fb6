"""The runner for batches: list the groups, run those that are not finished, and sum up."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jrf.api.result import Result
from jrf.batches import cluster
from jrf.batches import rig as rigs
from jrf.batches.groups import Groups, as_groups, incomplete
from jrf.batches.job import RECORD, Job, Outcome
from jrf.batches.summary import TABLE, sum_up
from jrf.core.memory import Budget, Memory
from jrf.core.method import Frame, Method
from jrf.core.threads import Progress, Workers
from jrf.errors import InputError
from jrf.io import atomic
from jrf.io.atomic import staged
from jrf.io.formats import Format
from jrf.output import folder, storage
from jrf.output.earlier import files_in
from jrf.registration.data.models import model_of
from jrf.registration.record import Settings

if TYPE_CHECKING:
    from distributed import Client

MARK = ".jrf-batch"
KILLED = "It killed every worker that tried it. It may need more memory than max_memory says."


def batch(
    groups: Groups,
    output: str | os.PathLike[str],
    *,
    transform: str = "auto",
    reference: int = 0,
    method: str | Method = "default",
    mixture: str | None = None,
    fusion: str | None = None,
    mirror: bool = False,
    max_shift: float | None = None,
    channel: int | None = None,
    frame: Frame = "reference",
    seed: int = 0,
    fuse: bool = True,
    stack: bool = False,
    export: bool = False,
    report: bool = True,
    format: Format | None = None,
    rig: int = 0,
    workers: int | None = None,
    scheduler: "str | Client | None" = None,
    max_memory: Memory = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> list[Outcome]:
    """Register many groups of files, each into its own folder, and list the worst first.

    Groups that an earlier run has finished are not run again. It needs the extra "scale".

    Parameters
    ----------
    groups : str or path or mapping
        A CSV manifest; a pattern such as ``"flight/IMG_{group}_*.tif"``; or a mapping from each
        group's name to its files.
    output : str or path
        The folder for the summary. Each group's folder goes into its ``groups/``.
    transform : str, default "auto"
        The transform model, as in `register`.
    reference : int, default 0
        The image of each group whose grid its outputs have.
    method : str or Method, default "default"
        The registration method, as in `register`.
    mixture, fusion : str, optional
        The mixture family and the fusion rule, as in `register`.
    mirror : bool, default False
        Whether an image may be the reflection of the others.
    max_shift : float, optional
        How many pixels an image may move against the reference, as in `register`.
    channel : int, optional
        The channel to register by, in place of the luminance or channel mean.
    frame : {"reference", "common", "union"}, default "reference"
        What each group's outputs cover.
    seed : int, default 0
        Chooses the windows that are compared.
    fuse, stack, export, report : bool
        What to write for each group, as in `Result.save`.
    format : {"tiff", "zarr"}, optional
        The format of the images, as in `Result.save`.
    rig : int, default 0
        For cameras that are fixed together: estimate the transforms once, from this many groups.
        With 0, each group is registered by itself.
    workers : int, optional
        How many local processes to start. By default, one for each core.
    scheduler : str or distributed.Client, optional
        In their place, a Dask scheduler's address or a client. Its workers must see the same paths.
    max_memory : int or str, optional
        For each worker, in bytes or as in "2GiB". By default the local ones share half of the
        machine's memory.
    overwrite : bool, default False
        Whether to write into a folder that has other things, and to replace groups that were made
        from other files or settings.
    progress : callable, optional
        Called as ``progress(stage, done)``, with the name of a stage and the share of the work that
        is done, from 0 to 1. It may raise an exception to cancel.

    Returns
    -------
    outcomes : list of Outcome
        One for each group, the worst first. A group that cannot be registered has the status
        "error", and does not stop the others.

    Raises
    ------
    InputError
        If the groups, the output folder, the scheduler or an option cannot be used.

    Examples
    --------
    In a script, call it under ``if __name__ == "__main__":``, since it starts processes.

    >>> import tempfile
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> with tempfile.TemporaryDirectory() as home:
    ...     jrf.write(jrf.Image(scene[3:]), f"{home}/day_0.tif")
    ...     jrf.write(jrf.Image(scene[:-3]), f"{home}/day_1.tif")
    ...     outcomes = batch(home + "/{group}_*.tif", f"{home}/out", workers=1, report=False)
    >>> [(each.group, each.status) for each in outcomes]
    [('day', 'ok')]
    """
    home, count = Path(output).absolute(), Workers(workers).count
    options = {"transform": transform, "method": Method.named(method), "mixture": mixture}
    options |= {"fusion": fusion, "channel": channel, "seed": seed, "frame": frame}
    # A group's record names these only if they are set, and is then the same in every version.
    options |= {"mirror": True} if mirror else {}
    options |= {} if max_shift is None else {"max_shift": max_shift}
    _check(Settings(**options), rig)  # type: ignore[arg-type]
    memory = Budget.of(max_memory).limit // (1 if max_memory else count)
    limits = {"threads": 1, "max_memory": max_memory if scheduler else memory}
    contents = folder.Contents(fuse, stack, False, export, report, format)
    named = as_groups(groups)
    lacking = incomplete(named)
    jobs = [
        Job(name, files, home, {**options, "reference": reference}, limits, contents)
        for name, files in named.items()
        if not (stack and name in lacking)  # its later bands would take the missing one's place
    ]
    with ExitStack() as opened:  # a run that has nothing left to do starts no cluster
        opened.enter_context(_claimed(home, jobs, rig=bool(rig), overwrite=overwrite))
        wanted = cluster.connected(scheduler, min(count, len(jobs)))
        client = cache(partial(opened.enter_context, wanted))
        if rig:
            fixed = _rig(jobs, rig, client, overwrite=overwrite)
            jobs = [replace(job, rig=fixed) for job in jobs]
        outcomes = _outcomes(jobs, client, progress, overwrite=overwrite)
        found = {outcome.group: outcome for outcome in outcomes}
        for name, reason in lacking.items():
            own = found.get(name, Outcome.of_error(name, reason))
            doubt = replace(own, status="doubtful", reason=reason)
            found[name] = own if own.status != "ok" else doubt
        ranked = sorted(found.values(), key=lambda outcome: outcome.rank)
        sum_up(ranked, home, linked=report)
    return ranked


def _outcomes(
    jobs: Sequence[Job],
    client: Callable[[], "Client"],
    progress: Progress | None,
    *,
    overwrite: bool,
) -> list[Outcome]:
    """In the jobs' order, from their folders or else by running them."""
    outcomes = {job.group: job.finished() for job in jobs}
    waiting = [job for job in jobs if not outcomes[job.group]]
    for job in waiting:
        _require_free(job.folder, overwrite=overwrite)
    for name in (TABLE, folder.REPORT) if waiting else ():  # they sum up an earlier run
        (jobs[0].output / name).unlink(missing_ok=True)
    running = cluster.each(client(), Job.run, waiting) if waiting else ()
    for done, (job, outcome) in enumerate(running, 1):
        outcomes[job.group] = outcome
        if progress:
            progress("Registering", done / len(waiting))
    return [outcome or Outcome.of_error(group, KILLED) for group, outcome in outcomes.items()]


def _check(settings: Settings, rig: int) -> None:
    """What is wrong for every group is said once, before any starts."""
    replace(settings, mixture=settings.mixture or settings.method.mixture).check()
    model = model_of("affine" if settings.transform == "auto" else settings.transform)
    if not isinstance(rig, Integral) or rig < 0:
        raise InputError(f"rig is {rig!r}. Give the number of groups to estimate it from.")
    if (
        rig
        and settings.transform != "lens"
        and not hasattr(model.start(np.eye(3), (100, 100)), "matrix")
    ):
        raise InputError(
            f"A rig needs a transform that is a matrix or a lens, not {settings.transform}."
        )


@contextmanager
def _claimed(home: Path, jobs: Sequence[Job], *, rig: bool, overwrite: bool) -> Iterator[None]:
    """The folder, for this batch alone, and without what another has left in it."""
    groups = home / "groups"
    atomic.check(home, overwrite=overwrite or (groups.is_dir() and _is_batch(groups)))
    inside = groups.resolve()
    for file in (file for job in jobs for file in job.files):
        if file.resolve().is_relative_to(inside):
            raise InputError(f"{file} is an input, and lies in the output. Choose another place.")
    groups.mkdir(parents=True, exist_ok=True)
    with atomic.locked(groups, wait=False) as held:
        if held is False:
            raise InputError(f"Another batch is running in {home}. Choose another folder.")
        own = {job.folder for job in jobs}
        (groups / MARK).touch()
        _sweep(home)
        for other in (x.parent for x in groups.glob(f"*/{RECORD}") if x.parent not in own):
            _require_free(other, overwrite=overwrite)
            atomic.remove(other, files_in)
        if overwrite and not rig:
            (home / "rig.json").unlink(missing_ok=True)
        try:
            yield
        finally:
            _sweep(home)


def _is_batch(groups: Path) -> bool:
    return (groups / MARK).exists() or not any(groups.iterdir())


def _sweep(home: Path) -> None:
    """Remove what killed workers have left."""
    for draft in (home / "groups").glob(f"{atomic.DRAFT}*"):
        shutil.rmtree(draft, ignore_errors=True)


def _require_free(place: Path, *, overwrite: bool) -> None:
    if place.exists() and not overwrite and not atomic.is_incomplete(place):
        raise InputError(
            f"{place} was made from other files or settings. Choose another folder, or ask to "
            "overwrite it."
        )


def _rig(
    jobs: Sequence[Job], count: int, client: Callable[[], "Client"], *, overwrite: bool
) -> Path:
    """The file of the rig. One that an earlier run found with the same settings is kept.

    With `overwrite`, the files that it was found from must also be among these, and unchanged.
    """
    file, stamp = jobs[0].output / "rig.json", repr((count, sorted(jobs[0].options.items())))
    text = file.read_text("utf-8", "replace") if file.is_file() else ""
    if json.dumps(stamp) in text:
        known = sum(json.dumps(job.digest) in text for job in jobs) if overwrite else count
        if known >= min(count, len(jobs)):
            return file
    _require_free(file, overwrite=overwrite)
    places = np.unique(((np.arange(count) + 0.5) * len(jobs) / count).astype(int))
    chosen = [jobs[index] for index in places]
    found = {job.group: result for job, result in cluster.each(client(), _estimate, chosen)}
    estimate = rigs.combine([result for job in chosen if (result := found[job.group])])
    record = storage.record_of(estimate, [None] * (len(estimate.grids) + 1))
    record |= {"made_from": stamp, "captures": [job.digest for job in chosen]}
    with staged([file]) as (draft,):
        atomic.write_text(json.dumps(record, indent=1), draft)
    return file


def _estimate(job: Job) -> Result | None:
    try:
        return replace(job.registered(), images=None)
    except InputError:  # the summary will say why
        return None
