"""Pictures side by side, under captions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from jrf.arrays import Array

CAPTION_HEIGHT, GAP = 22, 6


def contact_sheet(rows: Sequence[Sequence[tuple[str, ArrayLike]]]) -> Array:
    """Captioned pictures of one size, with values from 0 to 1, side by side."""
    height, width = np.add(np.shape(rows[0][0][1])[:2], (CAPTION_HEIGHT, GAP)).tolist()
    sheet = Image.new("RGB", (len(rows[0]) * width - GAP, len(rows) * height), "white")
    for row, panels in enumerate(rows):
        for column, (caption, pixels) in enumerate(panels):
            levels = (255 * np.nan_to_num(np.asarray(pixels)).clip(0, 1)).round().astype(np.uint8)
            sheet.paste(Image.fromarray(levels), (column * width, row * height + CAPTION_HEIGHT))
            ImageDraw.Draw(sheet).text(
                (column * width + 2, row * height + 3), caption, "black", font_size=15
            )
    return np.asarray(sheet)
