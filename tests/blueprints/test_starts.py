from types import SimpleNamespace

import numpy as np
import pytest

import bluesane as bs
from bluesane.blueprints.starts import WIDTHS, StartRegulator
from bluesane.registry.presets import ALGORITHMS

SETTINGS = {"random_starts": True, "max_steps": 100, "stop_when_solved": False}


def make_regulator():
    task = bs.CartPole(random_starts=True)
    calls = []
    return StartRegulator(task, SimpleNamespace(persevere=lambda: calls.append(1))), calls


def record_widths(regulator, best_scores, task=None):
    widths = []
    for best in best_scores:
        regulator.task(task or regulator.target)
        regulator.respond(SimpleNamespace(best=best))
        widths.append(regulator.record()["start_width"])
    return widths


def test_width_stays_zero_until_default_start_is_held():
    assert record_widths(make_regulator()[0], [999] * 20 + [1000] * 2) == [0] * 21 + [1 / 16]


def test_width_grows_to_one_when_starts_are_held():
    assert record_widths(make_regulator()[0], [1000] * 20) == [0, *np.repeat(WIDTHS[1:], 3), 1]


def test_width_stays_constant_when_half_of_starts_are_held():
    assert set(record_widths(make_regulator()[0], [1000] + [500] * 50)[1:]) == {1 / 16}


def test_width_returns_to_zero_when_few_starts_are_held():
    regulator, _ = make_regulator()
    record_widths(regulator, [1000] * 20)
    widths = record_widths(regulator, [50] * 80)
    assert list(dict.fromkeys(widths)) == list(reversed(WIDTHS))


def test_width_stays_zero_when_task_is_easier():
    regulator, _ = make_regulator()
    record_widths(regulator, [1000] * 20)
    assert record_widths(regulator, [1000] * 5, regulator.target.easier(0.5)) == [0] * 5


def test_task_is_unchanged_when_easier_task_has_no_random_starts():
    easy = bs.CartPole()
    assert make_regulator()[0].task(easy) is easy


def test_restart_is_postponed_for_limited_generations():
    regulator, calls = make_regulator()
    record_widths(regulator, [1000] + [500] * 400)
    assert len(calls) == 299


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_run_starts_at_default_start_with_each_algorithm(algorithm):
    result = bs.evolve("single-pole", algorithm, settings=SETTINGS | {"max_steps": 10}, generations=3, seed=0)
    assert result.history[0]["start_width"] == 0


@pytest.mark.parametrize("name", ["single-pole", "double-pole-damping", "random-start-pole"])
def test_run_widens_box(name):
    settings = SETTINGS | {"max_steps": 20}
    assert bs.evolve(name, "cma", settings=settings, generations=60, seed=0).history[-1]["start_width"] > 0.1


@pytest.mark.parametrize("algorithm", ["blue-cma", "esp"])
def test_resumed_run_equals_uninterrupted_run(algorithm, tmp_path):
    expected = bs.evolve("single-pole", algorithm, settings=SETTINGS, generations=16, seed=0)
    first = bs.evolve("single-pole", algorithm, settings=SETTINGS, generations=8, seed=0, out=tmp_path / "run")
    actual = bs.resume(tmp_path / "run", generations=16)
    assert 0 < first.history[-1]["start_width"] < actual.history[-1]["start_width"]
    assert actual.history == expected.history
    assert actual.fitness == expected.fitness
    assert np.array_equal(actual.policy.network.vectors, expected.policy.network.vectors)
