"""A run detects undeclared properties of a fitness function: noise, self-play, or a loss's sign."""

import json
import math

import numpy as np
import pytest

import bluesane as bs
from bluesane.registry.presets import ALGORITHMS

INPUTS = np.linspace(-1, 1, 7)[:, None]


def compute_loss(network):
    return float(np.mean((network(INPUTS) - 0.7 * np.tanh(2 * INPUTS)) ** 2))


def compute_losses(networks):
    return np.array([compute_loss(networks.network(index)) for index in range(len(networks))])


def compute_win_rates(networks):
    losses = compute_losses(networks)
    return (losses[:, None] < losses).mean(axis=1)


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("variant", ["normal", "rare crashes", "bernoulli"])
def test_undeclared_noise_is_detected(variant, batch, rng):
    noise, mean = {
        "normal": (lambda size: rng.normal(0, 0.1, size), 0),
        "rare crashes": (lambda size: -3.0 * (rng.random(size) < 0.05), -0.15),
        "bernoulli": (lambda size: rng.integers(2, size=size) / 4, 0.125),
    }[variant]
    fitness = (
        (lambda networks: noise(len(networks)) - compute_losses(networks))
        if batch
        else (lambda network: noise(1) - compute_loss(network))
    )
    result = bs.evolve(bs.FunctionTask(fitness, 1, 1, goal=mean + 0.1, batch=batch), "sane", seed=0, generations=8)
    assert (result.solved, result.fitness_episodes) == (False, 100)
    assert result.fitness == pytest.approx(mean - compute_loss(result.policy), abs=4 * result.fitness_error + 0.01)


def test_detected_noise_of_task_subclass_survives_resume(tmp_path):
    class SeededTask(bs.Task):
        n_inputs = n_outputs = 1

        def measure(self, networks, seed, threads):
            return bs.Scores(np.random.default_rng(seed).normal() - compute_losses(networks))

    bs.evolve(SeededTask(), seed=0, generations=3, out=tmp_path)
    resumed = bs.resume(tmp_path, task=SeededTask(), generations=6)
    uninterrupted = bs.evolve(SeededTask(), seed=0, generations=6)
    assert (resumed.history, resumed.fitness, resumed.fitness_episodes) == (
        uninterrupted.history,
        uninterrupted.fitness,
        100,
    )


@pytest.mark.parametrize("batch", [False, True])
def test_deterministic_function_costs_few_test_evaluations(batch):
    fitness = (
        (lambda networks: -compute_losses(networks).astype(np.float32))
        if batch
        else (lambda network: -compute_loss(network))
    )
    result = bs.evolve(bs.FunctionTask(fitness, 1, 1, batch=batch), seed=0, generations=300)
    assert (result.fitness_episodes, result.fitness_error) == (None, None)
    assert 0 < result.test_evaluations <= 21


@pytest.mark.parametrize("algorithm", ["sane", "esp", "blue-cma"])
def test_self_play_returns_best_of_last_generation(algorithm):
    batches = []
    task = bs.FunctionTask(
        lambda networks: batches.append(networks) or compute_win_rates(networks), 1, 1, batch=True, relative=True
    )
    result = bs.evolve(task, algorithm, blueprints=[], seed=0, generations=40, max_seconds=1000)
    assert sum(len(batch) for batch in batches[-40:]) == result.evaluations  # complete generations, and nothing else
    assert compute_loss(result.policy) == compute_losses(batches[-1]).min() < 0.02


@pytest.mark.parametrize(
    ("variant", "jobs"), [("league", 1), ("centred", 1), ("noisy league", 1), ("validated", 1), ("noisy league", 2)]
)
def test_undeclared_self_play_is_rejected(variant, jobs):
    def compute_noisy_win_rates(networks, seed):
        losses = compute_losses(networks) * np.random.default_rng(seed).uniform(0.9, 1.1)
        return (losses[:, None] < losses).mean(axis=1)

    options = {
        "league": {"fitness": compute_win_rates},
        "centred": {"fitness": lambda networks: compute_losses(networks).mean() - compute_losses(networks)},
        "noisy league": {"fitness": compute_noisy_win_rates, "noisy": True},
        "validated": {"fitness": compute_win_rates, "validation": lambda networks: -compute_losses(networks)},
    }[variant]
    with pytest.raises(bs.BluesaneError, match="relative=True"):
        bs.evolve(bs.FunctionTask(n_inputs=1, n_outputs=1, batch=True, jobs=jobs, **options), seed=0, generations=2)


@pytest.mark.parametrize("options", [{"batch": False}, {"batch": True, "jobs": 2}])
def test_relative_task_rejects_split_generations(options):
    with pytest.raises(bs.BluesaneError, match="relative"):
        bs.FunctionTask(compute_win_rates, 1, 1, relative=True, **options)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_run_ranks_minus_infinity_last_and_continues(algorithm):
    task = bs.FunctionTask(lambda network: -math.inf if network([1.0])[0] < 0 else -compute_loss(network), 1, 1)
    if "javasane" in algorithm:  # a logistic output is never negative
        task = task.replace(output_low=-1, output_high=1)
    result = bs.evolve(task, algorithm, seed=0, generations=25)
    assert result.history[0]["mean"] == -math.inf
    assert -0.15 < result.fitness == -compute_loss(result.policy)  # half the loss of an output of 0


def test_run_continues_when_entire_generation_fails(cli, tmp_path):
    calls = iter(range(10**6))
    task = bs.FunctionTask(lambda network: -math.inf if next(calls) < 30 else -compute_loss(network), 1, 1)
    assert compute_loss(bs.evolve(task, seed=0, generations=60).policy) < 0.02
    (tmp_path / "fails.py").write_text("import bluesane as bs\ntask = bs.FunctionTask(lambda net: float('-inf'), 1, 1)")
    _, output, _ = cli("run", tmp_path / "fails.py", "--generations", 2, "--json", "--out", tmp_path / "run")
    assert json.loads(output, parse_constant=pytest.fail)["fitness"] is None
    assert bs.resume(tmp_path / "run", generations=3).fitness == -math.inf


def test_tell_accepts_minus_infinity():
    population = bs.ESP(hidden=2).start(1, 1, seed=0)
    for _ in range(10):
        losses = compute_losses(population.ask())
        population.tell(np.where(losses > np.median(losses), -math.inf, -losses))
    assert np.median(compute_losses(population.ask())) < 0.1


@pytest.mark.parametrize("algorithm", ["sane", "blue-cma"])
def test_loss_function_is_rejected(algorithm, tmp_path):
    with pytest.raises(bs.BluesaneError, match="Higher is better"):
        bs.evolve(bs.FunctionTask(compute_loss, 1, 1, goal=0.001), algorithm, seed=0, out=tmp_path)
    assert not (tmp_path / "result.json").exists()
    with pytest.warns(UserWarning, match="Higher is better"):
        assert bs.evolve(
            bs.FunctionTask(lambda network: -compute_loss(network), 1, 1, goal=-5), algorithm, seed=0
        ).solved


def test_networks_have_only_hidden_layer_when_fitness_reads_only_its_weights(tmp_path):
    def compute_fitness_from_weights(networks):
        hidden = np.tanh(networks.input_weights @ INPUTS.T + networks.bias[..., None])
        outputs = np.tanh((hidden * networks.output_weights).sum(axis=1))
        return -np.mean((outputs - 0.7 * np.tanh(2 * INPUTS.T)) ** 2, axis=1)

    task = bs.FunctionTask(compute_fitness_from_weights, 1, 1, batch=True)
    bs.evolve(task, seed=0, generations=10, out=tmp_path)
    result = bs.resume(tmp_path, task=task, generations=50)
    assert -0.01 < result.fitness == pytest.approx(-compute_loss(result.policy))
    assert result.history == bs.evolve(task, seed=0, generations=50).history


@pytest.mark.parametrize("has_start", [False, True])
def test_self_play_receives_complete_generations(has_start):
    sizes = []
    task = bs.FunctionTask(
        lambda networks: sizes.append(len(networks)) or compute_win_rates(networks), 1, 1, batch=True, relative=True
    )
    start = bs.evolve(task, seed=0, generations=2).policy if has_start else None
    sizes.clear()
    result = bs.evolve(task, start=start, seed=1, generations=120)
    assert result.hidden > 1
    assert min(sizes) >= 4


def test_validation_noise_is_detected_in_first_generation():
    rng = np.random.default_rng(0)
    task = bs.FunctionTask(lambda network: -compute_loss(network), 1, 1, validation=lambda network: rng.normal())
    run = bs.Run(bs.make_plan(task, generations=30), 0)
    next(iter(run))
    assert run.result().fitness_episodes


def test_validation_loss_is_rejected():
    with pytest.raises(bs.BluesaneError, match="negate"):
        bs.evolve(
            bs.FunctionTask(lambda network: -compute_loss(network), 1, 1, goal=0.001, validation=compute_loss), seed=1
        )


def test_self_play_study_has_no_verdict_without_validation():
    def is_verdict_withheld(**options):
        task = bs.FunctionTask(compute_win_rates, 1, 1, batch=True, relative=True, **options)
        study = bs.compare(task, ["es-sane", "blue-cma"], runs=3, generations=2, jobs=1)
        return "own opponents" in study.table()

    assert is_verdict_withheld()
    assert not is_verdict_withheld(validation=lambda networks: -compute_losses(networks))


def test_noisy_loss_is_rejected_but_overestimated_first_generation_is_not():
    def sample_noise(seed):
        return np.random.default_rng(seed).normal(0, 0.05)

    with pytest.raises(bs.BluesaneError, match="negate"):
        bs.evolve(
            bs.FunctionTask(
                lambda network, seed: 1 + compute_loss(network) + sample_noise(seed), 1, 1, 0.1, noisy=True
            ),
            seed=0,
        )
    noisy_task = bs.FunctionTask(
        lambda network, seed: sample_noise(seed) - compute_loss(network) / 100, 1, 1, 0.02, noisy=True
    )
    assert not any(bs.evolve(noisy_task, seed=seed, generations=1).solved for seed in range(20))


def test_first_generation_solution_is_retested():
    scores = iter([0, 1] * 4 + [1, 0] + [1] * 4)  # a generation; its best and worst again; then the champion
    task = bs.FunctionTask(lambda network: next(scores, 0), 1, 1, goal=0.9)
    result = bs.evolve(task, bs.CMA(samples=8, hidden=1), seed=0, generations=1)
    assert (result.solved, result.fitness) == (False, 0)
