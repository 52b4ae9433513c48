"""Tests of evaluation counts, limits, and the partial result of an interrupted run."""

import numpy as np
import pytest
from environments import Dock

import bluesane as bs
from bluesane.registry.presets import ALGORITHMS


def describe_result(result):
    return result.summary() | {"seconds": 0, "history": result.history, "policy": result.policy.to_data()}


@pytest.mark.parametrize("algorithm", ["sane", "hierarchical-sane", "es-sane", "esp", "blue-cma"])
def test_evaluations_to_solve_counts_up_to_solving_network(algorithm):
    scores = []

    def compute_fitness(network):
        scores.append(-abs(network([0.5, -1])[0] - 0.3))
        return scores[-1]

    run = bs.Run(
        bs.make_plan(
            bs.FunctionTask(compute_fitness, 2, 1, goal=-0.0005), algorithm, stop_when_solved=False, generations=99
        ),
        0,
    )
    for _ in run:
        if run.solved:
            break
        test_count = run.test_evaluations
    first = next(index for index, score in enumerate(scores) if score >= -0.0005) + 1
    assert run.result().evaluations_to_solve == first - (test_count if len(run.history) > 1 else 0)
    next(iter(run))
    assert run.result().evaluations_to_solve <= first < run.evaluations + run.test_evaluations


@pytest.mark.parametrize("task", ["random-start-pole", "double-pole-damping"])
def test_evaluations_to_solve_counts_complete_generation_when_task_has_own_test(task):
    result = bs.evolve(task, "esp", seed=3, settings={"test_steps": 2000})
    assert result.evaluations_to_solve == result.evaluations == 200 * result.generations * bs.get_task(task).episodes
    assert bs.evolve(task, "esp", seed=3, max_evaluations=600, settings={"gravity": -1000}).evaluations_to_solve is None


@pytest.mark.parametrize("algorithm", ["bluesane", "es-sane", "blue-cma"])
def test_cart_pole_is_unsolved_when_pole_falls_on_last_step(algorithm):
    """With the limit at the first generation's best score, its best network falls on the last step."""
    limit = int(bs.evolve("thesis", algorithm, seed=0, generations=1).history[0]["best"])
    for max_steps, solved in [(limit, False), (limit - 1, True)]:
        task = bs.get_task("thesis").replace(max_steps=max_steps)
        result = bs.evolve(task, algorithm, seed=0, generations=1)
        state = task.start_states()[0]
        falls = []
        for _ in range(max_steps):
            state, fallen = task.step(state, result.policy(state))
            falls.append(fallen)
        assert (result.fitness, result.solved, any(falls)) == (max_steps, solved, not solved)


def test_judge_rejects_pole_that_falls_on_last_step():
    task = bs.RandomStartCartPole(spread=(0,), start_angle=0.3)
    zero_network = bs.Networks(np.zeros((1, 1, 4)), np.zeros((1, 1, 1)))
    steps = int(task.evaluate(zero_network)[0])
    for limit, solved in [(steps, False), (steps - 1, True)]:
        run = bs.Run(bs.make_plan(task.replace(max_steps=limit, test_steps=limit), "sane"))
        assert run.plan.task.judge(zero_network, limit, 1, run.evaluator) == (limit, solved)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("limit", [700, 9000])
def test_step_limit_holds_within_one_episode(algorithm, limit):
    env = Dock()
    task = bs.GymTask(env, max_steps=12)
    env.steps_taken = 0
    result = bs.evolve(task, algorithm, seed=0, max_total_steps=limit)
    assert limit - 12 < result.steps + result.test_steps == env.steps_taken <= limit
    assert result.fitness_episodes >= 1
    assert all(row["test_steps"] > 0 for row in result.history)


@pytest.mark.parametrize(
    ("task", "longest_episode"), [("thesis", 1000), ("double-pole-damping", 100_000), ("random-start-pole", 10_000)]
)
def test_step_limit_holds_on_cart_poles_and_their_tests(task, longest_episode):
    task = bs.get_task(task).replace(max_steps=1000)
    result = bs.evolve(task, "esp", seed=0, max_total_steps=150_000, stop_when_solved=False)
    assert 150_000 - 20_000 < result.steps + result.test_steps <= 150_000 + longest_episode


@pytest.mark.parametrize("algorithm", ["bluesane", "es-sane", "blue-cma"])
@pytest.mark.parametrize("make_task", [lambda: bs.GymTask(Dock, max_steps=12), lambda: bs.get_task("thesis")])
def test_resume_matches_uninterrupted_run_when_stopped_by_step_limit(algorithm, make_task, tmp_path):
    task = make_task()
    first = bs.evolve(task, algorithm, seed=0, max_total_steps=2000, out=tmp_path)
    assert describe_result(bs.resume(tmp_path, task=task)) == describe_result(first)
    uninterrupted = bs.evolve(task, algorithm, seed=0, max_total_steps=15_000)
    assert describe_result(bs.resume(tmp_path, task=task, max_total_steps=15_000)) == describe_result(uninterrupted)
    unlimited = bs.evolve(task, algorithm, seed=0, generations=uninterrupted.generations)
    assert unlimited.history == uninterrupted.history


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("algorithm", ["sane", "blue-cma"])
def test_time_limit_holds_within_one_episode(algorithm, noisy, monkeypatch):
    clock = [0.0]

    def compute_slow_fitness(network):
        clock[0] += 1
        return network([1.0])[0]

    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    result = bs.evolve(bs.FunctionTask(compute_slow_fitness, 1, 1, noisy=noisy), algorithm, seed=0, max_seconds=330.5)
    assert result.seconds == clock[0] == result.evaluations + result.test_evaluations == 331


def test_step_limit_is_rejected_when_task_counts_no_steps():
    with pytest.raises(bs.BluesaneError, match="counts no steps"):
        bs.evolve(bs.FunctionTask(lambda network: 0, 1, 1), max_total_steps=100)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_interrupt_keeps_best_network_of_first_generation(error, tmp_path):
    scores = []

    def compute_fitness(network):
        if len(scores) == 70:
            raise error
        scores.append(float(network([1.0])[0]))
        return scores[-1]

    try:
        result = bs.evolve(bs.FunctionTask(compute_fitness, 1, 1, standardise=False), "esp", seed=0, out=tmp_path)
    except ZeroDivisionError as caught:
        result = caught.result
    assert (result.interrupted, result.generations, result.evaluations) == (True, 0, 70)
    assert result.fitness == max(scores) == bs.load_run(tmp_path).policy([1.0])[0]


def test_interrupt_keeps_best_network_of_first_generation_when_task_is_gym():
    class InterruptedDock(Dock):
        def step(self, action):
            if self.steps_taken == 2000:
                self.steps_taken += 1
                raise KeyboardInterrupt
            return super().step(action)

    result = bs.evolve(InterruptedDock, "sane", seed=0)
    assert (result.interrupted, result.generations) == (True, 0)
    assert result.fitness > -5.5  # better than doing nothing


class ConstantCostDock(Dock):
    """Each step costs 1, regardless of the action."""

    def step(self, action):
        return super().step(action)[0], -1.0, False, False, {}


@pytest.mark.parametrize("noisy", [False, True])
def test_run_reports_full_length_episode_when_stopped_during_short_episodes(noisy):
    result = bs.evolve(bs.GymTask(ConstantCostDock, max_steps=400, noisy=noisy), seed=1, max_total_steps=900)
    assert (result.generations, result.fitness) == (0, -400)
