"""A rollout's results do not depend on the other rollouts in its worker's lanes, or on the earlier ones."""

import numpy as np
import pytest

import bluesane as bs
from bluesane import _backend
from bluesane._backend import core

# Gruau's fitness, and a return with its moments, show a change in the last bit of any state.
CART = bs.DampedCartPole(gravity=9.8, velocities=True)
ACROBOT = bs.get_task("Acrobot-v1").replace(goal_height=-1.0)


def define_simulator(task, form):
    return task._define_simulator(form, True, True) if task is CART else task._define_simulator(form)


def sample_starts(task, rng):
    states = rng.uniform(-0.1, 0.1, (rng.integers(1, 4), 6 if task is CART else 4))
    return states if task is CART else task._dynamics.prepare_starts(states)


def get_results(rollout):
    return rollout.scores.tobytes(), rollout.steps, None if rollout.moments is None else rollout.moments.tobytes()


@pytest.mark.parametrize("task", [CART, ACROBOT], ids=["cart", "acrobot"])
@pytest.mark.parametrize("max_hidden", [12, 110])  # recurrent networks of the larger sizes get few lanes or none
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "logistic", "bias": True, "recurrent": True},
        {"direct": True},
        {"cascade": True, "direct": True},
        {"cascade": True, "recurrent": True},
    ],
)
def test_shared_worker_matches_separate_workers(rng, task, max_hidden, options):
    form = bs.Form(task.n_inputs, task.n_outputs, **options)
    simulator = define_simulator(task, form)
    shared = core.Worker(simulator.create())
    expected = {}
    finished = []
    for _ in range(25):
        hidden = int(rng.integers(not form.direct, max_hidden))
        vectors = rng.normal(0, 0.4, (rng.choice([0, 1, 1, 3, 14]), form.dimension(hidden)))
        batch = bs.Networks.from_vectors(form, hidden, vectors).batch
        arguments = batch, sample_starts(task, rng), rng.choice([1, 30, 150]), task is not CART
        separate = core.Worker(simulator.create())
        separate.submit(core.Rollout(*arguments))
        rollout = core.Rollout(*arguments)
        expected[rollout] = get_results(*separate.run_until_finished())
        shared.submit(rollout)
        finished += shared.run_while_full(rng.choice([0, 20_000]))
        if rng.random() < 0.3:
            finished += shared.run_until_finished(max_steps=rng.choice([7, 1000]))
    while not shared.is_idle:
        finished += shared.run_until_finished()
    assert {rollout: get_results(rollout) for rollout in finished} == expected
    assert shared.steps == sum(rollout.steps for rollout in finished)


def test_episode_keeps_recurrent_state_between_calls(random_networks):
    networks = random_networks(1, 5, CART.n_inputs, recurrent=True, scale=0.2)
    worker = core.Worker(define_simulator(CART, networks.form).create())
    rollouts = [core.Rollout(networks.batch, CART.start_states(), steps) for steps in (400, 50, 50, 400)]
    worker.submit(rollouts[0])
    worker.run_while_full()
    for rollout in rollouts[1:]:
        worker.submit(rollout)
        worker.run_until_finished()
    worker.run_until_finished()
    assert rollouts[0].steps == 400
    assert get_results(rollouts[0]) == get_results(rollouts[3])


def test_worker_stops_at_step_and_idle_work_limits(random_networks):
    networks = random_networks(1, 5, CART.n_inputs, scale=0.1)
    worker = core.Worker(define_simulator(CART, networks.form).create())
    worker.submit(core.Rollout(networks.batch, CART.start_states(), 400))
    assert not worker.run_while_full()
    assert worker.min_age == 0
    assert not worker.run_until_finished(max_steps=30)
    assert worker.min_age == 30
    worker.submit(second := core.Rollout(networks.batch, CART.start_states(), 20))
    assert not worker.run_while_full(5000)
    assert 0 < worker.min_age < 20
    assert worker.run_while_full(10**9) == [second]
    assert worker.min_age == 50


def test_worker_rejects_incompatible_rollouts(random_networks):
    networks = random_networks(1, 3, CART.n_inputs)
    starts = CART.start_states()
    worker = core.Worker(define_simulator(CART, networks.form).create())
    worker.submit(core.Rollout(networks.batch, starts, 10))
    with pytest.raises(ValueError, match="no vacant lane"):
        worker.submit(core.Rollout(networks.batch, starts, 10))
    worker.run_while_full()
    for arguments, message in [
        ((random_networks(1, 3, 2).batch, starts, 10), "numbers of inputs and outputs"),
        ((networks.batch, np.zeros((1, 2)), 10), "a start must have 6 values, got 2"),
        ((networks.batch, starts, 10, True), "collects none"),
        ((random_networks(1, 3, CART.n_inputs, bias=True).batch, starts, 10), "layout"),
    ]:
        with pytest.raises(ValueError, match=message):
            worker.submit(core.Rollout(*arguments))


def test_idle_workers_are_reused_within_limits(monkeypatch, random_networks):
    monkeypatch.setattr(_backend, "_idle_workers", workers := {})
    monkeypatch.setattr(_backend, "MAX_IDLE_WORKERS", 2)
    small = random_networks(2, 3, CART.n_inputs)
    CART.evaluate(small)
    (first,) = workers.values()
    CART.replace(max_steps=7).evaluate(small)
    assert list(workers.values()) == [first]
    CART.evaluate(random_networks(1, 400, CART.n_inputs, recurrent=True))
    assert not workers
    for gravity in range(5):
        CART.replace(gravity=gravity).evaluate(small)
    assert len(workers) <= 2
