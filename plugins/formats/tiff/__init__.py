"""TIFF, OME-TIFF, ImageJ stacks, and the slide formats that are TIFFs."""

from .reading import read, read_set
from .writing import write

__all__ = ["read", "read_set", "write"]
