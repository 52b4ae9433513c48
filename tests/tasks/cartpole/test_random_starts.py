import numpy as np
import pytest

import bluesane as bs
from bluesane.cli.main import main
from bluesane.storage.plan_serialization import serialize_plan
from bluesane.studies.comparability import describe_plan_difference, describe_task_mismatch
from bluesane.tasks.base import get_validation_task
from bluesane.tasks.cartpole.presets import CART_POLES

RANGES = np.array([2.16, 1.35, 0.06283152, 0.15009752])
SETTINGS = {"random_starts": True, "max_steps": 200}


@pytest.fixture
def started_states(monkeypatch):
    """Record the start of each episode that the kernel runs."""
    states = []
    roll_out = bs.CartPole._run_from_starts

    def record_starts(self, networks, starts, *arguments):
        states.extend(starts.tolist() * len(networks))
        return roll_out(self, networks, starts, *arguments)

    monkeypatch.setattr(bs.CartPole, "_run_from_starts", record_starts)
    return states


@pytest.fixture(scope="module")
def solution():
    return bs.evolve("double-pole", "blue-cma", settings={"random_starts": True}, max_evaluations=20_000, seed=1)


def count_steps(task, policy, state, max_steps):
    policy.reset()
    for step in range(1, max_steps + 1):
        state, has_failed = task.step(state, policy(task.observe(state)))
        if has_failed:
            return step
    return max_steps


def test_solution_holds_standard_starts_and_solves_published_task(solution):
    task = bs.get_task("double-pole")
    assert solution.solved
    assert task.standard_starts_held(solution.policy.network) > 500
    assert task.evaluate(solution.policy.network).item() == 100_000


def test_fitness_equals_mean_steps_of_plain_loop(solution):
    task = bs.get_task("double-pole").replace(**SETTINGS, angle_limit=0.2)
    fitness = []
    for seed in range(3):
        steps = [count_steps(task, solution.policy, state, 200) for state in task.start_states(seed)]
        fitness.append(task.evaluate(solution.policy.network, seed=seed).item())
        assert fitness[-1] == pytest.approx(np.mean(steps))
    assert min(fitness) < 200


@pytest.mark.parametrize("seed", range(5))
def test_start_states_cover_each_eighth_of_each_range(seed):
    starts = bs.CartPole(random_starts=True).start_states(seed)
    strata = np.floor((starts[:, :4] / RANGES + 1) * 4)
    assert np.sort(strata, axis=0).T.tolist() == [list(range(8))] * 4
    assert not starts[:, 4:].any()


def test_first_start_state_equals_start_of_seeded_episode(solution, started_states):
    task = bs.CartPole(**SETTINGS)
    for each in (task, get_validation_task(task)):
        each.run_episodes(solution.policy.network, [12], 1)
        assert started_states[-1] == each.start_states(12)[0].tolist()


def test_start_states_lie_within_limits_when_limits_are_narrow():
    task = bs.CartPole(random_starts=True, track_limit=0.3, angle_limit=0.05)
    extremes = np.abs(task.start_states(0)).max(axis=0)
    assert 0.2 < extremes[0] < 0.3
    assert 0.01 < extremes[2] < 0.05


def test_start_states_equal_default_start_when_width_is_zero():
    task = bs.CartPole(start=(0.1, 0, 0.02, 0, 0.01, 0), random_starts=True).copy_with_start_width(0)
    assert task.start_states(3).tolist() == [[0.1, 0, 0.02, 0, 0.01, 0]]


@pytest.mark.parametrize("name", CART_POLES)
def test_run_counts_each_episode_and_avoids_standard_starts(name, started_states):
    result = bs.evolve(name, "blue-cma", settings=SETTINGS, max_evaluations=1500, seed=0)
    assert result.evaluations <= 1500
    assert len(started_states) == result.evaluations + result.test_evaluations
    grid = {tuple(state) for state in bs.get_task(name).standard_starts().tolist() if any(state)}
    assert grid.isdisjoint(map(tuple, started_states))


def test_champion_is_independent_of_test_evaluations(monkeypatch):
    def evolve_policy():
        return bs.evolve("single-pole-no-velocity", "cma", settings=SETTINGS, generations=30, seed=0)

    expected = evolve_policy()
    monkeypatch.setattr(bs.CartPole, "run_episodes", lambda _, networks, seeds, threads: make_zero_scores(len(seeds)))
    actual = evolve_policy()
    assert actual.fitness == 0 < expected.fitness
    assert actual.evaluations == expected.evaluations
    assert np.array_equal(actual.policy.network.vectors, expected.policy.network.vectors)


def make_zero_scores(episode_count):
    return bs.Scores(np.zeros(1), returns=np.zeros((1, episode_count)))


def test_run_is_unsolved_when_default_start_fails():
    settings = SETTINGS | {"start_angle": 0.6, "goal_fraction": 0}
    assert not bs.evolve("double-pole", "cma", settings=settings, generations=2, seed=0).solved
    assert bs.evolve("single-pole", "cma", settings=settings | {"start_angle": 0.01}, generations=50, seed=0).solved


def test_run_stays_within_step_limit(solution):
    settings = {"random_starts": True, "stop_when_solved": False}
    result = bs.evolve("double-pole", "cma", settings=settings, start=solution.policy, max_total_steps=700_000, seed=0)
    assert 300_000 < result.steps + result.test_steps <= 700_000


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("double-pole", {"goal_fraction": 0.5}, "goal_fraction=0.5 requires random_starts=true"),
        ("double-pole", {"random_starts": True, "goal_fraction": 2}, "goal_fraction must be"),
        ("random-start-pole", {"random_starts": True, "goal_fraction": 0.5}, "set test_share"),
    ],
)
def test_goal_fraction_is_rejected_when_invalid(name, settings, message):
    with pytest.raises(bs.BluesaneError, match=message):
        bs.get_task(name).replace(**settings)


@pytest.mark.parametrize("name", CART_POLES)
def test_replace_restores_published_task_when_setting_is_cleared(name):
    expected = bs.get_task(name)
    actual = expected.replace(random_starts=True).replace(random_starts=False)
    assert actual.__getstate__() == expected.__getstate__()


@pytest.mark.parametrize(
    ("arguments", "held_count", "has_hint"),
    [
        (["single-pole"], 399, True),
        (["single-pole"], 400, False),
        (["single-pole", "--set", "random_starts=true"], 27, False),
        (["double-pole-no-velocity", "--set", "generations=1"], 27, False),
        (["random-start-pole"], 27, False),
    ],
)
def test_summary_names_setting_when_solution_holds_few_starts(arguments, held_count, has_hint, monkeypatch, capsys):
    monkeypatch.setattr(bs.CartPole, "standard_starts_held", lambda *_: held_count)
    assert main(["run", *arguments, "-a", "cma", "--seed", "0"]) == 0
    assert ("--set random_starts=true" in capsys.readouterr().out) == has_hint


def test_recorded_episode_ends_after_episode_steps(solution):
    task = bs.CartPole(random_starts=True)
    lengths = [len(bs.record_episode(solution.policy, task, seed=seed).rewards) for seed in range(3)]
    assert lengths == task.run_episodes(solution.policy.network, [0, 1, 2], 1).get_returns()[0].tolist()
    assert max(lengths) == 1000


def test_environment_return_equals_episode_fitness(solution):
    gymnasium = pytest.importorskip("gymnasium")
    env = gymnasium.make("bluesane.envs:bluesane/DoublePole-v0", random_starts=True)
    observation, _ = env.reset(seed=0)
    expected = env.unwrapped.task.survival(solution.policy.network, [observation], 1000).item()
    assert observation[0] != 0
    total, is_done = 0, False
    while not is_done:
        observation, reward, terminated, truncated, _ = env.step(solution.policy(observation))
        total += reward
        is_done = terminated or truncated
    assert total == expected


@pytest.mark.parametrize("random_starts", [False, True])
def test_saved_plan_without_setting_equals_published_task(random_starts):
    old, new = (
        {"plan": serialize_plan(bs.make_plan(bs.CartPole(random_starts=value))), "task_code": 0}
        for value in (False, random_starts)
    )
    for name in ("random_starts", "goal_fraction"):
        del old["plan"]["task"]["settings"][name]
    assert describe_task_mismatch(old, new) == ("random_starts" if random_starts else None)
    assert (describe_plan_difference(old["plan"], new["plan"]) is not None) == random_starts
