"""DICOM: one file as a viewer shows it, and a series as a NIfTI file of it would be."""

from .series import read

__all__ = ["read"]
