"""Tests of the planar tasks that need no MuJoCo."""

import math
import pickle

import numpy as np
import pytest

import bluesane as bs
from bluesane import _backend
from bluesane.registry.components import PLANAR_TASKS, find_compiled_equivalent
from bluesane.tasks.planar import robots
from bluesane.tasks.planar.locomotion import Hopper
from bluesane.tasks.planar.model import compile_robot


@pytest.fixture(params=PLANAR_TASKS)
def task(request):
    return bs.get_task(request.param)


def assert_independent_of_layout(task, networks):
    batched = task.run_episodes(networks, [4], 3)
    separate = [task.run_episodes(networks[index], [4], 1) for index in range(len(networks))]
    assert batched.fitness.tolist() == [item.fitness[0] for item in separate]
    assert batched.moments.tolist() == [item.moments[0].tolist() for item in separate]
    assert batched.steps == sum(item.steps for item in separate)


def test_episode_is_independent_of_layout(task, random_networks):
    networks = random_networks(21, 3, task.n_inputs, task.n_outputs, bias=True, recurrent=True)
    assert_independent_of_layout(task.shortened(60), networks)


def test_episode_is_independent_of_layout_when_links_collide(random_networks):
    task = Hopper(terminate_when_unhealthy=False, max_steps=150)
    assert_independent_of_layout(task, random_networks(30, 1, task.n_inputs, task.n_outputs, scale=3, bias=True))


def test_step_reproduces_episode(task, random_networks):
    task = task.shortened(40)
    network = random_networks(1, 4, task.n_inputs, task.n_outputs, bias=True)
    scores = task.run_episodes(network, [7], 1)
    policy = task.policy(network)
    state = task.start(7)
    total = 0
    for _ in range(scores.steps):
        state, reward, terminated = task.step(state, policy(task.observe(state)))
        total += reward
    assert total == scores.fitness[0]
    assert terminated or scores.steps == 40


def test_cpu_variants_agree(python):
    code = """
import hashlib, numpy as np, bluesane as bs
from bluesane._backend import core
from bluesane.registry.components import PLANAR_TASKS
def measure(task):
    form = bs.Form(task.n_inputs, task.n_outputs, bias=True)
    networks = bs.Networks.from_vectors(form, 2, np.random.default_rng(0).normal(size=(11, form.dimension(2))))
    return task.measure(networks, 0, 1).fitness
tasks = [*map(bs.get_task, PLANAR_TASKS), bs.get_task("Hopper-v5").replace(terminate_when_unhealthy=False)]
short, long = (np.concatenate([measure(task.shortened(steps)) for task in tasks]) for steps in (5, 100))
print(core.HAS_FMA, np.abs(short).sum(), hashlib.sha256(long).hexdigest())
"""
    outputs = [python(code, BLUESANE_KERNEL=variant).split() for variant in _backend.VARIANTS]
    assert len({digest for fused, _, digest in outputs if fused == "True"}) <= 1
    assert [float(total) for _, total, _ in outputs] == pytest.approx([float(outputs[0][1])] * len(outputs), rel=1e-6)


def test_returns_are_finite_when_noise_and_weights_are_extreme(task, random_networks):
    settings = {"terminate_when_unhealthy": False} if hasattr(task, "terminate_when_unhealthy") else {}
    task = task.replace(reset_noise_scale=0.9, max_steps=100, episodes=4, **settings)
    assert np.isfinite(task.evaluate(random_networks(4, 3, task.n_inputs, task.n_outputs, scale=1e300))).all()


def test_hopper_falls_freely_when_airborne():
    state = np.array([0, 5, 0.1, -0.5, -0.5, 0, 1, 0, 0, 0, 0, 0])
    expected = state + np.array([0.008, -9.81 * 0.008**2 / 2, 0, 0, 0, 0, 0, -9.81 * 0.008, 0, 0, 0, 0])
    step = Hopper().step(state, [0, 0, 0])
    np.testing.assert_allclose(step.state, expected, atol=1e-14)
    assert step.reward == pytest.approx(2)


def test_default_goal_requires_standard_settings():
    assert Hopper().goal == Hopper(episodes=3).goal == 3800
    assert bs.get_task("walker2d-v5").goal is None
    for change in ({"healthy_reward": 0}, {"reset_noise_scale": 0.1}, {"healthy_z_range": (0.5, math.inf)}):
        assert Hopper(**change).goal is None


def test_task_survives_pickling(task):
    assert pickle.loads(pickle.dumps(task)).observe(task.start(1)).tolist() == task.observe(task.start(1)).tolist()


def test_gym_name_points_to_compiled_task():
    assert [find_compiled_equivalent(f"gym:{name}") for name in PLANAR_TASKS] == list(PLANAR_TASKS)
    assert find_compiled_equivalent("gym:Hopper-v4") is None


def test_default_step_limit_applies_only_without_other_limits(monkeypatch):
    monkeypatch.setattr(Hopper, "default_step_limit", 30_000)
    result = bs.evolve("Hopper-v5", seed=1)
    assert 25_000 < result.steps + result.test_steps <= 30_000
    assert bs.make_plan("Hopper-v5").budget == math.inf
    assert bs.make_plan("Hopper-v5", max_total_steps=50_000).step_limit == 50_000
    for limit in ("generations", "max_evaluations", "max_seconds"):
        assert bs.make_plan("Hopper-v5", **{limit: 100}).step_limit is None


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    task = bs.get_task("Hopper-v5").replace(max_steps=50, test_episodes=8, healthy_z_range=(0.9, math.inf))
    bs.evolve(task, seed=2, generations=2, out=tmp_path / "run")
    resumed = bs.resume(tmp_path / "run", generations=4)
    assert resumed.policy.to_data() == bs.evolve(task, seed=2, generations=4).policy.to_data()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Hopper(healthy_z_range=(1,)), "healthy_z_range must be a minimum and a larger maximum"),
        (lambda: Hopper(healthy_state_range=(1, -1)), "healthy_state_range must be a minimum and a larger maximum"),
        (lambda: Hopper(reset_noise_scale=-1), "reset_noise_scale must be at least 0"),
        (lambda: Hopper(start_low=(0,)), "unknown Hopper setting 'start_low'"),
        (lambda: Hopper().step([0] * 12, [0, 0]), "action must have 3 values, got 2"),
        (lambda: Hopper().observe([0] * 11), r"state must be 12 finite numbers \(x, z, torso"),
    ],
)
def test_task_rejects_invalid_input(call, message):
    with pytest.raises(bs.BluesaneError, match=message):
        call()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colliding_pairs": ((0, 4),)}, "capsule must be from 0 to 3, got 4"),
        ({"colliding_pairs": ((0, 2),) * 4}, "the number of pairs must be from 0 to 3, got 4"),
        ({"links": robots.HOPPER.links * 2}, "the number of bodies must be from 2 to 8, got 9"),
    ],
)
def test_kernel_rejects_model_beyond_its_arrays(change, message):
    with pytest.raises(ValueError, match=message):
        compile_robot(robots.HOPPER._replace(**change))


def test_play_animates_robot(task, cli, random_networks, in_scratch):
    pytest.importorskip("matplotlib")
    from PIL import Image

    task.policy(random_networks(1, 2, task.n_inputs, task.n_outputs, scale=0.1, bias=True)).save("policy.json")
    assert cli("play", "policy.json", "--task", task.loaded_from, "--steps", "6", "--column", "reward")[0] == 0
    with Image.open("film.gif") as animation:
        first = np.array(animation.convert("RGB"))
        animation.seek(animation.n_frames - 1)
        last = np.array(animation.convert("RGB"))
    is_colored = np.ptp(first, axis=2) > 100  # the robot, and not the caption or the ground
    assert is_colored.sum() > 200
    assert (first != last).any(axis=2)[is_colored].any()
