"""Every algorithm on each type of task, at a usual size and ten times that, beside another version.

Usage: python bench/algorithms.py OTHER_PYTHON

A cell is this version's evaluations per CPU second at the larger size, in thousands. Then come that rate over the
other version's, at the usual size and at the larger one. The two versions alternate.
"""

import json
import subprocess
import sys
import time
from functools import cache

import numpy as np
from workloads import create_task

import bluesane as bs

USUAL_EVALUATIONS = 1000
TASK_TYPES = ("built-in", "compiled", "Gymnasium", "function")
POINTS = np.linspace(-1, 1, 12)[:, None]


@cache
def make_task(task_type):
    match task_type:
        case "built-in":
            return create_task("thesis").replace(max_steps=1000)
        case "compiled":
            return create_task("car")
        case "Gymnasium":
            return bs.GymTask("CartPole-v1", max_steps=20, episodes=1, jobs=1)
    return bs.FunctionTask(lambda network: -np.abs(network(POINTS) - POINTS**2).sum(), 1, 1)


def measure_rate(task_type, algorithm, evaluations):
    """Return evaluations per CPU second, or None if this version lacks the algorithm."""
    task = make_task(task_type)
    options = {"seed": 1000, "threads": 1, "stop_when_solved": False}
    try:
        bs.evolve(task, algorithm, generations=1, **options)
    except bs.BluesaneError:
        return None
    start_time = time.process_time()
    result = bs.evolve(task, algorithm, max_evaluations=evaluations, **options)
    return result.evaluations / (time.process_time() - start_time)


def format_cell(other, task_type, algorithm):
    ratios = []
    for evaluations in (USUAL_EVALUATIONS, 10 * USUAL_EVALUATIONS):
        job = task_type, algorithm, evaluations
        rate = measure_rate(*job)
        print(json.dumps(job), file=other.stdin, flush=True)
        if other_rate := json.loads(other.stdout.readline()):
            ratios.append(f"{rate / other_rate:.1f}")
    return f"{rate / 1000:,.0f}" + (f" ({', '.join(ratios)})" if ratios else "")


def main(other_python):
    from bluesane.registry.presets import ALGORITHMS

    print("| algorithm |", " | ".join(TASK_TYPES), "|\n|---|" + "--:|" * len(TASK_TYPES))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([other_python, __file__, "--serve"], **pipes) as other:
        for algorithm in ALGORITHMS:
            cells = (format_cell(other, task_type, algorithm) for task_type in TASK_TYPES)
            print(f"| `{algorithm}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--serve"]:
            for line in sys.stdin:
                print(json.dumps(measure_rate(*json.loads(line))), flush=True)
        case [python]:
            main(python)
        case _:
            sys.exit(__doc__)
