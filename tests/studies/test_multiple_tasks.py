import json
import os
from pathlib import Path

import pytest

import bluesane as bs
from bluesane.storage.csv_export import read_csv

pytestmark = pytest.mark.usefixtures("in_scratch")
TASKS, ARMS = ["single-pole", "thesis"], ["sane", "esp", "blue-cma"]
SMALL = {"runs": 6, "max_evaluations": 400, "settings": {"max_steps": 300}, "jobs": 1}


def strip_seconds(rows):
    return [{name: value for name, value in row.items() if "seconds" not in name} for row in rows]


def test_each_task_matches_separate_study():
    combined = bs.compare(TASKS, ARMS, **SMALL, out="study")
    for task in TASKS:
        reference = bs.compare(task, ARMS, **SMALL)
        assert strip_seconds(run for run in combined.runs if run["task"] == task) == strip_seconds(reference.runs)
        task_rows = [row | {"mean_rank": row["rank"]} for row in combined.rows if row["task"] == task]
        assert strip_seconds(task_rows) == strip_seconds(reference.rows)
    for arm in ARMS:
        rows = [row for row in combined.rows if row["algorithm"] == arm]
        assert rows[0]["mean_rank"] == (rows[0]["rank"] + rows[1]["rank"]) / 2
    assert combined.table().splitlines()[6].split() == ["arm", *TASKS, "mean", "rank"]
    assert {row["task"] for row in read_csv("study/generations.csv")} == set(TASKS)

    os.truncate("study/champions.jsonl", os.path.getsize("study/champions.jsonl") // 2)
    assert strip_seconds(bs.resume_study("study", jobs=1).runs) == strip_seconds(combined.runs)
    reference = bs.evolve("thesis", "esp", seed=2, max_evaluations=400, settings={"max_steps": 300})
    assert bs.load_champion("study", "esp", 2, "thesis").to_data() == reference.policy.to_data()
    with pytest.raises(bs.BluesaneError, match="several tasks"):
        bs.load_champion("study", "esp", 2)
    with pytest.raises(bs.BluesaneError, match="one task cannot stand"):
        bs.resume_study("study", task="thesis")


def test_task_objects_get_labels():
    tasks = [
        bs.FunctionTask(lambda network, target=target: -abs(network([1.0])[0] - target), 1, 1) for target in (0, 5)
    ]
    for given, labels in [(tasks, ["FunctionTask", "FunctionTask (2)"]), (dict(zip("ab", tasks, strict=True)), "ab")]:
        runs = bs.compare(given, "sane", runs=1, generations=1, jobs=1).runs
        assert [(run["task"], run["fitness"] < -3) for run in runs] == [(labels[0], False), (labels[1], True)]
    with pytest.raises(bs.BluesaneError, match="has its own task"):
        bs.compare(TASKS, bs.make_plan("thesis"))


def test_config_sets_tasks_baseline_and_measure(cli):
    Path("s.toml").write_text(f'tasks = {TASKS}\nalgorithms = {ARMS}\nbaseline = "ESP"\nmeasure = "last"\nruns = 1')
    summary = json.loads(cli("compare", "--config", "s.toml", "--generations=1", "--jobs=1", "--json")[1])["summary"]
    assert [(entry["task"], entry["measure"]) for entry in summary] == [(task, "last") for task in TASKS for _ in ARMS]
    assert [[each["against"] for each in entry["comparisons"]] for entry in summary[:3]] == [["esp"], [], ["esp"]]
    assert cli("run", "--config", "s.toml")[0] == 2
