"""Saving and resuming a plan's limits, start policy and environment settings."""

import json
from pathlib import Path

import pytest

import bluesane as bs

pytestmark = pytest.mark.usefixtures("in_scratch")


def summarize_result(result):
    return result.summary() | {"seconds": 0}, result.history


@pytest.mark.parametrize("steps", [1000, 50_000])
def test_resume_treats_step_limit_as_total(steps):
    first = bs.evolve("thesis", "sane", seed=1, max_total_steps=steps, out="run")
    assert (steps == 1000) == (bs.load_run("run").history == [])
    assert summarize_result(bs.resume("run")) == summarize_result(first)
    expected = bs.evolve("thesis", "sane", seed=1, max_total_steps=90_000)
    assert summarize_result(bs.resume("run", max_total_steps=90_000)) == summarize_result(expected)
    with pytest.raises(bs.BluesaneError, match=r"already had .* steps"):
        bs.resume("run", max_total_steps=steps)
    assert bs.resume("run", generations=30).generations == 30  # the limit that stopped the run is removed


def test_study_saves_start_policy():
    start = bs.evolve("thesis", "esp", seed=1, generations=9).policy
    plan = bs.make_plan("thesis", "sane", start=start, generations=1)
    first = bs.compare("thesis", {"a": plan}, runs=1, out="study")
    assert bs.repeat_study("study").runs[0]["steps"] == first.runs[0]["steps"]
    with pytest.raises(bs.BluesaneError, match="another start"):
        bs.compare("thesis", {"a": plan.replace(start=None)}, runs=1, out="study", resume=True)


def test_study_accepts_step_and_time_limits(cli):
    Path("study.toml").write_text('task = "double-pole-no-velocity"\nruns = 2\nmax_total_steps = 9000\nmax_seconds=9')
    for options, limit in [([], 9000), (["--max-total-steps", 500], 500)]:
        runs = json.loads(cli("compare", "--config", "study.toml", "--jobs", 1, "--json", *options)[1])["runs"]
        assert all(run["algorithm"] == "blue-cma" and limit / 2 < run["steps"] < limit * 2 for run in runs)


@pytest.mark.parametrize("settings", [{"goal": 400.0}, {"episodes": 2}, {"env.sutton_barto_reward": True}])
def test_resume_restores_explicit_environment_settings(settings):
    pytest.importorskip("gymnasium")
    options = {"settings": settings | {"test_episodes": 10}, "seed": 1, "stop_when_solved": False}
    bs.evolve("gym:CartPole-v1", "blue-cma", generations=2, out="run", **options)
    expected = bs.evolve("gym:CartPole-v1", "blue-cma", generations=4, **options)
    assert summarize_result(bs.resume("run", generations=4)) == summarize_result(expected)


def test_resume_accepts_noisy_task_unless_changed():
    def make_task(offset):
        return bs.FunctionTask(lambda net, seed: net([1.0])[0] + seed % 7 / 7 + offset, 1, 1, noisy=True)

    bs.evolve(make_task(0), "blue-cma", seed=1, generations=5, out="run")
    assert bs.resume("run", task=make_task(0), generations=6).generations == 6
    with pytest.raises(bs.BluesaneError, match="the task has changed"):
        bs.resume("run", task=make_task(2))
