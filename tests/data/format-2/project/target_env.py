import gymnasium
import numpy as np
from gymnasium import spaces


class TargetEnv(gymnasium.Env):
    """Move a point to one of three targets."""

    observation_space = spaces.Dict(position=spaces.Box(-9, 9, (1,), np.float64), target=spaces.Discrete(3, start=-1))
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = seed % 101 / 50 - 1
        self.target = seed % 3 - 1
        return self.get_observation(), {}

    def step(self, action):
        self.position += 0.25 * action
        return self.get_observation(), -abs(self.position - self.target), False, False, {}

    def get_observation(self):
        return {"position": np.array([self.position]), "target": self.target}


gymnasium.register("FormatTarget-v0", TargetEnv, max_episode_steps=8)
