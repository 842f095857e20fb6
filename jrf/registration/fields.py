"""The last stage under a transform model that fits dense fields itself."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jrf.core.arrays import Floats, Pixels
from jrf.registration.align import Alignment, evidence_gained
from jrf.registration.data.group import Group
from jrf.registration.data.models import Named, model_of
from jrf.registration.quality.verdict import OUTLINE, REPEATS, WEAK
from jrf.registration.settings import KEYFRAMES

FIELD_ERROR = 0.5  # pixels of the frame
UNPROVEN = (OUTLINE, REPEATS, WEAK)


def densely_deformed(linear: Alignment, name: Named) -> Alignment:
    """The images that match the reference, all at once. The others keep their matrices."""
    model: Any = model_of(name)
    context = linear.context
    group, reference = linear.group.under(model), context.reference
    matched = next(each for each in linear.coarse.components if reference in each)
    members, transforms = sorted(matched, key=lambda i: i != reference), list(group.transforms)
    if len(members) > 1:
        readers = [partial(_read, linear.group, index) for index in members]
        matrices = list(linear.group.matrices[members])
        smoothness = context.smoothness and context.smoothness / group.scales[reference]
        fields = model.deform(readers, matrices, group.shape, smoothness, context.workers)
        for index, field in zip(members, fields, strict=True):
            transforms[index] = field
    # A free field can match anything, so the ties must rule out chance before it is fitted.
    sure = next(each for each in linear.coarse.sure if reference in each)
    before = {i: linear.assessment.verdicts[i] for i in range(len(group)) if i not in sure}
    unproven = {i: x for i, x in before.items() if x.status == "failed" or x.reason in UNPROVEN}
    plain = replace(linear, group=group, model=name, settled=unproven)
    # What the matrix left undecided, the field has followed.
    errors = np.where(np.isfinite(linear.errors), np.minimum(linear.errors, FIELD_ERROR), np.inf)
    found = replace(plain, group=group.moved(transforms), errors=errors)
    if len(group) > KEYFRAMES.most_at_once:
        return found
    # The ties compare edge directions, which the fit has not used. Each patch's evidence is
    # capped, so a good field may add none; but it loses no more than chance would.
    chance = sum(abs(check.scored.best.evidence) for check in linear.checks.values()) ** 0.5
    return found if evidence_gained(linear, found) > -chance else plain


def _read(group: Group, index: int, spacing: float) -> tuple[Pixels, Floats]:
    pyramid = group.pyramids[index]
    level = pyramid.level(spacing * group.scales[index], whole=True)
    values = (level.pixels - np.float32(pyramid.low)) * np.float32(pyramid.gain)
    return values.clip(-1, 2), level.from_world @ group.matrices[index]
