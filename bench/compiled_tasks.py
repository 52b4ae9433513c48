"""Simulators in plain Python, on one core. Usage: python bench/compiled_tasks.py [--baseline PYTHON]

PYTHON is the interpreter of another installation of bluesane, which is measured on the same simulators.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time

import numba
import numpy as np

REPEAT_COUNT = 5
POLE_MASSES, HALF_LENGTHS = (0.1, 0.01), (0.5, 0.05)
DT = 0.01


def reset_upright(state, observation, seed):
    state[2] = observation[2] = 0.07
    return 1


def reset_in_valley(state, observation, seed):
    state[0] = observation[0] = -0.5
    return 1


@numba.njit  # for the baseline, which may not compile plain helpers
def compute_pole_terms(angle, velocity, mass, half_length):
    sin, cos = math.sin(angle), math.cos(angle)
    torque = 2e-6 * velocity / (mass * half_length) - 9.8 * sin
    return cos, torque, mass * (half_length * velocity**2 * sin + 0.75 * cos * torque), mass * (1 - 0.75 * cos**2)


@numba.njit
def compute_slope(s, force):
    cos_1, torque_1, push_1, mass_1 = compute_pole_terms(s[2], s[3], POLE_MASSES[0], HALF_LENGTHS[0])
    cos_2, torque_2, push_2, mass_2 = compute_pole_terms(s[4], s[5], POLE_MASSES[1], HALF_LENGTHS[1])
    cart = (force + push_1 + push_2) / (1 + mass_1 + mass_2)
    pole_1 = -0.75 / HALF_LENGTHS[0] * (cart * cos_1 + torque_1)
    return s[1], cart, s[3], pole_1, s[5], -0.75 / HALF_LENGTHS[1] * (cart * cos_2 + torque_2)


@numba.njit
def add_scaled(s, h, k):
    return s[0] + h * k[0], s[1] + h * k[1], s[2] + h * k[2], s[3] + h * k[3], s[4] + h * k[4], s[5] + h * k[5]


def step_poles(state, action, observation, reward):
    s = state[0], state[1], state[2], state[3], state[4], state[5]
    for _ in range(2):
        k1 = compute_slope(s, 10 * action[0])
        k2 = compute_slope(add_scaled(s, DT / 2, k1), 10 * action[0])
        k3 = compute_slope(add_scaled(s, DT / 2, k2), 10 * action[0])
        k4 = compute_slope(add_scaled(s, DT, k3), 10 * action[0])
        s = add_scaled(s, DT / 6, add_scaled(add_scaled(k1, 1.0, k4), 2.0, add_scaled(k2, 1.0, k3)))
    for index in range(6):
        state[index] = observation[index] = s[index]
    reward[0] = 1.0
    return 2 if abs(s[0]) > 2.4 or abs(s[2]) > 0.628 or abs(s[4]) > 0.628 else 1


def step_poles_with_arrays(state, action, observation, reward):
    for _ in range(2):
        k1 = np.array(compute_slope(state, 10 * action[0]))
        k2 = np.array(compute_slope(state + DT / 2 * k1, 10 * action[0]))
        k3 = np.array(compute_slope(state + DT / 2 * k2, 10 * action[0]))
        k4 = np.array(compute_slope(state + DT * k3, 10 * action[0]))
        state += DT / 6 * (k1 + k4 + 2 * (k2 + k3))
    observation[:] = state
    reward[0] = 1.0
    return 2 if abs(state[0]) > 2.4 or np.any(np.abs(state[2::2]) > 0.628) else 1


def step_endless_poles(state, action, observation, reward):
    """Fallen poles start again within the episode, so that no time goes to loading networks."""
    if step_poles_compiled(state, action, observation, reward) == 2:
        for index in range(6):
            state[index] = 0.07 if index == 2 else 0.0
    return 1


step_poles_compiled = numba.njit(step_poles)


def step_quadrotor(state, action, observation, reward):
    thrust, torque = 9.81 * (1 + (action[0] + action[1]) / 2), 49 * (action[1] - action[0])
    for _ in range(4):
        state[3] -= 0.005 * (thrust * math.sin(state[2]) + 0.1 * state[3])
        state[4] += 0.005 * (thrust * math.cos(state[2]) - 9.81 - 0.1 * state[4])
        state[5] += 0.005 * torque
        for axis in range(3):
            state[axis] += 0.005 * state[axis + 3]
    for index in range(6):
        observation[index] = state[index]
    offset = math.sqrt(state[0] ** 2 + state[1] ** 2)
    reward[0] = math.exp(-offset)
    return 2 if offset > 50 else 1


def step_car(state, action, observation, reward):
    velocity = state[1] + 0.001 * action[0] - 0.0025 * math.cos(3 * state[0])
    state[0] = observation[0] = max(state[0] + velocity, -1.2)
    state[1] = observation[1] = velocity if state[0] > -1.2 else 0.0
    reward[0] = -1.0
    return 2 if state[0] > 0.5 else 1


# name: reset, step, state size, action size, network count, hidden neurons, max_steps
CASES = {
    "poles": (reset_upright, step_poles, 6, 1, 2000, 8, 200),
    "quadrotor": (reset_upright, step_quadrotor, 6, 2, 2000, 8, 200),
    "car": (reset_in_valley, step_car, 2, 1, 2000, 8, 200),
    "poles, long episodes": (reset_upright, step_endless_poles, 6, 1, 200, 12, 1000),
    "poles, array expressions": (reset_upright, step_poles_with_arrays, 6, 1, 2000, 8, 200),
}
BASELINE_CASES = list(CASES)[:-1]


def measure_case(name):
    """Return the CPU seconds that making the task takes, and the best rate in steps per CPU second."""
    import bluesane as bs

    reset, step, size, action_size, count, hidden, max_steps = CASES[name]
    task_class = bs.CompiledTask
    start_time = time.process_time()
    task = task_class(reset, step, state_size=size, n_inputs=size, n_outputs=action_size, max_steps=max_steps)
    setup_seconds = time.process_time() - start_time
    rng = np.random.default_rng(1000)
    networks = bs.Networks(rng.normal(0, 0.3, (count, hidden, size)), rng.normal(0, 0.1, (count, hidden, action_size)))
    rates = []
    for _ in range(REPEAT_COUNT):
        start_time = time.process_time()
        step_count = task.measure(networks, seed=1, threads=1).steps
        rates.append(step_count / (time.process_time() - start_time))
    return setup_seconds, max(rates)


def run_cases(python, names, **environment):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | environment
    command = [python, __file__, "--measure", *names]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def report_kernel(kernel, baseline):
    with tempfile.TemporaryDirectory() as directory:
        environment = {"BLUESANE_KERNEL": kernel, "BLUESANE_CACHE_DIR": directory}
        cold = {name: run_cases(sys.executable, [name], **environment)[name] for name in CASES}
        cached = {name: run_cases(sys.executable, [name], **environment)[name] for name in CASES}
        previous = run_cases(baseline, BASELINE_CASES, **environment) if baseline else {}
    rates = {name: max(cold[name][1], cached[name][1]) for name in CASES}
    print(f"{kernel:<26}{'M steps/s':>10}{'baseline':>10}{'ratio':>8}{'cold, s':>10}{'cached, s':>11}")
    for name, rate in rates.items():
        comparison = f"{previous[name][1] / 1e6:10.1f}{rate / previous[name][1]:8.1f}" if name in previous else ""
        print(f"{name:<26}{rate / 1e6:10.1f}{comparison:<18}{cold[name][0]:10.2f}{cached[name][0]:11.2f}")
    print(
        f"array expressions make {rates['poles, array expressions'] / rates['poles']:.2f} of the scalar form's rate\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", metavar="PYTHON")
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps({name: measure_case(name) for name in arguments.measure}))
        return
    from bluesane._backend import VARIANTS

    print("Cold and cached are the CPU seconds that making the task takes in a new process, once numba is imported.\n")
    for kernel in reversed(VARIANTS[1:] or VARIANTS):
        report_kernel(kernel, arguments.baseline)


if __name__ == "__main__":
    main()
