import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import jrf
from jrf.errors import without_warnings
from jrf.experiments import displace, landscape, phantom
from jrf.geometry import lattice, scaling


def statuses(result):
    return [verdict.status for verdict in result.verdicts]


@settings(max_examples=6)
@given(seed=st.integers(0, 999))
@pytest.mark.parametrize(
    ("transform", "motion"),
    [
        ("translation", {"degrees": 0}),
        ("rigid", {}),
        ("similarity", {}),
        ("affine", {"degrees": 5, "scale": 0.05, "shear": 0.15}),
    ],
)
def test_known_displacements_are_recovered(scene, transform, motion, seed):
    trial = displace(scene, seed=seed, **motion)
    result = jrf.register(trial.images, transform=transform, seed=seed)
    assert trial.apd(result.map_points) < 0.08
    assert statuses(result) == ["ok"] * 4


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("mixture", ["student-t", "gaussian"])
def test_the_phantom_is_aligned_by_its_ellipses(seed, mixture):
    trial = displace(phantom(), crop=False, seed=seed)
    result = jrf.register(trial.images, transform="rigid", mixture=mixture)
    assert trial.apd(result.map_points) < 0.03


@pytest.mark.parametrize("transform", ["rigid", "affine"])
def test_volumes_use_the_same_engine(transform):
    trial = displace(landscape((64, 72, 80))[:3], shift=3, degrees=5)
    result = jrf.register(trial.images, transform=transform)
    assert trial.apd(result.map_points) < 0.08
    assert result.fused.shape == result.aligned[1].shape == trial.images[0].shape


def test_the_search_finds_any_rotation(scene):
    trial = displace(scene[:3], shift=10, degrees=180, seed=3)
    assert trial.apd(jrf.register(trial.images, transform="rigid").map_points) < 0.15


def test_each_image_has_its_own_grid(trial):
    first, second = trial.images[:2]
    coarse = ndimage.gaussian_filter(second, (0.5, 1))[::-1, ::2][5:].T
    to_second = np.array([[0, -1, len(second) - 6], [2, 0, 0], [0, 0, 1.0]])
    world = scaling([30, 30], [5e5, 5e6])
    images = [jrf.Image(first, affine=world), jrf.Image(coarse, affine=world @ to_second)]
    result = jrf.register(images, transform="rigid")
    points = lattice(first.shape)
    truth = jrf.MatrixMap(np.linalg.solve(trial.to_scene[1], trial.to_scene[0]))(points)
    found = jrf.MatrixMap(to_second)(result.map_points(points, source=0, target=1))
    assert np.abs(found - truth).max() < 0.15
    assert_allclose(result.transforms[1](jrf.MatrixMap(world)(points)), jrf.MatrixMap(world)(found))
    assert_array_equal(result.aligned[1].affine, world)


def test_channels_move_together_and_can_be_chosen(trial, rng):
    junk = rng.random(trial.images[1].shape, np.float32)
    bands = jrf.Image(np.stack([50 * junk, trial.images[1]]), channel_axis=0)
    result = jrf.register([trial.images[0], bands, *trial.images[2:]], channel=1)
    assert trial.apd(result.map_points) < 0.08
    assert_array_equal(result.aligned[1].pixels[0], result.apply(50 * junk, source=1))


@pytest.mark.parametrize("trap", ["hot pixels", "holes", "pinholes", "units", "types"])
def test_awkward_values_do_not_matter(trial, rng, trap):
    images = [image.copy() for image in trial.images]
    spots = rng.random(images[0].shape)
    for index, image in enumerate(images):
        if trap == "hot pixels":
            image[spots < 0.002] = 500
        elif trap == "holes":
            image[:, : 20 * index] = [np.nan, np.inf][index % 2]
        elif trap == "pinholes":
            image[rng.random(image.shape) < 0.05] = np.nan
        elif trap == "units":
            images[index] = image.astype(float) * [1e-20, 1, -4e3, 1e25][index] + 1e9 * (index == 1)
        else:
            images[index] = np.asfortranarray(
                (120 * image).astype([">u2", "i1", "f2", "i8"][index])
            )
            images[index].flags.writeable = False
    assert trial.apd(jrf.register(images, transform="rigid").map_points) < 0.08


@pytest.mark.parametrize("kind", ["another scene", "noise", "blank"])
def test_a_stranger_fails_and_leaves_the_rest_alone(trial, rng, kind):
    shape = trial.images[0].shape
    unmatched = {
        "another scene": landscape(shape, seed=5)[0],
        "noise": rng.random(shape),
        "blank": np.ones(shape),
    }[kind]
    with pytest.warns(jrf.AlignmentWarning, match=r"images\[4\]: failed"):
        result = jrf.register([*trial.images, unmatched], transform="rigid")
    assert statuses(result) == ["ok"] * 4 + ["failed"]
    assert trial.apd(result.map_points) < 0.08
    without = jrf.register(trial.images, transform="rigid").fused
    assert np.abs(result.fused.pixels - without.pixels).mean() < 0.01


def test_the_reason_says_when_the_reference_is_the_stranger(trial, rng):
    with pytest.warns(jrf.AlignmentWarning, match="reference matches no other"):
        result = jrf.register(
            [rng.random(trial.images[0].shape), *trial.images[:2]], transform="rigid"
        )
    assert statuses(result) == ["ok", "failed", "failed"]


def test_the_rotation_of_a_plain_disc_is_doubted():
    radius = np.hypot(*(np.indices((200, 200)) - 99.5))
    disc = 1 / (1 + np.exp(radius - 70))
    with pytest.warns(jrf.AlignmentWarning, match="doubtful"):
        jrf.register(displace([disc, 1 - disc], crop=False).images, transform="rigid")


@pytest.mark.parametrize(
    ("expected", "motion"),
    [
        ("translation", {"degrees": 0}),
        ("rigid", {}),
        ("affine", {"degrees": 5, "scale": 0.05, "shear": 0.1}),
    ],
)
def test_auto_takes_the_simplest_model_that_fits(scene, expected, motion):
    trial = displace(scene[:3], **motion)
    result = jrf.register(trial.images)
    assert (result.settings.transform, trial.apd(result.map_points) < 0.08) == (expected, True)


def test_auto_follows_perspective(scene):
    tilt = jrf.MatrixMap(np.array([[1, 0.01, 2], [0, 1, -3], [2e-4, 1e-4, 1]]))
    where = tilt(np.indices(scene[0].shape).reshape(2, -1).T)
    tilted = ndimage.map_coordinates(scene[1], where.T, mode="nearest").reshape(scene[0].shape)
    result, points = jrf.register([scene[0], tilted]), lattice(scene[0].shape)
    assert result.settings.transform == "homography"
    assert_allclose(result.map_points(points, source=1, target=0), tilt(points), atol=0.2)
    assert np.abs(result.aligned[1].pixels - scene[1])[20:190, 20:240].mean() < 0.005


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("transform", ["translation", "rigid"])
def test_a_model_that_is_too_simple_is_doubted_with_its_error(scene, transform, seed):
    trial = displace(scene[:2], degrees=3, scale=0.04, shear=0.08, seed=seed)
    with pytest.warns(jrf.AlignmentWarning, match="Try a wider"):
        result = jrf.register(trial.images, transform=transform)
    assert result.verdicts[1].error == pytest.approx(trial.errors(result.map_points)[0, 1], rel=0.5)


@pytest.mark.parametrize(("zoom", "angle", "shift"), [(0.6, 0.2, 0), (0.7, 2.5, 0), (1, 0.1, 80)])
def test_the_search_finds_what_lies_far_from_its_start(scene, zoom, angle, shift):
    turn = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    truth = np.eye(3)
    truth[:2] = np.c_[turn, [80, 80 + shift] - turn @ [80, 80]]
    other = ndimage.affine_transform(scene[1][40:, 20:], truth, output_shape=(160, 160))
    result = jrf.register([scene[0][40:200, 20:180], other])
    assert_allclose(result.transforms[1].inverse.matrix, truth, atol=0.3)


def test_one_view_at_two_resolutions_needs_no_geometry(trial):
    fine = ndimage.zoom(trial.images[0], 5, order=1, grid_mode=True, mode="nearest")
    result, points = jrf.register([fine, trial.images[2]]), lattice(trial.images[0].shape)
    truth = jrf.MatrixMap(np.linalg.solve(trial.to_scene[2], trial.to_scene[0]))(points)
    assert_allclose(result.map_points(5 * points + 2, source=0, target=1), truth, atol=0.2)


def test_scans_whose_headers_are_far_apart_are_matched_rigidly():
    trial = displace(landscape((50, 56, 60))[:2], shift=3, degrees=5)
    affines = scaling([2, 2, 2]), scaling([2, 2, 2], [900, -400, 0])
    result = jrf.register(
        [jrf.Image(x, affine=a) for x, a in zip(trial.images, affines, strict=True)]
    )
    assert (result.settings.transform, trial.apd(result.map_points) < 0.15) == ("rigid", True)


def test_a_shared_aperture_does_not_capture_the_alignment(scene):
    trial = displace([0.4 + 0.1 * image for image in scene[:2]], shift=6, degrees=0, seed=1)
    shape = np.array(trial.images[0].shape)
    inside = np.hypot(*(np.indices(shape) - shape[:, None, None] / 2)) < 0.48 * shape.min()
    result = jrf.register([image * inside for image in trial.images], transform="rigid")
    assert trial.apd(result.map_points) < 0.3


def test_a_very_blurred_image_is_placed_by_its_intensities():
    sharp = phantom()[0]
    trial = displace([sharp, ndimage.gaussian_filter(sharp, 14)], shift=5, degrees=0, crop=False)
    with warnings.catch_warnings(action="ignore"):
        result = jrf.register(trial.images, transform="translation")
    assert result.verdicts[1].status != "failed"
    assert trial.apd(result.map_points) < 2


@pytest.mark.parametrize("n_points", [3, 6])
def test_initial_points_reach_a_mirrored_image(trial, rng, n_points):
    truth = scaling([1, -1], [0, 200]) @ np.linalg.solve(trial.to_scene[1], trial.to_scene[0])
    points = lattice(trial.images[0].shape)[[0, 4, 22, 12, 9, 15][:n_points]]
    clicked = jrf.MatrixMap(truth)(points) + rng.normal(0, 2, points.shape)
    images = [trial.images[0], trial.images[1][:, 200::-1]]
    result = jrf.register(images, transform="affine", initial=[points, clicked])
    assert_allclose(result.transforms[1].matrix, truth, atol=0.15)


def test_order_and_reference_do_not_change_the_estimate(trial):
    points = lattice(trial.images[0].shape)
    one = jrf.register(trial.images).map_points(points, source=0, target=2)
    other = jrf.register(trial.images[::-1], reference=2).map_points(points, source=3, target=1)
    assert np.abs(one - other).mean() < 0.03


def test_outputs_lie_on_the_reference_and_inputs_are_untouched(trial, scene):
    before = [image.copy() for image in trial.images]
    result = jrf.register(trial.images, reference=1)
    expected = ndimage.affine_transform(scene[0], trial.to_scene[1], output_shape=before[1].shape)
    assert np.nanmean(np.abs(result.aligned[0].pixels - expected)) < 0.005
    assert np.isfinite(result.fused).all()
    assert_array_equal(result.aligned[1], before[1])
    assert_array_equal(trial.images, before)


def test_masks_hide_what_would_mislead(trial, rng):
    keep = np.indices(trial.images[0].shape)[1] < 100
    decoy = ndimage.gaussian_filter(rng.random(keep.shape), 1.5) * 4 - 1.5
    covered = [np.where(keep, image, decoy) for image in trial.images]
    result = jrf.register(covered, transform="rigid", masks=[keep] * 4)
    assert trial.apd(result.map_points) < 0.2
    assert np.isfinite(result.aligned[1].pixels[50:-50, 150:-50]).all()


def test_initial_matrices_reach_what_no_search_does(trial):
    mirror = scaling([1, -1], [0, trial.images[1].shape[1] - 1])
    images = [trial.images[0], trial.images[1][:, ::-1]]
    result = jrf.register(images, transform="rigid", initial=[None, mirror])
    truth = mirror @ np.linalg.solve(trial.to_scene[1], trial.to_scene[0])
    assert_allclose(result.transforms[1].matrix, truth, atol=0.1)


def test_the_model_and_progress_are_reported(trial):
    seen = []
    method = jrf.Method(n_components=3)
    model = jrf.register(trial.images, method=method, progress=lambda _, d: seen.append(d)).model
    assert model.joint.means.shape == (3, 4)
    assert model.joint.weights.sum() == pytest.approx(1)
    assert model.log_likelihood[-1] > model.log_likelihood[0]
    assert (seen[0], seen[-1], seen) == (0, 1, sorted(seen))


@pytest.mark.filterwarnings("ignore::jrf.AlignmentWarning")
@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(16, 70), st.integers(16, 300)), min_size=2, max_size=3),
    st.sampled_from(["noise", "blank", "one dot", "mostly missing"]),
)
def test_hopeless_images_get_a_verdict_and_no_crash(shapes, kind):
    rng = np.random.default_rng(shapes[0])
    images = [rng.random(shape) if kind != "blank" else np.zeros(shape) for shape in shapes]
    for image in images:
        if kind == "one dot":
            image[...] = image == image.max()
        elif kind == "mostly missing":
            image[image < np.quantile(image, 0.98)] = np.nan
    result = jrf.register(images, transform="similarity")
    assert "ok" not in statuses(result)[1:]
    assert np.isfinite([transform.matrix for transform in result.transforms]).all()
    assert result.fused.shape == result.aligned[1].shape == shapes[0]


def test_the_common_area_and_the_union(trial):
    common, union = (
        jrf.register(trial.images, transform="rigid", frame=f) for f in ("common", "union")
    )
    assert np.isfinite(common.aligned).all()
    assert np.prod(common.fused.shape) > 0.85 * np.isfinite(union.aligned).all(0).sum()
    kept = np.isfinite(union.aligned).sum((1, 2))
    assert_allclose(kept, trial.images[0].size, rtol=0.005)
    assert_array_equal(
        union.aligned[0].pixels[np.isfinite(union.aligned[0])], trial.images[0].ravel()
    )
    corner = union.map_points([0, 0], source=0).round().astype(int)
    assert union.aligned[0].pixels[tuple(corner)] == trial.images[0][0, 0]


def test_a_coarser_image_is_compared_at_the_finer_ones_spacing(rng):
    """The two share their fine detail in place, and their broad shading 3 px apart."""
    fine, broad = (ndimage.gaussian_filter(rng.normal(size=(300, 300)), s) for s in (1.2, 4))
    first, second = fine + 4 * broad, fine + 4 * np.roll(broad, 3, 1)
    halved = second.reshape(150, 2, 150, 2).mean((1, 3))
    coarse = jrf.Image(halved, affine=[[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]])
    shifts = [
        without_warnings(jrf.register, [first, x], transform="translation").transforms[1]([0, 0])[1]
        for x in (second, coarse)
    ]
    assert shifts[1] < 2 * shifts[0]
