"""The files of a result that version 0.1.0 wrote, which has no list of them."""

import json
from contextlib import suppress
from pathlib import Path

from jrf.io.formats import suffixes
from jrf.output.storage import RECORD

MOSAIC = ("positions.csv", "TileConfiguration.txt")


def files_in(folder: Path) -> list[str]:
    names: list[str] = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads((folder / RECORD).read_bytes())
        for index, image in enumerate(record["images"]):
            names.append((image["aligned"] or {"file": f"aligned/{image['name']}"})["file"])
            names += [f"transforms/{index}.{end}" for end in ("txt", "tfm", "mha")]
        names += [record["fused"]["file"]] if record["fused"] else []
        names += [RECORD, "motion.csv", "report.html", "batch.json"]
    if all((folder / name).is_file() for name in MOSAIC):
        names += [*MOSAIC, "report.html", *(f"mosaic{end}" for end in suffixes(written=True))]
    return [name for name in map(str, names) if (folder / name).exists()]
