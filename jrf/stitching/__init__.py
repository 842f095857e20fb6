"""Mosaics: where the tiles of a scan lie, whether that can be trusted, and their blend."""

from functools import partial

from jrf import _submodule

__getattr__ = partial(_submodule, __name__)
