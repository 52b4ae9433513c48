"""A task whose code is not saved is recognized by its scores and its spaces."""

import sys
from pathlib import Path

import numpy as np
import pytest

import bluesane as bs
from bluesane.registry.presets import ALGORITHMS

pytestmark = pytest.mark.usefixtures("in_scratch")

ENVIRONMENT = """import gymnasium, numpy as np
class Env(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    def __init__(self):
        self.bonus = float(open("bonus.txt").read())
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-1, 1, 1)
        return self.target, {}
    def step(self, action):
        return self.target, self.bonus - abs(float(action[0] - self.target[0])), True, False, {}
"""
STARTS = {"run": "run {} --seed 1", "study": "compare {} --runs 2 --jobs 1"}


def make_function(offset=0.0):
    return lambda network: offset - abs(network([1.0])[0] - 0.5)


def make_gym_task(keys=("a", "b"), action_start=0, observation_start=0, dtype=np.float32):
    gymnasium = pytest.importorskip("gymnasium")
    spaces = gymnasium.spaces

    class Env(gymnasium.Env):
        parts = spaces.Box(-1, 1, (1,), dtype), spaces.Discrete(2, start=observation_start)
        observation_space = spaces.Dict(dict(zip(keys, parts, strict=True)))
        action_space = spaces.Discrete(2, start=action_start)

        def reset(self, *, seed=None, options=None):
            self.observation = dict(zip(keys, (np.zeros(1, dtype), observation_start), strict=True))
            return self.observation, {}

        def step(self, action):
            return self.observation, float(action - action_start), True, False, {}

    return bs.GymTask(Env, episodes=1, test_episodes=2)


@pytest.fixture
def registered_id(monkeypatch):
    gymnasium = pytest.importorskip("gymnasium")
    Path("aim_env.py").write_text(ENVIRONMENT)
    Path("bonus.txt").write_text("0")
    monkeypatch.syspath_prepend(Path.cwd())
    gymnasium.register("Aim-v0", "aim_env:Env", max_episode_steps=1)
    yield "gym:Aim-v0"
    del gymnasium.registry["Aim-v0"]
    sys.modules.pop("aim_env", None)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [("aim_env.py", ENVIRONMENT + "LIMIT = 1\n", "entry point is not the code"), ("bonus.txt", "0.01", "has changed")],
    ids=["code", "data"],
)
def test_resume_rejects_changed_entry_point(start, name, text, expected, registered_id, cli):
    assert cli(*STARTS[start].format(registered_id).split(), "--generations=2", "--out=out")[0] == 0
    assert cli("resume", "out")[0] == 0
    Path(name).write_text(text)
    status, _, errors = cli("resume", "out")
    assert status == 2
    assert expected in errors


@pytest.mark.parametrize(
    ("name", "text"), [("aim_env.py", ENVIRONMENT + "LIMIT = 1\n"), ("bonus.txt", "5")], ids=["code", "data"]
)
def test_evaluate_warns_when_task_has_changed(name, text, registered_id, cli):
    bs.evolve(registered_id, seed=1, generations=2, out="out")
    assert cli("evaluate", "out")[::2] == (0, "")
    Path(name).write_text(text)
    status, _, errors = cli("evaluate", "out")
    assert status == 0
    assert "on the task as it is now" in errors


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"keys": ("a", "c")}, r"observation_space\.keys"),
        ({"action_start": 1}, r"action_space\.start"),
        ({"observation_start": -1}, r"observation_space\['b'\]\.start"),
    ],
)
def test_changed_space_is_rejected_by_name(change, expected):
    bs.evolve(make_gym_task(), "cma", seed=1, generations=1, out="run")
    bs.compare(make_gym_task(), "cma", runs=1, generations=1, out="study")
    task = make_gym_task(**change)
    for call in (
        lambda: bs.evaluate("run", task),
        lambda: bs.evolve(task, start="run", generations=1),
        lambda: bs.resume("run", task=task),
        lambda: bs.resume_study("study", task=task),
    ):
        with pytest.raises(bs.BluesaneError, match=expected):
            call()


def test_evaluate_accepts_other_dtype():
    result = bs.evolve(make_gym_task(), "cma", seed=1, generations=1)
    assert bs.evaluate(result.policy, make_gym_task(dtype=np.float64), 2).mean == result.fitness


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_resume_rejects_only_changed_training_data_when_there_is_validation(algorithm):
    tasks = [bs.FunctionTask(make_function(offset), 1, 1, validation=make_function()) for offset in (0, 0.01)]
    bs.evolve(tasks[0], algorithm, seed=1, generations=2, out="out")
    with pytest.raises(bs.BluesaneError, match="the task has changed"):
        bs.resume("out", task=tasks[1])
    assert bs.resume("out", task=tasks[0]).generations == 2


@pytest.mark.parametrize("seed", range(1000, 1006))
@pytest.mark.parametrize("noise", ["rare", "normal", "by index"])
def test_resume_accepts_unchanged_task_with_noise(noise, seed):
    rng = np.random.default_rng(seed)

    def score_batch(networks, seed):
        return np.random.default_rng(seed).normal(size=len(networks))

    task = {
        "rare": bs.FunctionTask(lambda network: network([1.0])[0] - 9 * (rng.random() < 0.1), 1, 1, noisy=True),
        "normal": bs.FunctionTask(lambda network: network([1.0])[0] + rng.normal(), 1, 1),
        "by index": bs.FunctionTask(score_batch, 1, 1, noisy=True, batch=True),
    }[noise]
    bs.evolve(task, "cma", seed=seed, generations=2, out="out")
    assert bs.resume("out", task=task, generations=3).generations == 3


def test_saving_run_makes_no_further_call():
    calls = []
    task = bs.FunctionTask(lambda network: calls.append(1) or network([1.0])[0], 1, 1)
    result = bs.evolve(task, "cma", seed=1, generations=3, out="out", checkpoint_seconds=0)
    assert len(calls) == result.evaluations + result.test_evaluations
