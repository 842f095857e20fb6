"""How well a known scene is recovered: by estimation, sharpening and focus stacking."""

import argparse
import warnings
from functools import partial
from pathlib import Path

from common import groups_in, heading, row, timed

# isort: split
import cv2
import numpy as np
from scipy import ndimage

import jrf
from jrf.experiments import displace, landscape


def fine_error(found, scene):
    """Without the low frequencies, which alpha leaves free."""
    gaps = np.asarray(found, float) - scene
    return np.std(gaps - ndimage.gaussian_filter(gaps, 4))


def estimation(groups, rng):
    rules = {
        "`estimate`": {"rule": "estimate"},
        "`estimate`, Gaussian": {"rule": "estimate", "mixture": "gaussian"},
        "`sage`": {"rule": "sage"},
        "`sage`, Gaussian": {"rule": "sage", "mixture": "gaussian"},
        "`default`": {},
        "`mean`": {"rule": "mean"},
    }
    heading("Rule", "Five repeated shots", "Gains of 1, -1, 1, 0 and 1", "ns a source pixel")
    scenes, cases = [60 + 130 * group[0][:256, :256] for group in groups], []
    for gains in ([1] * 5, [1, -1, 1, 0, 1]):
        clean = [128 + np.multiply.outer(gains, scene - 128) for scene in scenes]
        cases.append([np.uint8((x + 4 * rng.standard_t(2.5, x.shape)).clip(0, 255)) for x in clean])
    large = np.tile(cases[0][0], (1, 4, 4))
    for name, options in rules.items():
        fuse = partial(jrf.fuse, **options, threads=1)
        shares = [
            [
                fine_error(fuse(x), y) / fine_error(x[0], y)
                for x, y in zip(case, scenes, strict=True)
            ]
            for case in cases
        ]
        speed = 1e9 * timed(partial(fuse, large))[1] / large.size
        row(name, *(f"{x:.2f}" for x in np.mean(shares, 1)), f"{speed:.0f}")


def coarsened(bands):
    blurred = np.array([cv2.GaussianBlur(band, (0, 0), 2) for band in bands])
    return (
        blurred[:, 1::4, 1::4]
        + blurred[:, 2::4, 1::4]
        + blurred[:, 1::4, 2::4]
        + blurred[:, 2::4, 2::4]
    ) / 4


def enlarged(bands):
    return np.array([cv2.resize(x, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC) for x in bands])


def glp(coarse, pan):
    """MTF-GLP with regression gains, on OpenCV. It is told the blur."""
    seen = coarsened(pan[None])
    gains = [np.polyfit(seen.ravel()[::7], band.ravel()[::7], 1)[0] for band in coarse]
    return enlarged(coarse) + np.multiply.outer(np.float32(gains), pan - enlarged(seen)[0])


def sharpening(groups):
    def ours(coarse, pan, register=True):
        image = jrf.Image(coarse, channel_axis=0)
        return jrf.sharpen(image, pan, register=register, threads=1).pixels

    heading("Method", "RMS error over cubic's", "With bands 2 px out of line", "ms, for 2048²")
    truths = [np.array(group[:4])[:, :280, :280] for group in groups]
    large = np.pad(truths[0], [(0, 0), (0, 1768), (0, 1768)], "reflect")
    for name, method, fast in (("jrf", ours, partial(ours, register=False)), ("MTF-GLP", glp, glp)):
        shares = []
        for truth, shift in ((truth, shift) for shift in (0, 2) for truth in truths):
            found = method(coarsened(np.roll(truth, shift, 2)), truth[1:].mean(0))
            errors = [
                (x - truth)[:, 12:-12, 12:-12].std() for x in (found, enlarged(coarsened(truth)))
            ]
            shares.append(errors[0] / errors[1])
        seconds = timed(partial(fast, coarsened(large), large[1:].mean(0)), repeats=3)[1]
        row(
            name, *(f"{x:.2f}" for x in np.reshape(shares, (2, -1)).mean(1)), f"{1e3 * seconds:.0f}"
        )


def sharpest(stack):
    """Each pixel from the plane with the largest smoothed Laplacian, on OpenCV."""
    edges = (cv2.Laplacian(cv2.GaussianBlur(np.float32(x), (0, 0), 1), -1) for x in stack)
    best = np.argmax([cv2.GaussianBlur(x * x, (0, 0), 4) for x in edges], 0)
    return np.take_along_axis(stack, best[None], 0)[0]


def focusing(groups, rng):
    heading("Method", "PSNR at noise 0.005", "At 0.03", "ms, for 7 × 1536²")
    scenes, stacks = [1000 + 4000 * group[0][:256, :256] for group in groups], []
    for noise, scene in ((noise, scene) for noise in (0.005, 0.03) for scene in scenes):
        depth = ndimage.zoom(rng.uniform(0, 6, (4, 4)), 64)[: len(scene), : scene.shape[1]].clip(
            0, 6
        )
        blurs = np.array([ndimage.gaussian_filter(scene, step / 4) for step in range(25)])
        steps = np.rint(4 * np.abs(depth - np.arange(7)[:, None, None])).astype(int)
        stacks.append(np.uint16(rng.normal(np.take_along_axis(blurs, steps, 0), 4000 * noise)))
    for name, method in (
        ("`focus`", partial(jrf.fuse, rule="focus", threads=1)),
        ("Sharpest plane", sharpest),
    ):
        errors = [np.std(method(x) - y) for x, y in zip(stacks, scenes * 2, strict=True)]
        psnr = np.reshape(20 * np.log10(4000 / np.array(errors)), (2, -1)).mean(1)
        seconds = timed(partial(method, np.tile(stacks[0], (1, 6, 6))), repeats=3)[1]
        row(name, *(f"{x:.1f}" for x in psnr), f"{1e3 * seconds:.0f}")


def outliers(groups, rng):
    heading("Components K and R", "APD with blots: Gaussian", "Student-t")
    trials = [
        displace([x[:200, :200] for x in groups[n % len(groups)][:3]], shift=3, degrees=2, seed=n)
        for n in range(12)
    ]
    for image in (image for trial in trials for image in trial.images):
        for y, x in rng.integers(0, 170, (40, 2)):
            image[y : y + 8, x : x + 8] = rng.integers(2)
    for joint, noise in ((1, 1), (6, 2)):
        method = jrf.Method.named("zhu2019", n_components=joint, noise_components=noise)
        register = partial(jrf.register, transform="rigid", method=method)
        errors = [
            [trial.apd(register(trial.images, mixture=family).map_points) for trial in trials]
            for family in ("gaussian", "student-t")
        ]
        row(f"{joint} and {noise}", *(f"{x:.3f}" for x in np.mean(errors, 1)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="with groups of four or more bands")
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)
    groups = [images for _, images in groups_in(folder)] if folder else [landscape((400, 400))]
    warnings.simplefilter("ignore", jrf.AlignmentWarning)
    estimation(groups, rng)
    sharpening(groups)
    focusing(groups, rng)
    outliers(groups, rng)


if __name__ == "__main__":
    main()
