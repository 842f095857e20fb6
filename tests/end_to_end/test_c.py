"""The C interface, from a host that starts Python itself and from one that has it running."""

import ctypes
import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats
from typer.testing import CliRunner

import jrf
from jrf import kernels
from jrf.cli import app
from jrf.experiments import cut_tiles, displace, landscape


@pytest.fixture(scope="module")
def config():
    return json.loads(CliRunner().invoke(app, "config").output)


@pytest.fixture(scope="module")
def host(config, tmp_path_factory):
    program, source = tmp_path_factory.mktemp("c") / "host", Path(__file__).with_name("host.c")
    flags = "-std=c11", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{config['include']}"
    subprocess.run(["cc", source, "-o", program, *flags, *config["libs"], "-lm"], check=True)
    return program


@pytest.fixture
def play(host, tmp_path):
    """Runs one scene of host.c on some 128 x 128 images, and gives the doubles that it wrote."""

    def run(scene, images=(), python=sys.executable):
        done = subprocess.run(
            [host, python, scene, str(len(images))],
            input=np.array(images, np.uint16).tobytes(),
            capture_output=True,
            cwd=tmp_path,
        )
        assert (done.returncode, done.stderr.decode()) == (0, "")
        return np.frombuffer(done.stdout)

    return run


@pytest.fixture(scope="module")
def views():
    moved = displace(landscape((128, 128))[:3], shift=3, degrees=2, crop=False).images
    return [(60000 * each.clip(0, 1)).astype(np.uint16) for each in moved]


def test_a_registration_on_strided_buffers_is_the_librarys(play, views):
    result = jrf.register([view[::-1].T for view in views], transform="rigid", reference=1)
    aligned = np.where(result.aligned[2].mask, result.aligned[2], np.nan)
    point = result.map_points([40, 50], source=2, target=0)
    expected = [result.transforms[2].matrix, result.verdicts[2].error, point, point, aligned]
    expected += [result.fused, result.apply(views[0], source=2, interpolation="label")]

    assert_array_equal(play("register", views), np.concatenate(expected, None))


def test_fusion_and_a_plugins_metric_are_the_librarys(play, views, example_plugin):
    fused = jrf.fuse(views, rule="mean", weights=[1, 2, 3])
    score = jrf.score(views, fused, metrics="frequency")["frequency"]
    scene = jrf.fuse(views, rule="estimate", mixture="gaussian")
    sharp = jrf.sharpen(views[0][::2, ::2], views[0], register=False)
    expected = [fused, score, scene, scene.maps["uncertainty"], sharp]
    assert_allclose(play("fuse", views), np.concatenate(expected, None, dtype=float), rtol=1e-7)


def test_a_mosaic_is_the_librarys(play):
    tiles = cut_tiles(landscape((300, 300))[0], (2, 2), 128, overlap=0.3)[0]
    mosaic = jrf.mosaic(tiles, grid=(2, 2))
    expected = np.concatenate([mosaic.matrices[3], mosaic.image.shape, mosaic.image], None)
    assert_array_equal(play("stitch", tiles), expected)


def test_host_threads_open_register_and_share_a_result_at_once(play, views):
    expected = np.asarray(jrf.register(views, transform="affine").fused, float).sum()
    assert_allclose(play("threads", views), [expected] * 8, rtol=1e-12)


@pytest.mark.parametrize("scene", ["errors", "cancel"])
def test_failures_have_a_status_and_a_text(play, views, scene):
    assert play(scene, views).size == 0


def test_a_python_without_jrf_is_named(play, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    assert play("unopened", python=tmp_path / "bare" / "bin" / "python").size == 0


def test_the_library_joins_a_running_python(config, tmp_path):
    library, handle = ctypes.CDLL(config["library"]), ctypes.c_void_p()
    library.jrf_error.restype = ctypes.c_char_p
    assert library.jrf_open(None) == 0
    assert library.jrf_load(bytes(tmp_path / "nöthing"), ctypes.byref(handle)) == 1
    assert "nöthing cannot be loaded" in library.jrf_error().decode()


def exported(name, returns, *arguments):
    """Calls one of the functions of kernels.pxd."""
    api, capsule = ctypes.pythonapi, ctypes.py_object(kernels.__pyx_capi__[name])
    api.PyCapsule_GetName.restype = ctypes.c_char_p
    api.PyCapsule_GetPointer.restype = ctypes.c_void_p
    address = api.PyCapsule_GetPointer(capsule, api.PyCapsule_GetName(capsule))
    kinds = {int: ctypes.c_ssize_t, float: ctypes.c_double}
    types = [kinds.get(type(each), ctypes.c_void_p) for each in arguments]
    values = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
    return ctypes.CFUNCTYPE(returns, *types)(address)(*values)


def test_the_exported_kernels_agree_with_scipy(rng):
    image, out = rng.random((40, 300), np.float32), np.empty((30, 280), np.float32)
    matrix, shapes = (
        np.array([[0.9, 0.01, 2], [0.1, 1, 3], [0, 0, 1]]),
        np.intp([[1, 40, 300], [1, 30, 280]]),
    )
    assert exported("resample", ctypes.c_int, image, shapes[0], matrix, out, shapes[1]) == 0
    assert_allclose(out, ndimage.affine_transform(image, matrix, 0, out.shape, order=1), atol=1e-4)
    assert exported("resample", ctypes.c_int, image, 0 * shapes[0], matrix, out, shapes[1]) == -1

    rows, taps = np.uintp([row.ctypes.data for row in image[:3]]), np.float32([1, -2, 4])
    exported("weigh_rows", None, rows, taps, 3, 280, out)
    assert_allclose(out[0], taps @ image[:3, :280], atol=1e-5)

    student = stats.t(4)
    exported("student_t", None, image**2, 280, 4.0, 1, float(student.logpdf(0)), out[0], out[1])
    assert_allclose(out[0], student.logpdf(image[0, :280]), atol=1e-5)


def test_a_python_without_its_library_is_explained(monkeypatch, tmp_path):
    for name in ("LIBDIR", "LIBPL"):
        monkeypatch.setitem(sysconfig.get_config_vars(), name, str(tmp_path))
    assert CliRunner().invoke(app, ["config", "--cflags"]).exit_code == 0
    outcome = CliRunner().invoke(app, ["config", "--libs"])
    assert outcome.exit_code != 0
    assert "Install libpython" in outcome.output
