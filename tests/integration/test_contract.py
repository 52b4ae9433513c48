"""Tests of the contract that every algorithm meets, with and without a blueprint."""

import copy
import dataclasses
import math
import pickle
import random
import threading
from typing import NamedTuple

import numpy as np
import pytest

import bluesane as bs
from bluesane.javasane import JavaSANE
from bluesane.registry.presets import ALGORITHMS, make_preset_components

INPUTS = np.random.default_rng(0).uniform(-1, 1, (8, 3))
TARGETS = INPUTS[:, 0] * INPUTS[:, 1]
SMALL_SETTINGS = {
    "neurons": 12,
    "teams": 8,
    "offspring": 12,
    "subpopulation": 4,
    "trials": 1,
    "hidden": 2,
    "max_hidden": 6,
}
SMALL_SETTINGS |= {
    "pop_size": 12,
    "num_trials": 8,
    "top_nets": 8,
    "top_nets_breed": 2,
    "num_breed": 3,
    "networks": 8,
    "species": 2,
}
# What `javasane` cannot promise, since it is JavaSANE to the bit. tests/javasane/test_task.py has what it does instead.
SUMMED_CREDIT = "JavaSANE sums a neuron's raw fitness, and ranks an unused neuron as 0"
NO_RECURRENCE = "JavaSANE's networks have no recurrent weights"


class Case(NamedTuple):
    algorithm: bs.Algorithm
    blueprints: tuple[bs.Blueprint, ...]

    def run(self, task, seed=1, threads=1, **limits):
        plan = bs.make_plan(task, self.algorithm, blueprints=self.blueprints, stop_when_solved=False, **limits)
        return bs.Run(plan, seed, threads)

    def evolve(self, task, seed=1, threads=1, **limits):
        return finish_run(self.run(task, seed, threads, **limits))

    def replace_settings(self, **settings):
        """Return a copy in which each component has the `settings` that it declares."""
        algorithm, *blueprints = (
            apply_settings(component, settings) for component in (self.algorithm, *self.blueprints)
        )
        return Case(algorithm, tuple(blueprints))


def skip_if_javasane(algorithm, reason):
    if isinstance(algorithm, JavaSANE):
        pytest.skip(reason)


def apply_settings(component, settings):
    if isinstance(component, JavaSANE) and "num_breed" in settings:  # to the others, `elite` is a fraction
        settings = settings | {"elite": settings["num_breed"]}
    field_names = {field.name for field in dataclasses.fields(component)}
    return component.replace(**{key: settings[key] for key in settings.keys() & field_names})


def make_cases():
    cases = {}
    for name in ALGORITHMS:
        algorithm, preset_blueprints = make_preset_components(name)
        for blueprints in ((), preset_blueprints, (bs.SizeBlueprint(),)):
            label = "+".join(type(component).__name__ for component in (algorithm, *blueprints))
            cases.setdefault(label, Case(algorithm, blueprints))
    return cases


CASES = make_cases()
BARE_ALGORITHMS = {label: case.algorithm for label, case in CASES.items() if not case.blueprints}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(params=BARE_ALGORITHMS)
def algorithm(request):
    return BARE_ALGORITHMS[request.param]


def finish_run(run):
    for _ in run:
        pass
    return run.result()


def describe_result(result):
    return result.summary() | {"seconds": 0, "history": list(result.history), "policy": result.policy.to_data()}


def compute_integer_fitness(network):
    """Return a negative integer, to which a constant can be added without rounding."""
    return -1 - round(1000 * float(np.sum((network(INPUTS)[:, 0] - TARGETS) ** 2)))


def make_function_task(compute_fitness=compute_integer_fitness, **settings):
    return bs.FunctionTask(compute_fitness, 3, 1, **settings)


def make_short_cart_pole(name="double-pole-no-velocity"):
    return bs.get_task(name).replace(max_steps=300)


def collect_arrays(state):
    if isinstance(state, dict | list):
        return [
            array for item in (state.values() if isinstance(state, dict) else state) for array in collect_arrays(item)
        ]
    assert isinstance(state, np.ndarray | int | float | str | None), f"{type(state)} is not plain data"
    return [state] if isinstance(state, np.ndarray) else []


# Results


@pytest.mark.parametrize("task", [make_function_task(), make_short_cart_pole()], ids=["function", "recurrent pole"])
def test_result_has_reported_fitness_and_is_immutable(case, task):
    run = case.run(task, generations=12)
    snapshots = []
    for _ in run:
        snapshots.append((run.result(), describe_result(run.result())))
    for result, snapshot in snapshots:
        assert task.evaluate(result.policy.network).tolist() == [result.fitness]
        assert result.hidden == result.policy.network.hidden
        assert describe_result(result) == snapshot
    assert np.diff(run.history.column("fitness")).min() >= 0


def test_noise_is_not_reported_as_fitness(case):
    noise_rng = np.random.default_rng(0)
    task = make_function_task(lambda network: noise_rng.normal(), noisy=True, goal=1.0)
    result = case.evolve(task, generations=20)
    assert result.history.column("best").max() > 1.5
    assert result.fitness < 1
    assert not result.solved
    assert result.test_evaluations > 0


def test_survivors_are_reevaluated(case):
    """The first generation's fitness is inverted and inflated, so cached scores would block all progress."""
    calls = []

    def compute_fitness(networks):
        calls.append(len(networks))
        true_fitness = networks.input_weights[..., 0].clip(-1, 1).mean(axis=1)
        return 1000 - true_fitness if len(calls) == 1 else true_fitness

    history = case.evolve(make_function_task(compute_fitness, batch=True), generations=60).history
    assert history.column("best")[1:].max() <= 1
    assert history.column("mean")[-20:].max() > 0.4


@pytest.mark.parametrize("budget", [1234, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("noisy", [False, True])
def test_evaluations_match_calls_and_respect_budget(case, budget, noisy):
    calls = []

    def compute_fitness(network):
        calls.append(None)
        return float(network([0.1, 0.2, 0.3])[0])

    task = make_function_task(compute_fitness, noisy=noisy, episodes=1 + noisy)
    result = case.replace_settings(new_situation=make_function_task(compute_fitness)).evolve(
        task, max_evaluations=budget
    )
    assert result.evaluations + result.test_evaluations == len(calls)
    assert result.test_evaluations >= 100 if noisy else 0 < result.test_evaluations <= 11  # one calibrates
    assert budget / 2 < result.evaluations == result.history[-1]["evaluations"] <= budget


def test_negative_fitness_works_and_offset_has_no_effect(case):
    skip_if_javasane(case.algorithm, SUMMED_CREDIT)
    unshifted, shifted = (
        case.evolve(
            make_function_task(lambda network, shift=shift: compute_integer_fitness(network) + shift), generations=15
        )
        for shift in (0, 2**20)
    )
    first, last = unshifted.history[0], unshifted.history[-1]
    if last["hidden"] > first["hidden"] + 2:  # each random neuron sets the mean back
        assert first["best"] <= unshifted.fitness < 0
    else:
        assert first["mean"] < last["mean"] < 0
    assert unshifted.policy.to_data() == shifted.policy.to_data()
    assert (unshifted.history.column("best") + 2**20).tolist() == shifted.history.column("best").tolist()
    assert unshifted.history.column("hidden").tolist() == shifted.history.column("hidden").tolist()


@pytest.mark.parametrize(("value", "cause"), [(math.nan, "NaN"), (None, "None"), (math.inf, "finite")])
def test_invalid_fitness_is_rejected(case, value, cause):
    with pytest.raises(bs.BluesaneError, match=cause):
        case.evolve(make_function_task(lambda network: value), generations=2)


@pytest.mark.parametrize("scalar_type", [np.float32, np.int64, np.array])
def test_numpy_scalars_are_accepted_as_fitness(case, scalar_type):
    plain, wrapped = (
        case.replace_settings(**SMALL_SETTINGS).evolve(make_function_task(compute_fitness), generations=3)
        for compute_fitness in (compute_integer_fitness, lambda network: scalar_type(compute_integer_fitness(network)))
    )
    assert describe_result(plain) == describe_result(wrapped)


@dataclasses.dataclass(frozen=True)
class UnboundedTask(bs.Task):
    """A task whose fitness is constant, or grows with the weights without bound."""

    slope: float
    n_inputs, n_outputs = 2, 1

    def measure(self, networks, seed, threads):
        return bs.Scores(self.slope * networks.rows.sum(axis=(1, 2)))


# Flat fitness causes no stress that the size blueprint would respond to.
@pytest.mark.parametrize(
    ("label", "slope"), [(label, 1.0) for label in CASES] + [(label, 0.0) for label in CASES if "+Size" not in label]
)
@pytest.mark.parametrize("generations", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_steps_size_and_memory_stay_bounded(label, slope, generations):
    run = CASES[label].replace_settings(**SMALL_SETTINGS).run(UnboundedTask(slope), generations=generations)
    history = finish_run(run).history
    for name in history[0]:
        assert np.isfinite(history.column(name)).all(), name
    if "step_size" in history[0]:
        assert history.column("step_size").min() > 0
    assert history.column("hidden").max() <= 20
    assert sum(array.nbytes for array in collect_arrays(run.population.state())) < 1_000_000


# Seeds and side effects


def test_seed_zero_is_valid_and_generated_seed_is_reported(case):
    task = make_short_cart_pole("random-start-pole").replace(test_starts=5, test_steps=300)
    zero, again, one, chosen = (describe_result(case.evolve(task, seed, generations=3)) for seed in (0, 0, 1, None))
    assert zero == again
    assert zero["seed"] == 0
    assert zero["history"] != one["history"]
    assert chosen == describe_result(case.evolve(task, chosen["seed"], generations=3))


def test_run_has_no_side_effects(case, capfd, tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    global_state = pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    bs.evolve(make_short_cart_pole(), case.algorithm, blueprints=case.blueprints, generations=5)
    assert pickle.dumps((random.getstate(), np.random.get_state())) == global_state  # noqa: NPY002
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    assert not recwarn


@pytest.mark.parametrize("name", ALGORITHMS)
def test_misspelled_name_or_setting_gets_suggestion(name):
    with pytest.raises(bs.BluesaneError, match=f"did you mean '{name}'"):
        bs.evolve("single-pole", name + name[-1])
    with pytest.raises(bs.BluesaneError, match="did you mean 'hidden'"):
        bs.evolve("single-pole", name, settings={"hiden": 3})
    with pytest.raises(bs.BluesaneError, match="did you mean 'activation'"):
        type(make_preset_components(name)[0])(activaton="tanh")


@pytest.mark.parametrize(
    "name", [pytest.param("double-pole-no-velocity", marks=pytest.mark.slow), "random-start-pole", "thesis"]
)
def test_state_round_trip_keeps_result(case, name):
    task = make_short_cart_pole(name).replace(max_steps=100)
    expected = describe_result(case.evolve(task, generations=20))
    observed_run = case.run(task, generations=20)
    states = [observed_run.state() for _ in observed_run]
    assert describe_result(observed_run.result()) == expected
    assert collect_arrays(states[9])
    resumed = case.run(task, generations=20)
    resumed.restore(states[9])
    assert describe_result(finish_run(resumed)) == expected


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copied_run_and_result_match_original(case, clone):
    run = case.run(make_short_cart_pole(), generations=8)
    next(iter(run))
    run_copy = clone(run)
    assert describe_result(finish_run(run_copy)) == describe_result(clone(finish_run(run)))


def test_interrupt_keeps_best_network(case):
    scores = []

    def compute_fitness(networks):
        # Smaller batches are reevaluations, or a blueprint's probes.
        is_generation = len(networks) >= (len(scores[0]) if scores else 3)
        if len(scores) == 2 and is_generation:
            raise KeyboardInterrupt
        totals = networks.rows.sum(axis=(1, 2))
        scores.extend([totals] * is_generation)
        return totals

    result = bs.evolve(
        make_function_task(compute_fitness, batch=True), case.algorithm, blueprints=case.blueprints, seed=1
    )
    assert (result.interrupted, result.generations) == (True, 2)
    assert np.concatenate(scores).max() <= result.fitness == pytest.approx(result.policy.network.rows.sum())


@pytest.mark.parametrize(
    "label",
    [pytest.param(label, marks=[pytest.mark.slow] * (label not in ("SANE", "NEAT"))) for label in BARE_ALGORITHMS],
)
def test_result_is_independent_of_worker_count(label):
    case = CASES[label].replace_settings(**SMALL_SETTINGS)
    task = make_function_task(lambda network, seed: seed % 7 / 70 + network([1, 2, 3])[0], noisy=True, test_episodes=8)
    one, two = (describe_result(case.evolve(task.replace(jobs=jobs), generations=2)) for jobs in (1, 2))
    assert one == two


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=label, marks=() if label in ("SANE", "CMA") else pytest.mark.slow)
        for label, case in CASES.items()
    ],
)
def test_result_is_independent_of_thread_count(case, monkeypatch):
    """The task has enough episodes that even CMA's small generation is distributed over threads."""
    size = case.algorithm.start(4, 1).size
    task = bs.get_task("random-start-pole").replace(episodes=20_000 // size, test_steps=1000)
    started = []
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (started.append(thread), start(thread)))
    outcomes = []
    for threads in (1, 2, 7):
        started.clear()
        outcomes.append(describe_result(case.evolve(task, threads=threads, generations=4)))
        assert len(started) >= 4 if threads > 1 else not started
    assert outcomes[0] == outcomes[1] == outcomes[2]


# Recurrence and resizing


def test_networks_are_recurrent_when_velocities_are_hidden(case):
    skip_if_javasane(case.algorithm, NO_RECURRENCE)
    for name, recurrent in [("single-pole", False), ("single-pole-no-velocity", True)]:
        result = case.evolve(make_short_cart_pole(name), generations=2)
        assert result.policy.network.form.recurrent == recurrent


def test_recurrent_policy_balances_pole_outside_run(case):
    skip_if_javasane(case.algorithm, NO_RECURRENCE)
    task = make_short_cart_pole("single-pole-no-velocity")
    result = bs.evolve(task, case.algorithm, blueprints=case.blueprints, seed=1, max_evaluations=50_000, threads=1)
    assert result.solved
    state = task.start_states()[0]
    for _ in range(task.max_steps - 1):
        force = result.policy(task.observe(state))[0]
        state, failed = task.step(state, force)
        assert not failed


@pytest.mark.parametrize("name", ALGORITHMS)
def test_hidden_sets_initial_size(name):
    assert bs.evolve("double-pole", name, settings={"hidden": 7}, seed=1, generations=1).history[0]["hidden"] == 7


@pytest.mark.parametrize("recurrent", [False, True])
def test_resize_gives_networks_of_requested_size(algorithm, recurrent, rng):
    if recurrent:
        skip_if_javasane(algorithm, NO_RECURRENCE)
    population = algorithm.replace(recurrent=recurrent).start(3, 2, seed=0)
    for hidden in [1, 9, *rng.integers(1, 9, 25)]:
        population.resize(hidden)
        size = population.size
        networks = population.ask()
        assert (len(networks), networks.hidden) == (size, hidden)
        assert networks.rows.shape[2] == 3 + population.form.bias + (recurrent + population.form.cascade) * hidden + 2
        population.tell(rng.random(size))
    for hidden in (population.min_hidden - 1, 10**9):
        with pytest.raises(bs.BluesaneError, match="hidden must be"):
            population.resize(hidden)


@pytest.mark.parametrize("recurrent", [False, True])
def test_silent_neuron_has_zero_outgoing_weights(algorithm, recurrent):
    if recurrent:
        skip_if_javasane(algorithm, NO_RECURRENCE)
    population = apply_settings(algorithm, {"hidden": 3, "recurrent": recurrent, "samples": 10}).start(3, 2, seed=0)
    population.add_neuron(silent=True)
    networks = population.ask()
    assert networks.hidden == population.hidden == 4
    # CMA-ES samples around a silent mean, in opposite pairs.
    outputs = networks.output_weights[:, 3]
    if not isinstance(algorithm, bs.SANE):  # whose teams are reassigned, so that no network persists
        assert outputs.mean(axis=0) == pytest.approx(0, abs=1e-9)
    if recurrent:
        assert networks.recurrent_weights[:, :3, 3].mean(axis=0) == pytest.approx(0, abs=1e-9)


def test_growth_beyond_memory_limit_is_rejected_without_effect(algorithm, monkeypatch):
    monkeypatch.setattr("bluesane._util.limits.MAX_ARRAY", 200_000)
    large = {"recurrent": not isinstance(algorithm, JavaSANE), "neurons": 1000, "offspring": 1000, "num_trials": 1000}
    population = apply_settings(algorithm, large).start(3, 1, seed=0)
    with pytest.raises(bs.BluesaneError, match="in memory"):
        population.resize(1000)
    assert population.hidden == max(algorithm.hidden, 1)
    with pytest.raises(bs.BluesaneError, match="in memory"):
        [population.add_neuron(silent=False) for _ in range(500)]
    assert population.ask().hidden == population.hidden > max(algorithm.hidden, 1)


def test_ask_and_tell_reject_invalid_calls(algorithm):
    population = algorithm.start(3, 1, seed=0)
    with pytest.raises(bs.BluesaneError, match=r"ask\(\) before"):
        population.tell([0.0])
    networks = population.ask()
    assert population.ask() is networks
    with pytest.raises(bs.BluesaneError, match=r"tell\(\) before"):
        population.resize(4)
    with pytest.raises(bs.BluesaneError, match="one fitness for each"):
        population.tell(np.zeros(len(networks) + 1))
