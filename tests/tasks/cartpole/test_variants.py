import numpy as np
import pytest

import bluesane as bs


def test_damping_solution_passes_generalization_tests():
    task = bs.get_task("double-pole-damping")
    result = bs.evolve(task, bs.SANE(hidden=3), seed=0)
    assert result.solved
    assert bs.CartPole().standard_starts()[:, :4].max(axis=0) == pytest.approx([1.944, 1.215, 0.056548368, 0.135087768])
    durations = task.survival(result.policy.network, np.pad(bs.CartPole().standard_starts()[:, :4], [(0, 0), (0, 2)]))
    assert durations.size == 625
    assert (durations == 1000).sum() >= 200
    assert task.survival(result.policy.network, task.start_states(), 100_000).item() == 100_000


def test_random_start_champion_survives_held_out_starts():
    task = bs.get_task("random-start-pole")
    result = bs.evolve(task, "sane", seed=0)
    assert result.solved
    assert result.evaluations == 600 * result.generations
    assert (task.survival(result.policy.network, task.start_states(77, 200), 10_000) == 10_000).mean() > 0.85
