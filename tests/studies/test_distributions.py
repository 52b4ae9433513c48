"""The distribution functions, against SciPy."""

import math

import numpy as np
import pytest
from scipy import special, stats

from bluesane.studies import distributions
from bluesane.studies.statistics import compute_median_interval, compute_median_rank

CRITICAL_LEVEL = 1 - distributions.ALPHA / 2


def test_normal_critical_value_matches_scipy():
    assert stats.norm.ppf(CRITICAL_LEVEL) == pytest.approx(distributions.NORMAL_CRITICAL_VALUE, rel=1e-15, abs=0)


def test_t_critical_value_matches_scipy():
    degrees = [*range(1, distributions.MIN_ASYMPTOTIC_DEGREES + 10), 999, 10**4, 10**6, 10**9]
    actual = list(map(distributions.compute_t_critical_value, degrees))
    np.testing.assert_allclose(actual, stats.t.ppf(CRITICAL_LEVEL, degrees), rtol=1e-12)


def test_normal_cdf_matches_scipy_in_far_tails():
    values = np.linspace(-37, 9, 93)
    np.testing.assert_allclose(list(map(distributions.compute_normal_cdf, values)), special.ndtr(values), rtol=1e-12)


@pytest.mark.filterwarnings("error")
def test_logistic_matches_scipy_without_overflow():
    values = np.array([-1e300, -800, *np.linspace(-700, 700, 141), 1e-9, 800, 1e300])
    np.testing.assert_allclose(distributions.compute_logistic(values), special.expit(values), rtol=1e-12)


@pytest.mark.parametrize("total", [0, 1, 2, 60, 1001, 20_000])
def test_log_binomial_matches_exact_count(total):
    for chosen in (0, total // 100, total // 2, total):
        expected = math.log(math.comb(total, chosen))
        assert distributions.compute_log_binomial(total, chosen) == pytest.approx(expected, rel=0, abs=1e-10)


@pytest.mark.parametrize("count", [1, 2, 3, 30, 31])
def test_median_matches_numpy(count, rng):
    for unsolved_count in (0, count // 2, count):
        costs = rng.permutation([*rng.exponential(size=count - unsolved_count), *[math.inf] * unsolved_count])
        assert compute_median_interval(costs).estimate == np.median(costs)


def test_median_rank_matches_scipy():
    counts = [*range(1, 300), 9_999, 100_000]
    expected = stats.binom.ppf(distributions.ALPHA / 2, counts, 0.5)
    np.testing.assert_array_equal(list(map(compute_median_rank, counts)), expected)
