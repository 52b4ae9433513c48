"""A compiled simulator and an activator receive the same observations, and report the same moments of them."""

import ctypes

import numpy as np
import pytest

from bluesane._backend import SimulatorSpec, core, run_rollout
from bluesane.tasks.compiled.native import RESET, STEP

OFFSET = 1e9
TOLERANCE = 5e-6  # float64 resolves 1.2e-7 at OFFSET, and 128 at its square
MAX_STEPS = 12
SEEDS = [1, 5, 8]
INPUT_MAP, OUTPUT_MAP = np.array([[1, 0.1], [-OFFSET, 0]]), np.array([[0.3, 0.1, 0.2], [0, 0, 0]])


def reset(state, observation, seed):
    state[0] = seed / 10 - 0.5
    observation[0] = OFFSET + state[0]
    return 1


def step(state, action, observation, reward):
    state[0] += action[0] + action[1] - action[2]
    state[1] += 1
    observation[0], observation[1], reward[0] = OFFSET + state[0], state[1], state[0]
    return 2 if abs(state[0]) > 1 else 1


FUNCTIONS = [
    ctypes.CFUNCTYPE(ctypes.c_int, *signature.arguments)(function)
    for signature, function in [(RESET, reset), (STEP, step)]
]


def roll_out(networks, has_moments, threads=1, step_seconds=1e-9):
    addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in FUNCTIONS]
    simulator = SimulatorSpec(__name__, lambda: core.PluginSimulator(*addresses, 2, INPUT_MAP, OUTPUT_MAP))
    rollout = core.Rollout(networks.batch, core.pack_seeds(SEEDS), MAX_STEPS, has_moments, step_seconds)
    run_rollout(rollout, simulator, threads)
    return rollout


def run_episode(activator, seed):
    """Return an episode's total reward, and the observations acted on."""
    state = [0, 0]
    observation = [0, 0]
    reward = [0]
    total = 0
    observations = []
    activator.reset()
    status = reset(state, observation, seed)
    while status == 1 and len(observations) < MAX_STEPS:
        observations.append(observation.copy())
        status = step(state, activator(observation), observation, reward)
        total += reward[0]
    return total, np.array(observations)


@pytest.mark.parametrize(("hidden", "direct"), [(3, False), (5, True), (0, True)])
def test_moments_match_observations_in_every_layout(random_networks, hidden, direct):
    networks = random_networks(45, hidden, 2, 3, bias=True, recurrent=True, direct=direct)
    returns = np.empty((45, 3))
    expected = np.empty((45, 3, 3, 2))
    for index in range(45):
        for start, seed in enumerate(SEEDS):
            moments = np.zeros((1, 3, 2))
            activator = core.Activator(networks.batch, index, 1, INPUT_MAP, OUTPUT_MAP, moments)
            returns[index, start], observations = run_episode(activator, seed)
            count = len(observations)
            expected[index, start] = [count] * 2, observations.mean(axis=0), count * observations.var(axis=0)
            np.testing.assert_allclose(moments[0], expected[index, start], rtol=0, atol=TOLERANCE)
    assert expected[..., 0, 0].min() < expected[..., 0, 0].max() == MAX_STEPS
    # The cost of a step decides between 32 lanes, 8 lanes and single episodes, and when threads start.
    rollouts = [roll_out(networks, True, *options) for options in [(1, 1e-9), (3, 1e-6), (3, 1e-3)]]
    for rollout in rollouts:
        assert rollout.scores.tolist() == returns.tolist()
        assert rollout.moments.tolist() == rollouts[0].moments.tolist()
    np.testing.assert_allclose(rollouts[0].moments, expected, rtol=0, atol=TOLERANCE)
    assert roll_out(networks, False).scores.tolist() == returns.tolist()


@pytest.mark.parametrize("shape", [(3, 3, 2), (4, 2, 2), (4, 3, 1)])
def test_activator_rejects_invalid_moment_arrays(random_networks, shape):
    with pytest.raises(ValueError, match="moments"):
        core.Activator(random_networks(4, 1, 2, 3).batch, 0, 4, None, None, np.zeros(shape))
