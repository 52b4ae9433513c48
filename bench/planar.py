"""The compiled planar MuJoCo tasks: python bench/planar.py [speed] [agreement] [champions] [defaults]

All but `defaults` need Gymnasium and MuJoCo. `speed` uses one core, and adds EnvPool if that is installed.
"""

import argparse
import contextlib
import importlib.util
import statistics
import sys
import tempfile
import time

import numpy as np
from scipy import stats
from timing import index_parts

import bluesane as bs
from bluesane.registry.components import PLANAR_TASKS

FIRST_SEED = 1000
GYM_STEPS = 10_000  # a run on Gymnasium has the same rate at any length, since MuJoCo takes nearly all its time
ENVPOOL_BATCH = 16


def measure_run(task, **limits):
    """Return a run on one core, and its steps in a CPU second, with the champions' tests."""
    start_time = time.process_time()
    result = bs.evolve(task, seed=FIRST_SEED, threads=1, **limits)
    return result, (result.steps + result.test_steps) / (time.process_time() - start_time)


def measure_envpool(name):
    """Return the steps in a CPU second under random actions, with no network."""
    import envpool

    pool = envpool.make_gymnasium(name, num_envs=ENVPOOL_BATCH, num_threads=1)
    actions = np.random.default_rng(0).uniform(-1, 1, (150, ENVPOOL_BATCH, *pool.action_space.shape))
    pool.reset()
    start_time = time.process_time()
    for action in actions:
        pool.step(action)
    return len(actions) * ENVPOOL_BATCH / (time.process_time() - start_time)


def report_speed(options):
    has_envpool = importlib.util.find_spec("envpool") is not None
    bs.evolve("InvertedPendulum-v5", seed=0, generations=1)  # imports what every run needs
    print("| task | steps of the run | compiled, steps/s | `gym:ID` | ratio | EnvPool |\n|---|--:|--:|--:|--:|--:|")
    for name in options.tasks:
        result, rate = measure_run(name, max_total_steps=options.steps)
        gym_task = bs.get_task(f"gym:{name}").replace(jobs=1)
        gym_task.policy_maps(result.policy.network.form)  # samples observations, which so short a run must not pay for
        _, gym_rate = measure_run(gym_task, max_total_steps=GYM_STEPS)
        envpool_rate = f"{measure_envpool(name):,.0f}" if has_envpool else "not installed"
        steps = result.steps + result.test_steps
        print(f"| {name} | {steps:,} | {rate:,.0f} | {gym_rate:,.0f} | {rate / gym_rate:.0f} | {envpool_rate} |")


def measure_step_errors(task, env, select_action, step_count):
    """Return each step's largest difference in the state, the observation and the reward."""
    errors = []
    observation, _ = env.reset(seed=FIRST_SEED)
    for _ in range(step_count):
        state = env.unwrapped.state_vector()
        action = select_action(observation)
        actual = task.step(np.resize(state, len(task.state_names)), action)
        observation, reward, terminated, truncated, _ = env.step(action)
        differences = [
            actual.state[: len(state)] - env.unwrapped.state_vector(),
            task.observe(actual.state) - observation,
        ]
        errors.append(max(abs(actual.reward - reward), *(abs(values).max() for values in differences)))
        if terminated or truncated:
            observation, _ = env.reset()
    return errors


def report_agreement(options):
    import gymnasium

    print("| task | random actions: median | max | a champion: median | max |\n|---|--:|--:|--:|--:|")
    for name in options.tasks:
        task = bs.get_task(name)
        env = gymnasium.make(name)
        env.action_space.seed(FIRST_SEED)
        champion = bs.evolve(task, seed=FIRST_SEED, max_total_steps=options.steps).policy
        cells = []
        for select_action in (lambda _, env=env: env.action_space.sample(), champion):
            errors = measure_step_errors(task, env, select_action, options.transitions)
            cells += [f"{np.median(errors):.0e}", f"{max(errors):.0e}"]
        print(f"| {name} | {' | '.join(cells)} |")


def run_gymnasium_episode(env, policy, seed):
    observation, _ = env.reset(seed=seed)
    policy.reset()
    total = 0.0
    while True:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total += reward
        if terminated or truncated:
            return total


def report_champions(options):
    """A champion agrees if the 95% intervals of its mean return in the two simulators overlap, on the same starts."""
    import gymnasium

    def compute_half_width(returns):
        return stats.t.ppf(0.975, len(returns) - 1) * stats.sem(returns)

    print("| task | mean return, compiled | in Gymnasium | that is within the compiled interval | intervals overlap |")
    print("|---|--:|--:|--:|--:|")
    seeds = list(range(options.episodes))
    for name in options.tasks:
        task = bs.get_task(name)
        env = gymnasium.make(name)
        means = []
        inside_count = overlap_count = 0
        for seed in range(FIRST_SEED, FIRST_SEED + options.runs):
            policy = bs.evolve(task, seed=seed, max_total_steps=options.steps).policy
            compiled = task.run_episodes(policy.network, seeds, None).returns[0]
            expected = [run_gymnasium_episode(env, policy, start) for start in seeds]
            means.append((np.mean(compiled), np.mean(expected)))
            excess = abs(means[-1][0] - means[-1][1]) - compute_half_width(compiled)
            inside_count += excess <= 0
            overlap_count += excess <= compute_half_width(expected)
        compiled_mean, expected_mean = np.mean(means, axis=0)
        counts = f"{inside_count} of {options.runs} | {overlap_count} of {options.runs}"
        print(f"| {name} | {compiled_mean:,.1f} | {expected_mean:,.1f} | {counts} |")


def report_defaults(options):
    print("| task | median return | min | max | solved | median steps | max seconds |\n|---|--:|--:|--:|--:|--:|--:|")
    for name in options.tasks:
        seeds = range(FIRST_SEED, FIRST_SEED + options.runs)
        results = [bs.evolve(name, seed=seed, max_total_steps=options.steps) for seed in seeds]
        returns = [result.fitness for result in results]
        steps = statistics.median(result.steps + result.test_steps for result in results)
        print(
            f"| {name} | {statistics.median(returns):,.0f} | {min(returns):,.0f} | {max(returns):,.0f} "
            f"| {sum(result.solved for result in results)} of {options.runs} | {steps:,.0f} "
            f"| {max(result.seconds for result in results):.1f} |"
        )


if __name__ == "__main__":
    parts = index_parts(report_speed, report_agreement, report_champions, report_defaults)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed"], choices=list(parts))
    parser.add_argument("--tasks", nargs="+", default=list(PLANAR_TASKS))
    parser.add_argument("--steps", type=int, help="of each compiled run; by default the task's own limit")
    parser.add_argument("--runs", type=int, default=10, help="of `champions` and `defaults`")
    parser.add_argument("--episodes", type=int, default=20, help="for each champion")
    parser.add_argument("--transitions", type=int, default=10_000, help="of `agreement`")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):  # MuJoCo writes a log file
        for selected in arguments.parts:
            parts[selected](arguments)
