"""The search receives normalized observations, and its policies take raw ones."""

import numpy as np
import pytest
from environments import compute_mean_return, gym, make_dock

import bluesane as bs
from bluesane.evolution.normalization import ObservationNormalizer
from bluesane.registry.presets import ALGORITHMS


def make_scaled_dock(unit, shift, low, high):
    return make_dock(unit=unit, shift=shift, observation_space=gym.spaces.Box(low, high, (1,), np.float64))


@pytest.mark.parametrize(
    "env",
    [
        make_scaled_dock(1, 0, -1e4, 1e4),
        make_scaled_dock(1e-4, 0, 0, 1000),
        make_scaled_dock(500, 0, -1, 1),
        make_scaled_dock(0.01, 300, -1e3, 1e3),
        make_scaled_dock(1, 1e7, -np.inf, np.inf),
    ],
    ids=["loose", "off centre", "too tight", "far from zero", "very far"],
)
def test_normalization_tolerates_loose_or_wrong_bounds(env):
    assert compute_mean_return(env(), bs.evolve(env, seed=0, max_evaluations=600).policy, 50) > -2


@pytest.mark.parametrize(
    "algorithm",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in ("sane", "neat", "blue-cma"))) for name in ALGORITHMS],
)
def test_normalization_resumes_exactly_with_every_algorithm(algorithm, tmp_path):
    env = make_scaled_dock(1e-3, 0, -1e4, 1e4)
    task = bs.GymTask(env, episodes=1, test_episodes=20)
    bs.evolve(task, algorithm, seed=0, max_evaluations=250, out=tmp_path)
    result = bs.resume(tmp_path, task=task, max_evaluations=500)
    assert result.history == bs.evolve(task, algorithm, seed=0, max_evaluations=500).history
    mean_return = compute_mean_return(env(), bs.load_policy(tmp_path / "policy.json"))
    assert mean_return > -2.5
    assert bs.GymTask(env, episodes=150).evaluate(result.policy.network) == pytest.approx(mean_return, abs=0.4)


def compute_moments(observations):
    """Return the moments of observations[episode, step, input], as those of one network."""
    count = observations.shape[1]
    means = observations.mean(axis=1)
    return np.stack([np.full_like(means, count), means, count * observations.var(axis=1)], axis=1)[None]


def make_normalizer(observations):
    task = bs.FunctionTask(lambda network: 0.0, observations.shape[2], 1)
    normalizer = ObservationNormalizer(task)
    normalizer.update(bs.Scores(np.zeros(1), moments=compute_moments(observations)))
    return normalizer


def test_normalizer_pools_episodes():
    observations = np.random.default_rng(0).normal([0, 1.7e9, 5], [3, 0.5, 0], (6, 50, 3))
    normalizer = make_normalizer(observations)
    np.testing.assert_allclose(normalizer.mean, observations.mean(axis=(0, 1)), rtol=1e-12)
    np.testing.assert_allclose(normalizer.variance, observations.var(axis=(0, 1)), rtol=1e-5)


@pytest.mark.parametrize("factor", [1e3, 1e100, np.inf])
def test_normalizer_resists_diverged_episode(factor):
    observations = np.random.default_rng(0).normal(size=(20, 50, 1))
    normalizer = make_normalizer(observations)
    normalizer.age = 50.0
    with np.errstate(invalid="ignore"):
        observations[0] = factor * np.abs(observations[0])
        normalizer.update(bs.Scores(np.zeros(1), moments=compute_moments(observations)))
    assert abs(normalizer.mean[0]) < 0.1
    assert 0.8 < normalizer.variance[0] < 1.25


def run_unstable_plant(network):
    """Without control, the state grows a millionfold."""
    state = np.array([1.0, -0.5])
    cost = 0.0
    for _ in range(60):
        state = np.array([1.25 * state[0] + 0.2 * state[1], 0.8 * state[1]]) + [3, 0.5] * network(state)
        cost += np.log1p(state @ state)
    return -cost


def test_normalization_does_not_degrade_unstable_plant():
    task = bs.FunctionTask(run_unstable_plant, 2, 2, noisy=False)
    normalized, raw = (
        np.median([bs.evolve(each, seed=seed, max_evaluations=150).fitness for seed in range(3)])
        for each in (task, task.replace(standardise=False))
    )
    assert normalized > raw - 1


@pytest.mark.parametrize("call", ["rows", "batch", "each network", "reversed"])
@pytest.mark.parametrize(("center", "radius"), [(337, 18), (0, 1e-4), (0, 1e5), (1.7e9, 1)])
def test_function_task_learns_from_inputs_in_any_units(call, center, radius):
    inputs = np.linspace(center - radius, center + radius, 11)[:, None]
    expected = np.linspace(0.5, -0.5, 11)[:, None]
    compute_outputs = {
        "rows": lambda network: network(inputs),
        "batch": lambda networks: networks(np.tile(inputs, (len(networks), 1, 1))),
        "each network": lambda networks: [networks[index].network()(inputs) for index in range(len(networks))],
        "reversed": lambda networks: networks[::-1](np.tile(inputs, (len(networks), 1, 1)))[::-1],
    }[call]

    def score(network):
        return -np.square(compute_outputs(network) - expected).mean(axis=(-2, -1))

    task = bs.FunctionTask(score, 1, 1, goal=-0.002, batch=call != "rows", noisy=False)
    policy = bs.evolve(task, seed=0, max_evaluations=500).policy
    assert np.square([policy(row) for row in inputs] - expected).mean() <= 0.002


def test_function_task_keeps_form_when_bias_is_off():
    task = bs.FunctionTask(lambda network: -abs(network([[300.0], [301.0]]).sum()), 1, 1)
    assert not bs.evolve(task, bs.CMA(bias=False), seed=0, generations=2).policy.network.form.bias


@pytest.mark.parametrize(
    "inputs",
    [
        [[0, 0, 1], [0, 2, 1], [1, 0, 1], [1, 2, 1]],  # the last stands in for a bias
        [[0, 1e-16], [1, -2e-16], [-1, 3e-16], [0.5, 0]],  # rounding error
        np.vstack([np.eye(3, 20) * [[1], [0.1], [0.01]], np.zeros(20)]),  # many inputs, and rare ones
    ],
)
def test_function_task_keeps_inputs_near_unit_size(inputs):
    task = bs.FunctionTask(lambda network: -np.square(network(inputs)[:, 0] - [0, 1, 1, 0]).sum(), len(inputs[0]), 1)
    normalized, raw = (
        bs.evolve(each, "sane", seed=0, generations=3).policy.network.vectors.tolist()
        for each in (task, task.replace(standardise=False))
    )
    assert normalized == raw


def test_compiled_task_is_normalized_by_default():
    pytest.importorskip("numba")

    def reset(state, observation, seed):
        state[0] = seed / 2**31 - 1
        observation[0] = 5000 + state[0] / 1000
        return 1

    def step(state, action, observation, reward):
        state[0] += 0.2 * action[0]
        observation[0], reward[0] = 5000 + state[0] / 1000, -abs(state[0])
        return 1

    task = bs.CompiledTask(reset, step, state_size=1, n_inputs=1, n_outputs=1, max_steps=12)
    single_threaded, multithreaded = (
        bs.evolve(task, seed=0, max_evaluations=600, threads=threads) for threads in (1, 2)
    )
    assert single_threaded.history == multithreaded.history
    assert compute_mean_return(make_dock(unit=1e-3, shift=5000)(), single_threaded.policy) > -2
    assert bs.evolve(task.replace(standardise=False), seed=0, max_evaluations=600).fitness < -4
