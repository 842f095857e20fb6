import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from jrf.plugins.transforms.bspline import BSpline
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, sparse

import jrf
from jrf import geometry, kernels
from jrf.core.threads import SERIAL
from jrf.experiments import displace, distort, landscape, phantom
from jrf.resampling import places


def random_spline(shape, rng, size, refinements=2):
    spline = BSpline().start(np.eye(len(shape) + 1), shape)
    for _ in range(refinements):
        spline = spline.refined()
    return spline.stepped(rng.normal(0, size, spline.parameters.shape))


def error(result, to_scene, source, target):
    shape = np.array(result.grids[source].shape)
    points = np.random.default_rng(0).uniform(0.2, 0.8, (300, len(shape))) * shape
    found = result.map_points(points, source=source, target=target)
    return np.linalg.norm(to_scene[target](found) - to_scene[source](points), axis=1).mean()


@pytest.fixture(scope="module")
def bent():
    images, to_scene = distort(landscape((256, 300))[:3], size=2.5)
    return jrf.register(images, transform="bspline"), to_scene


@pytest.mark.parametrize("shape", [(90, 130), (40, 50, 33)])
def test_the_field_and_its_jacobian_are_scipys_b_spline(shape):
    rng = np.random.default_rng(0)
    spline, points = random_spline(shape, rng, 0.5), rng.uniform(0, 1, (99, len(shape)))
    points *= np.array(shape) - 1
    knots = tuple((np.arange(n + 4) - 3) * spline.spacing for n in spline.nodes.shape[:-1])
    expected = interpolate.NdBSpline(knots, spline.nodes, 3)(points)

    assert_allclose(spline(points) - points, expected, atol=1e-5)
    assert_allclose(spline.jacobian(points) @ spline.parameters, expected, atol=1e-9)
    assert_allclose(spline.refined()(points) - points, expected, atol=1e-5)


def test_the_penalty_is_the_bending_energy_of_a_bowl():
    spline = BSpline().start(np.eye(3), (401, 401)).refined().refined().refined().refined()
    y, x = (np.indices(spline.nodes.shape[:2]) - 1) * spline.spacing
    bowl = (0.001 * y * y + 0.002 * x * y + 0.3 * x).ravel()

    energy = bowl @ spline.penalty() @ bowl

    area = (len(y) - 1) ** 2 * spline.spacing**2
    assert_allclose(energy, (0.002**2 + 2 * 0.002**2) * area, rtol=0.01)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([(60, 80), (30, 34, 25)]), st.floats(1, 200), st.integers(0, 99))
def test_no_step_folds_the_map_and_every_point_comes_back(shape, size, seed):
    rng = np.random.default_rng(seed)
    spline = random_spline(shape, rng, size)
    for _ in range(5):
        spline = spline.stepped(rng.normal(0, size, spline.parameters.shape))
    points = rng.uniform(-0.2, 1.2, (2000, len(shape))) * shape

    slopes = [spline(points + 0.1 * axis) - spline(points) for axis in np.eye(len(shape))]

    assert np.abs(spline.parameters).max() > 1
    assert np.linalg.det(np.stack(slopes, -1)).min() > 0
    assert_allclose(spline.inverse(spline(points)), points, atol=2e-3)


def test_the_sparse_solve_agrees_with_a_dense_one():
    rng, n_nodes = np.random.default_rng(0), 20
    jacobian = sparse.random_array((32, n_nodes), density=0.3, rng=rng, dtype="f4", format="csr")
    penalty = sparse.eye_array(n_nodes, dtype="f4", format="csr")
    coupling, tensor = (rng.normal(size=(32, n, n)) for n in (6, 3))
    coupling, tensor = coupling @ coupling.mT, tensor @ tensor.mT
    gradient, out = np.zeros((n_nodes, 32), "f4"), np.empty((n_nodes, 32), "f4")
    gradient[:, :18] = rng.normal(size=(n_nodes, 18))
    free = np.float32(np.arange(32) < 18)
    lanes = [
        np.ascontiguousarray(np.moveaxis(each.reshape(2, 16, *each.shape[1:]), 1, -1), "f4")
        for each in (coupling, tensor)
    ]

    matrix = kernels.SparseHessian(jacobian, jacobian.T.tocsr(), penalty, *lanes, free)
    matrix.solve(gradient, np.tile(free, (n_nodes, 1)), 1e-6, 999, out)

    rows = zip(jacobian.toarray(), coupling, tensor, strict=True)
    dense = np.eye(n_nodes * 18) + sum(np.kron(np.outer(j, j), np.kron(c, t)) for j, c, t in rows)
    assert_allclose(
        out[:, :18].ravel(), np.linalg.solve(dense, gradient[:, :18].ravel()), atol=1e-3
    )


@pytest.mark.parametrize(("shape", "size"), [((300, 517), 1), ((40, 9, 270), 1), ((50, 60), 30)])
def test_a_lattice_places_pixels_where_the_map_does(shape, size):
    spline = random_spline(shape, np.random.default_rng(1), size)
    pixels = np.indices(shape, float).reshape(len(shape), -1).T

    found = places.everywhere(spline, shape, SERIAL)

    assert_allclose(found.reshape(len(shape), -1).T, spline(pixels), atol=0.03)


def test_warps_are_undone_across_sensors(bent):
    result, to_scene = bent
    assert [verdict.status for verdict in result.verdicts] == ["ok"] * 3
    assert error(result, to_scene, 0, 1) < 0.15
    assert error(result, to_scene, 2, 1) < 0.3


def test_a_volume_is_unbent():
    images, to_scene = distort(landscape((64, 72, 60))[:2], size=1.2, nodes=4)
    assert error(jrf.register(images, transform="bspline"), to_scene, 0, 1) < 0.3  # from 1.9


def test_a_turned_image_is_found_before_it_is_unbent():
    images, to_scene = distort(landscape((256, 256))[:2], size=1.5)
    images[1], plain = np.rot90(images[1]), to_scene[1]
    to_scene[1] = lambda points: plain(np.c_[points[:, 1], 255 - points[:, 0]])
    assert error(jrf.register(images, transform="bspline"), to_scene, 0, 1) < 0.2


@pytest.mark.parametrize("images", [phantom(), landscape((200, 200))], ids=["phantom", "fields"])
def test_images_that_need_no_field_get_next_to_none(images):
    trial = displace(images, shift=3, degrees=3)
    assert trial.apd(jrf.register(trial.images, transform="bspline").map_points) < 0.15


def test_a_field_does_not_make_a_stranger_match():
    images = [*distort(landscape((160, 160))[:2], size=1)[0], landscape((160, 160), seed=5)[0]]
    with pytest.warns(jrf.AlignmentWarning):
        result = jrf.register(images, transform="bspline")
    assert [verdict.status for verdict in result.verdicts] == ["ok", "ok", "failed"]


def test_a_field_is_saved_loaded_and_applied(bent, tmp_path):
    result, points = bent[0], [[100.0, 120.0], [3.0, 290.0]]
    result.save(tmp_path / "out")

    loaded = jrf.load(tmp_path / "out" / "transforms.json")

    moved = loaded.map_points(points, source=2)
    assert_array_equal(moved, result.map_points(points, source=2))
    assert_allclose(loaded.map_points(moved, source=0, target=2), points, atol=1e-3)
    assert_array_equal(loaded.apply(result.images[1], source=1), result.aligned[1])
    assert (tmp_path / "out" / "report.html").read_text().count("The deformation of") == 2


def test_the_common_frame_of_a_field_has_no_holes(bent):
    result = jrf.register(bent[0].images, transform="bspline", frame="common")
    assert min(result.grid.shape) > 200
    assert np.isfinite(result.aligned).all()


def test_itk_resamples_a_picture_through_the_exported_field(bent, tmp_path):
    result = bent[0]
    result.save(tmp_path, export=True, report=False)
    field = sitk.ReadImage(tmp_path / "transforms" / "1.mha", sitk.sitkVectorFloat64)
    moving = sitk.GetImageFromArray(np.asarray(result.images[1]))

    moved = sitk.Resample(moving, sitk.DisplacementFieldTransform(field), sitk.sitkBSpline)

    inner = np.s_[20:-20, 20:-20]
    assert_allclose(
        sitk.GetArrayFromImage(moved)[inner], result.aligned[1].pixels[inner], atol=0.01
    )


def test_itk_reads_a_volumes_field_in_millimetres(tmp_path):
    shape, rng = (20, 24, 18), np.random.default_rng(0)
    affine = np.array([[0, -2, 0, 30], [1.5, 0, 0, -7], [0, 0, 3, 11], [0, 0, 0, 1.0]])
    grid = jrf.Image(np.zeros(shape), affine=affine, space="RAS").grid
    spline, world = random_spline(shape, rng, 1, 1), jrf.MatrixMap(affine)
    route = jrf.Route(grid, grid, geometry.compose(world.inverse, spline, world))
    (tmp_path / "field.mha").write_bytes(route.to_itk_field())

    field = sitk.ReadImage(tmp_path / "field.mha", sitk.sitkVectorFloat64)

    transform, flip = sitk.DisplacementFieldTransform(field), np.array([-1, -1, 1])
    points = world(rng.integers(0, 18, (20, 3)))
    found = [transform.TransformPoint(point) for point in (points * flip).tolist()]
    assert_allclose(found, route.transform(points) * flip, atol=0.05)
