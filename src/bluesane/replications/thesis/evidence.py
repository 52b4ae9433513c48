"""Gains, their tests, and the verdicts that follow from them.

Arms share seeds, and a run with a blueprint equals the baseline's run until the first resize, so runs are paired.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.fitness import compute_ranks
from bluesane.replications.thesis.arms import Case, Experiments, Reading
from bluesane.studies.distributions import compute_normal_cdf
from bluesane.studies.statistics import ALPHA, Interval, adjust_holm, compute_mean_interval

RESAMPLES = 50_000
MAX_EXACT_PAIRS = 50  # above this many unequal pairs, the signed-rank test uses the normal approximation


class Contrast(NamedTuple):
    gain: Interval  # of the mean, in percent
    p: float  # corrected within its family
    sign: int  # 1 if significantly better than the baseline, -1 if worse, and otherwise 0


Family = dict[Case, Contrast]


def compute_contrasts(results: Experiments, arms: Iterable[Case], baseline: str, column: str | None = None) -> Family:
    """Compare each of `arms` with the same seeds of its reading's `baseline`, with Holm's correction over all."""
    pairs = {}
    for reading, arm in arms:
        values = results.get_values(reading, arm, column)
        pairs[reading, arm] = values, results.get_values(reading, baseline, column)[: len(values)]
    tests = [run_signed_rank_test(values - others) for values, others in pairs.values()]
    return {
        arm: Contrast(compute_gain_interval(*pair), float(p), direction if p < ALPHA else 0)
        for (arm, pair), (_, direction), p in zip(pairs.items(), tests, adjust_holm([p for p, _ in tests]), strict=True)
    }


def run_signed_rank_test(differences: FloatArray) -> tuple[float, int]:
    """Return the p-value of Wilcoxon's signed-rank test, and the sign of the rank sum."""
    changes = differences[differences != 0]
    if not len(changes):
        return 1.0, 0
    ranks = compute_ranks(np.abs(changes))
    rank_sum = float(np.sign(changes) @ ranks)
    if len(changes) > MAX_EXACT_PAIRS:
        tail = compute_normal_cdf((1 - abs(rank_sum)) / float(np.linalg.norm(ranks)))
    else:
        probabilities = np.zeros(round(2 * ranks.sum()) + 1)  # of twice the sum of the positive ranks
        probabilities[0] = 1
        for rank in ranks:
            probabilities = (probabilities + np.roll(probabilities, round(2 * rank))) / 2
        tail = probabilities[: round(ranks.sum() - abs(rank_sum)) + 1].sum()
    return min(2 * float(tail), 1.0), int(np.sign(rank_sum))


def compute_gain_interval(values: FloatArray, baseline: FloatArray) -> Interval:
    """Return the gain in the mean, in percent, with a delta-method interval on the log ratio, paired by seed."""
    ratio = values.mean() / baseline.mean()
    spread = compute_mean_interval(values / values.mean() - baseline / baseline.mean())
    return Interval(*(float(100 * (ratio * np.exp(shift) - 1)) for shift in (0, spread.low, spread.high)))


def estimate_gain_probability(values: FloatArray, baseline: FloatArray, gain: float, runs: int) -> float:
    """Estimate the probability that resamples of size `runs` differ in the mean by at least `gain` percent."""
    rng = np.random.default_rng(0)
    first, second = (np.sort(rng.choice(sample, (runs, RESAMPLES)).sum(axis=0)) for sample in (values, baseline))
    return float(np.searchsorted(second * (1 + gain / 100), first, "right").mean() / RESAMPLES)  # over all pairs


def describe_counts(family: Family) -> str:
    signs = [contrast.sign for contrast in family.values()]
    return f"better in {signs.count(1)} of {len(signs)} comparisons and worse in {signs.count(-1)}"


def format_verdict(family: Family) -> str:
    """Return the verdict, from the number of readings under which some arm beats the baseline."""
    readings: set[Reading] = {reading for reading, _ in family}
    supporting = {reading for (reading, _), contrast in family.items() if contrast.sign > 0}
    if not supporting:
        return "not supported"
    return "supported" if supporting == readings else f"supported under {len(supporting)} of {len(readings)} readings"
