"""The choice among the builds of the kernels."""

import importlib
import importlib.util
import os
from types import ModuleType


def available() -> list[str]:
    """The vector levels that were built and that this processor runs, narrowest first."""
    runnable = importlib.import_module("jrf._ext.cpu").levels()
    return [level for level in runnable if importlib.util.find_spec(f"jrf._ext.{level}")]


def chosen() -> str:
    """The level that ``JRF_SIMD`` names, or else the widest."""
    levels = available()
    level = os.environ.get("JRF_SIMD") or levels[-1]
    if level not in levels:
        raise ImportError(f"JRF_SIMD is {level!r}, but this machine has only {', '.join(levels)}.")
    return level


def load(level: str) -> ModuleType:
    return importlib.import_module(f"jrf._ext.{level}")
