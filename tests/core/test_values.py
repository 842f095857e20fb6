"""What values of each kind are taken for, and what resampling then keeps of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import jrf
from jrf.experiments import landscape
from jrf.geometry import scaling


def moved(image, shift=0.4, **options):
    image = image if isinstance(image, jrf.Image) else jrf.Image(image, channel_axis=None)
    move = jrf.MatrixMap(scaling([1] * image.ndim, shift))
    return jrf.Route(image.grid, image.grid, move).apply(image, **options)


def cells(rng, shape, count):
    """Each pixel has the number of the nearest of some points."""
    seeds = np.zeros(shape, int)
    seeds[tuple(rng.integers(0, shape, (count, len(shape))).T)] = np.arange(1, count + 1)
    return seeds[tuple(ndimage.distance_transform_edt(seeds == 0, return_indices=True)[1])]


def lesion(rng):
    volume = np.zeros((60, 200, 200), np.uint8)
    volume[7:12, 150:158, 20:26] = 5
    return volume


LABELS = {
    "cells": lambda rng: cells(rng, (200, 200), 400).astype("u2"),
    "an atlas in floats": lambda rng: 7 * cells(rng, (40, 40, 40), 130).astype("f4"),
    "tissues": lambda rng: np.digitize(landscape((200, 200))[0], [0.3, 0.5, 0.7]).astype("u1"),
    "a lesion": lesion,
    "a mask": lambda rng: np.uint8(255) * (landscape((200, 200))[0] > 0.5),
}


@pytest.mark.parametrize("max_memory", [None, "4MiB"])
@pytest.mark.parametrize("name", LABELS)
def test_labels_are_not_blended(rng, name, max_memory):
    labels = LABELS[name](rng)
    found = moved(labels, max_memory=max_memory)
    assert found.meaning.kind == "labels"
    assert_array_equal(found, labels)


@pytest.mark.parametrize("blur", [0, 1, 6])
@pytest.mark.parametrize("levels", [60, 255, 4000])
def test_whole_numbers_that_are_intensities_are_interpolated(scene, levels, blur):
    pixels = np.uint16(5 + levels * ndimage.gaussian_filter(scene[0], blur))
    assert_array_equal(moved(pixels), moved(pixels, interpolation="cubic"))


def test_a_stated_kind_is_not_second_guessed(rng):
    noise, patches = (
        rng.integers(0, 9, (50, 50), "u1"),
        50 + 9 * cells(rng, (50, 50), 9).astype("u1"),
    )
    assert_array_equal(moved(jrf.Image(noise, meaning=jrf.Meaning("labels"))), noise)
    blended = moved(jrf.Image(patches, meaning=jrf.Meaning("intensity")))
    assert len(np.unique(blended)) > 9


@pytest.mark.parametrize("dtype", ["f4", "i2", "u2"])
@pytest.mark.parametrize("mean", [0.05, 0.5, 5])
def test_counts_stay_positive_and_keep_their_total(rng, mean, dtype):
    counts = np.pad(rng.poisson(mean, (30, 40, 40)), 3).astype(dtype)
    found = np.asarray(moved(counts))
    assert found.min() >= 0
    assert_allclose(found.sum(dtype=float), counts.sum(dtype=float), rtol=0.02)


@pytest.mark.parametrize(("shift", "fill"), [(-1010, -1024), (0, 0), (-200, 0)])
def test_a_ct_is_padded_with_air(rng, shift, fill):
    head = np.pad(np.full((20, 20, 20), 1000), 8) + rng.normal(0, 8, (36, 36, 36))
    found = moved(np.int16(head + shift), 5.3)
    assert set(found.pixels[~found.mask]) == {fill}


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_each_band_has_its_own_missing_pixels(scene, dtype):
    bands = (1000 + 1000 * np.array(scene[:2])).astype(dtype)
    holed = bands.copy()
    holed[1, 50:90, 50:90] = -9999
    image = jrf.Image(holed, channel_axis=0, nodata=-9999)
    found, whole = moved(image).pixels, moved(image.changed(bands)).pixels
    assert_array_equal(found[0], whole[0])
    assert_array_equal(found[1] == -9999, holed[1] == -9999)
    assert found[found != -9999].min() > 800
    assert_array_equal(np.isnan(image.grey()), holed[1] == -9999)


def test_a_masked_array_keeps_each_bands_mask(scene):
    hidden = np.zeros((2, *scene[0].shape), bool)
    hidden[0, 50:90] = True
    bands = np.ma.masked_array(np.uint8(250 * np.array(scene[:2])), hidden)
    assert_array_equal(moved(jrf.Image(bands, channel_axis=0)).mask, ~hidden)


def test_a_pure_colour_is_not_missing_where_black_is():
    pixels = np.uint8([[[255, 0, 0], [0, 0, 0]]] * 2)
    assert np.isnan(jrf.Image(pixels, nodata=0).grey()).tolist() == [[False, True]] * 2


@pytest.mark.parametrize("max_memory", [None, "4MiB"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4"])
def test_the_mean_is_the_weighted_average_in_the_images_units(rng, dtype, max_memory):
    pixels = (rng.uniform(0, 250, (2, 2, 300, 400)) + 1e8 * (dtype == "i4")).astype(dtype)
    images = [jrf.Image(each, channel_axis=0) for each in pixels]
    found = jrf.fuse(images, rule="mean", weights=[3, 1], max_memory=max_memory)
    assert (found.dtype, found.is_lazy) == (dtype, bool(max_memory))
    assert_allclose(found, np.average(pixels, 0, [3, 1]), rtol=0, atol=0.51 - 0.5 * (dtype == "f4"))


def test_the_mean_applies_scales_that_differ():
    def kelvin(value, scale, offset):
        channel = jrf.Channel(unit="K", scale=scale, offset=offset)
        return jrf.Image(np.full((9, 9), value, "u2"), meaning=jrf.Meaning(channels=(channel,)))

    found = jrf.fuse([kelvin(29_000, 0.01, 0), kelvin(100, 0.5, 250)], rule="mean")
    assert found.meaning.channel(0) == jrf.Channel(unit="K")
    assert_allclose(found, 295)


def test_a_meaning_that_does_not_fit_is_refused():
    with pytest.raises(jrf.InputError, match="2 channels"):
        jrf.Image(np.zeros((9, 9)), meaning=jrf.Meaning(channels=[jrf.Channel()] * 2))
