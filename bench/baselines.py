"""CoSyNE, NEAT and blueprints on NEAT, in Markdown. Usage: python bench/baselines.py [PART...] [--runs N]"""

import math
import time
from functools import partial

import numpy as np
from compare_optimizers import NeatPython, make_balance_fitness
from efficacy import (
    BUDGET,
    CLASSIC_TASKS,
    FIRST_SEED,
    SHORT_BUDGET,
    format_cell,
    print_header,
    print_row,
    run_parts,
    run_seeds,
)
from loky import get_reusable_executor
from scipy.stats import mannwhitneyu

import bluesane as bs

CORNERS = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
CONTROL_TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
SMALL_BUDGET, TIMED_POPULATION = 10_000, 150


def compute_xor_fitness(a, b, c, d):
    """Return Stanley and Miikkulainen's fitness of four outputs in 0 .. 1, or the maximum if all round correctly."""
    return 16.0 if a < 0.5 <= b and d < 0.5 <= c else (2 - a + b + c - d) ** 2


XOR = bs.FunctionTask(
    lambda network: compute_xor_fitness(*network(CORNERS)[:, 0].tolist()), 2, 1, goal=16, output_low=0, output_high=1
)


def make_sine_fitness(points, noise):
    inputs = np.linspace(-1, 1, points)[:, None]
    targets = 0.7 * np.sin(4 * inputs) + np.random.default_rng(0).normal(0, noise, inputs.shape)
    return lambda network: -float(np.square(network(inputs) - targets).mean())


NOISY_SINE = bs.FunctionTask(make_sine_fitness(12, 0.15), 1, 1, goal=-0.02, validation=make_sine_fitness(50, 0))
PUBLISHED_NEAT = bs.NEAT(
    activation="logistic",
    bias=True,
    steepness=4.9,
    networks=150,
    species=None,
    node_rate=0.03,
    link_rate=0.05,
    redraw_rate=0.1,
    initial_scale=2,
    mutation_scale=1,
)


def get_task(name):
    return {"XOR": XOR, "noisy sine": NOISY_SINE}.get(name) or bs.get_task(name)


def print_table(options, tasks, methods, budget):
    """Print a row for each algorithm or preset in `methods`, and return the results by method and task."""
    print_header(f"within {budget:,}", *tasks)
    results_by_method = {}
    for label, method in methods.items():
        results_by_method[label] = [run_seeds(options, get_task(name), method, None, budget) for name in tasks]
        print_row(label, *(format_cell(*each) for each in results_by_method[label]))
    return results_by_method


def report_solving(options):
    print_table(options, CLASSIC_TASKS, {"`cosyne`": "cosyne"}, BUDGET)
    print_table(options, CONTROL_TASKS, {"`cosyne`": "cosyne"}, SMALL_BUDGET)


def report_eant(options):
    print(bs.compare(XOR, ["neat", "eant"], runs=options.runs, seed=1000, max_evaluations=BUDGET, jobs=options.jobs))


def report_published(options):
    print_table(options, ["XOR", "double-pole"], {"`neat`, as published": PUBLISHED_NEAT}, BUDGET)


def report_ablation(options):
    methods = {
        "`neat`": bs.NEAT(),
        "without species": bs.NEAT(species=None, threshold=math.inf),
        "without growth": bs.NEAT(node_rate=0, link_rate=0),
        "without mating": bs.NEAT(mating_rate=0),
    }
    print_table(options, ["XOR"], methods, SMALL_BUDGET)


def report_blueprints(options):
    """Add the Mann-Whitney p-value, ranking by evaluations and then, among unsolved runs, by fitness."""

    def compute_ranks(results):
        return results[1] - (1 - results[0]) * np.tanh(results[2] / 1000) / 2

    methods = {"`neat`": "neat", "`blue-neat`": "blue-neat"}
    for tasks, budget in (["XOR", *CLASSIC_TASKS], BUDGET), ([*CONTROL_TASKS, "noisy sine"], SMALL_BUDGET):
        plain, blue = print_table(options, tasks, methods, budget).values()
        print_row(
            "p",
            *(
                f"{mannwhitneyu(compute_ranks(a), compute_ranks(b)).pvalue:.2g}"
                for a, b in zip(plain, blue, strict=True)
            ),
        )


def report_thesis(options):
    """Compare blueprints on a task where search stagnates, and which has an easier form."""
    structure, difficulty = bs.StructureBlueprint(), bs.DifficultyBlueprint()
    arms = {"`neat`": [], "with structure": [structure], "with difficulty": [difficulty]}
    print_header(f"`thesis`, within {SHORT_BUDGET:,}", "mean evaluations", "median fitness")
    for label, parts in (arms | {"with both: `blue-neat`": [structure, difficulty]}).items():
        results = run_seeds(options, "thesis", "neat", parts, SHORT_BUDGET)
        print_row(label, format_cell(*results), f"{np.median(results[2]):,.0f}")


def report_pruning(options):
    """Continue long after solving one pole, which needs no hidden node."""
    task = bs.get_task("single-pole").replace(max_steps=200)
    print_header("from 8 nodes, after 100 generations", "nodes", "links")
    for name in ("neat", "blue-neat"):
        limits = {"settings": {"hidden": 8}, "generations": 100, "stop_when_solved": False, "threads": 1}
        last_rows = [bs.evolve(task, name, seed=FIRST_SEED + run, **limits).history[-1] for run in range(options.runs)]
        print_row(f"`{name}`", *(f"{np.mean([last[key] for last in last_rows]):.1f}" for key in ("nodes", "links")))


def report_neat_python(options):
    """Run neat-python with 20 genomes, tanh units and no bias, as tuned on the two double-pole tasks."""

    def run_peer(name, seed):
        task = bs.get_task(name)
        peer = NeatPython(
            make_balance_fitness(task), task.n_inputs, seed, genomes=20, scale=0.3, recurrent=task.needs_memory
        )
        return peer.evolve(SHORT_BUDGET, task.max_steps).solved, min(peer.evaluations, SHORT_BUDGET)

    seeds, names = range(FIRST_SEED, FIRST_SEED + options.runs), CLASSIC_TASKS[:4]
    print_header(f"within {SHORT_BUDGET:,}", *names)
    runs = (list(get_reusable_executor(options.jobs).map(partial(run_peer, name), seeds)) for name in names)
    print_row("neat-python", *(format_cell(*np.array(each).T) for each in runs))


def report_speed(options):
    """Measure evaluations a second on one core, breeding included. The libraries alternate seed by seed."""
    pole, corners = bs.get_task("double-pole"), CORNERS.tolist()

    def score_xor(network):
        return compute_xor_fitness(*(network.activate(corner)[0] / 2 + 0.5 for corner in corners))

    problems = {  # bluesane's task, neat-python's fitness, the budget, and the goal
        "XOR, 30 generations": (XOR, score_xor, 30 * TIMED_POPULATION, math.inf),
        "`double-pole`, 3 generations": (pole.replace(max_steps=1000), None, 3 * TIMED_POPULATION, math.inf),
        "`double-pole`, until solved": (pole, None, SHORT_BUDGET, pole.max_steps),
    }
    print_header(f"{TIMED_POPULATION} genomes", "`neat`", "neat-python", "ratio")
    for label, (task, fitness, budget, goal) in problems.items():
        limits = {"max_evaluations": budget, "stop_when_solved": goal < math.inf, "threads": 1}
        shape = {"genomes": TIMED_POPULATION, "scale": 0.3, "bias": 0.3 * (not task.symmetric)}
        rounds = []
        for seed in range(FIRST_SEED - 1, FIRST_SEED + min(options.runs, 10)):
            start_time = time.process_time()
            evaluations = bs.evolve(task, bs.NEAT(networks=TIMED_POPULATION), seed=seed, **limits).evaluations
            split_time = time.process_time()
            peer = NeatPython(fitness or make_balance_fitness(task), task.n_inputs, seed, **shape).evolve(budget, goal)
            rounds.append(
                [[evaluations, peer.evaluations], [split_time - start_time, time.process_time() - split_time]]
            )
        rate, peer_rate = np.divide(*np.sum(rounds[1:], axis=0))  # the first warms up
        print_row(label, f"{rate:,.0f}", f"{peer_rate:,.0f}", f"{rate / peer_rate:.1f}")


if __name__ == "__main__":
    run_parts(
        __doc__,
        report_solving,
        report_eant,
        report_published,
        report_ablation,
        report_blueprints,
        report_thesis,
        report_pruning,
        report_neat_python,
        report_speed,
    )
