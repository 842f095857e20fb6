"""The error of a deformation."""

import numpy as np

from jrf.core.arrays import Floats
from jrf.registration.matching.measure import GroupEvidence, nearest
from jrf.registration.optimize.deform import FieldFit
from jrf.registration.optimize.sparse import first_field, nodes_of

WIDESPREAD = 0.7  # agreement in this share of the regions vouches for all of a field


def field_errors(fit: FieldFit) -> Floats:
    """Between each two images, in pixels of the frame.

    It is the sampling error; and where regions give no evidence, the field's own size.
    """
    measured, everyone = GroupEvidence(fit.group), range(len(fit.group))
    shares = [
        max(measured.between(i, (j,)).share for j in nearest(i, everyone)[1:]) for i in everyone
    ]
    jacobian = first_field(fit.group, fit.free).jacobian(fit.windows.centres)
    field = (jacobian @ nodes_of(fit.group, fit.free)).reshape(fit.noise.shape)
    unsure = np.maximum(1 - np.array(shares) / WIDESPREAD, 0)
    errors: Floats = np.hypot(
        2 * _apart(fit.noise), _apart(field) * np.maximum(unsure, unsure[:, None])
    )
    return errors


def _apart(motions: Floats) -> Floats:
    """The mean distance between each two images' motions, (window, image, axis)."""
    some = motions[:: len(motions) // 512 + 1]
    apart: Floats = np.linalg.norm(some[:, None] - some[:, :, None], axis=-1).mean(0)
    return apart
