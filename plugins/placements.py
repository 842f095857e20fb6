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
    """The placement "correlation": peaks of band-passed, normalised cross-correlation.

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((200, 300))[0]
    >>> tiles, stage = [scene[:, :200], scene[:, 100:]], np.array([[0.0, 0], [0, 97]])
    >>> jrf.mosaic(tiles, positions=stage, placement="correlation").positions[1].round().tolist()
    [0.0, 100.0]
    """

    def match(self, scan: Scan, workers: Workers) -> Matches:
        """Give the correlation peaks that jrf has already measured in each overlap.

        Parameters
        ----------
        scan : Scan
            The tiles, their stage positions and the correlation peaks.
        workers : Workers
            The threads to use.

        Returns
        -------
        matches : sequence of sequence of Match
            ``scan.ties``: for each of ``scan.pairs``, its peaks.

        Examples
        --------
        >>> from jrf import Image
        >>> scan = Scan([Image(np.zeros((100, 100)))] * 2, np.array([[0.0, 0], [0, 90]]))
        >>> peak = Match(np.array([1.0, 92.0]), np.eye(2), odds=15.0)
        >>> Correlation().match(scan.with_ties([[peak]]), Workers(1))[0][0].offset.tolist()
        [1.0, 92.0]
        """
        return scan.ties


@dataclass(frozen=True)
class Nominal:
    """The placement "nominal": the stage's positions, as they are. The tiles need not overlap.

    Examples
    --------
    >>> import jrf
    >>> tiles = [np.ones((20, 20))] * 2
    >>> jrf.mosaic(tiles, positions=[[0, 0], [0, 25]], placement="nominal").image.shape
    (20, 45)
    """

    measures: ClassVar[bool] = False

    def match(self, scan: Scan, workers: Workers) -> Matches:
        """Measure nothing, so that the tiles stay where the stage says.

        Parameters
        ----------
        scan : Scan
            The tiles, their stage positions and the correlation peaks.
        workers : Workers
            The threads to use.

        Returns
        -------
        matches : list of list
            An empty list for each of ``scan.pairs``.

        Examples
        --------
        >>> from jrf import Image
        >>> scan = Scan([Image(np.zeros((100, 100)))] * 2, np.array([[0.0, 0], [0, 90]]))
        >>> Nominal().match(scan, Workers(1))
        [[]]
        """
        return [[] for _ in scan.pairs]


@dataclass(frozen=True)
class Features:
    """The placements "harris" and "sift": the offset that most matched keypoints agree on.

    They are the two feature methods that [1]_ compares. They take 2-D tiles, and need OpenCV.

    Attributes
    ----------
    sift : bool
        Whether to use SIFT. Otherwise it uses Harris corners, described by normalised patches.
    radius : int, default 6
        Of the patch that describes a corner, in pixels.
    agreement : float, default 1.5
        The distance in pixels within which two pairs of keypoints give one offset.

    References
    ----------
    .. [1] Y. She, J. Wu, X. Chen, G. Ding, L. Lei, X. Cai and J. Wei, "No-reference image mosaicing
       method based on the generalized evidence theory".

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((200, 300))[0]
    >>> tiles, stage = [scene[:, :200], scene[:, 100:]], np.array([[0.0, 0], [0, 97]])
    >>> jrf.mosaic(tiles, positions=stage, placement="harris").positions[1].round().tolist()
    [0.0, 100.0]
    """

    sift: bool
    radius: int = 6  # pixels, of the patch that describes a corner
    agreement: float = 1.5  # pixels within which two pairs give one offset

    def match(self, scan: Scan, workers: Workers) -> Matches:
        """Match keypoints in each overlap, within twice ``scan.reach`` of the stage's offset.

        Parameters
        ----------
        scan : Scan
            The tiles, their stage positions and the correlation peaks.
        workers : Workers
            The threads to use.

        Returns
        -------
        matches : list of list of Match
            For each of ``scan.pairs``, one offset, or none if fewer than 3 pairs of keypoints
            agree.

        Raises
        ------
        InputError
            If the tiles are not 2-D, or OpenCV is not installed.

        Examples
        --------
        >>> import jrf
        >>> scene = jrf.experiments.landscape((200, 300))[0]
        >>> tiles, stage = [scene[:, :200], scene[:, 100:]], np.array([[0.0, 0], [0, 97]])
        >>> scan = Scan([jrf.Image(tile) for tile in tiles], stage)
        >>> [[match]] = Features(sift=False).match(scan, Workers(1))
        >>> np.allclose(match.offset, [0, 100], atol=0.5)
        True
        """
        if scan.ndim != 2:
            raise InputError("The placements harris and sift take only 2-D tiles.")
        try:
            import cv2
        except ModuleNotFoundError as error:
            raise missing_extra("This placement", error, "features") from error
        jobs = zip(scan.pairs.tolist(), scan.offsets(scan.stage), strict=True)
        return workers.map(lambda job: self._seam(cv2, scan, *job), jobs)

    def _seam(self, cv2: Any, scan: Scan, pair: list[int], centre: Floats) -> list[Match]:
        search_range, found = 2 * scan.reach, []
        boxes = scan.boxes(pair, centre - search_range, centre + search_range)
        for tile, box in zip(pair, boxes, strict=True):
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
        offsets = offsets[(np.abs(offsets - centre) <= search_range).all(1)]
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
        side, padded = 2 * self.radius + 1, np.pad(image, self.radius, "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side))
        patches = windows[tuple(points.T)].reshape(-1, side**2).astype(np.float32)
        patches -= patches.mean(1, keepdims=True)
        return points.astype(float), patches / (np.linalg.norm(patches, axis=1)[:, None] + 1e-6)
