"""Signatures of the compiled loops. Each is documented in its source under ``ext/``."""

from scipy.sparse import csr_array

from jrf.core.arrays import Array, Floats, Indices, Pixels

LEVEL: str
LEVELS: list[str]
LANES: int
SPLINE_MARGIN: int

class Level:
    def __init__(self, pixels: Pixels, to_index: Floats, low: float, gain: float) -> None: ...

class Places:
    def __init__(self, matrix: Floats, lattice: Pixels | None = None, shift: int = 0) -> None: ...
    def fill(self, out: Pixels) -> None: ...

class SparseHessian:
    def __init__(
        self,
        jacobian: csr_array,
        transposed: csr_array,
        penalty: csr_array,
        coupling: Pixels,
        tensor: Pixels,
        free: Pixels,
    ) -> None: ...
    def solve(
        self, force: Pixels, scales: Pixels, tolerance: float, iterations: int, out: Pixels
    ) -> int: ...

def window_hessians(
    gradients: Pixels, precision: Pixels, damping: float, coupling: Pixels, tensor: Pixels
) -> None: ...
def filter_planes(
    source: Pixels,
    row_taps: Pixels,
    column_taps: Pixels,
    row_step: int,
    step: int,
    row_margin: int,
    margin: int,
    least_known: float,
    out: Pixels,
    part: int,
    parts: int,
) -> None: ...
def all_finite(values: Pixels) -> bool: ...
def warp(
    source: Pixels, places: Places, cubic: bool, margin: float, out: Array, part: int, parts: int
) -> None: ...
def resample_axis(
    source: Pixels, firsts: Array, taps: Pixels, out: Pixels, part: int, parts: int
) -> None: ...
def vote(labels: Array, places: Places, nearest: Array, part: int, parts: int) -> None: ...
def warp_rounded(
    source: Array,
    places: Places,
    cubic: bool,
    margin: float,
    low: float,
    high: float,
    out: Array,
    known: Array,
    part: int,
    parts: int,
) -> None: ...
def round_into(
    values: Pixels, offset: float, low: float, high: float, out: Array, known: Array
) -> None: ...
def pull_along_slopes(image: Pixels, other: Pixels, terms: Pixels, out: Pixels) -> None: ...
def spline_at(nodes: Pixels, indices: Pixels, out: Pixels) -> None: ...
def sample_windows(
    level: Level,
    anchors: Floats,
    image: int,
    values: Pixels,
    gradients: Pixels,
    valid: Pixels,
    first_block: int,
) -> None: ...
def edge_strength(level: Level, world: Floats, out: Pixels) -> None: ...
def covariance_gradient(
    values: Pixels, floor: float, residual: Pixels, precision: Pixels
) -> None: ...
def motion_gradients(
    gradients: Pixels, jacobian: Pixels, residual: Pixels, valid: Pixels, out: Pixels
) -> None: ...
def motion_hessian(
    gradients: Pixels, jacobian: Pixels, precision: Pixels, step: int, out: Floats
) -> None: ...
def covariance_correction(
    values: Pixels, gradients: Pixels, jacobian: Pixels, floor: float, out: Floats
) -> None: ...
def mixture_distances(samples: Pixels, means: Pixels, whiteners: Pixels, out: Pixels) -> None: ...
def student_t_density(
    distance2: Pixels, dof: Floats, ndim: int, offsets: Floats, log_density: Pixels, weight: Pixels
) -> None: ...
def mixture_posterior(
    log_density: Pixels, weight: Pixels, log_prior: Pixels, counted: Pixels
) -> float: ...
def mixture_moments(
    samples: Pixels,
    means: Pixels,
    responsibilities: Pixels,
    weights: Pixels,
    counts: Floats,
    moments: Floats,
) -> None: ...
def mixture_gradient(
    samples: Pixels,
    means: Pixels,
    precisions: Pixels,
    weights: Pixels,
    pixels: Indices,
    scale: float,
    residual: Pixels,
    precision: Pixels,
) -> None: ...
def orientation_field(image: Pixels, side: int, centred: bool, out: Pixels) -> None: ...
def match_patches(
    fixed: Pixels,
    moving: Pixels,
    corners: Indices,
    side: int,
    radius: int,
    least: float,
    sparsity: float,
    sharpness: float,
    evidence: Floats,
    peaks: Floats,
) -> None: ...
def count_alike(
    vectors: Floats, tolerances: Floats, neighbours: Indices, counts: Indices
) -> tuple[int, float, float]: ...
def mark_corner(image: Pixels, low: float, high: float, marks: Pixels) -> None: ...
def impulse_rates(image: Pixels, low: float, high: float, n_runs: int) -> tuple[float, float]: ...
def remove_impulses(
    image: Pixels,
    low: float,
    high: float,
    extreme: float,
    uniform: float,
    passes: int,
    out: Pixels,
    part: int,
    parts: int,
) -> None: ...
def combine_details(
    fine: Pixels,
    coarse: Pixels,
    carried: Pixels | None,
    gains: Pixels,
    priority: Pixels,
    out: Pixels,
    energy: Pixels,
    part: int,
    parts: int,
) -> None: ...
def add_expanded(
    coarse: Pixels, low: float, high: float, fine: Pixels, part: int, parts: int
) -> None: ...
def fill_expanded(coarse: Pixels, fine: Pixels, part: int, parts: int) -> None: ...
def table_squares() -> list[float]: ...
def gain_costs(
    pair: Pixels, variance: Pixels, table: Pixels, out: Pixels, part: int, parts: int
) -> None: ...
def gain_derivatives(
    pair: Pixels,
    variance: Pixels,
    table: Pixels,
    chances: Pixels,
    weights: Pixels,
    sums: Pixels,
    part: int,
    parts: int,
) -> None: ...
def sage_step(
    sources: Pixels,
    fused: Pixels,
    previous: Pixels,
    gains: Pixels,
    momentum: float,
    side: int,
    floor: float,
    odd: bool,
    out: Pixels,
    part: int,
    parts: int,
) -> None: ...
def edge_preservation(
    sources: Pixels, fused: Pixels, out: Floats, part: int, parts: int
) -> None: ...
def mixture_along(
    samples: Pixels,
    means: Pixels,
    precisions: Pixels,
    weights: Pixels,
    direction: Pixels,
    slope: Pixels,
    curvature: Pixels,
) -> None: ...
def formation_residual(joint: Pixels, alpha: Pixels, beta: Pixels, out: Pixels) -> None: ...
def formation_fit(
    joint: Pixels, weights: Pixels, precisions: Pixels, alpha: Pixels, beta: Pixels
) -> None: ...
def combine_masses(
    first_sets: Array,
    first: Floats,
    second_sets: Array,
    second: Floats,
    sets: Array,
    masses: Floats,
) -> None: ...
def across_edges(gradients: Pixels) -> None: ...
def median_planes(image: Pixels, out: Pixels, part: int, parts: int) -> None: ...
def haar_noise(
    level: Pixels,
    below: Pixels | None,
    shift: int,
    variance: float,
    out: Pixels,
    part: int,
    parts: int,
) -> None: ...
def correlate_shifts(a: Pixels, b: Pixels, z: int, y: int, x: int, out: Floats, /) -> None: ...
def to_levels(values: Array, low: float, gain: float, out: Pixels) -> None: ...
def known_mean(sources: Pixels, weights: Pixels, out: Pixels, part: int, parts: int) -> None: ...
def joint_counts(first: Pixels, second: Pixels, out: Array) -> None: ...
def mean_step(image: Pixels) -> float: ...
def inner_mean(image: Pixels, rim: int) -> float: ...
def local_similarity(
    first: Pixels, second: Pixels, taps: Pixels, out: Pixels, part: int, parts: int
) -> None: ...
def peak_odds(height: float, count: float) -> float: ...
def find_peaks(
    heights: Floats, counts: Floats, grain: float
) -> list[tuple[float, list[float]]]: ...
def refine_peak(surface: Floats, basis: Floats, place: Floats, curvature: Floats) -> float: ...
def add_feathered(values: Pixels, places: Places, tile: tuple[int, ...], sums: Pixels) -> None: ...
