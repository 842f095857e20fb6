from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import jrf
from jrf import registry
from jrf.cli import app
from jrf.geometry import lattice

PLUGIN = """
import jrf

class Brightest:
    def fuse(self, sources, workers):
        return sources.max(0)

@jrf.hookimpl
def {hook}():
    return {{"brightest": Brightest, "mean": Brightest}}
"""
SOURCES = np.random.default_rng(0).integers(0, 256, (2, 20, 20), np.uint8)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def add(name, code):
        module = f"{name}_{tmp_path.name}"
        (tmp_path / f"{module}.py").write_text(code)
        info = tmp_path / f"{name}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[jrf]\n{name} = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)
        registry.installed.cache_clear()

    yield add
    registry.installed.cache_clear()


def test_an_installed_plugin_is_found_and_cannot_hide_a_built_in(install):
    install("one", PLUGIN.format(hook="jrf_fusion_rules"))
    assert_allclose(jrf.fuse(SOURCES, rule="brightest"), SOURCES.max(0))
    assert_allclose(jrf.fuse(SOURCES, rule="one:mean"), SOURCES.max(0))
    assert_allclose(jrf.fuse(SOURCES, rule="mean"), SOURCES.mean(0), atol=0.5)


def test_the_command_lists_origins_clashes_and_failures(install):
    for name in ("one", "two"):
        install(name, PLUGIN.format(hook="jrf_fusion_rules"))
    install("bad", "import no_such_module")
    install("jrf", PLUGIN.format(hook="jrf_fusion_rules"))

    outcome = CliRunner().invoke(app, ["plugins"])

    lines = [" ".join(line.split()) for line in outcome.output.splitlines()]
    assert outcome.exit_code == 0
    assert "Fusion rule brightest one 1 two has this name too. Say one:brightest." in lines
    assert "Fusion rule mean built in" in lines
    assert "bad failed to load. ModuleNotFoundError" in outcome.output
    assert "The plugin jrf failed" in outcome.output


def test_a_component_that_cannot_be_made_is_named(install):
    install("one", PLUGIN.format(hook="jrf_fusion_rules") + "Brightest.__init__ = None")
    with pytest.raises(jrf.InputError, match="fusion rule 'brightest' cannot be made"):
        jrf.fuse(SOURCES, rule="brightest")


def test_a_name_clash_is_explained(install):
    for name in ("one", "two"):
        install(name, PLUGIN.format(hook="jrf_fusion_rules"))
    with pytest.raises(jrf.InputError, match="one:brightest or two:brightest"):
        jrf.fuse(SOURCES, rule="brightest")


@pytest.mark.parametrize(
    "code", ["1 / 0", "raise SystemExit", PLUGIN.format(hook="jrf_fusion_rulez")]
)
def test_a_broken_plugin_is_skipped(install, code):
    install("bad", code)
    install("good", PLUGIN.format(hook="jrf_fusion_rules"))
    with pytest.warns(jrf.PluginWarning, match="bad was skipped"):
        assert_allclose(jrf.fuse(SOURCES, rule="brightest"), SOURCES.max(0))


class Cauchy:
    def start(self, n_components):
        return np.ones(n_components)

    def evaluate(self, distance2, dof, ndim):
        return -(1 + ndim) / 2 * np.log1p(distance2), (1 + ndim) / (1 + distance2)


@dataclass(frozen=True)
class Bend:
    """A shift, and a sideways bend that grows with the square of the row."""

    base: np.ndarray
    parameters: np.ndarray

    def __call__(self, points):
        return jrf.MatrixMap(self.base)(points + self.jacobian(points) @ self.parameters)

    def jacobian(self, points):
        slopes = np.zeros((len(points), 2, 3))
        slopes[:, 0, 0] = slopes[:, 1, 1] = 1
        slopes[:, 1, 2] = (points[:, 0] / 120 - 1) ** 2
        return slopes

    def stepped(self, step):
        return Bend(self.base, self.parameters + step)

    def to_dict(self):
        return {"base": self.base.tolist(), "parameters": self.parameters.tolist()}


class BendModel:
    def start(self, matrix, shape):
        return Bend(matrix, np.zeros(3))

    def from_dict(self, stored):
        return Bend(*map(np.array, stored.values()))


def test_a_numpy_family_and_a_curved_transform_work_as_objects(scene):
    from scipy import ndimage

    truth, shape = Bend(np.eye(3), np.array([1.5, -2, 4])), scene[0].shape
    where = truth(np.indices(shape).reshape(2, -1).T.astype(float))
    bent = ndimage.map_coordinates(scene[1], where.T, mode="nearest").reshape(shape)
    result = jrf.register([scene[0], bent], transform=BendModel(), mixture=Cauchy())
    points = lattice(shape)
    assert_allclose(result.map_points(points, source=1, target=0), truth(points), atol=0.1)
    assert np.nanmean(np.abs(result.aligned[1].pixels - scene[1])) < 0.005
