"""Tile placement beside other tools, its growth, and how often each selector picks the best."""

import argparse
import warnings
from functools import partial
from pathlib import Path

from common import heading, row, timed

# isort: split
import numpy as np
from scipy import ndimage

import jrf
from jrf.experiments import cut_tiles, landscape

PLACEMENTS = ("harris", "sift", "nominal")


def ours(tiles, stage):
    return jrf.mosaic(tiles, positions=stage, threads=1).positions


def ashlar(tiles, stage):
    """At its fastest: given an error threshold, it skips its permutation test."""
    from ashlar import reg

    class Metadata(reg.Metadata):
        _num_images, num_channels, pixel_size, pixel_dtype = len(tiles), 1, 1.0, tiles[0].dtype

        def tile_position(self, i):
            return stage[i]

        def tile_size(self, i):
            return np.array(tiles[i].shape)

    class Reader(reg.Reader):
        metadata = Metadata()

        def read(self, series, c):
            return tiles[series]

    aligner = reg.EdgeAligner(Reader(), max_shift=30, filter_sigma=1, do_make_thumbnail=False)
    aligner.compute_threshold = lambda: setattr(aligner, "max_error", np.inf)
    aligner.run()
    return aligner.positions


def multiview(tiles, stage):
    import dask
    from multiview_stitcher import msi_utils, registration, spatial_image_utils

    views = [
        msi_utils.get_msim_from_sim(
            spatial_image_utils.get_sim_from_array(
                tile, dims=["y", "x"], translation={"y": y, "x": x}, transform_key="stage"
            ),
            scale_factors=[],
        )
        for tile, (y, x) in zip(tiles, stage, strict=True)
    ]
    with dask.config.set(scheduler="synchronous"):
        found = registration.register(views, reg_channel_index=0, transform_key="stage")
    return stage + [np.squeeze(each.values)[:2, 2] for each in found]


def errors_of(found, true):
    """Of the tiles whose true position is not NaN."""
    gaps = (np.asarray(found) - true)[np.isfinite(true[:, 0])]
    return np.linalg.norm(gaps - np.median(gaps, 0), axis=1)


def scans(slides, trials, largest=5, **options):
    """Tiles with only blank glass in their overlaps get no true position: no tool can know it."""
    details = [ndimage.gaussian_filter(x, 1) - ndimage.gaussian_filter(x, 6) for x in slides]
    for seed in range(trials):
        slide, detail = slides[seed % len(slides)], details[seed % len(slides)]
        grid = np.minimum(largest, (np.array(slide.shape) - 612) // 461 + 1)
        tiles, stage, true = cut_tiles(slide, tuple(grid), seed=seed, **options)
        seen = np.zeros(len(tiles), bool)
        for pair in jrf.Scan([jrf.Image(tile) for tile in tiles], stage).pairs:
            corners = true[pair].astype(int)
            seen[pair] |= (
                detail[tuple(map(slice, corners.max(0), corners.min(0) + 512))].std() > 0.008
            )
        if seen.sum() > 1:
            yield tiles, stage, np.where(seen[:, None], true, np.nan)


def beside_peers(slides, trials):
    heading("Jitter, px", "Tool", "Median error, px", "Worst tile, px", "CPU ms for 25 tiles")
    for jitter in (3, 8):
        cases = list(scans(slides, trials, jitter=jitter))
        for name, tool in (("jrf", ours), ("ASHLAR", ashlar), ("multiview-stitcher", multiview)):
            try:
                tool(*(each[:2] for each in cases[0][:2]))  # imports are not timed
            except ImportError:
                row(jitter, name, "not installed", "", "")
                continue
            chosen = cases[: len(slides)] if tool is multiview else cases
            runs = [timed(partial(tool, tiles, stage)) for tiles, stage, _ in chosen]
            errors = [errors_of(run[0], case[2]) for run, case in zip(runs, chosen, strict=True)]
            seconds = np.median([25 * run[1] / len(run[0]) for run in runs])
            figures = np.median([each.mean() for each in errors]), max(map(max, errors))
            row(jitter, name, f"{figures[0]:.3f}", f"{figures[1]:.2f}", f"{1000 * seconds:.0f}")


def growth(slide):
    heading("Tiles of 256 px", "Placing, CPU ms a tile", "Blending", "Worst tile, px")
    ours(*cut_tiles(slide, (2, 2))[:2])  # imports are not timed
    for side in (10, 20, 40):
        tiles, stage, true = cut_tiles(slide, (side, side), 256, overlap=0.2)
        result, placing = timed(partial(jrf.mosaic, tiles, positions=stage, threads=1))
        blending = timed(partial(getattr, result, "image"))[1]
        times = (f"{1000 * seconds / len(tiles):.1f}" for seconds in (placing, blending))
        row(f"{side} × {side}", *times, f"{errors_of(result.positions, true).max():.2f}")


def selectors(slides, trials):
    """A pick is right if its mean error is within 0.1 px or a tenth of the best one's."""
    outcomes = {name: [] for name in ("default", "she", "she-interval")}
    for noise in (0.01, 0.04, 0.08):
        for tiles, stage, true in scans(slides, trials, 3, noise=noise):
            for name, picks in outcomes.items():
                try:
                    result = jrf.mosaic(
                        tiles, positions=stage, placement=PLACEMENTS, selection=name
                    )
                except jrf.InputError:  # blank glass
                    continue
                errors = [errors_of(rank.positions, true).mean() for rank in result.ranking]
                right = errors[0] <= max(min(errors) + 0.1, 1.1 * min(errors))
                picks.append((right, min(errors) > 1, not result.good))
    heading("Selector", "Picks the best", "Flags that none is within 1 px", "False flags")
    for name, picks in outcomes.items():
        right, hopeless, flagged = np.array(picks).T
        shares = (right, flagged[hopeless], flagged[~hopeless])
        row(name, *(f"{each.sum()} of {len(each)}" for each in shares))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="*", type=Path, help="images of 1600 px a side or more")
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--only", choices=["peers", "growth", "selectors"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    scene = landscape((2500, 2500))[0]
    images = [jrf.read(file) for file in options.slides]
    slides = [image.grey() / np.iinfo(image.dtype).max for image in images] or [scene]
    for name, job in (
        ("peers", partial(beside_peers, slides, options.trials)),
        ("growth", partial(growth, scene)),
        ("selectors", partial(selectors, slides, 2 * options.trials)),
    ):
        if options.only in (None, name):
            job()


if __name__ == "__main__":
    main()
