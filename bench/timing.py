"""Side-by-side timing. Jobs are interleaved, so that a change in the machine's speed affects all of them."""

import statistics
import subprocess
import sys
import time

IMPORT_NUMPY = [sys.executable, "-c", "import numpy"]
BLUESANE = [sys.executable, "-m", "bluesane"]


def measure_best_rates(jobs, rounds=25):
    """Return the best rate of each job, which returns its amount of work. The first round warms up."""
    rates = dict.fromkeys(jobs, 0.0)
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start_time = time.perf_counter()
            work = job()
            rates[name] = max(rates[name], work / (time.perf_counter() - start_time))
    return rates


def measure_process_seconds(commands, rounds=21, **options):
    """Return the median time of each process. "{}" in a command stands for a seed that changes with the round."""
    seconds = {name: [] for name in commands}
    for seed in range(1000, 1000 + rounds):
        for name, command in commands.items():
            start_time = time.perf_counter()
            subprocess.run(
                [part.replace("{}", str(seed)) for part in command], check=True, capture_output=True, **options
            )
            seconds[name].append(time.perf_counter() - start_time)
    return {name: statistics.median(times) for name, times in seconds.items()}


def index_parts(*functions):
    """Key each function `report_<part>` by its part's name on the command line."""
    return {function.__name__.removeprefix("report_"): function for function in functions}
