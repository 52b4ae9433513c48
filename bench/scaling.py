"""How time and memory grow with the job. Usage: python bench/scaling.py [kernel] [growth] [tasks] [commands]"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from timing import BLUESANE, index_parts, measure_best_rates

import bluesane as bs
from bluesane.registry.components import TASKS
from bluesane.registry.presets import ALGORITHMS

# The settings that give each algorithm about this many networks a generation.
POPULATIONS = {
    "sane": lambda n: {"neurons": n, "teams": n},
    "hierarchical-sane": lambda n: {"neurons": max(n, 20), "teams": n},
    "hierarchical-sane, ten neurons a team": lambda n: {"neurons": 10 * n, "teams": n},
    "es-sane": lambda n: {"neurons": 3 * n // 10, "offspring": 12 * n // 10, "teams": n},
    "esp": lambda n: {"subpopulation": max(4, n // 10)},
    "blue-cma": lambda n: {"samples": n},
}
# Poles that hang, so that every episode lasts and the work is the same whatever evolves.
HANGING_POLES = bs.CartPole(gravity=9.8, max_force=0.1, least_force=0, max_steps=20)


def print_table(header, rows):
    print("| " + " | ".join(header) + " |\n|---|" + "--:|" * (len(header) - 1))
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()


def report_kernel():
    """Million steps a second by hidden size, for 64 networks that last and for one."""
    sizes, rng = (1, 2, 5, 12, 20, 50, 120, 200), np.random.default_rng(1000)

    def measure_rate(count, hidden, activation, recurrent):
        task = HANGING_POLES.replace(max_steps=max(50, 200_000 // (count * (hidden if recurrent else 1) ** 0.5) // 4))
        weights = (rng.normal(size=(count, hidden, width)) for width in (6, 1, hidden))
        networks = bs.Networks(
            next(weights), next(weights), activation, recurrent_weights=next(weights) if recurrent else None
        )
        return f"{measure_best_rates({0: lambda: task.evaluate(networks, threads=1).sum()}, 5)[0] / 1e6:.1f}"

    print_table(
        ["networks", *map(str, sizes)],
        (
            [
                f"{count}, {activation}{', recurrent' * recurrent}",
                *(measure_rate(count, h, activation, recurrent) for h in sizes),
            ]
            for count, recurrent, activation in itertools.product((64, 1), (False, True), ("tanh", "logistic"))
        ),
    )


def measure_cost(algorithm, settings, generations):
    """Return the minimum seconds of a few runs, and the peak bytes of one."""

    def run():
        start_time = time.perf_counter()
        result = bs.evolve(
            HANGING_POLES,
            algorithm.partition(",")[0],
            blueprints=[],
            settings=settings,
            generations=generations,
            stop_when_solved=False,
            seed=1000,
            threads=1,
        )
        # CMA's generations grow when it restarts, so time is for as many evaluations as the first one's size implies.
        nominal_evaluations = result.history[0]["evaluations"] * generations
        return (time.perf_counter() - start_time) * nominal_evaluations / result.evaluations

    seconds = min(run() for _ in range(5))
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


def report_growth():
    """How many times the time, and then the memory, grow when one size grows tenfold."""

    def measure_ratios(name, make_settings):
        series = [
            [measure_cost(name, make_settings(n), 10) for n in (10, 100, 1000, 10_000, 100_000)],
            [measure_cost(name, make_settings(100), generations) for generations in (200, 2000)],
            [
                measure_cost(name, make_settings(100) | {"hidden": hidden} | get_capacity_settings(name), 20)
                for hidden in (2, 20, 200)
            ],
        ]
        return np.array([large / small for one in series for small, large in itertools.pairwise(one)]).T

    def get_capacity_settings(name):
        return {"sane": {"neurons": 400}, "hierarchical-sane": {"neurons": 400}, "es-sane": {"max_team": 400}}.get(
            name, {}
        )

    sizes = ["100 networks", "1,000", "10,000", "100,000", "2,000 generations", "20 hidden", "200"]
    ratios = {name: measure_ratios(name, make_settings) for name, make_settings in POPULATIONS.items()}
    for index, quantity in enumerate(["time", "memory"]):
        print_table(
            [f"{quantity}, up to", *sizes],
            ([name, *(f"{x:.1f}" for x in both[index])] for name, both in ratios.items()),
        )


def report_tasks():
    """Median milliseconds of a run from Python, to a solution or 20,000 evaluations."""

    def measure_milliseconds(task, algorithm):
        runs = (bs.evolve(task, algorithm, seed=seed, max_evaluations=20_000, threads=1) for seed in range(1000, 1011))
        return f"{1000 * np.median([run.seconds for run in runs]):.0f}"

    print_table(
        ["task", *ALGORITHMS],
        ([task, *(measure_milliseconds(task, algorithm) for algorithm in ALGORITHMS)] for task in TASKS),
    )


def report_commands():
    """Whole processes: seconds and peak megabytes at a usual size N, and at ten times it."""
    run = "--seed 1000 --set stop_when_solved=false --out"
    lines = {
        f"run thesis -a bluesane --generations N {run} poleN": 200,
        f"run compiled_task.py --max-evaluations N {run} craneN": 5000,
        f"run gym:CartPole-v1 --max-total-steps N {run} gymN": 20_000,
        f"run function_task.py --max-evaluations N {run} xorN": 5000,
        "resume poleN": 200,
        "evaluate crane5000 --episodes N": 100,
        "evaluate gym20000 --episodes N": 100,
        "evaluate compiled_task.py:PID --episodes N": 100,
        "play crane5000 --set max_steps=N --overwrite": 200,
        "export poleN policyN.c": 200,
        "plot poleN --overwrite": 200,
        "compare thesis -a sane -a bluesane --generations 200 --runs N --jobs 1 --out studyN": 10,
        "report studyN": 10,
        "replicate thesis --original --runs N --jobs 1 --out thesisN": 10,
        "javasane popN N 1 --domain thesis": 200,
    }
    with tempfile.TemporaryDirectory() as directory:
        for name in ("compiled_task.py", "function_task.py"):
            shutil.copy(Path(__file__).parents[1] / "examples" / name, directory)

        def measure_command(line):
            start_time = time.perf_counter()
            process = subprocess.Popen(BLUESANE + line.split(), cwd=directory, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), line)
            return time.perf_counter() - start_time, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

        def make_row(line, size):
            usual, tenfold = (measure_command(line.replace("N", str(count))) for count in (size, 10 * size))
            cells = f"{usual[0]:.2f}", f"{tenfold[0]:.2f}", f"{usual[1]:.0f}", f"{tenfold[1]:.0f}"
            return [f"`{line.partition(' --seed')[0]}`", f"{size:,}", *cells]

        measure_command("list compiled_task.py")  # compiles into the cache
        print_table(["command", "N", "s", "s at 10 N", "MB", "MB at 10 N"], itertools.starmap(make_row, lines.items()))


if __name__ == "__main__":
    for name, part in index_parts(report_kernel, report_growth, report_tasks, report_commands).items():
        if name in sys.argv or len(sys.argv) == 1:
            print(part.__doc__, end="\n\n")
            part()
