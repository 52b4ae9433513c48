"""Normalization on a plant whose early episodes diverge. Usage: python bench/quadrotor.py"""

import math

import numpy as np

import bluesane as bs

TIME_STEP = 0.02
SEEDS = range(1000, 1020)


def reset(state, observation, seed, rng):
    """The state is the position, the height and the tilt, their velocities, and the mass."""
    for index in range(6):
        state[index] = rng.uniform(-2, 2) if index < 2 else rng.uniform(-0.5, 0.5)
    state[6] = rng.uniform(0.4, 0.6)
    observation[:] = state[:6]
    return 1


def step(state, action, observation, reward):
    thrust = action.sum() / state[6]
    state[3] -= TIME_STEP * thrust * math.sin(state[2])
    state[4] += TIME_STEP * (thrust * math.cos(state[2]) - 9.81)
    state[5] += TIME_STEP * 30 * (action[0] - action[1])
    state[:3] += TIME_STEP * state[3:6]
    observation[:] = state[:6]
    reward[0] = -TIME_STEP * (state[:3] ** 2 + 0.1 * state[3:6] ** 2).sum()
    return 1


def format_costs(task, evaluations):
    policies = (bs.evolve(task, seed=seed, threads=1, max_evaluations=evaluations).policy for seed in SEEDS)
    costs = [-bs.evaluate(policy, task, episodes=500, threads=1).mean for policy in policies]
    return "{:.2f}; {:.2f}".format(*np.quantile(costs, [0.5, 0.9]))


if __name__ == "__main__":
    task = bs.CompiledTask(
        reset, step, state_size=7, n_inputs=6, n_outputs=2, max_steps=250, action_low=0, action_high=6
    )
    print("| cost: median; 90th percentile | 2,000 evaluations | 10,000 |\n|---|--:|--:|")
    for label, variant in {"default": task, "`standardise=False`": task.replace(standardise=False)}.items():
        print(f"| {label} | {format_costs(variant, 2000)} | {format_costs(variant, 10_000)} |", flush=True)
