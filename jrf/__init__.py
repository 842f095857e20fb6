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
import re
from pathlib import Path

# In a checkout this folder hides the installed package, which has the kernels and the plugins.
__path__ = pkgutil.extend_path(__path__, __name__)

# The stub lists the public names. Each is imported on first use, so that ``jrf --help`` does not
# wait for NumPy.
_stub = Path(__file__).with_suffix(".pyi").read_text("utf-8")
_HOMES = {name: module for module, name in re.findall(r"from jrf\.(\S+) import (\w+)", _stub)}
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
