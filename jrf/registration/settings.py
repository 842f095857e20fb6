"""The registration's tuned numbers, for 2-D and 3-D, and what the steps of one run share.

A sample is a pixel of the level that is being fitted. None of this is a public option.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jrf import hookspecs, registry
from jrf.core.method import Method
from jrf.core.threads import Workers
from jrf.hookspecs import CostTerm, Family, Matcher


@dataclass(frozen=True)
class Sampling:
    """Pyramids and windows. ``benchmarks/registration.py`` and ``scale.py`` move with these."""

    tail: float = 0.005  # the share of values at each end that does not set an image's range
    impulse_sample: int = 16_384  # pixels; one impulse among them is enough to remove all
    shortest_halved: int = 20  # pixels; a shorter axis would be left without a whole window
    fewest_samples: int = 16  # along any axis of the frame, so that thin images keep windows
    batch: int = 256  # windows that fit the cache, and are one thread's task
    spread_every: int = 4  # batches; one in so many covers the frame, and gives the Hessian
    candidates: int = 4  # points whose edge strength is measured, for each window drawn
    most_doubled: int = 1 << 22  # pixels of an image that is sampled as finely as a finer one
    # Of a lazy image, whose finest levels hold only patches.
    n_patches: int = 48
    patch_side: int = 256  # pixels
    patch_levels: int = 4  # that a patch serves, before it is too small for windows


@dataclass(frozen=True)
class Optimization:
    """The fit of a matrix. ``benchmarks/registration.py`` moves with these."""

    damping: float = 0.05  # of each image's own Hessian; it holds unobservable motions
    hessian_stride: int = 3  # pixels of a window; more of them do not change the step
    stale: float = 0.2  # samples moved, after which the Hessian is measured again
    longest_step: float = 1.5  # samples; the gradients say nothing of what lies further
    step_lengths: tuple[float, float] = (2.5, 8.0)  # times Newton's: at first, and at most
    history: int = 4  # steps that L-BFGS remembers
    quadratic: float = 0.4  # samples; only a shorter step tells the curvature
    # The share of the gradient that a step removed. Below the first it tells nothing of the
    # curvature, and above the second it has jumped over the minimum.
    progress: tuple[float, float] = (0.2, 1.7)
    negligible: float = 0.5  # of the sampling error: a step that needs no other
    negligible_afresh: float = 0.4  # the same, for the first step on new windows
    faint: float = 0.1  # samples; a larger sampling error leaves the curvature unknown
    samples_per_window: int = 8  # more windows than that would only overlap
    regions: int = 6  # along an axis; the windows in one share their errors
    most_condition: float = 12  # beyond it, only the pixel grid holds a disc's rotation
    fine_windows: int = 512  # that the finest level starts with
    fine_tolerance: float = 0.0075  # samples; a shorter step there counts as converged
    fine_growth: float = 6  # times as many more windows as would just do
    imprecise: float = 0.2  # samples; a level with a larger error shows too little that is shared
    sharp: float = 0.5  # of that; an image with less needs no coarser level, though others may
    coarsest_side: int = 160  # samples across the coarsest level that a fit may end at
    faint_error: float = 0.1  # samples; the sampling error that is enough above the finest level


@dataclass(frozen=True)
class FieldOptimization:
    """The fit of a deformation. ``benchmarks/deformable.py`` moves with these."""

    first_side: int = 48  # samples across the coarsest level
    nearest_nodes: float = 10  # samples; closer nodes would not each have their own windows
    windows_per_cell: int = 6
    n_windows: tuple[int, int] = (1024, 16384)  # at least, and at most
    n_nodes: tuple[int, int] = (400, 2000)  # a grid with fewer is always refined, with more never
    data_share: float = 0.15  # in between, the images must decide this much of a typical node
    decay: float = 6  # a blank part returns to the matrix over the frame's length divided by this
    first_weight: tuple[float, float] = (100, 3000)  # of the regularizer: at first, and at most
    weights: tuple[float, float] = (3, 1e7)  # its range as it adapts
    caution: float = 2.5  # times the weight that would best predict the images
    region: int = 10  # samples; windows closer than that share their errors
    iterations: tuple[int, int] = (4, 8)  # before the weight adapts, and in all
    longest_step: float = 2.0  # samples
    tolerance: float = 0.006  # samples; a shorter mean step counts as converged
    step_lengths: tuple[float, float] = (1.5, 4.0)  # times Newton's: at first, and at most
    damping: float = 0.005  # of each image's own Hessian, in each window
    solver: tuple[float, int] = (0.07, 40)  # conjugate gradients' tolerance and iterations


@dataclass(frozen=True)
class Keyframes:
    """Large groups. The series of ``benchmarks/deformable.py`` moves with these."""

    most_at_once: int = 10  # images; the joint fit costs the cube of their number
    count: int = 8
    block: int = 6  # images that are fitted together, beside two keyframes
    fresh_every: int = 16  # images checked, after which the reference's sampled fields are dropped
    least_overlap: float = 0.6  # of a keyframe with a block, or a nearer one is chosen


@dataclass(frozen=True)
class Matching:
    """The scorer and the graph. Scores are log odds. ``benchmarks/pairs.py`` moves with these."""

    sides: tuple[int, ...] = (64, 128, 256, 512)  # samples across an overlap; the second is usual
    refined_sides: tuple[int, int] = (24, 96)  # samples: the first and last level from the start
    blocks: tuple[float, ...] = (0.04, 0.5, 0.96)  # where sparse ties lie, along each axis
    centred: bool = True  # whether directions lose their local mean; in 3-D it doubles their cost
    bins: int = 8  # of mutual information; a patch has too few samples for more
    inlier_shares: tuple[float, ...] = (0.1, 0.3, 0.6, 0.9)  # of the patches, as the scorer assumes
    significant: float = 11.5  # for "ok": a false-alarm rate of 1e-5, which refitting raises
    plausible: float = 4.6  # a false-alarm rate of 1%; below it, an image has failed
    sure: float = 25  # so far beyond it that no costly search is made
    promising: float = 5  # evidence below which a proposal is not worth refitting
    near: float = 7  # the log of the number of placements that count as near the start
    refits: int = 3  # of a proposal on its own ties, at each level
    # For two amounts of evidence to a patch, the share of the patches' spread that it must cover.
    # Within less, it may be a partial match.
    coverage: tuple[tuple[float, float], tuple[float, float]] = ((0, 0.5), (0.9, 0.6))
    stretch: float = 4  # between two axes, beyond which a placement is absurd
    cheap: float = 20  # the `effort` of the matchers that are asked even after a sure match
    flat: float = 0.03  # of an image's range, which its surround keeps within; twice in noise
    identical: float = 0.85  # correlation of two patches that may be one caption
    overlay: float = 0.6  # of the patches; if more are identical, the images were simply aligned
    runner_up: float = 0.15  # of the placement's correlation, from which another shift is measured
    repeats: float = 0.6  # of the evidence that another shift must share, for a repeating scene
    finalists: int = 3  # an unmatched image's best placements, on which all features are tried
    partners: int = 4  # images whose mean directions stand for a component
    targets: int = 3  # components that an image is tried against, so that time stays linear
    members: int = 2  # of a component, that are searched for


@dataclass(frozen=True)
class Quality:
    """The error, the choice of model and the verdict. Pixels are those of the coarser image."""

    wrong: float = 3  # pixels; an image is not ok if it is off by more over...
    most_outliers: float = 0.08  # ...a tenth of its overlap, less what the ties at its edge miss
    largest_error: float = 2  # pixels rms; Gaussian errors of that size are `wrong` over a tenth
    too_simple: float = 1  # pixels that a wider matrix would mend, beyond which that is advised
    explained: float = 0.6  # of the error, that such a matrix must account for
    clean: float = (
        0.33  # samples; unlike sensors' edges lie that far apart, and more is looked into
    )
    harmless: float = 0.7  # pixels rms, which are not looked into at any level
    spacing: float = 2  # pixels between samples, at which a residual of `wrong` is plain
    agreeing: float = 1.5  # odds at which a patch speaks for the placement
    clear: float = 1.5  # log odds of a peak elsewhere that counts as a match
    elsewhere: float = 18  # log odds of the patches that match only at one distant shift
    neighbours: int = 2  # that must share a residual; one does so by chance in a third of all
    prior_ties: int = 5  # that are taken to agree, so that a few outliers among a few are no proof
    folds: int = 4  # along each axis: the regions that are held out in turn
    significance: float = 2  # standard errors by which a wider model must predict them better
    least_gain: float = 0.08  # pixels; the ties' own bias is nearly that large
    # A simpler model must lie within so many of the fit's errors, or else within so many pixels.
    precise: tuple[float, float] = (4, 0.25)
    kept: float = 0.88  # of the best evidence, that a fit on intensities must keep


SAMPLING = {
    2: Sampling(),
    3: Sampling(fewest_samples=10, most_doubled=0, n_patches=24, patch_side=48, patch_levels=2),
}
OPTIMIZATION = {
    2: Optimization(),
    3: Optimization(
        hessian_stride=7,
        negligible_afresh=0.8,
        regions=4,
        fine_windows=384,
        fine_tolerance=0.03,
        fine_growth=1.7,
        coarsest_side=40,
        faint_error=0.2,
    ),
}
FIELD = {2: FieldOptimization(), 3: FieldOptimization(24, 8.5, 16)}
KEYFRAMES, QUALITY = Keyframes(), Quality()
MATCHING = {2: Matching(), 3: Matching((24, 36, 64), (14, 28), (0.3, 0.7), centred=False)}


@dataclass(frozen=True)
class LevelSettings:
    """What to minimise at one level, and how hard to try."""

    terms: tuple[CostTerm, ...]
    window: int  # its side, in samples
    fewest_windows: int
    most_windows: int
    enough: float  # the sampling error, in samples, that more windows need not lower
    tolerance: float  # the step, in samples, that counts as converged
    growth: float = 1.5  # when more are needed: how many times as many as would just do
    iterations: int = 20
    across_edges: bool = False  # whether the gradients along a window's main edge are dropped


@dataclass(frozen=True)
class Context:
    """What all steps of one registration share."""

    method: Method
    family: Family
    raw_intensities: bool  # whether the cost wants the images' own values, impulses and all
    coarse: LevelSettings  # down to the level at which matches are judged
    middle: LevelSettings  # from that level on
    fine: LevelSettings  # at the finest level
    imprecise: LevelSettings  # at a coarser one, if the finest shows too little
    rng: np.random.Generator
    workers: Workers
    most_effort: float = np.inf  # of the matchers that are asked
    reference: int = 0
    given_start: bool = False  # whether the user gave one
    mirror: bool = False
    max_shift: float = np.inf
    smoothness: float | None = None

    @property
    def matchers(self) -> tuple[Matcher, ...]:
        """The cheapest first. Finding third parties' is slow, so it waits until one is needed."""
        found = sorted(registry.every(hookspecs.jrf_matchers), key=lambda each: each.effort)
        return tuple(each for each in found if each.effort <= self.most_effort)

    @classmethod
    def of(cls, method: Method, family: Family, ndim: int, seed: int, workers: Workers) -> Self:
        """The schedule for a method. The optional attributes of cost terms are read here."""
        terms = tuple(registry.get(hookspecs.jrf_cost_terms, each) for each in method.terms)
        own, usual = OPTIMIZATION[ndim], (7, 5)
        sides = (getattr(term, "window_sides", usual)[ndim - 2] for term in terms)
        side, matcher = (
            int(method.window or min(sides)),
            (registry.get(hookspecs.jrf_cost_terms, "covariance"),),
        )
        coarse = LevelSettings(matcher, usual[ndim - 2], 128, 1024, enough=0.2, tolerance=0.05)
        if all(getattr(term, "fits_mixture", False) for term in terms):
            # A mixture needs more samples than a window's own statistics, and more iterations.
            fine = imprecise = LevelSettings(terms, side, 2048, 6400, 0.03, 0.003, iterations=30)
            middle = LevelSettings(terms, side, 768, 2048, 0.2, 0.02, iterations=30)
        else:
            fine = LevelSettings(
                terms, side, own.fine_windows, 6400, 0.03, own.fine_tolerance, own.fine_growth
            )
            coarse, imprecise = replace(coarse, window=side), replace(fine, across_edges=True)
            middle = replace(
                coarse, terms=terms[:1], most_windows=4096, enough=own.faint_error, growth=3
            )
        if method.own_start:
            coarse = middle
        raw = all(getattr(term, "raw_intensities", False) for term in terms)
        levels = coarse, middle, fine, imprecise
        return cls(method, family, raw, *levels, np.random.default_rng(seed), workers)
