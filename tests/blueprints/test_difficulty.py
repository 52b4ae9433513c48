import math
from dataclasses import dataclass, field

import numpy as np
import pytest

import bluesane as bs
from bluesane.blueprints.difficulty import interpolate_tasks
from bluesane.registry.components import TASKS


@dataclass(frozen=True)
class ThresholdTask(bs.Task):
    """Every network scores 1 if `level` is at most `max_level`, and 0 otherwise."""

    level: float
    max_level: float = 0.5
    goal: float | None = 1.0
    calls: list = field(default_factory=list)
    n_inputs = n_outputs = 1

    def measure(self, networks, seed, threads):
        self.calls.append(len(networks))
        return bs.Scores(np.full(len(networks), float(self.level <= self.max_level)))


def run_curriculum(target, generations, **settings):
    blueprint = bs.DifficultyBlueprint(**{"easy": target.replace(level=0), "step": 0.2, "patience": 2} | settings)
    result = bs.evolve(target, bs.CMA(), blueprints=[blueprint], seed=0, generations=generations)
    return result, result.history.column("difficulty").tolist()


def test_difficulty_rises_on_success_and_backs_off_on_stagnation():
    _, levels = run_curriculum(ThresholdTask(1, max_level=0.52), 8)
    assert levels == pytest.approx([0, 0.2, 0.4, 0.6, 0.6, 0.5, 0.65, 0.65])


def test_only_target_task_solves_and_all_evaluations_count():
    target = ThresholdTask(1)
    result, _ = run_curriculum(target, 50)
    assert max(result.history.column("best")) == 1
    assert (result.solved, result.fitness) == (False, 0)
    assert result.evaluations + result.test_evaluations == sum(target.calls)


def test_restart_waits_longer_after_minimum_step_fails():
    _, levels = run_curriculum(ThresholdTask(1, max_level=0), 30)
    restart_index = levels.index(0, 1)
    assert levels[restart_index - 1] == pytest.approx(0.2 / 16)
    assert levels[restart_index : restart_index + 5] == [0, 0.2, 0.2, 0.2, 0.1]


def test_target_task_is_tried_when_easiest_fails():
    assert run_curriculum(ThresholdTask(1, max_level=-1), 6)[1] == [0, 0, 1, 1, 1, 0]


def test_population_is_kept_when_easiest_fails():
    easy = bs.FunctionTask(lambda network: -abs(network([1.0])[0] - 0.9), 1, 1, goal=1)
    target = bs.FunctionTask(lambda network: network([1.0])[0], 1, 1, goal=2)
    plan = bs.make_plan(target, bs.CMA(patience=999), blueprints=[bs.DifficultyBlueprint(easy=easy)], generations=99)
    assert next(row for row in bs.Run(plan, 0) if row["difficulty"] == 1)["mean"] > 0.8


def test_real_first_starts_at_target_task():
    assert run_curriculum(ThresholdTask(1), 4, real_first=True)[1] == [1, 1, 0, 0.2]


def test_plateau_raises_difficulty_when_goal_is_none():
    assert run_curriculum(ThresholdTask(1, goal=None), 12, step=0.5)[1] == [0, 0, 0.5, 0.5] + [1] * 8


def test_easy_accepts_function():
    _, levels = run_curriculum(ThresholdTask(1), 5, easy=lambda difficulty: ThresholdTask(difficulty / 2))
    assert levels == [0, 0.2, 0.4, 0.6, 0.8]


def test_blueprint_is_inactive_without_easier_form():
    task = bs.FunctionTask(lambda network: -abs(network([1.0])[0] - 0.3), 1, 1)
    plain, blue = (
        bs.evolve(task, bs.CMA(), blueprints=blueprints, seed=0, generations=100)
        for blueprints in ([], [bs.DifficultyBlueprint()])
    )
    assert (plain.evaluations, plain.fitness) == (blue.evaluations, blue.fitness)


def test_interpolate_tasks_interpolates_each_setting():
    easy = bs.CartPole(half_lengths=(0.5, 0.1), max_steps=100, track_limit=math.inf)
    target = bs.CartPole(half_lengths=(0.5, 0.3), pole_masses=(0.1, 0.06), max_steps=204, track_limit=math.inf)
    assert interpolate_tasks(easy, target, 0.5) == target.replace(half_lengths=(0.5, 0.2), max_steps=152)


def test_difficulty_is_binary_when_tasks_cannot_be_interpolated():
    easy = bs.FunctionTask(lambda network: 1, 1, 1, goal=1)
    target = bs.FunctionTask(lambda network: 0, 1, 1, goal=1)
    result = bs.evolve(target, bs.CMA(), blueprints=[bs.DifficultyBlueprint(easy=easy)], seed=0, generations=3)
    assert result.history.column("difficulty").tolist() == [0, 1, 1]
    assert result.history.column("best").tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("easy", "message"),
    [
        (3, "easy must be a Task or a function"),
        (lambda difficulty: None, "must give a task"),
        (lambda difficulty: bs.get_task("single-pole"), "easier task has 4 inputs"),
        (bs.CartPole(velocities=False), "easier task has 3 inputs"),
    ],
)
def test_start_rejects_invalid_easy_task(easy, message):
    with pytest.raises(bs.BluesaneError, match=message):
        bs.Run(bs.make_plan("double-pole", "sane", blueprints=[bs.DifficultyBlueprint(easy=easy)]))


@pytest.mark.parametrize("name", TASKS)
def test_cart_pole_easier_forms_end_at_target(name):
    task = bs.get_task(name)
    assert task.easier(1) is task
    assert task.easier(0).half_lengths == (0.5, 0.05)[: len(task.half_lengths)]
    assert task.easier(0.9999).half_lengths == pytest.approx(task.half_lengths)
    assert (task.easier(0.5).n_inputs, task.easier(0.5).goal) == (task.n_inputs, 1000)


def test_easier_form_keeps_pole_length_order():
    assert bs.CartPole(half_lengths=(0.1, 0.2)).easier(0).half_lengths == (0.05, 0.5)


def test_run_resumes_exactly_at_intermediate_difficulty():
    plan = bs.make_plan("thesis", "blue-cma", settings={"step": 0.5, "difficulty.patience": 5}, generations=200)
    uninterrupted = bs.Run(plan, 1, 1)
    resumed = bs.Run(plan, 1, 1)
    list(uninterrupted)
    while not resumed.finished:
        next(iter(resumed))
        state = resumed.state()
        resumed = bs.Run(plan, 1, 1)
        resumed.restore(state)
    levels = uninterrupted.history.column("difficulty")
    assert ((np.diff(levels) < 0) & (levels[1:] > 0)).any()
    assert resumed.history == uninterrupted.history


SIMILAR_POLES = bs.CartPole(
    half_lengths=(0.5, 0.4), pole_masses=(0.1, 0.08), velocities=False, start_angle=math.radians(1)
)


@pytest.mark.parametrize(
    ("task", "algorithm", "budget"),
    [("thesis", "blue-cma", 30_000), (SIMILAR_POLES, "blue-cma", 30_000), ("thesis", "esp", 500_000)],
)
def test_blueprint_solves_tasks_where_direct_search_fails(task, algorithm, budget):
    def solve(*blueprints, budget):
        return bs.evolve(task, algorithm, blueprints=blueprints, seed=0, max_evaluations=budget, threads=1)

    result = solve(bs.DifficultyBlueprint(), budget=budget)
    assert (result.solved, result.fitness) == (True, 100_000)
    assert solve(budget=result.evaluations).fitness < 1000


@pytest.mark.parametrize(
    ("name", "changes", "eases"),
    [("Pendulum-v1", {"gravity": 9.9}, False), ("MountainCar-v0", {"max_steps": 30}, True)],
)
def test_goalless_task_is_eased_only_when_fitness_is_constant(name, changes, eases):
    task = bs.get_task(name).replace(**changes)
    blueprints = [bs.DifficultyBlueprint(patience=8)]
    history = bs.evolve(task, bs.SANE(), blueprints=blueprints, seed=1, generations=60).history
    assert (task.goal, bool(history.column("difficulty").min() < 1)) == (None, eases)


def test_interpolate_tasks_keeps_settings_of_easy_task():
    heavy = bs.CartPole(pole_masses=(0.5, 0.01))
    assert interpolate_tasks(heavy, bs.CartPole(), 0.0) is heavy
    pytest.importorskip("gymnasium")
    easy = bs.GymTask("Pendulum-v1", options={"g": 0.0}, max_steps=50)
    target = bs.GymTask("Pendulum-v1")
    run = bs.Run(bs.make_plan(target, "blue-cma", settings={"difficulty.easy": easy}), seed=1)
    assert run.search.training_task.options == {"g": 0.0}
    assert interpolate_tasks(easy, target.replace(options={"g": 10.0}), 0.5).options == {"g": 5.0}


def test_history_records_difficulty_when_respond_is_skipped():
    easy, target = (bs.FunctionTask(lambda network, score=score: score, 1, 1, goal=-1) for score in (-1, -math.inf))
    result = bs.evolve(target, "cma", blueprints=[bs.DifficultyBlueprint(easy=easy)], seed=0, generations=3)
    assert result.history.column("difficulty").tolist() == [0, 1, 1]
