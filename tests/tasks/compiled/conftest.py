import collections
import inspect

import numpy as np
import pytest

import bluesane as bs


def reset_randomly(state, observation, seed):
    for index in range(len(state)):
        state[index] = (seed >> 3 * index) % 1024 / 512 - 1
    observation[:] = state
    return 1


@pytest.fixture
def make_task():
    """Return a function that makes a task with four state values, which are also its observation, and two actions."""
    pytest.importorskip("numba")

    def make_compiled_task(step, reset=reset_randomly, **settings):
        return bs.CompiledTask(
            reset, step, **{"state_size": 4, "n_inputs": 4, "n_outputs": 2, "max_steps": 6} | settings
        )

    return make_compiled_task


@pytest.fixture
def run_in_python():
    """Return a function that runs a task's uncompiled functions in a plain loop, and returns [network, seed]."""

    def run_episode(task, policy, seed):
        state, observation, total = np.zeros(task.state_size), np.zeros(task.n_inputs), 0.0
        task.reset.function(state, observation, seed)
        keywords = {}
        if "parameters" in inspect.signature(task.step.function).parameters:
            keywords["parameters"] = collections.namedtuple("parameters", task.parameters)(**task.parameters)
        for _ in range(task.max_steps):
            action, reward = np.atleast_1d(policy(observation)), np.zeros(1)
            observation = np.zeros(task.n_inputs)
            status = task.step.function(state, action, observation, reward, **keywords)
            total += reward[0]
            if status == 2:
                break
        return total

    def run_episodes(task, networks, seeds):
        return [[run_episode(task, task.policy(networks[i]), seed) for seed in seeds] for i in range(len(networks))]

    return run_episodes
