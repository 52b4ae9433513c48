"""Sharing lanes does not change the result of a run."""

import itertools
import time
from functools import partial
from types import SimpleNamespace

import pytest

import bluesane as bs
from bluesane._backend import core
from bluesane.parallel import episode_batching, run_scheduler
from bluesane.studies.run_dispatch import run_all

LONG_EPISODES = {"task.max_steps": 5000}


def get_outcome(result):
    return result.summary() | {"seconds": 0}, result.history, result.policy.network.vectors.tobytes()


def make_jobs(runs, *plans):
    return [(plan, seed) for seed in range(runs) for plan in plans]


def make_scheduler(jobs):
    return run_scheduler.RunScheduler((partial(bs.Run, *job, 1) for job in jobs), lambda run, _: run.result())


def set_timeout(monkeypatch, seconds):
    for name in ("MIN_TIMEOUT", "MAX_TIMEOUT"):
        monkeypatch.setattr(run_scheduler, name, seconds)


@pytest.fixture(autouse=True)
def batches(monkeypatch):
    """Record the clients of each shared batch, and disable the timeouts."""
    clients = []
    advance = episode_batching.LanePool.advance

    def record_clients(pool, max_idle_work):
        clients.append(set(pool.clients.values()))
        advance(pool, max_idle_work)

    monkeypatch.setattr(episode_batching.LanePool, "advance", record_clients)
    monkeypatch.setattr(run_scheduler, "MAX_SETUP_SECONDS", 1e9)
    set_timeout(monkeypatch, 1e9)
    return clients


@pytest.mark.parametrize(
    ("task", "algorithms", "settings"),
    [
        ("double-pole", ["bluesane", "hierarchical-sane", "blue-cma"], LONG_EPISODES),
        ("single-pole", ["sane", "blue-esp"], LONG_EPISODES | {"activation": "logistic", "max_total_steps": 30_000}),
        ("single-pole-no-velocity", ["blue-esp", "blue-cma"], LONG_EPISODES),
        ("single-pole", ["sane", "es-sane"], {"task.max_steps": 4000, "stop_when_solved": False, "generations": 3}),
        ("double-pole-damping", ["blue-cma"], {"test_steps": 5000, "test_passes": 0, "max_evaluations": 600}),
        ("random-start-pole", ["es-sane"], {"generations": 2, "test_steps": 500}),
        ("double-pole", ["neat"], {"generations": 6}),
        ("Pendulum-v1", ["blue-cma", "esp"], {"task.test_episodes": 4, "max_total_steps": 40_000}),
        ("Hopper-v5", ["blue-cma"], {"task.max_steps": 30, "task.test_episodes": 4, "generations": 2}),
    ],
)
def test_interleaved_runs_match_separate_runs(monkeypatch, batches, task, algorithms, settings):
    monkeypatch.setattr(episode_batching, "SUSPENSION_WORK", 5000)
    plans = [bs.make_plan(task, algorithm, settings=settings) for algorithm in algorithms]
    jobs = make_jobs(4, *plans)
    interleaved = list(run_all(jobs, plans, len(jobs), jobs=1))
    assert max(map(len, batches)) > 1
    for (plan, seed), result in zip(jobs, interleaved, strict=True):
        reference = bs.Run(plan, seed, 1)
        list(reference)
        assert get_outcome(result) == get_outcome(reference.result())


@pytest.mark.parametrize("timeout", [0, 1e9])
def test_overdue_run_waits_for_few_others(monkeypatch, timeout):
    set_timeout(monkeypatch, timeout)
    monkeypatch.setattr(run_scheduler, "MAX_OVERDUE_JOBS", 1)
    plan = bs.make_plan("double-pole", "blue-cma", settings=LONG_EPISODES)
    seeds = itertools.count()
    results = iter(make_scheduler((plan, seed) for seed in seeds))
    assert get_outcome(next(results)) == get_outcome(
        bs.evolve("double-pole", "blue-cma", settings=LONG_EPISODES, seed=0)
    )
    assert (next(seeds) == 1) == (timeout == 0)
    results.close()
    assert episode_batching.current_client.get() is None


@pytest.mark.parametrize(
    ("options", "is_streamed"), [({}, False), ({"out": "study"}, True), ({"progress": True}, True)]
)
def test_short_timeout_applies_only_if_results_are_saved_or_shown(monkeypatch, tmp_path, batches, options, is_streamed):
    monkeypatch.chdir(tmp_path)
    set_timeout(monkeypatch, 0)
    monkeypatch.setattr(run_scheduler, "MAX_OVERDUE_JOBS", 1)
    bs.compare("double-pole", ["blue-cma"], settings=LONG_EPISODES, runs=3, jobs=1, **options)
    assert (max(map(len, batches)) == 1) == is_streamed


def test_overdue_job_finishes_when_endless_later_jobs_fill_another_pool(monkeypatch, random_networks):
    ticks = itertools.count()  # the clock advances with each reading
    monkeypatch.setattr(run_scheduler, "time", SimpleNamespace(perf_counter=ticks.__next__, thread_time=float))
    set_timeout(monkeypatch, 100)
    monkeypatch.setattr(episode_batching, "SUSPENSION_WORK", 0)
    task = bs.get_task("Pendulum-v1").replace(max_steps=2)

    def run_job(networks, count):
        for _ in range(count):
            yield task.run_episodes(networks, [0], 1)

    first = partial(run_job, random_networks(1, 1, 3), 50)
    later = itertools.repeat(partial(run_job, random_networks(core.LANE_COUNT, 5, 3), 10_000))
    next(iter(run_scheduler.RunScheduler(itertools.chain([first], later), lambda *_: True)))
    assert next(ticks) < 1000


@pytest.mark.parametrize(("max_steps", "is_shared"), [(20, False), (2000, True)])
def test_run_is_suspended_only_when_vacant_lanes_cost_more(batches, max_steps, is_shared):
    plan = bs.make_plan("Pendulum-v1", "cma", settings={"max_steps": max_steps, "test_episodes": 2, "generations": 2})
    list(make_scheduler(make_jobs(3, plan)))
    assert (max(map(len, batches)) > 1) == is_shared


def test_shared_lanes_repeat_no_step(monkeypatch):
    step_counts = []

    def count_steps(pool, max_idle_work, advance=episode_batching.LanePool.advance):
        steps = pool.worker.steps
        advance(pool, max_idle_work)
        step_counts.append(pool.worker.steps - steps)

    monkeypatch.setattr(episode_batching.LanePool, "advance", count_steps)
    plan = bs.make_plan("CartPole-v1", "cma", settings={"task.max_steps": 5000, "generations": 3})
    results = list(run_all(make_jobs(4, plan), [plan], 4, jobs=1))
    assert sum(step_counts) == sum(result.steps + result.test_steps for result in results)


def test_batch_time_is_counted_once():
    plan = bs.make_plan("double-pole", "blue-cma", settings=LONG_EPISODES)
    start_time = time.perf_counter()
    seconds = [result.seconds for result in run_all(make_jobs(20, plan), [plan], 20, jobs=1)]
    assert 0 < min(seconds) < sum(seconds) <= time.perf_counter() - start_time


def test_error_follows_earlier_results():
    plan = bs.make_plan("double-pole", "blue-cma", settings=LONG_EPISODES)
    results = iter(make_scheduler(iter([(plan, 0), (plan, 1), (plan, -1), (plan, 2)])))
    assert [next(results).seed, next(results).seed] == [0, 1]
    with pytest.raises(bs.BluesaneError, match="seed"):
        next(results)


@pytest.mark.parametrize(
    "change", [{"max_seconds": 1000}, {"task": type("UserCartPole", (bs.CartPole,), {})(max_steps=5000)}]
)
def test_time_limit_or_user_code_disables_batching(batches, change):
    plan = bs.make_plan("double-pole", "blue-cma", settings=LONG_EPISODES).replace(**change)
    assert all(result.solved for result in run_all(make_jobs(3, plan), [plan], 3, jobs=1))
    assert not batches
