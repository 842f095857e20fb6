import numpy as np
import pytest

import jrf

GOOD = np.random.default_rng(0).random((40, 50))


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([GOOD], {}, "At least 2 images"),
        (GOOD, {}, "must be a list of images"),
        ("a.png", {}, "must be a list of images"),
        ([GOOD, np.zeros((20, 20, 20))], {}, r"images\[1\] is 3-D"),
        ([GOOD, GOOD * np.nan], {}, r"images\[1\].*All of its pixels are missing"),
        ([GOOD[:9], GOOD], {}, r"images\[0\].*too small"),
        ([GOOD, GOOD[:0]], {}, r"images\[1\].*2 or 3 axes"),
        ([GOOD, GOOD[0]], {}, r"images\[1\].*2 or 3 axes"),
        ([GOOD, np.zeros((5, 40, 50))], {}, r"images\[1\].*channel_axis"),
        ([GOOD, GOOD + 1j], {}, r"images\[1\].*complex"),
        ([GOOD, None], {}, r"images\[1\].*real numbers"),
        ([GOOD, [[1, 2], [3]]], {}, r"images\[1\].*do not form an array"),
        ([GOOD, np.broadcast_to(0, (40_000, 40_000))], {}, r"images\[1\].*limit"),
        ([GOOD, "absent.png"], {}, "absent.png.*No such file"),
        ([GOOD] * 2, {"transform": "wobbly"}, "no transform model 'wobbly'.*rigid"),
        ([GOOD] * 2, {"transform": 3}, "not a transform model"),
        ([GOOD] * 2, {"mixture": "x"}, "no mixture family 'x'"),
        ([GOOD] * 2, {"fusion": "x"}, "no fusion rule 'x'"),
        ([GOOD] * 2, {"method": "x"}, "no method 'x'"),
        ([GOOD] * 2, {"reference": 2}, "reference is 2"),
        ([GOOD] * 2, {"threads": 0}, "threads is 0"),
        ([GOOD] * 2, {"seed": -1}, "seed is -1"),
        ([GOOD, np.dstack([GOOD] * 3)], {"channel": 3}, r"images\[1\].*channel is 3"),
        ([GOOD] * 2, {"masks": [None]}, "masks needs one entry"),
        ([GOOD] * 2, {"masks": [None, GOOD.T > 0]}, r"masks\[1\] has the shape"),
        ([GOOD] * 2, {"masks": [None, GOOD > 2]}, r"images\[1\].*its mask"),
        ([GOOD] * 2, {"initial": [None, [[1, 2]]]}, "points for one image only"),
        ([GOOD] * 2, {"initial": [[[1, 2]], [[1, 2], [3, 4]]]}, r"initial\[1\].*2 points"),
        ([GOOD] * 2, {"initial": [None, "here"]}, r"initial\[1\].*finite numbers"),
        ([GOOD] * 2, {"initial": [None, np.diag([1, 0, 1])]}, r"initial\[1\].*singular"),
    ],
)
def test_register_names_the_cause(images, options, message):
    with pytest.raises(jrf.InputError, match=message):
        jrf.register(images, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jrf.fuse([GOOD, GOOD.T]), r"images\[1\] has the shape"),
        (lambda: jrf.fuse([GOOD, GOOD * np.nan]), r"images\[1\].*missing"),
        (lambda: jrf.fuse([GOOD] * 2, weights=[1]), "Give 2 numbers"),
        (lambda: jrf.fuse([GOOD] * 2, weights=[0, 0]), "No image is left"),
        (lambda: jrf.fuse([GOOD] * 2, weights=[1, 2], rule="sage"), "takes no weights"),
        (lambda: jrf.fuse([GOOD] * 2, polarity=2), "polarity is 2"),
        (lambda: jrf.score([GOOD], GOOD.T), "fused has the shape"),
        (lambda: jrf.score([GOOD], GOOD, metrics=["x"]), "no metric 'x'"),
        (lambda: jrf.Image(GOOD, affine=np.eye(4)), r"must be \(3, 3\)"),
        (lambda: jrf.Image(GOOD, channel_axis=5), "channel_axis is 5"),
        (lambda: jrf.Method(window=4), "window is 4"),
    ],
)
def test_other_calls_name_the_cause(call, message):
    with pytest.raises(jrf.InputError, match=message):
        call()


def test_a_result_checks_its_arguments(trial):
    result = jrf.register(trial.images[:2])
    with pytest.raises(jrf.InputError, match=r"must be \(n, 2\)"):
        result.map_points([[1, 2, 3]], source=1)
    with pytest.raises(jrf.InputError, match="source is 5"):
        result.map_points([[1, 2]], source=5)
    with pytest.raises(jrf.InputError, match="was registered with"):
        result.apply(GOOD, source=1)
    with pytest.raises(jrf.InputError, match="no interpolation"):
        result.apply(trial.images[1], source=1, interpolation="sinc")
