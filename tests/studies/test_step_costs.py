"""Comparing with a program that counts steps, and no evaluations."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bluesane as bs

pytestmark = pytest.mark.usefixtures("in_scratch")


def write_csv(rows, header="algorithm,seed,solved,steps"):
    Path("peer.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return "peer.csv"


def get_verdicts(study):
    return [comparison["verdict"] for entry in study.summary for comparison in entry["comparisons"]]


def test_study_is_ranked_tested_and_plotted_on_steps():
    study = bs.compare("single-pole", ["cma", "esp"], runs=8, settings={"max_steps": 100}, jobs=1, out="study")
    steps = {arm: [run["steps"] for run in study.runs if run["algorithm"] == arm] for arm in ("cma", "esp")}
    steps["ppo"] = [10**6 + seed for seed in range(8)]
    merged = bs.load_study("study", write_csv([("ppo", seed, True, cost) for seed, cost in enumerate(steps["ppo"])]))
    assert [row["score"] for row in merged.rows] == pytest.approx(np.mean(list(steps.values()), axis=1))
    verdicts = get_verdicts(merged)
    assert [verdict["measure"] for verdict in verdicts] == ["steps"] * 3
    assert verdicts[1]["p"] == pytest.approx(stats.mannwhitneyu(steps["cma"], steps["ppo"], method="exact").pvalue)
    assert verdicts[1]["better"] == "cma"
    assert merged.table(full=True).startswith("By mean steps to solve")
    pytest.importorskip("matplotlib")
    axes = bs.plot_results(merged)["solved"].axes[0]
    assert axes.get_xlabel() == "steps"
    assert [line.get_label() for line in axes.lines] == list(steps)


def test_unsolved_runs_are_censored_at_their_steps():
    rows = [("a", n, n < 10, 100 + n if n < 10 else 5000) for n in range(20)]
    rows += [("b", n, True, 20 + n) for n in range(20)]
    study = bs.load_study(write_csv(rows))
    (verdict,) = get_verdicts(study)
    assert (verdict["test"], verdict["better"]) == ("log-rank", "b")
    assert [row["capped"] for row in study.rows] == [True, False]


@pytest.mark.parametrize("steps", [0, ""])
def test_arm_without_steps_gets_no_verdict(steps):
    rows = [("function", n, True, steps, 50) for n in range(8)] + [("ppo", n, True, 900 + n, "") for n in range(8)]
    study = bs.load_study(write_csv(rows, "algorithm,seed,solved,steps,evaluations"))
    assert study.table(full=True).startswith("There is no verdict on function and ppo: they have no cost in common")


def test_table_notes_unequal_steps_when_fitness_decides():
    rows = [(arm, n, n, steps) for arm, steps in (("a", 1000), ("b", 9000)) for n in range(3)]
    assert "unequal steps" in bs.load_study(write_csv(rows, "algorithm,seed,fitness,steps")).table()


def test_import_rejects_run_without_steps():
    with pytest.raises(bs.BluesaneError, match="line 3 has no steps; an unsolved run needs"):
        bs.load_study(write_csv([("ppo", 1, True, 5), ("ppo", 2, False, "")]))
