"""A registration's wrappers and threshold apply in workers and in vector environments."""

import dataclasses
import pickle
import sys
import threading
import types

import cloudpickle
import numpy as np
import pytest
from environments import Dock, gym, run_plain_episode
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec

import bluesane as bs

ENV_ID = "Custom-v0"
SCRIPT = """
import gymnasium

class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, bonus):
        super().__init__(env)
        self.bonus = bonus

    def reward(self, reward):
        return reward + self.bonus

class Heavy(gymnasium.envs.classic_control.PendulumEnv):
    def __init__(self):
        super().__init__(g=20)
"""


@pytest.fixture
def register(monkeypatch):
    def register(entry_point, env_id=ENV_ID, **fields):
        monkeypatch.setitem(gym.registry, env_id, EnvSpec(env_id, entry_point, **fields))

    return register


def assert_matches_registered_env(task, env, networks):
    seeds = task.make_episode_seeds(0)
    policies = [task.policy(networks[index]) for index in range(len(networks))]
    expected = [np.mean([run_plain_episode(env, policy, seed) for seed in seeds]) for policy in policies]
    np.testing.assert_allclose(task.evaluate(networks), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gym.wrappers.TransformReward(env, lambda reward: 3 * reward),
        lambda env: gym.wrappers.RescaleObservation(env, np.zeros(1), np.ones(1)),
        lambda env: gym.wrappers.ClipReward(gym.wrappers.TimeLimit(env, 3), np.float64(-0.1), np.float64(0)),
    ],
)
def test_pickled_task_keeps_wrappers_of_entry_point(register, random_networks, wrap):
    register(lambda: wrap(Dock()), max_episode_steps=5, reward_threshold=-1)
    task = pickle.loads(cloudpickle.dumps(bs.GymTask(ENV_ID)))
    assert task.goal == -1
    assert_matches_registered_env(task, gym.make(ENV_ID), random_networks(2, 2, 1))


@pytest.mark.parametrize("source", [ENV_ID, lambda: gym.make(ENV_ID), "Outer-v0"])
def test_pickled_task_runs_when_id_and_module_are_missing(register, random_networks, monkeypatch, source):
    script = sys.modules["script"] = types.ModuleType("script")
    exec(SCRIPT, vars(script))
    register("script:Heavy", max_episode_steps=4, additional_wrappers=(script.Bonus.wrapper_spec(bonus=7),))
    register(lambda: gym.make(ENV_ID), "Outer-v0")
    env = gym.make(ENV_ID)
    cloudpickle.register_pickle_by_value(script)  # as __main__ is
    try:
        data = cloudpickle.dumps(bs.GymTask(source))
    finally:
        cloudpickle.unregister_pickle_by_value(script)
        del sys.modules["script"]
    monkeypatch.delitem(gym.registry, ENV_ID)
    monkeypatch.delitem(gym.registry, "Outer-v0")
    assert_matches_registered_env(pickle.loads(data), env, random_networks(2, 2, 3))
    assert ENV_ID not in gym.registry


class LateBonus(gym.Wrapper):
    """Changes only the rewards of a policy that is better than the trial's."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward + 100 * truncated, terminated, truncated, info


class LateBonusEnv(CartPoleEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + (observation[0] > 2), *rest


@pytest.mark.parametrize(
    "fields",
    [
        {"additional_wrappers": (LateBonus.wrapper_spec(),)},
        {"entry_point": lambda: LateBonus(CartPoleEnv())},
        {"entry_point": LateBonusEnv},
    ],
)
def test_vector_entry_point_is_unused_when_env_is_changed(monkeypatch, fields):
    monkeypatch.setitem(gym.registry, ENV_ID, dataclasses.replace(gym.spec("CartPole-v1"), id=ENV_ID, **fields))
    assert bs.GymTask("CartPole-v1")._vector_runner is not None
    assert bs.GymTask(ENV_ID)._vector_runner is None


def make_clipped_dock(thrust=0.5):
    return gym.wrappers.ClipReward(gym.wrappers.TimeLimit(Dock(thrust), 8), -1, 0)


def set_thrust(env, thrust):
    env.unwrapped.thrust = thrust
    return env


@pytest.mark.parametrize(
    ("make_task", "expected"),
    [
        (lambda: bs.GymTask(ENV_ID), -2),
        (lambda: bs.GymTask(ENV_ID, max_steps=9), -2),  # the entry point's limit is the shorter
        (lambda: bs.GymTask(ENV_ID, options={"thrust": 0.5}), -2),
        (lambda: bs.GymTask(gym.make(ENV_ID)), -2),
        (lambda: bs.GymTask(lambda: gym.make(ENV_ID)).replace(episodes=3), -2),
        (lambda: bs.GymTask(ENV_ID, max_steps=7), None),
        (lambda: bs.GymTask(ENV_ID, options={"thrust": 0.2}), None),  # the class's default, but not the entry point's
        (lambda: bs.GymTask(gym.make(ENV_ID).unwrapped, max_steps=8), None),
        (lambda: bs.GymTask(gym.wrappers.ClipReward(gym.make(ENV_ID).unwrapped, -0.1, 0), max_steps=8), None),
        (lambda: bs.GymTask(LateBonus(gym.make(ENV_ID))), None),
        (lambda: bs.GymTask(set_thrust(gym.make(ENV_ID), 1.0)), None),
    ],
)
def test_threshold_applies_only_to_env_as_registered(register, make_task, expected):
    register(make_clipped_dock, reward_threshold=-2)
    assert make_task().goal == expected


def test_threshold_is_dropped_when_container_attribute_is_changed():
    env = gym.make("FrozenLake-v1")
    assert bs.GymTask(env).goal == 0.7
    env.unwrapped.P[0][0] = [(1.0, 15, 1.0, True)]
    assert bs.GymTask(env).goal is None


class ConnectedDock(Dock):
    def __init__(self, connection, thrusts):
        super().__init__(thrusts[0])
        self.connection = connection


@pytest.mark.filterwarnings("ignore:.*while copying the environment spec")
def test_options_share_objects_and_copy_containers(register):
    register(ConnectedDock)
    options = {"connection": threading.Lock(), "thrusts": [0.3]}
    task = bs.GymTask(ENV_ID, options=options)
    options["thrusts"][0] = 0.9
    env = task.make_environment().unwrapped
    assert env.connection is options["connection"]
    assert env.thrust == 0.3
