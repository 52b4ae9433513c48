"""A task reads an environment's spaces after a reset, and closes the environments that it has made."""

import gc
import subprocess
import sys

import numpy as np
import pytest
from environments import Dock, gym
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec

import bluesane as bs


class LateSpacesEnv(gym.Env):
    def reset(self, *, seed=None, options=None):
        self.observation_space = gym.spaces.Box(-1, 1, (3,))
        self.action_space = gym.spaces.Box(10, 20, (2,))
        return np.zeros(3, np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action in self.action_space), True, False, {}


class ResizedSpacesEnv(LateSpacesEnv):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))


@pytest.mark.parametrize("cls", [LateSpacesEnv, ResizedSpacesEnv])
def test_spaces_are_read_after_reset(cls, random_networks):
    task = bs.GymTask(gym.wrappers.TimeLimit(cls(), 3))
    assert task.evaluate(random_networks(2, 2, 3, 2)).tolist() == [1, 1]


@pytest.fixture
def counted_dock():
    class CountedDock(Dock):
        instances = []  # noqa: RUF012

        def __init__(self):
            super().__init__()
            self.close_count = 0
            self.instances.append(self)

        def close(self):
            self.close_count += 1

    return CountedDock


@pytest.mark.parametrize(
    "make_source", [lambda cls: "Dock-v0", lambda cls: cls, lambda cls: lambda: gym.make("Dock-v0")]
)
def test_created_envs_are_closed_once(counted_dock, monkeypatch, make_source):
    monkeypatch.setitem(gym.registry, "Dock-v0", EnvSpec("Dock-v0", counted_dock, reward_threshold=0))
    bs.evolve(bs.GymTask(make_source(counted_dock)).replace(test_episodes=2), seed=0, generations=1)
    gc.collect()
    assert {env.close_count for env in counted_dock.instances} == {1}


@pytest.mark.parametrize(
    "make_source", [lambda env: env, lambda env: lambda: env, lambda env: lambda: gym.wrappers.TimeLimit(env, 3)]
)
def test_existing_env_is_never_closed(counted_dock, make_source):
    env = counted_dock()
    bs.GymTask(make_source(env))
    gc.collect()
    assert env.close_count == 0


def test_cached_env_is_closed_after_its_last_task(counted_dock):
    first = bs.GymTask(lambda: counted_dock.instances[0] if counted_dock.instances else counted_dock())
    second = first.replace(episodes=1)
    del first
    assert counted_dock.instances[0].close_count == 0
    del second
    assert counted_dock.instances[0].close_count == 1


def test_rejected_env_is_closed_at_once(counted_dock):
    counted_dock.action_space = gym.spaces.Text(3)
    with pytest.raises(bs.BluesaneError) as raised:  # its traceback refers to the task
        bs.GymTask(counted_dock)
    assert "Text" in str(raised.value)
    assert counted_dock.instances[0].close_count == 1


@pytest.mark.parametrize("gravity", [9.8, 1.0])  # the second fails the trial
def test_vector_envs_are_closed(monkeypatch, random_networks, gravity):
    open_counts = []

    class CountedVectorEnv(CartPoleVectorEnv):
        def __init__(self, **options):
            super().__init__(**options)
            self.gravity = gravity
            open_counts.append(1)

        def close_extras(self):
            open_counts.append(-1)

    spec = EnvSpec("Pole-v0", gym.spec("CartPole-v1").entry_point, vector_entry_point=CountedVectorEnv)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    task = bs.GymTask(spec.id, max_steps=3, episodes=1)
    for count in range(10, 100, 16):  # more widths than are cached
        task.evaluate(random_networks(count, 2, 4, 2))
    del task
    assert len(open_counts) > 0
    assert sum(open_counts) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_env_is_closed_at_exit_only_by_its_own_process():
    script = """
import os, gymnasium.envs.classic_control, bluesane

class Env(gymnasium.envs.classic_control.CartPoleEnv):
    def close(self):
        print("closed", flush=True)

task = bluesane.GymTask(Env)
if not os.fork():
    del task
    os._exit(0)
os.wait()
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output == "closed\n"
