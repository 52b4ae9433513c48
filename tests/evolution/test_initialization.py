"""Tests of runs that start from a policy, and of the default algorithm."""

import numpy as np
import pytest
from environments import Dock, compute_mean_return

import bluesane as bs
from bluesane.registry.presets import ALGORITHMS

EASY_TASK = bs.CartPole(max_steps=2000)
HARDER_TASK = EASY_TASK.replace(half_lengths=(0.5, 0.12))


@pytest.fixture(scope="module")
def hidden_layer_policy():
    return bs.evolve(EASY_TASK, bs.ESP(hidden=3), seed=0).policy


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_start_policy_is_scored_first_and_centers_search(algorithm, hidden_layer_policy):
    if "javasane" in algorithm:  # whose networks cannot be tanh
        hidden_layer_policy = bs.evolve(
            EASY_TASK, bs.ESP(hidden=3, activation="logistic", initial_scale=2), seed=0
        ).policy
    result = bs.evolve(EASY_TASK, algorithm, start=hidden_layer_policy, seed=0)
    assert (result.solved, result.evaluations_to_solve, result.history[0]["hidden"]) == (True, 1, 3)
    warm_start_fitness, cold_start_fitness = (
        sum(
            bs.evolve(EASY_TASK, algorithm, start=start, seed=seed, generations=1).history[0]["mean"]
            for seed in range(10)
        )
        for start in (hidden_layer_policy, None)
    )
    assert warm_start_fitness > 1.25 * cold_start_fitness
    assert bs.evolve(
        HARDER_TASK, algorithm, start=hidden_layer_policy, seed=0, generations=1
    ).fitness >= HARDER_TASK.evaluate(hidden_layer_policy.network)


def test_resume_keeps_start_policy_when_its_file_is_deleted(cli, tmp_path):
    bs.evolve(EASY_TASK, "blue-cma", seed=0, out=tmp_path / "easy")
    options = "-a", "blue-cma", "--start", tmp_path / "easy", "--seed", 0
    assert cli("run", "thesis", *options, "--generations", 1, "--out", tmp_path / "hard")[0] == 0
    uninterrupted = bs.evolve("thesis", "blue-cma", start=tmp_path / "easy" / "policy.json", seed=0, generations=20)
    (tmp_path / "easy" / "policy.json").unlink()
    assert bs.resume(tmp_path / "hard", generations=20).history == uninterrupted.history


@pytest.mark.parametrize("algorithm", ["esp", "blue-cma"])
def test_start_policy_keeps_its_input_scaling(algorithm):
    network = bs.Networks([[[-0.05]]], [[[3.0]]], bias=[[0.5]])
    start = bs.Policy(network, input_scale=40, input_offset=10)
    result = bs.evolve(Dock, algorithm, start=start, seed=0, generations=1)
    assert compute_mean_return(Dock(), result.policy) > compute_mean_return(Dock(), start) - 0.05 > -1
    assert result.history[0]["best"] > -1.5


@pytest.mark.parametrize(
    ("task", "algorithm", "network", "cause"),
    [
        ("single-pole", "sane", {}, "4 inputs"),
        (EASY_TASK, bs.SANE(hidden=2), {}, "3 hidden neurons"),
        (EASY_TASK, bs.ESP(bias=False), {"bias": np.ones((1, 3))}, "a bias"),
        (EASY_TASK, bs.ESP(activation="logistic"), {}, "the activation tanh"),
        (EASY_TASK, bs.CMA(recurrent=False), {"recurrent_weights": np.ones((1, 3, 3))}, "feedback"),
        (EASY_TASK, "esp", {"direct_weights": np.ones((1, 6, 1))}, "direct links"),
    ],
)
def test_start_policy_is_rejected_when_form_differs(task, algorithm, network, cause):
    start = EASY_TASK.policy(bs.Networks(np.ones((1, 3, 6)), np.ones((1, 3, 1)), **network))
    with pytest.raises(bs.BluesaneError, match=f"cannot start.*{cause}"):
        bs.evolve(task, algorithm, start=start)


@pytest.mark.parametrize(
    ("task", "settings", "expected"),
    [
        ("double-pole", {}, bs.SANE),
        ("random-start-pole", {}, bs.SANE),
        ("double-pole-damping", {"task.velocities": True}, bs.SANE),
        ("double-pole", {"velocities": False}, bs.CMA),
        ("single-pole-no-velocity", {}, bs.CMA),
        (Dock, {}, bs.CMA),
        (bs.FunctionTask(abs, 1, 1), {}, bs.CMA),
    ],
)
def test_default_algorithm_depends_on_task(task, settings, expected):
    assert type(bs.make_plan(task, settings=settings).algorithm) is expected


def test_start_policy_is_rejected_when_output_range_differs():
    task = bs.FunctionTask(lambda network: -abs(network([1.0])[0] - 450), 1, 1, output_low=0, output_high=900)
    policy = bs.evolve(task, seed=0, generations=2).policy
    with pytest.raises(bs.BluesaneError, match="another range"):
        bs.evolve(task.replace(output_high=2000), start=policy)


@pytest.mark.parametrize("seed", range(8))
def test_start_policy_survives_noisy_scores(seed):
    rng = np.random.default_rng(seed)
    start = bs.Policy(bs.Networks([[[1.0]]], [[[1.0]]]))
    target = start([1.0])[0]
    task = bs.FunctionTask(lambda network: rng.normal(-abs(network([1.0])[0] - target), 0.3), 1, 1, noisy=True)
    assert abs(bs.evolve(task, "es-sane", start=start, seed=seed, generations=2).policy([1.0])[0] - target) < 0.15
