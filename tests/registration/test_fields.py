"""The transform models "diffeomorphic" and "lens", and the vote that moves labels."""

import warnings

import numpy as np
import pytest
import tifffile
from jrf.plugins.transforms import nodes
from jrf.plugins.transforms.diffeomorphic import Field
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import jrf
from jrf import geometry, kernels
from jrf.experiments import landscape


def field_of(shape, rng, size):
    coarse = rng.normal(0, size, (len(shape), *[4] * len(shape)))
    return np.array([ndimage.zoom(x, np.divide(shape, 4), mode="nearest") for x in coarse])


def bent(image, field):
    return ndimage.map_coordinates(image, np.indices(image.shape) + field, mode="reflect")


def by_matrix(images):
    with warnings.catch_warnings(action="ignore", category=jrf.AlignmentWarning):
        return jrf.register(images, transform="affine")


def miss(result, field, source=1):
    """The mean distance from the truth, away from the borders."""
    inner = (slice(10, -10, 3),) * len(field)
    points, shifts = (
        x[:, *inner].reshape(len(x), -1).T for x in (np.indices(field[0].shape), field)
    )
    found = result.map_points(points, source=source, target=0)
    return np.linalg.norm(found - points - shifts, axis=1).mean()


@pytest.mark.parametrize(("shape", "size"), [((200, 220), 4), ((48, 52, 56), 1.5)])
@pytest.mark.parametrize("contrast", [lambda x: x, lambda x: np.abs(x - np.median(x))])
def test_it_follows_a_field_across_contrasts(rng, shape, size, contrast):
    scene, field = landscape(shape)[0], field_of(shape, rng, size)
    images = [scene, bent(contrast(scene), field)]
    result = jrf.register(images, transform="diffeomorphic")
    assert miss(result, field) < 0.3 * miss(by_matrix(images), field)
    assert result.route(1).jacobian_determinant().pixels.min() > 0
    points = rng.uniform(5, 40, (99, len(shape)))
    back = result.map_points(result.map_points(points, source=0, target=1), source=1, target=0)
    assert_allclose(back, points, atol=0.01)


def test_a_cohorts_template_favours_no_image(rng):
    scene = landscape((160, 160))[0]
    fields = [field_of(scene.shape, rng, 2) for _ in range(6)]
    images = [bent(scene, sign * field) for field in fields for sign in (1, -1)]
    result = jrf.register(images, transform="diffeomorphic")
    assert {verdict.status for verdict in result.verdicts} == {"ok"}

    def gap(image):  # but for the reference's pose
        aligned = by_matrix([scene, image]).aligned[1]
        return np.nanstd((aligned - scene)[15:-15, 15:-15])

    assert gap(result.template()) < 0.5 * gap(images[0])


def test_a_field_that_the_ties_reject_is_dropped(monkeypatch, rng):
    def wild(readers, frame, smoothness, workers):
        return [field_of(frame, rng, 5).astype("f4") for _ in readers], 1.0

    monkeypatch.setattr("jrf.plugins.transforms.diffeomorphic.fit_fields", wild)
    scene = landscape((128, 128))[0]
    result = jrf.register([scene, scene], transform="diffeomorphic")
    assert miss(result, np.zeros((2, 128, 128))) < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_images_are_not_ok(seed):
    images = [landscape((160, 160), seed=10 * seed + n)[0] for n in range(2)]
    with pytest.warns(jrf.AlignmentWarning):
        assert jrf.register(images, transform="diffeomorphic").verdicts[1].status != "ok"


@pytest.mark.parametrize("shape", [(30, 34), (12, 14, 13)])
def test_a_folded_field_is_unfolded(rng, shape):
    field = nodes.unfolded(rng.normal(0, 0.8, (len(shape), *shape)).astype("f4"))
    smooth, points = Field(np.eye(len(shape) + 1), field, 1), rng.uniform(0, 12, (2000, len(shape)))
    slopes = [smooth(points + x) - smooth(points - x) for x in 0.01 * np.eye(len(shape))]
    assert np.linalg.det(np.stack(slopes, -1)).min() > 0


def test_the_pull_is_the_gradient_times_the_residual(rng):
    (image, other), terms = rng.random((2, 5, 6, 20), "f4"), rng.random((3, 5, 6, 20), "f4")
    out, slopes = np.empty((4, 5, 6, 20), "f4"), np.array(np.gradient(image))
    kernels.pull_along_slopes(image, other, terms, out)
    expected = [*(slopes * (terms[0] * other + terms[1] * image + terms[2])), (slopes**2).sum(0)]
    assert_allclose(out[:, 1:-1, 1:-1, 1:-1], np.array(expected)[:, 1:-1, 1:-1, 1:-1], atol=1e-6)


def test_a_field_is_saved_and_exported(here, command, rng, sitk):
    scene = landscape((128, 140))[0]
    moving = bent(scene, field_of(scene.shape, rng, 3))
    tifffile.imwrite("a.tif", scene), tifffile.imwrite("b.tif", moving)
    command("register a.tif b.tif -o out --transform diffeomorphic --smoothness 6 --export")
    result = jrf.register([scene, moving], transform="diffeomorphic", smoothness=6, threads=1)
    assert_array_equal(jrf.load("out").apply(moving, source=1), result.aligned[1])
    field, inner = (
        sitk.ReadImage("out/transforms/1.mha", sitk.sitkVectorFloat64),
        np.s_[12:-12, 12:-12],
    )
    volumes = sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(field))
    assert_allclose(
        tifffile.imread("out/transforms/1-jacobian.tif")[inner], volumes[inner], atol=0.01
    )
    way = sitk.DisplacementFieldTransform(field)
    moved = sitk.GetArrayFromImage(
        sitk.Resample(sitk.GetImageFromArray(moving), way, sitk.sitkBSpline)
    )
    assert_allclose(moved[inner], result.aligned[1].pixels[inner], atol=0.01)
    assert "dense field" in command("register a.tif b.tif -o other --smoothness 6", 2)


@pytest.mark.parametrize(("shape", "dtype"), [((30, 40), "u1"), ((12, 14, 16), "i8")])
def test_the_label_with_most_linear_weight_wins(rng, shape, dtype):
    labels, shift = (rng.integers(0, 3, shape) * 50).astype(dtype), [0.37, 0.21, 0.44][: len(shape)]
    image = jrf.Image(labels, channel_axis=None)
    route = jrf.Route(
        image.grid, image.grid, jrf.MatrixMap(geometry.scaling(np.ones(len(shape)), shift))
    )
    shares = [ndimage.shift(1.0 * (labels == x), np.negative(shift), order=1) for x in (0, 50, 100)]
    clear = np.diff(np.sort(shares, 0)[1:], axis=0)[0] > 0.01
    found = route.apply(image, interpolation="label").pixels
    assert_array_equal(found[clear], 50 * np.argmax(shares, 0)[clear])


def barrel(shape, corner):
    places = np.indices(shape) - (centre := (np.reshape(shape, (2, 1, 1)) - 1) / 2)
    return places * (places**2).sum(0) * corner / np.linalg.norm(centre) ** 3 + 2


def test_a_lens_holds_over_water_and_in_a_rig(here):
    field, groups = barrel((200, 260), 6), {}
    for seed in range(2):
        scene = landscape(field[0].shape, seed=seed)[0]
        scene[:45] = 0.1
        groups[str(seed)] = [f"{seed}a.tif", f"{seed}b.tif"]
        for name, image in zip(groups[str(seed)], (scene, bent(scene, field)), strict=True):
            tifffile.imwrite(name, image)
    assert miss(jrf.register(groups["0"], transform="lens"), field) < 0.05
    outcomes = jrf.batch(groups, "out", transform="lens", rig=2, workers=1)
    assert [each.status for each in outcomes] == ["ok", "ok"]
    assert miss(jrf.load("out/groups/1"), field) < 0.05
