"""Steps a second of each kernel variant, and whether the compiler vectorised them. Usage: python bench/kernels.py

Every wheel's test runs this. It fails unless the wide variants are clearly faster than the baseline, and the default
is as fast as any. With --json, it prints the rates and a seeded run's outcome, to compare one platform with another.
"""

import hashlib
import json
import os
import subprocess
import sys

import numpy as np
from timing import measure_best_rates

import bluesane as bs
from bluesane._backend import VARIANT, VARIANTS

MIN_SPEEDUP = 1.6  # over the baseline; unvectorised, fused multiply-adds alone gain less than this
TOLERANCE = 0.9  # some processors run an AVX-512 instruction as two halves, and so no faster than AVX2
ROUNDS = 3


def measure_rate():
    rng = np.random.default_rng(1000)
    networks = bs.Networks(rng.normal(size=(20_000, 12, 6)), rng.normal(size=(20_000, 12, 1)), "tanh")
    task = bs.get_task("esp-java").replace(max_steps=100)
    return measure_best_rates({"rate": lambda: task.evaluate(networks, threads=1).sum()})["rate"]


def measure_variant_rates():
    """Time each variant in processes of its own, since the variant is chosen at import."""
    rates = dict.fromkeys(VARIANTS, 0.0)
    for variant in VARIANTS * ROUNDS:
        output = subprocess.check_output(
            [sys.executable, __file__, "--one"], env=os.environ | {"BLUESANE_KERNEL": variant}
        )
        rates[variant] = max(rates[variant], float(output))
    return rates


def run_seeded():
    result = bs.evolve("double-pole", "sane", seed=1000)
    weights = np.concatenate([result.policy.network.input_weights, result.policy.network.output_weights], axis=2)
    return [result.evaluations, result.steps, hashlib.sha256(weights.tobytes()).hexdigest()[:16]]


def find_failures(rates):
    for variant in VARIANTS[1:]:
        if rates[variant] < MIN_SPEEDUP * rates["baseline"]:
            yield f"{variant} makes under {MIN_SPEEDUP} times the baseline's steps, so it is probably not vectorised"
    if rates[VARIANT] < TOLERANCE * max(rates.values()):
        yield f"the default, {VARIANT}, is slower than {max(rates, key=rates.get)}"


def main():
    if "--one" in sys.argv:
        print(measure_rate())
        return
    rates = measure_variant_rates()
    if "--json" in sys.argv:
        print(json.dumps({"rates": rates, "run": run_seeded()}))
    else:
        print("| variant | million steps a second | times the baseline |\n|---|--:|--:|")
        for variant, steps in rates.items():
            print(f"| {variant} | {steps / 1e6:.1f} | {steps / rates['baseline']:.2f} |")
    sys.exit("; ".join(find_failures(rates)) or None)


if __name__ == "__main__":
    main()
