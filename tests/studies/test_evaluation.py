import json

import numpy as np
import pytest
from environments import Dock, gym, make_dock, run_plain_episode
from scipy import stats

import bluesane as bs
from bluesane.tasks.episodic import make_episode_seeds


def run_episode(task, policy, state, steps):
    policy.reset()
    for step in range(1, steps + 1):
        state, fallen = task.step(state, policy(task.observe(state)))
        if fallen:
            return step, False
    return steps, True


@pytest.mark.parametrize(
    "changed",
    [
        Dock,
        make_dock(observation_space=gym.spaces.Box(-9, 70, (1,), np.float64)),
        make_dock(action_space=gym.spaces.Box(-3, 5, (1,), np.float64)),
    ],
    ids=["same", "other observation bounds", "other action bounds"],
)
def test_returns_match_plain_loop(changed):
    policy = bs.evolve(Dock, seed=0, generations=5).policy
    score = bs.evaluate(policy, changed, episodes=300, seed=4)
    expected = [run_plain_episode(changed(), policy, seed) for seed in make_episode_seeds(4, 300)]
    np.testing.assert_allclose(score.returns, expected, rtol=1e-9)
    assert (score.mean, score.episodes, score.standard_starts) == (pytest.approx(np.mean(expected)), 300, None)
    assert (score.low, score.high) == pytest.approx(stats.ttest_1samp(expected, 0).confidence_interval())


@pytest.mark.parametrize("changes", [{}, {"half_lengths": (0.5, 0.15)}, {"max_force": 2.0}, {"max_force": 50.0}])
def test_cart_pole_reports_standard_starts(changes):
    policy = bs.evolve(bs.CartPole(max_steps=60), "sane", seed=0).policy
    task = bs.CartPole(max_steps=200, **changes)
    score = bs.evaluate(policy, task)
    assert (score.mean, score.low, score.episodes) == (
        run_episode(task, policy, task.start_states()[0], 200)[0],
        score.high,
        1,
    )
    assert score.standard_starts == sum(run_episode(task, policy, start, 1000)[1] for start in task.standard_starts())


def test_function_task_receives_scaled_policy():
    policy = bs.Policy(
        bs.Networks([[[0.5]]], [[[1.0]]]), input_scale=0.1, input_offset=-2, output_scale=40, output_offset=7
    )
    score = bs.evaluate(policy, bs.FunctionTask(lambda network: network([30.0])[0], 1, 1), episodes=3)
    assert score.returns == pytest.approx([policy([30.0])[0]] * 3)


def test_command_matches_run_summary(cli, tmp_path):
    _, summary, _ = cli("run", "double-pole", "--seed", 1, "--out", tmp_path)
    score = json.loads(cli("evaluate", tmp_path, "--json")[1])
    assert 0 < score["standard_starts"] < 625
    assert f"{score['standard_starts']} of 625 are balanced" in summary
    assert "100,000" in cli("evaluate", tmp_path / "policy.json")[1]
    assert json.loads(cli("evaluate", tmp_path, "--task", "thesis", "--json")[1])["mean"] < 100
    assert json.loads(cli("evaluate", tmp_path, "--set", "max_steps=7", "--json")[1])["mean"] == 7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--task", "single-pole"], "4 inputs"), (["--episodes", 0], "at least 1"), (["--seed", -1], "at least 0")],
)
def test_command_rejects_invalid_arguments(cli, tmp_path, arguments, cause):
    bs.evolve("thesis", generations=1, out=tmp_path)
    status, _, errors = cli("evaluate", tmp_path, *arguments)
    assert (status, cause in errors) == (2, True)
