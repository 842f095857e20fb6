"""The whole plugin contract: one hook and one protocol for each kind of component.

A plugin is a module named by an entry point in the group ``jrf``. Each hook that it implements
returns a mapping from names to factories, which jrf calls without arguments. Components are
immutable, and may be called from several threads at once.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
import pluggy

from jrf.core.arrays import Box, Floats, Pixels, Shape
from jrf.core.method import Method
from jrf.core.threads import Workers
from jrf.ties import Matches, Scan

if TYPE_CHECKING:
    from scipy.sparse import csr_array

hookspec = pluggy.HookspecMarker("jrf")
hookimpl = pluggy.HookimplMarker("jrf")

# Like `FusionRule.fuse`, for the sources in one box of the scene.
ChunkFusion = Callable[[Pixels, Box, Workers], Pixels]


@runtime_checkable
class Family(Protocol):
    """An elliptical distribution, as a function of the squared Mahalanobis distance.

    Each component of a mixture has one shape parameter, such as the degrees of freedom.
    """

    def start(self, n_components: int) -> Floats:
        """The first shape parameters, (n_components,)."""

    def evaluate(self, distance2: Pixels, dof: Floats, ndim: int) -> tuple[Pixels, Pixels]:
        """The log density for a unit scale matrix, and the latent weight.

        `distance2` is (blocks, n_components, samples), and so is each of the two new arrays. The
        weight is -2 times the slope of the log density in `distance2`.
        """


@runtime_checkable
class LearningFamily(Family, Protocol):
    """A family whose shape parameters EM can update."""

    def statistic(self, distance2: Pixels, dof: Floats, ndim: int) -> Pixels:
        """A value for each sample and component, shaped like `distance2`."""

    def update(self, dof: Floats, means: Floats, ndim: int) -> Floats:
        """New shape parameters, from the statistic's responsibility-weighted mean."""


class Batch(Protocol):
    """Every image's view of some small windows, as a `CostTerm` is shown them. Do not write to it.

    The windows come in blocks of 16, which lie along the last axis. A window that is not wholly
    inside an image is flat there.
    """

    @property
    def values(self) -> Pixels:
        """(n_blocks, n_images, n_pixels, 16): the intensities, on a range of about 0 to 1."""

    @property
    def gradients(self) -> Pixels:
        """(n_blocks, n_images, ndim, n_pixels, 16): their slopes, per sample."""

    @property
    def valid(self) -> Pixels:
        """(n_blocks, n_images, 16): 1 where a window is wholly inside an image, or else 0."""

    @property
    def jacobian(self) -> Pixels:
        """(n_blocks, 1 + ndim, ndim, n_parameters, 16), in samples.

        It is the transform's at each window's centre, and then its slope along each axis.
        """

    @property
    def index(self) -> int:
        """Its place among the batches. The same windows keep it until the next `start`."""

    def whole(self, n_pixels: int | None = None) -> Pixels:
        """(n_blocks, n_pixels, 16): 1 in the windows that every image covers."""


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
        """The term, ready for a new set of windows.

        Parameters
        ----------
        batch : Batch
            The first of them, which is a fair sample of all.
        method : Method
            The registration's settings.
        family : Family
            The mixture family that was asked for.
        rng : numpy.random.Generator
            The only source of randomness that it may use.
        """

    def accumulate(self, batch: Batch, gradient: Pixels, precision: Pixels) -> Any:
        """The E-step: add the term's derivatives in the intensities, in place.

        Parameters
        ----------
        batch : Batch
        gradient : ndarray of float32, shape (n_blocks, n_images, n_pixels, 16)
            The slope of the cost in each of ``batch.values``.
        precision : ndarray of float32, shape (n_blocks, n_images, n_images, 16)
            For one pixel of each window, a symmetric and positive semidefinite stand-in for the
            second derivatives. The entries off its diagonal are what tie the images together.

        Returns
        -------
        summary : object
            Whatever `update` needs from this batch.
        """

    def update(self, summaries: Sequence[Any]) -> "CostTerm":
        """The M-step: the term after an iteration, from each batch's summary, in their order."""


@runtime_checkable
class Transform(Protocol):
    """A map from the group's common frame, in pixels, to one image's world coordinates.

    It may also have ``inverse``, a function of points; otherwise jrf uses Newton's method. If it
    is a homogeneous ``matrix``, (ndim + 1, ndim + 1), having that makes resampling faster.
    """

    def __call__(self, points: Floats) -> Floats:
        """Map points (n, ndim)."""

    def jacobian(self, points: Floats) -> Any:
        """(n, ndim, n_parameters): how far each parameter of a step moves the points in the frame.

        ``self.stepped(step)(points)`` is close to ``self(points + self.jacobian(points) @ step)``.
        jrf asks one image's transform, and uses the answer for all.
        """

    def stepped(self, step: Floats) -> "Transform":
        """The transform after a small step, (n_parameters,)."""

    def to_dict(self) -> dict[str, Any]:
        """What `TransformModel.from_dict` needs, in types that JSON has."""


@runtime_checkable
class Deformation(Transform, Protocol):
    """A transform with many nodes, each of which moves the points near it along every axis.

    Its Jacobian is a sparse array (n_points, n_nodes), and a step is (n_nodes, ndim). Its model
    must name a ``linear_start``, which is fitted first.
    """

    @property
    def parameters(self) -> Floats:
        """(n_nodes, ndim), in pixels of the frame. They are 0 at the start."""

    @property
    def spacing(self) -> float:
        """The distance between neighbouring nodes, in pixels of the frame."""

    def penalty(self) -> "csr_array":
        """(n_nodes, n_nodes): the quadratic form of the bending energy, for each axis alike."""

    def refined(self) -> "Deformation":
        """The same map, with nodes half as far apart."""

    def stepped(self, step: Floats) -> "Deformation":
        """The transform after a step, or after as much of it as does not fold."""


@runtime_checkable
class TransformModel(Protocol):
    """A family of transforms.

    These are optional:

    ``wider = None``
        The name of a model that is fitted as a check. The verdict says if it would move an image.
    ``linear_start = None``
        The name of a model that makes the coarse alignment in its place.
    ``ndims = (2, 3)``
        The numbers of spatial axes that it takes.
    ``motions``
        Which of "shift", "turn", "zoom", "shear" and "tilt" it can make, as in `jrf.LinearModel`.
        By default they are found from its Jacobian.
    ``coarse = True``
        False if it is too free for the coarse alignment of a model that names it as ``wider``.
    """

    def start(self, matrix: Floats, shape: Shape) -> Transform:
        """The transform equal to an affine matrix, for a frame of `shape` pixels."""

    def from_dict(self, stored: Mapping[str, Any]) -> Transform:
        """The transform that gave this dictionary."""


@runtime_checkable
class FusionRule(Protocol):
    """A way to make one image of several that are aligned."""

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        """Fuse sources (n_sources, *shape), which it may overwrite. The scale is 0 to 255.

        NaN is missing. Where all sources are missing, the value returned is not used.
        """


@runtime_checkable
class PreparingRule(FusionRule, Protocol):
    """A rule that needs each source on its own grid first, to remove noise that warping smears."""

    def prepare(self, source: Pixels, sample: Pixels, workers: Workers) -> Pixels:
        """A cleaned copy of the source, or the source itself. It may look 8 pixels around each.

        The source may be a chunk, so take any statistics from `sample`. That is all of the source,
        or a plane of patches from it with missing rows between them.
        """


@runtime_checkable
class LocalRule(FusionRule, Protocol):
    """A rule that can fuse large images by chunk, since it looks only near each pixel."""

    @property
    def margin(self) -> int:
        """How far, in pixels."""


class Scene(Protocol):
    """Aligned sources that are too large to hold, as a `SurveyingRule` is shown them."""

    @property
    def shape(self) -> Shape:
        """That of the fused image."""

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

    def sample(self, workers: Workers, *, filled: bool = True) -> Pixels:
        """(n_sources, ...): patches from all over the scene, joined along the first axis.

        Unless they are `filled`, what is missing in them stays NaN.
        """

    def gather(self, look: Callable[[Pixels], Pixels], workers: Workers) -> Pixels:
        """Join what `look` makes of each filled chunk: any number of images at level `depth`."""

    def fill(self, sources: Pixels, box: Box, workers: Workers) -> None:
        """`filters.inpaint` on a chunk of the sources, as it would be on the whole of them."""

    def cut(self, coarse: Pixels, box: Box) -> Pixels:
        """A copy of a chunk's part of an image at level `depth`."""


@runtime_checkable
class SurveyingRule(FusionRule, Protocol):
    """A rule that can fuse large images by chunk, once it has looked over all of them."""

    def survey(self, scene: Scene, workers: Workers) -> ChunkFusion:
        """Gather the statistics and the low frequencies, and give what then fuses a chunk."""


@runtime_checkable
class WeighingRule(FusionRule, Protocol):
    """A rule that can favour some sources."""

    def weighted(self, weights: Sequence[float]) -> FusionRule:
        """The rule with a weight for each source, above 0 and at most 1."""


@runtime_checkable
class Metric(Protocol):
    """A measure of a fused image's quality."""

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        """Sources are (n_sources, *shape). All are on a scale of 0 to 255, with NaN missing."""


@runtime_checkable
class Placement(Protocol):
    """A way to measure the offsets between a scan's tiles. jrf solves for their positions.

    One that takes the stage as it is, and needs no overlap, declares ``measures = False``.
    """

    def match(self, scan: Scan, workers: Workers) -> Matches:
        """For each of ``scan.pairs``, its likely offsets as `jrf.Match`; none if it has none."""


@hookspec
def jrf_mixture_families() -> Mapping[str, Callable[..., Family]]:
    """Mixture families by name."""
    raise NotImplementedError


@hookspec
def jrf_cost_terms() -> Mapping[str, Callable[..., CostTerm]]:
    """Cost terms by name, for ``jrf.Method(cost=name)``."""
    raise NotImplementedError


@hookspec
def jrf_transform_models() -> Mapping[str, Callable[..., TransformModel]]:
    """Transform models by name."""
    raise NotImplementedError


@hookspec
def jrf_fusion_rules() -> Mapping[str, Callable[..., FusionRule]]:
    """Fusion rules by name."""
    raise NotImplementedError


@hookspec
def jrf_metrics() -> Mapping[str, Callable[..., Metric]]:
    """Quality metrics by name."""
    raise NotImplementedError


@hookspec
def jrf_placements() -> Mapping[str, Callable[..., Placement]]:
    """Tile placements by name."""
    raise NotImplementedError
