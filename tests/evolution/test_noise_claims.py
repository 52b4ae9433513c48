"""What a run may claim when its task fails or is penalized at random."""

import math
import time

import numpy as np
import pytest

import bluesane as bs


def make_risky_task(threshold, probability):
    """Fitness is the output, but an output above `threshold` sometimes fails."""

    def compute_fitness(network, seed):
        output = float(network([1.0])[0])
        return -math.inf if output > threshold and np.random.default_rng(seed).random() < probability else output

    return bs.FunctionTask(compute_fitness, 1, 1, noisy=True)


class RarePenalty:
    """Meets a goal of -0.05 near an output of 0.3, except that one call in ten costs 50."""

    def __init__(self, seed, probability=0.1):
        self.rng = np.random.default_rng(seed)
        self.probability = probability
        self.call_count = 0

    def __call__(self, network):
        self.call_count += 1
        return -abs(network([1.0])[0] - 0.3) - 50 * (self.rng.random() < self.probability)


@pytest.mark.parametrize(("algorithm", "threshold"), [("blue-cma", 0.0), ("esp", 0.3), ("sane", -0.2)])
def test_champion_never_fails_when_such_network_was_found(algorithm, threshold):
    for seed in range(1001, 1004):
        result = bs.evolve(make_risky_task(threshold, 0.1), algorithm, seed=seed, max_evaluations=1500)
        assert result.policy([1.0])[0] <= threshold
        assert result.fitness == pytest.approx(result.policy([1.0])[0])
        assert result.fitness_episodes == 100


def test_fitness_is_minus_infinity_when_every_network_can_fail():
    assert bs.evolve(make_risky_task(-2.0, 0.2), seed=1, max_evaluations=300).fitness == -math.inf


def test_resume_is_exact_after_alternative_was_promoted(tmp_path):
    task = make_risky_task(0.0, 0.1)
    expected = bs.evolve(task, "cma", seed=2, generations=40)
    bs.evolve(task, "cma", seed=2, generations=30, out=tmp_path)
    actual = bs.resume(tmp_path, task=task, generations=40)
    assert actual.history == expected.history
    assert actual.fitness == expected.fitness


@pytest.mark.parametrize("stop_when_solved", [True, False])
def test_rare_penalty_prevents_solution_when_noise_is_undeclared(stop_when_solved):
    for seed in range(1001, 1011):
        task = bs.FunctionTask(RarePenalty(seed), 1, 1, goal=-0.05)
        assert not bs.evolve(task, "cma", seed=seed, max_evaluations=300, stop_when_solved=stop_when_solved).solved


def test_rare_penalty_prevents_solution_in_task_subclass():
    class PenalizedTask(bs.Task):
        n_inputs, n_outputs, goal = 1, 1, -0.05
        function = RarePenalty(0)

        def measure(self, networks, seed, threads):
            return bs.Scores([self.function(networks.network(index)) for index in range(len(networks))])

    assert not any(bs.evolve(PenalizedTask(), "cma", seed=seed, max_evaluations=200).solved for seed in range(1, 8))


@pytest.mark.parametrize(("options", "min_count", "max_count"), [({}, 88, 100), ({"noisy": False}, 1, 12)])
def test_confirmation_is_spared_only_when_declared_deterministic(options, min_count, max_count):
    function = RarePenalty(0, probability=0)
    result = bs.evolve(bs.FunctionTask(function, 1, 1, goal=-0.05, **options), "cma", seed=1)
    assert result.solved
    assert min_count <= result.test_evaluations <= max_count
    assert result.evaluations + result.test_evaluations == function.call_count


def test_solution_is_not_claimed_when_confirmation_is_interrupted():
    function = RarePenalty(0, probability=0)
    call_count = bs.evolve(bs.FunctionTask(function, 1, 1, goal=-0.05), "cma", seed=1).evaluations + 40
    function = RarePenalty(0, probability=0)

    def interrupt(network):
        if function.call_count == call_count:
            raise KeyboardInterrupt
        return function(network)

    result = bs.evolve(bs.FunctionTask(interrupt, 1, 1, goal=-0.05), "cma", seed=1)
    assert result.fitness >= -0.05
    assert not result.solved


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("max_evaluations", [100, 400])
def test_tests_stay_within_max_test_fraction(is_declared, max_evaluations):
    class BoundedTask(bs.Task):
        n_inputs, n_outputs, noisy = 1, 1, is_declared
        traits = bs.TaskTraits(receives_batch=False, max_test_fraction=0.25)

        def measure(self, networks, seed, threads):
            outputs = np.array([networks.network(index)([1.0])[0] for index in range(len(networks))])
            return bs.Scores(outputs + np.random.default_rng(seed).normal(size=len(networks)))

    for seed in range(1001, 1006):
        result = bs.evolve(BoundedTask(), "cma", seed=seed, max_evaluations=max_evaluations)
        assert result.test_evaluations <= result.evaluations / 4
        assert result.fitness_episodes >= 2
        assert result.fitness_error > 0


@pytest.fixture
def clock(monkeypatch):
    """A clock that only the fitness function advances."""
    seconds = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: seconds[0])
    return seconds


@pytest.mark.parametrize("fast_call_count", [0, 3, 700])
def test_max_seconds_holds_when_calls_become_slow(clock, fast_call_count):
    def compute_fitness(network):
        calls.append(None)
        clock[0] += 1e-6 if len(calls) <= fast_call_count else 0.1
        return network([1.0])[0]

    calls = []
    result = bs.evolve(bs.FunctionTask(compute_fitness, 1, 1), "esp", seed=1, max_seconds=1)
    assert clock[0] <= 1.1 + 1e-3
    assert result.evaluations + result.test_evaluations == len(calls)


@pytest.mark.parametrize("seed", range(1001, 1006))
def test_max_seconds_holds_for_batch_function_when_times_vary(clock, seed):
    def compute_fitness(networks):
        outputs = np.array([networks.network(index)([1.0])[0] for index in range(len(networks))])
        clock[0] += np.where(outputs > 0, 0.1, 1e-6).sum()
        return outputs

    bs.evolve(bs.FunctionTask(compute_fitness, 1, 1, batch=True), "esp", seed=seed, max_seconds=2)
    assert clock[0] <= 2.1 + 1e-3


def test_one_element_array_like_is_valid_fitness():
    class Column:
        def __init__(self, values):
            self.values = values

        def __array__(self, dtype=None, copy=None):
            return self.values

    expected = bs.evolve(bs.FunctionTask(lambda network: network([1.0]), 1, 1), seed=1, generations=3)
    actual = bs.evolve(bs.FunctionTask(lambda network: Column(network([1.0])), 1, 1), seed=1, generations=3)
    assert actual.history == expected.history
