"""The budget: what it follows, what it refuses, and that long jobs keep to it."""

import tracemalloc

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import jrf
from jrf.core.memory import available
from jrf.experiments import landscape

MIB = 2**20


@pytest.mark.parametrize(
    ("line", "limits"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": 300 * MIB}),
        ("0::/", {"memory.max": 300 * MIB}),
        ("4:cpu:/x\n3:memory:/docker/1", {"memory/memory.limit_in_bytes": 300 * MIB}),
    ],
)
def test_the_default_follows_a_containers_limit(tmp_path, line, limits):
    files = {"proc/self/cgroup": line} | {f"sys/fs/cgroup/{k}": v for k, v in limits.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available(tmp_path) == 300 * MIB < available(tmp_path / "nowhere")


def test_a_job_that_cannot_fit_is_refused_before_it_reads_a_pixel():
    def never(box):
        assert all(each.stop - each.start <= 32 for each in box)  # the sample of its values
        return np.ones([each.stop - each.start for each in box], np.uint8)

    volume = jrf.LazyArray((190, 190, 190), np.dtype("u1"), never, (64, 64, 64))
    with pytest.raises(
        jrf.InputError, match=r"5 images needs about 18\dMiB, but max_memory is 64MiB"
    ):
        jrf.register([volume] * 5, max_memory="64MiB")


@pytest.mark.parametrize("kind", ["movie", "pictures"])
def test_a_long_series_streams_and_gives_the_same_transforms(here, rng, kind):
    scene, corners = np.uint8(250 * landscape((300, 300))[0]), rng.integers(0, 9, (90, 2))
    frames = [scene[y : y + 288, x : x + 288] for y, x in corners]
    if kind == "movie":
        tifffile.imwrite("a.tif", np.array(frames), imagej=True, metadata={"axes": "TYX"})
    else:
        for index, frame in enumerate(frames):
            jrf.write(frame, f"{index}.png")
    options = {"transform": "translation", "threads": 2}
    whole = jrf.register(frames, **options)

    tracemalloc.start()
    names = [f"{index}.png" for index in range(90)]
    given = jrf.read_frames("a.tif", max_memory="16MiB") if kind == "movie" else names
    result = jrf.register(given, **options, max_memory="16MiB")
    result.save("out", stack=kind == "movie", report=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < (16 + 32) * MIB  # the limit and the allowance; all the pyramids would add 38
    assert result.verdicts == whole.verdicts
    assert_array_equal(result.transforms[77].matrix, whole.transforms[77].matrix)
    assert_allclose(jrf.load("out").aligned[77], whole.aligned[77], atol=1)
    assert np.abs(np.asarray(jrf.load("out").fused, float) - frames[0]).mean() < 2
