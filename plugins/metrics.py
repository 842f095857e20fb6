"""Quality metrics for fused images."""

from dataclasses import dataclass

import numpy as np

from jrf import Workers, filters, kernels
from jrf.arrays import Pixels


@dataclass(frozen=True)
class EdgePreservation:
    """Xydeas and Petrovic's Q^AB/F, from 0 to about 1. A volume is scored in all three planes."""

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        kept = total = 0.0
        for across in range(3 if fused.ndim == 3 else 1):
            stack = np.ascontiguousarray(np.moveaxis(filters.volumes(sources), across + 1, 1))
            planes = np.ascontiguousarray(np.moveaxis(filters.volume(fused), across, 0))
            rows = np.empty((planes.size // planes.shape[2], 2))
            workers.share(kernels.edge_preservation, stack, planes, rows, size=stack.size)
            kept, total = kept + rows[:, 0].sum(), total + rows[:, 1].sum()
        return float(kept / total) if total else 0.0
