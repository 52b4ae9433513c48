import errno
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import bluesane as bs
from bluesane._util import atomic_io
from bluesane.registry.presets import ALGORITHMS
from bluesane.storage import json_codec
from bluesane.storage.run_store import load_run

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and file locks")
# For tests that take seconds for each algorithm.
MOSTLY_SLOW_ALGORITHMS = [
    pytest.param(name, marks=() if name in ("bluesane", "blue-cma") else pytest.mark.slow) for name in ALGORITHMS
]
HARD_SETTINGS = {"task.max_steps": 300, "task.velocities": False, "stop_when_solved": False}
TASK_FILE = """
import pathlib
import bluesane as bs
pathlib.Path(__file__).with_name("imported").touch()
task = bs.FunctionTask(lambda network: -abs(network([1.0, 2.0])[0] - 0.3), n_inputs=2, n_outputs=1)
"""


def summarize_result(result):
    return result.summary() | {"seconds": 0}, result.history, result.policy.to_data()


def make_function_task(fail_at=math.inf, error=None):
    calls = 0

    def compute_fitness(network):
        nonlocal calls
        if (calls := calls + 1) == fail_at:
            raise error
        return -abs(network([1.0, 2.0])[0] - 0.3)

    return bs.FunctionTask(compute_fitness, n_inputs=2, n_outputs=1)


def patch_checkpoint(directory, mutate):
    """Change a checkpoint, and update its checksum."""
    path = directory / "checkpoint.json"
    content = json_codec.read_document(path, "checkpoint", checksum=True)
    mutate(content)
    json_codec.write_document(path, "checkpoint", content, checksum=True)


@pytest.fixture
def run_directory(tmp_path):
    bs.evolve("thesis", seed=1, generations=5, out=tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("task", ["thesis", "random-start-pole"])
def test_resume_matches_uninterrupted_run(algorithm, task, tmp_path):
    settings = HARD_SETTINGS | ({"test_starts": 5, "test_steps": 300} if task == "random-start-pole" else {})
    bs.evolve(task, algorithm, settings=settings, seed=0, generations=10, out=tmp_path)
    resumed = bs.resume(tmp_path, generations=20)
    assert summarize_result(resumed) == summarize_result(
        bs.evolve(task, algorithm, settings=settings, seed=0, generations=20)
    )
    loaded = load_run(tmp_path)
    assert (loaded.summary, loaded.history, loaded.task_name) == (resumed.summary(), resumed.history, task)
    assert loaded.policy.to_data() == resumed.policy.to_data()
    assert loaded.plan() == bs.make_plan(task, algorithm, settings=settings, generations=20)


@pytest.mark.parametrize("algorithm", MOSTLY_SLOW_ALGORITHMS)
def test_resume_restores_all_blueprints_at_every_size(algorithm, tmp_path):
    blueprints = [bs.GrowthBlueprint(), bs.DifficultyBlueprint(), bs.SizeBlueprint(), bs.RandomSizeBlueprint()]
    settings = HARD_SETTINGS | {"growth.patience": 2, "difficulty.patience": 2}
    settings |= {"diagonal_above": 30} if ALGORITHMS[algorithm].algorithm == "CMA" else {}
    options = {"blueprints": blueprints, "settings": settings, "seed": 5}
    bs.evolve("double-pole", algorithm, **options, generations=1, out=tmp_path)
    for generations in range(2, 42, 4):
        resumed = bs.resume(tmp_path, generations=generations)
    assert len(set(resumed.history.column("hidden"))) > 1
    assert summarize_result(resumed) == summarize_result(
        bs.evolve("double-pole", algorithm, **options, generations=generations)
    )


@requires_posix
@pytest.mark.parametrize("algorithm", MOSTLY_SLOW_ALGORITHMS)
def test_resume_matches_uninterrupted_run_when_killed(algorithm, tmp_path, rng):
    expected = bs.evolve("thesis", algorithm, settings=HARD_SETTINGS, seed=3, generations=80, threads=1)
    start = ["run", "thesis", "-a", algorithm, "--seed=3", "--generations=80", "--out", tmp_path]
    start += [f"--set={key}={value}" for key, value in HARD_SETTINGS.items()]
    history = tmp_path / "history.csv"
    statuses = []
    for command in (start, ["resume", tmp_path]):
        target = (history.stat().st_size if history.exists() else 0) + rng.integers(1, 1500)
        arguments = [sys.executable, "-m", "bluesane", *command, "--checkpoint-seconds=0", "--threads=1"]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not (history.exists() and history.stat().st_size >= target):
                time.sleep(0.001)
            time.sleep(rng.uniform(0, 0.003))
            process.kill()
        statuses.append(process.returncode)
    assert statuses[0] == -signal.SIGKILL
    assert set(statuses) <= {0, -signal.SIGKILL}
    assert summarize_result(bs.resume(tmp_path)) == summarize_result(expected)
    assert load_run(tmp_path).history == expected.history
    assert not list(tmp_path.glob(".*.part"))


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ZeroDivisionError("mine")])
@pytest.mark.parametrize("interval", [0, 1000])
def test_run_saves_champion_when_stopped_within_generation(error, interval, tmp_path):
    try:
        result = bs.evolve(
            make_function_task(700, error), "bluesane", seed=2, generations=6, out=tmp_path, checkpoint_seconds=interval
        )
    except ZeroDivisionError as raised:
        result = raised.result
    assert (result.interrupted, result.generations) == (True, 3)
    loaded = load_run(tmp_path)
    assert (loaded.policy.to_data(), loaded.history) == (result.policy.to_data(), result.history)
    with pytest.raises(bs.BluesaneError, match="pass it again in Python, as task="):
        bs.resume(tmp_path)
    expected = bs.evolve(make_function_task(), "bluesane", seed=2, generations=6)
    assert summarize_result(bs.resume(tmp_path, task=make_function_task())) == summarize_result(expected)
    assert load_run(tmp_path).history == expected.history


def test_directory_is_reusable_when_run_fails_immediately(tmp_path):
    with pytest.raises(ZeroDivisionError):
        bs.evolve(make_function_task(1, ZeroDivisionError()), out=tmp_path)
    assert bs.evolve(make_function_task(), generations=1, out=tmp_path).generations == 1


def test_resume_rejects_mismatched_components(run_directory):
    for components, message in [
        ({"task": bs.CartPole()}, "had half_lengths="),
        ({"task": make_function_task()}, "was a CartPole"),
        ({"algorithm": bs.SANE(neurons=50)}, "had neurons=200, not 50"),
        ({"blueprints": []}, "1 blueprints, not 0"),
    ]:
        with pytest.raises(bs.BluesaneError, match=message):
            bs.resume(run_directory, **components)


def test_plan_rebuilds_objects_and_nested_tasks(tmp_path):
    blueprint = bs.SizeBlueprint(new_situation=bs.CartPole(half_lengths=(0.2, 0.1)), grow_threshold=math.inf)
    arguments = {"task": bs.CartPole(track_limit=math.inf, max_steps=50), "blueprints": [blueprint]}
    bs.evolve(**arguments, generations=1, out=tmp_path)
    assert load_run(tmp_path).plan() == bs.make_plan(**arguments, generations=1)
    json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)


def test_resume_treats_limits_as_totals(tmp_path):
    bs.evolve("thesis", "sane", seed=1, generations=3, max_evaluations=1000, out=tmp_path)
    assert bs.resume(tmp_path).generations == 3
    assert bs.resume(tmp_path, generations=50).evaluations == 1000
    assert bs.resume(tmp_path, generations=7).evaluations == 1400  # the limit that stopped the run is removed
    assert bs.resume(tmp_path, max_evaluations=2000).generations == 10
    with pytest.raises(bs.BluesaneError, match="already had 10 generations"):
        bs.resume(tmp_path, generations=5)


def test_directory_is_unchanged_without_overwrite(run_directory, cli):
    (run_directory / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in run_directory.iterdir()}
    for arguments in (["run", "thesis"], ["compare", "thesis"], ["run", "thesis", "--overwrite", "--set", "hidden=0"]):
        assert cli(*arguments, "--out", run_directory)[0] == 2
    assert {path: path.read_bytes() for path in run_directory.iterdir()} == before
    assert cli("run", "thesis", "--generations", 2, "--out", run_directory, "--overwrite")[0] == 0
    assert (len(load_run(run_directory).history), (run_directory / "notes.txt").read_text()) == (2, "mine")


@requires_posix
def test_lock_excludes_other_process(tmp_path):
    def compute_fitness(networks):
        other = subprocess.run([sys.executable, "-m", "bluesane", "resume", tmp_path], capture_output=True, text=True)
        raise RuntimeError(other.stderr)

    with pytest.raises(RuntimeError, match="another process is writing"):
        bs.evolve(bs.FunctionTask(compute_fitness, n_inputs=1, n_outputs=1), out=tmp_path)


@pytest.mark.parametrize("write_count", range(9))
def test_checkpoint_survives_full_disk(write_count, run_directory, monkeypatch):
    remaining_writes = iter(range(write_count))

    def sync(descriptor):
        if next(remaining_writes, None) is None:
            os.ftruncate(descriptor, max(os.fstat(descriptor).st_size - 7, 0))
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(atomic_io.os, "fsync", sync)
        with pytest.raises(OSError, match="No space") as raised:
            bs.resume(run_directory, generations=9, checkpoint_seconds=0)
    assert raised.value.result.generations >= 5
    assert load_run(run_directory).history == raised.value.result.history[: len(load_run(run_directory).history)]
    assert summarize_result(bs.resume(run_directory, generations=9)) == summarize_result(
        bs.evolve("thesis", seed=1, generations=9)
    )


def test_checkpoint_size_is_independent_of_history(tmp_path):
    bs.evolve("thesis", "sane", seed=1, generations=2, out=tmp_path)
    size = (tmp_path / "checkpoint.json").stat().st_size
    bs.resume(tmp_path, generations=500)
    assert (tmp_path / "checkpoint.json").stat().st_size < size + 100


def test_resume_rejects_newer_or_missing_files(run_directory, cli):
    path = run_directory / "checkpoint.json"
    text = path.read_text()
    (run_directory / "history.jsonl").unlink()
    assert "history.jsonl lacks generation 1" in cli("resume", run_directory)[2]
    path.write_text(text.replace('"version": 3', '"version": 4'))
    assert "needs a newer bluesane" in cli("resume", run_directory)[2]
    path.unlink()
    assert "has no checkpoint.json" in cli("resume", run_directory)[2]
    assert cli("resume", run_directory / "nowhere")[0] == 2


def test_resume_warns_when_environment_changed(run_directory, cli):
    patch_checkpoint(run_directory, lambda content: content["environment"].update(numpy="1.0"))
    status, _, errors = cli("resume", run_directory)
    assert status == 0
    assert errors.startswith("bluesane: warning: this was saved with numpy 1.0")


@pytest.mark.parametrize("name", ["checkpoint.json", "history.jsonl"])
def test_resume_is_exact_or_fails_when_file_is_damaged(name, run_directory, rng):
    expected = summarize_result(bs.evolve("thesis", seed=1, generations=6))
    originals = {path: path.read_bytes() for path in run_directory.glob("[!.]*")}
    error_count = 0
    for _ in range(60):
        data = originals[run_directory / name]
        offset = int(len(data) * rng.random() ** 3)
        damaged = data[:offset] + rng.bytes(rng.integers(2)) + data[offset + rng.choice([1, 20, len(data)]) :]
        for path, content in (originals | {run_directory / name: damaged}).items():
            path.write_bytes(content)
        try:
            assert summarize_result(bs.resume(run_directory, generations=6)) == expected
            assert load_run(run_directory).history == expected[1]
        except bs.BluesaneError:
            error_count += 1
    assert error_count > 45


def test_resume_accepts_export_with_windows_line_endings(run_directory):
    path = run_directory / "history.csv"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").strip())
    bs.resume(run_directory, generations=8)
    assert load_run(run_directory).history == bs.evolve("thesis", seed=1, generations=8).history


def iter_leaves(state, keys=()):
    if isinstance(state, dict) or keys[-1:] == ("regulators",):
        for key in state if isinstance(state, dict) else range(len(state)):
            yield from iter_leaves(state[key], (*keys, key))
    else:
        yield keys, state


@pytest.mark.parametrize("algorithm", MOSTLY_SLOW_ALGORITHMS)
def test_resume_rejects_invalid_state(algorithm, tmp_path):
    bs.evolve("thesis", algorithm, seed=1, generations=3, out=tmp_path)
    path = tmp_path / "checkpoint.json"
    original = path.read_bytes()
    for keys, value in iter_leaves(json_codec.read_document(path, "checkpoint", checksum=True)["state"]):
        invalid_values = [KeyError] * (keys[-1] not in ("bias", "direct"))  # these two keys are optional
        if isinstance(value, np.ndarray) and value.size:
            retyped = value.astype(np.float64 if value.dtype == np.float32 else np.float32)
            shorter = value[:-1] if keys[-1] == "nodes" else value[..., :-1]  # NEAT's rows of nodes have any length
            invalid_values += [shorter, value[None], "text"] + [retyped] * (keys != ("champion",))
        elif isinstance(value, int | float):
            invalid_values += ["text"]
        for replacement in invalid_values:

            def mutate(content, keys=keys, replacement=replacement):
                parent = content["state"]
                for key in keys[:-1]:
                    parent = parent[key]
                parent.pop(keys[-1]) if replacement is KeyError else parent.update({keys[-1]: replacement})

            path.write_bytes(original)
            patch_checkpoint(tmp_path, mutate)
            with pytest.raises(bs.BluesaneError, match=r"cannot use .*checkpoint\.json"):
                bs.resume(tmp_path, generations=4)


def test_resume_requires_trust_when_directory_is_copied(tmp_path, cli, python):
    (tmp_path / "mine.py").write_text(TASK_FILE)
    python("from bluesane.cli.main import main; main('run mine.py --seed 1 --generations 2 --out run'.split())")
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    (tmp_path / "imported").unlink()
    status, _, errors = cli("resume", tmp_path / "copy")
    assert (status, "--trust" in errors, (tmp_path / "imported").exists()) == (2, True, False)
    expected = json.loads(cli("run", tmp_path / "mine.py", "--seed", 1, "--generations", 4, "--json")[1])
    for arguments in (["run"], ["copy", "--task", tmp_path / "mine.py"], ["copy"]):
        output = cli("resume", tmp_path / arguments[0], *arguments[1:], "--generations", 4, "--json")[1]
        assert json.loads(output) | {"seconds": 0} == expected | {"seconds": 0}
    assert load_run(tmp_path / "run").task_name == "mine.py"


@pytest.mark.parametrize(
    "task",
    [{"name": "this:s"}, {"name": "gym:this:Env-v0"}, {"name": "thesis", "path": "this:s"}, {"class": "load_policy"}],
)
def test_untrusted_checkpoint_imports_nothing(task, run_directory):
    def mutate(content):
        del content["plan"]["task"]["name"]
        content["plan"]["task"] |= task

    patch_checkpoint(run_directory, mutate)
    with pytest.raises(bs.BluesaneError, match=r"--task"):
        bs.resume(run_directory)
    assert "this" not in sys.modules


def test_resume_rebuilds_gym_task_from_id(tmp_path):
    pytest.importorskip("gymnasium")
    options = {"seed": 1, "stop_when_solved": False}
    bs.evolve("gym:CartPole-v1", generations=1, out=tmp_path, **options)
    assert summarize_result(bs.resume(tmp_path, generations=2)) == summarize_result(
        bs.evolve("gym:CartPole-v1", generations=2, **options)
    )


def test_json_codec_preserves_types_and_memory_order():
    state = {"a": (1, [2.5, None]), "b": {3: -math.inf}, "$c": 2**100, "d": np.asfortranarray(np.eye(2, 3, dtype="f4"))}
    decoded = json_codec.decode(json.loads(json.dumps(json_codec.encode(state), allow_nan=False)))
    assert repr(decoded) == repr(state)
    assert (decoded["d"].flags.f_contiguous, decoded["d"].flags.writeable) == (True, True)


@pytest.mark.usefixtures("in_scratch")
def test_resume_rebuilds_named_task_unless_code_setting_changed(tmp_path):
    (tmp_path / "my.py").write_text("import bluesane as bs\ntask = bs.FunctionTask(lambda net: net([1])[0], 1, 1)")
    task = bs.get_task("my.py").replace(goal=5.0)
    bs.evolve(task, "sane", seed=1, generations=2, out="run")
    assert summarize_result(bs.resume("run", generations=4)) == summarize_result(
        bs.evolve(task, "sane", seed=1, generations=4)
    )
    assert bs.load_run("run").task().goal == 5

    bs.evolve(task.replace(fitness=lambda net: -net([1])[0]), "sane", seed=1, generations=2, out="other")
    with pytest.raises(bs.BluesaneError, match="pass it again"):
        bs.resume("other", generations=4)
