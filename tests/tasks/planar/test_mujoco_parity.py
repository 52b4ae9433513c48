"""The planar tasks against Gymnasium's environments, which run MuJoCo itself."""

import math

import numpy as np
import pytest

import bluesane as bs
from bluesane.registry.components import PLANAR_TASKS

mujoco = pytest.importorskip("mujoco")
gymnasium = pytest.importorskip("gymnasium")

UPRIGHT_SETTINGS = {
    "forward_reward_weight": 2.0,
    "ctrl_cost_weight": 0.3,
    "healthy_reward": 0.5,
    "reset_noise_scale": 0.05,
    "exclude_current_positions_from_observation": False,
    "healthy_z_range": (1.1, 1.27),
    "healthy_angle_range": (-0.3, 0.1),
}
RUNNER_SETTINGS = {name: value for name, value in UPRIGHT_SETTINGS.items() if "healthy" not in name}
CHANGED_SETTINGS = {
    "Hopper-v5": UPRIGHT_SETTINGS | {"healthy_state_range": (-3, 2)},
    "Walker2d-v5": UPRIGHT_SETTINGS | {"terminate_when_unhealthy": False},
    "HalfCheetah-v5": RUNNER_SETTINGS,
    "Swimmer-v5": RUNNER_SETTINGS,
    "InvertedPendulum-v5": {"reset_noise_scale": 0.1},
    "InvertedDoublePendulum-v5": {"reset_noise_scale": 0.2, "healthy_reward": 3.0},
}


@pytest.fixture(autouse=True)
def _isolate_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its warnings to a file in the working directory


@pytest.fixture(params=PLANAR_TASKS)
def name(request):
    return request.param


def make_pair(name, **settings):
    return bs.get_task(name).replace(**settings), gymnasium.make(name, **settings).unwrapped


def compare_step(task, env, action):
    """Step both from the environment's state. Return the largest difference, and whether the episode has ended."""
    state = np.resize(env.state_vector(), len(task.state_names))
    observation, reward, terminated, *_ = env.step(action)
    actual = task.step(state, action)
    assert actual.terminated == terminated
    differences = [
        *actual.state[: 2 * env.model.nv] - env.state_vector(),
        *task.observe(actual.state) - observation,
        actual.reward - reward,
    ]
    return np.abs(differences).max(), terminated


def assert_agreement(errors):
    assert np.median(errors) < 1e-10
    assert np.max(errors) < 1e-4


def sample_action(env, rng):
    """Some actions are out of range, which costs more but pushes no harder."""
    return rng.uniform(-1.2, 1.2, env.model.nu).astype(np.float32) * env.action_space.high


def test_task_has_specification_of_environment(name):
    task, env = make_pair(name)
    assert task.goal == env.spec.reward_threshold
    assert task.max_steps == gymnasium.spec(name).max_episode_steps
    gym_task = bs.get_task(f"gym:{name}")
    form = bs.Form(task.n_inputs, task.n_outputs)
    assert task.observation_space == gym_task.observation_space
    assert task.action_space == gym_task.action_space
    assert task.policy_maps(form).outputs.tolist() == gym_task.policy_maps(form).outputs.tolist()


@pytest.mark.parametrize("is_changed", [False, True])
def test_episodes_match_under_random_actions(name, is_changed, rng):
    task, env = make_pair(name, **CHANGED_SETTINGS[name] if is_changed else {})
    errors = []
    for seed in (0, 1, 2**32 - 1, 2**63):
        observation, _ = env.reset(seed=seed)
        assert task.start(seed)[: 2 * env.model.nv].tolist() == env.state_vector().tolist()
        np.testing.assert_allclose(task.observe(task.start(seed)), observation, rtol=0, atol=1e-15)
        for _ in range(40):
            error, terminated = compare_step(task, env, sample_action(env, rng))
            errors.append(error)
            if terminated:
                break
    assert_agreement(errors)


def test_steps_match_when_robot_falls_and_meets_limits(name, rng):
    task, env = make_pair(name)
    errors = []
    constrained_count = 0
    env.reset(seed=0)
    for step in range(400):
        if step % 40 == 0:
            action = sample_action(env, rng)
        errors.append(compare_step(task, env, action)[0])
        constrained_count += env.data.nefc > 0
    assert constrained_count > 40
    assert_agreement(errors)


def test_steps_match_under_trained_policy(name):
    task, env = make_pair(name)
    policy = bs.evolve(task, seed=3, max_total_steps=40_000, threads=1).policy
    errors = []
    env.reset(seed=5)
    for _ in range(150):
        error, terminated = compare_step(task, env, policy(env._get_obs()))
        errors.append(error)
        if terminated:
            env.reset()
    assert_agreement(errors)


def test_hopper_links_collide(rng):
    task, env = make_pair("Hopper-v5")
    errors = []
    pairs = set()
    while len(errors) < 150:
        angles = rng.uniform([-2.7, -2.7, -0.8], [0, -1.5, 0.8])
        env.set_state(np.array([0, rng.uniform(0.6, 1.5), 0, *angles]), rng.normal(size=6))
        contacts = [contact for contact in env.data.contact if contact.geom1 > 0]
        if contacts and min(contact.dist for contact in env.data.contact) > -0.05:
            pairs.add(tuple((contact.geom1, contact.geom2) for contact in contacts))
            errors.append(compare_step(task, env, sample_action(env, rng))[0])
    assert {pair for group in pairs for pair in group} == {(1, 3), (1, 4), (2, 4)}
    assert max(map(len, pairs)) > 1
    assert_agreement(errors)


def test_hopper_links_have_two_contacts_when_parallel(rng):
    task, env = make_pair("Hopper-v5")
    errors = []
    while len(errors) < 20:
        thigh, leg = rng.uniform(-2.6, -1.5, 2)
        foot = -1.5 * math.pi - thigh - leg + rng.uniform(-5e-5, 5e-5)  # parallel to the torso
        env.set_state(np.array([0, 2, 0, thigh, leg, foot]), np.zeros(6))
        contacts = env.data.contact
        if abs(foot) < 0.8 and contacts.geom.tolist() == [[1, 4]] * 2 and contacts.dist.min() > -0.05:
            errors.append(compare_step(task, env, sample_action(env, rng))[0])
    assert_agreement(errors)


def test_double_pendulum_observes_limit_force():
    task, env = make_pair("InvertedDoublePendulum-v5")
    for side in (-1, 1):
        env.set_state(np.array([side * 0.9901, 0, 0]), np.zeros(3))
        assert compare_step(task, env, np.float32([side * 0.01]))[0] < 1e-9
        assert 1 < -side * env._get_obs()[-1] < 10


@pytest.mark.parametrize("name", ["Hopper-v5", "InvertedDoublePendulum-v5"])
def test_policy_has_same_returns_in_both_tasks(name, random_networks):
    task = bs.get_task(name)
    policy = task.policy(random_networks(1, 3, task.n_inputs, task.n_outputs, scale=0.1))
    expected = bs.evaluate(policy, f"gym:{name}", episodes=3, seed=2)
    actual = bs.evaluate(policy, task, episodes=3, seed=2)
    assert actual.mean == pytest.approx(expected.mean, rel=1e-5)
