import pytest
from scipy import stats

import bluesane as bs
from bluesane.studies.power import has_low_power


def make_study(run_count, arms="ab", shift=0, **options):
    runs = [
        {"algorithm": arm, "task": "", "seed": seed, "fitness": seed + shift * index}
        for index, arm in enumerate(arms)
        for seed in range(run_count)
    ]
    return bs.Study(runs, len(runs), **options)


@pytest.mark.parametrize(
    ("counts", "test_count"), [((10, 10), 1), ((18, 18), 1), ((5, 200), 1), ((20, 20), 10), ((33, 33), 10)]
)
def test_low_power_matches_simulated_rank_tests(counts, test_count, rng):
    first, second = (rng.normal(mean, 1, (1000, count)) for mean, count in zip((0.8, 0), counts, strict=True))
    power = (stats.mannwhitneyu(first, second, axis=1, method="asymptotic").pvalue < 0.05 / test_count).mean()
    assert has_low_power(*counts, test_count) == (power < 0.5)


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "html"])
def test_table_states_low_power_only_when_runs_are_few(format):
    assert "no difference shown (low power)" in make_study(5).table(format)
    assert "b is better (low power)" in make_study(5, shift=9).table(format)
    assert "power is low" in make_study(5, "abcdef").table(format)
    assert "power" not in make_study(30, "abcde").table(format)


def test_low_power_depends_on_number_of_tests():
    assert [row["low_power"] for row in make_study(16, shift=-1).rows] == [None, False]
    assert [row["low_power"] for row in make_study(16, "abc", shift=-1).rows] == [None, True, True]
