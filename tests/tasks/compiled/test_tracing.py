"""Traced steps against plain Python, against their own scalar form, and against numba."""

import ctypes
import dataclasses
import math
import random
import re
import struct
from typing import NamedTuple

import numpy as np
import pytest

from bluesane.tasks.compiled.native import RESET

pytest.importorskip("numba")

SEEDS = [11, 2**32 - 5, 987654321]
MATRIX = np.array([[0.0, 1, 0, 0], [-2, -0.3, 1, 0], [0, 0, 0, 1], [1, 0, -2, -0.1]])
GAINS = [0.5, -1.0, 2.0]


class Spring(NamedTuple):
    stiffness: float
    damping: float = 0.1


@dataclasses.dataclass
class Plant:
    mass: float

    def compute_acceleration(self, force):
        return force / self.mass


PLANT = Plant(2.0)


def compute_derivative(state, action):
    return MATRIX @ np.sin(state) + np.array([0, action[0], 0, action[1]])


def step_with_arrays(state, action, observation, reward):
    k1 = compute_derivative(state, action)
    k2 = compute_derivative(state + 0.05 * k1, action)
    state += 0.05 * (k1 + k2)
    position, velocity = state[::2], state[1::2]
    velocity *= 0.99
    observation[:] = np.concatenate((np.clip(position, -0.5, 0.5), np.where(velocity > 0, velocity, 0.1)))
    observation[observation > 0.4] = 0.3
    reward[0] = -np.linalg.norm(position) - state.dot(state) + state.max() + np.mean(np.abs(action)) + state.argmin()
    return 1


def step_with_linear_algebra(state, action, observation, reward):
    inertia = np.array([[state[0], 1 + state[1] ** 2], [2 + math.cos(state[2]), 0.1]])
    state[2:] += 0.1 * np.linalg.solve(inertia, action)
    observation[:3] = np.cross(state[:3], state[1:])
    reward[0] = np.interp(state[2], [-1, 0, 0.5], [3, 1, 2]) + np.outer(action, state).T.sum(axis=0)[1]
    return 1


def step_with_control_flow(state, action, observation, reward):
    for index, value in enumerate(action):
        if value > 0.5 or state[index] < -0.5:
            continue
        for other in range(4):
            if state[other] > 0.6:
                state[other] -= 0.3
                break
        else:
            if value < -0.9:
                reward[0] = -5
                return 2
        state[index] += value
    count = 0
    while count < 3 and state[count] > -0.3:
        count += 1
    observation[:] = state
    reward[0] += count + GAINS[count - 1] + state[-count]
    return 2 if 0.9 < state[3] < 1 else 1


def step_with_aliases(state, action, observation, reward):
    half = state[:2] if action[0] > 0 else state[2:]
    state[0] += 0.25
    half[1] += action[1]
    half *= 0.5
    rows = state.reshape(2, 2)
    rows[int(action[1] > 0)][0] -= 0.1
    observation[:] = state[::-1]
    reward[0] = half.sum() + rows[1, 1]
    return 1


def step_with_python_objects(state, action, observation, reward):
    gain = 0

    def scale(value, factor=2):
        return gain * value * factor

    spring = Spring(3.0)
    gain = 0.1 if state[0] > 0 else 0.2
    forces = [scale(a) - spring.stiffness * x if x > 0 else a for a, x in zip(action, state[:2])]  # noqa: B905
    for index, force in enumerate(forces):
        state[index] += PLANT.compute_acceleration(force) * spring.damping
    observation[:] = state
    reward[0] = sum(x * x for x in state) + max(forces) + min(1, state[1], 0.5)
    return 1


def step_with_number_conversions(state, action, observation, reward):
    state[0] = (state[0] + 9 * action[0] + math.pi) % (2 * math.pi) - math.pi
    cell = math.floor(7 * state[0])
    state[1] = cell // 3 + cell % -4 + round(state[0]) + int(state[0]) + state[0] // 0.7 + (cell in (1, 2))
    observation[:] = state
    reward[0] = math.atan2(state[0], state[1]) + abs(state[2]) ** 1.5 + math.hypot(*action) + (2 + action[0]) ** -2
    reward[0] += state[1] + np.sign(state[0])
    return 1


def step_with_numpy_options(state, action, observation, reward):
    terms = {"scale": np.fmax(state[0], 0.1), "shift": np.polyval([1, 2, 3], action[0])}
    if action[1] > 0:
        np.multiply(state, terms["scale"], out=state)
    np.copyto(observation, np.tile(action, 2).clip(min=0))
    reward[0] = np.linalg.norm(state.reshape(2, 2), 1, axis=1)[0] + state.std() + math.log(terms.get("shift"), 2)
    return 1


def run_one_by_one(task, networks, seeds):
    """A single episode takes the scalar form."""
    return [[task.run_episodes(networks[i], [seed], 1).fitness[0] for seed in seeds] for i in range(len(networks))]


@pytest.fixture
def check_step(make_task, run_in_python, random_networks):
    def check_vector_scalar_and_python(step):
        task = make_task(step)
        networks = random_networks(13, 3, 4, 2)
        returns = task.run_episodes(networks, SEEDS, 1).returns
        assert task.scalar_reason is None
        np.testing.assert_array_equal(returns, run_one_by_one(task, networks, SEEDS))
        np.testing.assert_allclose(returns, run_in_python(task, networks, SEEDS), rtol=1e-12, atol=1e-12)
        return networks, returns

    return check_vector_scalar_and_python


@pytest.mark.parametrize(
    "step",
    [
        step_with_arrays,
        step_with_linear_algebra,
        step_with_control_flow,
        step_with_aliases,
        step_with_python_objects,
        step_with_number_conversions,
        step_with_numpy_options,
    ],
)
def test_vector_step_matches_scalar_step_and_python(check_step, step):
    check_step(step)


@pytest.mark.parametrize("step", [step_with_control_flow, step_with_number_conversions])
def test_step_keeps_its_results_when_split_into_functions(check_step, monkeypatch, tmp_path, step):
    monkeypatch.setenv("BLUESANE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("bluesane.tasks.compiled.tracing.emission.MAX_UNSPLIT_SIZE", 0)
    monkeypatch.setattr("bluesane.tasks.compiled.tracing.emission.CHUNK_SIZE", 13)
    check_step(step)


def test_huge_angle_in_some_lanes_changes_no_other_lane(check_step):
    def step(state, action, observation, reward):
        state[0] += math.sin(1e12 if action[0] > 0 else action[0])
        observation[0] = reward[0] = state[0]
        return 1

    check_step(step)


def generate_expression(rng, depth):
    if depth == 0:
        return rng.choice(["x", "y", f"state[{rng.randrange(-4, 4)}]", f"action[{rng.randrange(2)}]", "0.3"])
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} / (2 + abs({})))", "min({}, {})", "max({}, {})"]
    forms += ["math.sin({})", "math.cos({})", "math.tanh({})", "math.exp(-abs({}))", "math.log(1 + ({}) ** 2)"]
    forms += ["({} if {} > 0.1 else {})", "limit({}, {})", "math.sqrt(1 + abs({}))"]
    return rng.choice(forms).format(*(generate_expression(rng, rng.randrange(depth)) for _ in range(3)))


def generate_block(rng, depth, is_in_loop=False):
    lines = []
    for _ in range(rng.randint(2, 3)):
        a, b = generate_expression(rng, 2), generate_expression(rng, 1)
        form = rng.choice(["assign", "if", "for", "exit"] if depth else ["assign", "assign", "exit"])
        if form == "assign":
            lines.append(f"{rng.choice(['x', 'y', 'reward[0]', 'state[0]', 'state[int(x > y)]'])} = 0.7 * {a}")
        elif form == "exit":
            statement = rng.choice(["break", "continue", "return 2"] if is_in_loop else ["return 1", "return 2"])
            lines += [f"if {a} > 0.6 and {b} < 0.2:", f"    {statement}"]
        else:
            for header in [f"if {a} > {b}:", "else:"] if form == "if" else ["for _ in range(2):"]:
                lines += [
                    header,
                    *(f"    {line}" for line in generate_block(rng, depth - 1, is_in_loop or form == "for")),
                ]
    return lines


def generate_step(seed):
    body = ["x, y = state[2], action[0]", "reward[0] = y", *generate_block(random.Random(seed), 2)]
    body += ["observation[0] = state[0]", "reward[0] += x + y + state[0] + state[1]", "return 1"]
    helper = "def limit(a, b):\n    if a > b:\n        return b\n    return 0.5 * a\n"
    namespace = {"math": math}
    exec(helper + "\n    ".join(["def step(state, action, observation, reward):", *body]), namespace)
    return namespace["step"]


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 200))])
def test_generated_step_matches_scalar_step_and_python(check_step, seed):
    check_step(generate_step(seed))


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(200, 220))])
def test_generated_step_matches_numba_to_bit(check_step, make_task, seed):
    step = generate_step(seed)

    def step_after_while_loop(state, action, observation, reward):
        while reward[0] > state[0] + 1e9 or observation[0] > action[0] + 1e9:
            reward[0] += 1
        return step(state, action, observation, reward)

    networks, expected = check_step(step)
    task = make_task(step_after_while_loop)
    assert "while loop" in task.scalar_reason
    np.testing.assert_array_equal(task.run_episodes(networks, SEEDS, 1).returns, expected)


SPECIAL_VALUES = [0.0, 5e-324, 1e-310, 1e-20, 1.0, math.pi, math.pi / 2, 19.1, 709.78, 709.79, 745.1, 745.2, 999999.9]
SPECIAL_VALUES += [1000001.0, 1e22, 1.7e308, math.inf, math.nan]


@ctypes.CFUNCTYPE(ctypes.c_int, *RESET.arguments)
def reset_to_bits(state, observation, seed):
    state[0] = struct.unpack("d", struct.pack("Q", seed))[0]
    return 1


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "exp", "log", "tanh"])
def test_elementary_function_matches_numpy_over_whole_domain(make_task, random_networks, rng, name):
    function = getattr(np, name)

    def step(state, action, observation, reward):
        reward[0] = function(state[0])
        return 2

    magnitudes = np.concatenate([SPECIAL_VALUES, 10 ** rng.uniform(-320, 308, 2000), 10 ** rng.uniform(-3, 6, 5000)])
    values = np.concatenate([magnitudes, -magnitudes, rng.uniform(-750, 750, 2000), 1 + rng.normal(0, 1e-6, 100)])
    task = make_task(step, reset_to_bits, standardise=False)
    actual = task._simulate(random_networks(1, 1, 4, 2), values[:, None].copy(), 1).scores  # a start is a seed's bits
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual[0], function(values), rtol=1e-15, atol=5e-324)


def test_vector_function_has_vector_instructions_and_no_calls():
    from bluesane.tasks.compiled.interface import Interface
    from bluesane.tasks.compiled.tracing.entry import trace_function

    text, _ = trace_function(step_with_arrays, Interface("step", 4, 4, 2, False, ()), 8)
    body = text.partition("@run_vector")[2].partition("ret void")[0]
    assert set(re.findall(r"= f(?:add|sub|mul|div) (<8 x double>|double)", body)) == {"<8 x double>"}
    assert set(re.findall(r"call [^@]*@(\w+)", body)) == {"llvm"}
    assert "alloca" not in body


def test_results_do_not_depend_on_threads_or_batch(make_task, random_networks):
    task = make_task(step_with_control_flow, max_steps=2000)
    networks = random_networks(300, 3, 4, 2, scale=0.3)
    expected = task.run_episodes(networks, SEEDS, 1)
    actual = task.run_episodes(networks, SEEDS[::-1], 3)
    np.testing.assert_array_equal(actual.returns[:, ::-1], expected.returns)
    np.testing.assert_array_equal(actual.moments[:, ::-1], expected.moments)
