"""Whether each image's alignment can be trusted."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.core.components import Components
from jrf.registration.data.group import Group
from jrf.registration.data.models import Named
from jrf.registration.matching.measure import Connections
from jrf.registration.optimize.newton import Terms


@dataclass(frozen=True)
class Alignment:
    """Errors and misfits are in pixels of the frame, between each two images.

    In a large group there is one for each image, to the frame.
    """

    group: Group
    model: Named
    components: Components  # that supported each other in the coarse alignment
    connections: Connections
    errors: Floats
    misfits: Floats
    terms: Terms  # as fitted to `members`
    members: tuple[int, ...]


Status = Literal["ok", "doubtful", "failed"]

LARGEST_OK_ERROR = 1.0  # pixels

NOTHING = (
    "It matches no other image. Check that it shows the same scene, or give a start in `initial`."
)
ODD_REFERENCE = "The reference matches no other image. Choose another reference."
OTHER_COMPONENT = (
    "It matches some images, but none that match the reference. Give a start in `initial`."
)
TOO_SIMPLE = "The transform model is too simple for it. Try a wider one."
OUTLIERS = "Some regions match at another position. Try a wider model, or mask what has moved."
NO_EDGES = "Its intensities match, but it shares no edges to confirm that. Look at it."
LOOSE = "The scene leaves a motion free, as a disc does its rotation. Try a simpler model."
IMPRECISE = (
    "It shares too little detail to be placed within a pixel. Look at it, or try a simpler model."
)


@dataclass(frozen=True)
class Verdict:
    """How far one image's alignment to the reference can be trusted.

    Attributes
    ----------
    status : {"ok", "doubtful", "failed"}
        "ok" means within about a pixel, "failed" that nothing supports the alignment, and
        "doubtful" is the rest.
    error : float
        The expected error, in pixels of the coarser of the image and the reference. It is 0 for the
        reference, and infinite for an image that failed.
    reason : str
        Why, and what to try. It is for people to read, and its words may change.

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> result = jrf.register([scene[3:], scene[:-3]], transform="translation")
    >>> result.verdicts[1].status, result.verdicts[1].error < 1
    ('ok', True)
    """

    status: Status
    error: float
    reason: str


def judge(found: Alignment, reference: int) -> list[Verdict]:
    """An image needs a chain of evidence to the reference, and a small error."""
    group = found.group
    agreeing, by_edges, supported, coarse = (
        set(next(members for members in components if reference in members))
        for components in (*found.connections, found.components)
    )
    alone = {members[0] for members in found.connections.some if len(members) == 1}
    errors, misfits = (
        each[reference] if each.ndim == 2 else np.hypot(each, each[reference])
        for each in (found.errors, found.misfits)
    )
    pairs = zip(group.pyramids, group.scales, strict=True)
    sizes = [geometry.pixel_size(pyramid.affine) / scale for pyramid, scale in pairs]
    pixels = np.maximum(sizes, sizes[reference])

    def verdict(index: int) -> Verdict:
        error, misfit = float(errors[index] / pixels[index]), float(misfits[index] / pixels[index])
        total = math.hypot(error, misfit)
        if index == reference:
            return Verdict("ok", 0.0, "It is the reference.")
        if index in coarse and misfit > max(error, LARGEST_OK_ERROR):
            return Verdict("doubtful", total, TOO_SIMPLE)
        if index not in supported and index not in coarse:
            odd = ODD_REFERENCE if len(supported) == 1 else OTHER_COMPONENT
            return Verdict("failed", math.inf, NOTHING if index in alone else odd)
        if index in by_edges and index not in agreeing:
            return Verdict("doubtful", total, OUTLIERS)
        if index in supported and index not in by_edges:
            return Verdict("doubtful", max(total, LARGEST_OK_ERROR), NO_EDGES)
        if index not in supported or index not in coarse or not total <= LARGEST_OK_ERROR:
            reason = LOOSE if math.isinf(error) and index in coarse else IMPRECISE
            return Verdict("doubtful", total, TOO_SIMPLE if misfit > error else reason)
        return Verdict("ok", total, "Its edges agree with the group's.")

    return [verdict(index) for index in range(len(group))]
