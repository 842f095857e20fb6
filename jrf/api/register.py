"""`jrf.register`: its options, checked and handed to the registration."""

from collections.abc import Iterable
from typing import Any

from jrf.api.result import Result
from jrf.core.memory import Budget, Memory
from jrf.core.method import Frame, Method
from jrf.core.threads import Progress, Workers
from jrf.errors import warn_of_alignment
from jrf.hookspecs import Family, Rule, TransformModel
from jrf.io import inputs
from jrf.io.inputs import ImageLike
from jrf.registration.record import Settings
from jrf.registration.run import register_group


def register(
    images: Iterable[ImageLike],
    *,
    transform: str | TransformModel = "auto",
    reference: int = 0,
    method: str | Method = "default",
    mixture: str | Family | None = None,
    fusion: str | Rule | None = None,
    masks: Iterable[ImageLike | None] | None = None,
    initial: Iterable[Any] | None = None,
    mirror: bool = False,
    max_shift: float | None = None,
    smoothness: float | None = None,
    channel: int | None = None,
    frame: Frame = "reference",
    seed: int = 0,
    threads: int | None = None,
    max_memory: Memory = None,
    progress: Progress | None = None,
) -> Result:
    """Align a group of images of one scene, all at once.

    Parameters
    ----------
    images : iterable of array_like or path or Image
        Two or more images, all 2-D or all 3-D. They may differ in shape and sensor. They are not
        copied, so leave them unchanged until the result's `aligned` and `fused` have been computed.
    transform : str or TransformModel, default "auto"
        "translation", "rigid", "similarity", "affine", "homography", "lens", "bspline",
        "diffeomorphic", or a plugin's
        model. "auto" takes the simplest matrix that predicts the ties, or rigid for volumes
        with an affine.
    reference : int, default 0
        The image whose grid the outputs have. It has no special weight in the estimate.
    method : str or Method, default "default"
        "default", "zhu2019" [1]_, "li2016" [2]_, "orchard2010" [3]_, or a `Method` with other
        settings.
    mixture : str or Family, optional
        The mixture family, in place of the method's: "student-t", "gaussian", or a plugin's.
    fusion : str or FusionRule or PhysicalRule, optional
        The rule that makes ``result.fused``. By default, the fused image F if the method estimates
        it, or else the rule "default".
    masks : iterable, optional
        For each image, None, or an image of its shape that is true where it may be used to
        register.
    initial : iterable, optional
        For each image, None, or a matrix (ndim + 1, ndim + 1) or transform from any common
        coordinates into its world coordinates. Or the pixel indices (n_points, ndim) of the same
        few points in each image. A matrix may be a homography.
    mirror : bool, default False
        Whether an image may be the reflection of the others.
    max_shift : float, optional
        How far an image's centre may move from its start, against the reference. It is in pixels
        of the coarser of the two.
    smoothness : float, optional
        For "diffeomorphic": the sigma of each step's smoothing, in the reference's world units. By
        default 2 voxels; or in 2-D, 8 pixels or a hundredth of the side if that is more.
    channel : int, optional
        The channel to register by, in images that have several. By default, the luminance of RGB
        and the mean of other channels.
    frame : {"reference", "common", "union"}, default "reference"
        What the outputs cover, on the reference's lattice: the reference, the common area of the
        images that did not fail, or their union.
    seed : int, default 0
        Chooses the windows that are compared. The same seed gives the same bits.
    threads : int, optional
        How many threads to use. By default, one for each core.
    max_memory : int or str, optional
        In bytes, or as in "2GiB". By default, half of the machine's or container's memory.
        Images that do not fit in it are read only in part, and the result's images are then lazy.
    progress : callable, optional
        Called as ``progress(stage, done)``, with the name of a stage and the share of the work that
        is done, from 0 to 1. It may raise an exception to cancel.

    Returns
    -------
    result : Result
        The transforms and a verdict for each image. It makes the aligned and fused images on first
        use.

    Raises
    ------
    InputError
        If an image or an option cannot be used.

    Warns
    -----
    AlignmentWarning
        For each image whose verdict is not ok.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/
    .. [2] Y. Li, Z. He, H. Zhu, W. Zhang and Y. Wu, "Jointly registering and fusing images from
       multiple sensors", Information Fusion 27, 85-94, 2016.
    .. [3] J. Orchard and R. Mann, "Registering a multisensor ensemble of images", IEEE Transactions
       on Image Processing 19(5), 1236-1247, 2010.

    Examples
    --------
    Two sensors see one scene, 3 rows apart.

    >>> from jrf.experiments import landscape
    >>> visible, infrared = landscape((120, 150))[:2]
    >>> result = register([visible[3:], infrared[:-3]], transform="rigid")
    >>> result.map_points([[50, 60]], source=1).round().tolist()
    [[47.0, 60.0]]
    """
    chosen = Method.named(method)
    settings = Settings(
        transform,
        chosen,
        mixture or chosen.mixture,
        fusion,
        channel,
        seed,
        frame,
        bool(mirror),
        max_shift,
        smoothness,
    )
    settings.check()
    budget = Budget.of(max_memory)
    with Workers(threads, progress) as workers:
        workers.report("Reading", 0.0)
        group = inputs.as_group(images, workers, most=budget.pixels)
        reference = inputs.index_into(reference, len(group), "reference")
        inputs.require_one_space(group)
        masked = inputs.with_masks(group, masks)
        record = register_group(masked, settings, reference, initial, workers, budget)
    workers.report("Registered", 1.0)
    for index, verdict in enumerate(record.verdicts):
        if verdict.status != "ok":
            name = inputs.label(index, group[index])
            warn_of_alignment(f"{name}: {verdict.status}. {verdict.reason}")
    return Result.of(record, images=tuple(group), threads=threads, max_memory=max_memory)
