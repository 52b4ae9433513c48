"""Ranks, baselines and measures."""

import numpy as np
import pytest
from scipy import stats

import bluesane as bs
from bluesane.storage.csv_export import read_csv
from bluesane.studies.design import Design


def make_study(fitness, baseline=None):
    runs = [{"algorithm": f"arm {arm}", "fitness": value} for arm, values in enumerate(fitness) for value in values]
    return bs.Study(runs, len(runs), Design(baseline=baseline))


def get_verdicts(study):
    return {
        (entry["algorithm"], each["against"]): each["verdict"]
        for entry in study.summary
        for each in entry["comparisons"]
    }


def test_tied_arms_get_mean_rank(rng):
    fitness = rng.integers(3, size=(12, 2))
    assert [row["rank"] for row in make_study(fitness).rows] == stats.rankdata(-fitness.mean(axis=1)).tolist()


@pytest.mark.parametrize(
    ("arms", "baseline", "tests", "family", "reference"),
    [(5, None, 10, 10, 4), (6, None, 5, 15, 5), (6, "arm 1", 5, 5, 1), (6, "all", 15, 15, 5), (3, "best", 2, 3, 2)],
)
def test_correction_covers_choice_of_reference(arms, baseline, tests, family, reference):
    study = make_study(np.arange(arms * 8).reshape(arms, 8), baseline)
    verdicts = list(get_verdicts(study).values())
    assert [verdict["p_holm"] for verdict in verdicts] == pytest.approx([family * 2 / 12_870] * tests)  # 16 choose 8
    outcomes = [("worse", 0)] * reference + [(None, None)] + [("better", 1)] * (arms - reference - 1)
    assert [(row["verdict"], row["effect"]) for row in study.rows] == outcomes
    assert {row["against"] for row in study.rows} == {None, f"arm {reference}"}


def test_equal_arms_rarely_have_winner(rng):
    """Holm's correction over only the nine tests that are made would find one in a fifth of these."""
    studies = [make_study(fitness) for fitness in rng.normal(size=(60, 10, 20))]
    assert sum(any(verdict["significant"] for verdict in get_verdicts(study).values()) for study in studies) <= 5


def test_sweep_has_varied_columns(cli, tmp_path):
    vary = ["--vary=hidden=2,3,4,5,6", "--vary=mutation_rate=0.1,0.2,0.3,0.4"]
    output = cli(
        "compare", "thesis", "-a", "sane", *vary, "--runs=2", "--generations=1", "--jobs=1", "--out", tmp_path
    )[1]
    assert len(output.splitlines()) <= 30
    study = bs.load_study(tmp_path)
    for row in [*read_csv(tmp_path / "runs.csv"), *study.runs, *study.rows]:
        assert row["algorithm"] == f"sane:hidden={row['set_hidden']},mutation_rate={row['mutation_rate']}"
    assert {tuple(row) for row in study.rows} == {tuple(study.rows[0])}
    assert all(isinstance(value, str | int | float | None) for row in study.rows for value in row.values())


def test_infinite_varied_value_is_string():
    study = bs.compare("thesis", "bluesane", vary={"shrink_threshold": [1, np.inf]}, runs=1, generations=1, jobs=1)
    assert [run["shrink_threshold"] for run in study.runs] == [1, "inf"]


def test_algorithm_baseline_matches_varied_values():
    study = bs.compare(
        "thesis", ["sane", "esp"], vary={"hidden": [2, 3]}, baseline="esp", runs=1, generations=1, jobs=1
    )
    assert list(get_verdicts(study)) == [(f"sane:hidden={n}", f"esp:hidden={n}") for n in (2, 3)]


def test_arms_rank_within_same_problem():
    study = bs.compare("thesis", ["sane", "esp"], vary={"gravity": [-1, -5, -9]}, runs=2, generations=1, jobs=1)
    assert [first.split(":")[1] == second.split(":")[1] for first, second in get_verdicts(study)] == [True] * 3
    assert sum(row["rank"] for row in study.rows) == 3 * (1 + 2)
    assert "no one ranking" in study.table()


def test_measure_last_uses_final_generation(tmp_path):
    study = bs.compare("thesis", "bluesane", runs=4, generations=40, measure="last", jobs=1, out=tmp_path)
    results = [bs.evolve("thesis", "bluesane", seed=seed, generations=40) for seed in range(1, 5)]
    last = np.mean([[result.history[-1][name] for name in ("best", "hidden")] for result in results], axis=0)
    best = np.mean([[result.fitness, result.hidden] for result in results], axis=0)
    assert last[0] < best[0]
    for shown, means, words in [
        (study, last, "last generation's best"),
        (bs.load_study(tmp_path), last, "last generation's best"),
        (bs.load_study(tmp_path, measure="best"), best, "champion's"),
    ]:
        assert [shown.rows[0]["fitness_mean"], shown.rows[0]["hidden_mean"]] == means.tolist()
        assert all(words in shown.table(format) for format in ("text", "markdown", "latex"))


def test_no_verdict_when_last_generation_eased():
    eased = bs.make_plan("thesis", "sane", blueprints=[bs.DifficultyBlueprint(real_first=False)])
    study = bs.compare("thesis", {"plain": "sane", "eased": eased}, runs=6, generations=1, measure="last", jobs=1)
    assert study.table().startswith(
        "There is no verdict on plain and eased: the last generation of eased had an easier"
    )
