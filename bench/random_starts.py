"""How many of the 625 standard starts a champion holds, with and without `random_starts`.

    python bench/random_starts.py [--first-seed N] [--runs N] [--algorithm NAME] [--set NAME=VALUE...]

The median champion of each task is saved, loaded, and checked in a plain loop of `CartPole.step`.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

import bluesane as bs

BUDGETS = {"double-pole": 10_000, "double-pole-no-velocity": 50_000}
HELD_STEPS = 1000


def is_start_held(task, policy, state):
    policy.reset()
    for _ in range(HELD_STEPS):
        state, has_failed = task.step(state, policy(task.observe(state)))
        if has_failed:
            return False
    return True


def count_held_in_plain_loop(task, policy):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "policy.json")
        policy.save(path)
        loaded = bs.load_policy(path)
    return sum(is_start_held(task, loaded, state) for state in task.standard_starts())


def format_row(name, settings, arguments):
    task = bs.get_task(name)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)
    start_time = time.process_time()
    results = [
        bs.evolve(task, arguments.algorithm, settings=settings, max_evaluations=BUDGETS[name], seed=seed, threads=1)
        for seed in seeds
    ]
    seconds = (time.process_time() - start_time) / len(results)
    held = [task.standard_starts_held(result.policy.network, 1) for result in results]
    balanced_count = sum(task.evaluate(result.policy.network, 1).item() == task.max_steps for result in results)
    cells = [
        f"`{name}`",
        str(settings["random_starts"]).lower(),
        f"{np.median(held):g}",
        "{:.0f} to {:.0f}".format(*np.percentile(held, [25, 75])),
        str(min(held)),
        str(sum(result.solved for result in results)),
        str(balanced_count),
        f"{np.median([result.evaluations for result in results]):,.0f}",
        f"{seconds:.2f}",
    ]
    if settings["random_starts"]:
        index = int(np.argsort(held)[len(held) // 2])
        cells.append(f"{count_held_in_plain_loop(task, results[index].policy)} against {held[index]}")
    else:
        cells.append("")
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--algorithm", default="blue-cma")
    parser.add_argument("--set", nargs="*", default=[], metavar="NAME=VALUE", help="for the runs with random starts")
    arguments = parser.parse_args()
    changes = {name: json.loads(value) for name, _, value in (each.partition("=") for each in arguments.set)}
    print(
        "| task | `random_starts` | median held | quartiles | min | solved | last 100,000 steps "
        "| median evaluations | CPU s a run | plain loop |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for name in BUDGETS:
        for settings in ({"random_starts": False}, {"random_starts": True} | changes):
            print(format_row(name, settings, arguments), flush=True)


if __name__ == "__main__":
    main()
