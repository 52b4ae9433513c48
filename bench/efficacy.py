"""The evaluations that each algorithm needs, in Markdown. Usage: python bench/efficacy.py [PART...] [--runs N]"""

import argparse
import math
from functools import partial

import numpy as np
from compare_optimizers import Cmaes, Peer, Pycma, RandomSearch
from curves import CURVES
from loky import get_reusable_executor
from timing import index_parts

import bluesane as bs
from bluesane.registry.components import TASKS
from bluesane.registry.presets import ALGORITHMS, make_preset_components

FIRST_SEED = 1000  # every default was chosen on lower seeds
BUDGET, SHORT_BUDGET, LONG_BUDGET = 100_000, 30_000, 500_000
CLASSIC_TASKS = list(TASKS)[:5]
SANE_FAMILY = ("sane", "hierarchical-sane", "es-sane", "esp")
SIMILAR_POLES = bs.CartPole(
    half_lengths=(0.5, 0.4), pole_masses=(0.1, 0.08), velocities=False, start_angle=math.radians(1)
)
OTHER_TASKS = {"80% pole": SIMILAR_POLES, **CURVES}
CONTROL_STEPS = {"Hopper-v5": 400_000, "InvertedDoublePendulum-v5": 150_000, "Pendulum-v1": 300_000}
HELD_OUT_EPISODES = 100


def run_once(task, algorithm, blueprints, budget, seed):
    """Return (solved, evaluations, best fitness, last hidden size). An unsolved run counts its full budget."""
    result = bs.evolve(task, algorithm, blueprints=blueprints, seed=seed, max_evaluations=budget, threads=1)
    return result.solved, result.evaluations_to_solve or budget, result.fitness, result.history[-1]["hidden"]


def run_seeds(options, task, algorithm, blueprints=None, budget=BUDGET):
    seeds = range(FIRST_SEED, FIRST_SEED + options.runs)
    run = partial(run_once, task, algorithm, blueprints, budget)
    return np.array(list(get_reusable_executor(options.jobs).map(run, seeds))).T


def format_cell(solved, evaluations, *_):
    if not solved.any():
        return "none"
    mean = f"{evaluations.mean():,.0f}"
    return mean if solved.all() else f"> {mean} ({solved.sum():.0f})"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row("---", *["---:"] * (len(cells) - 1))


def compare(options, tasks, methods, budget=BUDGET):
    """A method is a function from a task to an algorithm and its blueprints."""
    print_header(f"within {budget:,}", *tasks)
    for label, method in methods.items():
        cells = []
        for name in tasks:
            task = OTHER_TASKS.get(name) or bs.get_task(name)
            cells.append(format_cell(*run_seeds(options, task, *method(task), budget)))
        print_row(label, *cells)


def make_fixed_method(algorithm, *blueprints):
    return lambda task: (algorithm, blueprints)


def report_algorithms(options):
    presets = {name: make_preset_components(name) for name in ALGORITHMS if "javasane" not in name}
    compare(options, TASKS, {f"`{name}`": make_fixed_method(parts[0], *parts[1]) for name, parts in presets.items()})


def report_peers(options):
    """Run the peers with tanh units and no bias, at a size and scale tuned on the two double-pole tasks."""

    def make_library_method(population_type):
        return lambda task: (Peer(population_type=population_type, hidden=1 if task.needs_memory else 2), ())

    methods = {
        "`cmaes` with restarts": make_library_method(Cmaes),
        "pycma with restarts": make_library_method(Pycma),
        "random guessing": make_fixed_method(Peer(population_type=RandomSearch, scale=4)),
    }
    compare(options, TASKS, methods, SHORT_BUDGET)
    compare(
        options,
        CLASSIC_TASKS,
        {"`cmaes` with restarts, one neuron": make_fixed_method(Peer(population_type=Cmaes))},
        SHORT_BUDGET,
    )


def report_ablation(options):
    plain, default = bs.CMA(hidden=1, mirrored=False, output_gain=0), bs.CMA()
    growth, curriculum = bs.GrowthBlueprint(), bs.DifficultyBlueprint()
    _, blueprints = make_preset_components("blue-cma")
    methods = {
        "plain CMA-ES, 5 logistic units, bias": make_fixed_method(
            plain.replace(hidden=5, activation="logistic", bias=True)
        ),
        "tanh units": make_fixed_method(plain.replace(hidden=5, bias=True)),
        "no bias": make_fixed_method(plain.replace(hidden=5)),
        "one unit": make_fixed_method(plain),
        "output weights start at 2": make_fixed_method(bs.CMA(hidden=1, mirrored=False)),
        "mirrored samples": make_fixed_method(bs.CMA(hidden=1)),
        "linear where no recurrence is needed: `CMA()`": make_fixed_method(default),
        "blueprints: `blue-cma`": make_fixed_method(default, *blueprints),
    }
    compare(options, CLASSIC_TASKS, methods, SHORT_BUDGET)
    methods = {
        "`CMA()`": make_fixed_method(default),
        "with growth": make_fixed_method(default, growth),
        "with difficulty": make_fixed_method(default, curriculum),
        "with all four: `blue-cma`": make_fixed_method(default, *blueprints),
    }
    compare(options, ["double-pole", "thesis", *OTHER_TASKS], methods, SHORT_BUDGET)


def measure_return(task, steps, omitted_key, settings, seed):
    """Return the mean held-out return of `blue-cma`'s champion, without the blueprint that has the `omitted_key`."""
    blueprints = [each for each in make_preset_components("blue-cma")[1] if each.key != omitted_key]
    options = {"blueprints": blueprints, "settings": settings, "max_total_steps": steps}
    policy = bs.evolve(task, "blue-cma", seed=seed, threads=1, **options).policy
    return bs.evaluate(policy, task, HELD_OUT_EPISODES, seed, threads=1).mean


def report_control(options):
    variants = {
        "complete": (None, {}),
        "without the survival blueprint": ("survival", {}),
        "with full-length episodes from the start": (None, {"episode.first_steps": 10**6}),
        "without the growth blueprint": ("growth", {}),
        "with one neuron instead of direct links": (None, {"direct": False}),
        "without normalization": (None, {"standardise": False}),
    }
    seeds = range(FIRST_SEED, FIRST_SEED + options.runs)
    print_header("`blue-cma`", *(f"{task}, {steps:,} steps" for task, steps in CONTROL_STEPS.items()))
    for label, variant in variants.items():
        jobs = (partial(measure_return, task, steps, *variant) for task, steps in CONTROL_STEPS.items())
        returns = (list(get_reusable_executor(options.jobs).map(job, seeds)) for job in jobs)
        print_row(
            label, *("{:,.0f} ({:,.0f} to {:,.0f})".format(*np.percentile(each, [50, 25, 75])) for each in returns)
        )


def report_difficulty(options):
    methods = {}
    for name in SANE_FAMILY:
        algorithm, _ = make_preset_components(name)
        methods |= {
            f"`{name}`": make_fixed_method(algorithm),
            f"`{name}` with difficulty": make_fixed_method(algorithm, bs.DifficultyBlueprint()),
        }
    compare(options, ["thesis", "80% pole"], methods, LONG_BUDGET)


def report_size(options):
    blueprints = {
        "the thesis's blueprint": bs.SizeBlueprint(min_hidden=1, max_hidden=60),
        "random resizing": bs.RandomSizeBlueprint(min_hidden=1, max_hidden=60),
        "`GrowthBlueprint`": bs.GrowthBlueprint(),
    }
    arms = [(f"fixed at {hidden}", hidden, []) for hidden in (1, 3, 5, 8, 12, 20, 60)]
    arms += [(f"{label} from {hidden}", hidden, [part]) for hidden in (1, 60) for label, part in blueprints.items()]
    print_header("`hierarchical-sane` on sine", "mean evaluations", "median error", "median last size")
    for label, hidden, parts in arms:
        results = run_seeds(options, CURVES["sine"], bs.HierarchicalSANE(hidden=hidden), parts, 2 * BUDGET)
        print_row(label, format_cell(*results), f"{-np.median(results[2]):.4f}", f"{np.median(results[3]):g}")


def run_parts(description, *functions):
    parts = index_parts(*functions)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; by default all")
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}; choose from {', '.join(parts)}")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    run_parts(__doc__, report_algorithms, report_peers, report_ablation, report_control, report_difficulty, report_size)
