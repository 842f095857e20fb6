"""For file formats: the parts of a `Meaning` that a format has no place for."""

import json
from collections.abc import Container
from dataclasses import replace

from jrf.core.image import Image
from jrf.core.meaning import UNSTATED, Channel, Meaning

KEY = "JRF_MEANING"


def text_of(meaning: Meaning, *names: str, **perhaps: bool) -> str | None:
    """Those of some fields that are set, as JSON, for a format that can keep a text."""
    noted = {name: getattr(meaning, name) for name in (*names, *filter(perhaps.get, perhaps))}
    noted = {name: value for name, value in noted.items() if value != getattr(UNSTATED, name)}
    return json.dumps(noted, default=vars) if noted else None


def restored(meaning: Meaning, text: str | None, n_channels: int) -> Meaning:
    """With what `text_of` gave, unless another program has since dropped channels."""
    noted = json.loads(text or "{}")
    if "channels" in noted:
        noted["channels"] = [Channel(**each) for each in noted["channels"]]
    if "palette" in noted:
        noted["palette"] = {int(key): tuple(colour) for key, colour in noted["palette"].items()}
    fits = not any(n_channels % (len(noted.get(key, ())) or 1) for key in ("times", "channels"))
    return replace(meaning, **noted) if noted and fits else meaning


def losses(image: Image, stored: Container[str]) -> list[str]:
    """What an image has, of the things below, beyond what a format stores."""
    meaning, channels = image.meaning, image.meaning.channels
    present = {
        "coordinates": image.space,
        "channel names": any(each.name for each in channels),
        "units": any(each.unit not in (None, "HU") for each in channels),  # a CT's go unsaid
        "scale": any((each.scale, each.offset) != (1, 0) for each in channels),
        "no-data value": any(each.nodata is not None for each in channels),
        "palette": meaning.palette,
        "time step": meaning.interval,
    }
    return [f"its {name}" for name, has in present.items() if has and name not in stored]
