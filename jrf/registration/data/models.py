"""Which transform models a registration locates with, fits, and checks against."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from jrf import geometry, hookspecs, registry
from jrf.core.arrays import Floats
from jrf.core.image import Image
from jrf.errors import InputError
from jrf.geometry import generators, lattice, velocities
from jrf.hookspecs import Deformation, TransformModel
from jrf.registration.data.group import Group

Named = str | TransformModel


@dataclass(frozen=True)
class Models:
    """Each is a name or an object."""

    fitted: Named
    coarse_models: tuple[Named, ...]  # tried in turn
    wider: Named | None  # fitted as a check
    auto: bool = False  # whether the wider or a simpler one may take the fitted one's place
    deformable: Named | None = None  # fitted after all that

    SIMPLER = ("translation", "rigid", "similarity")

    @classmethod
    def choose(cls, wanted: Named, images: Sequence[Image]) -> Self:
        ndim = images[0].ndim
        if wanted == "auto":
            physical = any(
                image.space or (image.affine != np.eye(ndim + 1)).any() for image in images
            )
            if ndim == 2 or not physical:
                return cls("affine", ("rigid", "affine"), "homography" if ndim == 2 else None, True)
            wanted = "rigid"  # a scanner knows the size of its voxels
        return cls.given(wanted, ndim)

    @classmethod
    def given(cls, wanted: Named, ndim: int) -> Self:
        """The optional attributes of a model are read here, and in `motions_of`."""
        model = model_of(wanted)
        first, wider = getattr(model, "linear_start", None) or wanted, getattr(model, "wider", None)
        if ndim not in ndims_of(model):
            raise InputError(f"The transform {wanted!r} takes no {ndim}-D images. Choose another.")
        if isinstance(model.start(np.eye(ndim + 1), (100,) * ndim), Deformation):
            if first is wanted:
                raise InputError(f"{wanted!r} is a deformation, and must name a linear_start.")
            return cls(first, ("rigid", first), None, deformable=wanted)
        if not wider:
            return cls(wanted, (first,), None)
        check = model_of(wider)
        # No volume is seen in perspective.
        if ndim not in ndims_of(check) or (ndim == 3 and "tilt" in motions_of(check, ndim)):
            return cls(wanted, (first,), None)
        return cls(wanted, (first, wider) if getattr(check, "coarse", True) else (first,), wider)

    def settled(self, chosen: Named, ndim: int) -> Self:
        """With the model that "auto" has chosen."""
        return self.given(chosen, ndim) if self.auto else self


def model_of(named: Named) -> TransformModel:
    return registry.get(hookspecs.jrf_transform_models, named)


def ndims_of(model: TransformModel) -> Sequence[int]:
    return getattr(model, "ndims", (2, 3))


def nearest_under(model: TransformModel, group: Group, starts: Sequence[Floats]) -> Group:
    """The placement that a model can reach from the starting poses, and is nearest to a group's."""
    motions, points = motions_of(model, group.ndim), geometry.lattice(group.shape)
    moved = [
        geometry.apply(np.linalg.inv(start), transform(points))
        for start, transform in zip(starts, group.transforms, strict=True)
    ]
    poses = [s @ geometry.fit(moved[0], m, motions) for s, m in zip(starts, moved, strict=True)]
    return Group.place(group.pyramids, poses, model)


def motions_of(model: TransformModel, ndim: int) -> frozenset[str]:
    """Which of the motions of `generators` any transform model can make."""
    if hasattr(model, "motions"):
        return frozenset(model.motions)
    shape = (100,) * ndim
    points = lattice(shape)
    own = model.start(np.eye(ndim + 1), shape).jacobian(points).reshape(points.size, -1)

    def spanned(motion: str) -> bool:
        wanted = velocities(generators(motion, ndim), points).reshape(points.size, -1)
        return bool(np.abs(own @ np.linalg.lstsq(own, wanted)[0] - wanted).max() < 1e-3)

    return frozenset(filter(spanned, ("shift", "turn", "zoom", "shear")))
