"""The bias of a run's reported fitness. Usage: python bench/fitness_bias.py [TASK...]

Each champion is evaluated in a plain loop, on 400 episodes of a new environment.
"""

import sys

import gymnasium
import numpy as np
from control import run_episode

import bluesane as bs

SEEDS, HELD_OUT_EPISODES = range(1000, 1050), 400
# Budgets in evaluations. Each leaves champions whose episodes still differ much; some runs also reach the goal.
TASKS = {"LunarLander-v3": 150, "CartPole-v1": 40, "FrozenLake-v1": 6000}


def measure_bias(name, seed):
    """Return the reported fitness minus the held-out mean, the reported standard error, and whether it solved."""
    result = bs.evolve(bs.GymTask(name), seed=seed, max_evaluations=TASKS[name], threads=1)
    env = gymnasium.make(name, disable_env_checker=True)
    held_out_mean = np.mean(
        [run_episode(env, result.policy, seed * 10**4 + episode)[0] for episode in range(HELD_OUT_EPISODES)]
    )
    return result.fitness - held_out_mean, result.fitness_error, result.solved


if __name__ == "__main__":
    print("| task | runs solved | mean error | mean standard error | their ratio |\n|---|--:|--:|--:|--:|")
    for name in sys.argv[1:] or TASKS:
        biases, errors, solved = np.array([measure_bias(name, seed) for seed in SEEDS]).T
        ratio = biases.mean() / errors.mean()
        print(
            f"| {name} | {solved.sum():.0f} | {biases.mean():+.3g} | {errors.mean():.3g} | {ratio:+.2f} |", flush=True
        )
