"""Probe scores tell different tasks apart, and allow for noise and rounding."""

import math
from functools import partial

import numpy as np
import pytest

import bluesane as bs
from bluesane.tasks import probe

NOISES = {
    "normal": lambda rng: rng.normal(),
    "rare penalty": lambda rng: -10.0 * (rng.random() < 0.1),
    "failure": lambda rng: -math.inf if rng.random() < 0.05 else 0.0,
    "heavy tail": lambda rng: rng.standard_t(2),
}


def make_task(offset=0.0, noise=lambda: 0.0, **options):
    return bs.FunctionTask(lambda network: offset + noise() - abs(network([1.0])[0] - 0.5), 1, 1, **options)


def is_verified(expected_task, actual_task):
    rounds = [partial(probe.score_probe, task) for task in (expected_task, actual_task)]
    return probe.verify_behaviour(*rounds, rounds[0]())


@pytest.mark.parametrize(("offset", "expected"), [(0, True), (1e-9, True), (1e-4, False), (-math.inf, False)])
def test_verify_behaviour_allows_only_rounding(offset, expected):
    assert is_verified(make_task(), make_task(offset)) == expected


def test_verify_behaviour_costs_one_round_when_scores_agree():
    calls = []
    assert is_verified(make_task(), make_task(noise=lambda: calls.append(1) or 0.0, episodes=20))
    assert len(calls) == len(probe.WEIGHT_SCALES)


@pytest.mark.parametrize("name", NOISES)
def test_verify_behaviour_accepts_undeclared_noise(name):
    task = make_task(noise=partial(NOISES[name], np.random.default_rng(1000)))
    assert all(is_verified(task, task) for _ in range(25))


def test_verify_behaviour_detects_offset_under_undeclared_noise():
    noise = np.random.default_rng(1000).normal
    assert not is_verified(make_task(0, noise), make_task(4, noise))


def test_verify_behaviour_is_exact_when_noise_follows_seed():
    def make_noisy_task(offset):
        return bs.FunctionTask(lambda _, seed: offset + np.random.default_rng(seed).normal(), 1, 1, noisy=True)

    assert is_verified(make_noisy_task(0), make_noisy_task(0))
    assert not is_verified(make_noisy_task(0), make_noisy_task(0.001))


def test_score_probe_covers_validation_task():
    assert not is_verified(*(make_task(validation=make_task(offset).fitness) for offset in (0, 1)))


def test_score_probe_returns_none_when_task_rejects_networks():
    assert probe.score_probe(make_task(noise=lambda: 1 / 0)) is None


def test_score_probe_uses_form_that_domain_requires(tmp_path):
    (path := tmp_path / "domain.py").write_text("def evaluate_net(net):\n    return 1.0\n")
    assert probe.score_probe(bs.get_task(str(path))).shape == (1, len(probe.WEIGHT_SCALES))


def test_needs_probe_exempts_built_in_tasks():
    assert not probe.needs_probe(bs.get_task("thesis"))
    assert probe.needs_probe(make_task())
