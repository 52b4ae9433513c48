import os
import traceback
from pathlib import Path

import numpy as np
import pytest

import bluesane as bs
from bluesane.registry.presets import ALGORITHMS


def score_target_distance(network):
    return -abs(network([0.5, -0.2])[0] - 0.3)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_solves_function_and_counts_calls(algorithm):
    calls = []
    task = bs.FunctionTask(lambda network: calls.append(1) or score_target_distance(network), 2, 1, goal=-0.002)
    result = bs.evolve(task, algorithm, seed=1, max_evaluations=20_000)
    assert result.solved
    assert result.evaluations + result.test_evaluations == len(calls)
    assert result.fitness == score_target_distance(result.policy)


def test_batch_function_gives_same_history():
    def score_batch(networks):
        return [score_target_distance(networks.network(index)) for index in range(len(networks))]

    single_task = bs.FunctionTask(score_target_distance, 2, 1)
    batch_task = bs.FunctionTask(score_batch, 2, 1, batch=True)
    assert bs.evolve(single_task, seed=0, generations=3).history == bs.evolve(batch_task, seed=0, generations=3).history


def test_recurrent_state_persists_within_one_call(random_networks):
    networks = random_networks(3, 4, 1, recurrent=True)
    task = bs.FunctionTask(lambda network: network([1]) - network([1]), 1, 1, episodes=2)
    weights = networks.input_weights
    outputs = networks.output_weights
    first = np.tanh(weights)
    second = np.tanh(weights + networks.recurrent_weights @ first)
    expected = np.tanh((first * outputs).sum(axis=(1, 2))) - np.tanh((second * outputs).sum(axis=(1, 2)))
    np.testing.assert_allclose(task.evaluate(networks), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("value", "cause"), [(None, "return a value"), (np.nan, "NaN"), ([1, 2], "shape"), ("1", "'1'")]
)
def test_invalid_fitness_is_rejected(value, cause):
    with pytest.raises(bs.BluesaneError, match=cause):
        bs.evolve(bs.FunctionTask(lambda network: value, 1, 1), seed=0)


@pytest.mark.parametrize("changes", [{"fitness": 3}, {"n_inputs": 0}, {"jobs": 0}, {"goal": "high"}, {"job": 2}])
def test_invalid_settings_are_rejected(changes):
    with pytest.raises(bs.BluesaneError, match=next(iter(changes))):
        bs.FunctionTask(**{"fitness": score_target_distance, "n_inputs": 2, "n_outputs": 1} | changes)


def test_exception_keeps_traceback_and_partial_result():
    scores = []

    def score_until_failure(network):
        if len(scores) == 450:
            raise KeyError("mine")
        scores.append(score_target_distance(network))
        return scores[-1]

    with pytest.raises(KeyError, match="mine") as caught:
        bs.evolve(bs.FunctionTask(score_until_failure, 2, 1), "sane", seed=0)
    assert traceback.extract_tb(caught.tb)[-1].name == "score_until_failure"
    assert caught.value.result.fitness == max(scores[:400]) == score_target_distance(caught.value.result.policy)


def score_with_noise(network, seed):
    return score_target_distance(network) + np.random.default_rng([seed, int(1e9 * abs(network([1, 1])[0]))]).normal()


@pytest.mark.parametrize("goal", [None, 1.0, 100.0])
def test_overestimated_score_is_not_reported(goal):
    task = bs.FunctionTask(score_with_noise, 2, 1, goal, noisy=True)
    result = bs.evolve(task, bs.SANE(neurons=20, teams=20), seed=0, generations=40)
    assert result.history.column("best").max() > 2
    assert not result.solved
    assert -0.8 < result.fitness - score_target_distance(result.policy) < 0.35
    assert 0 < result.test_evaluations < 2 * result.evaluations


def test_solving_requires_complete_test_on_held_out_seeds():
    seeds = []
    task = bs.FunctionTask(lambda network, seed: seeds.append(seed) or 1.0, 1, 1, goal=1, noisy=True, episodes=2)
    result = bs.evolve(task, "sane", seed=0)
    assert (result.solved, result.evaluations, result.test_evaluations) == (True, 400, 153)  # 3 calibrate
    assert (len(set(seeds[3:403])), len(set(seeds))) == (2, 155)


def test_workers_keep_results_and_report_failures():
    shift = 0.1
    task = bs.FunctionTask(lambda network, seed: seed % 7 / 70 - abs(network([1])[0] - shift), 1, 1, noisy=True)
    histories = [bs.evolve(task.replace(jobs=jobs), seed=0, generations=2).history for jobs in (1, 7, 2)]
    assert histories[0] == histories[1] == histories[2]
    with pytest.raises(ZeroDivisionError) as caught:
        bs.evolve(bs.FunctionTask(lambda network: 1 / 0, 1, 1, jobs=2, standardise=False), seed=0)
    assert "in <lambda>" in str(caught.value.__cause__)
    with pytest.raises(bs.BluesaneError, match="worker process died"):
        bs.evolve(bs.FunctionTask(lambda network: os._exit(1), 1, 1, jobs=2, standardise=False), seed=0)


def test_validation_task_is_probed_once_per_generation():
    probes = []
    validation = bs.FunctionTask(lambda network: probes.append(1) or 0.0, 2, 1)
    blueprints = [bs.SizeBlueprint(new_situation=validation)]
    result = bs.evolve(
        bs.FunctionTask(score_target_distance, 2, 1), "sane", blueprints=blueprints, seed=0, generations=4
    )
    assert (len(probes), result.evaluations) == (4, 804)


@pytest.mark.parametrize("batch", [False, True])
def test_function_and_policy_use_user_units(batch, rng):
    raw = np.c_[rng.uniform(40, 250, 30), rng.uniform(1950, 2020, 30)]
    prices = 3 * raw[:, 0] - 2 * (raw[:, 1] - 1950) + 300

    def fit(network):
        return -np.mean((network(raw)[:, 0] - prices) ** 2)

    def fit_batch(networks):
        return [fit(networks[index].network()) for index in range(len(networks))]

    units = {
        "input_scale": 1 / raw.std(0),
        "input_offset": -raw.mean(0) / raw.std(0),
        "output_low": 0,
        "output_high": 1500,
    }
    result = bs.evolve(
        bs.FunctionTask(fit_batch if batch else fit, 2, 1, batch=batch, **units), seed=0, max_evaluations=2000
    )
    assert -0.03 * prices.var() < result.fitness == fit(result.policy)


@pytest.mark.parametrize(
    ("units", "cause"),
    [
        ({"input_scale": [1, 2, 3]}, "input_scale must be one number, or 2"),
        ({"input_scale": [1, np.inf]}, "finite"),
        ({"output_low": 0}, "both"),
        ({"output_low": 2, "output_high": 1}, "must not exceed"),
    ],
)
def test_invalid_units_are_rejected(units, cause):
    with pytest.raises(bs.BluesaneError, match=cause):
        bs.FunctionTask(score_target_distance, 2, 1, **units)


@pytest.mark.parametrize("algorithm", ["sane", "blue-cma"])
def test_champion_is_selected_on_validation(algorithm):
    """Training pulls the output from 0 up to 0.9, and so past 0.5, where validation is best."""
    validation_scores = []

    def score_validation(network):
        validation_scores.append(-abs(network([1.0])[0] - 0.5))
        return validation_scores[-1]

    task = bs.FunctionTask(
        lambda network: network([0.1])[0] - 0.1 * abs(network([1.0])[0] - 0.9), 1, 1, validation=score_validation
    )
    result = bs.evolve(task, algorithm, blueprints=[], seed=0, generations=30)
    assert result.fitness == max(validation_scores) == score_validation(result.policy) > validation_scores[29]
    assert task.new_situation().fitness is score_validation


def test_reused_workers_follow_working_directory_and_environment(tmp_path, monkeypatch, random_networks):
    task = bs.FunctionTask(lambda _: float(Path("value").read_text()) + float(os.environ["TEST_VALUE"]), 1, 1, jobs=2)
    for directory, in_file, in_environment in [("a", 1, 10), ("b", 2, 10), ("b", 2, 20)]:
        (tmp_path / directory).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / directory)
        Path("value").write_text(str(in_file))
        monkeypatch.setenv("TEST_VALUE", str(in_environment))
        assert task.evaluate(random_networks(4, 1, 1)).tolist() == [in_file + in_environment] * 4
