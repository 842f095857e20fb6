"""A mosaic's report: its verdicts, drawn on it."""

from collections import Counter

import numpy as np

from jrf.figures import in_pixels
from jrf.image import Image
from jrf.mosaic_result import Mosaic
from jrf.report import templates
from jrf.report.previews import overview

MOST_LISTED = 100


def page(mosaic: Mosaic, image: Image | None) -> str:
    assert image
    lows, highs = (each[:, :-3:-1] for each in mosaic.poses.bounds(mosaic.scan.shapes))  # x, y
    names, seams = mosaic.names, []
    for seam in mosaic.seams:
        pair = [seam.first, seam.second]
        low, high = lows[pair].max(0), highs[pair].min(0)
        along = (high - low) * np.eye(2)[(high - low).argmax()] * 0.35
        seams.append(
            {
                "names": f"{names[seam.first]} and {names[seam.second]}",
                "status": seam.status,
                "residual": in_pixels(seam.residual),
                "ends": np.round([(low + high) / 2 - along, (low + high) / 2 + along], 1).tolist(),
            }
        )
    centres = np.round((lows + highs) / 2, 1).tolist()
    return (
        templates()
        .get_template("mosaic.html")
        .render(
            mosaic=mosaic,
            picture=overview(image),
            size=mosaic.image.shape[:-3:-1],
            radius=round(mosaic.scan.shapes[:, -2:].min() / 25, 1),
            tiles=list(zip(names, mosaic.verdicts, centres, strict=True)),
            seams=seams,
            counts={
                "Tiles": Counter(mosaic.verdicts),
                "Seams": Counter(s["status"] for s in seams),
            },
            listed=sorted(
                (s for s in seams if s["status"] != "good"), key=lambda s: str(s["status"])
            )[:MOST_LISTED],
        )
    )
