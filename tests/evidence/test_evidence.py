from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jrf
from jrf.evidence import Mass, combine, conflict


def masses_over(frame):
    subsets = st.frozensets(st.sampled_from(frame))
    weights = st.dictionaries(subsets, st.floats(0.01, 1), min_size=1, max_size=12)
    return weights.map(lambda w: Mass({k: v / sum(w.values()) for k, v in w.items()}, frame=frame))


small, large = masses_over(list("abcd")), masses_over(list(range(64)))


def letters(values):
    return Mass({tuple(key): value for key, value in values.items()}, frame="abc")


@given(st.tuples(small, small) | st.tuples(large, large))
def test_the_rule_matches_its_definition_on_sets(pair):
    products = defaultdict(float)
    for (a, x), (b, y) in product(*(each.focal().items() for each in pair)):
        products[tuple(label for label in a if label in b)] += x * y
    clash, empty = products.pop((), 0), pair[0][()] * pair[1][()]
    expected = {key: value * (1 - empty) / (1 - clash) for key, value in products.items()}
    if empty or not products:
        expected[()] = empty if products else 1
    assert combine(*pair).focal() == pytest.approx(expected)
    assert conflict(*pair) == pytest.approx(clash, abs=1e-12)


@given(small, small, small)
def test_the_rule_is_associative_and_commutative(a, b, c):
    assert combine(a, b, c).focal() == pytest.approx(combine(combine(c, b), a).focal())


def test_dempsters_closed_world():
    found = combine(
        letters({"a": 0.4, "b": 0.5, "ab": 0.1}), letters({"a": 0.6, "b": 0.2, "ab": 0.2})
    )
    assert found.focal() == pytest.approx({("a",): 38 / 62, ("b",): 22 / 62, ("a", "b"): 2 / 62})


def test_many_pairs_at_once_give_what_each_gives_alone(rng):
    keys, values = [(), ("a",), ("a", "b"), ("c",)], rng.dirichlet([1] * 4, (2, 50))
    values[:, 0] = [0, 1, 0, 0], [0, 0, 0, 1]  # total conflict
    many = combine(*(Mass(dict(zip(keys, each.T, strict=True)), frame="abc") for each in values))
    for index in range(50):
        one = combine(*(Mass(dict(zip(keys, v[index], strict=True)), frame="abc") for v in values))
        assert_allclose([many[key][index] for key in keys], [one[key] for key in keys])
        assert many.decide()[index] == one.decide()


def test_measures_of_a_worked_example():
    mass = letters({"a": 0.3, "ab": 0.2, "bc": 0.4, "": 0.1})
    assert [mass.belief(s) for s in (("a", "b"), ("b",), ())] == pytest.approx([0.5, 0, 0.1])
    assert [mass.plausibility(s) for s in (("a",), ("b",), ())] == pytest.approx([0.5, 0.6, 0.1])
    assert mass.pignistic() == pytest.approx({"a": 0.4, "b": 0.3, "c": 0.2})
    assert (mass.decide(), mass[("c",)]) == ("a", 0)
    halved = {("a",): 0.15, ("a", "b"): 0.1, ("b", "c"): 0.2, (): 0.05, ("a", "b", "c"): 0.5}
    assert mass.discount(0.5).focal() == pytest.approx(halved)


def test_the_order_of_a_frames_labels_does_not_matter():
    other = Mass({("a",): 0.5, ("c", "a"): 0.5}, frame="cba")
    assert combine(letters({"ab": 1}), other).focal() == {("a",): 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: letters({"a": 0.5}), "sum to 0.5"),
        (lambda: letters({}), "sum to 0"),
        (lambda: letters({"a": 1.5, "b": -0.5}), "negative"),
        (lambda: letters({"a": np.nan}), "NaN"),
        (lambda: letters({"a": "much"}), "must be numbers"),
        (lambda: letters({"z": 1}), "'z' is not in the frame"),
        (lambda: letters({"ab": 0.5, "ba": 0.5}), "twice"),
        (lambda: letters({"a": 1})["a"], r"Write \('a',\)"),
        (lambda: letters({"a": 1}).discount(2), "from 0 to 1"),
        (lambda: Mass({(0,): 1}, frame=range(65)), "65 labels"),
        (lambda: combine(letters({"a": 1}), Mass({("a",): 1}, frame="ax")), "differ"),
    ],
)
def test_invalid_masses_are_refused(call, message):
    with pytest.raises(jrf.InputError, match=message):
        call()
