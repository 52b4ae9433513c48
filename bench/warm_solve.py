"""A warm solve of `double-pole`, beside pycma with numba and a linear policy. Usage: python bench/warm_solve.py"""

import math
import statistics
import time

import cma
import compare_compilers
import numpy as np

import bluesane as bs

TASK = bs.get_task("double-pole")
STEPS, START_ANGLE, MIN_FORCE, FRICTION = TASK.max_steps, TASK.start_angle, TASK.least_force, TASK.cart_friction
_step = compare_compilers.make_step(math.sin, math.cos)


@compare_compilers.inline
def run_episode(w):
    s = (0.0, 0.0, START_ANGLE, 0.0, 0.0, 0.0)
    for steps in range(1, STEPS + 1):
        total = w[0] * s[0] + w[1] * s[1] + w[2] * s[2] + w[3] * s[3] + w[4] * s[4] + w[5] * s[5]
        force = math.copysign(max(MIN_FORCE, min(10.0, 10 * abs(total))), total)
        # The track's friction is held over the step, which saves pycma's simulator a little work.
        s, has_fallen = _step(s, force - FRICTION * np.sign(s[1]))
        if has_fallen:
            return steps
    return STEPS


def solve_with_pycma(seed):
    """Stop at the first full episode, without finishing the generation."""
    while True:
        optimizer = cma.CMAEvolutionStrategy(np.zeros(6), 1.0, {"seed": seed, "verbose": -9})
        while not optimizer.stop():
            vectors, costs = optimizer.ask(), []
            for vector in vectors:
                costs.append(-run_episode(vector * compare_compilers.INPUT_SCALES))
                if costs[-1] == -STEPS:
                    return
            optimizer.tell(vectors, costs)
        seed += 10_000


def solve_with_bluesane(seed):
    if not bs.evolve(TASK, "blue-cma", seed=seed, threads=1).solved:
        raise RuntimeError(f"seed {seed} was not solved")


def main(clock=time.perf_counter):
    seconds = {solve_with_pycma: [], solve_with_bluesane: []}
    for seed in range(999, 1050):
        for solve, times in seconds.items():
            start_time = clock()
            solve(seed)
            times.append(clock() - start_time)
    pycma_time, bluesane_time = (statistics.median(times[1:]) for times in seconds.values())  # the first warms up
    print(
        f"Median of 50 seeds: pycma {1e3 * pycma_time:.1f} ms, blue-cma {1e3 * bluesane_time:.1f} ms, "
        f"ratio {bluesane_time / pycma_time:.2f}"
    )


if __name__ == "__main__":
    main()
