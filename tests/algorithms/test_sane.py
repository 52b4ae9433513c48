import math

import numpy as np
import pytest

import bluesane as bs
from bluesane.algorithms._loops.operators import compute_credit, sample_teams


def test_teams_are_balanced_and_have_distinct_neurons(rng):
    for _ in range(200):
        neurons = rng.integers(1, 40)
        hidden = rng.integers(1, neurons + 1)
        count = rng.integers(1, 50)
        teams = sample_teams(rng, neurons, count, hidden)
        trials = np.bincount(teams.ravel(), minlength=neurons)
        assert trials.max() - trials.min() <= 1
        assert all(len(set(team)) == hidden for team in teams)


def test_every_neuron_gets_minimum_trials():
    population = bs.SANE(neurons=50, teams=1, trials=7, hidden=4).start(2, 1, seed=0)
    for hidden in (4, 9, 3):
        population.resize(hidden)
        networks = population.ask()
        assert np.bincount(networks.teams.ravel(), minlength=50).min() == 7
        population.tell(np.zeros(len(networks)))


def test_credit_is_sum_or_mean_of_team_fitness():
    teams = np.array([[0, 1], [1, 2]], np.intp)
    fitness = np.array([4.0, -10.0])
    assert compute_credit(teams, fitness, 4, False).tolist() == [4, -6, -10, 0]
    assert compute_credit(teams, fitness, 4, True).tolist() == [4, -3, -10, -math.inf]


def test_breeding_replaces_worst_quarter():
    population = bs.SANE(neurons=40, teams=40, hidden=1, mutation_rate=0).start(5, 1, seed=0)
    networks = population.ask()
    fitness = networks.rows[:, 0, 0]
    ranked = networks.rows[np.argsort(-fitness), 0]
    population.tell(fitness)
    assert population.neurons[:30].tolist() == ranked[:30].tolist()
    assert np.isin(population.neurons[30:], ranked[:10]).all()
    assert {tuple(child) for child in population.neurons[30:]} - {tuple(parent) for parent in ranked}


@pytest.mark.parametrize("algorithm", ["sane", "bluesane"])
def test_sane_solves_double_pole(algorithm):
    results = [bs.evolve("double-pole", algorithm, seed=seed) for seed in range(10)]
    assert all(result.solved and result.fitness == 100_000 for result in results)
    assert np.mean([result.evaluations for result in results]) <= 3150
