"""The whole plugin contract: one hook and one protocol for each kind of component.

A plugin is a module named by an entry point in the group ``jrf``. Each hook that it implements
returns a mapping from names to factories, which jrf calls without arguments. Components are
immutable, and may be called from several threads at once.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
import pluggy

from jrf.core.arrays import Box, Floats, Pixels, Shape
from jrf.core.fused import Fused
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.method import Method
from jrf.core.threads import Workers
from jrf.geometry import PointMap
from jrf.ties import Matches, Scan, Ties

if TYPE_CHECKING:
    from scipy.sparse import csr_array

hookspec = pluggy.HookspecMarker("jrf")
hookimpl = pluggy.HookimplMarker("jrf")
"""Marks a plugin's function as one of the hooks below, whose name it must have."""

# Like `FusionRule.fuse`, for the sources in one box of the scene. If the rule's `has_maps` is true,
# it gives the same grey levels as a `jrf.Fused`.
ChunkFusion = Callable[[Pixels, Box, Workers], Pixels | Fused]


@runtime_checkable
class Family(Protocol):
    """An elliptical distribution, as a function of the squared Mahalanobis distance.

    Each component of a mixture has one shape parameter, such as the degrees of freedom.

    Examples
    --------
    >>> from jrf.testing import check_family
    >>> class Normal:
    ...     def start(self, n_components):
    ...         return np.zeros(n_components)
    ...     def evaluate(self, distance2, dof, ndim):
    ...         log_density = -(distance2 + np.float32(ndim * np.log(2 * np.pi))) / 2
    ...         return log_density, np.ones_like(distance2)
    >>> check_family(Normal())
    """

    def start(self, n_components: int) -> Floats:
        """Give the first shape parameters.

        Parameters
        ----------
        n_components : int
            The number of components in the mixture.

        Returns
        -------
        dof : ndarray of float64, shape (n_components,)
            Each component's shape parameter.
        """

    def evaluate(self, distance2: Pixels, dof: Floats, ndim: int) -> tuple[Pixels, Pixels]:
        """Evaluate the log density and latent weight of each sample.

        Parameters
        ----------
        distance2 : ndarray of float32, shape (n_blocks, n_components, n_samples)
            Squared Mahalanobis distance from each component's mean.
        dof : ndarray of float64, shape (n_components,)
            Each component's shape parameter.
        ndim : int
            Length of a sample: the number of images, plus 1 if it holds the fused image.

        Returns
        -------
        log_density : ndarray of float32, shaped like `distance2`
            In nats, for a unit scale matrix. It must be a new array.
        weight : ndarray of float32, shaped like `distance2`
            -2 times the derivative of the log density in `distance2`. It must be another new array.
        """


@runtime_checkable
class LearningFamily(Family, Protocol):
    """A family whose shape parameters EM can update, if the method has `learn_dof`.

    Examples
    --------
    >>> from jrf.plugins.families import Gaussian, StudentT
    >>> isinstance(StudentT(), LearningFamily), isinstance(Gaussian(), LearningFamily)
    (True, False)
    """

    def statistic(self, distance2: Pixels, dof: Floats, ndim: int) -> Pixels:
        """Evaluate what `update` needs the mean of.

        Parameters
        ----------
        distance2 : ndarray of float32, shape (n_blocks, n_components, n_samples)
            Squared Mahalanobis distance from each component's mean.
        dof : ndarray of float64, shape (n_components,)
            Each component's shape parameter.
        ndim : int
            Length of a sample: the number of images, plus 1 if it holds the fused image.

        Returns
        -------
        statistic : ndarray of float32, shaped like `distance2`
            A value for each sample and component.
        """

    def update(self, dof: Floats, means: Floats, ndim: int) -> Floats:
        """Do the M-step of the shape parameters. It must not lower the likelihood.

        Parameters
        ----------
        dof : ndarray of float64, shape (n_components,)
            The shape parameters of the E-step.
        means : ndarray of float64, shape (n_components,)
            The mean of `statistic`, weighted by each component's responsibilities.
        ndim : int
            Length of a sample: the number of images, plus 1 if it holds the fused image.

        Returns
        -------
        dof : ndarray of float64, shape (n_components,)
            The new shape parameters.
        """


class Batch(Protocol):
    """Every image's view of some small windows, as a `CostTerm` is shown them. Do not write to it.

    The windows come in blocks of 16, which lie along the last axis. A window has `n_pixels`
    samples: its side to the power `ndim`. One that is not wholly inside an image is flat there.

    Examples
    --------
    A term that notes the shapes that it is shown, for two images and windows of 7 x 7:

    >>> import jrf
    >>> from jrf.plugins.costs.covariance import LocalCovariance
    >>> shapes = set()
    >>> class Noting(LocalCovariance):
    ...     def start(self, batch, method, family, rng):
    ...         shapes.add(batch.values.shape[1:])
    ...         return self
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> result = jrf.register([scene[3:], scene[:-3]], method=Method(Noting()))
    >>> (2, 49, 16) in shapes
    True
    """

    @property
    def values(self) -> Pixels:
        """(n_blocks, n_images, n_pixels, 16): the intensities, on a range of about 0 to 1."""

    @property
    def gradients(self) -> Pixels:
        """(n_blocks, n_images, ndim, n_pixels, 16): the intensities' gradients, per sample."""

    @property
    def valid(self) -> Pixels:
        """(n_blocks, n_images, 16): 1 where a window is wholly inside an image, or else 0."""

    @property
    def jacobian(self) -> Pixels:
        """(n_blocks, 1 + ndim, ndim, n_parameters, 16): the transform's Jacobian, in samples.

        Along the second axis is its value at each window's centre, and then its change per sample
        along each axis.
        """

    @property
    def index(self) -> int:
        """Its place among the batches. The same windows keep it until the next `start`."""

    def whole(self, n_pixels: int | None = None) -> Pixels:
        """Mark the windows that every image covers.

        Parameters
        ----------
        n_pixels : int, optional
            How often to repeat each window's mark. By default, once for each of its pixels.

        Returns
        -------
        covered : ndarray of float32, shape (n_blocks, n_pixels, 16)
            1 in those windows, and 0 in the others.
        """


@runtime_checkable
class CostTerm(Protocol):
    """A term of the cost that registration minimises, with whatever it has fitted so far.

    These are optional:

    ``hessian_correction(batch)``
        (n, n) over images and parameters: how much the precision overstates the Hessian. The
        stated error takes it off.
    ``fitted()``
        A dictionary with fields of `jrf.Model`, for ``result.model``.
    ``raw_intensities = False``
        If every term has True, impulses stay in the images, which are scaled as for fusion.
    ``fits_mixture = False``
        If every term has True, the fit takes more windows and iterations.
    ``window_sides = (7, 5)``
        The side of a window in 2-D and in 3-D, unless the method names one.

    Examples
    --------
    >>> from jrf.testing import check_cost_term
    >>> check_cost_term("covariance")
    """

    def start(
        self, batch: Batch, method: Method, family: Family, rng: np.random.Generator
    ) -> "CostTerm":
        """Get ready for a new set of windows.

        Parameters
        ----------
        batch : Batch
            The first batch of the new windows, which is a fair sample of all.
        method : Method
            The registration's settings.
        family : Family
            The mixture family that was asked for.
        rng : numpy.random.Generator
            The only source of randomness.

        Returns
        -------
        term : CostTerm
            The term for those windows. It may be this one.
        """

    def accumulate(self, batch: Batch, gradient: Pixels, precision: Pixels) -> Any:
        """Do the E-step, and add the term's derivatives in the intensities.

        Parameters
        ----------
        batch : Batch
            The windows.
        gradient : ndarray of float32, shape (n_blocks, n_images, n_pixels, 16)
            The derivative of the cost in each of ``batch.values``. It is added to in place.
        precision : ndarray of float32, shape (n_blocks, n_images, n_images, 16)
            For one pixel of each window, a symmetric and positive semidefinite approximation of the
            Hessian in the intensities. It is added to in place.
            The entries off its diagonal are what tie the images together.

        Returns
        -------
        summary : object
            Whatever `update` needs from this batch.
        """

    def update(self, summaries: Sequence[Any]) -> "CostTerm":
        """Do the M-step.

        Parameters
        ----------
        summaries : sequence
            What `accumulate` gave for each batch, in their order.

        Returns
        -------
        term : CostTerm
            The term after this iteration. It may be this one.
        """


@runtime_checkable
class Transform(Protocol):
    """A map from the group's common frame, in pixels, to one image's world coordinates.

    It may also have ``inverse``, a function of points; otherwise jrf uses Newton's method. If it is
    a homogeneous ``matrix``, (ndim + 1, ndim + 1), having that makes resampling faster.

    Examples
    --------
    >>> class Translation:
    ...     def __init__(self, offset):
    ...         self.offset = offset
    ...     def __call__(self, points):
    ...         return points + self.offset
    ...     def jacobian(self, points):
    ...         return np.tile(np.eye(len(self.offset)), (len(points), 1, 1))
    ...     def stepped(self, step):
    ...         return Translation(self.offset + step)
    ...     def to_dict(self):
    ...         return {"offset": self.offset.tolist()}
    >>> moved = Translation(np.zeros(2)).stepped(np.array([1, 2]))
    >>> isinstance(moved, Transform), moved(np.array([[10, 10]])).tolist()
    (True, [[11.0, 12.0]])
    """

    def __call__(self, points: Floats) -> Floats:
        """Map points from the frame into the image.

        Parameters
        ----------
        points : ndarray of float64, shape (n_points, ndim)
            In pixels of the frame.

        Returns
        -------
        moved : ndarray of float64, shape (n_points, ndim)
            In the image's world coordinates.
        """

    def jacobian(self, points: Floats) -> Any:
        """Give how far each parameter of a step moves some points in the frame.

        jrf asks one image's transform, and uses the answer for all.

        Parameters
        ----------
        points : ndarray of float64, shape (n_points, ndim)
            In pixels of the frame.

        Returns
        -------
        jacobian : ndarray of float64, shape (n_points, ndim, n_parameters)
            In pixels of the frame for a step of 1. ``self.stepped(step)(points)`` is close to
            ``self(points + jacobian @ step)``.
        """

    def stepped(self, step: Floats) -> "Transform":
        """Take a small step.

        Parameters
        ----------
        step : ndarray of float64, shape (n_parameters,)
            The change in the parameters of `jacobian`.

        Returns
        -------
        transform : Transform
            A new transform. This one stays as it is.
        """

    def to_dict(self) -> dict[str, Any]:
        """Give the transform in a form that can be saved.

        Returns
        -------
        stored : dict
            What `TransformModel.from_dict` needs, in types that JSON has.
        """


@runtime_checkable
class Deformation(Transform, Protocol):
    """A transform with many nodes, each of which moves the points near it along every axis.

    Its Jacobian is a sparse array (n_points, n_nodes), and a step is (n_nodes, ndim). Its model
    must name a ``linear_start``, which is fitted first.

    Examples
    --------
    >>> from jrf.plugins.transforms.bspline import BSpline
    >>> field = BSpline().start(np.eye(3), (101, 101))
    >>> isinstance(field, Deformation), field.parameters.shape, field.spacing
    (True, (25, 2), 50.0)
    """

    @property
    def parameters(self) -> Floats:
        """(n_nodes, ndim), in pixels of the frame. They are 0 at the start."""

    @property
    def spacing(self) -> float:
        """The distance between neighbouring nodes, in pixels of the frame."""

    def penalty(self) -> "csr_array":
        """Give the quadratic form of the bending energy.

        Returns
        -------
        penalty : scipy.sparse.csr_array, shape (n_nodes, n_nodes)
            Symmetric and positive semidefinite. It applies to each column of `parameters` alike.
        """

    def refined(self) -> "Deformation":
        """Halve the distance between the nodes.

        Returns
        -------
        deformation : Deformation
            The same map, with more nodes.
        """

    def stepped(self, step: Floats) -> "Deformation":
        """Take a step, or as much of it as does not fold.

        Parameters
        ----------
        step : ndarray of float64, shape (n_nodes, ndim)
            The change in `parameters`, in pixels of the frame.

        Returns
        -------
        deformation : Deformation
            A new deformation. This one stays as it is.
        """


@runtime_checkable
class TransformModel(Protocol):
    """A family of transforms.

    These are optional:

    ``wider = None``
        The name of a model whose coarse alignment is tried where this one's matches nothing.
    ``linear_start = None``
        The name of a model that makes the coarse alignment in its place.
    ``ndims = (2, 3)``
        The numbers of spatial axes that it takes.
    ``motions``
        Which of "shift" (translation), "turn" (rotation), "zoom" (scale), "shear" and "tilt"
        (perspective) it can make, as in `jrf.LinearModel`. By default they are found from its
        Jacobian.
    ``coarse = True``
        False if it is too free for the coarse alignment of a model that names it as ``wider``.
    ``deform(readers, matrices, shape, smoothness, workers)``
        It fits dense fields itself, after its ``linear_start``, and gives a transform for each
        image. ``readers[i](spacing)`` is image i from about 0 to 1, with the matrix from the frame
        to its indices. `matrices` lead from the frame to the worlds, the reference's first.
        `spacing` and `smoothness`, which may be None, are in pixels of the frame.

    Examples
    --------
    >>> import jrf
    >>> model = jrf.LinearModel(("shift", "zoom"), wider="affine")
    >>> isinstance(model, TransformModel)
    True
    >>> jrf.testing.check_transform_model(model)
    """

    def start(self, matrix: Floats, shape: Shape) -> Transform:
        """Make the transform that equals an affine matrix.

        Parameters
        ----------
        matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
            An affine map from the common frame, in pixels, to an image's world coordinates.
        shape : tuple of int
            The shape of the frame, in pixels.

        Returns
        -------
        transform : Transform
            The start of the fit.
        """

    def from_dict(self, stored: Mapping[str, Any]) -> Transform:
        """Restore a saved transform.

        Parameters
        ----------
        stored : mapping
            What `Transform.to_dict` gave.

        Returns
        -------
        transform : Transform
            The same map.
        """


class Pair(Protocol):
    """A fixed and a moving image, as a `Matcher` is shown them. They have the indices 0 and 1.

    Both lie in one frame of square pixels, where their headers or the user's start put them.

    Examples
    --------
    >>> from jrf.testing import check_matcher
    >>> class Centres:
    ...     effort = 1
    ...     def propose(self, pair, motions, workers):
    ...         matrix = np.eye(pair.ndim + 1)
    ...         matrix[:-1, -1] = pair.boxes[1].mean(0) - pair.boxes[0].mean(0)
    ...         yield matrix
    >>> check_matcher(Centres())
    """

    @property
    def ndim(self) -> int:
        """The number of spatial axes: 2 or 3."""

    @property
    def boxes(self) -> Floats:
        """(2, 2, ndim): each image's lowest and highest corner, in the frame."""

    @property
    def pixels(self) -> tuple[float, float]:
        """The size of each image's own pixels, in the frame. Reading more finely gains nothing."""

    @property
    def max_shift(self) -> float:
        """How far the moving image's centre may move in the frame. It is usually infinite."""

    def read(self, index: int, to_frame: Floats, shape: Shape, *, rim: bool = False) -> Pixels:
        """Sample one image on a grid, smoothed to suit its spacing.

        Parameters
        ----------
        index : int
            0 for the fixed image, or 1 for the moving one.
        to_frame : ndarray of float64, shape (ndim + 1, ndim + 1)
            From the grid's indices to the frame.
        shape : tuple of int
            That of the grid.
        rim : bool, default False
            Whether to keep a flat black or white surround. Otherwise it and its edge are missing.

        Returns
        -------
        values : ndarray of float32
            From about 0 to 1, and NaN where they are missing.
        """


@runtime_checkable
class Matcher(Protocol):
    """A way to guess where one image lies against another.

    Every installed matcher is asked, the cheapest first, for images that are not yet matched
    beyond doubt. jrf refits and scores each proposal on ties of its own, so a wrong one does no
    harm.

    Examples
    --------
    >>> from jrf.testing import check_matcher
    >>> check_matcher("keypoints", ndims=[2])
    """

    @property
    def effort(self) -> float:
        """About the milliseconds that it takes for a small pair.

        Up to 20, it is also asked where a match covers only a part of the overlap.
        """

    def propose(
        self, pair: Pair, motions: Collection[str], workers: Workers
    ) -> Iterable[Floats | Ties]:
        """Give a few placements, the likeliest first. jrf stops asking once one is beyond doubt.

        Parameters
        ----------
        pair : Pair
            The images. A matcher that cannot take their ``ndim`` proposes nothing.
        motions : collection of str
            What the transform model can do, in the words of `LinearModel`.
        workers : Workers
            The threads to use.

        Returns
        -------
        proposals : iterable of ndarray or Ties
            Each is a matrix (ndim + 1, ndim + 1) from a point of the fixed image to the same
            point of the moving one, both in the frame; or such points as ties, with any outliers.
        """


@runtime_checkable
class FusionRule(Protocol):
    """A way to make one image of several that are aligned.

    Examples
    --------
    >>> import jrf
    >>> class Brightest:
    ...     def fuse(self, sources, workers):
    ...         return np.fmax.reduce(sources)
    >>> images = np.uint8([[[10, 90]] * 2, [[50, 20]] * 2])
    >>> jrf.fuse(images, rule=Brightest()).pixels[0].tolist()
    [50, 90]
    """

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        """Fuse aligned sources. The first is the one that should set the polarity.

        Parameters
        ----------
        sources : ndarray of float32, shape (n_sources, *shape)
            Aligned grey levels from 0 to 255, with NaN where missing. They may be overwritten.
        workers : Workers
            The threads to use.

        Returns
        -------
        fused : ndarray of float32, shape `shape`
            On the same scale. Where all sources are missing, its value is not used.
        """


@runtime_checkable
class PreparingRule(FusionRule, Protocol):
    """A rule that needs each source on its own grid first, to remove noise that warping smears.

    Examples
    --------
    >>> import jrf
    >>> class Clipped:
    ...     def prepare(self, source, sample, workers):
    ...         return np.minimum(source, 100)
    ...     def fuse(self, sources, workers):
    ...         return np.fmax.reduce(sources)
    >>> jrf.fuse(np.uint8([[[10, 255]] * 2] * 2), rule=Clipped()).pixels[0].tolist()
    [10, 100]
    """

    def prepare(self, source: Pixels, sample: Pixels, workers: Workers) -> Pixels:
        """Clean one source before it is warped. It may look 8 pixels around each pixel.

        Parameters
        ----------
        source : ndarray of float32
            Grey levels from 0 to 255 on the source's own grid, with NaN where missing. It may be a
            chunk.
        sample : ndarray of float32
            What statistics are taken from: all of the source, or a plane of patches from it with
            missing rows between them.
        workers : Workers
            The threads to use.

        Returns
        -------
        cleaned : ndarray of float32, shaped like `source`
            A cleaned copy, or `source` itself. What was missing stays NaN.
        """


@runtime_checkable
class LocalRule(FusionRule, Protocol):
    """A rule that can fuse large images by chunk, since it looks only near each pixel.

    Examples
    --------
    >>> import jrf
    >>> class Brightest:
    ...     margin = 0
    ...     def fuse(self, sources, workers):
    ...         return np.fmax.reduce(sources)
    >>> images = [np.full((512, 512), level, np.uint8) for level in (10, 50)]
    >>> fused = jrf.fuse(images, rule=Brightest(), max_memory="4MiB")
    >>> fused.is_lazy, int(fused.pixels[300, 300])
    (True, 50)
    """

    @property
    def margin(self) -> int:
        """How far from a pixel the rule looks, in pixels along each axis."""


class Scene(Protocol):
    """Aligned sources that may be too large to hold, as a `SurveyingRule` is shown them.

    Values are float32 grey levels from 0 to 255. A box has one slice for each spatial axis.

    Examples
    --------
    A scene in memory is one chunk.

    >>> from jrf.fusion.whole import fuse_as_one_chunk
    >>> class Curious:
    ...     def survey(self, scene, workers):
    ...         print(scene.shape, scene.depth, scene.coarse.shape)
    ...         return lambda sources, box, workers: sources[0]
    >>> fused = fuse_as_one_chunk(Curious(), np.zeros((2, 20, 30), np.float32), Workers(1))
    (20, 30) 0 (2, 20, 30)
    """

    @property
    def shape(self) -> Shape:
        """The spatial shape of the fused image, in pixels."""

    @property
    def depth(self) -> int:
        """The level of the pyramid at which a whole image is small enough to hold.

        It is 0 only under ``jrf.fusion.whole.fuse_as_one_chunk``, where one chunk is the scene.
        """

    @property
    def margin(self) -> int:
        """What a chunk has beyond the part that is kept of it, in pixels."""

    @property
    def coarse(self) -> Pixels:
        """(n_sources, ...): nearly the sources at level `depth`, with what is missing filled in."""

    def sample(
        self, workers: Workers, *, filled: bool = True, boxes: Sequence[Box] | None = None
    ) -> Pixels:
        """Take patches from all over the scene.

        Parameters
        ----------
        workers : Workers
            The threads to use.
        filled : bool, default True
            Whether to fill in what is missing. Otherwise it stays NaN.
        boxes : sequence of tuple of slice, optional
            The patches to take, of one shape, and then not `filled`. Such a sample is the same
            whether or not the scene is fused by chunk.

        Returns
        -------
        patches : ndarray of float32, shape (n_sources, ...)
            Joined along the first spatial axis.
        """

    def gather(self, look: Callable[[Pixels], Pixels], workers: Workers) -> Pixels:
        """Look at every chunk, and join what is found at level `depth`.

        Parameters
        ----------
        look : callable
            It takes a filled chunk (n_sources, ...), and gives any number of images of that chunk
            at level `depth`, as (n_images, ...).
        workers : Workers
            The threads to use.

        Returns
        -------
        images : ndarray of float32, shape (n_images, ...)
            Those images over the whole scene, at level `depth`.
        """

    def fill(self, sources: Pixels, box: Box, workers: Workers) -> None:
        """Apply `jrf.filters.inpaint` to a chunk, as it would be on the whole scene.

        Parameters
        ----------
        sources : ndarray of float32, shape (n_sources, ...)
            The chunk. It is changed in place.
        box : tuple of slice
            Where it lies in the scene.
        workers : Workers
            The threads to use.
        """

    def cut(self, coarse: Pixels, box: Box) -> Pixels:
        """Take a chunk's part of an image at level `depth`.

        Parameters
        ----------
        coarse : ndarray of float32
            One image of the whole scene, at that level.
        box : tuple of slice
            The chunk, in pixels of the full scene.

        Returns
        -------
        part : ndarray of float32
            A copy; or, if `depth` is 0, `coarse` itself.
        """


@runtime_checkable
class SurveyingRule(FusionRule, Protocol):
    """A rule that can fuse large images by chunk, once it has looked over all of them.

    Examples
    --------
    This rule takes the source with the most contrast in the whole scene.

    >>> from jrf.fusion.whole import fuse_as_one_chunk
    >>> class Boldest:
    ...     def survey(self, scene, workers):
    ...         best = np.argmax([each.std() for each in scene.sample(workers)])
    ...         return lambda sources, box, workers: sources[best]
    ...     def fuse(self, sources, workers):
    ...         return fuse_as_one_chunk(self, sources, workers)
    >>> Boldest().fuse(np.float32([[[50, 60]], [[0, 200]]]), Workers(1)).tolist()
    [[0.0, 200.0]]
    """

    def survey(self, scene: Scene, workers: Workers) -> ChunkFusion:
        """Gather the statistics and the low frequencies, and give what then fuses a chunk.

        Parameters
        ----------
        scene : Scene
            The aligned sources.
        workers : Workers
            The threads to use.

        Returns
        -------
        fuse : callable
            ``fuse(sources, box, workers)`` is like `FusionRule.fuse`, for the sources in one box of
            the scene. The box has one slice for each axis, and includes the margin.
        """


@runtime_checkable
class WeighingRule(FusionRule, Protocol):
    """A rule that can favour some sources.

    Examples
    --------
    >>> from jrf.plugins.fusion.default import DefaultRule
    >>> from jrf.plugins.fusion.simple import Laplacian
    >>> isinstance(DefaultRule(), WeighingRule), isinstance(Laplacian(), WeighingRule)
    (True, False)
    """

    def weighted(self, weights: Sequence[float]) -> FusionRule:
        """Give the rule with a weight for each source.

        Parameters
        ----------
        weights : sequence of float
            One for each source, above 0 and at most 1.

        Returns
        -------
        rule : FusionRule
            With weights of 1, it must fuse as this one does.
        """


@runtime_checkable
class PhysicalRule(Protocol):
    """A way to make one image of several that keep their own grids, bands and units.

    It may have ``weighted(weights)``, as a `WeighingRule` has. It may also have ``survey(sources,
    to_indices, grid, workers)``, which is shown the whole sources, lazy if they are large, and
    returns the rule that then combines each chunk.

    A rule of any kind may have ``with_family(family)`` for the option `mixture`, and
    ``numbered(places, count)``, which is told where each source is in the user's list of so many
    images. Both return the rule.

    Examples
    --------
    >>> import jrf
    >>> from jrf.resampling.resample import aligned_planes
    >>> class Coldest:
    ...     margin = 0
    ...     def combine(self, sources, to_indices, grid, workers):
    ...         planes = aligned_planes(sources, to_indices, 0, grid.shape, workers)
    ...         return jrf.Image(np.fmin.reduce(planes), channel_axis=None)
    >>> kelvins = np.float32([[[290, 310]] * 2, [[300, 305]] * 2])
    >>> jrf.fuse(kelvins, rule=Coldest()).pixels[0].tolist()
    [290.0, 305.0]
    """

    @property
    def margin(self) -> int:
        """How far from a pixel the rule looks, in pixels of the grid along each axis."""

    def combine(
        self,
        sources: Sequence[Image],
        to_indices: Sequence[PointMap | None],
        grid: Grid,
        workers: Workers,
    ) -> Image:
        """Make the image on a grid, or on one chunk of it.

        Parameters
        ----------
        sources : sequence of Image
            In memory, each with the pixels that the grid needs. They must not be written to.
        to_indices : sequence of callable or None
            For each source, the map from the grid's indices to its own; None if they are the same.
        grid : Grid
            Where the result lies.
        workers : Workers
            The threads to use.

        Returns
        -------
        combined : Image
            Of the grid's shape, with a type, channels and meaning that are the same in each chunk.
            jrf gives it the grid's coordinates. A `jrf.Fused` also has maps and figures.
        """


Rule = FusionRule | PhysicalRule


@runtime_checkable
class Metric(Protocol):
    """A measure of a fused image's quality.

    Examples
    --------
    >>> import jrf
    >>> class Contrast:
    ...     def score(self, sources, fused, workers):
    ...         return float(np.nanstd(fused))
    >>> image = np.uint8([[0, 100], [0, 100]])
    >>> jrf.score([image], image, metrics=[Contrast()])
    {'Contrast': 50.0}
    """

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        """Measure a fused image. The arrays must not be written to.

        Parameters
        ----------
        sources : ndarray of float32, shape (n_sources, *shape)
            Aligned grey levels from 0 to 255, with NaN where missing.
        fused : ndarray of float32, shape `shape`
            Their fusion, on the same scale.
        workers : Workers
            The threads to use.

        Returns
        -------
        score : float
            It must be finite, with missing or constant pixels too.
        """


@runtime_checkable
class Placement(Protocol):
    """A way to measure the offsets between a scan's tiles. jrf solves for their positions.

    One that takes the stage as it is, and needs no overlap, declares ``measures = False``.

    Examples
    --------
    >>> from jrf.testing import check_placement
    >>> class BestPeak:
    ...     def match(self, scan, workers):
    ...         return [sorted(peaks, key=lambda peak: peak.odds)[-1:] for peaks in scan.ties]
    >>> check_placement(BestPeak())
    """

    def match(self, scan: Scan, workers: Workers) -> Matches:
        """Measure the offset at each seam.

        Parameters
        ----------
        scan : Scan
            The tiles, their stage positions and the correlation peaks.
        workers : Workers
            The threads to use.

        Returns
        -------
        matches : sequence of sequence of Match
            For each of ``scan.pairs``, its likely offsets. A seam may have none.
        """


@runtime_checkable
class FileFormat(Protocol):
    """A way to read images from files, and perhaps to write them. It may also have these:

    ``write(images, path)``
        Store what `read` would give. The images may be lazy. It may add files beside `path`.
    ``holds(image)``
        Whether it can store these pixels at all. By default it can.
    ``losses(image)``
        What else of the image it cannot store, as phrases such as "its coordinates". jrf warns.
    ``write_affine(source, affine, path)``
        Copy a file with another affine and the same pixels.
    ``read_set(path)``
        Like `read`, for all files of the set that this one is a part of.

    Examples
    --------
    >>> class Npy:
    ...     suffixes = (".npy",)
    ...     def claims(self, path, head):
    ...         return 50 * head.startswith(b"\\x93NUMPY")
    ...     def read(self, path):
    ...         return [Image(np.load(path))]
    >>> isinstance(Npy(), FileFormat)
    True
    """

    @property
    def suffixes(self) -> tuple[str, ...]:
        """The ends of its files' names, in lower case. They choose a writer, but not a reader."""

    def claims(self, path: Path, head: bytes) -> int:
        """Say whether a file is its own. Every format is asked of every file, so it must be quick.

        Parameters
        ----------
        path : Path
            A file or a folder.
        head : bytes
            The file's first 1024 bytes; empty for a folder.

        Returns
        -------
        claim : int
            0 if it is not its own. The highest claim reads. The built-in formats give 50 for their
            signatures, and 60 or 70 for a special kind of another format's files.
        """

    def read(self, path: Path) -> Sequence[Image]:
        """Read a file. jrf turns any exception into an error that names the file.

        Parameters
        ----------
        path : Path
            One that it has claimed.

        Returns
        -------
        series : sequence of Image
            One image for each series, such as a scene or a stage position, with its `Meaning`, and
            lazy if it can be. A movie is one image. A series' name is how a user picks it.
        """


@hookspec
def jrf_mixture_families() -> Mapping[str, Callable[..., Family]]:
    """Offer mixture families, for ``jrf.register(mixture=name)``.

    Returns
    -------
    factories : mapping of str to callable
        Each makes a `Family` when it is called without arguments.

    Examples
    --------
    >>> from jrf.plugins.families import StudentT
    >>> @hookimpl
    ... def jrf_mixture_families():
    ...     return {"cauchy": lambda: StudentT(dof=1)}
    >>> jrf_mixture_families()["cauchy"]().start(2).tolist()
    [1.0, 1.0]
    """
    raise NotImplementedError


@hookspec
def jrf_cost_terms() -> Mapping[str, Callable[..., CostTerm]]:
    """Offer cost terms, for ``jrf.Method(cost=name)``.

    Returns
    -------
    factories : mapping of str to callable
        Each makes a `CostTerm` when it is called without arguments.

    Examples
    --------
    >>> from jrf.plugins.costs.covariance import LocalCovariance
    >>> @hookimpl
    ... def jrf_cost_terms():
    ...     return {"noisy": lambda: LocalCovariance(floor=1e-3)}
    >>> isinstance(jrf_cost_terms()["noisy"](), CostTerm)
    True
    """
    raise NotImplementedError


@hookspec
def jrf_transform_models() -> Mapping[str, Callable[..., TransformModel]]:
    """Offer transform models, for ``jrf.register(transform=name)``.

    Returns
    -------
    factories : mapping of str to callable
        Each makes a `TransformModel` when it is called without arguments.

    Examples
    --------
    >>> from jrf import LinearModel
    >>> @hookimpl
    ... def jrf_transform_models():
    ...     return {"scale": lambda: LinearModel(("shift", "zoom"))}
    >>> isinstance(jrf_transform_models()["scale"](), TransformModel)
    True
    """
    raise NotImplementedError


@hookspec
def jrf_matchers() -> Mapping[str, Callable[..., Matcher]]:
    """Offer matchers. `jrf.register` asks all that are installed.

    Returns
    -------
    factories : mapping of str to callable
        Each makes a `Matcher` when it is called without arguments.

    Examples
    --------
    >>> from jrf.plugins.matchers.keypoints import Keypoints
    >>> @hookimpl
    ... def jrf_matchers():
    ...     return {"large-keypoints": lambda: Keypoints(effort=200, side=1024)}
    >>> isinstance(jrf_matchers()["large-keypoints"](), Matcher)
    True
    """
    raise NotImplementedError


@hookspec
def jrf_fusion_rules() -> Mapping[str, Callable[..., Rule]]:
    """Offer fusion rules, for ``jrf.fuse(rule=name)``.

    Returns
    -------
    factories : mapping of str to callable
        Each makes a `FusionRule` or a `PhysicalRule` when it is called without arguments.

    Examples
    --------
    >>> from jrf.plugins.fusion.default import DefaultRule
    >>> @hookimpl
    ... def jrf_fusion_rules():
    ...     return {"quick": lambda: DefaultRule(iterations=3)}
    >>> isinstance(jrf_fusion_rules()["quick"](), FusionRule)
    True
    """
    raise NotImplementedError


@hookspec
def jrf_metrics() -> Mapping[str, Callable[..., Metric]]:
    """Offer quality metrics, for ``jrf.score(metrics=[name])``.

    Returns
    -------
    factories : mapping of str to callable
        Each makes a `Metric` when it is called without arguments.

    Examples
    --------
    >>> from jrf.plugins.metrics import AverageGradient
    >>> @hookimpl
    ... def jrf_metrics():
    ...     return {"sharpness": AverageGradient}
    >>> isinstance(jrf_metrics()["sharpness"](), Metric)
    True
    """
    raise NotImplementedError


@hookspec
def jrf_placements() -> Mapping[str, Callable[..., Placement]]:
    """Offer tile placements, for ``jrf.mosaic(placement=name)``.

    Returns
    -------
    factories : mapping of str to callable
        Each makes a `Placement` when it is called without arguments.

    Examples
    --------
    >>> from jrf.plugins.placements import Features
    >>> @hookimpl
    ... def jrf_placements():
    ...     return {"wide-harris": lambda: Features(sift=False, radius=10)}
    >>> isinstance(jrf_placements()["wide-harris"](), Placement)
    True
    """
    raise NotImplementedError


@hookspec
def jrf_file_formats() -> Mapping[str, Callable[..., FileFormat]]:
    """Offer file formats. `jrf.read` asks all that are installed, and `jrf.write` goes by suffix.

    Returns
    -------
    factories : mapping of str to callable
        Each makes a `FileFormat` when it is called without arguments.
    """
    raise NotImplementedError
