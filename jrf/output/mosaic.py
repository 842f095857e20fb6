"""A mosaic's output folder."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jrf import io
from jrf.mosaic_result import Mosaic
from jrf.output.writing import Writers, check, check_format, in_format, write_all, write_text
from jrf.report.mosaic import page
from jrf.stitching import positions


def save(
    mosaic: Mosaic,
    folder: Path,
    format: io.Format | None,
    protected: Sequence[Path],
    *,
    overwrite: bool,
) -> None:
    check(folder, overwrite=overwrite)
    check_format(format)
    (name, image), names = in_format(mosaic.image, "mosaic", format, ".tif"), mosaic.names
    texts = {
        "positions.csv": positions.as_csv(names, mosaic.poses, mosaic.verdicts),
        "TileConfiguration.txt": positions.as_fiji(names, mosaic.poses),
    }
    writers: Writers = {
        name: partial(io.encode, image),
        **{name: partial(write_text, text) for name, text in texts.items()},
    }
    sources = [*protected, *(tile.path for tile in mosaic.scan.tiles if tile.path)]
    write_all(folder, writers, sources, mosaic.threads, partial(page, mosaic), (name, mosaic.image))
