"""Only Gymnasium's own environments get worker processes by default."""

import numpy as np
import pytest
from environments import Dock, gym
from gymnasium.envs.classic_control import acrobot, pendulum
from gymnasium.envs.registration import EnvSpec
from gymnasium.envs.toy_text import frozen_lake

import bluesane as bs


def make_pendulum():
    return pendulum.PendulumEnv()


def make_patched_pendulum():
    env = gym.make("Pendulum-v1")
    env.unwrapped._get_obs = lambda: np.zeros(3, np.float32)
    return env


@pytest.mark.parametrize(
    ("make_source", "expected"),
    [
        (lambda: "CartPole-v1", True),
        (lambda: "Acrobot-v1", True),
        (lambda: "FrozenLake-v1", True),
        (lambda: "Blackjack-v1", True),
        (lambda: "bluesane/DoublePole-v0", True),
        (lambda: pendulum.PendulumEnv, True),
        (lambda: gym.make("Pendulum-v1"), True),
        (lambda: gym.wrappers.ClipReward(gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), 0, 1), -1, 0), True),
        (lambda: gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: reward), False),
        (lambda: make_pendulum, False),
        (make_patched_pendulum, False),
        (Dock, False),
    ],
)
def test_is_builtin_env_detects_user_code(make_source, expected):
    assert bs.GymTask(make_source()).is_builtin_env is expected


@pytest.mark.parametrize(
    "fields",
    [
        {"entry_point": make_pendulum},
        {"entry_point": f"{__name__}:make_pendulum"},
        {
            "entry_point": pendulum.PendulumEnv,
            "additional_wrappers": (gym.wrappers.TransformReward.wrapper_spec(func=lambda reward: reward),),
        },
    ],
)
def test_is_builtin_env_is_false_when_registration_holds_user_code(monkeypatch, fields):
    monkeypatch.setitem(gym.registry, "Custom-v0", EnvSpec("Custom-v0", **fields))
    assert not bs.GymTask("Custom-v0").is_builtin_env


@pytest.mark.parametrize(
    ("env_id", "owner", "name", "value"),
    [
        ("Acrobot-v1", acrobot.AcrobotEnv, "LINK_MASS_1", 2.0),
        ("Acrobot-v1", acrobot.AcrobotEnv, "_terminal", lambda env: True),
        ("Pendulum-v1", pendulum, "DEFAULT_X", 0.1),
        ("Pendulum-v1", pendulum, "angle_normalize", lambda angle: angle),
        ("FrozenLake-v1", frozen_lake, "MAPS", {"4x4": ["SG"]}),
    ],
)
def test_is_builtin_env_is_false_when_module_is_patched(monkeypatch, env_id, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    assert not bs.GymTask(env_id).is_builtin_env


@pytest.fixture
def every_batch_is_slow(monkeypatch):
    for name in ("MIN_SLOW_SECONDS", "MIN_BATCH_SECONDS"):
        monkeypatch.setattr(f"bluesane.tasks.gym.auto_parallel.{name}", 0)


def test_slow_builtin_env_uses_workers(every_batch_is_slow, monkeypatch):
    task = bs.GymTask("Pendulum-v1", max_steps=5)
    networks = bs.CMA().start(3, 1, seed=0).ask()
    expected = task.evaluate(networks, threads=1)
    while task._parallelizer.is_verified is None:
        task.evaluate(networks, threads=2)
    monkeypatch.delattr(pendulum.PendulumEnv, "step")
    np.testing.assert_array_equal(task.evaluate(networks, threads=2), expected)


def test_slow_user_env_starts_no_workers(every_batch_is_slow, monkeypatch):
    monkeypatch.setitem(gym.registry, "Dock-v0", EnvSpec("Dock-v0", Dock))
    task = bs.GymTask("Dock-v0")
    bs.evolve(task, seed=0, generations=3, threads=2)
    assert not task._parallelizer._probes
