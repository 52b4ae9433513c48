"""The arguments, errors and settings of Python simulators, on the vector path and on the scalar path."""

import ctypes
import json
import math
import random
from functools import partial

import numpy as np
import pytest
from scipy import stats

import bluesane as bs
from bluesane.blueprints.difficulty import interpolate_tasks
from bluesane.parallel import episode_batching, run_scheduler
from bluesane.tasks.compiled.native import RESET, STEP

numba = pytest.importorskip("numba")

TABLE = np.array([1.0, 2.0])


def step_with_everything(state, action, observation, reward, parameters, rng):
    state[0] += parameters.M * (action[0] - 1) + rng.normal(0, parameters.m) + rng.integers(-2, 3)
    noise = rng.uniform(-1, 1, size=2) * rng.normal(TABLE)
    if state[0] > 0:
        state[1] = np.tanh(noise)[0] + noise[1] + rng.random() + rng.integers(5, size=2)[1]
    observation[0], observation[1] = state[0], state[1]
    reward[0] = math.exp(-abs(state[0])) + state[1]
    return 1


def step_with_everything_in_loop(state, action, observation, reward, parameters, rng):
    for _ in range(int(parameters.count)):
        step_with_everything(state, action, observation, reward, parameters, rng)
    return 1


def run_c_functions(task, policy, seed):
    reset = ctypes.CFUNCTYPE(ctypes.c_int, *RESET.arguments)(task.reset_address)
    step = ctypes.CFUNCTYPE(ctypes.c_int, *STEP.arguments)(task.step_address)
    state, observation, reward = ((ctypes.c_double * size)() for size in (task.state_size + 1, task.n_inputs, 1))
    assert reset(state, observation, seed) == 1
    total = 0
    for _ in range(task.max_steps):
        outputs = (ctypes.c_double * task.n_outputs)(*np.eye(task.n_outputs)[policy(list(observation))])
        observation[:] = [0] * task.n_inputs
        assert step(state, outputs, observation, reward) == 1
        total += reward[0]
    return total


def test_rng_parameters_and_discrete_actions_agree_on_every_path(make_task, random_networks):
    settings = {"parameters": {"m": 0.1, "M": 0.5, "count": 1}, "discrete": True, "n_outputs": 3}
    vector, scalar = (make_task(step, **settings) for step in (step_with_everything, step_with_everything_in_loop))
    networks = random_networks(20, 3, 4, 3)
    expected = vector.run_episodes(networks, [5, 6], 1).returns
    assert vector.scalar_reason is None
    assert "for _ in range(int(parameters.count))" in scalar.scalar_reason
    np.testing.assert_array_equal(scalar.run_episodes(networks, [5, 6], 1).returns, expected)
    for task in (vector, scalar):
        assert run_c_functions(task, task.policy(networks[7]), 6) == expected[7, 1]


def test_rng_has_expected_distributions(make_task, random_networks):
    def step(state, action, observation, reward, rng, parameters):
        normal = rng.normal(1, 2, size=2)
        draws = normal[0], (normal[0] - normal[1]) / 8**0.5, rng.uniform(2, 5), rng.integers(-1, 3)
        reward[0] = draws[int(parameters.index)]
        return 2

    task = make_task(step, lambda state, observation, seed: 1, parameters={"index": 0})
    normal, difference, uniform, integers = (
        task.replace(parameters={"index": index})
        .run_episodes(random_networks(1, 1, 4, 2), list(range(20_000)), 1)
        .returns[0]
        for index in range(4)
    )
    values, counts = np.unique_counts(integers)
    assert task.noisy
    assert stats.kstest(normal, stats.norm(1, 2).cdf).pvalue > 0.001
    assert stats.kstest(difference, stats.norm().cdf).pvalue > 0.001
    assert stats.kstest(uniform, stats.uniform(2, 3).cdf).pvalue > 0.001
    assert values.tolist() == [-1, 0, 1, 2]
    assert stats.chisquare(counts).pvalue > 0.001
    assert abs(np.corrcoef(uniform[1:], uniform[:-1])[0, 1]) < 0.03


def write_late(state, action, observation, reward):
    state[0] += 1
    observation[int(state[0])] = 0
    return 1


def write_late_in_while_loop(state, action, observation, reward):
    state[0] += 1
    index = 0
    while index < state[0]:
        index += 1
    observation[index] = 0
    return 1


def read_beyond_table(state, action, observation, reward):
    reward[0] = TABLE[2]
    return 1


def raise_late(state, action, observation, reward):
    state[0] += 1
    if state[0] > 3:
        raise ValueError("too far")
    return 1


def add_mismatched_shapes(state, action, observation, reward):
    state += action
    return 1


def store_array_in_element(state, action, observation, reward):
    reward[0] = action
    return 1


def draw_from_numpy(state, action, observation, reward):
    reward[0] = np.random.normal()  # noqa: NPY002
    return 1


def draw_from_python(state, action, observation, reward):
    reward[0] = random.random()
    return 1


def call_unsupported_function(state, action, observation, reward):
    reward[0] = len(json.dumps(state[0]))
    return 1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (write_late, r"out of bounds for observation, whose length is 4, at .*: observation\[int"),
        (write_late_in_while_loop, r"out of bounds for observation, at .*: observation\[index\] = 0"),
        (read_beyond_table, "index 2 is out of bounds for TABLE"),
        (raise_late, r"ValueError: too far, at test_python_simulators.py, line \d+: raise"),
        (add_mismatched_shapes, r"shapes .*: state \+= action"),
        (store_array_in_element, "one element of reward"),
        (draw_from_numpy, "step uses numpy.random.*named rng"),
        (draw_from_python, "step uses random.*named rng"),
        (call_unsupported_function, r"step cannot be compiled: .*line \d+: reward\[0\] = len\(json"),
        (lambda state, action, observation, reward: None, "neither 1 nor 2"),
        (lambda state, action, observation, reward: 3, "neither 1 nor 2"),
        (lambda state, action, observation, reward: missing, "'missing' is not defined"),  # noqa: F821
        (lambda state, action, observation, reward, rng: rng.normall(), "did you mean 'normal'"),
        (lambda state, action, observation, reward, parameters: parameters["mass"], r"write parameters\.mass"),
        (lambda state, action, observation, reward, noise: 1, "optionally rng and parameters, got .*noise"),
    ],
)
def test_task_reports_short_error_when_step_is_faulty(make_task, random_networks, step, message):
    with pytest.raises(bs.BluesaneError, match=message) as caught:
        make_task(step).evaluate(random_networks(10, 1, 4, 2))
    assert len(str(caught.value)) < 400


def test_reset_may_use_numpy_random_when_it_seeds_it(make_task, random_networks):
    def reset(state, observation, seed):
        np.random.seed(seed)  # noqa: NPY002
        state[0] = np.random.random()  # noqa: NPY002
        return 1

    def step(state, action, observation, reward):
        reward[0] = state[0]
        return 2

    returns = make_task(step, reset).run_episodes(random_networks(1, 1, 4, 2), [3, 4], 1).returns
    assert returns.tolist() == [[np.random.RandomState(seed).random() for seed in (3, 4)]]


def test_njit_step_is_vectorized(make_task):
    assert make_task(numba.njit(step_with_load), parameters={"load": 1}).scalar_reason is None


def test_step_may_be_written_for_pointers(make_task, random_networks):
    @numba.njit(bs.CompiledTask.STEP_SIGNATURE)
    def step(state, action, observation, reward):
        reward[0] = numba.carray(state, 4).size
        return 2

    assert make_task(step).evaluate(random_networks(1, 1, 4, 2)).tolist() == [4]


def test_cfunc_keeps_its_options_when_pickled():
    cloudpickle = pytest.importorskip("cloudpickle")

    @numba.cfunc(bs.CompiledTask.STEP_SIGNATURE, error_model="numpy")
    def step(state, action, observation, reward):
        reward[0] = min(1 / state[0], 7.0)
        return 2

    task = bs.CompiledTask(lambda state, observation, seed: 1, step, state_size=1, n_inputs=1, n_outputs=1)
    assert bs.evolve(cloudpickle.loads(cloudpickle.dumps(task)), seed=0, generations=1).fitness == 7


PLANT = """
import bluesane as bs

def reset(state, observation, seed):
    return 1

def step(state, action, observation, reward, parameters):
    reward[0] = parameters.m + 10 * parameters.M
    return 2

task = bs.CompiledTask(reset, step, state_size=1, n_inputs=1, n_outputs=1, parameters={"m": 1, "M": 2})
"""


def test_command_line_sets_varies_and_saves_parameters(cli, in_scratch, tmp_path):
    (tmp_path / "plant.py").write_text(PLANT)
    listing = cli("list", "plant.py")[1]
    assert "step: vectorised" in listing
    assert "parameters.M=2.0" in listing
    assert cli("run", "plant.py", "--generations", 1, "--set", "parameters.M=3", "--out", "run")[0] == 0
    assert json.loads((tmp_path / "run" / "result.json").read_text())["fitness"] == 31
    assert bs.resume("run", generations=2).fitness == 31
    assert "147" in cli("evaluate", "run", "--set", "parameters.m=117")[1]
    assert "did you mean" in cli("run", "plant.py", "--set", "parameters.mm=3")[2]
    study = bs.compare("plant.py", "cma", runs=1, generations=1, jobs=1, vary={"parameters.m": [2, 3]})
    assert [run["fitness"] for run in study.runs] == [22, 23]


def step_with_load(state, action, observation, reward, parameters):
    reward[0] = parameters.load
    return 2


def test_difficulty_blueprint_interpolates_parameters_without_compiling(make_task, monkeypatch):
    task = make_task(step_with_load, parameters={"load": 3, "unused": 0}, goal=1, noisy=False)
    easy = make_task(step_with_load, parameters={"load": 1, "unused": 0}, goal=1, noisy=False)
    monkeypatch.setattr("bluesane.tasks.compiled.python_function.PythonFunction._find_program", None)
    blueprint = bs.DifficultyBlueprint(easy=easy, step=0.25)
    result = bs.evolve(task, "cma", blueprints=[blueprint], seed=0, generations=4, stop_when_solved=False)
    assert [row["best"] for row in result.history] == [1, 1.5, 2, 2.5]


def test_parameters_are_interpolated_when_easy_task_has_no_noise(make_task):
    def reset(state, observation, seed, rng, parameters):
        state[0] = rng.normal(0, parameters.load) + 1
        return 1

    task = make_task(step_with_load, reset, parameters={"load": 2})
    easy = task.replace(parameters={"load": 0})
    halfway = interpolate_tasks(easy, task, 0.5)
    assert not easy.noisy
    assert halfway.noisy
    assert halfway.parameters == {"load": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"parameters": {"load": "heavy"}}, "parameters.load must be a number"),
        ({"parameters": {"load": 1, "a b": 1}}, "must be an identifier"),
        ({"parameters": {"loads": 1}}, "did you mean 'loads'"),
        ({"parameters": {"load": 1}, "discrete": True, "action_low": 0}, "do not apply"),
    ],
)
def test_task_rejects_invalid_settings(make_task, settings, message):
    with pytest.raises(bs.BluesaneError, match=message):
        make_task(step_with_load, **settings)


def step_unstable(state, action, observation, reward, rng):
    state[0] += 0.05 * state[0] + 0.2 * action[0] + 0.01 * rng.normal()
    observation[0] = state[0]
    reward[0] = 1 - abs(state[0])
    return 2 if abs(state[0]) > 2 else 1


def test_study_shares_lanes_without_changing_results(make_task, monkeypatch):
    task = make_task(step_unstable, max_steps=300)
    client_counts = []
    advance = episode_batching.LanePool.advance

    def count_clients_and_advance(pool, max_idle_work):
        client_counts.append(len(pool.clients))
        advance(pool, max_idle_work)

    monkeypatch.setattr(episode_batching.LanePool, "advance", count_clients_and_advance)
    monkeypatch.setattr("bluesane.parallel.run_scheduler.MAX_SETUP_SECONDS", math.inf)
    study = bs.compare(task, "cma", runs=4, generations=3, jobs=1, threads=1)
    for run in study.runs:
        expected = bs.evolve(task, "cma", seed=run["seed"], generations=3)
        assert (run["fitness"], run["steps"]) == (expected.fitness, expected.steps)
    assert max(client_counts) > 1


def step_failing(state, action, observation, reward):
    state[0] += 1
    observation[0] = 1.0
    return 7 if state[0] == 20 and action[0] > 0 else 1


def test_simulator_failure_in_shared_lanes_stops_only_its_own_job(make_task, monkeypatch):
    monkeypatch.setattr(run_scheduler, "MAX_SETUP_SECONDS", math.inf)
    monkeypatch.setattr(episode_batching, "SUSPENSION_WORK", 0)
    task = make_task(step_failing, max_steps=50)

    def run_job(sign):
        networks = bs.Networks(direct_weights=np.full((1, task.n_inputs, task.n_outputs), sign))
        yield
        step_counts.append(task.run_episodes(networks, [0], 1).steps)

    step_counts = []
    results = iter(run_scheduler.RunScheduler((partial(run_job, sign) for sign in (-1, 1, -1)), lambda *_: "done"))
    assert next(results) == "done"
    assert step_counts == [50]
    with pytest.raises(bs.BluesaneError, match="neither 1 nor 2"):
        next(results)


def test_unknown_setting_suggests_parameter():
    def reset(state, observation, seed):
        return 1

    def step(state, action, observation, reward, parameters):
        reward[0] = parameters.mass
        return 1

    task = bs.CompiledTask(reset, step, state_size=1, n_inputs=1, n_outputs=1, parameters={"mass": 0.5})
    with pytest.raises(bs.BluesaneError, match=r"did you mean 'parameters\.mass'"):
        bs.make_plan(task, settings={"task.mass": 0.1})
    for key in ("time_step", "task.time-step", "n_inputs"):
        with pytest.raises(bs.BluesaneError, match="is not a setting; change it in the call that makes the Compiled"):
            bs.make_plan(task, settings={key: 2})
