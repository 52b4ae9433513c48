"""Resuming rejects a changed task, without modifying any file."""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import bluesane as bs
from bluesane.storage.json_codec import decode, encode
from bluesane.storage.plan_serialization import deserialize_plan, serialize_plan

pytestmark = pytest.mark.usefixtures("in_scratch")
# The edits below change no score of a champion, so only the source can show them.
TASK = """import bluesane as bs
def fitness(network):
    import lab_limits
    return max(-abs(network([1.0])[0] - 0.5), lab_limits.FLOOR, -7)
task = bs.FunctionTask(fitness, 1, 1)
other = bs.FunctionTask(fitness, 1, 1)
"""
START_COMMANDS = {"run": "run {} --seed 1", "study": "compare {} --runs 2 --jobs 1"}


@pytest.fixture(autouse=True)
def task_modules(in_scratch, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("lab_task.py").write_text(TASK)
    Path("lab_limits.py").write_text("FLOOR = -9\n")
    yield
    for name in ("lab_task", "lab_limits"):
        sys.modules.pop(name, None)


@pytest.fixture(params=START_COMMANDS)
def start(request, cli):
    def start_command(task, *options):
        assert (
            cli(*START_COMMANDS[request.param].format(task).split(), "--generations=2", "--out=out", *options)[0] == 0
        )

    return start_command


def read_files(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(directory).iterdir()}


def assert_resume_fails(cli, *arguments):
    before = read_files("out")
    status, _, errors = cli("resume", "out", *arguments)
    assert (status, read_files("out")) == (2, before)
    return errors


def replace_in(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.mark.parametrize("name", ["lab_task.py", "lab_task:task"])
@pytest.mark.parametrize(("file", "old"), [("lab_task.py", "-7"), ("lab_limits.py", "-9")])
def test_resume_rejects_edited_source(name, file, old, start, cli):
    start(name)
    replace_in(file, old, "-8")
    assert "is not the code that it was saved with" in assert_resume_fails(cli)


def test_resume_rejects_different_attribute(start, cli):
    start("lab_task.py")
    assert "was `task`, not `other`" in assert_resume_fails(cli, "--task", "lab_task.py:other")


def test_resume_accepts_moved_and_reformatted_file(start, cli):
    start("lab_task.py")
    Path("lab_task.py").unlink()
    Path("moved.py").write_bytes(b"\xef\xbb\xbf# a comment\r\n" + TASK.replace("\n", "\r\n").encode())
    assert cli("resume", "out", "--task", "moved.py:task")[0] == 0


def test_resume_rejects_edited_blueprint_task(start, cli):
    Path("near.py").write_text(TASK)
    start("lab_task.py", "-a", "bluesane", "--set=size.new_situation=near.py")
    assert cli("resume", "out")[0] == 0
    replace_in("near.py", "-7", "-8")
    assert "near.py is not the code" in assert_resume_fails(cli)


def test_resume_rejects_changed_data_file(start, cli):
    replace_in("lab_task.py", "0.5", "__import__('numpy').loadtxt('target.txt')")
    Path("target.txt").write_text("0.5")
    start("lab_task.py", "-a", "blue-cma")
    assert cli("resume", "out")[0] == 0
    Path("target.txt").write_text("-3")
    assert "the task has changed" in assert_resume_fails(cli)


def test_resume_rejects_different_task_name_when_directory_is_copied(start, cli):
    start("double-pole")
    shutil.move("out", "first")
    shutil.copytree("first", "out", ignore=shutil.ignore_patterns(".lock"))
    Path("out/.checkpoint.json.1.part").touch()
    assert "was double-pole, not thesis" in assert_resume_fails(cli, "--task", "thesis")
    assert cli("resume", "out", "--task", "Double-Pole")[0] == 0


def test_resume_rejects_different_environment():
    pytest.importorskip("gymnasium")
    settings = {"goal": 1000.0, "max_steps": 20}
    bs.evolve("gym:CartPole-v1", "blue-cma", settings=settings, seed=1, generations=1, out="out")
    with pytest.warns(DeprecationWarning, match="out of date"):
        deprecated = bs.GymTask("CartPole-v0", **settings)
    for task in (deprecated, "gym:Acrobot-v1"):
        with pytest.raises(bs.BluesaneError, match="its environment had the id 'CartPole-v1'"):
            bs.resume("out", task=task)
    assert bs.resume("out", task=bs.GymTask("CartPole-v1", **settings, jobs=1), generations=2).generations == 2


def test_resume_rejects_task_object_with_different_scores():
    def make_task(target, **settings):
        return bs.FunctionTask(lambda network: -abs(network([1.0])[0] - target), 1, 1, **settings)

    bs.evolve(make_task(0.5, jobs=1), seed=1, generations=2, out="out")
    with pytest.raises(bs.BluesaneError, match="the task has changed"):
        bs.resume("out", task=make_task(0.4))
    assert bs.resume("out", task=make_task(0.5, jobs=2)).generations == 2


def test_resume_accepts_undeclared_noise():
    rng = np.random.default_rng(0)
    task = bs.FunctionTask(lambda network: network([1.0])[0] + rng.normal(), 1, 1)
    bs.evolve(task, "blue-cma", seed=1, generations=2, out="out")
    assert bs.resume("out", task=task, generations=3).generations == 3


def test_deserialize_plan_compares_dict_settings():
    @dataclass(frozen=True, kw_only=True)
    class Tuned(bs.CartPole):
        options: dict | None = bs.setting(None, "anything")

    options = {"size": (3, 4), "wind": {"power": np.inf}}
    data = decode(json.loads(json.dumps(encode(serialize_plan(bs.make_plan(Tuned(options=options)))), allow_nan=False)))
    data["task"]["settings"]["copies"] = 32
    assert deserialize_plan(data, task=Tuned(options=dict(options))).task.options == options
    with pytest.raises(bs.BluesaneError, match="had options="):
        deserialize_plan(data, task=Tuned(options={"size": (3, 5)}))
    del data["task"]["settings"]["options"]
    deserialize_plan(data, task=Tuned())
    with pytest.raises(bs.BluesaneError, match="had options=None"):
        deserialize_plan(data, task=Tuned(options=options))
