"""Builds calls.c, so that a benchmark can time it beside the library."""

import ctypes
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def from_c():
    """A function of a job, a component's name, and images (n, rows, columns) of bytes or floats."""
    found = json.loads(subprocess.check_output([sys.executable, "-P", "-m", "jrf", "config"]))
    flags = "-O2", "-shared", "-fPIC", f"-I{found['include']}", *found["libs"][:2], "-lm"
    with tempfile.TemporaryDirectory() as scratch:
        source, library = Path(__file__).with_name("calls.c"), Path(scratch, "calls.so")
        subprocess.run(["cc", source, "-o", library, *flags], check=True)
        run = ctypes.CDLL(library).run

    def call(job, name, images):
        out = np.empty_like(images[0])
        if run(
            job.encode(), name.encode(), images.ctypes, images.itemsize, *images.shape, out.ctypes
        ):
            raise RuntimeError(f"{job} {name} failed")

    return call
