"""Keywords of an environment whose values are dicts."""

import json
from pathlib import Path

import numpy as np
import pytest

import bluesane as bs
from bluesane.settings.parsing import get_setting_name, parse_algorithm, parse_settings

gymnasium = pytest.importorskip("gymnasium")
pytestmark = pytest.mark.usefixtures("in_scratch")
TASK = "gym:Configured-v0"


class ConfiguredEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, config=None, weights={"a": 100, "b": 200}, Scale=1.0):  # noqa: B006
        self.reward = Scale * (config["Bonus"] + sum(config["costs"].values()) + sum(weights.values()))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.reward, True, False, {}


@pytest.fixture(autouse=True)
def register_env(monkeypatch):
    config = {"Bonus": 1, "costs": {"fuel-rate": 10}}
    spec = gymnasium.envs.registration.EnvSpec("Configured-v0", ConfiguredEnv, kwargs={"config": config})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)


def get_options(*assignments):
    return bs.make_plan(TASK, settings=parse_settings(assignments)).task.options


def test_entry_changes_keep_registered_and_default_entries():
    assert get_options("env.config.costs.wear=5", "env.config.Bonus=2", "env.weights.b=0") == {
        "config": {"Bonus": 2, "costs": {"fuel-rate": 10, "wear": 5}},
        "weights": {"a": 100, "b": 0},
    }
    assert gymnasium.spec("Configured-v0").kwargs == {"config": {"Bonus": 1, "costs": {"fuel-rate": 10}}}


def test_entry_change_matches_integer_key():
    assert get_options("env.weights={1: 5}", "env.weights.1=6") == {"weights": {1: 6}}


@pytest.mark.parametrize("text", ['{"c": 1, "d": true}', "{'c': 1, 'd': True}", "{c = 1, d = true}"])
def test_dict_literal_replaces_keyword(text):
    assert get_options("env.weights.a=0", f"env.weights={text}") == {"weights": {"c": 1, "d": True}}
    assert parse_algorithm(f"esp:env.weights={text},hidden=2")[1] == {"env.weights": {"c": 1, "d": True}, "hidden": 2}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("env.Scale.x=1", "env.Scale is not a dict, but 1.0"),
        ("env.config.Bonus.x=1", "env.config.Bonus is not a dict"),
        ("env.config..x=1", "a keyword is written"),
        ("env.weights={a = hard}", "a dict is written"),
    ],
)
def test_invalid_entry_is_rejected(assignment, message):
    with pytest.raises(bs.BluesaneError, match=message):
        get_options(assignment)


def test_toml_entries_keep_case_and_survive_resume(cli):
    lines = [f'task = "{TASK}"', "[settings.env]", "Scale = 2", "config = { Bonus = 3, costs.fuel-rate = 20 }"]
    Path("run.toml").write_text("\n".join([*lines, "weights = {}"]))
    limits = ("--generations", 1, "--set", "noisy=false", "--json")
    output = cli("run", "--config", "run.toml", "--set", "env.config.Bonus=4", *limits, "--out", "run")[1]
    assert json.loads(output)["fitness"] == 2 * (4 + 20)
    assert bs.resume("run", generations=2).history[-1]["best"] == 2 * (4 + 20)


@pytest.mark.parametrize("sweep", ["env.weights.a=-200,-199", "env.weights={a=0},{a=1}"])
def test_vary_sweeps_dict_keyword(sweep, cli):
    output = cli("compare", TASK, "--vary", sweep, "--runs", 1, "--generations", 1, "--set", "noisy=false", "--json")[1]
    assert [run["fitness"] for run in json.loads(output)["runs"]] == [11, 12]


def test_compare_option_overrides_only_same_entry_of_config(cli):
    Path("study.toml").write_text(f'task = "{TASK}"\n[settings]\nnoisy = false\nenv.config.costs.a = 1000')
    options = ("--set", "env.weights.a=0", "--runs", 1, "--generations", 1, "--json")
    assert json.loads(cli("compare", "--config", "study.toml", *options)[1])["runs"][0]["fitness"] == 1211


def test_list_shows_dict_entries(cli):
    assert {"env.config.costs.fuel-rate=10", "env.weights.b=200"} <= set(cli("list", TASK)[1].split())


def test_setting_name_keeps_path_of_keyword_and_parameter():
    keys = ["Task.Max-Steps", "hidden", "Env.config.Hidden", "task.parameters.M"]
    assert list(map(get_setting_name, keys)) == ["max_steps", "hidden", "env.config.Hidden", "parameters.M"]
