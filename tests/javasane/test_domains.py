import numpy as np
import pytest

import bluesane as bs
from bluesane.javasane.algorithm import JavaSANE
from bluesane.javasane.loading import make_domain


@pytest.mark.parametrize("velocities", [True, False])
@pytest.mark.parametrize("cart", [bs.CartPole(max_steps=12), bs.CartPole(half_lengths=(0.5,), max_steps=30)])
def test_pole_domain_in_lanes_matches_exact_scores_when_episodes_are_short(cart, velocities):
    exact = make_domain(cart, velocities=velocities).replace(episodes=2)
    networks = JavaSANE().start(exact.n_inputs, 1, seed=3).ask()
    expected = exact.measure(networks, 0, 1)
    actual = exact.replace(exact=False).measure(networks, 0, 1)
    assert np.array_equal(actual.fitness, expected.fitness)
    assert actual.steps == expected.steps
    assert expected.fitness.min() < expected.fitness.max() == exact.goal
