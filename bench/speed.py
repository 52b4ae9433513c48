"""Steps a second beside numba and JAX, in one run. Usage: python bench/speed.py"""

import os
import subprocess
import sys

import compare_compilers
import numpy as np
from timing import BLUESANE, IMPORT_NUMPY, measure_best_rates, measure_process_seconds

import bluesane as bs
from bluesane._util.provenance import get_provenance

TASK = bs.get_task("esp-java")
# 200 networks a generation, but for hierarchical-sane, which has JavaSANE's default sizes.
COMPLETE_RUNS = {
    "sane": {"hidden": 12},
    "bluesane": {"hidden": 12},
    "hierarchical-sane": {},
    "es-sane": {"teams": 200},
    "esp": {},
}


def make_random_networks(count, activation):
    rng = np.random.default_rng(1000)
    return bs.Networks(rng.normal(size=(count, 12, 6)), rng.normal(size=(count, 12, 1)), activation)


def make_long_lived_networks(count, activation):
    """Return slightly perturbed copies of an evolved solution."""
    algorithm = bs.SANE(hidden=12, activation=activation)
    results = (bs.evolve(TASK.replace(max_steps=100_000), algorithm, seed=seed) for seed in range(1000, 1100))
    solution = next(result for result in results if result.solved).policy.network
    noise = np.random.default_rng(1000).normal(0, 1e-4, (count, 12, 6))
    noise[0] = 0
    return bs.Networks(solution.input_weights + noise, solution.output_weights.repeat(count, axis=0), activation)


def make_evaluation_job(task, networks, threads=1):
    return lambda: task.evaluate(networks, threads=threads).sum()


def make_run_job(algorithm, settings):
    return lambda: bs.evolve("thesis", algorithm, settings=settings, seed=1000, generations=200, threads=1).steps


def report_one_core():
    batches = {"tuned numba": compare_compilers.make_tuned_numba_job(), "JAX": compare_compilers.make_jax_job()}
    singles = {"plain numba": compare_compilers.make_plain_numba_job()}
    for activation in ("logistic", "tanh"):
        batches[f"256 long-lived networks, {activation}"] = make_evaluation_job(
            TASK, make_long_lived_networks(256, activation)
        )
        # Several batches in a row, because one takes less time than refilling the caches after a peer's job.
        random = make_evaluation_job(TASK, make_random_networks(2000, activation))
        batches[f"2,000 random networks, {activation}"] = lambda job=random: sum(job() for _ in range(10))
        episode = make_evaluation_job(TASK.replace(max_steps=100_000), make_long_lived_networks(1, activation))
        singles[f"one 100,000-step episode, {activation}"] = episode
    for algorithm, settings in COMPLETE_RUNS.items():
        batches[f"whole run of `{algorithm}` on `thesis`"] = make_run_job(algorithm, settings)
    rates = measure_best_rates(batches | singles)
    print("| one core | million steps a second | times the peer |\n|---|--:|--:|")
    for group in (batches, singles):
        for name in group:
            print(f"| {name} | {rates[name] / 1e6:.1f} | {rates[name] / rates[next(iter(group))]:.2f} |")


def main():
    print(get_provenance(), end="\n\n")
    networks = make_long_lived_networks(4096, "logistic")
    rates = measure_best_rates({threads: make_evaluation_job(TASK, networks, threads) for threads in (1, 2)}, rounds=15)
    print(f"Two threads on 4,096 long-lived networks: {rates[2] / rates[1]:.2f} times one.\n")

    seconds = measure_process_seconds({"numpy": IMPORT_NUMPY, "run": [*BLUESANE, "run", "double-pole", "--seed", "{}"]})
    run, numpy = seconds["run"], seconds["numpy"]
    print(f"`bluesane run double-pole`: {run:.3f} s, {run / numpy:.1f} times importing NumPy.")
    if sys.platform == "linux":
        code = (
            "from bluesane.cli.main import main; main(['run', 'double-pole']); print(open('/proc/self/status').read())"
        )
        status = subprocess.check_output([sys.executable, "-c", code], text=True)
        print(f"Its peak memory: {int(status.partition('VmHWM:')[2].split()[0]) / 1024:.0f} MB.\n")
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # JAX would use every core
    report_one_core()


if __name__ == "__main__":
    main()
