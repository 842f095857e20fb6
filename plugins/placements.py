"""Ways to measure the offsets between overlapping tiles."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jrf import InputError, Match, Scan, Workers, filters
from jrf.core.arrays import Array, Floats, Pixels
from jrf.errors import missing_extra
from jrf.ties import Matches


@dataclass(frozen=True)
class Correlation:
    """The peaks of each overlap's band-passed, normalised cross-correlation."""

    def match(self, scan: Scan, workers: Workers) -> Matches:
        return scan.ties


@dataclass(frozen=True)
class Nominal:
    """The stage's positions, as they are."""

    measures: ClassVar[bool] = False

    def match(self, scan: Scan, workers: Workers) -> Matches:
        return [[] for _ in scan.pairs]


@dataclass(frozen=True)
class Features:
    """The offset that most pairs of like features agree on: Harris corners, or SIFT's."""

    sift: bool
    radius: int = 6  # pixels, of the patch that describes a corner
    agreement: float = 1.5  # pixels within which two pairs give one offset

    def match(self, scan: Scan, workers: Workers) -> Matches:
        if scan.ndim != 2:
            raise InputError("The placements harris and sift take only 2-D tiles.")
        try:
            import cv2
        except ModuleNotFoundError as error:
            raise missing_extra("This placement", error, "features") from error
        jobs = zip(scan.pairs.tolist(), scan.offsets(scan.stage), strict=True)
        return workers.map(lambda job: self._seam(cv2, scan, *job), jobs)

    def _seam(self, cv2: Any, scan: Scan, pair: list[int], centre: Floats) -> list[Match]:
        reach, found = 2 * scan.reach, []
        for tile, box in zip(pair, scan.boxes(pair, centre - reach, centre + reach), strict=True):
            grey = scan.grey(tile, box)
            levels = filters.to_levels(grey, filters.robust_range(grey, filters.STRETCH.tail))
            points, descriptors = self._describe(cv2, levels.astype(np.uint8))
            if len(points) < 3:
                return []
            found.append((points + np.array([each.start for each in box]), descriptors))
        (here, own), (there, other) = found
        gaps = (own * own).sum(1)[:, None] + (other * other).sum(1) - 2 * own @ other.T
        most_similar = gaps.argmin(1)
        offsets = (here - there[most_similar])[gaps.argmin(0)[most_similar] == np.arange(len(here))]
        offsets = offsets[(np.abs(offsets - centre) <= reach).all(1)]
        agree = np.linalg.norm(offsets[:, None] - offsets, axis=2) < self.agreement
        if not len(offsets) or agree.sum(1).max() < 3:
            return []
        best = offsets[agree[agree.sum(1).argmax()]]
        precision = np.eye(2) * len(best) / (best.var(0).mean() + 0.05)
        return [Match(best.mean(0), precision, 4 * float(np.log(len(best))))]

    def _describe(self, cv2: Any, image: Array) -> tuple[Floats, Pixels]:
        if self.sift:
            keys, descriptors = cv2.SIFT_create(500).detectAndCompute(image, None)
            return np.array([key.pt[::-1] for key in keys]), descriptors
        corners = cv2.goodFeaturesToTrack(image, 500, 0.001, 4, useHarrisDetector=True)
        points = np.zeros((0, 2), int) if corners is None else corners[:, 0, ::-1].astype(int)
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(image, self.radius, "reflect"), (2 * self.radius + 1,) * 2
        )
        patches = (
            windows[tuple(points.T)].reshape(-1, (2 * self.radius + 1) ** 2).astype(np.float32)
        )
        patches -= patches.mean(1, keepdims=True)
        return points.astype(float), patches / (np.linalg.norm(patches, axis=1)[:, None] + 1e-6)
