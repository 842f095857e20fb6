"""Joint registration and fusion of images from different sensors.

>>> import jrf
>>> from jrf.experiments import displace, landscape
>>> trial = displace(landscape(), shift=10, degrees=5)
>>> result = jrf.register(trial.images, transform="rigid")
>>> result
<jrf.Result: ok, ok, ok, ok>
>>> trial.apd(result.map_points) < 0.1
True
"""

import pkgutil

# In a checkout this folder hides the installed package, which has the kernels and the plugins.
__path__ = pkgutil.extend_path(__path__, __name__)

from jrf.errors import AlignmentWarning, InputError, PluginWarning
from jrf.geometry import MatrixMap
from jrf.hookspecs import (
    Family,
    FusionRule,
    LearningFamily,
    Metric,
    PreparingRule,
    Transform,
    TransformModel,
    WeighingRule,
    hookimpl,
)
from jrf.image import Image
from jrf.io import read, write
from jrf.linear import LinearModel, LinearTransform
from jrf.mixture import Mixture
from jrf.model import Model
from jrf.pipeline import fuse, register, score, source_map
from jrf.presets import Method
from jrf.registration.verdict import Verdict
from jrf.result import Result
from jrf.storage import load
from jrf.threads import Workers

__all__ = [
    "AlignmentWarning",
    "Family",
    "FusionRule",
    "Image",
    "InputError",
    "LearningFamily",
    "LinearModel",
    "LinearTransform",
    "MatrixMap",
    "Method",
    "Metric",
    "Mixture",
    "Model",
    "PluginWarning",
    "PreparingRule",
    "Result",
    "Transform",
    "TransformModel",
    "Verdict",
    "WeighingRule",
    "Workers",
    "fuse",
    "hookimpl",
    "load",
    "read",
    "register",
    "score",
    "source_map",
    "write",
]
