"""Tests of the classic tasks that do not compare them with Gymnasium."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import bluesane as bs
from bluesane import _backend
from bluesane._backend import core
from bluesane.registry.components import CLASSIC_TASKS
from bluesane.settings.fields import get_setting_fields, is_self_contained


@pytest.fixture(params=CLASSIC_TASKS)
def task(request):
    return bs.get_task(request.param)


def summarize_result(result):
    return result.summary() | {"seconds": 0, "history": list(result.history), "policy": result.policy.to_data()}


def test_generate_seeds_matches_numpy_for_seeds_of_any_size(rng):
    boundaries = [2**bits + offset for bits in (0, 32, 64, 128, 160) for offset in (-1, 0)]
    for seed in [*boundaries, np.uint64(7), *(int.from_bytes(rng.bytes(size)) for size in range(1, 50))]:
        for count in (0, 1, 2, 9):
            assert core.generate_seeds(seed, count) == np.random.SeedSequence(seed).generate_state(count).tolist()
    with pytest.raises(ValueError, match="seed must be at least 0"):
        core.generate_seeds(-1, 1)


def test_sample_uniform_matches_numpy(rng):
    seeds = [0, 1, 2**32 - 1, 2**32, 2**64 - 1, *rng.integers(2**32, size=200).tolist()]
    expected = [np.random.default_rng(seed).random(5).tolist() for seed in seeds]
    assert core.sample_uniform(seeds, 5).tolist() == expected
    low, high = np.sort(rng.normal(size=(2, 5)), axis=0)
    bounded = core.sample_uniform(seeds, 5, tuple(zip(low, high, strict=True)))
    assert bounded.tolist() == (low + (high - low) * expected).tolist()


@pytest.mark.parametrize("episodes", [1, 2, 3, 20])
def test_fitness_equals_numpy_mean_of_returns(random_networks, episodes):
    scores = bs.get_task("Pendulum-v1").replace(episodes=episodes, max_steps=5).measure(random_networks(9, 2, 3), 0, 1)
    assert scores.fitness.tolist() == scores.returns.mean(axis=1).tolist()


def test_observations_round_like_float32_cast(rng):
    ties = np.float32(rng.normal(size=200))
    values = [*rng.normal(size=200) * 10.0 ** rng.integers(-30, 30, 200), 0, -0.0, 2 - 1e-12, -1 + 1e-12]
    values += ((ties.astype(float) + np.nextafter(ties, np.float32(9))) / 2).tolist()
    dynamics = bs.get_task("CartPole-v1")._dynamics
    assert [dynamics.observe(state) for state in np.reshape(values, (-1, 4))] == np.float32(values).reshape(
        -1, 4
    ).tolist()


@pytest.mark.parametrize(
    ("hidden", "form"),
    [(0, {"direct": True}), (5, {"activation": "logistic", "bias": True}), (9, {"recurrent": True, "direct": True})],
)
def test_episode_is_independent_of_layout(task, random_networks, hidden, form):
    networks = random_networks(25, hidden, task.n_inputs, task.n_outputs, scale=2, **form)
    seeds = [4, 5, 6]
    batched = task.run_episodes(networks, seeds, 3)
    separate = [[task.run_episodes(networks[i], [seed], 1) for seed in seeds] for i in range(25)]
    assert batched.returns.tolist() == [[item.fitness[0] for item in row] for row in separate]
    assert batched.moments.tolist() == [[item.moments[0, 0].tolist() for item in row] for row in separate]
    assert batched.steps == batched.moments[:, :, 0, 0].sum() == sum(item.steps for row in separate for item in row)


def test_starts_keep_order_when_exceeding_lane_count(task, random_networks):
    network = random_networks(1, 2, task.n_inputs, task.n_outputs)
    seeds = list(range(70))
    first_observations = task.shortened(1).run_episodes(network, seeds, 1).moments[0, :, 1]
    assert first_observations.tolist() == [task.observe(task.start(seed)).tolist() for seed in seeds]


@pytest.mark.parametrize("scale", [1, 300])  # saturated outputs tie, and the first of them wins
def test_policy_reproduces_episode(task, random_networks, scale):
    task = task.shortened(60)
    networks = random_networks(3, 4, task.n_inputs, task.n_outputs, scale=scale, bias=True)
    scores = task.run_episodes(networks, [7], 1)
    for index in range(3):
        policy = task.policy(networks[index])
        state = task.start(7)
        total = 0
        observations = []
        is_done = False
        while not is_done and len(observations) < 60:
            observations.append(task.observe(state))
            state, reward, is_done = task.step(state, policy(observations[-1]))
            total += reward
        assert total == scores.fitness[index]
        counts, means, scatters = scores.moments[index, 0]
        assert counts.tolist() == [len(observations)] * task.n_inputs
        np.testing.assert_allclose(means, np.mean(np.float64(observations), axis=0), 1e-12, 1e-15)
        np.testing.assert_allclose(scatters / counts, np.var(np.float64(observations), axis=0), 1e-9, 1e-12)


def test_cpu_variants_agree(python):
    code = """
import hashlib, numpy as np, bluesane as bs
from bluesane._backend import core
from bluesane.registry.components import CLASSIC_TASKS
moments = []
for task in map(bs.get_task, CLASSIC_TASKS):
    form = bs.Form(task.n_inputs, task.n_outputs, bias=True)
    networks = bs.Networks.from_vectors(form, 3, np.random.default_rng(0).normal(size=(20, form.dimension(3))))
    scores = task.shortened(30).measure(networks, 0, 1)
    moments += [scores.fitness, scores.moments.ravel()]
numbers = np.concatenate(moments)
print(core.HAS_FMA, np.abs(numbers).sum(), hashlib.sha256(numbers).hexdigest())
"""
    outputs = [python(code, BLUESANE_KERNEL=variant).split() for variant in _backend.VARIANTS]
    assert len({digest for fused, _, digest in outputs if fused == "True"}) <= 1
    assert [float(total) for _, total, _ in outputs] == pytest.approx([float(outputs[0][1])] * len(outputs), rel=1e-6)


def test_extreme_settings_give_finite_returns(task, rng, random_networks):
    physics_fields = [item for item in get_setting_fields(task) if item.name in task._get_physics_settings()]
    for _ in range(40):
        physics = {
            item.name: rng.choice([item.metadata["low"], item.default, item.metadata["high"]])
            for item in physics_fields
        }
        start = rng.choice([-100, 0, 100], len(task.state_names))
        extreme = task.replace(start_low=start, start_high=start, max_steps=300, **physics)
        networks = random_networks(rng.integers(40), 3, task.n_inputs, task.n_outputs, scale=rng.choice([0, 1, 1e300]))
        assert np.isfinite(extreme.evaluate(networks)).all()


def test_default_goal_requires_standard_settings():
    task = bs.get_task("mountaincar-V0")
    assert task.goal == task.replace(episodes=5, standardise=False, force=0.001).goal == -110
    for change in ({"max_steps": 400}, {"force": 0.002}, {"start_high": (0, 0)}):
        assert task.replace(**change).goal is None
        assert task.replace(goal=-90).replace(**change).goal == -90
    assert (task.shortened(50).goal, task.shortened(50).max_steps, task.shortened(900).max_steps) == (None, 50, 200)


@pytest.mark.parametrize("name", list(CLASSIC_TASKS)[1:])
def test_fitness_decreases_with_difficulty(name, random_networks):
    task = bs.get_task(name).replace(episodes=4)
    networks = random_networks(200, 3, task.n_inputs, task.n_outputs, scale=3)
    easiest, intermediate, target = (task.easier(difficulty).evaluate(networks).mean() for difficulty in (0, 0.5, 1))
    assert easiest > intermediate > target
    assert task.easier(1) is task


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda task: task.replace(start_low=(0,)), r"start_low must be 2 finite numbers \(position, velocity"),
        (lambda task: task.replace(start_low=(0, 0)), "start_low must not exceed start_high"),
        (lambda task: task.replace(gravity=np.nan), "gravity must be a number"),
        (lambda task: task.start(2**64), "seed must be at most"),
        (lambda task: task.observe([0, np.inf]), "state must be 2 finite numbers"),
        (lambda task: task.step([0, 0], 3), "action must be at most 2"),
        (lambda task: task.step([0, 0], 0.5), "action must be an integer"),
        (lambda task: task.easier(2), "difficulty must be at most 1"),
        (lambda task: bs.get_task("Pendulum-v1").step([0, 0], [1, 2]), "action must have 1 value, got 2"),
        (lambda task: bs.get_task("Acrobot"), "did you mean 'Acrobot-v1'"),
        (lambda task: bs.get_task("CartPole-v0"), "write gym:CartPole-v0"),
    ],
)
def test_task_rejects_invalid_input(call, message):
    with pytest.raises(bs.BluesaneError, match=message):
        call(bs.get_task("MountainCar-v0"))


def test_kernel_validates_shapes():
    dynamics = bs.get_task("Pendulum-v1")._dynamics
    maps = (np.ones((2, 3)), np.ones((2, 1)))
    for call in (
        lambda: dynamics.observe(np.zeros(7)),
        lambda: dynamics.step(np.zeros(2), np.zeros(7)),
        lambda: dynamics.prepare_starts(np.zeros((1, 7))),
        lambda: core.ClassicSimulator(dynamics, *maps[::-1]),
    ):
        with pytest.raises(ValueError, match=r"values|shape"):
            call()


def test_policy_keeps_action_range(random_networks):
    task = bs.get_task("Pendulum-v1")
    weak = task.replace(max_torque=0.5)
    policy = weak.policy(random_networks(1, 3, 3))
    assert bs.evaluate(policy, task, 5).returns.tolist() == bs.evaluate(policy, weak, 5).returns.tolist()
    assert bs.evaluate(policy, task, 5).mean != bs.evaluate(task.policy(policy.network), task, 5).mean


def test_task_survives_pickling(task, random_networks):
    networks = random_networks(3, 2, task.n_inputs, task.n_outputs)
    fitness = task.evaluate(networks).tolist()
    unpickled = pickle.loads(pickle.dumps(task))
    assert (unpickled, unpickled.evaluate(networks).tolist(), is_self_contained(task)) == (task, fitness, True)
    assert dataclasses.replace(task, standardise=False).traits.normalized_inputs is None


def test_resumed_run_equals_uninterrupted_run(task, tmp_path):
    options = {"seed": 2, "threads": 1, "stop_when_solved": False, "settings": {"task.gravity": task.gravity * 1.1}}
    uninterrupted = bs.evolve(task, generations=24, **options)
    bs.evolve(task, generations=11, out=tmp_path / "run", **options)
    assert summarize_result(bs.resume(tmp_path / "run", generations=24)) == summarize_result(uninterrupted)


def test_results_are_independent_of_jobs():
    serial, parallel = (
        bs.compare("Acrobot-v1", ["blue-cma", "esp"], runs=2, generations=3, jobs=jobs) for jobs in (1, 2)
    )
    assert [run | {"seconds": 0} for run in serial.runs] == [run | {"seconds": 0} for run in parallel.runs]


def test_commands_run_without_gymnasium(python):
    code = """
import sys
sys.modules["gymnasium"] = sys.modules["matplotlib"] = None
from bluesane.cli.main import main
for line in (
    "list Pendulum-v1",
    "run Pendulum-v1 --seed 1 --generations 5 --set mass=0.5 --out first",
    "play first",
    "export first policy.json",
    "run Pendulum-v1 --seed 1 --generations 2 --start policy.json --out second",
    "evaluate second --episodes 1 --json",
):
    assert main(line.split()) == 0, line
"""
    out = python(code)
    assert "max_torque=2" in out
    assert "in 200 steps; time ran out" in out
    assert json.loads(out.splitlines()[-1])["mean"] < 0


def test_play_renders_scored_episode(task, random_networks, cli, tmp_path):
    pytest.importorskip("matplotlib")
    from PIL import Image

    network = random_networks(1, 3, task.n_inputs, task.n_outputs)
    task.policy(network).save(tmp_path / "policy.json")
    options = ["--task", task.loaded_from, "--seed", 3, "--steps", 8, "--out", tmp_path / "shown"]
    status, out, _ = cli("play", tmp_path / "policy.json", *options, "--column", "reward")
    scores = task.shortened(8).run_episodes(network, [3], 1)
    assert (status, out.partition(";")[0]) == (0, f"return {scores.fitness[0]:.6g} in {scores.steps} steps")
    assert len((tmp_path / "shown" / "steps.csv").read_text().splitlines()) == 1 + scores.steps
    with Image.open(tmp_path / "shown" / "film.gif") as animation:
        first = np.array(animation.convert("RGB"))
        animation.seek(animation.n_frames - 1)
        assert (first != np.array(animation.convert("RGB")))[40:].any()  # below the caption


def test_run_suggests_compiled_equivalent(cli):
    pytest.importorskip("gymnasium")
    for name, has_equivalent in [("gym:CartPole-v1", True), ("gym:CartPole-v0", False), ("CartPole-v1", False)]:
        status, _, errors = cli("run", name, "--generations", 1, "--set", "max_steps=5")
        assert (status, "CartPole-v1, without gym:, is a compiled equivalent" in errors) == (0, has_equivalent)
