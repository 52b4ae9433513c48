"""User-defined tasks. Usage: python bench/user_tasks.py [activation] [acrobot] [cartpole] [solve]

`solve` takes minutes, times nothing, and runs only when named.
"""

import itertools
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import gymnasium
import numpy as np
from timing import index_parts, measure_best_rates

import bluesane as bs

SEEDS = range(1000, 1010)


def report_activation():
    rng = np.random.default_rng(1000)
    networks = bs.Networks(rng.normal(size=(1, 5, 4)), rng.normal(size=(1, 5, 2)), bias=rng.normal(size=(1, 5)))
    inputs = rng.normal(size=4)
    for name, function, argument in [
        ("a network, on an array", networks.network(), inputs),
        ("a network, on a list", networks.network(), inputs.tolist()),
        ("a policy", bs.Policy(networks), inputs),
        ("a CartPole-v1 policy", bs.GymTask("CartPole-v1").policy(networks), inputs.astype(np.float32)),
    ]:
        seconds = min(timeit.repeat("f(x)", globals={"f": function, "x": argument}, number=2000, repeat=100)) / 2000
        print(f"One activation of {name} (4-5-2): {seconds * 1e6:.2f} microseconds")


def report_acrobot():
    env, actions = gymnasium.make("Acrobot-v1"), np.random.default_rng(1000).integers(3, size=50_000).tolist()

    def step_bare_env():
        env.reset(seed=1000)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(actions)

    def run(algorithm, generations):
        result = bs.evolve("gym:Acrobot-v1", algorithm, seed=1000, generations=generations, threads=1)
        return result.steps + result.test_steps

    jobs = {"bare": step_bare_env, "blue-cma": lambda: run("blue-cma", 5), "bluesane": lambda: run("bluesane", 1)}
    rates = measure_best_rates(jobs, rounds=2)
    for name, rate in rates.items():
        print(f"Acrobot-v1, {name}: {rate:,.0f} steps a second, {rate / rates['bare']:.0%} of the bare environment's")


def solve_cartpole_with_neat(seed):
    """Evolve 150 feed-forward genomes, one episode each. A champion at the threshold gets bluesane's test."""
    import neat

    text = Path(__file__).with_name("neat.ini").read_text().format(genomes=150, inputs=4, bias=1.0, scale=1.0)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "neat.ini")
        path.write_text(text.replace("feed_forward = False", "feed_forward = True"))
        parts = neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation
        config = neat.Config(*parts, str(path))
    env, rng, means = gymnasium.make("CartPole-v1"), np.random.default_rng(seed), [0.0]

    def run_episode(genome, episode_seed):
        network = neat.nn.FeedForwardNetwork.create(genome, config)
        observation, _ = env.reset(seed=int(episode_seed))
        for steps in itertools.count(1):
            observation, _, terminated, truncated, _ = env.step(int(network.activate(observation.tolist())[0] > 0))
            if terminated or truncated:
                return steps

    def score(genomes, _):
        shared = rng.integers(2**32)
        for _, genome in genomes:
            genome.fitness = run_episode(genome, shared)
        best = max((genome for _, genome in genomes), key=lambda genome: genome.fitness)
        if best.fitness >= env.spec.reward_threshold:
            means.append(statistics.mean(run_episode(best, test_seed) for test_seed in rng.integers(2**32, size=100)))

    population = neat.Population(config, seed=seed)
    while means[-1] < env.spec.reward_threshold and population.generation < 100:
        population.run(score, 1)
    return means[-1] >= env.spec.reward_threshold


def report_cartpole():
    solvers = {"neat-python": solve_cartpole_with_neat} | {
        name: lambda seed, name=name: bs.evolve("gym:CartPole-v1", name, seed=seed, threads=1).solved
        for name in ("bluesane", "blue-cma")
    }
    runs = {name: [] for name in solvers}
    for seed, (name, solver) in itertools.product([0, *SEEDS], solvers.items()):
        start_time = time.perf_counter()
        runs[name].append((solver(seed), time.perf_counter() - start_time))
    medians = {name: statistics.median(seconds for _, seconds in runs[name][1:]) for name in runs}  # 0 warms up
    for name, median in medians.items():
        print(
            f"CartPole-v1, {name}: {sum(solved for solved, _ in runs[name][1:])} of {len(SEEDS)} solved, "
            f"median {median:.3f} s, {median / medians['neat-python']:.2f} of neat-python's time"
        )


def report_solve():
    for algorithm, name, goal in [
        ("bluesane", "CartPole-v1", None),
        ("blue-cma", "CartPole-v1", None),
        ("blue-cma", "MountainCarContinuous-v0", None),
        ("blue-cma", "Acrobot-v1", None),
        ("blue-cma", "Pendulum-v1", -250),  # it has no threshold of its own
    ]:
        results = [bs.evolve(bs.GymTask(name, goal=goal), algorithm, seed=seed) for seed in SEEDS]
        evaluations = [result.evaluations_to_solve or result.evaluations for result in results]
        print(
            f"{name}, {algorithm}: {sum(result.solved for result in results)} of {len(results)} solved; evaluations: "
            f"median {statistics.median(evaluations):,.0f}, most {max(evaluations):,}",
            flush=True,
        )


if __name__ == "__main__":
    PARTS = index_parts(report_activation, report_acrobot, report_cartpole, report_solve)
    for selected in sys.argv[1:] or list(PARTS)[:-1]:
        PARTS[selected]()
