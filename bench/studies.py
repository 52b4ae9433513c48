"""Times studies, and measures their memory and the soundness of their verdicts.

python bench/studies.py [thesis] [jobs] [memory] [verdicts] [false_winners]
"""

import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import index_parts

REPEATS = 5
THESIS_ARMS = ["sane", "bluesane", "bluesane:new_half_lengths=0.06,0.06"]
THESIS_FORM = {"hidden": 12, "activation": "logistic", "bias": True, "credit": "sum"}
LIBRARY_CALL = """
import time, bluesane as bs
compare, start_time = bs.compare, time.perf_counter()
compare("thesis", "bluesane", runs=200, generations=200, settings={settings}, jobs={jobs})
print(time.perf_counter() - start_time)
"""


def time_command(*arguments):
    """Return the seconds of `bluesane compare --out` from start to exit, and its largest process's peak MB."""
    form = [f"--set={name}={value}" for name, value in THESIS_FORM.items()]
    with tempfile.TemporaryDirectory() as directory:
        line = [
            sys.executable,
            "-m",
            "bluesane",
            "compare",
            "thesis",
            *form,
            *arguments,
            "--out",
            Path(directory, "out"),
        ]
        start_time = time.perf_counter()
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start_time, status
    if status:
        sys.exit(f"failed: {line}")
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def time_library(jobs):
    return float(subprocess.check_output([sys.executable, "-c", LIBRARY_CALL.format(settings=THESIS_FORM, jobs=jobs)]))


def report_thesis():
    arms = [f"--algorithm={arm}" for arm in THESIS_ARMS]
    seconds = min(time_command(*arms, "--runs=10", "--generations=200")[0] for _ in range(REPEATS))
    print(f"30 runs of 200 generations, with statistics and files: {seconds:.2f} s")


def report_jobs():
    def time_with_jobs(count):
        return time_command("--runs=200", "--generations=200", f"--jobs={count}")[0]

    for name, measure in (("bs.compare", time_library), ("the whole command", time_with_jobs)):
        one, two = map(min, zip(*[(measure(1), measure(2)) for _ in range(REPEATS)], strict=True))
        print(f"200 runs, {name}: {one:.2f} s with one job, {two:.2f} s with two, {one / two:.2f} times the rate")


def report_memory():
    small, large = (time_command(f"--runs={runs}", "--generations=20", "--jobs=2")[1] for runs in (1000, 10_000))
    print(f"peak memory: {small:.0f} MB at 1,000 runs, {large:.0f} MB at 10,000, {large / small:.2f} times as much")


def report_verdicts(repeats=1000, runs=30):
    """Compare SANE with itself on disjoint seeds, and then with the second sample's costs doubled."""
    import bluesane as bs
    from bluesane.studies.summary import summarize_runs

    options = {"settings": {"max_steps": 100, "neurons": 50, "teams": 50}, "max_evaluations": 20_000, "jobs": 1}
    pool = bs.compare("double-pole", "sane", runs=2 * runs * repeats, seed=1000, **options).runs

    def scale_cost(run, label, factor, budget):
        cost = (run["evaluations_to_solve"] or run["evaluations"]) * factor
        solved = run["solved"] and cost <= budget
        costs = {"evaluations": min(cost, budget), "evaluations_to_solve": cost if solved else None}
        return run | {"algorithm": label, "solved": solved} | costs

    costs = sorted(run["evaluations"] for run in pool)
    for name, budget in (("no budget", math.inf), ("a budget at the 70th percentile", costs[len(costs) * 7 // 10])):
        rates = {}
        for factor in (1, 2):
            hits = 0
            for start in range(0, len(pool), 2 * runs):
                table = [scale_cost(run, "a", 1, budget) for run in pool[start : start + runs]]
                table += [scale_cost(run, "b", factor, budget) for run in pool[start + runs : start + 2 * runs]]
                better = summarize_runs(table)[0]["comparisons"][0]["verdict"]["better"]
                hits += better is not None if factor == 1 else better == "a"
            rates["against itself" if factor == 1 else "twofold"] = hits / repeats
        print(f"share of {repeats} studies called significant, with {name}: {json.dumps(rates)}")


def report_false_winners(repeats=1000, runs=30):
    """Count false positives among two arms, and ten, drawn from one distribution and read from a CSV file."""
    import numpy as np

    import bluesane as bs

    rng = np.random.default_rng(1000)
    generators = {
        "fitness": lambda: f"{rng.normal(200, 50)}",
        # Log-normal costs, of which a budget cuts off about a fifth.
        "solved,evaluations": lambda: f"{(cost := math.ceil(rng.lognormal(8, 0.7))) <= 5400},{min(cost, 5400)}",
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "runs.csv")
        for arms, (columns, draw) in itertools.product((2, 10), generators.items()):
            hits = 0
            for _ in range(repeats):
                lines = (f"arm {arm},{seed},{draw()}\n" for arm in range(arms) for seed in range(runs))
                path.write_text(f"algorithm,seed,{columns}\n{''.join(lines)}")
                hits += any(row["verdict"] in ("better", "worse") for row in bs.load_study(path).rows)
            print(f"{arms} equal arms with {columns}: a difference in {hits / repeats:.1%} of {repeats} studies")


if __name__ == "__main__":
    parts = index_parts(report_thesis, report_jobs, report_memory, report_verdicts, report_false_winners)
    for selected in sys.argv[1:] or ["thesis", "jobs", "memory"]:
        parts[selected]()
