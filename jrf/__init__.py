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
import importlib.util
import pkgutil

# In a checkout this folder hides the installed package, which has the kernels and the plugins.
__path__ = pkgutil.extend_path(__path__, __name__)

# Each name is imported on first use, so that ``jrf --help`` does not wait for NumPy.
_EXPORTS = {
    "api.fuse": ["fuse", "score", "source_map"],
    "api.mosaic": ["mosaic", "Mosaic"],
    "api.register": ["register"],
    "api.result": ["Result", "load"],
    "batches.job": ["Outcome"],
    "batches.run": ["batch"],
    "core.image": ["Image"],
    "core.lazy": ["LazyArray"],
    "core.method": ["Method"],
    "core.threads": ["Workers"],
    "errors": ["AlignmentWarning", "InputError", "PluginWarning"],
    "geometry": ["LinearModel", "LinearTransform", "MatrixMap"],
    "hookspecs": [
        "Scene",
        "Deformation",
        "Family",
        "FusionRule",
        "LearningFamily",
        "LocalRule",
        "Metric",
        "Placement",
        "PreparingRule",
        "SurveyingRule",
        "Transform",
        "TransformModel",
        "WeighingRule",
        "hookimpl",
    ],
    "io.files": ["read", "read_frames", "write"],
    "mixture": ["Mixture"],
    "registration.quality.verdict": ["Verdict"],
    "registration.record": ["Model"],
    "resampling.route": ["Route"],
    "ties": ["Match", "Scan"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def _submodule(package: str, name: str) -> object:
    """A package's ``__getattr__``, so that ``jrf.fusion.sage`` needs only ``import jrf``."""
    if (
        not name.isidentifier()
        or name[0] == "_"
        or not importlib.util.find_spec(f"{package}.{name}")
    ):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(f"{package}.{name}")


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        return _submodule(__name__, name)
    return getattr(importlib.import_module(f"jrf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
