"""The double-pole loop in numba and JAX: a 6-12-1 logistic network and two Runge-Kutta steps, in float64.

A failed episode restarts at once with the same network, so these loops never pay for loading one.
"""

import math
from fractions import Fraction

import numba
import numpy as np

HIDDEN = 12
START_ANGLE, ANGLE_LIMIT, TRACK_LIMIT = 0.07, 0.628329, 2.4
INPUT_SCALES = 1 / np.array([4.8, 2, 0.52, 2, 0.52, 2])

inline = numba.njit(fastmath=True, error_model="numpy", forceinline=True)


def make_step(sin, cos, jit=inline):
    """Return the control step of `esp-java`, built from any sine and cosine."""

    @jit
    def compute_pole_terms(angle, angular_velocity, mass, half_length):
        sine, cosine = sin(angle), cos(angle)
        torque = 2e-6 / (mass * half_length) * angular_velocity - 9.8 * sine
        push = mass * half_length * angular_velocity * angular_velocity * sine + 0.75 * mass * cosine * torque
        return cosine, torque, push, mass * (1 - 0.75 * cosine * cosine)

    @jit
    def compute_derivatives(s, force):
        cos1, torque1, push1, mass1 = compute_pole_terms(s[2], s[3], 0.1, 0.5)
        cos2, torque2, push2, mass2 = compute_pole_terms(s[4], s[5], 0.01, 0.05)
        cart = (force + push1 + push2) / (1 + mass1 + mass2)
        return s[1], cart, s[3], -1.5 * (cart * cos1 + torque1), s[5], -15 * (cart * cos2 + torque2)

    @jit
    def add_scaled(s, h, k):
        return s[0] + h * k[0], s[1] + h * k[1], s[2] + h * k[2], s[3] + h * k[3], s[4] + h * k[4], s[5] + h * k[5]

    @jit
    def integrate_rk4(state, force):
        k1 = compute_derivatives(state, force)
        k2 = compute_derivatives(add_scaled(state, 0.005, k1), force)
        k3 = compute_derivatives(add_scaled(state, 0.005, k2), force)
        k4 = compute_derivatives(add_scaled(state, 0.01, k3), force)
        return add_scaled(state, 0.01 / 6, add_scaled(add_scaled(k1, 1.0, k4), 2.0, add_scaled(k2, 1.0, k3)))

    @jit
    def step(state, force):
        s = integrate_rk4(integrate_rk4(state, force), force)
        return s, (abs(s[0]) > TRACK_LIMIT) | (abs(s[2]) > ANGLE_LIMIT) | (abs(s[4]) > ANGLE_LIMIT)

    return step


def make_taylor_series(powers, sign):
    """Unroll Horner's rule for the sum of sign ** k * x ** k / powers[k]!."""
    coefficient = float(Fraction(1, math.factorial(powers[0])))
    if len(powers) == 1:
        return inline(lambda x: coefficient)
    rest = make_taylor_series(powers[1:], sign)
    return inline(lambda x: coefficient + (sign * x) * rest(x))


_sine_series, _cosine_series, _exp_series = (
    make_taylor_series(range(1, 14, 2), -1),
    make_taylor_series(range(0, 15, 2), -1),
    make_taylor_series(range(10), 1),
)
_vector_step = make_step(inline(lambda x: x * _sine_series(x * x)), inline(lambda x: _cosine_series(x * x)))
step_with_libm = make_step(math.sin, math.cos)


@inline
def _compute_logistic(total):
    power = _exp_series(max(-30.0, min(30.0, total)) * (-1 / 64))
    for _ in range(6):
        power *= power
    return 1 / (1 + power)


@inline
def _run_tuned(inputs, outputs, steps):
    lanes = outputs.shape[1]
    x, speed, angle1 = np.zeros(lanes), np.zeros(lanes), np.full(lanes, START_ANGLE)
    spin1, angle2, spin2 = np.zeros(lanes), np.zeros(lanes), np.zeros(lanes)
    totals, falls = np.zeros(lanes), np.zeros(lanes)
    for _ in range(steps):
        totals[:] = 0
        for unit in range(HIDDEN):
            for n in range(lanes):
                total = inputs[unit, 0, n] * x[n] + inputs[unit, 1, n] * speed[n] + inputs[unit, 2, n] * angle1[n]
                total += inputs[unit, 3, n] * spin1[n] + inputs[unit, 4, n] * angle2[n] + inputs[unit, 5, n] * spin2[n]
                totals[n] += outputs[unit, n] * _compute_logistic(total)
        for n in range(lanes):
            state = x[n], speed[n], angle1[n], spin1[n], angle2[n], spin2[n]
            s, has_fallen = _vector_step(state, 20 * _compute_logistic(totals[n]) - 10)
            up = 0.0 if has_fallen else 1.0
            x[n], speed[n], spin1[n], angle2[n], spin2[n] = up * s[0], up * s[1], up * s[3], up * s[4], up * s[5]
            angle1[n] = START_ANGLE if has_fallen else s[2]
            falls[n] += 1 - up
    return falls


@inline
def _run_plain(inputs, outputs, steps):
    start = (0.0, 0.0, START_ANGLE, 0.0, 0.0, 0.0)
    s, falls = start, 0
    for _ in range(steps):
        force = 0.0
        for unit in range(HIDDEN):
            total = inputs[unit, 0] * s[0] + inputs[unit, 1] * s[1] + inputs[unit, 2] * s[2]
            total += inputs[unit, 3] * s[3] + inputs[unit, 4] * s[4] + inputs[unit, 5] * s[5]
            force += outputs[unit] / (1 + math.exp(-total))
        s, has_fallen = step_with_libm(s, 20 / (1 + math.exp(-force)) - 10)
        if has_fallen:
            s, falls = start, falls + 1
    return falls


def _make_weights(*lanes):
    rng = np.random.default_rng(1000)
    inputs = np.moveaxis(rng.normal(size=(*lanes, HIDDEN, 6)) * INPUT_SCALES, range(len(lanes)), range(-len(lanes), 0))
    return np.ascontiguousarray(inputs), rng.normal(size=(HIDDEN, *lanes))


def make_tuned_numba_job(lanes=200, steps=500):
    """Return a job that runs networks in vector lanes, with polynomial sin, cos and exp, and counts its steps."""
    weights = _make_weights(lanes)
    return lambda: _run_tuned(*weights, steps).size * steps


def make_plain_numba_job(steps=100_000):
    """Return a job that runs one network with libm, as most people would write it."""
    weights = _make_weights()
    return lambda: (_run_plain(*weights, steps), steps)[1]


def make_jax_job(lanes=256, steps=500):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    inputs, outputs = _make_weights(lanes)
    step = make_step(jnp.sin, jnp.cos, jit=lambda function: function)
    start = jnp.zeros((6, lanes)).at[2].set(START_ANGLE)

    def advance(_, state):
        hidden = jax.nn.sigmoid((inputs * state).sum(axis=1))
        next_state, has_fallen = step(state, 20 * jax.nn.sigmoid((outputs * hidden).sum(axis=0)) - 10)
        return jnp.where(has_fallen, start, jnp.stack(next_state))

    rollout = jax.jit(lambda state: jax.lax.fori_loop(0, steps, advance, state))
    return lambda: rollout(start).block_until_ready().shape[1] * steps
