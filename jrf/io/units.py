"""Units of length and time, as files spell them."""

import re
import unicodedata

PREFIXES = {
    "Y": ("yotta", 24), "Z": ("zetta", 21), "E": ("exa", 18), "P": ("peta", 15), "T": ("tera", 12),
    "G": ("giga", 9), "M": ("mega", 6), "k": ("kilo", 3), "h": ("hecto", 2), "da": ("deca", 1),
    "": ("", 0), "d": ("deci", -1), "c": ("centi", -2), "m": ("milli", -3), "µ": ("micro", -6),
    "n": ("nano", -9), "p": ("pico", -12), "f": ("femto", -15), "a": ("atto", -18),
    "z": ("zepto", -21), "y": ("yocto", -24),
}  # fmt: skip
MICROMETRES = {
    **{symbol + "m": 10.0 ** (power + 6) for symbol, (_, power) in PREFIXES.items()},
    **{name + "meter": 10.0 ** (power + 6) for name, power in PREFIXES.values()},
    **dict.fromkeys(("um", "micron"), 1.0),
    **dict.fromkeys(("Å", "A", "angstrom", "ångström"), 1e-4),
    **dict.fromkeys(("in", "inch", "inche"), 25_400.0),
    **dict.fromkeys(("ft", "foot"), 304_800.0),
    **dict.fromkeys(("yd", "yard"), 914_400.0),
    **dict.fromkeys(("mi", "mile"), 1_609_344e3),
    **{"thou": 25.4, "li": 25_400 / 12, "pt": 25_400 / 72},
}
# By the names that OME-Zarr has: the symbol that OME-TIFF has, and the length in seconds.
TIMES = {
    **{name + "second": (symbol + "s", 10.0**power) for symbol, (name, power) in PREFIXES.items()},
    **{"minute": ("min", 60.0), "hour": ("h", 3600.0), "day": ("d", 86_400.0)},
}
TIME_NAMES = {
    **{spelling: name for name, (symbol, _) in TIMES.items() for spelling in (name, symbol)},
    **{"sec": "second", "msec": "millisecond", "usec": "microsecond", "us": "microsecond"},
    "hr": "hour",
}


def micrometres(unit: object) -> float | None:
    """The length of a unit; None for "pixel", and for all else that is no length."""
    return next((MICROMETRES[x] for x in _spellings(unit) if x in MICROMETRES), None)


def time_unit(unit: object) -> str | None:
    """Its name, as `jrf.Meaning` has it."""
    return next((TIME_NAMES[x] for x in _spellings(unit) if x in TIME_NAMES), None)


def _spellings(unit: object) -> tuple[str, str]:
    """As a symbol, and as a name. ImageJ escapes all but ASCII."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), str(unit))
    text = unicodedata.normalize("NFC", text).strip().replace("\N{GREEK SMALL LETTER MU}", "µ")
    return text, text.lower().removesuffix("s").replace("metre", "meter")
