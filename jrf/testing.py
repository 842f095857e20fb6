"""Checks that a component keeps the plugin contract. Call them from a plugin's own tests.

Each takes a name or an object, and raises `AssertionError` with the promise that is broken.

>>> check_family("student-t")
"""

import json
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jrf
from jrf import geometry, hookspecs, registry
from jrf.core.arrays import Array, Floats, Pixels, Shape
from jrf.core.threads import SERIAL, Workers
from jrf.experiments import landscape
from jrf.io import sidecars
from jrf.registration.data.group import Group
from jrf.registration.data.models import model_of, ndims_of
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.data.windows import Windows
from jrf.registration.matching.pair import ImagePair, View
from jrf.registration.optimize.newton import accumulate
from jrf.registration.optimize.refine import refine
from jrf.registration.settings import Context
from jrf.stitching.peaks import peaks

__all__ = [
    "check_cost_term",
    "check_family",
    "check_file_format",
    "check_fusion_rule",
    "check_matcher",
    "check_metric",
    "check_placement",
    "check_plugin",
    "check_transform_model",
]

SHAPES = {2: (96, 120), 3: (36, 40, 44)}


def check_plugin(owner: str) -> None:
    """Check every component of an installed plugin.

    Parameters
    ----------
    owner : str
        The name of the plugin's entry point.

    Raises
    ------
    AssertionError
        If the plugin failed to load or has no component, or with the promise that one breaks. A
        note names that component.

    Examples
    --------
    >>> check_plugin("not-installed")
    Traceback (most recent call last):
        ...
    AssertionError: No installed plugin 'not-installed' has any component.
    """
    failures = registry.installed().failures
    _require(owner not in failures, f"It failed to load. {failures.get(owner)}")
    offers = [offer for offer in registry.offers() if offer.owner == owner]
    _require(offers, f"No installed plugin {owner!r} has any component.")
    checks: dict[str, Callable[[str], None]] = {
        "mixture family": check_family,
        "cost term": check_cost_term,
        "transform model": check_transform_model,
        "matcher": check_matcher,
        "fusion rule": check_fusion_rule,
        "metric": check_metric,
        "placement": check_placement,
        "file format": check_file_format,
    }
    for offer in offers:
        try:
            checks[offer.kind](f"{owner}:{offer.name}")
        except Exception as error:
            error.add_note(f"In the {offer.kind} {offer.name!r}.")
            raise


def check_family(family: str | jrf.Family) -> None:
    """Check a mixture family.

    The density must integrate to 1, and the weight must be -2 times the derivative of its log.
    Learning must not lower the likelihood.

    Parameters
    ----------
    family : str or Family
        A name, or the component itself.

    Raises
    ------
    AssertionError
        With the promise that is broken.

    Examples
    --------
    >>> check_family("gaussian")
    """
    own = registry.get(hookspecs.jrf_mixture_families, family)
    dof = np.asarray(own.start(2), float)
    _require(dof.shape == (2,), "start must give one value for each component.")
    radii = np.geomspace(1e-4, 1e6, 4001)
    distance2 = np.tile(np.square(radii, dtype=np.float32), (1, 2, 1))
    for ndim, sphere in ((1, 2), (2, 2 * np.pi), (3, 4 * np.pi)):
        density, weight = _unchanged(own.evaluate, distance2, dof, ndim)
        _require(density.shape == weight.shape == distance2.shape, "evaluate must keep the shape.")
        _require(not np.shares_memory(density, weight), "evaluate must give two new arrays.")
        mass = np.trapezoid(sphere * radii**ndim * np.exp(density[0, 0]), np.log(radii))
        _close(mass, 1, 0.01, f"The density must integrate to 1 in {ndim} dimensions.")
        at_zero = own.evaluate(np.zeros_like(distance2), dof, ndim)
        _require(
            np.isfinite([at_zero, (density, weight)]).all(), "evaluate must be finite, at 0 too."
        )
        middle = distance2[..., (radii > 0.5) & (radii < 8)].copy()
        above, below = (own.evaluate(middle * np.float32(f), dof, ndim)[0] for f in (1.01, 0.99))
        ratio = own.evaluate(middle, dof, ndim)[1] * middle * 0.01 / (below - above)
        _close(ratio, 1, 0.01, "The weight must be -2 times the slope of the log density.")
    if isinstance(own, jrf.LearningFamily):
        drawn = np.random.default_rng(0).standard_t(3, (1, 2, 4000)).astype(np.float32) ** 2
        means = _unchanged(own.statistic, drawn, dof, 1).mean((0, 2), dtype=float)
        before, after = (
            own.evaluate(drawn, x, 1)[0].mean() for x in (dof, own.update(dof, means, 1))
        )
        _require(after >= before - 1e-4, "update must not lower the likelihood.")


def check_cost_term(term: str | jrf.CostTerm, *, ndims: Sequence[int] = (2, 3)) -> None:
    """Check a cost term.

    It must add finite derivatives in place, with a symmetric and positive semidefinite precision.
    It must undo a known translation, with the same result on any number of threads.

    Parameters
    ----------
    term : str or CostTerm
        A name, or the component itself.
    ndims : sequence of int, default (2, 3)
        The numbers of spatial axes to try.

    Raises
    ------
    AssertionError
        With the promise that is broken.

    Examples
    --------
    >>> check_cost_term("covariance", ndims=[2])
    """
    own, method = registry.get(hookspecs.jrf_cost_terms, term), jrf.Method(term)
    family = registry.get(hookspecs.jrf_mixture_families, method.mixture)
    for ndim in ndims:
        scene, context = _sources(SHAPES[ndim])[0], Context.of(method, family, ndim, 0, SERIAL)
        pyramids = [Pyramid.build(scene, np.eye(ndim + 1), SERIAL)] * 2
        poses = [np.eye(ndim + 1), geometry.scaling([1] * ndim, 0.5)]
        group = Group.place(pyramids, poses, model_of("translation"))
        windows = Windows.draw(group, 1, context.fine, 256, context.rng)
        batch = windows.sample(windows.mapped(group.transforms), 0)
        for each in (batch.values, batch.gradients, batch.valid):
            each[0, 1] = 0  # as outside an image
        started, values = own.start(batch, method, family, context.rng), batch.values.copy()
        gradient, precision, _ = accumulate(batch, (started,))
        _require(np.array_equal(values, batch.values), "The batch must not be written to.")
        finite = np.isfinite(gradient).all() and np.isfinite(precision).all()
        _require(finite, "accumulate must give finite values, in flat windows too.")
        twice = accumulate(batch, (started, started))
        added = np.allclose(twice[0], 2 * gradient, 1e-4, 1e-4 * np.abs(gradient).max())
        _require(added and np.allclose(twice[1], 2 * precision), "accumulate must add in place.")
        blocks = np.moveaxis(precision, 3, 1) / (np.abs(precision).max() or 1)
        _close(blocks, blocks.mT, 1e-4, "The precision must be symmetric.")
        _require(np.linalg.eigvalsh(blocks).min() > -1e-4, "The precision must not be negative.")

        def left(workers: Workers, group: Group = group) -> Floats:
            context = Context.of(method, family, group.ndim, 0, workers)
            moved = refine(group, 1, context.fine, context, None, 1).group.matrices
            return np.asarray(moved[1] - moved[0])

        _close(_repeatable(left), 0, 0.1, "It must bring two copies of an image together.")


def check_transform_model(
    model: str | jrf.TransformModel, *, ndims: Sequence[int] | None = None
) -> None:
    """Check a transform model.

    It tries the start, the Jacobian against finite differences, the inverse and the stored form.
    For a `jrf.Deformation` it also tries the refinement and the penalty.

    Parameters
    ----------
    model : str or TransformModel
        A name, or the component itself.
    ndims : sequence of int, optional
        The numbers of spatial axes to try. By default, those that the model declares.

    Raises
    ------
    AssertionError
        With the promise that is broken.

    Examples
    --------
    >>> check_transform_model("rigid")
    """
    own, rng = registry.get(hookspecs.jrf_transform_models, model), np.random.default_rng(0)
    for ndim in ndims or ndims_of(own):
        shape = SHAPES[ndim]
        points, matrix = geometry.lattice(shape), np.eye(ndim + 1)
        matrix[:-1] += rng.uniform(-0.2, 0.2, (ndim, ndim + 1)) * [*[1] * ndim, 50]
        start = own.start(matrix, shape)
        _close(start(points), geometry.apply(matrix, points), 1e-4, "start must equal its matrix.")
        dense = hasattr(own, "deform")  # its fields have no parameters
        moved = start if dense else start.stepped(_check_jacobian(start, points, rng))
        there = _unchanged(moved, points.copy())
        _close(start(points), geometry.apply(matrix, points), 1e-4, "stepped must give a new one.")
        _close(geometry.invert(moved)(there), points, 0.01, "The inverse must undo the map.")
        if hasattr(moved, "matrix"):
            _close(geometry.apply(moved.matrix, points), there, 1e-6, "matrix must be the map.")
        try:
            stored = json.loads(json.dumps(moved.to_dict(), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise AssertionError("to_dict must give only the types that JSON has.") from error
        _close(own.from_dict(stored)(points), there, 1e-6, "from_dict must restore the map.")
        if isinstance(moved, jrf.Deformation):
            _close(moved.refined()(points), there, 1e-3, "refined must keep the map.")
            penalty = moved.penalty().toarray()
            _close(penalty, penalty.T, 1e-9, "The penalty must be symmetric.")
            _require(np.linalg.eigvalsh(penalty)[0] > -1e-9, "The penalty must not be negative.")


def check_matcher(matcher: str | jrf.Matcher, *, ndims: Sequence[int] = (2, 3)) -> None:
    """Check a matcher.

    Its proposals must be finite matrices or ties, the same on any number of threads, for blank
    images too. For two shifted copies of a scene, none may lead the opposite way unless another
    leads the right way. It may propose nothing.

    Parameters
    ----------
    matcher : str or Matcher
        A name, or the component itself.
    ndims : sequence of int, default (2, 3)
        The numbers of spatial axes to try.

    Raises
    ------
    AssertionError
        With the promise that is broken.

    Examples
    --------
    >>> check_matcher("grid", ndims=[2])
    """
    own = registry.get(hookspecs.jrf_matchers, matcher)
    _require(own.effort >= 0, "effort must be a number from 0 up.")
    for ndim in ndims:
        shape, identity = SHAPES[ndim], np.eye(ndim + 1)
        shift, centre = np.array(shape) // 10, np.divide(shape, 2)
        scene = _sources(tuple((shape + shift).tolist()))[0]
        crops = scene[*(slice(n, None) for n in shift)], scene[*map(slice, shape)]
        for images in (np.zeros_like(crops), np.array(crops)):
            pyramids = [Pyramid.build(each, identity, SERIAL) for each in images]
            group = Group.place(pyramids, [identity] * 2, model_of("translation"))
            fixed, moving = View.all_of(group, [identity] * 2)

            def matrices(workers: Workers, views: Sequence[View] = (fixed, moving)) -> list[Floats]:
                found = own.propose(ImagePair(views[:1], views[1]), {"shift"}, workers)
                return [x.fit({"shift"}) if isinstance(x, jrf.Ties) else x for x in found]

            found = _repeatable(matrices)
            usable = all(x.shape == identity.shape and np.isfinite(x).all() for x in found)
            _require(usable, "A proposal must be ties, or a finite matrix (ndim + 1, ndim + 1).")
        moves = [geometry.apply(each, centre) - centre for each in found]
        right, opposite = (any(np.abs(x - to).max() < 2.5 for x in moves) for to in (shift, -shift))
        _require(right or not opposite, "A proposal leads from the fixed image to the moving one.")


def check_fusion_rule(rule: str | hookspecs.Rule, *, ndims: Sequence[int] = (2, 3)) -> None:
    """Check a fusion rule.

    It tries the shape and scale, missing pixels, and several numbers of threads. If the rule has
    them, it also tries preparation, weights, and fusion by chunk, which is always in 2-D.

    Parameters
    ----------
    rule : str or FusionRule or PhysicalRule
        A name, or the component itself.
    ndims : sequence of int, default (2, 3)
        The numbers of spatial axes to try.

    Raises
    ------
    AssertionError
        With the promise that is broken.

    Examples
    --------
    This rule forgets that pixels can be missing.

    >>> class Brightest:
    ...     def fuse(self, sources, workers):
    ...         return sources.max(0)
    >>> check_fusion_rule(Brightest())
    Traceback (most recent call last):
        ...
    AssertionError: One known source must be enough for a pixel.
    """
    own = registry.get(hookspecs.jrf_fusion_rules, rule)
    if isinstance(own, jrf.PhysicalRule):
        _check_physical_rule(own, ndims)
        return
    for ndim in ndims:
        sources = _sources(SHAPES[ndim])
        same = own.fuse(sources[[0, 0]], SERIAL)
        _require(np.shape(same) == SHAPES[ndim], "fuse must give the shape of one source.")
        _close(np.abs(same - sources[0]).mean(), 0, 8, "Equal sources must give about the same.")
        sources[0, :9], sources[1, ..., -9:] = np.nan, np.nan
        fused = _repeatable(lambda workers, x=sources: own.fuse(x.copy(), workers))
        known = np.isfinite(sources).any(0)
        _require(np.isfinite(fused[known]).all(), "One known source must be enough for a pixel.")
        if isinstance(own, jrf.PreparingRule):
            clean = own.prepare(sources[0].copy(), sources[0].copy(), SERIAL)
            _require(
                np.array_equal(np.isnan(clean), np.isnan(sources[0])), "prepare must keep NaN."
            )
        if isinstance(own, jrf.WeighingRule):
            even = own.weighted([1.0, 1.0]).fuse(sources.copy(), SERIAL)
            _close(even[known], fused[known], 0.01, "Weights of 1 must change nothing.")
    if isinstance(own, jrf.LocalRule | jrf.SurveyingRule):
        large = _sources((640, 768))
        whole, chunked = (jrf.fuse(large, rule=own, max_memory=each) for each in (None, "4MiB"))
        gap = 255 * np.abs(np.subtract(whole, chunked))
        _close(np.quantile(gap, 0.999), 0, 1, "Fusing by chunk must give the same.")


def check_metric(metric: str | jrf.Metric, *, ndims: Sequence[int] = (2, 3)) -> None:
    """Check a quality metric.

    It must give a finite number, with missing or constant pixels too, and the same on any number of
    threads. It must not write to its inputs.

    Parameters
    ----------
    metric : str or Metric
        A name, or the component itself.
    ndims : sequence of int, default (2, 3)
        The numbers of spatial axes to try.

    Raises
    ------
    AssertionError
        With the promise that is broken.

    Examples
    --------
    >>> check_metric("mi", ndims=[2])
    """
    own = registry.get(hookspecs.jrf_metrics, metric)
    for ndim in ndims:
        whole = _sources(SHAPES[ndim])
        holed = whole.copy()
        holed[0, :9] = np.nan
        for sources in (whole, holed, np.zeros_like(whole)):
            value = _repeatable(
                lambda workers, x=sources: _unchanged(own.score, x, x.mean(0), workers)
            )
            _require(np.ndim(value) == 0 and np.isfinite(value), "score must be a finite number.")


def check_placement(placement: str | jrf.Placement) -> None:
    """Check a placement, on a scan of 2 x 2 planar tiles.

    It must give a list of matches for each seam. The likeliest in a list must be right within a
    pixel, and have a positive definite precision.

    Parameters
    ----------
    placement : str or Placement
        A name, or the component itself.

    Raises
    ------
    AssertionError
        With the promise that is broken.

    Examples
    --------
    >>> check_placement("correlation")
    """
    own, scene = registry.get(hookspecs.jrf_placements, placement), landscape((400, 400))[0]
    corners = np.array([[0, 0], [3, 148], [151, 2], [149, 152]])
    tiles = [jrf.Image(scene[y : y + 240, x : x + 240]) for y, x in corners.tolist()]
    scan = jrf.Scan(tiles, corners.round(-1).astype(float))
    matches = own.match(scan.with_ties(peaks(scan, SERIAL)), SERIAL)
    _require(len(matches) == len(scan.pairs), "match must give a list for each of scan.pairs.")
    for found, offset in zip(matches, scan.offsets(corners.astype(float)), strict=True):
        for best in sorted(found, key=lambda match: match.odds)[-1:]:
            _close(best.offset, offset, 1, "An offset is the second tile's place less the first's.")
            _require(np.linalg.eigvalsh(best.precision)[0] > 0, "A precision must be positive.")


def check_file_format(format: str | jrf.FileFormat) -> None:
    """Check a file format.

    If it writes, it must claim its own files and read their pixels back; and their coordinates,
    channel names and no-data value too, unless it has `losses` for that image.

    Parameters
    ----------
    format : str or FileFormat
        A name, or the component itself.

    Raises
    ------
    AssertionError
        With the promise that is broken.

    Examples
    --------
    >>> check_file_format("png")
    """
    own: Any = registry.get(hookspecs.jrf_file_formats, format)
    named = all(each.startswith(".") and each.islower() for each in own.suffixes)
    _require(named, "Each suffix must start with a dot, and be in lower case.")
    plane, volume = (np.uint8(1 + _sources(shape)[0] / 2) for shape in SHAPES.values())
    bands = jrf.Meaning(channels=(jrf.Channel("red", nodata=0), jrf.Channel("heat", nodata=0)))
    on_map: Any = {"affine": [[0, 30, 5e5], [-30, 0, 5e6], [0, 0, 1]], "space": "EPSG:32633"}
    images = [
        jrf.Image(plane),
        jrf.Image(np.stack([plane, plane // 2 + 1]), channel_axis=0, meaning=bands),
        jrf.Image(plane).changed(**on_map),
        jrf.Image(volume, affine=np.diag([1, 2, 3, 1]), space="RAS"),
    ]
    with tempfile.TemporaryDirectory() as folder:
        stranger = Path(folder, "stranger")
        stranger.write_bytes(b"no image")
        _require(own.claims(stranger, b"no image") < 50, "It must not claim what is not its own.")
        for index, image in enumerate(images if hasattr(own, "write") and own.suffixes else ()):
            if not hasattr(own, "holds") or own.holds(image):
                _check_round_trip(own, image, Path(folder, f"{index}{own.suffixes[0]}"))


def _check_round_trip(own: Any, image: jrf.Image, path: Path) -> None:
    own.write([image.deferred()], path)
    head = b"" if path.is_dir() else path.read_bytes()[:1024]
    _require(own.claims(path, head) > 0, "It must claim the files that it writes.")
    (found,) = own.read(path)
    _require(found.channels.shape == image.channels.shape, "read must give the shape back.")
    _close(np.abs(found.channels - 1.0 * image.channels).mean(), 0, 1, "read must give the pixels.")
    if not (hasattr(own, "losses") and list(own.losses(image))):
        found = jrf.read(path) if sidecars.telling(path) else found
        kept = [found.meaning.channel(n) == image.meaning.channel(n) for n in range(2)]
        placed = not image.space or np.allclose(found.affine, image.affine)
        _require(all(kept) and placed, "What it does not store, losses must say.")


def _check_physical_rule(rule: jrf.PhysicalRule, ndims: Sequence[int]) -> None:
    for ndim in ndims:
        sources = 1000 + _sources(SHAPES[ndim])[[0, 0, 0]]
        sources[0, :9], sources[1, ..., -9:] = np.nan, np.nan
        images = [jrf.Image(each, channel_axis=None) for each in sources]
        before, found = sources.copy(), _repeatable(partial(_combined, rule, images))
        _require(np.array_equal(sources, before, equal_nan=True), "The sources must not change.")
        _require(np.isfinite(found).all(), "One known source must be enough for a pixel.")
        _close(np.abs(found - sources[2]).mean(), 0, 8, "Equal sources must give about the same.")
    large = _sources((640, 768))
    whole, chunked = (jrf.fuse(large, rule=rule, max_memory=each) for each in (None, "4MiB"))
    gap = np.abs(np.subtract(whole, chunked))
    _close(np.quantile(gap, 0.999), 0, 1, "Fusing by chunk must give the same.")


def _combined(rule: Any, images: list[jrf.Image], workers: Workers) -> Array:
    arguments = images, [None] * len(images), images[0].grid, workers
    surveyed = rule.survey(*arguments) if hasattr(rule, "survey") else rule
    return np.asarray(surveyed.combine(*arguments))


def _check_jacobian(start: jrf.Transform, points: Floats, rng: np.random.Generator) -> Floats:
    """Returns a random step that moves the points by about a pixel."""
    jacobian, ndim = start.jacobian(points), points.shape[1]
    if isinstance(start, jrf.Deformation):
        steps = [rng.normal(size=start.parameters.shape) for _ in range(4)]
    else:
        _require(np.shape(jacobian)[:-1] == points.shape, f"jacobian must be (n, {ndim}, ...).")
        steps = list(np.eye(jacobian.shape[2]))
    for index, step in enumerate(steps):
        reach = np.abs(jacobian @ step).max()
        _require(reach > 0, f"Parameter {index} must move some point.")
        step *= 0.01 / reach
        found = start.stepped(step)(points) - start.stepped(-step)(points)
        expected = start(points + jacobian @ step) - start(points - jacobian @ step)
        _close(found, expected, 2e-4, f"jacobian must match stepped, in parameter {index}.")
    return np.tensordot(rng.uniform(-50, 50, len(steps)), steps, 1)


def _sources(shape: Shape) -> Pixels:
    return np.array(landscape(shape)[:2]) * np.float32(255)


def _unchanged(function: Callable[..., Any], *arguments: Any) -> Any:
    arrays = [(each, each.copy()) for each in arguments if isinstance(each, np.ndarray)]
    outcome = function(*arguments)
    same = all(np.array_equal(now, before, equal_nan=True) for now, before in arrays)
    _require(same, "The arguments must not be written to.")
    return outcome


def _repeatable(job: Callable[..., Any]) -> Array:
    with Workers(3) as workers:
        alone, together = np.asarray(job(SERIAL)), job(workers)
    same = np.array_equal(alone, together, equal_nan=True)
    _require(same, "The result must be the same each time, and on any number of threads.")
    return alone


def _close(found: Any, expected: Any, tolerance: float, promise: str) -> None:
    gap = np.abs(np.subtract(found, expected)).max()
    _require(gap <= tolerance, f"{promise} It is off by {gap:.3g}.")


def _require(holds: object, promise: str) -> None:
    if not holds:
        raise AssertionError(promise)
