"""Figures that may be unknown, as people and programs are given them."""

import math


def in_pixels(value: float) -> str:
    return f"{value:.2f} px" if math.isfinite(value) else "unknown"


def for_json(value: float) -> float | None:
    """JSON has no infinity, and no NaN."""
    return value if math.isfinite(value) else None
