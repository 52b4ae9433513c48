"""Estimates with 95% confidence intervals, and two-sided tests. An unsolved run's cost is censored, never dropped."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bluesane._util.arrays import BoolArray, FloatArray
from bluesane._util.fitness import compute_median, compute_ranks
from bluesane.studies.distributions import (
    ALPHA as ALPHA,
    NORMAL_CRITICAL_VALUE,
    compute_log_binomial,
    compute_t_critical_value,
)
from bluesane.studies.permutation import compute_permutation_p

MIN_RUNS = 6  # the smallest sample whose range contains the median with 95% confidence


class Interval(NamedTuple):
    """An estimate and its bounds. A bound that the sample cannot determine is infinite."""

    estimate: float
    low: float = -math.inf
    high: float = math.inf


class RankTest(NamedTuple):
    p: float
    effect: float  # Vargha and Delaney's A: the probability that a first value exceeds a second, with ties as half


def compute_proportion_interval(successes: ArrayLike, run_count: int) -> FloatArray:
    """Return Wilson's interval for each count of `successes`, as [..., (estimate, low, high)]."""
    count = np.asarray(successes, np.float64)
    z = NORMAL_CRITICAL_VALUE
    margin = z * np.sqrt(count * (run_count - count) / run_count + z**2 / 4)
    low, high = ((count + z**2 / 2 + sign * margin) / (run_count + z**2) for sign in (-1, 1))
    return np.stack([count / run_count, np.where(count == 0, 0, low), np.where(count == run_count, 1, high)], axis=-1)


def compute_mean_interval(values: ArrayLike) -> Interval:
    """Return Student's interval."""
    sample = np.asarray(values, np.float64)
    if not np.isfinite(sample).all():  # a run whose every evaluation failed
        return Interval(-math.inf)
    scale = 2.0 ** math.frexp(np.abs(sample).max())[1]  # the square of a fitness can overflow
    sample = sample / scale
    error = sample.std(ddof=1) / math.sqrt(len(sample)) if len(sample) > 1 else math.inf
    return _make_t_interval(float(sample.mean()) * scale, float(error) * scale, len(sample))


def compute_bounded_mean_interval(values: ArrayLike) -> Interval:
    """Return Student's interval, clipped to the range of `values` so that it includes no impossible value."""
    sample = np.asarray(values, np.float64)
    return _clip_interval(compute_mean_interval(sample), float(sample.min()), float(sample.max()), len(sample))


@cache
def compute_median_rank(count: int) -> int:
    """Return the rank, from either end of `count` sorted values, of a bound on their median; 0 if there is none."""
    log_counts = np.array([compute_log_binomial(count, rank) for rank in range(count // 2 + 1)])
    return int(np.searchsorted(np.exp(log_counts - count * math.log(2)).cumsum(), ALPHA / 2))


def compute_median_interval(values: ArrayLike) -> Interval:
    """Return a distribution-free interval from order statistics. Pass infinity as an unsolved run's cost."""
    ordered = np.sort(np.asarray(values, np.float64))
    rank = compute_median_rank(len(ordered))
    bounds = (float(ordered[rank - 1]), float(ordered[-rank])) if rank else ()
    return Interval(compute_median(ordered), *bounds)


def compute_restricted_mean(costs: ArrayLike, solved: ArrayLike, horizon: float) -> Interval:
    """Return the mean of min(cost, horizon): the area under the Kaplan-Meier curve, with Greenwood's variance."""
    cost, event = np.asarray(costs, np.float64), np.asarray(solved, bool)
    times, events = np.unique(cost[event & (cost < horizon)], return_counts=True)
    at_risk = len(cost) - np.searchsorted(np.sort(cost), times)
    areas = np.diff([0, *times, horizon]) * np.cumprod([1, *(1 - events / at_risk)])
    beyond = np.cumsum(areas[::-1])[::-1][1:]
    variance = np.sum(beyond**2 * events / at_risk / np.maximum(at_risk - events, 1))
    # With n / (n - 1), and no run censored, this is Student's interval.
    error = math.sqrt(variance * len(cost) / (len(cost) - 1)) if len(cost) > 1 else math.inf
    minimum = min(cost.min(), horizon)
    maximum = min(cost.max(), horizon) if event.all() else horizon
    interval = _make_t_interval(float(areas.sum()), error, len(cost))
    return _clip_interval(interval, float(minimum), float(maximum), len(cost))


def compute_effect(first: FloatArray, second: FloatArray) -> float:
    """Return the probability that a value of `first` exceeds one of `second`, with ties as half."""
    rank_sum = float(compute_ranks(np.concatenate([first, second]))[: len(first)].sum())
    return (rank_sum - len(first) * (len(first) + 1) / 2) / (len(first) * len(second))


def run_rank_test(first: ArrayLike, second: ArrayLike) -> RankTest:
    """Run the Mann-Whitney U test, with a permutation p-value."""
    a, b = np.asarray(first, np.float64), np.asarray(second, np.float64)
    return RankTest(compute_permutation_p(compute_ranks(np.concatenate([a, b])), len(a), 0.5), compute_effect(a, b))


class LogRank(NamedTuple):
    p: float
    z: float  # positive if the first solves sooner


def run_log_rank_test(
    first: ArrayLike, first_solved: ArrayLike, second: ArrayLike, second_solved: ArrayLike
) -> LogRank:
    """Run the log-rank test, with a permutation p-value. The costs of unsolved runs are right-censored."""
    scores, z = compute_log_rank_scores(first, first_solved, second, second_solved)
    return LogRank(compute_permutation_p(scores, np.size(first)), z)


def compute_log_rank_scores(
    first: ArrayLike, first_solved: ArrayLike, second: ArrayLike, second_solved: ArrayLike
) -> tuple[FloatArray, float]:
    """Return each run's expected minus observed solutions, and the z statistic of `LogRank`."""
    first_count = np.size(first)
    costs = np.concatenate([first, second], dtype=np.float64)
    solved = np.concatenate([first_solved, second_solved]).astype(bool)
    # Runs are exchangeable only under one budget, so both arms are censored at the smaller. That leaves z unchanged.
    limit = min(find_censoring_limit(costs[arm], solved[arm]) for arm in np.s_[:first_count, first_count:])
    solved &= costs <= limit
    times, events = np.unique(costs[solved], return_counts=True)
    at_risk = len(costs) - np.searchsorted(np.sort(costs), times)
    hazards = np.concatenate([[0], np.cumsum(events / at_risk)])
    scores = hazards[np.searchsorted(times, costs, "right")] - solved
    fraction = (first_count - np.searchsorted(np.sort(costs[:first_count]), times)) / at_risk
    variance = np.sum(events * fraction * (1 - fraction) * (at_risk - events) / np.maximum(at_risk - 1, 1))
    # There is no variance if nothing is solved, or if every run is solved at the same cost.
    return scores, float(-scores[:first_count].sum() / math.sqrt(variance)) if variance else 0.0


def find_censoring_limit(costs: FloatArray, solved: BoolArray) -> float:
    """Return the cost beyond which an arm's probability of solving is unknown; infinite if its last runs solved."""
    end = costs.max()
    return math.inf if solved[costs == end].all() else float(end)


def adjust_holm(p_values: ArrayLike, family: int | None = None) -> FloatArray:
    """Return Holm's adjusted p-values, which control the family-wise error rate.

    If they were picked from a larger `family` of tests, that holds however they were picked.
    """
    p = np.asarray(p_values, np.float64)
    order = p.argsort()
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * ((family or len(p)) - np.arange(len(p)))).clip(max=1)
    return adjusted


def _clip_interval(interval: Interval, minimum: float, maximum: float, count: int) -> Interval:
    """Clip `interval` to the sample's range. With fewer than `MIN_RUNS` values, a bound beyond it is unknown."""
    if not math.isfinite(interval.estimate):
        return interval
    # Rounding can put the mean of equal values outside their range.
    mean, low, high = Interval(minimum, minimum, minimum) if minimum == maximum and count > 1 else interval
    floor, ceiling = (minimum, maximum) if count >= MIN_RUNS else (-math.inf, math.inf)
    return Interval(mean, low if low >= minimum else floor, high if high <= maximum else ceiling)


def _make_t_interval(mean: float, error: float, count: int) -> Interval:
    margin = error * compute_t_critical_value(max(count - 1, 1))
    return Interval(mean, mean - margin, mean + margin)
