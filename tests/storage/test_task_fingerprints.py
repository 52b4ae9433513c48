"""Arms from different directories or tables are pooled or tested only if their tasks are shown equal."""

import json
from pathlib import Path

import numpy as np
import pytest

import bluesane as bs

pytestmark = pytest.mark.usefixtures("in_scratch")


def make_curve(offset=0.0):
    return bs.FunctionTask(lambda network: offset - abs(network([1.0])[0] - 0.5), 1, 1)


def make_file_task(value=0.0):
    Path("target.txt").write_text(str(0.5 + value))
    return bs.FunctionTask(lambda network: -abs(network([1.0])[0] - float(Path("target.txt").read_text())), 1, 1)


def make_rare_bonus(bonus=0.0):
    return bs.FunctionTask(lambda network: (output := network([1.0])[0]) + bonus * (abs(output - 0.123) < 1e-9), 1, 1)


def make_plateau(value=0.0):
    data = np.array([2.0 + value])
    return bs.FunctionTask(lambda network: float(network([1.0])[0] > data[0]), 1, 1)


def make_unseeded(value=0.0):
    data, rng = np.array([value]), np.random.default_rng(int(Path("first").exists()))
    return bs.FunctionTask(lambda network: network([1.0])[0] + data[0] + rng.normal(), 1, 1, test_episodes=2)


def make_seeded(offset=0.0):
    def compute_fitness(network, seed):
        return network([1.0])[0] + offset + np.random.default_rng(seed).normal()

    return bs.FunctionTask(compute_fitness, 1, 1, noisy=True, test_episodes=2)


def make_cart_pole(value=0.0):
    return bs.get_task("thesis").replace(max_steps=50 + bool(value))


FACTORIES = [make_curve, make_file_task, make_rare_bonus, make_plateau, make_seeded, make_cart_pole]


def save_study(task, name, label=None, seed=1):
    bs.compare(task, {label or name: "cma"}, runs=2, seed=seed, generations=1, jobs=1, out=name)


def is_compared(*sources):
    (comparison,) = (each for entry in bs.load_study(*sources).summary for each in entry["comparisons"])
    return "the tasks differ" not in (comparison["verdict"]["withheld"] or "")


@pytest.mark.parametrize("make_task", [*FACTORIES, make_unseeded])
@pytest.mark.parametrize("change", [0.0, 0.01])
def test_load_study_compares_arms_only_when_tasks_are_equal(make_task, change):
    save_study(make_task(), "first")
    save_study(make_task(change), "second")
    assert is_compared("first", "second") == (change == 0)
    if make_task in FACTORIES:
        assert is_compared("first/runs.csv", "second/runs.csv") == (change == 0)
        assert is_compared("first", "second/runs.csv") == (change == 0)


@pytest.mark.parametrize("suffix", ["", "/runs.csv"])
def test_load_study_pools_shards_only_when_tasks_are_equal(suffix):
    for name, seed, value in (("first", 1, 0), ("second", 3, 0), ("third", 5, 0.01)):
        save_study(make_file_task(value), name, "cma", seed)
    assert bs.load_study(f"first{suffix}", f"second{suffix}").rows[0]["runs"] == 4
    with pytest.raises(bs.BluesaneError, match="cannot be pooled"):
        bs.load_study(f"first{suffix}", f"third{suffix}")


def test_load_study_rejects_concatenated_tables_of_different_tasks():
    save_study(make_curve(), "first", "cma")
    save_study(make_curve(1.0), "second", "cma", 3)
    first, second = (Path(name, "runs.csv").read_text() for name in ("first", "second"))
    Path("both.csv").write_text(first + second.partition("\n")[2])
    with pytest.raises(bs.BluesaneError, match="task_id"):
        bs.load_study("both.csv")


@pytest.mark.parametrize(("vary", "expected"), [({"max_steps": [20, 30]}, False), ({"hidden": [2, 3]}, True)])
def test_runs_table_compares_same_arms_as_its_study(vary, expected):
    bs.compare("thesis", "sane", vary=vary, runs=2, generations=1, jobs=1, out="out")
    assert is_compared("out") == expected
    assert is_compared("out/runs.csv") == expected


def test_runs_table_compares_arms_that_differ_in_input_scale():
    bs.compare(make_curve(), "cma", vary={"input_scale": [1.0, 2.0]}, runs=2, generations=1, jobs=1, out="out")
    assert is_compared("out/runs.csv")


def test_format_2_studies_of_user_code_are_compared_once_resumed():
    for name in ("first", "second"):
        save_study(make_curve(), name)
        manifest = json.loads((path := Path(name, "manifest.json")).read_bytes())
        arms = [{key: arm[key] for key in arm.keys() - {"fingerprint", "task_id"}} for arm in manifest["arms"]]
        path.write_text(json.dumps(manifest | {"version": 2, "arms": arms}))
    assert not is_compared("first", "second")
    for name in ("first", "second"):
        bs.resume_study(name, task=make_curve())
    assert is_compared("first", "second")


def test_resume_study_rejects_changed_training_data_when_there_is_validation():
    tasks = [make_curve(offset).replace(validation=make_curve().fitness) for offset in (0.0, 0.01)]
    save_study(tasks[0], "out")
    with pytest.raises(bs.BluesaneError, match="the task has changed"):
        bs.resume_study("out", task=tasks[1])
    assert len(bs.resume_study("out", task=tasks[0]).runs) == 2


def test_load_study_matches_environment_id_to_gym_task():
    pytest.importorskip("gymnasium")
    save_study(bs.GymTask("CartPole-v1", test_episodes=2), "out")
    Path("other.csv").write_text("algorithm,task,seed,fitness\nppo,CartPole-v1,1,9\nppo,CartPole-v1,2,8\n")
    assert is_compared("out", "other.csv")
