"""Whatever the arrays, the outcome is right or a clear error, and the inputs stay as they are."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jrf
from jrf.errors import without_warnings
from jrf.experiments import displace, landscape
from jrf.geometry import scaling

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "g"]
RULES = ["default", "sage", "statistical", "laplacian", "mean"]
TRANSFORMS = ["auto", "translation", "rigid", "similarity", "affine", "homography", "bspline"]
TRIAL = displace(landscape((90, 110))[:2], shift=2, degrees=2)
VIEWS = [
    np.rint(100 * image.clip(0, 1), dtype=float) for image in TRIAL.images
]  # which every type holds


def unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


LAYOUTS = [
    np.array,
    np.asfortranarray,
    unaligned,
    lambda x: x.astype(x.dtype.newbyteorder()),
    lambda x: np.flip(np.flip(x).copy()),
    lambda x: np.repeat(x, 3, -1)[..., ::3],
    np.ma.masked_array,
]


@st.composite
def stored(draw, array, kind=None):
    """The same values, as memory that cannot be written to may hold them."""
    held = draw(st.sampled_from(LAYOUTS))(array.astype(kind or array.dtype))
    held.flags.writeable = False
    return held


@st.composite
def odd_images(draw, shape=None, count=2):
    """Noise of any type and scale, which may be constant, or hold NaN and infinity."""
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    sides = st.one_of(st.integers(1, 20), st.integers(16, 70))
    shape = shape or draw(st.one_of(st.tuples(sides, sides), st.tuples(*[st.integers(1, 20)] * 3)))
    images = []
    for _ in range(count):
        kind = np.dtype(draw(st.sampled_from(["?", *TYPES])))
        if kind.kind == "f":
            span, middle = (
                draw(st.sampled_from([0, 1e-300, 1e-40, 1, 6e4, 3e38, 1e300])) for _ in "ab"
            )
            with np.errstate(over="ignore"):
                pixels = (middle + span * rng.uniform(-1, 1, shape)).astype(kind)
            spoilt = rng.random(shape) < draw(st.sampled_from([0, 0, 0.01, 0.5, 1]))
            pixels[spoilt] = draw(st.sampled_from([np.nan, np.inf, -np.inf]))
        else:
            limits = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
            pixels = rng.integers(*limits, shape, kind, endpoint=True)
        images.append(jrf.Image(draw(stored(pixels)), channel_axis=None))
    return images


@given(st.data(), st.sampled_from(TYPES))
def test_how_pixels_are_stored_changes_nothing(data, kind):
    plain, held = [x.astype(kind) for x in VIEWS], [data.draw(stored(x, kind)) for x in VIEWS]
    expected, found = (jrf.register(each, transform="rigid") for each in (plain, held))

    assert TRIAL.apd(found.map_points) < 0.1
    assert_array_equal(found.aligned[1], expected.aligned[1])
    assert_array_equal(found.fused, expected.fused)
    assert_array_equal(jrf.fuse(held), jrf.fuse(plain))
    assert jrf.score(held, held[0]) == jrf.score(plain, plain[0])
    assert_array_equal(*(found.apply(x[1], source=1, interpolation="label") for x in (held, plain)))


@given(st.data(), st.sampled_from(TYPES))
def test_how_tiles_are_stored_changes_nothing(data, kind):
    plain = [VIEWS[0][:, :64].astype(kind), VIEWS[0][:, 30:94].astype(kind)]
    expected = jrf.mosaic(plain, positions=[[0, 0], [1, 28]])

    found = jrf.mosaic([data.draw(stored(tile)) for tile in plain], positions=[[0, 0], [1, 28]])

    assert_allclose(found.positions[1], [0, 30], atol=0.05)
    assert_array_equal(found.image, expected.image)


@given(st.integers(-60, 60), st.sampled_from([0, 1e3, 1e9]))
def test_the_unit_of_the_values_changes_nothing(power, offset):
    images = [(image + offset) * 10.0**power for image in VIEWS]
    try:
        found = jrf.register(images, transform="rigid")
    except jrf.InputError as error:
        assert abs(power) > 14, error  # noqa: PT017
        return
    expected = jrf.register(VIEWS, transform="rigid")
    assert TRIAL.apd(found.map_points) < 0.1
    assert np.nanmean(np.abs(found.fused.pixels - expected.fused.pixels)) < 0.005
    restored = found.aligned[1].pixels / 10.0**power - offset
    assert np.nanmean(np.abs(restored - expected.aligned[1].pixels)) < 0.1


@given(
    st.integers(-12, 12),
    st.sampled_from([0, 1e3, 1e7]),
    st.floats(0, 7),
    st.sampled_from([1, -1, 3]),
)
def test_a_shared_affine_changes_nothing(power, distance, angle, aspect):
    turn = np.array(
        [[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]]
    )
    affine = scaling([10.0**power] * 2) @ scaling([1, 1], distance) @ turn @ scaling([1, aspect])
    result = jrf.register([jrf.Image(x, affine=affine) for x in VIEWS], transform="affine")
    assert TRIAL.apd(result.map_points) < 0.2


@given(
    st.lists(st.sampled_from([0, 1, -1, 1e-200, 1e-9, 1e9, 1e200]), min_size=6, max_size=6),
    st.booleans(),
)
def test_an_extreme_affine_or_start_is_refused_or_judged(entries, as_start):
    matrix = np.reshape([*entries, 0, 0, 1], (3, 3))
    with suppress(jrf.InputError):
        images = [VIEWS[0], VIEWS[1] if as_start else jrf.Image(VIEWS[1], affine=matrix)]
        result = without_warnings(
            jrf.register, images, initial=[None, matrix] if as_start else None
        )
        assert result.verdicts[1].status != "ok" or TRIAL.apd(result.map_points) < 1
        assert result.aligned[1].shape == VIEWS[0].shape


@given(odd_images(), st.sampled_from(TRANSFORMS), st.sampled_from(["default", "zhu2019"]))
def test_noise_is_never_called_aligned(images, transform, method):
    with suppress(jrf.InputError):
        result = without_warnings(jrf.register, images, transform=transform, method=method)
        assert result.verdicts[1].status != "ok"
        assert result.aligned[1].shape == result.fused.shape == images[0].shape


@given(odd_images(), st.sampled_from(RULES))
def test_any_fusion_is_in_range_and_missing_only_where_all_are(images, rule):
    known = np.isfinite(images[0].pixels) | np.isfinite(images[1].pixels)
    with suppress(jrf.InputError):
        fused = jrf.fuse(images, rule=rule)
        assert_array_equal(np.isfinite(fused.pixels), known)
        low, high = 0, 255 if fused.dtype == "u1" else 1
        if rule == "mean":
            values = np.concatenate([x.pixels[np.isfinite(x.pixels)] for x in images]).astype(float)
            slack = 1e-6 * np.abs(values).max()
            low, high = values.min() - slack, values.max() + slack
        assert low <= fused.pixels[known].min() <= fused.pixels[known].max() <= high
        assert np.isfinite(list(jrf.score(images, fused).values())).all()
        assert jrf.source_map(images, fused).pixels.max() <= 1


@given(odd_images(count=1), st.sampled_from(["cubic", "linear", "label"]), st.floats(0.2, 5))
def test_any_image_can_be_resampled(images, interpolation, zoom):
    grid = images[0].grid
    route = jrf.Route(grid, grid, jrf.MatrixMap(scaling([zoom] * len(grid.shape), 0.25)))
    with suppress(jrf.InputError):
        moved = route.apply(images[0], interpolation=interpolation)
        assert moved.dtype == images[0].dtype.newbyteorder("=")
        if np.isfinite(images[0].pixels).all():
            assert not np.isnan(moved.pixels.flat[0])


@given(odd_images(count=3), st.floats(0, 0.9), st.sampled_from(["auto", "nominal", "harris"]))
def test_any_tiles_are_stitched_or_refused(images, overlap, placement):
    tiles = [images[0], images[0].changed(np.flip(images[0].pixels))]
    with suppress(jrf.InputError):
        found = without_warnings(
            jrf.mosaic, tiles, grid=(1, 2), overlap=overlap, placement=placement
        )
        assert np.isfinite(found.positions).all()
        assert np.greater_equal(found.image.shape, tiles[0].shape).all()


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".png", ".nii.gz", ".zarr"])
@given(images=odd_images(shape=(9, 11), count=1))
def test_what_is_written_is_read_back(images, suffix, tmp_path_factory):
    file = tmp_path_factory.mktemp("files") / f"a{suffix}"
    with suppress(jrf.InputError):
        jrf.write(images[0], file)
    if file.exists():
        assert_array_equal(jrf.read(file), images[0])
