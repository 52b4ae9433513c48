"""Studies on one core, with and without shared lanes.

Usage: python bench/lane_batching.py [TASK ...] [--scale FACTOR] [--rounds N]

The two alternate, and CPU time is counted. A TASK selects only its own studies.
"""

import argparse
import statistics
import sys

from workloads import STUDIES, Workload, measure_alternately

WORKLOADS = [
    *STUDIES,
    Workload("double-pole", "bluesane", 100),
    Workload("double-pole-no-velocity", "esp", 40),
    Workload("double-pole-damping", "blue-cma", 12),
    Workload("random-start-pole", "es-sane", 20),
    Workload("Acrobot-v1", "blue-cma", 20),
    Workload("Hopper-v5", "blue-cma", 8, max_evaluations=1500),
    Workload("car", "blue-cma", 8, max_evaluations=5000),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", choices=sorted({workload.task for workload in WORKLOADS}))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=1, help="each has new seeds (default: %(default)s)")
    options = parser.parse_args()
    print(
        "| task | algorithm | runs | separate lanes, s | shared lanes, s | times as fast |\n|---|---|--:|--:|--:|--:|"
    )
    ratios = []
    for workload in WORKLOADS:
        if options.tasks and workload.task not in options.tasks:
            continue
        workload = workload.scale_runs(options.scale)
        variants = [(sys.executable, workload._replace(shares_lanes=is_on)) for is_on in (False, True)]
        separate, shared = measure_alternately(variants, options.rounds)
        if separate._replace(seconds=0, peak_bytes=0) != shared._replace(seconds=0, peak_bytes=0):
            sys.exit(f"sharing lanes changed the results of {workload}")
        ratios.append(separate.seconds / shared.seconds)
        labels = f"| `{workload.task}` | `{workload.algorithm}` | {workload.run_count * options.rounds} |"
        print(labels, f"{separate.seconds:.2f} | {shared.seconds:.2f} | {ratios[-1]:.2f} |", flush=True)
    print(f"| geometric mean | | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
