"""The compiled loops, at the vector level chosen on import. ``kernels.pyi`` lists them."""

import importlib
import importlib.util
import os

# The levels that were built and that this processor runs, narrowest first.
LEVELS = [
    level
    for level in importlib.import_module("jrf._ext.cpu").levels()
    if importlib.util.find_spec(f"jrf._ext.{level}")
]
LEVEL = os.environ.get("JRF_SIMD") or LEVELS[-1]
if LEVEL not in LEVELS:
    raise ImportError(f"JRF_SIMD is {LEVEL!r}, but this machine has only {', '.join(LEVELS)}.")
LANES = 16
SPLINE_MARGIN = 2

_compiled = importlib.import_module(f"jrf._ext.{LEVEL}")
globals().update({k: v for k, v in vars(_compiled).items() if not k.startswith("_")})
__pyx_capi__ = _compiled.__pyx_capi__  # where Cython finds what kernels.pxd declares
