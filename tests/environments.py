"""A tiny Gymnasium environment, and the plain loop by which a user checks a claim."""

import numpy as np
import pytest

gym = pytest.importorskip("gymnasium")


class Dock(gym.Env):
    """Bring a boat to 0 in 12 steps. Doing nothing returns about -6, and the best policy about -0.6."""

    observation_space = gym.spaces.Box(-4, 4, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)
    length, unit, shift = 12, 1.0, 0.0

    def __init__(self, thrust=0.2):
        self.thrust = thrust
        self.steps_taken = 0

    def observe(self):
        return np.array([self.position * self.unit + self.shift])

    def sample_start(self):
        return self.np_random.uniform(-1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.sample_start()
        self.step_count = 0
        return self.observe(), {}

    def step(self, action):
        self.position += self.thrust * float(action[0])
        self.step_count += 1
        self.steps_taken += 1
        return self.observe(), -abs(self.position), False, self.step_count >= self.length, {}


def make_dock(**attributes):
    """Return a subclass of `Dock` with these attributes."""
    return type("Dock", (Dock,), attributes)


def run_plain_episode(env, policy, seed, max_steps=10**9):
    observation, _ = env.reset(seed=seed)
    total = 0.0
    policy.reset()
    for _ in range(max_steps):
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total += reward
        if terminated or truncated:
            break
    return total


def compute_mean_return(env, policy, episodes=150):
    return np.mean([run_plain_episode(env, policy, 10**6 + episode) for episode in range(episodes)])


CLIFF = f"CliffWalking-v{gym.envs.registration.find_highest_version(None, 'CliffWalking')}"
