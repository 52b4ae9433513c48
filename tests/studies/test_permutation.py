"""The p-values of the rank tests, against SciPy and against enumeration."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from bluesane.replications.thesis.evidence import run_signed_rank_test
from bluesane.studies import statistics as st
from bluesane.studies.permutation import compute_permutation_p


def compute_exact_p_value(scores, first_count):
    sums = np.array(list(itertools.combinations(scores, first_count))).sum(axis=1)
    return min(1, 2 * np.mean(sums <= sums[0] + 1e-9), 2 * np.mean(sums >= sums[0] - 1e-9))


def count_tied_p(first, second):
    """Return the rank test's p-value from the multivariate hypergeometric distribution of the tied values."""
    pooled = np.concatenate([first, second])
    ranks = stats.rankdata(pooled)
    values, counts = np.unique(ranks, return_counts=True)
    draws = np.indices(np.minimum(counts[:-1], len(first)) + 1).reshape(len(counts) - 1, -1).T
    draws = np.column_stack([draws, len(first) - draws.sum(axis=1)])
    draws = draws[(draws[:, -1] >= 0) & (draws[:, -1] <= counts[-1])]
    probabilities = stats.multivariate_hypergeom.pmf(draws, counts, len(first))
    excess = draws @ values - ranks[: len(first)].sum()
    return min(1, 2 * probabilities[excess <= 0].sum(), 2 * probabilities[excess >= 0].sum())


@pytest.mark.parametrize("sizes", [(1, 30), (3, 3), (30, 3), (8, 9), (3, 60)])
@pytest.mark.parametrize("value_count", [2, 5, 20])
def test_rank_test_matches_enumeration_when_tied(sizes, value_count, rng):
    first, second = rng.integers(value_count, size=sizes[0]), rng.integers(value_count + 1, size=sizes[1])
    smaller, larger = sorted([first, second], key=len)
    expected = compute_exact_p_value(stats.rankdata(np.concatenate([smaller, larger])), len(smaller))
    assert st.run_rank_test(first, second).p == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("first_counts", "second_counts", "tolerance"),
    [
        ((12, 10, 6, 2), (4, 6, 9, 11), 1e-9),
        ((1, 1, 0), (3, 40, 3000), 1e-9),
        ((5, 995, 0), (0, 998, 2), 1e-9),
        ((120, 80), (90, 110), 0.01),
    ],
)
def test_rank_test_matches_hypergeometric_when_few_values(first_counts, second_counts, tolerance):
    first, second = (np.repeat(range(len(counts)), counts) for counts in (first_counts, second_counts))
    assert st.run_rank_test(first, second).p == pytest.approx(count_tied_p(first, second), rel=tolerance)


@pytest.mark.parametrize(("sizes", "tolerance"), [((30, 30), 1e-9), ((50, 50), 0.02), ((5, 700), 0.1)])
@pytest.mark.parametrize("shift", [0, 0.6, 2, 100])
def test_rank_test_matches_scipy_when_untied(sizes, tolerance, shift, rng):
    first, second = rng.normal(shift, size=sizes[0]), rng.normal(size=sizes[1])
    expected = stats.mannwhitneyu(first, second, method="exact")
    test = st.run_rank_test(first, second)
    assert test.p == pytest.approx(expected.pvalue, rel=tolerance, abs=0)
    assert test.effect == pytest.approx(expected.statistic / math.prod(sizes))


def test_single_run_is_not_significant_against_30():
    assert st.run_rank_test([1], [0] * 30).p == pytest.approx(2 / 31)
    assert st.run_log_rank_test([5], [True], [100] * 30, [False] * 30).p == pytest.approx(2 / 31)


@pytest.mark.parametrize(("sizes", "tolerance"), [((3, 4), 1e-9), ((2, 30), 1e-9), ((8, 9), 0.03)])
def test_log_rank_matches_enumeration(sizes, tolerance, rng):
    drawn = rng.integers(1, 15, sum(sizes)) + np.repeat([0, 3], sizes)
    costs, solved = drawn.clip(max=12), drawn < 12
    # A run's score is its solution, less its share of each solution while it was at risk.
    scores = [
        is_solved - sum(1 / np.sum(costs >= time) for time in costs[solved] if time <= cost)
        for cost, is_solved in zip(costs, solved, strict=True)
    ]
    test = st.run_log_rank_test(costs[: sizes[0]], solved[: sizes[0]], costs[sizes[0] :], solved[sizes[0] :])
    assert test.p == pytest.approx(compute_exact_p_value(scores, sizes[0]), rel=tolerance)


def test_log_rank_statistic_matches_scipy_when_budgets_differ(rng):
    for _ in range(20):
        arms = [(drawn.clip(max=budget), drawn <= budget) for budget in (8, 15) for drawn in [rng.integers(1, 20, 12)]]
        expected = stats.logrank(*(stats.CensoredData.right_censored(costs, ~solved) for costs, solved in arms))
        assert st.run_log_rank_test(*arms[0], *arms[1]).z == pytest.approx(expected.statistic)


def test_log_rank_ignores_solutions_beyond_smaller_budget():
    first = [10, 20, 30, 100], [True, True, True, False]
    late = st.run_log_rank_test(*first, range(90, 190, 10), [True] * 10)
    censored = st.run_log_rank_test(*first, [90, *[100] * 9], [True, True, *[False] * 8])
    assert late == pytest.approx(censored)


def test_approximation_follows_skewed_scores(rng):
    """The mean of 20 of many exponential scores is almost gamma-distributed, with a tail far above the normal one."""
    scores = stats.expon.ppf((np.arange(20_000) + 0.5) / 20_000)
    chosen = np.searchsorted(scores, np.linspace(1.2, 3.2, 20))
    p = compute_permutation_p(np.concatenate([scores[chosen], np.delete(scores, chosen)]), 20)
    assert p == pytest.approx(2 * stats.gamma.sf(scores[chosen].sum(), 20), rel=0.15)


def test_p_is_symmetric_and_above_minimum(rng):
    for _ in range(60):
        sizes = np.exp(rng.uniform(0, 5.5, 2)).astype(int)
        scale = rng.choice([0.5, 3, 1e6])
        first = np.round(scale * rng.normal(rng.choice([0, 1, 50]), size=sizes[0]))
        second = np.round(scale * rng.normal(size=sizes[1]))
        arms = [(costs.clip(max=scale), costs < scale) for costs in (first, second)]
        minimum = min(1, 2 / math.comb(sizes.sum(), sizes[0])) * (1 - 1e-9)
        for p, swapped_p in (
            (st.run_rank_test(first, second).p, st.run_rank_test(second, first).p),
            (st.run_log_rank_test(*arms[0], *arms[1]).p, st.run_log_rank_test(*arms[1], *arms[0]).p),
        ):
            assert minimum <= p <= 1
            assert p == pytest.approx(swapped_p, rel=1e-4, abs=0)


def test_p_survives_correction_over_100_arms():
    test = st.run_log_rank_test(range(1, 13), [True] * 12, range(20, 32), [True] * 6 + [False] * 6)
    assert st.adjust_holm([test.p], family=math.comb(100, 2))[0] < st.ALPHA


@pytest.mark.parametrize(("count", "method"), [(8, stats.PermutationMethod()), (80, "asymptotic")])
def test_signed_rank_test_matches_scipy_when_tied(count, method, rng):
    differences = rng.choice([-2.0, -1, 1, 2, 3], count)
    expected = stats.wilcoxon(differences, method=method, correction=True).pvalue
    assert run_signed_rank_test(differences)[0] == pytest.approx(expected)


def test_signed_rank_test_is_exact_when_all_tied():
    differences = np.repeat([1.0, -1.0], [11, 3])
    assert run_signed_rank_test(differences) == pytest.approx((stats.binomtest(11, 14).pvalue, 1))


def test_intervals_match_scipy():
    for count in (1, 2, 5, 6, 17, 30, 1001):
        assert st.compute_median_rank(count) == stats.binom.ppf(0.025, count, 0.5)
        for successes in (0, count // 3, count):
            expected = stats.binomtest(successes, count).proportion_ci(method="wilson")
            assert st.compute_proportion_interval(successes, count)[1:] == pytest.approx(expected, rel=1e-12, abs=0)
