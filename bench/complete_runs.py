"""Complete studies and lone runs on one core, beside another version.

Usage: python bench/complete_runs.py OTHER_PYTHON [studies] [lone] [memory] [--scale FACTOR] [--rounds N]

OTHER_PYTHON is an interpreter that has the other version installed. The two alternate, and CPU time is counted.
Without a part's name, the studies and the lone runs are timed.
"""

import argparse
import os
import statistics
import sys

from workloads import STUDIES, Workload, measure_alternately, run_in_subprocess

LONE_RUNS = [
    Workload("Pendulum-v1", "blue-cma", 5, is_study=False),
    Workload("car", "blue-cma", 3, max_evaluations=5000, is_study=False),
]
MEMORY_WORKLOADS = [
    Workload("single-pole", "sane", 1000),
    Workload("Pendulum-v1", "blue-cma", 1000, max_evaluations=60),
]
MEMORY_GROWTH = 10  # in the number of runs
COLUMNS = ["solved", "mean evaluations to solve", "evaluations/s", "CPU s"]


def format_cells(measurement):
    to_solve = measurement.evaluations_to_solve
    mean = f"{statistics.fmean(to_solve):,.0f}" if to_solve else "none"
    return [str(len(to_solve)), mean, f"{measurement.evaluation_rate:,.0f}", f"{measurement.seconds:.2f}"]


def report_times(workloads, options):
    print("\nEach cell is the other version's value, then this one's.\n")
    print("| task | algorithm | runs |", " | ".join(COLUMNS), "| time ratio | rate ratio |")
    print("|---|---|" + "--:|" * (len(COLUMNS) + 3))
    all_ratios = []
    for workload in workloads:
        workload = workload.scale_runs(options.scale)
        variants = [(options.other_python, workload), (sys.executable, workload)]
        other, current = measure_alternately(variants, options.rounds)
        cells = map(", ".join, zip(format_cells(other), format_cells(current), strict=True))
        ratios = current.seconds / other.seconds, current.evaluation_rate / other.evaluation_rate
        all_ratios.append(ratios)
        labels = f"`{workload.task}`", f"`{workload.algorithm}`", str(workload.run_count * options.rounds)
        print("|", " | ".join([*labels, *cells, *map("{:.2f}".format, ratios)]), "|", flush=True)
    means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*all_ratios, strict=True))
    print("| geometric mean |" + " |" * (len(COLUMNS) + 2), " | ".join(means), "|")


def report_memory(options):
    print(f"\n| task | algorithm | runs | peak, MB | with {MEMORY_GROWTH} times the runs | ratio |")
    print("|---|---|--:|--:|--:|--:|")
    for workload in MEMORY_WORKLOADS:
        workload = workload.scale_runs(options.scale)
        small, large = (
            run_in_subprocess(sys.executable, workload.scale_runs(factor)).peak_bytes / 2**20
            for factor in (1, MEMORY_GROWTH)
        )
        labels = f"| `{workload.task}` | `{workload.algorithm}` | {workload.run_count:,} |"
        print(labels, f"{small:.0f} | {large:.0f} | {large / small:.2f} |", flush=True)


PARTS = {
    "studies": lambda options: report_times(STUDIES, options),
    "lone": lambda options: report_times(LONE_RUNS, options),
    "memory": report_memory,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other_python", type=os.path.abspath)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=1, help="each has new seeds (default: %(default)s)")
    options = parser.parse_args()
    for name in options.parts or ("studies", "lone"):
        PARTS[name](options)


if __name__ == "__main__":
    main()
