"""The same input gives the same bits at every vector level and thread count, and after a fork."""

import hashlib
import multiprocessing
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import jrf
from jrf import kernels
from jrf.experiments import displace, landscape


def digest(threads):
    hasher = hashlib.sha256()
    for shape, degrees in (((640, 700), 40), ((70, 72, 80), 4)):
        images = displace(landscape(shape)[1:], shift=3, degrees=degrees, crop=False).images
        images[1][np.random.default_rng(0).random(shape) < 0.02] = 1
        images[2][:9] = np.nan
        with warnings.catch_warnings(action="ignore", category=jrf.AlignmentWarning):
            result = jrf.register(images, transform="rigid", threads=threads)
        quality = jrf.score(result.aligned, result.fused, threads=threads)
        matrices = [each.matrix for each in result.transforms]
        for array in (matrices, result.aligned, result.fused, list(quality.values())):
            hasher.update(np.nan_to_num(np.array(array), nan=-1).tobytes())
    return hasher.hexdigest()


@pytest.fixture(scope="module")
def expected():
    return digest(1)


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_give_the_same_bits(expected, threads):
    assert digest(threads) == expected


@pytest.mark.parametrize("level", kernels.LEVELS)
def test_vector_levels_give_the_same_bits(expected, level):
    environment = {**os.environ, "JRF_SIMD": level}
    done = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == [level, expected], done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_work_after_a_fork(expected):
    digest(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(digest, (2,)).get(120) == expected


def test_the_environment_chooses_the_vector_level():
    def chosen(level):
        code = [sys.executable, "-P", "-c", "from jrf import kernels; print(kernels.LEVEL)"]
        environment = {**os.environ, "JRF_SIMD": level}
        return subprocess.run(code, env=environment, capture_output=True, text=True)

    assert chosen("baseline").stdout == "baseline\n"
    assert "this machine has only baseline" in chosen("sse9").stderr


if __name__ == "__main__":
    print(kernels.LEVEL, digest(2))
