"""A fitness function: exclusive or. Run this file, or `bluesane run examples/function_task.py`."""

import numpy as np

import bluesane as bs

INPUTS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
TARGETS = np.array([[-1], [1], [1], [-1]])


def fitness(network):
    return -np.mean((network(INPUTS) - TARGETS) ** 2)


task = bs.FunctionTask(fitness, n_inputs=2, n_outputs=1, goal=-0.01)

if __name__ == "__main__":
    result = bs.evolve(task, "blue-cma", seed=1)
    print(f"solved: {result.solved}, in {result.evaluations} evaluations, with {result.hidden} hidden neurons")
    print(result.policy(INPUTS).round(2).ravel())
