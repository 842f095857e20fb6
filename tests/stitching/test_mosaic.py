"""Placement and blending, against the scene that the tiles were cut from."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import jrf
from jrf import kernels
from jrf.experiments import cut_tiles

SIDE = 128


def texture(shape, seed=0, grain=1.2):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), grain)
    return (0.5 + 0.12 * noise / noise.std()).clip(0, 1).astype(np.float32)


SLIDE = texture((520, 520))


def scan(grid=(3, 4), slide=SLIDE, **options):
    return cut_tiles(slide, grid, SIDE, **{"overlap": 0.25, "jitter": 2, **options})


def worst(found, true):
    gaps = found - true
    return np.linalg.norm(gaps - np.median(gaps, 0), axis=1).max()


@given(st.integers(0, 999), st.sampled_from([(1, 9, 7), (1, 6, 37), (4, 5, 16)]))
def test_the_kernel_is_the_normalised_correlation_of_each_overlap(seed, shape):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, *shape)).astype(np.float32)
    first, out = (1 - shape[0], -2, -3), np.empty((2, 2, 4, 6))
    kernels.correlate_shifts(a, b, *first, out)
    for place in np.ndindex(out.shape[1:]):
        moved = ndimage.shift(b, np.add(first, place), order=0, cval=np.nan)
        x, y = a[np.isfinite(moved)], moved[np.isfinite(moved)]
        expected = x @ y / np.sqrt((x @ x) * (y @ y)) if x.size else 0
        assert_allclose(out[(slice(None), *place)], [expected, x.size], atol=1e-3)


@settings(max_examples=8)
@given(st.integers(0, 999), st.sampled_from([(1, 3), (2, 1), (3, 4)]))
def test_tiles_are_placed_to_a_small_part_of_a_pixel(seed, grid):
    tiles, stage, true = scan(grid, seed=seed)
    result = jrf.mosaic(tiles, positions=stage)
    assert worst(result.positions, true) < 0.1
    assert set(result.verdicts) == {"good"}
    assert result.good


@pytest.mark.parametrize("order", ["rows", "columns", "snake-rows", "snake-columns"])
@pytest.mark.parametrize("corner", ["top-left", "top-right", "bottom-left", "bottom-right"])
@pytest.mark.parametrize("told", ["nothing", "overlap", "all"])
def test_every_order_and_corner(order, corner, told):
    tiles, _, true = scan()
    cells = np.arange(12).reshape(3, 4)[:: -1 if "bottom" in corner else 1]
    cells = cells[:, :: -1 if "right" in corner else 1]
    lines = (cells if order.endswith("rows") else cells.T).copy()
    if "snake" in order:
        lines[1::2] = lines[1::2, ::-1]
    known = {
        "nothing": {},
        "overlap": {"overlap": 0.25},
        "all": {"overlap": 0.25, "corner": corner},
    }
    result = jrf.mosaic([tiles[i] for i in lines.ravel()], grid=(3, 4), order=order, **known[told])
    assert worst(result.positions, true[lines.ravel()]) < 0.1


@pytest.mark.parametrize("signs", [(1, -1), (-1, 1), (-1, -1)])
def test_flipped_stage_axes_are_found(signs):
    tiles, stage, true = scan()
    found = jrf.mosaic(tiles, positions=900 + stage * signs * 0.3, pixel_size=0.3).positions
    assert worst(found, true) < 0.1


def test_names_give_the_layout_of_a_scan_with_a_hole():
    tiles, _, true = scan()
    kept = [11, 0, 1, 2, 3, 4, 6, 7, 8, 9, 10]
    for name, pattern in (("a_Row{}_Col{}.tif", None), ("s{}-{}.tif", "s{row}-{col}.")):
        named = [jrf.Image(tiles[i], name=name.format(i // 4 + 1, i % 4 + 1)) for i in kept]
        assert worst(jrf.mosaic(named, pattern=pattern).positions, true[kept]) < 0.1


def test_tiles_of_any_size_off_a_grid():
    boxes = np.array(
        [[0, 0, 150, 140], [37, 105, 120, 170], [118, 11, 160, 150], [133, 128, 99, 99]]
    )
    tiles = [SLIDE[y : y + h, x : x + w] for y, x, h, w in boxes]
    result = jrf.mosaic(tiles, positions=boxes[:, :2] + np.array([[2, 1], [-3, 0], [0, 4], [1, 1]]))
    assert worst(result.positions, boxes[:, :2]) < 0.02
    image = result.image.pixels
    assert np.isnan(image[5, 200])
    assert np.nanmax(np.abs(image - SLIDE[:278, :275])) < 0.01


@pytest.mark.parametrize("blank", [0, 9000])
def test_a_blank_tile_is_unverifiable_and_goes_where_the_stage_says(rng, blank):
    tiles, stage, true = scan(jitter=0.5)
    tiles[5] = rng.poisson(blank, tiles[5].shape).astype(np.uint16)
    result = jrf.mosaic(tiles, positions=stage)
    assert result.verdicts == ("good",) * 5 + ("unverifiable",) + ("good",) * 6
    assert all((s.status == "unverifiable") == (5 in (s.first, s.second)) for s in result.seams)
    assert worst(result.positions, true) < 2
    seen = result.image.pixels[20:70, 20:300]
    assert seen.mean() == pytest.approx(np.mean(tiles[:3]), rel=0.15)


def test_a_periodic_sample_is_not_off_by_a_period():
    cell = texture((40, 40), 1)[:14, :14]
    slide = 0.8 * np.tile(cell, (40, 40))[:520, :520] + 0.2 * SLIDE
    tiles, stage, true = scan((4, 4), slide, jitter=3.5)
    assert worst(jrf.mosaic(tiles, positions=stage).positions, true) < 0.2


def test_a_stage_that_slipped():
    tiles, stage, true = scan()
    stage[6] += [-17, 14]
    assert worst(jrf.mosaic(tiles, positions=stage).positions, true) < 0.1


def test_stacks():
    volume = texture((40, 150, 150))
    true = np.array([[2, 0, 1], [0, 3, 58], [5, 61, 0], [3, 57, 62]])
    tiles = [volume[z : z + 32, y : y + 84, x : x + 84] for z, y, x in true]
    for layout in ({"overlap": 0.3}, {}):
        result = jrf.mosaic(tiles, grid=(2, 2), **layout)
        assert worst(result.positions, true) < 0.05
    assert np.nanmax(np.abs(result.image.pixels - volume[:37, :145, :146])) < 0.02


def test_small_rotations():
    tiles, stage, _ = scan(
        (3, 3), texture((520, 520), grain=2), degrees=1, overlap=0.3, noise=0.002
    )
    result = jrf.mosaic(tiles, positions=stage, rotation=True)
    assert set(result.verdicts) == {"good"}
    assert result.good
    # Both tiles must show the same thing at the same place in the mosaic.
    for seam in result.seams:
        pair = (seam.first, seam.second)
        a, b = (
            ndimage.affine_transform(
                tiles[i] * 1.0, np.linalg.inv(result.matrices[i]), 0, (330, 330)
            )
            for i in pair
        )
        both = ndimage.binary_erosion((a > 0) & (b > 0), iterations=5)
        a, b = (
            x - ndimage.gaussian_filter(x, 1.5)
            for x in (ndimage.gaussian_filter(y, 1) for y in (a, b))
        )
        assert (
            np.corrcoef(*(x[ndimage.binary_erosion(both, iterations=4)] for x in (a, b)))[0, 1]
            > 0.995
        )


def shading_of(result, true, slide=SLIDE):
    image = result.image.grey()
    truth = ndimage.affine_transform(
        slide, [1, 1], np.mean(true - result.positions, 0), image.shape
    )
    ratio = ndimage.uniform_filter(((image - 1000) / truth)[12:-12, 12:-12], 15)
    return ratio.std() / ratio.mean()


def test_gains_and_vignetting_are_removed():
    tiles, stage, true = scan((4, 4))
    assert shading_of(jrf.mosaic(tiles, positions=stage), true) < 0.012
    assert shading_of(jrf.mosaic(tiles, positions=stage, gains=False, flat=False), true) > 0.05


def test_a_smudge_that_no_overlap_sees_is_removed():
    slide = 0.4 + 0.2 * SLIDE
    tiles, stage, true = scan((4, 4), slide, noise=0.005)
    smudge = 1 - 0.3 * np.exp(-np.square(np.indices((SIDE, SIDE)) - 60).sum(0) / 400)
    result = jrf.mosaic([(tile - 1000.0) * smudge + 1000 for tile in tiles], positions=stage)
    assert shading_of(result, true, slide) < 0.02


def test_a_supplied_correction_is_divided_out(rng):
    flat = rng.uniform(0.5, 1.5, (100, 100))
    flat /= flat.mean()
    tiles = [SLIDE[:100, :100] * flat * 2, SLIDE[:100, 70:170] * flat / 2]
    options = {"placement": "nominal", "gains": [2, 0.5], "flat": flat}
    result = jrf.mosaic(tiles, positions=[[0, 0], [0, 70]], **options)
    assert_allclose(result.image, SLIDE[:100, :170], atol=1e-5)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i4", "f8"])
@pytest.mark.parametrize("axis", [0, 2])
def test_type_channels_and_values_are_kept(dtype, axis):
    scene = np.stack([250 * texture((90, 1150), seed) for seed in range(2)], axis).astype(dtype)
    cuts = [scene.take(range(x, x + 600), 2 - axis // 2) for x in (0, 550)]
    tiles = [jrf.Image(cut, channel_axis=axis) for cut in cuts]
    result = jrf.mosaic(tiles, positions=[[0, 0], [0, 550]], placement="nominal", channel=1)
    assert (result.image.dtype.name, result.image.channel_axis) == (scene.dtype.name, axis)
    assert_allclose(result.image, scene, atol=1e-3)


def test_positions_carry_over_to_other_channels_and_planes():
    tiles, stage, _ = scan((2, 2))
    result = jrf.mosaic(tiles, positions=stage, gains=False, flat=False)
    stacks = [np.stack([tile // 2] * 8) for tile in tiles]
    planes = result.apply(stacks, gains=False, flat=False).pixels
    assert_allclose(planes[3], result.image.pixels // 2, atol=2)


def test_threads_do_not_change_a_bit():
    tiles, stage, _ = scan()
    one, three = (jrf.mosaic(tiles, positions=stage, threads=n) for n in (1, 3))
    assert_array_equal(one.positions, three.positions)
    assert_array_equal(one.image, three.image)


@pytest.mark.parametrize("name", ["harris", "sift"])
def test_features_place_tiles(name):
    tiles, stage, true = scan(overlap=0.35)
    assert worst(jrf.mosaic(tiles, positions=stage, placement=name).positions, true) < 0.6


def test_the_selector_ranks_by_truth_and_can_refuse_all():
    tiles, stage, true = scan(jitter=3)
    result = jrf.mosaic(tiles, positions=stage, placement=["nominal", "correlation"])
    assert [(r.name, r.good) for r in result.ranking] == [("correlation", True), ("nominal", False)]
    assert worst(result.positions, true) < 0.1
    with pytest.warns(jrf.AlignmentWarning, match="seams are bad"):
        result = jrf.mosaic(tiles, positions=stage, placement="nominal")
    assert not result.good
    assert "bad" in result.verdicts


def test_others_are_tried_only_after_a_bad_seam():
    tiles, stage, _ = scan(overlap=0.35)
    assert [rank.name for rank in jrf.mosaic(tiles, positions=stage).ranking] == ["correlation"]
    tiles[5][:, 70:] = np.roll(tiles[5][:, 70:], 6, 0)  # torn, so that no position fits
    with pytest.warns(jrf.AlignmentWarning):
        assert len(jrf.mosaic(tiles, positions=stage).ranking) == 4


def test_a_users_placement():
    tiles, stage, true = scan()

    class Oracle:
        def match(self, scan, workers):
            return [[jrf.Match(offset, 1e4 * np.eye(2), 15)] for offset in scan.offsets(true)]

    assert worst(jrf.mosaic(tiles, positions=stage, placement=Oracle()).positions, true) < 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": (2, 3)}, "has 6 tiles, but there are 4"),
        ({"grid": 4}, "numbers of rows"),
        ({}, "no layout"),
        ({"grid": (2, 2), "overlap": 10}, "share of a tile"),
        ({"grid": (2, 2), "overlap": 0}, "do not overlap"),
        (
            {"positions": 500 * np.eye(4, 2).cumsum(1) + [[0], [900], [1800], [2700]]},
            "do not overlap",
        ),
        ({"positions": np.zeros((3, 2))}, r"\(4, 2\)"),
        ({"positions": "nowhere.csv"}, "Cannot read nowhere.csv"),
        ({"grid": (2, 2), "flat": np.ones((9, 9))}, "does not fit"),
        ({"grid": (2, 2), "placement": "magic"}, "no placement 'magic'"),
        ({"grid": (2, 2), "selection": "she", "placement": "sift"}, "cannot choose"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(jrf.InputError, match=message):
        jrf.mosaic(scan((2, 2))[0], **options)


@pytest.mark.parametrize("overlap", [None, 0.2])
def test_tiles_of_different_places_are_refused(overlap):
    tiles = [texture((SIDE, SIDE), seed) for seed in range(6)]
    with pytest.raises(jrf.InputError, match="do not overlap"):
        jrf.mosaic(tiles, grid=(2, 3), overlap=overlap)


@pytest.mark.parametrize("layout", [{"grid": (4, 3)}, {"grid": (3, 4), "order": "snake-rows"}])
def test_a_wrong_layout_is_not_called_good(layout):
    with pytest.warns(jrf.AlignmentWarning, match="seams are bad"):
        assert not jrf.mosaic(scan()[0], **layout).good


def test_thin_stacks_are_placed_by_their_means():
    volume = texture((3, 90, 150))
    tiles = [jrf.Image(volume[..., x : x + 90], channel_axis=None) for x in (0, 60)]
    result = jrf.mosaic(tiles, positions=[[0, 0, 0], [0, 2, 57]])
    assert_allclose(result.positions, [[0, 0, 0], [0, 0, 60]], atol=0.02)
    assert_allclose(result.image, volume, atol=0.01)


def test_the_stage_alone_can_lay_out_tiles_that_do_not_touch():
    tiles = [SLIDE[:20, :20], SLIDE[:20, 30:50]]
    result = jrf.mosaic(tiles, positions=[[0, 0], [0, 30]], placement="nominal")
    assert result.verdicts == ("unverifiable",) * 2
    assert_allclose(result.image.pixels[:, 30:], tiles[1], atol=1e-6)
