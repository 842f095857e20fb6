"""She et al.'s tables. H is Harris, S is SIFT, and W the weighted average."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jrf
from jrf.evidence import combine, conflict
from jrf.experiments import cut_tiles, landscape
from jrf.stitching import she

TABLE_1 = HS, HW, SW = 0.98276, 0.96262, 0.97009
PAIRS = ((HS, HW), (HS, SW), (SW, HW))


def figures(mass):
    return [mass[labels] for labels in (("A",), ("B",), ("A", "B"), ())]


def test_tables_2_to_4_follow_from_table_1():
    table_2 = [[0, 0.4310], [0.4345, 0.9345], [0.2477, 0.7477]]
    table_3 = [[0, 0.4310, 0, 0.5690], [0, 0.6826, 0.3174, 0], [0, 0.7477, 0.2477, 0.0045]]
    table_4 = [
        [0.3054, 0.3591, 0.3355, 0],
        [0.3233, 0.3307, 0.3460, 0],
        [0.3148, 0.3427, 0.3425, 0],
    ]
    assert_allclose([she.memberships(x) for x in TABLE_1], table_2, atol=1e-4)
    assert_allclose([figures(she.triangular(x)) for x in TABLE_1], table_3, atol=1e-4)
    assert_allclose([figures(she.interval(x)) for x in TABLE_1], table_4, atol=1e-4)


@pytest.mark.parametrize(
    ("assign", "table"),
    [
        (
            she.triangular,
            [[0, 1, 0, 0, 0.5690], [0, 0.9974, 0, 0.0026, 0.5709], [0, 0.9210, 0.0790, 0, 0.0045]],
        ),
        (
            she.interval,
            [
                [0.3996, 0.4521, 0.1482, 0, 0.2171],
                [0.3916, 0.4615, 0.1469, 0, 0.2177],
                [0.4094, 0.4397, 0.1509, 0, 0.2149],
            ],
        ),
    ],
)
def test_tables_5_and_6_by_equation_2(assign, table):
    masses = [(assign(a), assign(b)) for a, b in PAIRS]
    found = [[*figures(combine(*pair)), conflict(*pair)] for pair in masses]
    assert_allclose(found, table, atol=2e-4)


def test_harris_wins_as_in_the_paper():
    beliefs = she.beliefs({(0, 1): HS, (0, 2): HW, (1, 2): SW}, she.triangular)
    assert np.argsort([-mass[("B",)] for mass in beliefs]).tolist() == [0, 1, 2]


def test_mssim_is_the_mean_over_whole_blocks(rng):
    a = rng.uniform(0, 255, (19, 17))
    b, values = a + rng.normal(9, 30, a.shape), []
    for y, x in np.ndindex(2, 2):
        p, q = (each[8 * y : 8 * y + 8, 8 * x : 8 * x + 8].ravel() for each in (a, b))
        (vp, shared), (_, vq) = np.cov(p, q, bias=True)
        light = (2 * p.mean() * q.mean() + 6.5025) / (p.mean() ** 2 + q.mean() ** 2 + 6.5025)
        values.append(light * (2 * shared + 58.5225) / (vp + vq + 58.5225))
    assert she.mssim(a, b) == pytest.approx(np.mean(values))


@pytest.mark.filterwarnings("ignore::jrf.AlignmentWarning")
def test_the_papers_selection_ranks_the_odd_mosaic_last():
    tiles, stage, _ = cut_tiles(landscape((420, 420))[0], (2, 2), 200, overlap=0.4, noise=0.003)
    ranking = jrf.mosaic(tiles, positions=stage, selection="she-interval").ranking
    assert {rank.name for rank in ranking[:2]} == {"harris", "sift"}
    assert ranking[0].mass.frame == ("A", "B")
