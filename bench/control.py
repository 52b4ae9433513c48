"""blue-cma on Gymnasium's control tasks, beside pycma on a linear policy.

    python bench/control.py run FILE.jsonl [--arms ARM...] [--environments ID...] [--first-seed N] [--runs N]
    python bench/control.py table FILE.jsonl
    python bench/control.py figure FILE.jsonl FIGURE.png

Each finished run is a line of FILE, and is not made again. Several processes can share one file.
"""

import argparse
import fcntl
import itertools
import json
import time
import zlib
from collections import defaultdict
from pathlib import Path

import gymnasium
import numpy as np

import bluesane as bs
from bluesane.evolution.run import FINAL_TEST_FRACTION

STEPS = {
    "LunarLander-v3": 300_000,
    "LunarLanderContinuous-v3": 300_000,
    "InvertedDoublePendulum-v5": 150_000,
    "Swimmer-v5": 200_000,
    "Hopper-v5": 400_000,
    "BipedalWalker-v3": 300_000,
    "Pendulum-v1": 300_000,
}
HELD_OUT = {0.25: 5, 0.5: 20, 0.75: 5, 1.0: 20}  # episodes, by fraction of the steps; the short ones only draw curves
FIRST_HELD_OUT_SEED = 500_000
BASELINE, DEFAULT_ARM = "pycma", "blue-cma"


def run_episode(env, policy, seed):
    """Return one episode's return, and the observations that the policy acted on."""
    observations, total = [env.reset(seed=seed)[0]], 0.0
    while True:
        observation, reward, terminated, truncated, _ = env.step(policy(observations[-1]))
        total += float(reward)
        if terminated or truncated:
            return total, observations
        observations.append(observation)


class LinearPolicy:
    def __init__(self, actions, vector, center, deviation):
        weights = vector.reshape(-1, len(center) + 1)
        self.actions, self.gains = actions, weights[:, :-1] / deviation
        self.bias = weights[:, -1] - self.gains @ center

    def __call__(self, observation):
        outputs, actions = self.gains @ observation + self.bias, self.actions
        if isinstance(actions, gymnasium.spaces.Discrete):
            return int(outputs.argmax())
        return (outputs * actions.high).clip(actions.low, actions.high)


def train_pycma(name, seed, budgets):
    """Run untuned CMA-ES on standardised observations, and yield its mean policy at each of the `budgets`."""
    import cma

    env, rng = gymnasium.make(name, disable_env_checker=True), np.random.default_rng(seed)
    actions, inputs = env.action_space, env.observation_space.shape[0]
    outputs = actions.n if isinstance(actions, gymnasium.spaces.Discrete) else actions.shape[0]
    search = cma.CMAEvolutionStrategy(np.zeros(outputs * (inputs + 1)), 0.5, {"seed": seed, "verbose": -9})
    steps, moment_sums, normalization = 0, np.zeros((2, inputs)), (np.zeros(inputs), np.ones(inputs))
    for budget in budgets:
        while steps < budget:
            vectors, shared_seed = search.ask(), int(rng.integers(2**31))
            episodes = [
                run_episode(env, LinearPolicy(actions, vector, *normalization), shared_seed) for vector in vectors
            ]
            search.tell(vectors, [-total for total, _ in episodes])
            visited = np.concatenate([observations for _, observations in episodes], dtype=float)
            steps += len(visited)
            moment_sums += visited.sum(axis=0), np.square(visited).sum(axis=0)
            center, mean_square = moment_sums / steps
            variance = mean_square - center**2
            normalization = center, np.sqrt(np.where(variance < 1e-8, 1, variance))
        yield LinearPolicy(actions, search.mean.copy(), *normalization)


def train_blue_cma(name, seed, budgets):
    """Yield the policy of a run within each budget, tests included. Runs share generations until near a limit."""
    task, shared = bs.GymTask(name, jobs=1), None
    for budget in budgets:
        run = bs.Run(bs.make_plan(task, DEFAULT_ARM, max_total_steps=budget), seed, 1)
        if shared is not None:
            run.restore(shared)
        for row in run:
            if row["steps"] + row["test_steps"] + task.traits.max_episode_steps <= (1 - FINAL_TEST_FRACTION) * budget:
                shared = run.state()
        yield run.result().policy


ARMS = {BASELINE: train_pycma, DEFAULT_ARM: train_blue_cma}


def measure(arm, name, seed):
    start_time, env, returns = time.process_time(), gymnasium.make(name, disable_env_checker=True), []
    policies = ARMS[arm](name, seed, [int(fraction * STEPS[name]) for fraction in HELD_OUT])
    for policy, episodes in zip(policies, HELD_OUT.values(), strict=True):
        returns.append(np.mean([run_episode(env, policy, FIRST_HELD_OUT_SEED + each)[0] for each in range(episodes)]))
    return {
        "arm": arm,
        "environment": name,
        "seed": seed,
        "returns": returns,
        "seconds": time.process_time() - start_time,
    }


def read_returns(path):
    """Return the held-out returns, indexed as [environment][arm][seed]."""
    results_by_env = defaultdict(lambda: defaultdict(dict))
    for row in map(json.loads, path.read_text().splitlines()):
        results_by_env[row["environment"]][row["arm"]][row["seed"]] = row["returns"]
    return results_by_env


def run(path, arms, names, seeds):
    with path.open("a") as results, path.with_suffix(".lock").open("a") as lock_file:
        for arm, seed, name in itertools.product(arms, seeds, names):
            try:  # one byte for each run, locked until this process ends
                fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(f"{arm} {name} {seed}".encode()))
            except OSError:
                continue
            if seed not in read_returns(path)[name][arm]:
                print(json.dumps(measure(arm, name, seed)), file=results, flush=True)


def print_table(path):
    """Medians over the seeds, at half of the steps and at all of them."""
    print("| environment | arm | steps | runs | at half | at all | lower quartile | upper quartile |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    results_by_env, half = read_returns(path), list(HELD_OUT).index(0.5)
    for name, arm in itertools.product(STEPS, ARMS):
        if runs := results_by_env[name][arm]:
            returns = np.array(list(runs.values()))
            figures = np.median(returns[:, half]), *np.percentile(returns[:, -1], [50, 25, 75])
            cells = [f"{number:,.0f}" for number in (STEPS[name], len(runs), *figures)]
            print("|", " | ".join([name, f"`{arm}`", *cells]), "|")


def plot_curves(path, image):
    from matplotlib.figure import Figure

    results_by_env, figure = read_returns(path), Figure(figsize=(12, 5.6), layout="constrained")
    *panels, legend_axes = figure.subplots(2, 4).ravel()
    for axes, name in zip(panels, STEPS, strict=True):
        thousands = np.array(list(HELD_OUT)) * STEPS[name] / 1000
        for arm, color in [(DEFAULT_ARM, "#1f5fbf"), (BASELINE, "#c4651a")]:
            if runs := results_by_env[name][arm]:
                low, median, high = np.percentile(list(runs.values()), [25, 50, 75], axis=0)
                axes.plot(thousands, median, "o-", color=color, label=arm)
                axes.fill_between(thousands, low, high, color=color, alpha=0.15, linewidth=0)
        axes.set(title=name, xlabel="thousands of steps", ylabel="held-out return", xticks=thousands)
        axes.spines[["top", "right"]].set_visible(False)
    legend_axes.legend(
        *panels[0].get_legend_handles_labels(), loc="center", frameon=False, title="median and quartiles"
    )
    legend_axes.set_axis_off()
    figure.savefig(image, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["run", "table", "figure"])
    parser.add_argument("file", type=Path)
    parser.add_argument("image", nargs="?", default="control.png")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=[DEFAULT_ARM, BASELINE])
    parser.add_argument("--environments", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--first-seed", type=int, default=1000, help="every default was chosen on lower seeds")
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    if options.action == "run":
        seeds = range(options.first_seed, options.first_seed + options.runs)
        run(options.file, options.arms, options.environments, seeds)
    elif options.action == "table":
        print_table(options.file)
    else:
        plot_curves(options.file, options.image)


if __name__ == "__main__":
    main()
