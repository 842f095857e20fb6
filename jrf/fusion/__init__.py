"""Fusion: what surrounds any rule, and the parts that the built-in rules share."""

from functools import partial

from jrf import _submodule

__getattr__ = partial(_submodule, __name__)
