import numpy as np
import pytest

import bluesane as bs
from bluesane.algorithms._loops.operators import sample_slot_teams

# Gomez, Schmidhuber and Miikkulainen 2008, tables 1 to 4.
PUBLISHED = {
    "single-pole": 289,
    "single-pole-no-velocity": 589,
    "double-pole": 3800,
    "double-pole-no-velocity": 7374,
    "double-pole-damping": 26_342,
}


def run_generation(population, score):
    networks = population.ask()
    population.tell(score(networks))
    return networks


def score_zero(networks):
    return np.zeros(len(networks))


def test_slots_sample_subpopulations_evenly(rng):
    for _ in range(100):
        members, trials, hidden = rng.integers(1, 12, 3)
        teams = sample_slot_teams(rng, members, members * trials, hidden)
        assert (teams // members == np.arange(hidden)).all()
        assert np.bincount(teams.ravel()).tolist() == [trials] * (members * hidden)
    assert len(np.unique(sample_slot_teams(rng, 20, 200, 3), axis=0)) > 180


def test_breeding_keeps_better_half_and_crosses_best_quarter():
    population = bs.ESP(hidden=3, mutation_rate=0).start(4, 1, seed=0)
    before = population.neurons.copy()
    networks = run_generation(population, lambda networks: networks.rows.sum(axis=(1, 2)))
    rows = networks.rows
    for slot, (old, new) in enumerate(zip(before, population.neurons, strict=True)):
        means = np.array([rows[(rows[:, slot] == neuron).all(axis=1)].sum(axis=(1, 2)).mean() for neuron in old])
        ranked = old[np.argsort(-means)]
        assert new[:10].tolist() == ranked[:10].tolist()
        crosses = {(*a[:cut], *b[cut:]) for a in ranked[:5] for b in ranked[:5] for cut in range(old.shape[1])}
        children = {tuple(child) for child in new[10:]}
        assert children <= crosses
        assert children - {tuple(neuron) for neuron in old}


def test_burst_adds_cauchy_noise_to_best_network():
    population = bs.ESP(hidden=3, subpopulation=400, trials=1, stagnation=4, burst_scale=0.2).start(4, 1, seed=0)
    best = run_generation(population, lambda networks: np.arange(len(networks)) == 7).rows[7]
    for _ in range(4):
        assert population.record()["bursts"] == 0
        run_generation(population, lambda networks: (networks.rows == best).all(axis=(1, 2)))
    assert population.record() == {"stagnant": 0, "bursts": 1}
    assert population.neurons[:, 0].tolist() == best.tolist()
    noise = np.abs(population.neurons[:, 1:] - best[:, None])
    assert np.quantile(noise, [0.5, 0.9]) == pytest.approx(0.2 * np.tan([np.pi / 4, 0.45 * np.pi]), rel=0.1)


def test_burst_discards_overestimated_record():
    population = bs.ESP(stagnation=2).start(4, 1, seed=0)
    run_generation(population, lambda networks: 1000 * (np.arange(len(networks)) == 7))
    run_generation(population, score_zero)
    winner = run_generation(population, lambda networks: np.arange(len(networks)) == 9).rows[9]
    assert population.neurons[:, 0].tolist() == winner.tolist()
    run_generation(population, lambda networks: score_zero(networks) + 2)
    assert population.record() == {"stagnant": 0, "bursts": 1}


@pytest.mark.parametrize(("stagnation", "changes_task"), [(None, False), (2, True)])
def test_burst_requires_stagnation(stagnation, changes_task):
    population = bs.ESP(stagnation=stagnation).start(4, 1, seed=0)
    for _ in range(30):
        run_generation(population, score_zero)
        if changes_task:
            population.task_changed()
    assert population.record()["bursts"] == 0


def test_resize_preserves_other_subpopulations():
    population = bs.ESP(hidden=3, recurrent=True, bias=False).start(2, 1, seed=0)
    before = population.neurons.copy()
    population.add_neuron(silent=True)
    assert not population.neurons[..., 2 + 3].any()
    assert not population.neurons[3, :, -1].any()
    population.remove_neuron(3)
    population.remove_neuron(1)
    assert population.neurons.tolist() == before[[0, 2]][..., [0, 1, 2, 4, 5]].tolist()


@pytest.mark.parametrize("task", PUBLISHED)
@pytest.mark.slow
def test_esp_needs_at_most_published_evaluations(task):
    results = [bs.evolve(task, "esp", seed=seed, threads=1) for seed in range(10)]
    assert all(result.solved for result in results)
    assert np.mean([result.evaluations for result in results]) <= PUBLISHED[task]
