import numpy as np
import pytest

import bluesane as bs

UNMUTATED = bs.CoSyNE(networks=40, children=0.5, mutation_rate=0, hidden=3)


def breed_once(algorithm):
    """Return a generation's rows, best first, and those of the next."""
    population = algorithm.start(4, 2, seed=0)
    before = population.ask().rows
    population.tell(-np.arange(len(before)))
    return before, population.ask().rows


def test_shuffle_permutes_within_subpopulations():
    before, after = breed_once(UNMUTATED)
    assert np.abs(before).max() == pytest.approx(3, abs=0.05)
    assert np.sort(after[:20], axis=0).tolist() == np.sort(before[:20], axis=0).tolist()
    assert (after[:20] == before[:20]).mean() == pytest.approx(1 / 20, abs=0.04)


def test_crossover_cuts_each_neuron_once():
    before, after = breed_once(UNMUTATED)
    origins = (after[20:, None] == before).argmax(axis=1)
    assert (after[20:, None] == before[:10]).any(axis=1).all()
    assert (np.count_nonzero(np.diff(origins), axis=-1) == 1).all()
    assert all(len(np.unique(child)) == 2 for child in origins)
    assert (origins[:10] != origins[10:]).all()  # each has what its sibling lacks


def test_mutation_is_cauchy_at_configured_rate():
    large = UNMUTATED.replace(networks=400)
    noise = (breed_once(large.replace(mutation_rate=0.3))[1] - breed_once(large)[1])[200:]
    assert np.count_nonzero(noise) / noise.size == pytest.approx(0.3, abs=0.03)
    assert np.quantile(np.abs(noise[noise != 0]), [0.5, 0.9]) == pytest.approx([0.3, 1.89], rel=0.25)


def test_weak_shuffle_moves_more_weights_when_fitness_is_low():
    before, after = breed_once(UNMUTATED.replace(networks=400, children=0, shuffle="weak"))
    assert np.sort(after, axis=0).tolist() == np.sort(before, axis=0).tolist()
    moved = (after != before).mean(axis=(1, 2))
    probabilities = 1 - np.linspace(1, 0, 400) ** (1 / 21)
    assert moved[0] == 0
    assert [moved[:200].mean(), moved[200:].mean()] == pytest.approx(
        [probabilities[:200].mean(), probabilities[200:].mean()], 0.3
    )


@pytest.mark.parametrize(("patience", "restarts"), [(5, 2), (None, 0)])
def test_cosyne_restarts_when_stagnant(patience, restarts):
    result = bs.evolve(bs.FunctionTask(lambda network: 0, 1, 1), bs.CoSyNE(patience=patience), seed=0, generations=12)
    assert result.history[-1]["restarts"] == restarts


def test_add_neuron_randomizes_new_subpopulations():
    population = UNMUTATED.start(4, 2, seed=0)
    population.add_neuron(silent=False)
    assert population.ask().rows[:, -1].std(axis=0).min() > 1


def test_cosyne_solves_double_pole_without_velocities():
    task = bs.CartPole(velocities=False, max_steps=2000)
    assert all(bs.evolve(task, "cosyne", seed=seed, max_evaluations=10_000).solved for seed in range(5))


def test_breeding_makes_one_pair_when_children_fraction_is_small():
    before, after = breed_once(bs.CoSyNE(children=0.1))
    assert (~np.isin(after, before)).any(axis=(1, 2)).sum() == 2
