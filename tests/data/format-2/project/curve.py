import numpy as np

import bluesane as bs

INPUTS = np.linspace(-1, 1, 9)[:, None]


def compute_fitness(network):
    return -np.mean((network(INPUTS) - 0.8 * INPUTS**2) ** 2)


def compute_validation_fitness(network):
    return -np.mean((network(0.9 * INPUTS) - 0.8 * (0.9 * INPUTS) ** 2) ** 2)


def compute_noisy_fitness(network, seed):
    return compute_fitness(network) + 0.05 * (seed * 37 % 101 / 101 - 0.5)


task = bs.FunctionTask(compute_fitness, 1, 1)
validated = bs.FunctionTask(compute_fitness, 1, 1, validation=compute_validation_fitness, input_scale=2)
noisy = bs.FunctionTask(compute_noisy_fitness, 1, 1, noisy=True, test_episodes=10)
