"""The compiled classic tasks: python bench/classic.py [speed] [agreement] [solving] [study]

`speed` needs gymnax, and runs on one core. `agreement` needs Gymnasium.
"""

import argparse
import math
import os
import resource
import statistics
import time

import numpy as np
from timing import index_parts, measure_best_rates

import bluesane as bs
from bluesane.registry.components import CLASSIC_TASKS

NETWORKS, HIDDEN = 256, 8
FIRST_SEED = 1000
STUDY_ALGORITHMS = ["blue-cma", "bluesane", "esp"]
# With these settings no episode ends early, as none does in gymnax's scan. They change no arithmetic.
ENDLESS = {
    "CartPole-v1": {"track_limit": 1e4, "angle_limit": 1e4},
    "Pendulum-v1": {},
    "Acrobot-v1": {"goal_height": 3},
}
STATE_BOUNDS = {
    "CartPole-v1": np.outer([-1, 1], [3, 5, 0.4, 5]),
    "Acrobot-v1": np.outer([-math.pi, math.pi], [1, 1, 4, 9]),
    "MountainCar-v0": [(-1.2, -0.07), (0.6, 0.07)],
    "MountainCarContinuous-v0": [(-1.2, -0.07), (0.6, 0.07)],
    "Pendulum-v1": np.outer([-1, 1], [80, 8]),
}


def make_gymnax_job(name, networks, steps):
    """Use float32, with jit, vmap and scan. `step_env` makes no automatic reset."""
    import gymnax
    import jax
    import jax.numpy as jnp

    env, parameters = gymnax.make(name)

    def run_episode(input_weights, bias, output_weights, key):
        def step(carry, _):
            observation, state, total = carry
            outputs = jnp.tanh(jnp.tanh(input_weights @ observation + bias) @ output_weights)
            action = outputs.argmax() if len(outputs) > 1 else 2 * outputs[0]
            observation, state, reward, *_ = env.step_env(key, state, action, parameters)
            return (observation, state, total + reward), None

        return jax.lax.scan(step, (*env.reset_env(key, parameters), 0.0), length=steps)[0][2]

    run_batch = jax.jit(jax.vmap(run_episode))
    weights = [jnp.float32(each) for each in (networks.input_weights, networks.bias, networks.output_weights)]
    keys = jax.random.split(jax.random.key(0), len(networks))
    return lambda: len(run_batch(*weights, keys).block_until_ready()) * steps


def make_bluesane_job(task, networks):
    """Score as a generation is scored: with its start states, and the moments of its observations."""
    assert task.measure(networks, 0, 1).steps == len(networks) * task.max_steps
    return lambda: task.measure(networks, 0, 1).steps


def report_speed(_):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})  # before JAX starts its threads
    for name, settings in ENDLESS.items():
        task, rng = bs.get_task(name).replace(episodes=1, **settings), np.random.default_rng(0)
        input_weights, output_weights = (
            rng.normal(size=(NETWORKS, HIDDEN, size)) for size in (task.n_inputs, task.n_outputs)
        )
        networks = bs.Networks(input_weights, output_weights, bias=rng.normal(size=(NETWORKS, HIDDEN)))
        jobs = {
            "bluesane": make_bluesane_job(task, networks),
            "gymnax": make_gymnax_job(name, networks, task.max_steps),
        }
        rate, gymnax_rate = (value / 1e6 for value in measure_best_rates(jobs).values())
        print(f"{name}: {rate:.1f} million steps a second, gymnax {gymnax_rate:.1f}: {rate / gymnax_rate:.1f} times")
    os.sched_setaffinity(0, cores)


def measure_max_step_error(name, count=10_000):
    import gymnasium

    task, env, rng = bs.get_task(name), gymnasium.make(name).unwrapped, np.random.default_rng(FIRST_SEED)
    env.action_space.seed(FIRST_SEED)
    largest = 0.0
    for state in rng.uniform(*STATE_BOUNDS[name], (count, len(task.state_names))):
        action, env.state, env.steps_beyond_terminated = env.action_space.sample(), state.copy(), None
        (_, reward, terminated, _, _), step = env.step(action), task.step(state, action)
        assert terminated == step.terminated
        largest = max(largest, abs(reward - step.reward), *np.abs(step.state - env.state))
    return largest


def report_agreement(options):
    for name in options.tasks:
        print(f"{name}: single steps differ by at most {measure_max_step_error(name):.1e}")
        for seed in range(FIRST_SEED, FIRST_SEED + 3):
            result = bs.evolve(name, seed=seed, threads=1)
            compiled, reference = (bs.evaluate(result.policy, task, threads=1) for task in (name, f"gym:{name}"))
            print(
                f"  reported {result.fitness:.2f} with an error of {result.fitness_error:.2f}; on 100 other episodes "
                f"{compiled.mean:.4f} ({compiled.low:.2f} to {compiled.high:.2f}), "
                f"and in Gymnasium {reference.mean:.4f}"
            )


def report_solving(options):
    for name in options.tasks:
        seeds, start_time = range(options.first_seed, options.first_seed + options.runs), time.process_time()
        results = [bs.evolve(name, "blue-cma", seed=seed, threads=1) for seed in seeds]
        seconds = (time.process_time() - start_time) / len(seeds)
        costs = [result.evaluations_to_solve or math.inf for result in results]
        test_means = [bs.evaluate(result.policy, name, 1000, threads=1).mean for result in results]
        print(
            f"{name}: {sum(result.solved for result in results)} of {len(seeds)} solved, after a median of "
            f"{statistics.median(costs):,.0f} evaluations and at most {max(costs):,.0f}; {seconds:.3f} CPU s a run; "
            f"{sum(mean >= bs.get_task(name).goal for mean in test_means)} champions "
            "meet the goal on 1,000 other episodes"
        )


def get_cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def report_study(options):
    start_time, cpu_seconds = time.perf_counter(), get_cpu_seconds()
    results = bs.compare(options.tasks, options.algorithms, runs=30, seed=FIRST_SEED, jobs=2)
    seconds, cpu_seconds = time.perf_counter() - start_time, get_cpu_seconds() - cpu_seconds
    print(results.table())
    print(f"{len(results.runs)} runs in {seconds:.1f} s, and {cpu_seconds:.1f} CPU s")


if __name__ == "__main__":
    parts = index_parts(report_study, report_solving, report_agreement, report_speed)  # JAX prevents a later fork
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tasks", nargs="+", default=list(CLASSIC_TASKS))
    parser.add_argument("--algorithms", nargs="+", default=STUDY_ALGORITHMS, help="of the study")
    parser.add_argument("--runs", type=int, default=50, help="of `solving`")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="of `solving`")
    arguments = parser.parse_args()
    for selected in arguments.parts:
        parts[selected](arguments)
