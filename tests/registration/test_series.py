import numpy as np
import pytest
from scipy import ndimage

import jrf
from jrf.experiments import Trial, displace, distort, landscape
from jrf.geometry import scaling


def film(scenes, path, side=128, noise=0.02):
    """A noisy frame at each position, from a scene that fades from the first into the last."""
    rng, frames = np.random.default_rng(0), []
    for age, corner in zip(np.linspace(0, 1, len(path)), path, strict=True):
        scene = (1 - age) * scenes[0] + age * scenes[-1]
        frame = ndimage.affine_transform(scene, [1, 1], corner, (side, side))
        frames.append(frame + rng.normal(0, noise, frame.shape).astype("f4"))
    return Trial(frames, [scaling([1, 1], corner) for corner in path])


def errors(trial, result):
    points = np.array([[30.0, 40.0], [90.0, 80.0]])
    truth = np.linalg.inv(trial.to_scene) @ trial.to_scene[result.reference]
    found = [result.route(result.reference, i).map_points(points) for i in range(len(truth))]
    return np.abs(np.array(found) - [jrf.MatrixMap(m)(points) for m in truth]).max((1, 2))


@pytest.mark.parametrize("transform", ["auto", "rigid", "homography"])
def test_a_slow_drift_does_not_add_up(transform):
    trial = film(landscape((200, 200))[:1], 10 + np.outer(np.arange(60), [0.31, 0.17]))
    result = jrf.register(trial.images, transform=transform, reference=7)
    assert {verdict.status for verdict in result.verdicts} == {"ok"}
    assert errors(trial, result).max() < 0.15


def test_a_series_may_leave_its_first_view_far_behind():
    trial = film(landscape((160, 900))[:1], 10 + np.outer(np.arange(100), [0.1, 7.3]))
    result = jrf.register(trial.images, transform="translation")
    assert {verdict.status for verdict in result.verdicts} == {"ok"}
    assert errors(trial, result).max() < 0.3


def test_a_series_may_end_with_nothing_of_its_first_scene():
    scenes = [landscape((200, 200), seed=seed)[0] for seed in (0, 1)]
    trial = film(scenes, np.random.default_rng(0).uniform(10, 16, (50, 2)), noise=0.01)
    result = jrf.register(trial.images, transform="rigid")
    assert errors(trial, result).max() < 0.3


def test_bad_frames_are_flagged_and_harm_no_other():
    trial = film(landscape((200, 200))[:1], np.random.default_rng(0).uniform(10, 20, (36, 2)))
    bad = {0: np.zeros((128, 128)), 17: landscape((128, 128), seed=3)[0]}
    bad[18] = np.random.default_rng(1).random((128, 128))
    frames = [bad.get(index, frame) for index, frame in enumerate(trial.images)]

    with pytest.warns(jrf.AlignmentWarning):
        result = jrf.register(frames, transform="rigid", reference=1)

    assert {
        i: v.status for i, v in enumerate(result.verdicts) if v.status != "ok"
    } == dict.fromkeys(bad, "failed")
    assert np.delete(errors(trial, result), list(bad)).max() < 0.15


def test_auto_notices_a_turn_that_only_one_frame_makes():
    scene = landscape((200, 200))[0]
    trial = displace([scene] * 24, shift=3, degrees=0, crop=False)
    turned = displace([scene], shift=3, degrees=4, crop=False, seed=4)
    trial.images[5], trial.to_scene[5] = turned.images[0], turned.to_scene[0]
    assert errors(trial, jrf.register(trial.images)).max() < 0.15


def test_a_long_series_deforms_and_is_saved(tmp_path):
    frames, to_scene = distort(landscape((128, 128))[:1] * 16, size=1.2, nodes=4)
    jrf.register(frames, transform="bspline").save(tmp_path, report=False)
    result, points = jrf.load(tmp_path), np.random.default_rng(0).uniform(25, 100, (50, 2))
    for index, own in enumerate(to_scene):
        found = result.map_points(points, source=0, target=index)
        assert np.abs(own(found) - to_scene[0](points)).mean() < 0.1
        assert result.verdicts[index].status == "ok"


@pytest.mark.parametrize("method", ["zhu2019", "orchard2010"])
def test_the_papers_methods_take_a_large_group(method):
    trial = displace(landscape((128, 128))[:2] * 6, shift=2, degrees=1)
    result = jrf.register(trial.images, transform="rigid", method=method)
    assert errors(trial, result).max() < 0.5
    assert np.isfinite(result.fused).all()
