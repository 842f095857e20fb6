"""The kernels that measure ties, against plain NumPy and SciPy, and the robust fit."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from jrf import Ties, filters, geometry, kernels
from jrf.ties import PATCHES, match_patches, padded

SHAPES = {2: (60, 72), 3: (26, 28, 30)}


def texture(shape, seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.2)
    return (field / field.std()).astype(np.float32)


def matched(fixed, moving, settings):
    ndim = fixed.ndim - 1
    fields = padded(fixed, settings), padded(moving, settings)
    place = np.zeros((1, ndim)), np.ones(ndim), fixed.shape[1:]
    return match_patches(*fields, *place, settings, settings.radius)


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_evidence_is_that_of_a_plain_correlation(ndim):
    settings = replace(PATCHES[ndim], sparsity=0)
    fixed = texture(SHAPES[ndim], 0)
    moving = fixed + 2 * texture(SHAPES[ndim], 1)
    found = matched(fixed[None], moving[None], settings)
    side, radius = settings.side, settings.radius
    for centre, evidence in zip(found.centres, found.evidence, strict=True):
        low = (centre - (side - 1) / 2).astype(int)
        patch = fixed[*(slice(n, n + side) for n in low)]
        area = moving[*(slice(n - radius, n + side + radius) for n in low)]
        windows = np.lib.stride_tricks.sliding_window_view(area, patch.shape)
        surface = np.tensordot(windows, patch, ndim)
        odds = np.exp(settings.sharpness * (surface - surface.mean()) / surface.std())
        for axis in range(ndim):
            odds = ndimage.correlate1d(odds, [0.25, 0.5, 0.25], axis, mode="wrap")
        assert evidence == pytest.approx(odds[(radius,) * ndim] / odds.mean(), rel=0.01)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_a_shift_is_found_to_a_fraction_of_a_sample_in_reversed_contrast(ndim, seed):
    shift, image = np.random.default_rng(seed).uniform(-1.5, 1.5, ndim), texture(SHAPES[ndim], seed)
    fields = filters.directions(image / 6), filters.directions(-ndimage.shift(image, shift) / 6)
    ties = matched(*fields, PATCHES[ndim]).ties
    assert ties.fit({"shift"})[:-1, -1] == pytest.approx(shift, abs=0.15)


def test_mutual_information_finds_a_shift_through_a_folded_intensity_map():
    image = (texture((90, 90), 2) / 5 + 0.5).clip(0, 1)
    folded = np.roll(np.abs(2 * image - 1), (2, -3), (0, 1))
    shares = np.maximum(1 - np.abs(folded - np.linspace(0, 1, 8)[:, None, None]) * 7, 0)
    ties = matched(np.rint(7 * image)[None] + 1, shares, replace(PATCHES[2], side=16)).ties
    assert ties.fit({"shift"})[:2, 2] == pytest.approx([2, -3], abs=0.2)


def test_the_border_favours_no_direction():
    images = np.random.default_rng(0).random((300, 20, 24), np.float32)
    assert np.abs(np.mean(list(map(filters.directions, images)), 0)).max() < 0.1


def test_unrelated_patches_give_even_odds_on_average():
    fields = (filters.directions(texture((500, 500), seed) / 6) for seed in (0, 1))
    assert matched(*fields, PATCHES[2]).evidence.mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_a_corner_is_marked_as_far_as_all_is_flat(seed):
    image = (np.random.default_rng(seed).random((5, 9, 11)) < 0.03).astype(np.float32)[:, ::-1]
    marks = np.zeros_like(image)
    kernels.mark_corner(image, -0.5, 0.5, marks)
    assert np.array_equal(np.isnan(marks), image.cumsum(0).cumsum(1).cumsum(2) == 0)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_a_fit_ignores_a_half_of_outliers(ndim, seed):
    rng, truth = np.random.default_rng(seed), np.eye(ndim + 1)
    truth[:-1] += rng.uniform(-0.3, 0.3, (ndim, ndim + 1)) * [*[1] * ndim, 100]
    points = rng.uniform(0, 300, (200, ndim))
    targets = geometry.apply(truth, points) + rng.normal(0, 0.5, points.shape)
    targets[::2] = rng.uniform(0, 300, (100, ndim))
    found = Ties.between(points, targets, 0.5).fit({"shift", "turn", "zoom", "shear"})
    assert np.abs(geometry.apply(found, points) - geometry.apply(truth, points)).max() < 0.7
