import numpy as np
import pytest

import bluesane as bs

CORNERS = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
XOR = np.array([-1, 1, 1, -1])


def make_regression_task(targets):
    return bs.FunctionTask(lambda network: -np.mean((network(CORNERS)[:, 0] - targets) ** 2), 2, 1, goal=-0.05)


def test_network_stays_linear_when_that_suffices():
    result = bs.evolve(make_regression_task(np.array([-1, -1, -1, 1])), "eant", seed=1001)
    assert result.solved
    assert result.hidden == 0


@pytest.mark.parametrize("seed", range(1001, 1004))
def test_network_grows_to_fit_xor(seed):
    result = bs.evolve(make_regression_task(XOR), "eant", seed=seed)
    assert np.sign(result.policy(CORNERS)[:, 0]).tolist() == XOR.tolist()
    assert 1 <= result.hidden <= 4


def test_structure_is_protected_while_it_improves():
    population = bs.EANT(patience=3).start(3, 1, seed=0)
    (first,) = population.structures
    for generation in range(10):
        population.tell(np.full(len(population.ask()), 2.0**generation))
    assert population.structures == [first]


@pytest.mark.parametrize("recurrent", [False, True])
def test_offspring_extend_parent_and_sample_only_own_weights(rng, recurrent):
    population = bs.EANT(patience=1, max_hidden=4, recurrent=recurrent).start(3, 2, seed=0)
    for _ in range(80):
        vectors = population.ask().vectors
        counts = [structure.sample_count for structure in population.structures]
        masks = np.repeat([structure.mask for structure in population.structures], counts, axis=0)
        assert np.array_equal(vectors[:-1] != 0, masks)
        previous = list(population.structures)
        population.tell(rng.random(len(vectors)))
        for structure in set(population.structures) - set(previous):
            assert structure.mask[population.parent_mask].all()
        assert population.hidden <= 4
    assert population.hidden == 4
