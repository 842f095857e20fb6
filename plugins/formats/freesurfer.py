"""FreeSurfer's MGH and MGZ. The world is RAS."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from jrf import Header, Image
from jrf.core.limits import check_shape

KEPT = ("tr", "flip_angle", "te", "ti", "dof")


def read(file: Path) -> list[Image]:
    with nibabel.openers.ImageOpener(str(file)) as stream:
        loaded: Any = nibabel.MGHImage.from_stream(stream.fobj)
        check_shape(loaded.shape[:3], 1)
        stored = np.asarray(loaded.dataobj)
    image = Image(
        stored.astype(stored.dtype.newbyteorder("=")),
        affine=loaded.affine,
        channel_axis=3 if stored.ndim > 3 else None,
        space="RAS",
        header=Header("freesurfer", {key: loaded.header[key] for key in KEPT}),
    )
    return [image]


def write(image: Image, file: Path) -> None:
    channels = image.channels
    pixels = channels[0] if len(channels) == 1 else np.moveaxis(channels, 0, -1)
    out: Any = nibabel.MGHImage(pixels, image.affine)
    if image.header and image.header.format == "freesurfer":
        for key, value in image.header.fields.items():
            out.header[key] = value
    nibabel.save(out, file)
