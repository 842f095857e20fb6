"""`jrf.register`: its options, checked and handed to the registration."""

from collections.abc import Iterable
from typing import Any

from jrf.api.result import Result
from jrf.core.memory import Budget, Memory
from jrf.core.method import Frame, Method
from jrf.core.threads import Progress, Workers
from jrf.errors import warn_of_alignment
from jrf.hookspecs import Family, FusionRule, TransformModel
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
    fusion: str | FusionRule | None = None,
    masks: Iterable[ImageLike | None] | None = None,
    initial: Iterable[Any] | None = None,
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
    images
        Two or more arrays, paths or `Image` objects, all 2-D or all 3-D. They are not copied, so
        leave them unchanged until the result's `aligned` and `fused` have been computed.
    transform
        "translation", "rigid", "similarity", "affine", "homography", "bspline", or a plugin's
        model. "auto" takes the simplest matrix that the images do not reject, or rigid for volumes
        with an affine.
    reference
        The image whose grid the outputs have. It has no special weight in the estimate.
    method
        "default", "zhu2019", "li2016", "orchard2010", or a `Method` with other settings.
    mixture
        The mixture family, in place of the method's.
    fusion
        The rule that makes ``result.fused``. By default, F if the method estimates it, or else
        the rule "default".
    masks
        For each image, None or what is true where it may be used to register.
    initial
        For each image, None or a matrix or transform from any common coordinates into its world.
        Or the pixel indices (n, ndim) of the same few points in each.
    channel
        The channel to register by, in images that have several. By default, the luminance of RGB
        and the mean of other channels.
    frame
        What the outputs cover, on the reference's lattice: "reference", the "common" area of the
        images that did not fail, or their "union".
    seed
        Chooses the windows. The same seed gives the same bits.
    threads
        By default, one for each core.
    max_memory
        In bytes, or as in "2GiB"; by default half of the machine's. Images that do not fit in it
        are read only in part, and the result's images are then lazy.
    progress
        Called with the name of a stage and the share of the work that is done. It may raise an
        exception, to cancel.

    Warns
    -----
    AlignmentWarning
        For each image whose verdict is not ok.
    """
    chosen = Method.named(method)
    settings = Settings(transform, chosen, mixture or chosen.mixture, fusion, channel, seed, frame)
    settings.check()
    with Workers(threads, progress) as workers:
        workers.report("Reading", 0.0)
        group = inputs.as_group(images, workers, most=Budget.of(max_memory).pixels)
        reference = inputs.index_into(reference, len(group), "reference")
        inputs.require_one_space(group)
        masked = inputs.with_masks(group, masks)
        record = register_group(masked, settings, reference, initial, workers)
    workers.report("Registered", 1.0)
    for index, verdict in enumerate(record.verdicts):
        if verdict.status != "ok":
            name = inputs.label(index, group[index])
            warn_of_alignment(f"{name}: {verdict.status}. {verdict.reason}")
    return Result.of(record, images=tuple(group), threads=threads, max_memory=max_memory)
