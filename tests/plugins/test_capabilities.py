"""The core acts on what a component declares, whatever its name and class."""

from types import SimpleNamespace

import numpy as np
import pytest
from jrf.plugins.costs.covariance import LocalCovariance
from jrf.plugins.costs.formation import JointFormation
from numpy.testing import assert_allclose

import jrf
from jrf import testing
from jrf.experiments import corrupt, landscape


def disguised(component, **declared):
    """A component's attributes, under another class."""
    public = {name: getattr(component, name) for name in dir(component) if name[0] != "_"}
    return SimpleNamespace(**public, **declared)


@pytest.mark.parametrize("name", ["covariance", "intensity", "formation"])
def test_the_built_in_terms_keep_the_contract(name):
    testing.check_cost_term(name)


class Overwriting(LocalCovariance):
    def accumulate(self, batch, gradient, precision):
        gradient[...] = precision[...] = 0
        super().accumulate(batch, gradient, precision)


class Repelling(LocalCovariance):
    def accumulate(self, batch, gradient, precision):
        own = np.zeros_like(gradient)
        super().accumulate(batch, own, precision)
        gradient -= own


class Negative(LocalCovariance):
    def accumulate(self, batch, gradient, precision):
        precision -= 1


@pytest.mark.parametrize(
    ("term", "promise"),
    [(Overwriting, "add in place"), (Repelling, "together"), (Negative, "not be negative")],
)
def test_a_broken_term_is_caught(term, promise):
    with pytest.raises(AssertionError, match=promise):
        testing.check_cost_term(term())


def test_a_term_given_as_an_object_acts_like_its_preset(trial, tmp_path):
    named = jrf.register(trial.images, transform="rigid", method="li2016")
    method = jrf.Method(disguised(JointFormation()), "gaussian")
    given = jrf.register(trial.images, transform="rigid", method=method)
    assert (given.transforms[1].matrix == named.transforms[1].matrix).all()
    assert (given.model.beta == named.model.beta).all()
    given.save(tmp_path, report=False)
    assert_allclose(jrf.load(tmp_path).model.noise.scales, named.model.noise.scales)


def test_an_unknown_term_is_named_before_any_file_is_read():
    with pytest.raises(jrf.InputError, match=r"no cost term 'ssd'.*covariance"):
        jrf.register(["absent.tif", "absent.png"], method=jrf.Method("ssd"))


def test_a_model_refuses_the_dimensions_that_it_does_not_declare():
    model = disguised(jrf.LinearModel(("shift",)), ndims=(2,))
    testing.check_transform_model(model)
    with pytest.raises(jrf.InputError, match="takes no 3-D images"):
        jrf.register(landscape((20, 24, 24))[:2], transform=model)


def test_a_placement_that_measures_nothing_needs_no_overlap(scene):
    class Trusting:
        measures = False

        def match(self, scan, workers):
            return [[] for _ in scan.pairs]

    stage = [[0, 0], [0, 130]]
    mosaic = jrf.mosaic([scene[0][:, :100]] * 2, positions=stage, placement=Trusting())
    assert_allclose(mosaic.positions, stage)


def test_a_noisy_source_with_a_large_gap_is_denoised_by_chunk_too():
    clean = landscape((700, 800))[0]
    sources = [corrupt(clean, 0.01, seed=seed) for seed in range(2)]
    for source in sources:
        source[:250] = np.nan
    whole, chunked = (np.asarray(jrf.fuse(sources, max_memory=x)) for x in (None, "8MiB"))
    assert np.abs(whole - chunked)[260:].mean() < 0.01
