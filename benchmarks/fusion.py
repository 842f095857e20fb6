"""Each fusion rule's quality, and how the default rule's time and memory grow."""

import argparse
import tracemalloc
from functools import partial
from pathlib import Path

from common import groups_in, heading, row, timed

# isort: split
import numpy as np
import PIL.Image
from fusion_peers import guided

import jrf
from jrf.experiments import corrupt, landscape
from jrf.report.previews import contact_sheet

RULES = ("default", "sage", "statistical", "laplacian", "mean")


def eight_bit(images):
    return [np.rint(255 * image).astype(np.uint8) for image in images]


def quality(groups):
    clean = [eight_bit(images) for images in groups]
    noisy = [eight_bit(corrupt(x, 0.01, seed=i) for i, x in enumerate(each)) for each in groups]
    rules = {name: partial(jrf.fuse, rule=name, threads=1) for name in RULES}
    heading("Rule", "Q^AB/F", "Q^AB/F at noise level 0.01", "CPU ms a megapixel")
    for name, rule in {**rules, "guided filter (OpenCV)": guided}.items():
        fused, seconds = timed(lambda rule=rule: [rule(sources) for sources in clean])
        scores = [
            np.mean(
                [jrf.score(s, f, metrics="qabf")["qabf"] for s, f in zip(clean, each, strict=True)]
            )
            for each in (fused, map(rule, noisy))
        ]
        row(
            name,
            *(f"{q:.3f}" for q in scores),
            f"{1e9 * seconds / sum(s[0].size for s in clean):.0f}",
        )


def growth():
    heading("Sources", "CPU ms", "ns a source pixel", "Peak memory over the input as float32")
    tile = eight_bit(landscape((500, 500))[:3])
    cases = [(2, (500, 500)), (2, (1500, 2000)), (2, (5000, 6000)), (20, (1500, 2000))]
    for count, shape in [*cases, (2, (200, 200, 200))]:
        views = tile if len(shape) == 2 else eight_bit(landscape(shape))
        widths = [(0, n - m) for n, m in zip(shape, views[0].shape, strict=True)]
        sources = [np.pad(views[index % 3], widths, "reflect") for index in range(count)]
        seconds = timed(partial(jrf.fuse, sources, threads=1), repeats=3)[1]
        tracemalloc.start()
        jrf.fuse(sources, threads=1)
        size, peak = count * sources[0].size, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        figures = f"{1000 * seconds:.0f}", f"{1e9 * seconds / size:.0f}", f"{peak / (4 * size):.1f}"
        row(f"{count} × {' × '.join(map(str, shape))}", *figures)


def picture(file):
    views = [view[:220, :260] for view in landscape((300, 360), seed=3)]
    rows = []
    for level in (0, 0.01):
        sources = eight_bit(corrupt(views[index], level, seed=index) for index in (0, 2))
        panels = [*zip(("visible", "thermal"), sources, strict=True)]
        panels += [(rule, jrf.fuse(sources, rule=rule).pixels) for rule in RULES]
        rows.append([(name, pixels / 255) for name, pixels in panels])
    PIL.Image.fromarray(contact_sheet(rows)).convert("L").save(file, quality=70)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="with a folder for each aligned group")
    parser.add_argument("--picture", type=Path, help="only draw every rule on one scene")
    options = parser.parse_args()
    if options.picture:
        picture(options.picture)
        return
    quality(
        [images for _, images in groups_in(options.folder)] if options.folder else [landscape()]
    )
    growth()


if __name__ == "__main__":
    main()
