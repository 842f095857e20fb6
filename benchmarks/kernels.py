"""The E-step and evidence beside their peers, the gain from threads, and memory."""

import time
import tracemalloc
from functools import partial

from common import heading, row, timed

# isort: split
import numpy as np
from sklearn.mixture import GaussianMixture

import jrf
from jrf import hookspecs, kernels, registry
from jrf.evidence import Mass, combine
from jrf.experiments import displace, landscape
from jrf.mixture import Mixture, Samples

BATCH = 4096


def e_step():
    table = np.random.default_rng(0).standard_t(4, (64 * BATCH, 6)).astype(np.float32)
    theirs = GaussianMixture(9, init_params="random_from_data", tol=1e9, random_state=0)
    theirs.fit(table[:BATCH])
    their_time = timed(lambda: theirs.predict_proba(table), repeats=7)[1]
    heading("E-step, 6 dimensions, 9 components", "ns a sample", "Times scikit-learn's speed")
    row("scikit-learn, Gaussian", f"{1e9 * their_time / len(table):.0f}", 1)
    batches = [Samples.pack(part) for part in table.reshape(-1, BATCH, 6)]
    for name in ("student-t", "gaussian"):
        family = registry.get(hookspecs.jrf_mixture_families, name)
        fitted = (
            each.astype(float) for each in (theirs.weights_, theirs.means_, theirs.covariances_)
        )
        mixture = Mixture(family, *fitted, family.start(9))
        seconds = timed(lambda m=mixture: [m.expect(b).log_likelihood for b in batches], repeats=7)[
            1
        ]
        ours = f"jrf {kernels.LEVEL}, {name}"
        row(ours, f"{1e9 * seconds / len(table):.1f}", f"{their_time / seconds:.0f}")


def evidence():
    from pybelief import MassFunction

    frame, rng = "abcdefgh", np.random.default_rng(0)
    pair = [dict(enumerate(rng.dirichlet([1] * 255), 1)) for _ in range(2)]
    labels = {mask: tuple(x for i, x in enumerate(frame) if mask >> i & 1) for mask in pair[0]}
    ours = [Mass({labels[mask]: m for mask, m in each.items()}, frame=frame) for each in pair]
    first, second = (MassFunction(list(frame), each) for each in pair)
    heading("Combining two masses of 255 focal sets", "ms")
    row("pybelief", f"{1000 * timed(lambda: first.combine_dempster(second), repeats=21)[1]:.2f}")
    row("jrf", f"{1000 * timed(lambda: combine(*ours), repeats=21)[1]:.2f}")


def job(images, outputs, threads):
    result = jrf.register(images, transform="rigid", threads=threads)
    return [getattr(result, output) for output in outputs]


def large_jobs():
    heading("Job", "One thread, ms", "Two, ms", "Gain", "Peak memory over the input as float32")
    for shape in ((3000, 3000), (200, 200, 200)):
        images = displace(landscape(shape), shift=5, degrees=3, crop=False).images
        for outputs in ((), ("aligned",), ("fused",)):
            one, two = (
                timed(partial(job, images, outputs, n), repeats=5, clock=time.perf_counter)[1]
                for n in (1, 2)
            )
            tracemalloc.start()
            job(images, outputs, 2)
            peak = tracemalloc.get_traced_memory()[1] / sum(image.nbytes for image in images)
            tracemalloc.stop()
            name = f"{' and '.join(['register', *outputs])}, 4 × {' × '.join(map(str, shape))}"
            row(name, f"{1000 * one:.0f}", f"{1000 * two:.0f}", f"{one / two:.2f}", f"{peak:.2f}")


if __name__ == "__main__":
    e_step()
    evidence()
    large_jobs()
