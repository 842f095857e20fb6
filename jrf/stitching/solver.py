"""All tiles' positions from their seams' matches. Every placement shares this."""

import numpy as np

from jrf.arrays import Floats, Indices
from jrf.stitching.consensus import agreed
from jrf.stitching.scan import Matches, Scan
from jrf.stitching.stage import Stage


def solve(scan: Scan, matches: Matches) -> Floats:
    """The positions. A tile without a match goes where the stage's errors elsewhere suggest."""
    chosen = agreed(scan, matches, Stage.fit(scan, matches))
    stage = Stage.fit(scan, [[match] if match else [] for match in chosen])
    used = [match for match in chosen if match]
    if not used:
        return stage.positions
    return adjust(
        scan.pairs[[match is not None for match in chosen]],
        np.array([match.offset for match in used]),
        np.array([match.precision for match in used]),
        stage.positions,
        3 * stage.jitter,
    )


def adjust(
    pairs: Indices, differences: Floats, precisions: Floats, prior: Floats, spread: float
) -> Floats:
    """Robust least squares for values (n, k), from differences within pairs and a weak prior."""
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    count, k = prior.shape
    columns = (pairs[:, None, :] * k + np.arange(k)[:, None]).ravel()
    signs, starts = np.tile([-1.0, 1.0], len(pairs) * k), np.arange(0, len(columns) + 1, 2)
    design = sparse.csr_array((signs, columns, starts), (len(pairs) * k, count * k))
    wanted = differences.ravel() - design @ prior.ravel()
    pull, blocks = sparse.eye_array(count * k, format="csr") / spread**2, np.arange(len(pairs) + 1)
    weights, transposed = precisions, design.T.tocsr()
    for _ in range(3):
        weighted = transposed @ sparse.bsr_array((weights, blocks[:-1], blocks)).tocsr()
        change = spsolve(weighted @ design + pull, weighted @ wanted)
        misses = (wanted - design @ change).reshape(-1, k)
        surprise = np.einsum("si,sij,sj->s", misses, precisions, misses)
        # Lenses distort, so real seams all miss by more than their noise explains.
        typical = max(float(np.median(surprise)), 1.0)
        weights = precisions / (1 + surprise / (6 * typical))[:, None, None]
    adjusted: Floats = prior + change.reshape(count, k)
    return adjusted
