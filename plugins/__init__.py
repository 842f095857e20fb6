"""The built-in components. They import only what a third party's plugin can."""

from collections.abc import Callable, Mapping
from functools import partial

import jrf
from jrf.formation import Formation
from jrf.sage import Sage

from .families import Gaussian, StudentT
from .fusion import DefaultRule, Laplacian, Mean
from .metrics import AverageGradient, EdgePreservation, MutualInformation, StructuralSimilarity


@jrf.hookimpl
def jrf_mixture_families() -> Mapping[str, Callable[..., jrf.Family]]:
    return {"student-t": StudentT, "gaussian": Gaussian}


@jrf.hookimpl
def jrf_transform_models() -> Mapping[str, Callable[..., jrf.TransformModel]]:
    return {
        "translation": partial(jrf.LinearModel, ("shift",)),
        "rigid": partial(jrf.LinearModel, ("shift", "turn")),
        "similarity": partial(jrf.LinearModel, ("shift", "turn", "zoom")),
        "affine": partial(jrf.LinearModel, ("shift", "turn", "zoom", "shear")),
    }


@jrf.hookimpl
def jrf_fusion_rules() -> Mapping[str, Callable[..., jrf.FusionRule]]:
    return {
        "default": DefaultRule,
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
