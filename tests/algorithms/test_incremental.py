import numpy as np
import pytest

import bluesane as bs


def test_network_keeps_best_increment_and_step_grows():
    population = bs.IncrementalAdaptation().start(3, 1, seed=0)
    vectors = population.ask().vectors
    assert vectors[:-1].mean(axis=0) == pytest.approx(vectors[-1])
    population.tell([0, 3, 1, 0, 2])
    assert population.ask().vectors[-1].tolist() == vectors[1].tolist()
    assert population.step_size == pytest.approx(0.5 * 1.2)


def test_network_stays_and_step_shrinks_when_every_increment_harms():
    population = bs.IncrementalAdaptation().start(3, 1, seed=0)
    weights = population.ask().vectors[-1]
    population.tell([0, 0, 0, 0, 1])
    assert population.ask().vectors[-1].tolist() == weights.tolist()
    assert population.step_size == pytest.approx(0.5 / 1.2)


def test_weights_are_drawn_again_when_stress_persists():
    population = bs.IncrementalAdaptation(patience=5).start(3, 1, seed=0)
    weights = population.weights
    for _ in range(5):
        assert population.ask().vectors[-1].tolist() == weights.tolist()
        population.tell([0, 0, 0, 0, 1])
    assert population.record() == {"step_size": 0.5, "restarts": 1}
    assert not np.allclose(population.weights, weights)


def test_blueprint_only_grows_to_fit_curve():
    inputs = np.linspace(-1, 1, 15)[:, None]
    task = bs.FunctionTask(lambda network: -np.mean((network(inputs) - 0.8 * inputs**2) ** 2), 1, 1, goal=-0.01)
    result = bs.evolve(task, "blueprint-only", seed=1001)
    assert result.solved
    assert result.hidden > 1
