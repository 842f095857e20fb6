"""The built-in components. They import only what a third party's plugin can."""

from collections.abc import Callable, Mapping
from functools import partial

import jrf
from jrf.formation import Formation
from jrf.fusion.sage import Sage

from .costs.covariance import LocalCovariance
from .costs.formation import JointFormation
from .costs.intensity import JointIntensity
from .families import Gaussian, StudentT
from .formats import FORMATS
from .fusion.default import DefaultRule
from .fusion.estimate import Estimate
from .fusion.focus import Focus
from .fusion.simple import Laplacian, Mean
from .matchers.fourier import Fourier
from .matchers.grid import Grid
from .matchers.header import Extents, Start
from .matchers.keypoints import Keypoints
from .metrics import AverageGradient, EdgePreservation, MutualInformation, StructuralSimilarity
from .placements import Correlation, Features, Nominal
from .transforms.bspline import BSpline
from .transforms.diffeomorphic import Diffeomorphic
from .transforms.lens import Lens


@jrf.hookimpl
def jrf_mixture_families() -> Mapping[str, Callable[..., jrf.Family]]:
    return {"student-t": StudentT, "gaussian": Gaussian}


@jrf.hookimpl
def jrf_cost_terms() -> Mapping[str, Callable[..., jrf.CostTerm]]:
    return {"covariance": LocalCovariance, "intensity": JointIntensity, "formation": JointFormation}


@jrf.hookimpl
def jrf_transform_models() -> Mapping[str, Callable[..., jrf.TransformModel]]:
    motions = ("shift", "turn", "zoom", "shear", "tilt")
    return {
        "translation": partial(jrf.LinearModel, motions[:1], wider="affine"),
        "rigid": partial(jrf.LinearModel, motions[:2], wider="affine"),
        "similarity": partial(jrf.LinearModel, motions[:3], wider="affine"),
        "affine": partial(jrf.LinearModel, motions[:4], wider="homography"),
        "homography": partial(jrf.LinearModel, motions, linear_start="affine", coarse=False),
        "lens": Lens,
        "bspline": BSpline,
        "diffeomorphic": Diffeomorphic,
    }


@jrf.hookimpl
def jrf_matchers() -> Mapping[str, Callable[..., jrf.Matcher]]:
    return {
        "start": Start,
        "extents": Extents,
        "grid": Grid,
        "keypoints": Keypoints,
        "fourier": Fourier,
        "fine-keypoints": partial(Keypoints, effort=60, side=512, count=1000),
    }


@jrf.hookimpl
def jrf_fusion_rules() -> Mapping[str, Callable[..., jrf.FusionRule | jrf.PhysicalRule]]:
    return {
        "default": DefaultRule,
        "estimate": Estimate,
        "focus": Focus,
        "sage": partial(Sage, Formation(StudentT())),
        # The papers' baseline SS: the formation model alone, on Laplacian coefficients.
        "statistical": partial(Sage, Formation(Gaussian(), n_components=0), coefficients=True),
        "laplacian": Laplacian,
        "mean": Mean,
    }


@jrf.hookimpl
def jrf_metrics() -> Mapping[str, Callable[..., jrf.Metric]]:
    return {
        "qabf": EdgePreservation,
        "mi": MutualInformation,
        "nmi": partial(MutualInformation, normalised=True),
        "ag": AverageGradient,
        "mssim": StructuralSimilarity,
    }


@jrf.hookimpl
def jrf_placements() -> Mapping[str, Callable[..., jrf.Placement]]:
    return {
        "correlation": Correlation,
        "harris": partial(Features, sift=False),
        "sift": partial(Features, sift=True),
        "nominal": Nominal,
    }


@jrf.hookimpl
def jrf_file_formats() -> Mapping[str, Callable[..., jrf.FileFormat]]:
    return FORMATS
