"""The packages and programs in examples/, built as their users would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from typer.testing import CliRunner

import jrf
from jrf.cli import app
from jrf.experiments import displace

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def barrel(scene):
    """Two views, and the map from the second's indices to the first's."""
    shape = scene[0].shape

    def truth(points):
        gaps = points - (np.array(shape) - 1) / 2
        return points + gaps * (gaps**2).sum(1, keepdims=True) * 1e-6 + [2, -3]

    places = truth(np.indices(shape).reshape(2, -1).T).T
    return [scene[0], ndimage.map_coordinates(scene[1], places).reshape(shape)], truth


def test_the_example_plugin_passes_its_own_tests(example_plugin, tmp_path):
    test = EXAMPLES / "plugin" / "test_contract.py"
    assert "1 passed" in run(sys.executable, "-m", "pytest", test, cwd=tmp_path)


def test_its_components_work_by_name_and_after_loading(example_plugin, barrel, tmp_path):
    (images, truth), points = barrel, np.array([[20.0, 30], [120, 150], [215, 270]])
    result = jrf.register(images, transform="radial", mixture="laplace", fusion="contrast")
    result.save(tmp_path)

    loaded = jrf.load(tmp_path)

    assert_allclose(loaded.map_points(points, source=1), truth(points), atol=0.15)
    assert_array_equal(loaded.apply(images[1], source=1), result.aligned[1])
    assert type(loaded.model.joint.family).__name__ == "Laplace"
    assert_array_equal(loaded.fused, result.fuse(rule="contrast"))


def test_its_cost_term_registers_by_name(example_plugin, scene, tmp_path):
    trial = displace([scene[0], scene[0] ** 2, 0.5 * scene[0]], shift=5, degrees=3)
    result = jrf.register(trial.images, transform="rigid", method=jrf.Method("correlation"))
    result.save(tmp_path)

    assert trial.apd(result.map_points) < 0.05
    assert [verdict.status for verdict in result.verdicts] == ["ok"] * 3
    assert jrf.load(tmp_path).settings.method.cost == "correlation"


def test_its_components_work_on_the_command_line(example_plugin, barrel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, image in zip("ab", barrel[0], strict=True):
        jrf.write(jrf.Image((image.clip(0, 1) * 255).astype("u1")), f"{name}.png")
    names = "--transform radial --mixture laplace --fusion contrast"

    registered = CliRunner().invoke(app, f"register a.png b.png -o out --export {names}")
    scored = CliRunner().invoke(app, "score a.png -f out/fused.png --metric frequency --json")

    assert registered.exit_code == 0, registered.output
    fused = jrf.read("out/fused.png").pixels.astype(float)
    expected = np.hypot(*(np.sqrt(np.mean(np.diff(fused, axis=a) ** 2)) for a in (0, 1)))
    assert_allclose(json.loads(scored.output)["frequency"], expected, rtol=1e-4)


def test_the_cpp_example_builds_and_uses_a_plugin(example_plugin, tmp_path):
    cmake, jrf_config = [sys.executable, "-m", "cmake"], [sys.executable, "-m", "jrf", "config"]
    where = run(*jrf_config, "--cmake-dir", cwd=tmp_path).strip()
    options = f"-Djrf_DIR={where}", f"-Djrf_PYTHON={sys.executable}"
    run(*cmake, "-S", EXAMPLES / "cpp", "-B", tmp_path, *options, cwd=tmp_path)
    run(*cmake, "--build", tmp_path, cwd=tmp_path)

    for names in ([], ["radial", "contrast"]):
        said = run(tmp_path / "align", *names, cwd=tmp_path)

        found = said.split("(")[2].split(")")[0].split(",")
        assert_allclose(np.array(found, float), [103.25, 94.5], atol=0.05)
        assert jrf.read(tmp_path / "fused.pgm").pixels.std() > 5


def test_the_cython_example_calls_a_kernel(install_example, tmp_path):
    code = (
        "import numpy as np, unroll; y, x = np.indices((41, 61), 'f4');"
        "np.save('polar.npy', unroll.polar(y + 2 * x, 8))"
    )
    site = {**os.environ, "PYTHONPATH": str(install_example("cython"))}
    run(sys.executable, "-c", code, cwd=tmp_path, env=site)

    angles, radii = np.arange(8)[:, None] * np.pi / 4, np.arange(20)
    expected = 80 + radii * (np.sin(angles) + 2 * np.cos(angles))
    assert_allclose(np.load(tmp_path / "polar.npy"), expected, atol=1e-4)
