import numpy as np
import pytest

import bluesane as bs
from bluesane.algorithms.eusane import UNKNOWN


def start_with_archive(teams, fitness, **settings):
    population = bs.EuSANE(hidden=len(teams[0]), teams=4000, exploration=0, **settings).start(2, 1, seed=0)
    population.archived_teams = np.array(teams)
    population.archived_fitness = np.array(fitness, float)
    return population


def test_neuron_is_drawn_in_proportion_to_merit():
    teams = start_with_archive([[0], [1]], [-7, 3]).ask().teams
    merits = np.array([1 / 2, 1]) ** 4
    assert np.mean(teams == 0) == pytest.approx(merits[0] / merits.sum(), abs=0.015)


@pytest.mark.parametrize("linkage", [1, 4, 100])
def test_neurons_that_did_well_together_stay_together(linkage):
    teams = start_with_archive([[0, 1], [2, 3]], [5, 5], linkage=linkage).ask().teams
    assert np.mean(teams[:, 1] == teams[:, 0] + 1) == pytest.approx(linkage / (linkage + 1), abs=0.025)


def test_archive_follows_neurons_through_breeding():
    population = bs.EuSANE().start(3, 1, seed=1)
    networks = population.ask()
    population.tell(networks.rows.sum(axis=(1, 2)))
    is_known = population.archived_teams != UNKNOWN
    assert is_known[population.archived_fitness.argmax()].all()
    assert not is_known.all()
    assert np.array_equal(population.neurons[population.archived_teams][is_known], networks.rows[is_known])


def test_eusane_needs_fewer_evaluations_than_sane():
    task = bs.get_task("double-pole").replace(max_steps=1000)
    eusane, sane = (
        np.median([bs.evolve(task, name, seed=seed).evaluations_to_solve for seed in range(1001, 1011)])
        for name in ("eusane", "sane")
    )
    assert eusane < 0.7 * sane
