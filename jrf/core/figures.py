"""Figures that may be unknown, as people and programs are given them."""

import math


def in_pixels(value: float) -> str:
    return f"{value:.2f} px" if math.isfinite(value) else "unknown"


def in_units(value: float, unit: str) -> str:
    """With three digits, or more before the point."""
    if not math.isfinite(value):
        return "unknown"
    return f"{value:.0f} {unit}" if value >= 100 else f"{round(value, 4):.3g} {unit}"


def for_json(value: float) -> float | None:
    """JSON has no infinity, and no NaN."""
    return value if math.isfinite(value) else None
