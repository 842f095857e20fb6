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

import importlib
import pkgutil

# In a checkout this folder hides the installed package, which has the kernels and the plugins.
__path__ = pkgutil.extend_path(__path__, __name__)

# Each name is imported on first use, so that ``jrf --help`` does not wait for NumPy.
_HOMES = {
    "AlignmentWarning": "errors",
    "Deformation": "hookspecs",
    "Family": "hookspecs",
    "FusionRule": "hookspecs",
    "Image": "image",
    "InputError": "errors",
    "LazyArray": "lazy",
    "LearningFamily": "hookspecs",
    "LinearModel": "linear",
    "LinearTransform": "linear",
    "LocalRule": "hookspecs",
    "Match": "stitching.scan",
    "MatrixMap": "geometry",
    "Method": "presets",
    "Metric": "hookspecs",
    "Mixture": "mixture",
    "Model": "model",
    "Mosaic": "mosaic_result",
    "Outcome": "batches.job",
    "Placement": "hookspecs",
    "PluginWarning": "errors",
    "PreparingRule": "hookspecs",
    "Result": "result",
    "Route": "resampling.route",
    "Scan": "stitching.scan",
    "Scene": "fusion.scene",
    "SurveyingRule": "hookspecs",
    "Transform": "hookspecs",
    "TransformModel": "hookspecs",
    "Verdict": "registration.verdict",
    "WeighingRule": "hookspecs",
    "Workers": "threads",
    "batch": "batches.run",
    "fuse": "pipeline",
    "hookimpl": "hookspecs",
    "load": "output.storage",
    "mosaic": "mosaics",
    "read": "io",
    "read_frames": "io",
    "register": "pipeline",
    "score": "pipeline",
    "source_map": "pipeline",
    "write": "io",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'jrf' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jrf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
