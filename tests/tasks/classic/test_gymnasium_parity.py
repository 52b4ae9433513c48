"""The classic tasks against Gymnasium's own environments."""

import json
import math

import numpy as np
import pytest

import bluesane as bs
from bluesane.registry.components import CLASSIC_TASKS

gymnasium = pytest.importorskip("gymnasium")

CAR_BOUNDS = (-1.2, -0.07), (0.6, 0.07)
ACROBOT_LIMITS = math.pi * np.array([1, 1, 4, 9])
STATE_BOUNDS = {  # a superset of the reachable states
    "CartPole-v1": ((-3, -5, -0.4, -5), (3, 5, 0.4, 5)),
    "Acrobot-v1": (-ACROBOT_LIMITS, ACROBOT_LIMITS),
    "MountainCar-v0": CAR_BOUNDS,
    "MountainCarContinuous-v0": CAR_BOUNDS,
    "Pendulum-v1": ((-80, -8), (80, 8)),
}
OTHER_PHYSICS = {  # the task's settings, and the environment's equivalent attributes
    "CartPole-v1": (
        "gravity=4 cart_mass=2 pole_mass=0.5 half_length=0.8 force=7 time_step=0.03 track_limit=1 angle_limit=0.3",
        "gravity=4 masspole=0.5 total_mass=2.5 length=0.8 polemass_length=0.4 force_mag=7 tau=0.03 x_threshold=1 "
        "theta_threshold_radians=0.3",
    ),
    "Acrobot-v1": ("upper_mass=2 lower_mass=0.5 torque=3", "LINK_MASS_1=2 LINK_MASS_2=0.5 AVAIL_TORQUE=[-3,0,3]"),
    "MountainCar-v0": 2 * ("force=0.002 gravity=0.004 goal_position=0.1 goal_velocity=0.02",),
    "MountainCarContinuous-v0": (
        "force=0.002 goal_position=0.1 goal_velocity=0.02",
        "power=0.002 goal_position=0.1 goal_velocity=0.02",
    ),
    "Pendulum-v1": (
        "gravity=4 mass=2 length=0.7 max_torque=1.3 max_speed=6 time_step=0.1",
        "g=4 m=2 l=0.7 max_torque=1.3 max_speed=6 dt=0.1",
    ),
}
TOLERANCE = 1e-9


def parse_assignments(text):
    return {key: json.loads(value) for key, value in (pair.split("=") for pair in text.split())}


@pytest.fixture(params=CLASSIC_TASKS)
def name(request):
    return request.param


@pytest.mark.parametrize("is_default", [True, False])
def test_step_matches_gymnasium(rng, name, is_default):
    settings, attributes = ({}, {}) if is_default else map(parse_assignments, OTHER_PHYSICS[name])
    task = bs.get_task(name).replace(**settings)
    env = gymnasium.make(name).unwrapped
    termination_flags = set()
    for key, value in attributes.items():
        setattr(env, key, value)
    for index in range(400):
        state = rng.uniform(*STATE_BOUNDS[name])
        if name == "MountainCarContinuous-v0" and index % 2:  # as it is after the first step
            state = state.astype(np.float32)
        is_discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
        action = (
            int(rng.integers(task.n_outputs)) if is_discrete else env.action_space.high * np.float32(rng.uniform(-1, 1))
        )
        env.state, env.steps_beyond_terminated = state.copy(), None
        observation, reward, terminated, _, _ = env.step(action)
        step = task.step(state, action)
        np.testing.assert_allclose([*step.state, step.reward], [*env.state, reward], rtol=0, atol=TOLERANCE)
        np.testing.assert_allclose(task.observe(step.state), observation, rtol=2e-7, atol=TOLERANCE)
        assert step.terminated == terminated
        termination_flags.add(terminated)
    assert termination_flags == {False, name != "Pendulum-v1"}


@pytest.mark.parametrize("name", ["MountainCarContinuous-v0", "Pendulum-v1"])
def test_step_matches_gymnasium_when_action_is_out_of_bounds(name):
    task, env = bs.get_task(name), gymnasium.make(name).unwrapped
    for action in np.float32([[-7], [3]]):
        env.reset(seed=1)
        step, reward = task.step(task.start(1), action), env.step(action)[1]
        assert [*step.state, step.reward] == pytest.approx([*env.state, reward], abs=1e-7)


def test_start_matches_gymnasium_reset(name):
    task, env = bs.get_task(name), gymnasium.make(name).unwrapped
    for seed in [*range(20), 2**32 - 1, 2**32, 2**64 - 1]:
        observation, _ = env.reset(seed=seed)
        np.testing.assert_allclose(task.start(seed), env.state, rtol=0, atol=1e-15)  # NumPy may fuse a multiply-add
        np.testing.assert_allclose(task.observe(env.state), observation, rtol=3e-7)


def test_limits_goals_and_policies_match_gymnasium(name, random_networks):
    compiled_task, gym_task = bs.get_task(name), bs.GymTask(name)
    assert (compiled_task.max_steps, compiled_task.goal) == (gym_task.time_limit, gym_task.goal or -250)
    for activation in ("tanh", "logistic"):
        network = random_networks(1, 2, compiled_task.n_inputs, compiled_task.n_outputs, activation)
        assert compiled_task.policy(network).to_data() == gym_task.policy(network).to_data()


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_batch_scores_match_gymnasium(name, random_networks, activation):
    compiled_task, gym_task = bs.get_task(name).shortened(40), bs.GymTask(name, vector=False, jobs=1).shortened(40)
    networks = random_networks(
        5, 3, compiled_task.n_inputs, compiled_task.n_outputs, activation, bias=True, recurrent=True
    )
    actual, expected = (task.measure(networks, 3, 1) for task in (compiled_task, gym_task))
    assert actual.steps == expected.steps
    np.testing.assert_allclose(actual.returns, expected.returns, rtol=1000 * TOLERANCE)
    np.testing.assert_allclose(actual.moments, expected.moments, rtol=1e4 * TOLERANCE, atol=1e4 * TOLERANCE)


def test_champion_return_matches_gymnasium(name):
    task = bs.get_task(name)
    env = gymnasium.make(name)
    returns = np.zeros(6)
    policy = bs.evolve(task, seed=1, threads=1, generations=120).policy
    for seed in range(len(returns)):
        (observation, _) = env.reset(seed=seed)
        is_done = False
        while not is_done:
            action = policy(observation)
            assert env.action_space.contains(action)
            step = task.step(env.unwrapped.state, action)
            observation, reward, terminated, truncated, _ = env.step(action)
            assert np.abs(np.subtract([*step.state, step.reward], [*env.unwrapped.state, reward])).max() < TOLERANCE
            returns[seed] = returns[seed] + reward
            is_done = terminated or truncated
    # A policy that chatters is chaotic, and magnifies the last bits of a step. So only mean returns are compared.
    actual = task.run_episodes(policy.network, list(range(len(returns))), 1).returns[0]
    assert abs(actual.mean() - returns.mean()) <= 2 * returns.std() / math.sqrt(len(returns)) + 1e-4
