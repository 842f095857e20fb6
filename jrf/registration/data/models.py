"""Which transform models a registration aligns coarsely with, and fits."""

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

MATRIX_MODELS = ("translation", "rigid", "similarity", "affine", "homography")  # ever wider


@dataclass(frozen=True)
class Models:
    """Each is a name or an object."""

    fitted: Named
    coarse_models: tuple[Named, ...]  # tried in turn
    auto: bool = False  # whether any of `MATRIX_MODELS` may take the fitted one's place
    deformable: Named | None = None  # fitted after all that

    @classmethod
    def choose(cls, wanted: Named, images: Sequence[Image]) -> Self:
        ndim = images[0].ndim
        if wanted == "auto":
            physical = any(
                image.space or (image.affine != np.eye(ndim + 1)).any() for image in images
            )
            if ndim == 2 or not physical:
                return cls("affine", ("rigid", "affine"), True)
            wanted = "rigid"  # a scanner knows the size of its voxels
        return cls.given(wanted, ndim)

    @classmethod
    def given(cls, wanted: Named, ndim: int) -> Self:
        """The optional attributes of a model are read here, and in `motions_of`."""
        model = model_of(wanted)
        first, wider = getattr(model, "linear_start", None) or wanted, getattr(model, "wider", None)
        if ndim not in ndims_of(model):
            raise InputError(f"The transform {wanted!r} takes no {ndim}-D images. Choose another.")
        start = model.start(np.eye(ndim + 1), (100,) * ndim)
        if isinstance(start, Deformation) or hasattr(model, "deform"):
            if first is wanted:
                raise InputError(f"{wanted!r} is a deformation, and must name a linear_start.")
            return cls(first, ("rigid", first), deformable=wanted)
        usable = (
            wider and ndim in ndims_of(check := model_of(wider)) and getattr(check, "coarse", True)
        )
        return cls(wanted, (first, wider) if wider and usable else (first,))


def model_of(named: Named) -> TransformModel:
    return registry.get(hookspecs.jrf_transform_models, named)


def ndims_of(model: TransformModel) -> Sequence[int]:
    return getattr(model, "ndims", (2, 3))


def nearest_under(model: TransformModel, group: Group, starts: Sequence[Floats]) -> Group:
    """The placement that a model can reach from the starting poses, and is nearest to a group's."""
    motions, points = motions_of(model, group.ndim), geometry.lattice(group.shape)
    if "tilt" in motions:
        return group.under(model)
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
