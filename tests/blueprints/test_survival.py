"""The survival blueprint, on small simulators with and without a trap."""

import numpy as np
import pytest

import bluesane as bs
from bluesane.tasks.scores import make_episode_scores

TIME_LIMIT = 1000


class TrappedTask(bs.Task):
    """An episode's length and return are a function of a network's two outputs, each from 0 to 1."""

    n_inputs = n_outputs = 2
    traits = bs.TaskTraits(max_episode_steps=TIME_LIMIT, is_noise_declared=True, may_return_loss=False)

    def __init__(self, simulate):
        self.simulate = simulate

    def measure(self, networks, seed, threads):
        lengths, returns = self.simulate(*(networks(np.ones((len(networks), 2))).T + 1) / 2)
        moments = np.ones((len(networks), 1, 3, 2)) * lengths[:, None, None, None]
        return make_episode_scores(returns[:, None], int(lengths.sum()), moments)


def simulate_runner(speed, skill):
    """Standing earns 1,000. Running earns 3,000, but falls soon without a skill that standing does not teach."""
    is_standing = speed < 0.5
    lengths = np.where(is_standing, TIME_LIMIT, 150 + 850 * np.clip(skill * 50 - 48, 0, 1) + 50 * skill).clip(1, 1000)
    return lengths.round(), lengths.round() * np.where(is_standing, 1.02 - 0.04 * skill, 3)


def simulate_motor(caution, skill):
    """Failing at once costs 60. Surviving costs from 1,000 down to 0, with skill."""
    lengths = np.where(caution > 0.5, TIME_LIMIT, 1 + 100 * caution).round()
    return lengths, -lengths * np.where(caution > 0.5, 1 - skill, skill) - 60 * (caution <= 0.5)


def simulate_race(effort, skill):
    """Each step costs 1, plus the effort. Arriving costs about 100, and idling 1,000."""
    lengths = np.minimum(50 / (0.01 + effort * skill), TIME_LIMIT).round()
    return lengths, -lengths * (1 + effort**2)


def count_escapes(simulate, algorithm, min_return):
    task = TrappedTask(simulate)
    results = [bs.evolve(task, algorithm, seed=seed, generations=30) for seed in range(30)]
    for result in results:
        assert result.fitness == task.evaluate(result.policy.network)[0]  # the true return
    return sum(result.fitness > min_return for result in results)


@pytest.mark.parametrize(("simulate", "min_return"), [(simulate_runner, 2000), (simulate_motor, -30)])
def test_blueprint_escapes_trap(simulate, min_return):
    assert count_escapes(simulate, "cma+survival", min_return) >= count_escapes(simulate, "cma", min_return) + 6


def test_blueprint_withdraws_when_ending_is_goal():
    assert count_escapes(simulate_race, "cma+survival", -102) == 30


def test_blueprint_ranks_failures_last():
    def simulate(speed, skill):
        lengths, returns = simulate_runner(speed, skill)
        return np.where(skill < 0.3, 1, lengths), np.where(skill < 0.3, -np.inf, returns)

    run = bs.Run(bs.make_plan(TrappedTask(simulate), "sane+survival", generations=1), seed=0)
    list(run)
    (regulator,) = run.regulators
    regulator.baseline, regulator.level_count = 3.0, 20
    values = regulator.reshape(run.last_trial, run.last_trial.fitness)
    has_failed = np.isinf(run.last_trial.scores.fitness)
    assert values[has_failed].max() < values[~has_failed].min()


@pytest.mark.parametrize("algorithm", ["cma", "sane", "neat"])
def test_blueprint_withdraws_after_escape(algorithm):
    history = bs.evolve(TrappedTask(simulate_runner), f"{algorithm}+survival", seed=1, generations=60).history
    baselines = [row["baseline"] for row in history]
    assert max(baselines) == pytest.approx(1, abs=0.5)
    assert baselines[-1] == 0


@pytest.mark.parametrize("task", ["CartPole-v1", "Acrobot-v1", "InvertedDoublePendulum-v5", "single-pole"])
def test_blueprint_changes_nothing_when_length_is_task(task):
    with_blueprint, without = (bs.evolve(task, name, seed=0, generations=12) for name in ("cma+survival", "cma"))
    assert [row.pop("baseline") for row in with_blueprint.history] == [0] * len(without.history)
    assert with_blueprint.history == without.history


def test_blueprint_resumes_exactly(tmp_path):
    task = TrappedTask(simulate_runner)
    bs.evolve(task, "cma+survival", seed=1, generations=4, out=tmp_path)
    resumed = bs.resume(tmp_path, task=task, generations=40)
    assert resumed.history[3]["baseline"] > 0
    assert resumed.history == bs.evolve(task, "cma+survival", seed=1, generations=40).history
