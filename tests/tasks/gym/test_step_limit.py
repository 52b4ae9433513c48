"""Without a time limit, a probe runs only when needed, and within the run's deadline."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from environments import Dock, make_dock

import bluesane as bs
from bluesane._util.deadline import current_deadline
from bluesane.errors import BudgetExhaustedError
from bluesane.settings.fields import copy_with
from bluesane.tasks.scores import pop_partial_scores


class StillDock(Dock):
    """Repeats one observation, so its episodes seem endless after 1,000 steps."""

    length = 1200

    def observe(self):
        return np.zeros(1)


@pytest.fixture(autouse=True)
def short_probe(monkeypatch):
    monkeypatch.setattr("bluesane.tasks.gym.step_limit.PROBE_STEPS", 3000)
    monkeypatch.setattr("bluesane.tasks.gym.task.PROBE_ACTION_COUNT", 1)


def use_steps_as_clock(monkeypatch, env):
    for module in ("step_limit", "rollout"):
        monkeypatch.setattr(f"bluesane.tasks.gym.{module}.time", SimpleNamespace(perf_counter=lambda: env.steps_taken))


def test_probe_never_runs_when_episodes_end():
    env = Dock()
    result = bs.evolve(bs.GymTask(env, test_episodes=2), seed=0, generations=2)
    assert env.steps_taken == result.steps + result.test_steps


def test_scores_are_equal_before_and_after_probe(random_networks):
    task = bs.GymTask(StillDock(), episodes=1)
    networks = random_networks(2, 2, 1, recurrent=True)
    first = task.measure(networks, 0, 1)
    assert first.steps == 2400
    np.testing.assert_equal(tuple(first), tuple(task.measure(networks, 0, 1)))


@pytest.mark.parametrize("copy_task", [copy_with, lambda task: pickle.loads(pickle.dumps(task))])
def test_copy_of_task_reuses_probe(random_networks, copy_task):
    task = bs.GymTask(StillDock(), episodes=1)
    assert task.step_limit == 10_000
    task = copy_task(task)
    steps_before = task.env.steps_taken
    task.evaluate(random_networks(1, 2, 1))
    assert task.env.steps_taken - steps_before == 1200


def test_probe_takes_quarter_of_remaining_time(monkeypatch, random_networks):
    env = make_dock(length=10**9, observe=StillDock.observe)()
    task = bs.GymTask(env, episodes=1)
    use_steps_as_clock(monkeypatch, env)
    with current_deadline.set(5000):
        scores = task.measure(random_networks(3, 2, 1), 0, 1)
    assert scores.cut == 3
    assert env.steps_taken - scores.steps == pytest.approx((5000 - 1000) / 4, abs=1)


def test_timed_out_probe_is_repeated_without_deadline(monkeypatch, random_networks):
    task = bs.GymTask(StillDock(), episodes=1)
    networks = random_networks(1, 2, 1)
    use_steps_as_clock(monkeypatch, task.env)
    with current_deadline.set(2000):
        assert task.measure(networks, 0, 1).cut == 1
    assert task.measure(networks, 0, 1).steps == 1200


def test_batch_stops_between_networks_when_deadline_passes(monkeypatch, random_networks):
    task = bs.GymTask(Dock(), episodes=1)
    networks = random_networks(9, 2, 1)
    use_steps_as_clock(monkeypatch, task.env)
    with current_deadline.set(30), pytest.raises(BudgetExhaustedError) as raised:
        task.measure(networks, 0, 1)
    np.testing.assert_array_equal(pop_partial_scores(raised.value).fitness, task.evaluate(networks[:3]))
