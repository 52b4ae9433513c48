import ctypes
import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bluesane as bs
from bluesane.tasks.compiled.native import RESET, STEP

SIZES = {"state_size": 2, "n_inputs": 2, "n_outputs": 1}
MAPS = {"input_scale": (2, 0.1), "input_offset": 0.1, "action_low": -0.1, "action_high": 0.3, "max_steps": 40}


def reset(state, observation, seed):
    state[0] = observation[0] = seed / 2**32 - 0.5
    return 1


def step(state, action, observation, reward):
    state[0] += action[0]
    state[1] += 1
    observation[0], observation[1] = state[0], state[1]
    reward[0] = 2 - abs(state[0])
    return 2 if abs(state[0]) > 1 else 1


def make_ctypes_task(reset=reset, step=step, **settings):
    pairs = (RESET, reset), (STEP, step)
    functions = [ctypes.CFUNCTYPE(ctypes.c_int, *signature.arguments)(function) for signature, function in pairs]
    return bs.CompiledTask(*functions, **SIZES | MAPS | settings)


def run_python_episode(task, network, seed):
    policy = task.policy(network)
    state = [0, 0]
    observation = [0, 0]
    reward = [0]
    total = 0
    reset(state, observation, seed)
    for _ in range(task.max_steps):
        status = step(state, policy(observation), observation, reward)
        total += reward[0]
        if status == 2:
            break
    return total


def assert_matches_python(task, networks):
    seeds = task.make_episode_seeds(5)
    expected = [np.mean([run_python_episode(task, networks[i], seed) for seed in seeds]) for i in range(len(networks))]
    for threads in (1, 2, 7):
        np.testing.assert_array_equal(task.evaluate(networks, threads, seed=5), expected)


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_rollout_matches_python_loop(random_networks, activation):
    assert_matches_python(make_ctypes_task(), random_networks(45, 3, 2, 1, activation, bias=True, recurrent=True))


def test_numba_functions_run_and_pickle(random_networks, python, tmp_path):
    numba, cloudpickle = pytest.importorskip("numba"), pytest.importorskip("cloudpickle")
    task = bs.CompiledTask(numba.cfunc(bs.CompiledTask.RESET_SIGNATURE)(reset), step, **SIZES | MAPS)
    networks = random_networks(100, 3, 2)
    assert_matches_python(task, networks)
    assert bs.evolve(task.replace(goal=75), "blue-cma", seed=0).solved
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    (tmp_path / "sent").write_bytes(cloudpickle.dumps((task, networks)))
    code = "import pickle; task, networks = pickle.load(open('sent', 'rb')); print(task.evaluate(networks).sum())"
    assert float(python(code)) == task.evaluate(networks).sum()


CYTHON = """
from libc.math cimport fabs
from libc.stdint cimport uint64_t
from bluesane.plugin cimport ENDED, RUNNING, reset_function, step_function

cdef api int reset(double* state, double* observation, uint64_t seed) noexcept nogil:
    state[0] = observation[0] = seed / 4294967296.0 - 0.5
    return RUNNING

cdef api int step(double* state, const double* action, double* observation, double* reward) noexcept nogil:
    state[0] += action[0]
    state[1] += 1
    observation[0], observation[1] = state[0], state[1]
    reward[0] = 2 - fabs(state[0])
    return ENDED if fabs(state[0]) > 1 else RUNNING

cdef reset_function checked_reset = reset
cdef step_function checked_step = step
cdef extern from *:
    '''
    static int (*forward)(double*, double*, uint64_t);
    Py_EXPORTED_SYMBOL int exported_reset(double* s, double* o, uint64_t seed) { return forward(s, o, seed); }
    '''
    reset_function forward
forward = reset
"""


def test_cython_and_library_functions_run_and_pickle(random_networks, tmp_path, monkeypatch):
    pytest.importorskip("Cython")
    pytest.importorskip("setuptools")
    (tmp_path / "user_simulator.pyx").write_text(CYTHON)
    monkeypatch.setenv("CFLAGS", "-O0")
    monkeypatch.setenv("PYTHONPATH", str(Path(bs.__file__).parents[1]))
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-i", "user_simulator.pyx"]
    subprocess.run(command, cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("user_simulator")
    capsules = module.__pyx_capi__
    for reset_function in (capsules["reset"], ctypes.CDLL(module.__file__).exported_reset):
        task = bs.CompiledTask(reset_function, capsules["step"], **SIZES | MAPS)
        assert_matches_python(pickle.loads(pickle.dumps(task)), random_networks(10, 3, 2))
    with pytest.raises(bs.BluesaneError, match="reset_function"):
        bs.CompiledTask(capsules["step"], capsules["reset"], **SIZES)


def test_task_is_noisy_when_reset_uses_seed():
    seeded, fixed = make_ctypes_task(), make_ctypes_task(reset=lambda state, observation, seed: 1)
    assert (seeded.noisy, seeded.episodes, fixed.noisy, fixed.episodes) == (True, 2, False, 1)


def make_failing_step(status=1, observation_value=0.0, reward_value=0.0):
    def step(state, action, observation, reward):
        observation[0], reward[0] = observation_value, reward_value
        return status

    return step


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reset": lambda *_: 0}, "reset did not return 1"),
        ({"step": make_failing_step(status=0)}, "step returned neither"),
        ({"step": make_failing_step(observation_value=np.inf)}, "observation was NaN or infinite"),
        ({"step": make_failing_step(reward_value=np.nan)}, "is NaN"),
        ({"state_size": 1}, "index 1, beyond state_size"),
        ({"n_inputs": 1, "input_scale": 1}, "beyond n_inputs"),
        ({"input_scale": (1, 2, 3)}, "input_scale must be one number, or 2"),
        ({"action_low": 1}, "must not exceed"),
    ],
)
def test_evolve_raises_when_simulator_fails(changes, message):
    with pytest.raises(bs.BluesaneError, match=message):
        bs.evolve(make_ctypes_task(**changes), seed=0, generations=1, threads=2)


def test_task_rejects_invalid_functions():
    task = make_ctypes_task()
    for invalid in (None, 0, 7, "reset", task.step.function, lambda state: 1):
        with pytest.raises(bs.BluesaneError, match="reset must"):
            task.replace(reset=invalid)
    with pytest.raises(bs.BluesaneError, match="another process"):
        pickle.dumps(bs.CompiledTask(task.reset_address, task.step_address, **SIZES))
