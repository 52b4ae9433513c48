"""Episodes give the same scores wherever they run: any lane, thread, layout or CPU variant."""

import os
import signal
import sys

import numpy as np
import pytest
import reference

import bluesane as bs
from bluesane import _backend
from bluesane.registry.components import TASKS

# Gravity points up, so the poles hang and a network with small weights survives.
HANGING = bs.CartPole(gravity=9.8, track_limit=1e9, max_steps=3000)


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize(("activation", "bias", "recurrent"), [("tanh", False, False), ("logistic", True, True)])
def test_named_tasks_match_reference(random_networks, name, activation, bias, recurrent):
    task = bs.get_task(name)
    networks = random_networks(37, 4, task.n_inputs, 1, activation, bias, recurrent)
    starts = task.start_states(5)
    expected = [[len(reference.run_episode(task, networks, i, start, 60)) for start in starts] for i in range(37)]
    assert task.survival(networks, starts, 60).tolist() == expected


def test_damping_fitness_matches_reference(random_networks):
    task = bs.DampedCartPole(gravity=9.8, max_steps=150, least_force=0, cart_friction=0)
    networks = random_networks(40, 3, 3, recurrent=True, scale=0.4)
    episodes = [reference.run_episode(task, networks, i, task.start_states()[0], 150) for i in range(40)]
    expected = [
        0.1 * len(states) / 150 + (0.9 * 0.75 / np.abs(states)[-100:, :4].sum() if len(states) >= 100 else 0)
        for states in episodes
    ]
    assert {len(states) >= 100 for states in episodes} == {False, True}
    np.testing.assert_allclose(task.evaluate(networks), expected, rtol=1e-7)


@pytest.mark.parametrize("hidden", [1, 2, 7, 12, 33, 60, 100])
@pytest.mark.parametrize("recurrent", [False, True])
def test_score_is_independent_of_batch(rng, random_networks, hidden, recurrent):
    # Gruau's fitness shows a change in the last bit of any state.
    task = bs.DampedCartPole(gravity=9.8, max_steps=400, velocities=hidden % 2 == 0)
    networks = random_networks(75, hidden, task.n_inputs, bias=True, recurrent=recurrent, scale=0.5 / hidden**0.25)
    batched = task.evaluate(networks, threads=1)
    order = rng.permutation(75)
    assert len(set(batched)) > 30
    assert batched.tolist() == [task.evaluate(networks[i])[0] for i in range(75)]
    assert batched[order].tolist() == task.evaluate(networks[order], threads=3).tolist()


@pytest.mark.parametrize("hidden", [0, 1, 7, 33, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("has_bias_and_memory", [False, True])
def test_direct_link_score_is_independent_of_layout(random_networks, hidden, has_bias_and_memory):
    task = bs.DampedCartPole(gravity=9.8, max_steps=400, velocities=True)
    networks = random_networks(
        75,
        hidden,
        6,
        bias=has_bias_and_memory,
        recurrent=has_bias_and_memory,
        scale=0.5 / (1 + hidden) ** 0.25,
        direct=True,
    )
    batched = task.evaluate(networks, threads=1)
    start = task.start_states()
    assert len(set(batched)) > 30
    assert batched.tolist() == [task.evaluate(networks[i])[0] for i in range(75)]
    expected = [[len(reference.run_episode(task, networks, i, start[0], 50))] for i in range(8)]
    assert task.survival(networks[:8], start, 50).tolist() == expected


@pytest.mark.parametrize("threads", [2, 7])
def test_scores_are_independent_of_thread_count(random_networks, threads):
    networks = random_networks(500, 5, 6, scale=0.2)
    serial, parallel = HANGING.measure(networks, 0, 1), HANGING.measure(networks, 0, threads)
    assert serial.fitness.tolist() == parallel.fitness.tolist()
    assert serial.steps == parallel.steps == serial.fitness.sum()


def test_policy_reproduces_fitness():
    task = bs.CartPole(velocities=False)
    result = bs.evolve(task, "sane", seed=3, generations=12)
    state = task.start_states()[0]
    fallen = False
    steps = 0
    while not fallen and steps < task.max_steps:
        state, fallen = task.step(state, result.policy(task.observe(state))[0])
        steps += 1
    assert steps == result.fitness > 30


@pytest.mark.parametrize("poles", [1, 2])
@pytest.mark.parametrize("count", [1, 40])
def test_wide_simulator_clips_force(random_networks, poles, count):
    task = bs.CartPole(half_lengths=(0.5, 0.05)[:poles], gravity=9.8, max_force=2, max_steps=200)
    networks = random_networks(count, 3, task.n_inputs)
    start = task.start_states()
    worker = _backend.core.Worker(_backend.core.CartSimulator(task._physics, task.input_scales, 50.0, 1.0, True, False))
    worker.submit(_backend.core.Rollout(networks.batch, start, 200))
    scores = worker.run_until_finished()[0].scores

    def count_steps(index, max_force):
        network = reference.Network(networks, index)
        state = start[0]
        steps = 0
        while steps < 200 and not reference.has_fallen(task, state):
            (output,) = network(np.multiply(state, task.input_scales))
            state = reference.step_cart(task, state, min(max(50 * output + 1, -max_force), max_force))
            steps = steps + 1
        return steps

    assert scores[:6, 0].tolist() == [count_steps(index, 2) for index in range(count)[:6]]
    assert count == 1 or any(scores[index, 0] != count_steps(index, np.inf) for index in range(count))


def test_cpu_variants_agree(python):
    code = """
import hashlib, bluesane as bs
from bluesane._backend import core
run = bs.evolve("double-pole-damping", "sane", seed=1, generations=25, settings={"hidden": 9, "bias": True})
print(core.HAS_FMA, run.history[0]["best"], hashlib.sha256(repr(run.history).encode()).hexdigest())
"""
    outputs = [python(code, BLUESANE_KERNEL=variant).split() for variant in _backend.VARIANTS]
    assert len({digest for fused, _, digest in outputs if fused == "True"}) <= 1
    assert [float(best) for _, best, _ in outputs] == pytest.approx([float(outputs[0][1])] * len(outputs), rel=1e-6)


def test_evaluate_accepts_empty_batch_and_rejects_invalid_sizes(random_networks):
    assert bs.CartPole().evaluate(random_networks(0, 3, 6)).shape == (0,)
    with pytest.raises(bs.BluesaneError, match="the task has 6 inputs and 1 outputs, but the networks have 4"):
        bs.CartPole().evaluate(random_networks(2, 3, 4))
    with pytest.raises(bs.BluesaneError, match="threads must be at least 1"):
        bs.CartPole().evaluate(random_networks(2, 3, 6), threads=0)


def test_extreme_weights_and_physics_give_scores_in_range(rng, random_networks):
    def sample_extreme(size=None):
        return rng.choice([1e-9, 1e-3, 1, 1e3, 1e6], size)

    for _ in range(300):
        poles = rng.integers(1, 3)
        task = (bs.CartPole if rng.random() < 0.5 else bs.DampedCartPole)(
            half_lengths=sample_extreme(poles),
            pole_masses=sample_extreme(poles),
            gravity=sample_extreme() * rng.integers(-1, 2),
            start=sample_extreme(2 + 2 * poles) * rng.integers(-1, 2, 2 + 2 * poles),
            least_force=0,
            max_steps=120,
            **{
                name: sample_extreme()
                for name in ("cart_mass", "hinge_friction", "max_force", "time_step", "angle_limit")
            },
        )
        form = rng.choice(["tanh", "logistic"]), *(rng.random(2) < 0.5)
        scale = rng.choice([0, 1e-310, 1, 1e150, 1e307])
        networks = random_networks(rng.integers(0, 70), rng.integers(1, 20), task.n_inputs, 1, *form, scale)
        scores = task.measure(networks, 0, 2)
        assert ((scores.fitness > 0) & (scores.fitness < 1e300)).all()
        assert len(networks) <= scores.steps <= 120 * len(networks)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize(("count", "threads"), [(1, 1), (200, 3)])
def test_ctrl_c_interrupts_endless_episode(python, count, threads):
    code = f"""
import signal, threading, time, numpy as np, bluesane as bs
task = bs.CartPole(gravity=9.8, track_limit=1e300, least_force=0, max_steps=10**12)
networks = bs.Networks(np.zeros(({count}, 2, 6)), np.zeros(({count}, 2, 1)))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    task.evaluate(networks, threads={threads})
except KeyboardInterrupt:
    deadline = time.monotonic() + 30  # a thread that was just starting ends by itself, a moment later
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.01)
    print("interrupted", threading.active_count())
"""
    assert python(code) == "interrupted 1"


@pytest.mark.skipif(not hasattr(os, "fork") or sys.platform == "darwin", reason="needs a safe fork")
def test_threads_then_fork_then_threads(python):
    code = """
import os, numpy as np, bluesane as bs
task = bs.CartPole(gravity=9.8, track_limit=1e9, max_steps=2000)
networks = bs.Networks(np.zeros((200, 2, 6)), np.zeros((200, 2, 1)))
total = task.evaluate(networks, threads=2).sum()
if os.fork() == 0:
    os._exit(int(task.evaluate(networks, threads=2).sum() != total))
print(os.wait()[1], total)
"""
    assert python(code) == "0 400000.0"


def test_default_thread_count_respects_limits(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 6)
    monkeypatch.setattr(_backend, "_read_cpu_quota", lambda: 4)
    for value, expected in [("", 4), ("3", 3), ("2,1", 2), ("0", 4), ("many", 4)]:
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert _backend.get_default_thread_count() == expected
    monkeypatch.setattr(_backend, "_read_cpu_quota", lambda: 64)
    assert _backend.get_default_thread_count() == 6


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, _backend.MAX_THREADS),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, _backend.MAX_THREADS),
    ],
)
def test_read_cpu_quota_parses_cgroup_files(tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert _backend._read_cpu_quota(str(tmp_path)) == expected
