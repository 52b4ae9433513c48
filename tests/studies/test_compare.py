import csv
import json
import os
import signal
import subprocess
import sys
import time
import traceback

import pytest

import bluesane as bs
from bluesane.storage.csv_export import read_csv
from bluesane.storage.study_store import load_champion, read_generations
from bluesane.studies.compare import repeat_study, resume_study
from bluesane.studies.loading import load_study
from bluesane.studies.run_dispatch import run_all

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals")
SMALL = {"runs": 4, "generations": 5}
ARMS = ["sane", "bluesane"]


def strip_seconds(runs):
    return [run | {"seconds": 0} for run in runs]


def read_runs(directory):
    """Return the rows of runs.csv without `task_id`, which must be the same in all."""
    rows = list(read_csv(directory / "runs.csv"))
    assert len({row.pop("task_id") for row in rows}) == 1
    return rows


def as_cells(runs):
    return [{name: value for name, value in run.items() if value is not None} for run in runs]


def make_task(callback):
    """Return a task whose closure calls `callback` at each evaluation."""

    def compute_fitness(network):
        callback()
        return float(network([1.0])[0])

    return bs.FunctionTask(compute_fitness, n_inputs=1, n_outputs=1)


@pytest.fixture
def saved(tmp_path):
    return bs.compare("thesis", ARMS, **SMALL, jobs=1, out=tmp_path / "study"), tmp_path / "study"


def test_study_runs_match_separate_runs(saved, capsys):
    study, directory = saved
    assert capsys.readouterr() == ("", "")
    assert [(run["algorithm"], run["seed"]) for run in study.runs] == [(a, s) for s in range(1, 5) for a in ARMS]
    generations = []
    for run in study.runs:
        reference = bs.evolve("thesis", run["algorithm"], seed=run["seed"], generations=5)
        last = {
            "last_best": reference.history[-1]["best"],
            "last_hidden": reference.history[-1]["hidden"],
            "last_eased": False,
        }
        assert strip_seconds([run]) == strip_seconds(
            [reference.summary() | {"algorithm": run["algorithm"], "task": "thesis"} | last]
        )
        assert load_champion(directory, run["algorithm"], run["seed"]).to_data() == reference.policy.to_data()
        generations += [row | {"algorithm": run["algorithm"], "seed": run["seed"]} for row in reference.history]
    assert list(read_generations(directory)) == generations
    assert read_runs(directory) == as_cells(study.runs)
    assert study.runs == load_study(directory).runs
    assert json.loads((directory / "summary.json").read_text())["summary"] == study.summary


@pytest.mark.parametrize("jobs", [2, pytest.param(7, marks=pytest.mark.slow), None])
def test_results_independent_of_jobs(jobs, saved):
    assert strip_seconds(bs.compare("thesis", ARMS, **SMALL, jobs=jobs).runs) == strip_seconds(saved[0].runs)


def test_run_unchanged_when_moved_to_workers(saved, monkeypatch):
    monkeypatch.setattr("bluesane.studies.run_dispatch.MIN_POOL_SECONDS", 1e-9)
    monkeypatch.setattr("bluesane.studies.run_dispatch.get_default_thread_count", lambda: 2)
    assert strip_seconds(bs.compare("thesis", ARMS, **SMALL).runs) == strip_seconds(saved[0].runs)


def test_run_all_reads_work_lazily():
    plan, seeds = bs.make_plan("thesis", generations=1), iter(range(10**6))
    results = run_all(((plan, seed) for seed in seeds), [plan], 10**6, jobs=2)
    assert [next(results).seed for _ in range(50)] == list(range(50))
    results.close()
    assert next(seeds) < 2000


def test_study_survives_killed_worker(tmp_path):
    token = tmp_path / "token"
    token.touch()

    def kill_once():
        try:
            token.unlink()
        except FileNotFoundError:
            return
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    study = bs.compare(make_task(kill_once), "sane", runs=6, generations=2, jobs=2)
    assert not token.exists()
    assert strip_seconds(study.runs) == strip_seconds(
        bs.compare(make_task(int), "sane", runs=6, generations=2, jobs=1).runs
    )


def test_study_fails_when_workers_always_crash():
    with pytest.raises(bs.BluesaneError, match="workers died 3 times"):
        bs.compare(make_task(lambda: os._exit(1)), **SMALL, jobs=2)


def test_worker_error_keeps_traceback():
    def divide_by_zero():
        return 1 / 0

    with pytest.raises(ZeroDivisionError) as raised:
        bs.compare(make_task(divide_by_zero), **SMALL, jobs=2)
    assert "in divide_by_zero" in "".join(traceback.format_exception(raised.value))


def test_unpicklable_task_runs_in_process():
    endless = iter(None for _ in range(10**9))
    task = make_task(lambda: next(endless))
    assert len(bs.compare(task, runs=2, generations=1).runs) == 2
    with pytest.raises(bs.BluesaneError, match="cannot be sent to a worker"):
        bs.compare(task, runs=2, generations=1, jobs=2)


def test_unpicklable_later_arm_runs_in_process(monkeypatch):
    monkeypatch.setattr("bluesane.studies.run_dispatch.get_default_thread_count", lambda: 2)
    endless = iter(None for _ in range(10**9))
    arms = {"a": bs.make_plan(make_task(int)), "b": bs.make_plan(make_task(lambda: next(endless)))}
    assert len(bs.compare("thesis", arms, runs=2, generations=1).runs) == 4


def test_task_file_reaches_workers(tmp_path, cli):
    path = tmp_path / "mine.py"
    path.write_text(
        "import bluesane as bs\n"
        "def fitness(network):\n    return network([1.0])[0]\n"
        "task = bs.FunctionTask(fitness, n_inputs=1, n_outputs=1)\n"
    )
    first = cli("compare", path, "--runs", 3, "--generations", 2, "--jobs", 2, "--out", tmp_path / "study", "--json")
    (tmp_path / "study" / "champions.jsonl").unlink()
    second = cli("resume", tmp_path / "study", "--jobs", 1, "--json")
    assert strip_seconds(json.loads(first[1])["runs"]) == strip_seconds(json.loads(second[1])["runs"])


def test_interrupt_keeps_finished_runs(tmp_path):
    calls = iter(range(10**6))

    def raise_interrupt():
        if next(calls) == 1000:
            raise KeyboardInterrupt

    options = {"runs": 5, "generations": 2, "jobs": 1}
    stopped = bs.compare(make_task(raise_interrupt), "sane", **options, out=tmp_path)
    assert (stopped.interrupted, len(stopped.runs)) == (True, 2)
    with pytest.raises(bs.BluesaneError, match="other algorithms, seeds or runs"):
        bs.compare(make_task(int), "esp", **options, out=tmp_path, resume=True)
    with pytest.raises(bs.BluesaneError, match="had hidden=5, not 6"):
        bs.compare(make_task(int), "sane", **options, settings={"hidden": 6}, out=tmp_path, resume=True)
    resumed = bs.compare(make_task(raise_interrupt), "sane", **options, out=tmp_path, resume=True)
    evaluation_count = sum(run["evaluations"] + run["test_evaluations"] for run in resumed.runs[2:])
    assert next(calls) == 1001 + 1 + 3 + evaluation_count  # a champion and the probe show that the task is the same
    assert resumed.runs[:2] == stopped.runs
    assert strip_seconds(resumed.runs) == strip_seconds(bs.compare(make_task(int), "sane", **options).runs)


@posix
@pytest.mark.parametrize(("stop", "status"), [("SIGKILL", -9), pytest.param("SIGINT", 130, marks=pytest.mark.slow)])
def test_command_resumes_after_signal(stop, status, tmp_path):
    command = [
        "compare",
        "thesis",
        "-a",
        "sane",
        "-a",
        "bluesane",
        "--runs=20",
        "--generations=60",
        "--jobs=2",
        "--out",
    ]
    journal = tmp_path / "champions.jsonl"
    with subprocess.Popen([sys.executable, "-m", "bluesane", *command, tmp_path], stdout=subprocess.PIPE) as process:
        while process.poll() is None and not (journal.exists() and journal.stat().st_size > 5000):
            time.sleep(0.001)
        process.send_signal(getattr(signal, stop))
        process.communicate(timeout=60)  # the pipe closes only when the workers have gone too
    assert process.returncode == status
    before, resumed = load_study(tmp_path), resume_study(tmp_path, jobs=1)
    assert before.interrupted
    assert resumed.runs[: len(before.runs)] == before.runs
    assert strip_seconds(resumed.runs) == strip_seconds(
        bs.compare("thesis", ARMS, runs=20, generations=60, jobs=1).runs
    )
    assert len(list(read_csv(tmp_path / "generations.csv"))) == 40 * 60


@pytest.mark.parametrize("name", ["champions.jsonl", "generations.csv", "runs.csv"])
def test_resume_repairs_truncated_file(name, saved, rng):
    study, directory = saved
    generations = (directory / "generations.csv").read_bytes()
    for fraction in [0, *rng.random(4)]:
        os.truncate(directory / name, int(fraction * (directory / name).stat().st_size))
        resumed = resume_study(directory, jobs=1)
        assert strip_seconds(resumed.runs) == strip_seconds(study.runs)
        assert read_runs(directory) == as_cells(resumed.runs)
        assert resumed.runs == load_study(directory).runs
        assert (directory / "generations.csv").read_bytes() == generations


@pytest.mark.parametrize("name", ["manifest.json", "champions.jsonl"])
def test_corrupt_file_is_rejected_or_changes_one_run(name, saved, rng):
    study, directory = saved
    data, rejected_count = (directory / name).read_bytes(), 0
    for offset in rng.integers(len(data), size=200):
        (directory / name).write_bytes(data[:offset] + rng.bytes(1) + data[offset + 1 :])
        try:
            loaded = load_study(directory)
        except bs.BluesaneError:
            rejected_count += 1
        else:
            assert sum(run not in study.runs for run in loaded.runs) <= 1
    assert rejected_count > 100


def test_manifest_repeats_study(tmp_path, cli):
    plan = bs.make_plan(bs.CartPole(max_steps=200), bs.SANE(hidden=3), blueprints=[bs.SizeBlueprint(min_hidden=2)])
    first = bs.compare("thesis", ["esp:hidden=2", plan], **SMALL, seed=0, vary={"bias": [True, False]}, out=tmp_path)
    assert first.runs[-1]["algorithm"] == "SANE(hidden=3)+SizeBlueprint(min_hidden=2):bias=false"
    assert strip_seconds(repeat_study(tmp_path).runs) == strip_seconds(first.runs)
    output = cli("compare", "--config", tmp_path / "manifest.json", "--json")[1]
    assert strip_seconds(json.loads(output)["runs"]) == strip_seconds(first.runs)
    assert cli("compare", "--config", tmp_path / "manifest.json", "--runs", 3)[0] == 2
    assert cli("resume", tmp_path, "--generations", 9)[0] == 2


def test_json_output(cli):
    arms = ["-a", "sane", "-a", "SANE:hidden=8,half_lengths=0.5,0.1", "-a", "sane"]
    status, output, _ = cli("compare", "thesis", *arms, "--set=hidden=2", "--runs=2", "--generations=2", "--json")
    data = json.loads(output, parse_constant=pytest.fail)
    assert (status, list(data)) == (0, ["runs", "summary"])
    labels = ["sane", "sane:hidden=8,half_lengths=0.5,0.1", "sane (2)"]
    assert [entry["algorithm"] for entry in data["summary"]] == labels
    assert [(run["seed"], run["hidden"]) for run in data["runs"]] == [(1, 2), (1, 8), (3, 2), (2, 2), (2, 8), (4, 2)]
    reference = json.loads(cli("run", "thesis", "-a", labels[1], "--seed=1", "--generations=2", "--json")[1])
    assert strip_seconds([reference])[0].items() <= strip_seconds(data["runs"])[1].items()


def test_table_gives_verdict(cli):
    arms = ["-a", "sane", "-a", "sane:initial_scale=0,mutation_rate=0"]
    command = ["compare", "single-pole", *arms, "--set=max_steps=500", "--runs=8", "--max-evaluations=1,000"]
    brief, full = cli(*command)[1], cli(*command, "--full")[1]
    assert brief.startswith("sane is better than sane:initial_scale=0,mutation_rate=0 in evaluations to solve (p = ")
    for text in ("8/8", "0/8", "log-rank", "the champion's"):
        assert (text in brief, text in full) == (True, True)
    for text in ("restricted mean, to 1,000", "cost in steps", "cost in seconds"):
        assert (text in brief, text in full) == (False, True)


def test_table_notes_unequal_budgets():
    arms = ["sane", "sane:teams=400"]
    assert "unequal" in bs.compare("thesis", arms, runs=2, generations=2).table()
    assert "unequal" not in bs.compare("thesis", arms, runs=2, max_evaluations=800).table()


def test_progress_shows_remaining_time(capsys, monkeypatch):
    monkeypatch.setattr("bluesane.studies.run_dispatch.LOG_INTERVAL", 0)
    bs.compare("thesis", **SMALL, jobs=1, progress=True)
    output, errors = capsys.readouterr()
    assert (output, "3/4 [00:00<00:0" in errors) == ("", True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-a", "sane", "-a", "espp"], "did you mean 'esp'"),
        (["-a", "bluesane", "-a", "sane", "--set", "max_hidden=9"], "sane: unknown setting"),
        (["-a", "sane:hidden"], "KEY=VALUE"),
        (["--runs", "0"], "runs must be at least 1"),
        (["--runs", "1e12"], "runs must be at most"),
        (["--jobs", "0"], "jobs must be at least 1"),
        (["--seed", 2**64 - 2], "seed must be at most"),
        (["--scheduler", ""], "must be an address"),
        (["--max-evaluations", 5], "one generation takes"),
        (["--vary", "hidden=" + "1," * 101], "1 to 100"),
        (["-a", "sane", "-a", "esp", "--baseline", "snae"], "did you mean 'sane'"),
        (["--measure", "first"], "invalid choice"),
        (["Thesis"], "given twice"),
        (["single-pole", "--set", "half_lengths=1,1", "--set", "start=0,0,0,0"], "bluesane on thesis: "),
    ],
)
def test_invalid_arguments_fail_before_writing(arguments, message, tmp_path, cli):
    status, _, errors = cli("compare", "thesis", *arguments, "--out", tmp_path / "study")
    assert (status, message in errors, (tmp_path / "study").exists()) == (2, True, False)


def test_labels_stay_strings(tmp_path):
    labels = ["=1+1", "-2", "@a", "'quoted", 'a,"b"', "007", " =x", "größe"]
    study = bs.compare("thesis", dict.fromkeys(labels, "sane"), runs=1, generations=1, out=tmp_path)
    for name in ("runs.csv", "generations.csv"):
        with open(tmp_path / name, encoding="utf-8", newline="") as file:
            assert not any(row[0].startswith(("=", "-", "@", " ")) for row in csv.reader(file))
        assert [row["algorithm"] for row in read_csv(tmp_path / name)] == labels
    assert [entry["algorithm"] for entry in study.summary] == labels
