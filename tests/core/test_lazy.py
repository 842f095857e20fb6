"""Jobs by chunk give what those in memory do."""

from dataclasses import replace

import dask.array
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import jrf
from jrf.core.memory import Budget
from jrf.experiments import Trial, corrupt, cut_tiles, displace, distort, landscape

SMALL = "4MiB"


@pytest.fixture(scope="module")
def views():
    return displace(landscape((900, 1100))[:3], shift=25, degrees=4).images


@pytest.fixture(scope="module")
def result(views):
    return jrf.register(views)


def counting(array, reads):
    def read(index):
        reads.append(array[index].size)
        return array[index]

    return jrf.LazyArray(array.shape, array.dtype, read, (64,) * array.ndim)


@given(basic_indices((7, 9, 4), allow_newaxis=False))
def test_a_lazy_array_is_indexed_like_numpy(index):
    array = np.arange(7 * 9 * 4).reshape(7, 9, 4)
    assert_array_equal(counting(array, [])[index], array[index], strict=True)


@given(
    st.sampled_from([("2GiB", 2**31), ("1.5 GB", 15 * 10**8), ("512m", 512 * 10**6), (2**23,) * 2])
)
def test_memory_is_read_in_either_kind_of_unit(case):
    assert Budget.of(case[0]).limit == case[1]


@pytest.mark.parametrize("text", ["much", "-1G", "12", 0, "1e9", "2 giga"])
def test_other_memory_is_refused(text):
    with pytest.raises(jrf.InputError, match="max_memory"):
        jrf.fuse(np.zeros((2, 9, 9)), max_memory=text)


@pytest.mark.parametrize("wrap", [dask.array.from_array, zarr.array])
def test_small_dask_and_zarr_arrays_are_simply_loaded(wrap, trial):
    found = jrf.register([wrap(image, chunks=(50, 70)) for image in trial.images])
    assert_array_equal(found.fused.pixels, jrf.register(trial.images).fused.pixels)


@pytest.mark.parametrize("shape", [(3000, 3100), (200, 210, 220)])
def test_registration_reads_a_stored_level_and_a_few_patches(shape):
    """Only the fine levels show the texture, so they must have been used."""
    ndim, rng, reads = len(shape), np.random.default_rng(0), []
    coarse = landscape(tuple(n // 10 + 2 for n in shape))[0]
    scene = ndimage.zoom(coarse, 10, order=1) + ndimage.gaussian_filter(
        rng.random(tuple(n + 20 for n in shape), "f4"), 1
    )
    corners, images = [(0,) * ndim, (7, 3, 5)[:ndim]], []
    for corner, sign in zip(corners, (1, -1), strict=True):
        image = sign * scene[tuple(slice(c, c + n) for c, n in zip(corner, shape, strict=True))]
        level = image.reshape(np.c_[np.array(shape) // 2, [2] * ndim].ravel()).mean(
            tuple(range(1, 2 * ndim, 2))
        )
        images.append(replace(counting(image, reads), levels=[jrf.LazyArray.over(level)]))

    found = jrf.register(images, transform="rigid", max_memory="64MB")

    truth = Trial(images, [jrf.geometry.scaling([1] * ndim, corner) for corner in corners])
    assert truth.apd(found.map_points) < 0.02
    assert found.verdicts[1].status == "ok"
    assert sum(reads) < 0.4 * 2 * np.prod(shape)
    assert found.aligned[1].is_lazy


def test_a_lazy_image_takes_a_mask_and_a_field():
    small, to_scene = distort(landscape((300, 300))[:2], size=1, nodes=4)
    images = [ndimage.zoom(each, 10, order=1, grid_mode=True, mode="nearest") for each in small]
    mask = np.ones(images[1].shape, bool)
    images[1][:500], mask[:500] = images[0][:500], False

    found = jrf.register(images, transform="bspline", masks=[None, mask], max_memory="64MB")

    points = np.random.default_rng(0).uniform(80, 250, (99, 2))
    moved = (found.map_points(10 * points + 4.5, source=0, target=1) - 4.5) / 10
    error = np.abs(to_scene[1](moved) - to_scene[0](points)).mean()
    assert error < 0.15
    assert 10 * error < 3 * found.verdicts[1].error  # it is enlarged 10 times


@pytest.mark.parametrize("interpolation", ["cubic", "linear", "label"])
@pytest.mark.parametrize("kind", ["float", "masked", "rgb", "nodata"])
def test_resampling_by_chunk_is_that_in_memory(result, views, kind, interpolation):
    whole, hole = (255 * views[1].clip(0, 1)).astype(np.uint8), np.zeros(views[1].shape, bool)
    hole[480:540, 300:700] = True
    image = {
        "float": jrf.Image(np.where(hole, np.nan, 255 * views[1])),
        "masked": jrf.Image(whole, mask=~hole),
        "rgb": jrf.Image(np.dstack([whole, whole // 2, ~whole])),
        "nodata": jrf.Image(np.where(hole, 9999, whole.astype("i2")), nodata=9999),
    }[kind]
    route = result.route(1)

    expected = route.apply(image, interpolation=interpolation)
    found = route.apply(image, interpolation=interpolation, max_memory=SMALL)

    assert found.is_lazy
    assert found.chunk_shape < found.shape
    found = found.loaded()
    # A coordinate that is rounded differently may move a pixel across a border.
    differ = ~np.isclose(found.pixels, expected.pixels, 0, 0.02 if kind == "float" else 1, True)
    assert differ.mean() < 1e-4
    assert (np.isnan(found.grey()) != np.isnan(expected.grey())).mean() < 1e-5
    assert (found.dtype, found.nodata, found.rgb) == (image.dtype, image.nodata, image.rgb)


def gap(first, second):
    return np.abs(np.subtract(first, second, dtype=float)) * (1 if first.dtype == "u1" else 255)


@pytest.mark.parametrize("rule", ["default", "laplacian", "mean"])
def test_registered_fusion_by_chunk_is_that_in_memory(result, rule):
    found = replace(result, max_memory="16MB").fuse(rule=rule)
    assert found.chunk_shape < found.shape
    apart = gap(found, result.fuse(rule=rule))
    assert apart.mean() < 0.1
    assert np.quantile(apart, 0.999) < 2


@pytest.mark.parametrize("case", ["colour", "noise", "target", "volume"])
def test_fusion_by_chunk_has_the_whole_scenes_statistics(case):
    sources = landscape((130, 140, 150) if case == "volume" else (700, 900))[:3:2]
    if case == "colour":
        sources = [
            (255 * x).astype("u1") for x in (np.dstack(landscape((700, 900))[:3]), sources[1])
        ]
    if case == "noise":
        sources = [corrupt(x, 0.01, seed=i) for i, x in enumerate(sources)]
    if case == "target":
        sources[1] = np.full_like(sources[0], 0.3)
        sources[1][250:262, 380:390] = 0.45
        sources = [(255 * x).astype("u1") for x in sources]

    found = jrf.fuse(sources, max_memory="40MB" if case == "volume" else "16MB")

    assert found.chunk_shape < found.shape
    apart = gap(found, jrf.fuse(sources))
    if case == "noise":  # whose level comes from a sample, though the same one for any chunks
        assert apart.mean() < 1
        apart = gap(found, jrf.fuse(sources, max_memory="24MB"))
    assert apart.mean() < 0.3
    assert apart.max() < 5


def test_a_rule_that_needs_everything_at_once_says_how_much():
    class Brightest:
        def fuse(self, sources, workers):
            return np.fmax.reduce(sources)

    with pytest.raises(jrf.InputError, match="Fusing these 2 images needs about 153MiB"):
        jrf.fuse(np.zeros((2, 2000, 2000), "u1"), rule=Brightest(), max_memory=SMALL)


def test_a_lazy_result_is_a_dask_array_in_one_call(result):
    pixels = result.route(1).apply(result.images[1], max_memory=SMALL).pixels
    total = dask.array.nansum(dask.array.from_array(pixels, chunks=pixels.chunks)).compute()
    assert_allclose(total, np.nansum(result.aligned[1].pixels), rtol=1e-5)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_mosaic_by_chunk_has_the_same_bits(tmp_path, suffix):
    tiles, stage, _ = cut_tiles(landscape((1200, 1500))[0], (4, 5), 320)
    files = [tmp_path / f"{index}{suffix}" for index in range(len(tiles))]
    for tile, file in zip(tiles, files, strict=True):
        jrf.write(jrf.Image(tile), file)

    found = jrf.mosaic(files, positions=stage, max_memory=SMALL)
    found.save(tmp_path / "out")

    expected = jrf.mosaic(tiles, positions=stage)
    assert found.image.is_lazy
    assert_array_equal(found.positions, expected.positions)
    assert_array_equal(jrf.read(tmp_path / "out" / "mosaic.tif"), expected.image)
    assert_array_equal(found.image.usable, expected.image.usable)
