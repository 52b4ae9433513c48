"""The permutation distribution of a sum of scores, which gives the p-value of a two-sample rank test."""

import itertools
import math
from functools import lru_cache

import numpy as np

from bluesane._util.arrays import FloatArray, IndexArray
from bluesane.studies.distributions import compute_log_binomial, compute_logistic, compute_normal_cdf

MAX_SUBSETS = 10_000  # that are enumerated
MAX_TABLE_ROWS = 60  # so that the table's counts fit a float
MAX_TABLE_COST = 7_000_000  # in cell updates; it admits the ranks of 30 runs against 30, with any ties
UPDATE_OVERHEAD = 10_000  # the fixed cost of one NumPy update, in cell updates
ROUNDED_TABLE_WIDTHS = (2048, 1024, 512, 256)
MAX_ROUNDING = 0.05  # the coarsest grid for scores, in standard deviations
MIN_SMOOTH_SIZE = 20  # runs in each sample, from which the approximation is accurate...
MIN_SMOOTH_VALUES = 7  # ...if there are this many distinct scores, and none is the majority
TOLERANCE = 1e-9  # sums that are this close are equal


def compute_permutation_p(scores: FloatArray, first_count: int, unit: float = 0) -> float:
    """Return twice the smaller tail probability of `sum(scores[:first_count])`, over all orders of `scores`.

    Small samples are enumerated, medium or heavily tied ones are counted in a table, and the rest get a saddlepoint
    approximation. The method depends on the pooled scores and the sample sizes alone, so it preserves the level.

    Args:
        scores: The scores of the first sample, followed by those of the second.
        first_count: The size of the first sample.
        unit: A number that divides every difference between scores, or 0 if there is none.
    """
    sample = min(scores[:first_count], scores[first_count:], key=len)
    size = len(sample)
    values, counts = np.unique(scores, return_counts=True)
    if len(values) == 1:
        return 1.0
    log_subset_count = compute_log_binomial(len(scores), size)
    is_smooth = size >= MIN_SMOOTH_SIZE and len(values) >= MIN_SMOOTH_VALUES and 2 * counts.max() <= len(scores)
    is_shared = unit and counts.max() == 1  # untied ranks have one distribution for all pairs, which is cached
    if size == 1 or log_subset_count <= math.log(MAX_SUBSETS):
        excess = scores[_list_subsets(len(scores), size)].sum(axis=0) - sample.sum()
        tail = min(np.mean(excess <= TOLERANCE), np.mean(excess >= -TOLERANCE))
    elif (is_shared or not is_smooth) and (grid := _round_to_grid(values, counts, size, unit)) is not None:
        sums, probabilities = _tabulate_sums(tuple(grid.tolist()), tuple(counts.tolist()), size)
        observed = grid[np.searchsorted(values, sample)].sum()
        tail = min(probabilities[sums <= observed].sum(), probabilities[sums >= observed].sum())
    else:
        spacing = _find_spacing(values, unit) or float(np.diff(values).min())
        tail = max(_approximate_tail(values, counts, sample, spacing), math.exp(-log_subset_count))
    return min(2 * float(tail), 1.0)


@lru_cache(maxsize=64)
def _list_subsets(total: int, size: int) -> IndexArray:
    """Return the indices of every subset of `size` items, as [member, subset]."""
    return np.array(list(itertools.combinations(range(total), size))).T.copy()


def _find_spacing(values: FloatArray, unit: float) -> float:
    """Return the greatest multiple of `unit` that divides every difference between `values`, or 0 without a unit."""
    return unit and unit * int(np.gcd.reduce(np.rint(np.diff(values) / unit).astype(np.intp)))


def _round_to_grid(values: FloatArray, counts: IndexArray, size: int, unit: float) -> IndexArray | None:
    """Scale the sorted `values` to integers, on the finest grid whose table is affordable; None if that is too coarse.

    The test remains an exact permutation test when scores are rounded, since rounding ignores the samples.
    """
    is_tabulated = np.arange(len(values)) != counts.argmax()
    tabulated = np.repeat(values[is_tabulated], counts[is_tabulated])
    row_count = min(size, len(tabulated))
    if row_count > MAX_TABLE_ROWS:
        return None
    max_sum = float((tabulated[-row_count:] - tabulated[0]).sum())
    spacing = _find_spacing(values, unit)
    max_step = MAX_ROUNDING * float(np.repeat(values, counts).std())
    rounded_steps = [max_sum / width or float(np.ptp(values)) / width for width in ROUNDED_TABLE_WIDTHS]
    if unit and counts.max() == 1:  # untied ranks are smooth, so the approximation is closer than rounding
        rounded_steps = []
    for step in filter(None, [spacing, *(step for step in rounded_steps if spacing < step <= max_step)]):
        grid: IndexArray = np.rint((values - tabulated[0]) / step).astype(np.intp)
        update_count = np.minimum(np.bincount(grid[is_tabulated], counts[is_tabulated]), row_count).sum()
        if update_count * (row_count * max_sum / step + UPDATE_OVERHEAD) <= MAX_TABLE_COST:
            return grid
    return None


@lru_cache(maxsize=64)
def _tabulate_sums(values: tuple[int, ...], counts: tuple[int, ...], size: int) -> tuple[IndexArray, FloatArray]:
    """Return the possible sums of `size` scores, with their probabilities. Each of `values` occurs `counts` times.

    The most frequent value stays out of the table, and fills each subset up to `size` at the end.
    """
    mode_count = max(counts)
    mode_index = counts.index(mode_count)
    groups: dict[int, int] = {}
    for index, (value, count) in enumerate(zip(values, counts, strict=True)):
        if index != mode_index:
            groups[value] = groups.get(value, 0) + count
    total = sum(counts)
    max_row = min(size, total - mode_count)
    prefix_sums = [0, *np.repeat(list(groups), list(groups.values())).cumsum().tolist()]
    table = np.zeros((max_row + 1, prefix_sums[-1] - prefix_sums[-1 - max_row] + 1))  # subsets, by [size, sum]
    table[0, 0] = 1
    seen = 0
    for value, count in groups.items():
        low = max(0, size - (total - seen))  # a smaller subset can no longer reach `size`
        high = min(seen, max_row - 1)
        start = prefix_sums[low]
        source = table[low : high + 1, start : prefix_sums[seen] - prefix_sums[seen - high] + 1].copy()
        for taken in range(1, min(count, max_row - low) + 1):
            target = table[low + taken : high + taken + 1, start + taken * value :][:, : source.shape[1]]
            block = source[: target.shape[0], : target.shape[1]]
            target += block if taken == count else block * float(math.comb(count, taken))
        seen += count
    rows = np.arange(max(0, size - mode_count), max_row + 1)
    log_counts = np.array([compute_log_binomial(mode_count, size - row) for row in rows.tolist()])
    weights = np.exp(log_counts - compute_log_binomial(total, size))
    sums = np.arange(table.shape[1]) + ((size - rows) * values[mode_index])[:, None]
    return sums, table[rows] * weights[:, None]


def _approximate_tail(values: FloatArray, counts: IndexArray, sample: FloatArray, spacing: float) -> float:
    """Return the smaller tail by the double saddlepoint method, with a continuity correction for `spacing`.

    Each score is drawn independently, and the sum is conditioned on the number drawn. Unlike the normal
    approximation, this follows the skew of the scores, and has a small relative error far into the tails.
    """
    total = int(counts.sum())
    mean = counts @ values / total
    deviation = math.sqrt(counts @ (values - mean) ** 2 / total)
    excess = float((sample - mean).sum())
    distance = (abs(excess) - spacing / 2) / deviation
    fraction = len(sample) / total
    variance = total * fraction * (1 - fraction)
    if distance < 0.01 * math.sqrt(variance):  # the formula is singular at the mean
        return 0.5
    features = np.stack([np.ones(len(values)), (values - mean) / math.copysign(deviation, excess)])
    target = np.array([len(sample), distance])

    def compute_loss(tilt: FloatArray) -> float:
        return float(counts @ np.logaddexp(0, tilt @ features) - tilt @ target)

    tilt = np.array([math.log(fraction / (1 - fraction)), 0])
    loss = null_loss = compute_loss(tilt)
    while True:  # Newton's method with backtracking, on a convex loss
        drawn = compute_logistic(tilt @ features)
        gradient = features @ (counts * drawn) - target
        hessian = features * (counts * drawn * (1 - drawn)) @ features.T
        step = np.linalg.solve(hessian, gradient)
        while (new_loss := compute_loss(tilt - step)) > loss - 0.25 * (gradient @ step) + TOLERANCE:
            step /= 2
        tilt -= step
        improvement = loss - new_loss
        loss = new_loss
        if not improvement > TOLERANCE:
            break
    root = math.sqrt(2 * (null_loss - loss))
    half_step = spacing / deviation / 2
    wald = math.sinh(tilt[1] * half_step) / half_step * math.sqrt(np.linalg.det(hessian) / variance)
    return compute_normal_cdf(-root - math.log(wald / root) / root)
