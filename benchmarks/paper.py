"""Rerun the experiments of Zhu et al. 2019: Tables I and II, and Figures 2 to 4."""

import argparse
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

from common import groups_in, heading, point_map, row, timed

# isort: split
import numpy as np
import peers
from scipy import ndimage

import jrf
from jrf.experiments import corrupt, displace, landscape, phantom

AFFINE = {"shift": 5, "degrees": 5, "scale": 0.05, "shear": 0.2}
# The folders that may hold each set, its displacements, and the paper's K.
SETS = {
    "phantom": ((), {"crop": False}, 4),
    "medical": (("medical", "brain"), {"shift": 5, "degrees": 5, "crop": False}, 4),
    "faces": (("faces",), {}, 5),
    "satellite": (("satellite",), AFFINE, 9),
}
PRESETS = {"ER": "orchard2010", "GMM": "li2016", "Student-t": "zhu2019", "default": "default"}
METRICS = {"qabf": "Q^AB/F", "mi": "MI, bits", "ag": "AG"}
NOISE_LEVELS = (0, 0.01, 0.02, 0.03, 0.04)


def scenes_of(name, folder):
    if name == "phantom":
        return [phantom()]
    folders = [folder / each for each in SETS[name][0] if folder and (folder / each).is_dir()]
    return [images for each in folders for _, images in groups_in(each)]


def eight_bit(image):
    return np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8)


def run_trial(name, scene, seed, noise, options, *, baseline):
    """Each method's APD, and each fusion's scores against the clean, truly aligned sources."""
    _, motion, n_components = SETS[name]
    model = "affine" if name == "satellite" else "rigid"
    trial = displace(scene, seed=seed, **motion)
    noisy = [corrupt(image, noise, seed=10 * seed + i) for i, image in enumerate(trial.images)]
    images, shape = [eight_bit(image) for image in noisy], trial.images[0].shape
    truth = [
        eight_bit(ndimage.affine_transform(x, trial.to_scene[0], 0, shape, mode="nearest"))
        for x in scene
    ]
    errors, fused = {}, {}
    if baseline:
        try:
            errors["MI"] = trial.apd(point_map(peers.simpleitk(noisy, model)))
        except RuntimeError:  # how ITK gives up
            errors["MI"] = np.inf
    for label, preset in PRESETS.items():
        changes = {"n_components": n_components, "own_start": options.own_start}
        method = jrf.Method.named(preset, **({} if preset == "default" else changes))
        result = jrf.register(images, transform=model, method=method, threads=1)
        errors[label] = trial.apd(result.map_points)
        if label == "ER":
            for pair, rule in (("ER-LP", "laplacian"), ("ER-SS", "statistical")):
                fused[pair] = jrf.fuse(result.aligned, rule=rule, threads=1)
        else:
            fused[label] = result.fused
    scores = {k: jrf.score(truth, image, metrics=METRICS, threads=1) for k, image in fused.items()}
    return errors, scores


def run_set(name, scenes, noise, options, *, baseline=False):
    errors, scores = defaultdict(list), defaultdict(list)
    for seed in range(options.trials):
        found = run_trial(name, scenes[seed % len(scenes)], seed, noise, options, baseline=baseline)
        for table, values in zip((errors, scores), found, strict=True):
            for label, value in values.items():
                table[label].append(value)
    means = {k: {m: np.mean([each[m] for each in v]) for m in METRICS} for k, v in scores.items()}
    return errors, means


def show_errors(title, columns):
    heading(f"{title}: median APD in px (trials over 3 px)", *map(str, columns))
    for label in next(iter(columns.values()))[0]:
        tables = [np.array(errors[label]) for errors, _ in columns.values()]
        row(label, *(f"{np.median(each):.3f} ({(each > 3).sum()})" for each in tables))


def show_scores(title, columns):
    heading(f"{title}: {' / '.join(METRICS.values())}", *map(str, columns))
    for label in next(iter(columns.values()))[1]:
        cells = [scores[label] for _, scores in columns.values()]
        row(label, *(f"{c['qabf']:.3f} / {c['mi']:.2f} / {c['ag']:.1f}" for c in cells))


def plot(by_noise, file):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.3), layout="constrained")
    for number, (axes, metric) in enumerate(zip(figure.subplots(1, 3), METRICS, strict=True), 2):
        for label in by_noise[0][1]:
            values = [scores[label][metric] for _, scores in by_noise.values()]
            axes.plot(list(by_noise), values, "o-", label=label)
        axes.set(title=f"Figure {number}", xlabel="noise level", ylabel=METRICS[metric])
    figure.axes[0].legend()
    figure.savefig(file, dpi=90)


def beside_elastix():
    views = landscape((1100, 1100))
    trial = displace([*views, views[0] * views[1], views[1] * views[2]], **AFFINE)
    images = [np.ascontiguousarray(image[:761, :748]) for image in trial.images]
    method = jrf.Method.named("zhu2019", n_components=9)
    heading("Six bands of 761 × 748, affine", "CPU seconds")
    ours = timed(lambda: jrf.register(images, transform="affine", method=method, threads=1).fused)
    row("zhu2019, to register and fuse", f"{ours[1]:.2f}")
    row("elastix, to register", f"{timed(partial(peers.elastix, images, 'affine'))[1]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="with medical/, faces/ and satellite/")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--own-start", action="store_true", help="each method from the outset")
    parser.add_argument("--plot", type=Path, default=Path("paper-figures.png"))
    options = parser.parse_args()
    warnings.simplefilter("ignore", jrf.AlignmentWarning)
    beside_elastix()
    found = {name: scenes for name in SETS if (scenes := scenes_of(name, options.folder))}
    by_set = {name: run_set(name, each, 0, options, baseline=True) for name, each in found.items()}
    show_errors("Table I", by_set)
    show_scores("Table II", by_set)
    by_noise = {
        level: run_set("phantom", found["phantom"], level, options) for level in NOISE_LEVELS
    }
    show_errors("The phantom by noise level", by_noise)
    show_scores("The phantom by noise level", by_noise)
    plot(by_noise, options.plot)


if __name__ == "__main__":
    main()
