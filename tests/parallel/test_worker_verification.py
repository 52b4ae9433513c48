"""Workers solve the caller's problem, or the work stays in the calling process."""

import importlib
import itertools
import os
import sys
import warnings

import numpy as np
import pytest

import bluesane as bs
from bluesane._util.deadline import current_deadline
from bluesane.parallel.module_state import find_constants
from bluesane.studies import run_dispatch

SIMULATOR = """\
import os
BONUS = 0.0
weights = [abs(-1.0)]
calls = {"count": 0}
def compute_fitness(network):
    calls["count"] += 1
    output = float(network([1.0])[0])
    return weights[0] * output + (BONUS if output == 0.123 else 0.0)
"""
_module_numbers = itertools.count()


@pytest.fixture
def simulator(tmp_path, monkeypatch):
    name = f"verified_simulator_{next(_module_numbers)}"
    (tmp_path / f"{name}.py").write_text(SIMULATOR)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield importlib.import_module(name)
    del sys.modules[name]


def get_fitness(task, **options):
    return [run["fitness"] for run in bs.compare(task, "cma", runs=2, generations=2, **options).runs]


@pytest.fixture
def pool_sizes(monkeypatch):
    """Report two cores, and record the size of each pool that a study starts."""
    sizes = []
    local_pool = run_dispatch.LocalPool
    monkeypatch.setattr(run_dispatch, "get_default_thread_count", lambda: 2)
    monkeypatch.setattr(run_dispatch, "LocalPool", lambda n, *a, **k: sizes.append(n) or local_pool(n, *a, **k))
    return sizes


def test_study_of_user_code_defaults_to_one_process(pool_sizes, capsys):
    task = bs.FunctionTask(lambda _: os.getpid(), 1, 1)
    assert get_fitness(task) == [os.getpid()] * 2
    assert capsys.readouterr().err == ""
    get_fitness(task, progress=True)
    assert capsys.readouterr().err.count("--jobs 2") == 1
    assert pool_sizes == []


def test_study_of_gymnasium_environment_defaults_to_all_cores(pool_sizes, monkeypatch):
    pytest.importorskip("gymnasium")
    task = bs.GymTask("Pendulum-v1", max_steps=5, test_episodes=2)
    expected = get_fitness(task, jobs=1)
    monkeypatch.setattr(run_dispatch, "Run", None)  # so that a run in this process would fail
    assert get_fitness(task) == expected
    assert pool_sizes == [2]


def test_study_falls_back_when_module_data_differs(simulator):
    simulator.weights[0] = -7.0
    task = bs.FunctionTask(simulator.compute_fitness, 1, 1)
    with pytest.warns(UserWarning, match="other scores there"):
        assert get_fitness(task, jobs=2) == get_fitness(task, jobs=1)


def test_task_follows_reloaded_and_assigned_module(simulator, random_networks):
    networks = random_networks(4, 2, 1)
    task = bs.FunctionTask(lambda network: simulator.compute_fitness(network), 1, 1, jobs=2)
    with warnings.catch_warnings(action="error"):
        original = task.evaluate(networks)
        call_count = simulator.calls["count"]
        task.evaluate(networks)
        assert simulator.calls["count"] == call_count  # the workers did it
        with open(simulator.__file__, "w") as file:
            file.write(SIMULATOR.replace("abs(-1.0)", "abs(-2.00)"))  # a new size invalidates the bytecode
        importlib.reload(simulator)
        assert task.evaluate(networks).tolist() == (2 * original).tolist()
    simulator.BONUS = 9.0  # which no probe network earns
    with pytest.warns(UserWarning, match=r"BONUS is 0\.0 there, not 9\.0"):
        task.evaluate(networks)


def test_task_follows_changed_closure(random_networks):
    level = {"offset": 0.0}
    task = bs.FunctionTask(lambda _: level["offset"], 1, 1, jobs=2)
    for level["offset"] in (1.0, 2.0):
        assert task.evaluate(random_networks(4, 1, 1)).tolist() == [level["offset"]] * 4


def test_workers_keep_copies_when_task_changes_own_state(random_networks):
    calls = []
    task = bs.FunctionTask(lambda _: calls.append(0) or 0.0, 1, 1, jobs=2)
    task.evaluate(random_networks(4, 1, 1))
    probe_call_count = len(calls)
    task.evaluate(random_networks(1, 1, 1))  # in this process
    task.evaluate(random_networks(4, 1, 1))
    assert len(calls) == probe_call_count + 1


def test_workers_accept_task_with_unseeded_noise(random_networks):
    task = bs.FunctionTask(lambda _: np.random.default_rng().uniform(), 1, 1, jobs=2)
    with warnings.catch_warnings(action="error"):
        assert len(set(task.evaluate(random_networks(8, 1, 1)))) == 8


def test_workers_are_verified_when_deadline_has_passed(random_networks):
    task = bs.FunctionTask(lambda _: 1.0, 1, 1, jobs=2)
    with warnings.catch_warnings(action="error"), current_deadline.set(0.0):
        assert task.evaluate(random_networks(4, 1, 1)).tolist() == [1.0] * 4


def test_find_constants_skips_state_that_module_manages(simulator):
    with open(simulator.__file__, "w") as file:
        file.write(
            "MASS: float = 1.0\nSIZES = {'a': [1]}\nCACHE = {}\nNAMES = {'a', 'b'}\nPID = id(0)\nhandle = None\n"
            "class Config:\n    gravity = 9.8\n    instance = None\n"
            "def connect():\n    global handle\n    handle = Config.instance = 1\n"
        )
    names = [name[1:] for name in find_constants() if name[0] == simulator.__name__]
    assert names == [("MASS",), ("SIZES",), ("Config", "gravity")]
