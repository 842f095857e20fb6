"""Coarse alignment, and the evidence that two images match."""
