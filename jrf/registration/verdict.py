"""Whether each image's alignment can be trusted."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jrf import geometry
from jrf.arrays import Floats
from jrf.registration.support import Survey

LARGEST_OK_ERROR = 1.0  # pixels


@dataclass(frozen=True)
class Verdict:
    """How far one image's alignment to the reference can be trusted.

    Attributes
    ----------
    status
        "ok" means within about a pixel, "failed" that nothing supports the alignment, and
        "doubtful" is the rest.
    error
        The standard error, in pixels of the coarser of the image and the reference.
    reason
        Why, and what to try.
    """

    status: Literal["ok", "doubtful", "failed"]
    error: float
    reason: str


def judge(survey: Survey, errors: Floats, reference: int) -> list[Verdict]:
    """An image needs a chain of supported pairs to the reference, and a small error."""
    group = survey.group
    agreed = survey.sets(lambda image, partners, support: support.agreed)
    sets = (
        agreed if len(agreed) == 1 else survey.sets(lambda image, partners, support: support.some)
    )
    pixels = [
        geometry.pixel_size(p.affine) / s for p, s in zip(group.pyramids, group.scales, strict=True)
    ]
    in_pixels = errors[reference] / np.maximum(pixels, pixels[reference])

    def verdict(index: int, error: float) -> Verdict:
        if index == reference:
            return Verdict("ok", 0.0, "It is the reference.")
        if not any(index in members and reference in members for members in sets):
            if [index] in sets:
                reason = "It matches no other image. Check that it shows the same scene."
            elif [reference] in sets:
                reason = "The reference matches no other image. Choose another reference."
            else:
                reason = "It matches some images, but none of them matches the reference."
            return Verdict("failed", math.inf, reason)
        if not any(index in members and reference in members for members in agreed):
            reason = "Some regions match at another position. Try a wider transform model."
            return Verdict("doubtful", error, reason)
        if not error <= LARGEST_OK_ERROR:
            reason = "The scene does not fix its position well. Try a simpler transform model."
            return Verdict("doubtful", error, reason)
        return Verdict("ok", error, "Its edges agree with the group's.")

    return [verdict(index, float(error)) for index, error in enumerate(in_pixels)]
