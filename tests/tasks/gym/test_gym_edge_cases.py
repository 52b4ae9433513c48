"""Whatever an environment is like inside, a run reports what a user's own loop then finds."""

import copy
import ctypes
import itertools
import pickle

import numpy as np
import pytest
from environments import CLIFF, Dock, compute_mean_return, gym, make_dock, run_plain_episode

import bluesane as bs


def make_env_with_closure():
    inner = Dock()
    return gym.wrappers.TransformReward(inner, lambda reward: -2 * abs(inner.position))


def make_env_with_shared_simulator(simulator={}):  # noqa: B006
    return make_dock(
        position=property(lambda _: simulator["position"], lambda _, value: simulator.update(position=value))
    )()


def make_env_with_private_rng():
    rng = np.random.default_rng(5)
    return make_dock(sample_start=lambda _: rng.uniform(-1, 1))()


def make_env_ignoring_seeds():
    starts = itertools.cycle(np.linspace(-1, 1, 7))
    return make_dock(sample_start=lambda _: next(starts))()


def make_env_with_pointer():
    env = Dock()
    env.handle = ctypes.pointer(ctypes.c_double())
    return env


def make_env_with_noisy_sensors():
    rng = np.random.default_rng(5)
    return gym.wrappers.TransformObservation(Dock(), lambda seen: seen + rng.normal(0, 0.02, 1), None)


def make_env_marked_deterministic():
    return make_dock(metadata={"deterministic": True})()


@pytest.mark.parametrize(
    "make",
    [
        *(
            make_env_with_closure,
            make_env_with_shared_simulator,
            make_env_with_private_rng,
            make_env_ignoring_seeds,
            make_env_with_pointer,
        ),
        *(make_env_with_noisy_sensors, make_env_marked_deterministic),
    ],
)
@pytest.mark.parametrize("as_instance", [False, True])
def test_reported_fitness_matches_plain_loop(make, as_instance):
    result = bs.evolve(bs.GymTask(make() if as_instance else make), seed=1, max_evaluations=300)
    assert result.fitness_episodes == 100
    assert (
        -5 < compute_mean_return(make(), result.policy) == pytest.approx(result.fitness, abs=4 * result.fitness_error)
    )


class HalvedReward(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward / 2, *rest


def set_attributes(env, **attributes):
    for name, value in attributes.items():
        setattr(env.unwrapped, name, value)
    return env


def make_mountain_car(**options):
    return gym.make("MountainCar-v0", **options)


@pytest.mark.parametrize(
    ("make", "goal"),
    [
        (lambda: bs.GymTask(make_mountain_car()), -110),
        (lambda: bs.GymTask(make_mountain_car, max_steps=500), -110),  # its own limit is the shorter
        (lambda: bs.GymTask(make_mountain_car(render_mode="rgb_array")), -110),
        (
            lambda: bs.GymTask(
                gym.wrappers.RecordEpisodeStatistics(gym.wrappers.FlattenObservation(make_mountain_car()))
            ),
            -110,
        ),
        (lambda: bs.GymTask("MountainCar-v0", options={"goal_velocity": 0}), -110),
        (lambda: bs.GymTask("FrozenLake-v1", options={"map_name": "8x8"}, max_steps=200), 0.85),  # another id's
        (lambda: bs.GymTask(make_mountain_car(max_episode_steps=100)), None),
        (lambda: bs.GymTask(gym.wrappers.TimeLimit(make_mountain_car(max_episode_steps=100), 200)), None),
        (lambda: bs.GymTask(make_mountain_car().unwrapped), None),
        (lambda: bs.GymTask("CartPole-v1", max_steps=1000), None),
        (lambda: bs.GymTask("CartPole-v1", options={"max_episode_steps": 200}), None),
        (lambda: bs.GymTask("CartPole-v1", options={"sutton_barto_reward": True}), None),
        (lambda: bs.GymTask(gym.wrappers.ClipReward(make_mountain_car(), -0.1, 0)), None),
        (lambda: bs.GymTask(HalvedReward(make_mountain_car())), None),
        (lambda: bs.GymTask(set_attributes(make_mountain_car(), goal_position=-0.4)), None),
    ],
)
def test_goal_is_inherited_only_with_registered_limit_and_rewards(make, goal):
    assert make().goal == goal


@pytest.mark.parametrize("length", [1500, 12_000])
def test_finite_episode_is_not_truncated(length, random_networks):
    task = bs.GymTask(make_dock(length=length, observe=lambda _: np.zeros(1)), episodes=1)
    scores = task.measure(random_networks(1, 2, 1), 0, 1)
    assert (scores.steps, scores.cut) == (length, 0)


def test_endless_episode_is_truncated_with_warning(cli):
    with pytest.warns(UserWarning, match="seemed endless"):
        result = bs.evolve(
            f"gym:{CLIFF}", settings={"episodes": 1, "test_episodes": 2, "samples": 4}, seed=0, generations=1
        )
    assert result.cut_episodes == result.evaluations + result.test_evaluations
    assert result.steps == 1000 * result.evaluations


def test_endless_episode_runs_longer_when_observations_change(random_networks):
    scores = bs.GymTask(
        make_dock(length=10**9, observe=lambda env: np.array([env.step_count / 1e4])), episodes=1
    ).measure(random_networks(1, 2, 1), 0, 1)
    assert (scores.steps, scores.cut) == (5000, 1)


class RunningMeanWrapper(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 0.001 * (observation - self.mean)
        return observation - self.mean


class RunningMaxWrapper(gym.ObservationWrapper):
    largest = 0.01

    def observation(self, observation):
        self.largest = max(self.largest, self.env.unwrapped.step_count)
        return observation / self.largest


@pytest.mark.parametrize(
    "wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward, RunningMeanWrapper, RunningMaxWrapper]
)
def test_task_rejects_stateful_wrapper(wrapper):
    with pytest.raises(bs.BluesaneError, match=f"{wrapper.__name__} learns as it goes.*Remove it"):
        bs.GymTask(wrapper(Dock()))


def test_task_accepts_frozen_normalizer():
    env = gym.wrappers.NormalizeObservation(Dock())
    env.update_running_mean = False
    assert bs.GymTask(env).n_inputs == 1


class OldApiEnv:
    def reset(self): ...

    def step(self, action): ...


@pytest.mark.parametrize(
    "env",
    [
        OldApiEnv(),
        make_dock(reset=lambda env: Dock.reset(env)[0])(),
        make_dock(reset=lambda env, seed=None: Dock.reset(env, seed=seed)[0])(),
        make_dock(step=lambda env, action: Dock.step(env, action)[:4])(),
        gym.wrappers.TimeLimit(make_dock(step=lambda env, action: Dock.step(env, action)[:4])(), 5),
    ],
)
def test_task_rejects_old_gym_api(env):
    with pytest.raises(bs.BluesaneError, match="old Gym API"):
        bs.evolve(bs.GymTask(env), seed=0, generations=1)


@pytest.mark.parametrize("shape", [(2, 1), (1, 2)])
def test_task_rejects_misshapen_observations(shape):
    misshapen = make_dock(
        observation_space=gym.spaces.Box(-4, 4, (2,)), observe=lambda env: np.full(shape, env.position)
    )
    with pytest.raises(bs.BluesaneError, match="does not fit"):
        bs.evolve(misshapen, seed=0, generations=1)


class EzPickleDock(Dock, gym.utils.EzPickle):
    def __init__(self):
        Dock.__init__(self)
        gym.utils.EzPickle.__init__(self)


def test_task_rejects_pickling_when_copy_loses_changes():
    assert pickle.loads(pickle.dumps(bs.GymTask(EzPickleDock()))).n_inputs == 1
    task = bs.GymTask(set_attributes(EzPickleDock(), thrust=0.0))
    with pytest.raises(pickle.PicklingError, match="lose your changes"):
        pickle.dumps(task)
    assert copy.copy(task).env is task.env
    assert max(run["fitness"] for run in bs.compare(task, "blue-cma", runs=2, generations=10).runs) < -4


def test_huge_action_bounds_require_action_reach():
    make_env = make_dock(action_space=gym.spaces.Box(-1e6, 1e6, (1,), np.float64))
    with pytest.raises(bs.BluesaneError, match="action_reach"):
        bs.evolve(make_env, seed=0)
    assert (
        compute_mean_return(
            make_env(), bs.evolve(make_env, settings={"action_reach": 2}, seed=0, max_evaluations=300).policy
        )
        > -2
    )


@pytest.mark.parametrize(
    ("task", "setting", "message"),
    [
        ("gym:Pendulum-v1", "env.g=abc", "g takes a value such as 10.0, got 'abc'"),
        ("gym:FrozenLake-v1", "env.is_slippery=nein", "such as True"),
        ("Pendulum-v1", "env.g=3", "gravity"),
    ],
)
def test_cli_rejects_invalid_env_keyword(cli, task, setting, message):
    status, _, errors = cli("run", task, "--set", setting, "--generations", 1)
    assert status == 2
    assert message in errors


def test_env_keywords_are_saved_settings(cli, tmp_path):
    limits = "--set", "max_steps=5", "--seed", 0, "--generations", 1
    assert cli("run", "gym:Pendulum-v1", "--set", "env.g=3", *limits, "--out", tmp_path)[0] == 0
    task = bs.load_run(tmp_path).task()
    assert task.options == {"g": 3}
    resumed = bs.resume(tmp_path, generations=2)
    assert (
        resumed.history
        == bs.evolve(bs.GymTask("Pendulum-v1", options={"g": 3}, max_steps=5), seed=0, generations=2).history
    )
    expected = [
        run_plain_episode(gym.make("Pendulum-v1", g=3), resumed.policy, seed, 5) for seed in task.make_episode_seeds(0)
    ]
    assert task.evaluate(resumed.policy.network) == pytest.approx(np.mean(expected))
    status, _, errors = cli("run", "gym:Pendulum-v1", "--set", "env.G=3")
    assert status == 2
    assert errors.count("\n") == 1
    assert "'G'" in errors


class SelfTruncatingEnv(gym.Env):
    """Repeats one observation, and truncates itself after 1,500 steps. Action 0 terminates it at once."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return 0, 1.0, action == 0, self.step_count >= 1500, {}


def test_step_limit_is_probed_when_idle_action_terminates():
    result = bs.evolve(bs.GymTask(SelfTruncatingEnv, episodes=1, test_episodes=3), seed=1, generations=1)
    assert (result.fitness, result.cut_episodes) == (1500, 0)
