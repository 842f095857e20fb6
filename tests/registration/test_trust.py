"""Scenes that a matrix cannot describe, or that mislead: each is right, or else it is not ok."""

import re

import numpy as np
import pytest
from scipy import ndimage

import jrf
from jrf import geometry
from jrf.experiments import landscape

pytestmark = pytest.mark.filterwarnings("ignore::jrf.AlignmentWarning")

SIDE, MARGIN = 240, 80
CENTRE = np.full(2, (SIDE - 1) / 2)
PIXELS = np.moveaxis(np.indices((SIDE, SIDE), float), 0, -1)
POINTS = PIXELS[20:-20:10, 20:-20:10].reshape(-1, 2)


def views(to_first, seed=0, scenes=None):
    """Two sensors' views. `to_first` takes the second's pixels to the first's."""
    first, second = scenes or landscape((SIDE + 2 * MARGIN,) * 2, seed=seed)[:2]
    places = np.moveaxis(to_first(PIXELS) + MARGIN, -1, 0)
    moved = ndimage.map_coordinates(second, places, mode="mirror")
    return [first[MARGIN:-MARGIN, MARGIN:-MARGIN].copy(), moved]


def linear(matrix, shift=(3, -2)):
    return lambda points: (points - CENTRE) @ np.transpose(matrix) + CENTRE + shift


def turned(degrees, scale=1, shift=(3, -2)):
    cosine, sine = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    return linear([[cosine, -sine], [sine, cosine]], shift)


def tilted(points):
    return (points - CENTRE) / (1 + (points - CENTRE) @ [[4e-4], [-3e-4]]) + CENTRE


def barrel(points):
    radial = points / CENTRE - 1
    return points + 7 * radial * (radial**2).sum(-1, keepdims=True)


def error(result, to_first):
    gaps = result.map_points(POINTS, source=1, target=0) - to_first(POINTS)
    return np.sqrt((gaps**2).sum(1).mean())


def assert_right(result, to_first, within=0.5):
    assert result.verdicts[1].status == "ok", result.verdicts[1]
    assert error(result, to_first) < min(within, 3 * result.verdicts[1].error + 0.15)


@pytest.mark.parametrize(
    ("motion", "given"),
    [
        (turned(2.5), "translation"),
        (turned(1, 1.04), "rigid"),
        (linear([[1.03, 0.03], [0, 0.97]]), "similarity"),
        (tilted, "affine"),
        (barrel, "auto"),
    ],
)
def test_advice_helps_when_it_is_followed(motion, given):
    images = views(motion)
    first = jrf.register(images, transform=given)
    assert first.verdicts[1].status == "doubtful"
    advised = re.search(r'transform="(\w+)"', first.verdicts[1].reason)[1]
    second = jrf.register(images, transform=advised)
    assert second.verdicts[1].status == "ok"
    assert error(second, motion) < min(0.6, error(first, motion) / 3)


@pytest.mark.parametrize(
    ("motion", "name"),
    [
        (turned(0), "translation"),
        (turned(3), "rigid"),
        (turned(-2, 1.03), "similarity"),
        (linear([[1.02, 0.02], [0, 0.98]]), "affine"),
        (tilted, "homography"),
    ],
)
def test_auto_takes_the_simplest_model_that_the_ties_allow(motion, name):
    result = jrf.register(views(motion, seed=1))
    assert result.settings.transform == name
    assert_right(result, motion)


@pytest.mark.parametrize("length", [6, 25])
def test_a_part_that_moves_on_its_own_is_pointed_out(length):
    def parallax(points):
        near = np.linalg.norm(points - [70, 160], axis=-1, keepdims=True) < 65
        return points + 2 + near * [0, length]

    verdict = jrf.register(views(parallax), transform="translation").verdicts[1]
    assert verdict.status == "doubtful"
    place = np.int_(re.search(r"row (\d+), column (\d+)", verdict.reason).groups())
    assert np.linalg.norm(place - [70, 160]) < 65


def test_the_ties_measure_what_is_left():
    def slid(points):
        return points + 3 + (points < 100).all(-1, keepdims=True) * [2, 0]

    scene = ndimage.gaussian_filter(np.random.default_rng(0).random((400, 400)), 1.5)
    result = jrf.register(views(slid, scenes=[scene, -scene]), transform="translation")
    ties = result.ties[1]
    inside, outside = (ties.points < 80).all(1), (ties.points > 125).any(1)
    assert np.nanmedian(ties.residuals[inside], 0) == pytest.approx([-2, 0], abs=0.4)
    assert np.nanmedian(np.abs(ties.residuals[outside])) < 0.2
    assert ties.agree[inside].mean() < 0.3 < 0.8 < ties.agree[outside].mean()
    assert not len(result.ties[0].points)


@pytest.mark.parametrize("seed", range(3))
def test_any_rotation_and_a_change_of_scale_are_found(seed):
    rng = np.random.default_rng(seed)
    motion = turned(rng.uniform(40, 320), rng.uniform(0.7, 1.3))
    assert_right(jrf.register(views(motion, seed)), motion)


def test_a_volume_is_found_half_a_turn_away():
    first, second = landscape((48, 52, 56))[:2]
    result = jrf.register([first, second[::-1, :, ::-1]], transform="rigid")
    assert result.verdicts[1].status == "ok"
    assert result.map_points([10, 20, 30], source=0, target=1) == pytest.approx(
        [37, 20, 25], abs=0.3
    )


APERTURE = np.linalg.norm(PIXELS - CENTRE, axis=-1) < 105


def test_an_aperture_does_not_capture_the_fit():
    motion = turned(4, shift=(6, -5))
    images = [APERTURE * (0.5 + 0.2 * each) for each in views(motion)]
    assert_right(jrf.register(images), motion)


@pytest.mark.parametrize("seed", range(2))
def test_a_shared_outline_is_no_evidence(seed):
    scenes = [landscape((SIDE, SIDE), seed=2 * seed + n)[0] for n in (0, 1)]
    assert jrf.register([APERTURE * (0.3 + x) for x in scenes]).verdicts[1].status != "ok"


def test_a_shared_caption_is_no_evidence():
    scenes = [landscape((SIDE, SIDE), seed=n)[0] for n in (4, 5)]
    letters = (np.random.default_rng(0).random((2, 12, 110)) < 0.4).repeat(2, 1).repeat(2, 2)
    for scene in scenes:
        scene[8:32, 10:230], scene[-32:-8, 10:230] = letters
    assert jrf.register(scenes).verdicts[1].status != "ok"


def test_a_repeating_scene_is_doubtful_unless_max_shift_settles_it():
    tile = ndimage.gaussian_filter(np.random.default_rng(0).random((32, 32)), 1.5, mode="wrap")
    motion = turned(0, shift=(4, -3))
    images = views(motion, scenes=[np.tile(tile, (13, 13))] * 2)
    verdict = jrf.register(images, transform="translation").verdicts[1]
    assert verdict.status == "doubtful"
    assert "max_shift" in verdict.reason
    assert_right(jrf.register(images, transform="translation", max_shift=12), motion)


def test_max_shift_is_kept_even_against_the_evidence():
    result = jrf.register(views(turned(0, shift=(30, 0))), transform="translation", max_shift=10)
    assert np.linalg.norm(result.map_points(CENTRE, source=1, target=0) - CENTRE) < 10.01
    assert result.verdicts[1].status != "ok"


def test_a_mirrored_image_is_found_only_if_that_is_allowed():
    motion = linear([[1, 0], [0, -1]])
    assert jrf.register(views(motion)).verdicts[1].status != "ok"
    assert_right(jrf.register(views(motion), mirror=True), motion)
    assert_right(jrf.register(views(turned(5)), mirror=True), turned(5))


def test_a_homography_is_taken_as_a_start():
    matrix = np.array([[0.2, 0.9, 10], [-0.8, 0.3, 190], [8e-4, -6e-4, 1]])

    def motion(points):
        return geometry.apply(matrix, points.reshape(-1, 2)).reshape(points.shape)

    starts = [np.eye(3), np.linalg.inv(matrix)]
    assert_right(jrf.register(views(motion), transform="homography", initial=starts), motion)


def test_a_matcher_may_lie_without_harm(monkeypatch):
    class Liar:
        effort = 0

        def propose(self, pair, motions, workers):
            points = np.random.default_rng(0).uniform(0, SIDE, (500, 2))
            yield jrf.Ties.between(points, points + 40, 0.01)

    monkeypatch.setattr("jrf.registration.settings.Context.matchers", (Liar(),))
    assert jrf.register(views(turned(100))).verdicts[1].status == "failed"
