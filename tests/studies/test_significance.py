"""No verdict comes from the way that costs are counted, or from arms on different tasks."""

import json
import math

import pytest

import bluesane as bs
from bluesane.studies.design import ArmMetadata, Design


def make_runs(label, size, costs, *, exact=True):
    """Runs that solve at these evaluations, in generations of this size."""
    rows = []
    for cost in costs:
        generations = math.ceil(cost / size)
        row = {"algorithm": label, "solved": True, "fitness": 1.0, "hidden": 1, "steps": 0, "seconds": 0.0}
        counts = {"evaluations": generations * size, "evaluations_to_solve": cost if exact else None}
        rows.append(row | counts | {"generations": generations})
    return rows


def get_verdict(study):
    return study.summary[0]["comparisons"][0]["verdict"]


def make_study(runs, continuing=()):
    return bs.Study(
        runs, len(runs), Design({("", label): ArmMetadata(stops_when_solved=False) for label in continuing})
    )


def test_cost_counts_to_solving_network():
    study = make_study(make_runs("a", 200, range(1, 60)) + make_runs("b", 100, range(1, 60)))
    assert (get_verdict(study)["p"], study.summary[0]["evaluations"]["mean"]["estimate"]) == (1, 30)


def test_probe_breaks_no_ties():
    generations = [1] * 40 + [2] * 10
    study = make_study(
        make_runs("a", 200, [200 * n for n in generations]) + make_runs("b", 201, [201 * n for n in generations])
    )
    assert (get_verdict(study)["significant"], get_verdict(study)["better"]) == (False, None)
    assert "no verdict: the costs are within 5%" in study.table()


@pytest.mark.parametrize("exact", [False, True])
def test_verdict_is_conservative_when_costs_inexact(exact):
    inexact = make_runs("a", 200, range(1, 60), exact=False)
    study = make_study(inexact + make_runs("b", 100, range(1, 60), exact=exact))
    assert (get_verdict(study)["better"], study.summary[1]["evaluations"]["mean"]["estimate"]) == (None, 100)
    assert "whole generations" in study.table()
    assert get_verdict(make_study(inexact + make_runs("b", 100, range(1001, 1060), exact=exact)))["better"] == "a"


def test_continuing_arms_have_cost_to_solve():
    runs = [run | {"evaluations": 5000} for run in make_runs("a", 10, range(1, 20)) + make_runs("b", 10, range(50, 70))]
    study = make_study(runs, continuing="ab")
    assert (get_verdict(study)["better"], study.summary[0]["evaluations"]["median_to_solve"]["estimate"]) == ("a", 10)


@pytest.mark.filterwarnings("error")
def test_negative_infinite_fitness_ranks_last():
    runs = [run | {"solved": False} for run in make_runs("a", 10, [10] * 9) + make_runs("b", 10, [10] * 9)]
    study = make_study([run | {"fitness": -math.inf} for run in runs[:9]] + runs[9:])
    assert "b is better" in study.table()
    json.dumps(study.summary, allow_nan=False)


def make_target_task(target):
    return bs.FunctionTask(lambda network: -abs(network([1.0])[0] - target), 1, 1)


class Aim(bs.Task):
    n_inputs = n_outputs = 1

    def __init__(self, target):
        object.__setattr__(self, "target", target)

    def measure(self, networks, seed, threads):
        return bs.Scores([self.target] * len(networks))


@pytest.mark.parametrize(
    ("first", "second", "how"),
    [
        ("single-pole", "double-pole", "single-pole and double-pole"),
        (bs.CartPole(), bs.CartPole(max_steps=10), "max_steps"),
        (make_target_task(0), make_target_task(5), "code"),
        (Aim(0), Aim(5), "code"),
        (Aim(0), make_target_task(5), "Aim and FunctionTask"),
        ("double-pole", bs.CartPole(new_half_lengths=(1, 1)), None),
        (make_target_task(0), make_target_task(0).replace(episodes=2), None),
        (Aim(0), Aim(0), None),
    ],
)
def test_verdict_requires_same_task(first, second, how, tmp_path):
    arms = {"a": bs.make_plan(first, "blue-cma"), "b": bs.make_plan(second, "blue-cma")}
    study = bs.compare("thesis", arms, runs=5, generations=1, jobs=1, out=tmp_path)
    assert study.table() == bs.load_study(tmp_path).table()
    assert (get_verdict(study)["p"] is None) == ("no verdict: the tasks differ" in study.table()) == (how is not None)
    assert how is None or f"{how})" in get_verdict(study)["withheld"]


def make_fitness_runs(label, fitnesses, goal=None, *, has_costs=True):
    """Runs with these final fitnesses. With a `goal`, those that reach it are solved."""
    runs = [{"algorithm": label, "fitness": fitness} for fitness in fitnesses]
    for run in runs if goal is not None else ():
        run["solved"] = run["fitness"] >= goal
        if has_costs:
            run |= {"evaluations": 100, "evaluations_to_solve": 100 if run["solved"] else None}
    return runs


@pytest.mark.parametrize("solved_count", [1, 10])
@pytest.mark.parametrize("other_goal", [None, 10])
def test_fitness_has_no_verdict_when_arm_stopped_at_goal(solved_count, other_goal):
    stopped = make_fitness_runs("a", [10] * solved_count + [9] * (10 - solved_count), 10)
    study = make_study(stopped + make_fitness_runs("b", range(20, 30), other_goal, has_costs=False))
    assert get_verdict(study)["withheld"] == "a stopped at the goal, so its fitness is not final"
    assert study.summary[0]["comparisons"][0]["fitness"] is None
    assert [entry["rank"] for entry in study.summary] == [None, None]


@pytest.mark.parametrize(("goal", "continuing"), [(100, ""), (5, "a")])
def test_fitness_has_verdict_when_no_run_stopped(goal, continuing):
    study = make_study(make_fitness_runs("a", range(10), goal) + make_fitness_runs("b", range(20, 30)), continuing)
    assert get_verdict(study)["better"] == "b"


def test_costs_decide_when_only_one_arm_continues():
    runs = make_fitness_runs("a", [10, *[0] * 9], 10) + make_fitness_runs("b", [50, *[1] * 9], 10)
    study = make_study(runs, continuing="b")
    assert get_verdict(study)["measure"] == "evaluations"
    assert study.summary[0]["comparisons"][0]["fitness"] is None


def test_costs_decide_when_small_arm_mostly_solved():
    study = make_study(make_fitness_runs("a", [10] * 3, 10) + make_fitness_runs("b", [0] * 30, 10))
    assert get_verdict(study)["measure"] == "evaluations"


def test_fitness_beyond_goal_does_not_count_when_both_arms_stop():
    study = make_study(make_fitness_runs("a", range(10, 20), 10) + make_fitness_runs("b", range(30, 40), 10))
    assert study.summary[0]["comparisons"][0]["fitness"]["effect"] == 0.5


def test_stopped_arms_rank_together_beside_fitness_only_arm():
    runs = make_runs("a", 10, range(1, 9)) + make_runs("b", 10, range(50, 58)) + make_fitness_runs("c", range(8))
    assert [entry["rank"] for entry in make_study(runs).summary] == [1, 2, None]
