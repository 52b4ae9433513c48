"""Measures the false positives of a study's verdicts, the accuracy of its p-values, and the time of `report`.

python bench/false_positives.py [levels | approximation]
python bench/false_positives.py speed OTHER_PYTHON

It exits with status 1 if a rate exceeds 6%, or if `report` takes over twice as long as under OTHER_PYTHON.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bluesane._util.fitness import compute_ranks
from bluesane.studies import statistics
from bluesane.studies.summary import summarize_runs

STUDY_COUNT = 2000
RUN_COUNTS = [(1, 30), (3, 3), (3, 30), (30, 30)]
MAX_RATE = 0.06
MAX_TIME_RATIO = 2
SEED = 1000
ARM_COUNT = 100
REPEATS = 3


def make_fitness_runs(values):
    return [{"fitness": float(value)} for value in values]


def draw_costs(rng, run_count, generation_size=1, budget=np.inf):
    """Return runs with log-normal costs, whose median is about 3,000, rounded up to a complete generation."""
    costs = generation_size * np.ceil(rng.lognormal(8, 0.7, run_count) / generation_size)
    return [
        {"solved": bool(cost <= limit), "evaluations": int(min(cost, limit)), "evaluations_to_solve": int(cost)}
        for cost, limit in zip(costs, np.broadcast_to(budget, run_count), strict=True)
    ]


def draw_rare_solutions(rng, run_count):
    """Return runs of which about a fifth are solved, so that the data choose between fitness and costs."""
    runs = draw_costs(rng, run_count, budget=1650)
    return [run | {"fitness": float(min(round(16_500 / run["evaluations_to_solve"]), 10))} for run in runs]


# Each draws the runs of one arm. The arm's index changes at most its budget.
SCENARIOS = {
    "fitness, 5 values": lambda rng, count, arm: make_fitness_runs(rng.integers(5, size=count)),
    "fitness, 90% tied": lambda rng, count, arm: make_fitness_runs(rng.random(count) < 0.1),
    "costs, a fifth unsolved": lambda rng, count, arm: draw_costs(rng, count, budget=5400),
    "tied costs, half unsolved": lambda rng, count, arm: draw_costs(rng, count, 1000, 3000),
    "tied fitness, a fifth solved": lambda rng, count, arm: draw_rare_solutions(rng, count),
    "costs, first budget smaller": lambda rng, count, arm: draw_costs(rng, count, 100, (2500, 10_000)[arm]),
    "costs, second budget smaller": lambda rng, count, arm: draw_costs(rng, count, 100, (10_000, 2500)[arm]),
    "costs, random budgets": lambda rng, count, arm: draw_costs(rng, count, 100, rng.integers(2000, 8000, count)),
}


def report_levels():
    """Print the fraction of null studies that have a significant verdict, and return whether all are in bounds."""
    print("| runs of both arms |", " | ".join(f"{first} against {second}" for first, second in RUN_COUNTS), "|")
    rates = []
    for name, draw_runs in SCENARIOS.items():
        for run_counts in RUN_COUNTS:
            rng = np.random.default_rng(SEED)
            significant_count = 0
            for _ in range(STUDY_COUNT):
                arms = (draw_runs(rng, count, arm) for arm, count in enumerate(run_counts))
                runs = [run | {"algorithm": label} for label, arm in zip("ab", arms, strict=True) for run in arm]
                significant_count += summarize_runs(runs)[0]["comparisons"][0]["verdict"]["significant"]
            rates.append(significant_count / STUDY_COUNT)
        print(f"| {name} |", " | ".join(f"{rate:.1%}" for rate in rates[-len(RUN_COUNTS) :]), "|", flush=True)
    return max(rates) <= MAX_RATE


def report_approximation(permutation_count=200_000):
    """Print the tail probability, by random permutation, of the arrangements whose p-value is below a level."""
    rng = np.random.default_rng(SEED)
    for (first, second), generation_size in itertools.product([(30, 30), (100, 100), (10, 500)], (1, 400)):
        runs = draw_costs(rng, first + second, generation_size, 5600)
        costs, solved = (np.array([run[column] for run in runs]) for column in ("evaluations", "solved"))
        subsets = np.array([rng.choice(len(runs), first, replace=False) for _ in range(permutation_count)])
        log_rank_scores, _ = statistics.compute_log_rank_scores(costs[:0:-1], solved[:0:-1], costs[:1], solved[:1])
        for name, scores, unit in (("rank", compute_ranks(costs), 0.5), ("log-rank", log_rank_scores, 0)):
            sums = scores[subsets].sum(axis=1)
            ratios = []
            for quantile in (0.005, 0.025, 0.975, 0.995):
                index = sums.argsort()[int(quantile * permutation_count)]
                expected = 2 * min(np.mean(sums <= sums[index] + 1e-9), np.mean(sums >= sums[index] - 1e-9))
                arranged = np.concatenate([scores[subsets[index]], np.delete(scores, subsets[index])])
                ratios.append(statistics.compute_permutation_p(arranged, first, unit) / expected)
            print(
                f"{first} against {second}, {name}, generations of {generation_size}: "
                f"p is {min(ratios):.2f} to {max(ratios):.2f} times the sampled value"
            )


def time_report(python, path, options):
    start_time = time.perf_counter()
    command = [python, "-m", "bluesane", "report", path.name, *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=path.parent)
    return time.perf_counter() - start_time


def report_speed(other_python):
    """Print the time of `report` on 100 arms of 30 runs, and return whether it is within twice `other_python`'s."""
    rng = np.random.default_rng(SEED)
    pythons = (sys.executable, Path(other_python).absolute())
    ratios = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "runs.csv")
        for name in ("fitness, 5 values", "costs, a fifth unsolved", "costs, first budget smaller"):
            arms = [SCENARIOS[name](rng, 30, arm % 2) for arm in range(ARM_COUNT)]
            lines = [["algorithm", "seed", *arms[0][0]]]
            lines += [
                [f"arm{arm}", seed, *run.values()] for arm in range(ARM_COUNT) for seed, run in enumerate(arms[arm])
            ]
            path.write_text("\n".join(",".join(map(str, line)) for line in lines))
            for options, repeats in (([], REPEATS), (["--baseline", "all"], 1)):
                times = [[time_report(python, path, options) for python in pythons] for _ in range(repeats)]
                seconds, other_seconds = np.min(times, axis=0)
                ratios.append(seconds / other_seconds)
                print(name, *options, f"- {seconds:.2f} s against {other_seconds:.2f} s: {ratios[-1]:.2f}", flush=True)
    return max(ratios) <= MAX_TIME_RATIO


if __name__ == "__main__":
    match sys.argv[1:]:
        case [] | ["levels"]:
            sys.exit(not report_levels())
        case ["approximation"]:
            report_approximation()
        case ["speed", other]:
            sys.exit(not report_speed(other))
        case _:
            sys.exit(__doc__)
