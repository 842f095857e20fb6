"""How a registration is carried out."""

from dataclasses import dataclass, replace

import numpy as np

from jrf.core.method import Method
from jrf.core.threads import Workers
from jrf.formation import Formation
from jrf.hookspecs import Family
from jrf.registration.data.group import Group
from jrf.registration.data.windows import Windows
from jrf.registration.formation import JointFormation
from jrf.registration.terms import JointIntensity, LocalCovariance, Term


@dataclass(frozen=True)
class LevelSettings:
    """What to minimise at a level, and how hard to try."""

    terms: tuple[Term, ...]
    window: int  # its side, in samples
    fewest_windows: int
    most_windows: int
    enough: float  # the sampling error, in samples, that more windows need not lower
    tolerance: float  # the step, in samples, that counts as converged
    growth: float = 1.5  # when more are needed: how many times as many as would just do
    iterations: int = 20
    across_edges: bool = False

    def draw(
        self,
        group: Group,
        spacing: float,
        count: int,
        rng: np.random.Generator,
        local: bool = False,
    ) -> Windows:
        windows = Windows.draw(group, spacing, self.window, count, rng, local=local)
        return replace(windows, across_edges=True) if self.across_edges else windows


@dataclass(frozen=True)
class Context:
    """What all steps of one registration share."""

    coarse: LevelSettings  # down to the ladder's middle level
    faint: LevelSettings  # likewise, where the images may agree only faintly
    middle: LevelSettings  # from the middle level on
    fine: LevelSettings  # at the finest level
    imprecise: LevelSettings  # at a coarser one, if the finest shows too little
    trial: LevelSettings  # for a first try of a wider model
    rng: np.random.Generator
    workers: Workers
    deforms: bool = False  # whether regions that match a little way off are to be expected


def plan(
    method: Method, family: Family, ndim: int, rng: np.random.Generator, workers: Workers
) -> Context:
    weight = method.joint_weight if method.cost == "local" else 1
    joint = JointIntensity(family, method.n_components, weight, method.learn_dof)
    local, side = LocalCovariance(), 7 if ndim == 2 else 5
    coarse = LevelSettings((local,), side, 128, 1024, enough=0.2, tolerance=0.05)
    terms: tuple[Term, ...] = (local, joint) if method.cost == "local" else (joint,)
    if method.cost == "formation":
        model = Formation(family, method.n_components, method.noise_components, method.learn_dof)
        terms, side = (JointFormation(model),), side - 2
    side = int(method.window or side)
    if method.cost == "local":
        fewest, tolerance, growth = (512, 0.0075, 6) if ndim == 2 else (384, 0.03, 1.7)
        fine = LevelSettings(terms, side, fewest, 6400, 0.03, tolerance, growth)
        coarse = replace(coarse, window=side)
        faint = middle = replace(
            coarse, most_windows=4096, enough=0.1 if ndim == 2 else 0.2, growth=3
        )
        imprecise = replace(fine, across_edges=True)
    else:
        # A mixture needs more samples than a window's own covariance, and more iterations.
        fine = imprecise = LevelSettings(terms, side, 2048, 6400, 0.03, 0.003, iterations=30)
        middle = LevelSettings(terms, side, 768, 2048, 0.2, 0.02, iterations=30)
        faint = replace(coarse, most_windows=4096, enough=0.1, growth=3)
    count = 256 if ndim == 2 else 128
    trial = replace(coarse, fewest_windows=count, most_windows=count, iterations=2)
    if method.own_start:
        coarse = faint = middle
    return Context(coarse, faint, middle, fine, imprecise, trial, rng, workers)
