"""On a noisy task, noise biases neither the choice of champion nor its reported fitness."""

import json

import numpy as np
import pytest

import bluesane as bs

INPUTS = np.linspace(-1, 1, 5)[:, None]


def compute_true_fitness(network):
    return -float(np.mean((network(INPUTS) - 0.6 * INPUTS) ** 2))


def compute_noisy_fitness(network, seed):
    """Return the true fitness plus noise that is independent for each network and seed."""
    return compute_true_fitness(network) + np.random.default_rng([seed, int(1e9 * abs(network([1.0])[0]))]).normal(
        0, 0.3
    )


def compute_fitness_with_crashes(network, seed):
    return compute_true_fitness(network) - 5 * (
        np.random.default_rng([seed, int(1e9 * abs(network([1.0])[0]))]).random() < 0.1
    )


@pytest.mark.parametrize(
    ("compute_fitness", "loss", "goal"),
    [
        pytest.param(compute_noisy_fitness, 0, None, marks=pytest.mark.slow),
        (compute_noisy_fitness, 0, -0.15),
        pytest.param(compute_fitness_with_crashes, 0.5, None, marks=pytest.mark.slow),
    ],
)
def test_reported_fitness_is_unbiased_and_standard_error_is_accurate(compute_fitness, loss, goal):
    task = bs.FunctionTask(compute_fitness, 1, 1, goal, noisy=True, test_episodes=40)
    results = [bs.evolve(task, bs.CMA(), seed=seed, max_evaluations=250) for seed in range(60)]
    errors = np.array([result.fitness - compute_true_fitness(result.policy) + loss for result in results])
    standard_error = np.sqrt(np.mean([result.fitness_error**2 for result in results]))
    assert min(result.fitness_episodes for result in results) >= 40
    assert abs(errors.mean()) < standard_error / 3
    assert errors.std() == pytest.approx(standard_error, rel=0.25)
    assert all(result.fitness >= goal for result in results if result.solved)
    assert any(result.solved for result in results) == (goal is not None)


def test_reported_episodes_are_held_out_from_selection():
    scores_by_seed = {}

    def compute_fitness(network, seed):
        scores_by_seed.setdefault(seed, []).append(
            (float(network([1.0])[0]), value := compute_noisy_fitness(network, seed))
        )
        return value

    run = bs.Run(bs.make_plan(bs.FunctionTask(compute_fitness, 1, 1, noisy=True), "sane", generations=12), seed=0)
    assert len(list(run)) == 12
    result = run.result()
    reported = [scores_by_seed[seed] for seed in run.state()["ending"]["tally"]["champion"]["held_out_seeds"].tolist()]
    assert {(len(episodes), episodes[0][0]) for episodes in reported} == {(1, float(result.policy([1.0])[0]))}
    assert result.fitness == pytest.approx(np.mean([episodes[0][1] for episodes in reported]))
    assert result.fitness_episodes == 100


def test_race_replaces_overestimated_champion():
    calls = []

    def compute_fitness(network, seed):
        calls.append(None)
        return compute_true_fitness(network) + (50 if len(calls) < 40 else 0)

    result = bs.evolve(bs.FunctionTask(compute_fitness, 1, 1, noisy=True), bs.CMA(), seed=0, max_evaluations=1500)
    assert compute_true_fitness(result.policy) > -0.005


@pytest.mark.parametrize("algorithm", ["sane", "blue-cma"])
def test_races_use_about_fifteen_percent_of_evaluations(algorithm):
    run = bs.Run(
        bs.make_plan(bs.FunctionTask(compute_noisy_fitness, 1, 1, noisy=True), algorithm, max_evaluations=4000), seed=0
    )
    test_fractions = [run.test_evaluations / (run.evaluations + run.test_evaluations) for _ in run]
    assert 0.03 < test_fractions[-1] < 0.18


@pytest.mark.slow
def test_repeated_tests_do_not_solve_when_fitness_is_below_goal():
    task = bs.FunctionTask(
        lambda network, seed: compute_noisy_fitness(network, seed) - compute_true_fitness(network),
        1,
        1,
        goal=0.03,
        noisy=True,
    )
    assert sum(bs.evolve(task, bs.CMA(), seed=seed, max_evaluations=4000).solved for seed in range(8)) == 0


def test_resume_matches_uninterrupted_run_after_final_test(tmp_path):
    task = bs.FunctionTask(compute_noisy_fitness, 1, 1, noisy=True)
    first = bs.evolve(task, seed=0, generations=10, out=tmp_path)
    assert bs.resume(tmp_path, task=task).summary() == first.summary() == bs.load_run(tmp_path).summary
    resumed = bs.resume(tmp_path, task=task, generations=20)
    uninterrupted = bs.evolve(task, seed=0, generations=20)
    assert (resumed.summary() | {"seconds": 0}, resumed.history) == (
        uninterrupted.summary() | {"seconds": 0},
        uninterrupted.history,
    )


def test_interrupted_run_reports_held_out_episodes():
    calls = iter(range(10**6))

    def compute_fitness(network, seed):
        if next(calls) == 300:
            raise KeyboardInterrupt
        return compute_noisy_fitness(network, seed)

    result = bs.evolve(bs.FunctionTask(compute_fitness, 1, 1, noisy=True), seed=0)
    assert result.interrupted is True
    assert result.fitness_episodes > 2
    assert result.fitness == pytest.approx(compute_true_fitness(result.policy), abs=4 * result.fitness_error)


def test_summary_shows_episode_count_and_standard_error(cli):
    arguments = "run", "random-start-pole", "--seed", 0, "--generations", 1
    summary = json.loads(cli(*arguments, "--json")[1])
    assert f"over 100 fresh episodes, with a standard error of {summary['fitness_error']:.2g}" in cli(*arguments)[1]


def test_race_prefers_network_that_never_fails():
    def compute_fitness(network, seed):
        output = network([1.0])[0]
        return -np.inf if output > 0.5 and np.random.default_rng(seed).random() < 0.5 else output

    results = [
        bs.evolve(bs.FunctionTask(compute_fitness, 1, 1, noisy=True), seed=seed, generations=60) for seed in range(12)
    ]
    assert max(result.fitness for result in results) <= 0.5
    assert sum(result.fitness > -np.inf for result in results) >= 10  # the reserve champion may fail too
