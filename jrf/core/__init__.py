"""Pixels, threads and memory: what every other layer is made of."""

from functools import partial

from jrf import _submodule

__getattr__ = partial(_submodule, __name__)
