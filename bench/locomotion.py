"""Default runs on the compiled planar tasks, with each saved champion scored in Gymnasium itself.

Usage: python bench/locomotion.py [TASK[:STEPS] ...] [--first-seed N] [--jobs N]
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from control import FIRST_HELD_OUT_SEED, run_episode

import bluesane as bs


class Experiment(NamedTuple):
    task: str
    steps: int
    run_count: int
    episode_count: int = 10


EXPERIMENTS = [
    Experiment("Hopper-v5", 400_000, 20),
    Experiment("InvertedDoublePendulum-v5", 150_000, 20, 100),  # only some of its starts are difficult
    Experiment("Swimmer-v5", 200_000, 5),
    Experiment("Swimmer-v5", 500_000, 5),
    Experiment("HalfCheetah-v5", 6_000_000, 5),
    Experiment("Hopper-v5", 7_000_000, 5),
    Experiment("Walker2d-v5", 15_000_000, 5),
]


def measure_run(experiment, seed):
    """Return the champion's mean return in Gymnasium, and the run's steps and CPU seconds."""
    start_time = time.process_time()
    result = bs.evolve(experiment.task, seed=seed, threads=1, max_total_steps=experiment.steps)
    seconds = time.process_time() - start_time
    with tempfile.TemporaryDirectory() as directory:
        result.policy.save(Path(directory, "policy.json"))
        policy = bs.load_policy(Path(directory, "policy.json"))
    env = gymnasium.make(experiment.task, disable_env_checker=True)
    seeds = range(FIRST_HELD_OUT_SEED, FIRST_HELD_OUT_SEED + experiment.episode_count)
    returns = [run_episode(env, policy, episode_seed)[0] for episode_seed in seeds]
    return np.mean(returns), result.steps + result.test_steps, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="by default all")
    parser.add_argument("--first-seed", type=int, default=1000, help="every default was chosen on lower seeds")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    print("| task | limit in steps | runs | median return | quartiles | range | median steps | median CPU seconds |")
    print("|---|" + "--:|" * 7)
    with ProcessPoolExecutor(options.jobs) as pool:
        for experiment in EXPERIMENTS:
            if options.names and not {experiment.task, f"{experiment.task}:{experiment.steps}"} & set(options.names):
                continue
            seeds = range(options.first_seed, options.first_seed + experiment.run_count)
            runs = np.array(list(pool.map(partial(measure_run, experiment), seeds)))
            worst, lower, median, upper, best = (f"{value:,.0f}" for value in np.quantile(runs[:, 0], np.arange(5) / 4))
            _, steps, seconds = np.median(runs, axis=0)
            cells = [experiment.task, f"{experiment.steps:,}", str(len(runs)), median, f"{lower} to {upper}"]
            print("|", " | ".join([*cells, f"{worst} to {best}", f"{steps:,.0f}", f"{seconds:.1f}"]), "|", flush=True)


if __name__ == "__main__":
    main()
