import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from jrf.core.components import DisjointSet


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=15))
def test_components_are_scipys_with_the_largest_first(pairs):
    graph = np.zeros((12, 12))
    for pair in pairs:
        graph[pair] = 1
    count, labels = connected_components(graph, directed=False)
    expected = [np.flatnonzero(labels == label).tolist() for label in range(count)]
    assert DisjointSet(12, pairs).components() == sorted(expected, key=lambda x: (-len(x), x))
