"""What jrf raises and warns with."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

Outcome = TypeVar("Outcome")

CUT_SHORT = "The file is shorter than its header says."

_muted = ContextVar("muted", default=False)


class InputError(ValueError):
    """An image, a file or an option cannot be used. The message says which, and what to do."""


class AlignmentWarning(UserWarning):
    """An image's verdict is not ok, or a mosaic has a bad seam."""


class FileWarning(UserWarning):
    """A file contradicts itself, or its format cannot store all that an image has."""


class PluginWarning(UserWarning):
    """An installed plugin could not be loaded, and is skipped."""


def warn_of_alignment(message: str) -> None:
    """Warn the caller of the public function that calls this."""
    if not _muted.get():
        warnings.warn(message, AlignmentWarning, 3)


def without_warnings(job: Callable[..., Outcome], *arguments: Any, **options: Any) -> Outcome:
    """Run a job whose caller reads the verdicts itself. Unlike a filter, this is thread-safe."""
    context = copy_context()
    context.run(_muted.set, True)
    return context.run(job, *arguments, **options)


def missing_extra(subject: str, error: ModuleNotFoundError, extra: str) -> InputError:
    return InputError(
        f'{subject} needs {error.name}. In jrf\'s source folder, run: pip install ".[{extra}]"'
    )
