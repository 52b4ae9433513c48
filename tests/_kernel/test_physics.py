import math

import numpy as np
import pytest
import reference

import bluesane as bs
from bluesane._backend import core

# A sequence of forces, and the state after them, recorded from the ESP-Java simulator.
RECORDED = [
    (
        [0] * 1,
        [
            -9.983824566971117e-06,
            -0.0009989314707064974,
            0.0702206787340885,
            0.022079472277230793,
            0.0001504318247277678,
            0.015122033536002971,
        ],
    ),
    (
        [0] * 23,
        [
            -0.007111623309415294,
            -0.039867313181196844,
            0.2230332314393096,
            0.8405605050767417,
            0.7251048356736731,
            8.726792908921421,
        ],
    ),
    (
        [10] * 1,
        [
            0.0019359404762431113,
            0.19360823696171484,
            0.06730742796633689,
            -0.26941896347572425,
            -0.029169097068021465,
            -2.9306483263480345,
        ],
    ),
    (
        [10] * 5,
        [
            0.04843885259505307,
            0.9685189346375466,
            0.0017868592556759804,
            -1.381230716399147,
            -0.801861713201304,
            -17.241564395044023,
        ],
    ),
    (
        ([5, -4] * 6)[:1],
        [
            0.0009629744883561216,
            0.09630398903209292,
            0.06876408360538329,
            -0.12366387457253875,
            -0.014509590288939767,
            -1.457848284857702,
        ],
    ),
    (
        ([5, -4] * 6)[:11],
        [
            0.020404092367173474,
            0.18637711224853565,
            0.06312945123499608,
            -0.06745858276164932,
            -0.6580215233581569,
            -8.878623672803784,
        ],
    ),
]


@pytest.mark.parametrize(("forces", "recorded"), RECORDED)
def test_step_matches_esp_java(forces, recorded):
    task = bs.get_task("esp-java")
    state = task.start_states()[0]
    for force in forces:
        state, _ = task.step(state, force)
    np.testing.assert_allclose(state, recorded, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("weight", "steps"), [(0.0, 23), (100.0, 5)])
def test_esp_java_scores_no_force_and_full_force(weight, steps):
    networks = bs.Networks(np.zeros((1, 1, 6)), [[[weight]]], "logistic")
    assert bs.get_task("esp-java").evaluate(networks).tolist() == [steps]


def make_random_task(rng, **overrides):
    poles = rng.integers(1, 3)
    settings = {
        "half_lengths": 10 ** rng.uniform(-2.3, 0.5, poles),
        "pole_masses": 10 ** rng.uniform(-2, 0.5, poles),
        "cart_mass": rng.uniform(0.5, 5),
        "gravity": rng.choice([-9.8, -1.6, 0.0, 3.0]),
        "cart_friction": rng.uniform(0, 0.1),
        "hinge_friction": rng.uniform(0, 1e-5),
        "max_force": rng.uniform(1, 20),
        "least_force": rng.choice([0, 0.5]),
        "time_step": rng.uniform(0.001, 0.01),
        "angle_limit": rng.choice([0.2, 0.6, 0.75, 1.5, 7.0]),
        "start_angle": rng.uniform(-0.1, 0.1),
    }
    return bs.CartPole(**settings | overrides)


def test_step_matches_reference(rng):
    for _ in range(300):
        task = make_random_task(rng)
        state = rng.normal(0, 3, task.state_size)
        force = rng.uniform(-1, 1) * task.max_force
        next_state, fallen = task.step(state, force)
        np.testing.assert_allclose(next_state, reference.step_cart(task, state, force), rtol=1e-12, atol=1e-12)
        assert fallen == reference.has_fallen(task, next_state)


def test_episodes_match_reference(rng, random_networks):
    for _ in range(40):
        task = make_random_task(rng, max_steps=25, velocities=rng.random() < 0.5)
        networks = random_networks(9, 3, task.n_inputs)
        expected = [len(reference.run_episode(task, networks, i, task.start_states()[0], 25)) for i in range(9)]
        assert task.evaluate(networks).tolist() == expected


def test_narrow_kernel_equals_wide_kernel_when_selected(rng, random_networks):
    narrow_count = 0
    for _ in range(300):
        task = make_random_task(rng, cart_mass=10 ** rng.uniform(0, 1.5), time_step=10 ** rng.uniform(-2.5, -1))
        starts = rng.uniform(-0.1, 0.1, (2, task.state_size))
        if not task._needs_wide_kernel(starts):
            narrow_count += 1
            networks = random_networks(40, 2, task.n_inputs, scale=5)
            small_angle, full = (
                task._run_from_starts(networks, starts, is_wide, 300, False, 1)[0] for is_wide in (False, True)
            )
            assert small_angle.tolist() == full.tolist()
    assert narrow_count > 30


def test_energy_is_conserved_to_fourth_order():
    def compute_energy(task, state):
        total = task.cart_mass * state[1] ** 2 / 2
        for m, length, angle, omega in zip(task.masses, task.half_lengths, state[2::2], state[3::2], strict=True):
            total += m * (
                state[1] ** 2 / 2 + state[1] * length * omega * math.cos(angle) + 2 / 3 * (length * omega) ** 2
            )
            total -= m * task.gravity * length * math.cos(angle)
        return total

    def measure_drift(time_step):
        task = bs.CartPole(
            half_lengths=(0.5, 0.2), cart_friction=0, hinge_friction=0, least_force=0, time_step=time_step
        )
        state = start = [0, 0.1, 0.5, 0, -1, 0]
        errors = []
        for _ in range(round(1 / time_step)):
            state, _ = task.step(state, 0)
            errors.append(abs(compute_energy(task, state) - compute_energy(task, start)))
        return max(errors)

    assert measure_drift(0.004) < 1e-7
    assert 12 < measure_drift(0.004) / measure_drift(0.002) < 36


def test_sine_cosine_matches_libm(rng):
    angles = np.concatenate([np.linspace(-7, 7, 5001), rng.uniform(-1e6, 1e6, 2000), np.arange(-9, 10) * np.pi / 4])
    for angle in angles:
        assert core.compute_sine_cosine(angle) == pytest.approx((math.sin(angle), math.cos(angle)), rel=0, abs=1e-15)


@pytest.mark.parametrize(
    ("requested", "applied"), [(0.0, 10 / 256), (-0.0, 10 / 256), (-1e-9, -10 / 256), (99.0, 10.0)]
)
def test_step_limits_force(requested, applied):
    task = bs.CartPole()
    unlimited = bs.CartPole(least_force=0)
    assert (
        task.step([0, 0, 0.1, 0, 0, 0], requested)[0].tolist()
        == unlimited.step([0, 0, 0.1, 0, 0, 0], applied)[0].tolist()
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"half_lengths": (0.5, 0)}, "half_lengths must be at least"),
        ({"half_lengths": (-1,)}, "half_lengths must be at least"),
        ({"half_lengths": (1, 1, 1)}, "one or two"),
        ({"half_lengths": ()}, "one or two"),
        ({"pole_masses": (1,)}, "pole_masses must have 2"),
        ({"cart_mass": float("nan")}, "cart_mass must be a number"),
        ({"max_steps": 0.5}, "max_steps"),
        ({"start": (0, 0)}, "start must have 6"),
        ({"least_force": 11}, "must not exceed"),
        ({"velocities": "no"}, "true or false"),
        ({"half_length": 1}, "did you mean 'half_lengths'"),
    ],
)
def test_cartpole_rejects_invalid_settings(settings, message):
    with pytest.raises(bs.BluesaneError, match=message):
        bs.CartPole(**settings)
