import itertools
import math

import numpy as np
import pytest

from bluesane.studies import statistics as st
from bluesane.studies.design import ArmMetadata, Design
from bluesane.studies.summary import summarize_runs

# Freireich et al. (1963): weeks of remission on 6-MP, of which some are censored, and on a placebo.
TREATED = [6, 6, 6, 7, 10, 13, 16, 22, 23, 6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
RELAPSED = [True] * 9 + [False] * 12
PLACEBO = [1, 1, 2, 2, 3, 4, 4, 5, 5, 8, 8, 8, 8, 11, 11, 12, 12, 15, 17, 22, 23]


def make_runs(budget=math.inf, **costs):
    return [
        {"algorithm": label, "solved": cost <= budget, "fitness": min(budget / cost, 1), "hidden": 5}
        | dict.fromkeys(("evaluations", "steps", "seconds"), min(cost, budget))
        for label, values in costs.items()
        for cost in values
    ]


def get_verdict(runs, continuing=()):
    return summarize_runs(runs, Design({("", label): ArmMetadata(stops_when_solved=False) for label in continuing}))[0][
        "comparisons"
    ][0]["verdict"]


def test_intervals_match_worked_examples():
    assert st.compute_proportion_interval(8, 10) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)
    assert st.compute_mean_interval([1, 2, 3, 4, 5]) == pytest.approx(
        (3, 3 - 2.7764 * 0.5**0.5, 3 + 2.7764 * 0.5**0.5), 1e-4
    )
    assert st.compute_median_interval(range(1, 31)) == (15.5, 10, 21)


def test_undetermined_bounds_are_infinite():
    assert st.compute_mean_interval([4]) == (4, -math.inf, math.inf)
    assert st.compute_median_interval([1, 2, 3, 4, 5]) == (3, -math.inf, math.inf)
    assert st.compute_median_interval([1, 2, 3, 4, 5, math.inf]) == (3.5, 1, math.inf)
    assert st.compute_mean_interval([1e300, -1e300]).high == pytest.approx(12.706e300, 1e-4)


def test_bounded_mean_stays_within_range(rng):
    steps = [100_000, 17, 230, 400, 90, 285]
    assert st.compute_mean_interval(steps).low < 0
    assert st.compute_bounded_mean_interval(steps) == (np.mean(steps), 17, st.compute_mean_interval(steps).high)
    assert st.compute_bounded_mean_interval(steps[:3])[1:] == (-math.inf, math.inf)
    assert st.compute_bounded_mean_interval([0.1] * 7) == (0.1, 0.1, 0.1)
    covered = [low < 0 < high for _, low, high in map(st.compute_bounded_mean_interval, rng.normal(size=(1000, 6)))]
    assert 0.92 < np.mean(covered) < 0.97


def test_log_rank_statistic_matches_published_example():
    test = st.run_log_rank_test(TREATED, RELAPSED, PLACEBO, [True] * 21)
    assert test.z == pytest.approx(-math.sqrt(16.79), abs=1e-3)


def test_restricted_mean_equals_survival_curve_area():
    surviving, area = 1.0, 0.0
    for week in range(30):
        relapses = sum(time == week and event for time, event in zip(TREATED, RELAPSED, strict=True))
        surviving *= 1 - relapses / sum(time >= week for time in TREATED)
        area += surviving
    assert st.compute_restricted_mean(TREATED, RELAPSED, 30).estimate == pytest.approx(area)


def test_restricted_mean_equals_capped_mean_when_budgets_equal(rng):
    costs = rng.integers(1, 40, 50)
    assert st.compute_restricted_mean(costs.clip(max=30), costs <= 30, 30) == pytest.approx(
        st.compute_mean_interval(costs.clip(max=30))
    )


def test_rank_test_matches_enumeration(rng):
    values = rng.normal(size=9)

    def count_wins(chosen):
        return sum(values[i] > values[j] for i in chosen for j in set(range(9)) - set(chosen))

    extreme = [
        abs(count_wins(chosen) - 10) >= abs(count_wins(range(4)) - 10) for chosen in itertools.combinations(range(9), 4)
    ]
    assert st.run_rank_test(values[:4], values[4:]) == pytest.approx((np.mean(extreme), count_wins(range(4)) / 20))


def test_p_is_one_when_samples_constant():
    assert st.run_rank_test([2, 2], [2, 2]) == (1, 0.5)
    assert st.run_log_rank_test([5, 5], [False, False], [5, 5], [False, False]).p == 1
    assert st.run_log_rank_test([5, 5], [True, True], [5, 5], [True, True]).p == 1


def test_holm_adjustment():
    assert st.adjust_holm([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])
    assert st.adjust_holm([0.6, 0.7]).tolist() == [1, 1]
    assert st.adjust_holm([0.02, 0.01], family=10) == pytest.approx([0.18, 0.1])


def test_summary_keeps_unsolved_runs():
    erratic, consistent = [10] * 3 + [5000] * 27, list(range(200, 230))
    summary = summarize_runs(make_runs(1000, erratic=erratic, consistent=consistent))
    assert summary[0]["evaluations"]["restricted_mean"]["estimate"] == pytest.approx(901)
    assert summary[0]["evaluations"]["median_to_solve"]["estimate"] is None
    assert summary[0]["comparisons"][0]["verdict"]["better"] == "consistent"


def test_horizon_is_smallest_censoring_budget():
    summary = summarize_runs(make_runs(100, short=[50, 500]) + make_runs(1000, long=[50, 500]))
    assert [entry["evaluations"]["restricted_mean"]["estimate"] for entry in summary] == [75, 75]


@pytest.mark.parametrize(
    ("budget", "continuing", "measure", "test"),
    [
        (math.inf, (), "evaluations", "rank"),
        (35, (), "evaluations", "log-rank"),
        (11, (), "fitness", "rank"),
        (1, (), "fitness", "rank"),
        (20, ("fast",), "fitness", "rank"),
    ],
)
def test_verdict_chooses_test(budget, continuing, measure, test):
    found = get_verdict(make_runs(budget, slow=range(30, 40), fast=range(10, 20)), continuing=continuing)
    assert (found["measure"], found["test"], found["better"]) == (measure, test, "fast")


def test_pairs_are_corrected_together():
    first, second = [1, 2, 3, 4], [5, 6, 7, 8]
    assert get_verdict(make_runs(a=first, b=second))["significant"]
    corrected = get_verdict(make_runs(a=first, b=second, c=[9, 10, 11, 12]))
    assert (corrected["p_holm"], corrected["better"]) == (pytest.approx(3 * 2 / 70), None)


@pytest.mark.parametrize(("ratio", "repeats", "minimum", "maximum"), [(1, 1000, 0.03, 0.07), (2, 200, 0.8, 1)])
def test_level_and_power_at_30_runs(ratio, repeats, minimum, maximum, rng):
    """Costs are log-normal with SANE's spread, and the budget censors about a fifth."""
    found = np.zeros(2)
    for costs in np.ceil(rng.lognormal(2.5, 0.7, (repeats, 2, 30)) * [[1], [ratio]]):
        (a, b), (a_solved, b_solved) = costs.clip(max=22 * ratio), costs <= 22 * ratio
        found += np.array([st.run_rank_test(*costs).p, st.run_log_rank_test(a, a_solved, b, b_solved).p]) < st.ALPHA
    assert ((minimum <= found / repeats) & (found / repeats <= maximum)).all()
