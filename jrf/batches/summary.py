"""A batch's table and report: its groups, the worst first."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from jrf.batches.groups import folder_for
from jrf.batches.job import Outcome
from jrf.core.figures import in_pixels
from jrf.io import atomic, tables
from jrf.output.folder import REPORT
from jrf.report.pages import templates

TABLE = "summary.csv"


def sum_up(outcomes: Sequence[Outcome], home: Path, *, linked: bool) -> None:
    rows = [
        [
            tables.as_text(x.group),
            x.status,
            f"{x.error:.3g}",
            *map(tables.as_text, (x.image, x.reason)),
        ]
        for x in outcomes
    ]
    table = tables.written([["group", "status", "error", "image", "reason"], *rows], ",")
    texts = {TABLE: table, REPORT: _page(outcomes, linked=linked)}
    with atomic.staged([home / name for name in texts]) as drafts:
        for text, draft in zip(texts.values(), drafts, strict=True):
            atomic.write_text(text, draft)


def _page(outcomes: Sequence[Outcome], *, linked: bool) -> str:
    rows = [
        {
            "name": each.group,
            "link": f"groups/{quote(folder_for(each.group))}/report.html"
            if linked and each.status != "error"
            else None,
            "status": each.status,
            "error": in_pixels(each.error),
            "reason": f"{each.image}: {each.reason}" if each.image else each.reason,
        }
        for each in outcomes
    ]
    counts = Counter(each.status for each in outcomes)
    return templates().get_template("batch.html").render(rows=rows, counts=counts, subject="Group")
