"""A batch's report: its groups, the worst first."""

import math
from collections import Counter
from collections.abc import Sequence
from urllib.parse import quote

from jrf.batches.groups import folder_for
from jrf.batches.job import Outcome
from jrf.report import templates


def page(outcomes: Sequence[Outcome], *, linked: bool) -> str:
    rows = [
        {
            "name": each.group,
            "link": f"groups/{quote(folder_for(each.group))}/report.html"
            if linked and each.status != "error"
            else None,
            "status": each.status,
            "error": f"{each.error:.2f} px" if math.isfinite(each.error) else "unknown",
            "reason": f"{each.image}: {each.reason}" if each.image else each.reason,
        }
        for each in outcomes
    ]
    counts = Counter(each.status for each in outcomes)
    return templates().get_template("batch.html").render(rows=rows, counts=counts, subject="Group")
