"""JavaSANE's sort and mutation draws, against plain Python."""

import numpy as np
import pytest

from bluesane.javasane._java import JavaHierarchy, JavaRandom


def quicksort_descending(items, first, last):
    """Sort (credit, neuron) pairs by Hoare's partition around the first."""
    if first >= last:
        return
    pivot, left, right = items[first][0], first - 1, last + 1
    while True:
        right = next(index for index in range(right - 1, -1, -1) if items[index][0] >= pivot)
        left = next(index for index in range(left + 1, last + 1) if items[index][0] <= pivot)
        if left >= right:
            break
        items[left], items[right] = items[right], items[left]
    quicksort_descending(items, first, right)
    quicksort_descending(items, right + 1, last)


class ReferenceRandom:
    def __init__(self, state):
        self.state = state

    def draw_below(self, limit):
        self.state = (self.state * 0x5DEECE66D + 11) % 2**48
        value = self.state >> 16
        return abs(value - 2**32 * (value >= 2**31)) % limit


def make_hierarchy(order, teams, source):
    return JavaHierarchy(np.zeros((len(order), 2)), order, teams, 1, source, source)


def test_rank_orders_ties_as_quicksort_does(rng):
    for count in range(2, 90):
        order = rng.permutation(count)
        credits = rng.integers(-1, 3, count) * (rng.random(count) < rng.random())
        hierarchy = make_hierarchy(order, np.arange(count)[:, None], JavaRandom(0))
        hierarchy.rank(credits.astype(float), False)
        expected = [(credits[neuron], neuron) for neuron in order]
        quicksort_descending(expected, 0, count - 1)
        assert hierarchy.order.tolist() == [neuron for _, neuron in expected]


@pytest.mark.parametrize("per_mille", [0, 0.5, 2, 333.5, 999, 999.5, 1000, 2**31])
def test_mutate_teams_makes_one_draw_for_each_slot(rng, per_mille):
    for seed in range(30):
        team_count, hidden = rng.integers(1, 12, 2).tolist()
        elite_count = int(rng.integers(team_count + 1))
        source = JavaRandom(seed)
        reference = ReferenceRandom(source.state)
        expected = np.zeros((team_count, hidden), np.intp)
        hierarchy = make_hierarchy(np.arange(2 + seed), expected, source)
        hierarchy.mutate_teams(elite_count, team_count, per_mille)
        for index in range(elite_count * hidden, expected.size):
            if reference.draw_below(1000) < per_mille:
                expected.flat[index] = reference.draw_below(2 + seed)
        assert hierarchy.teams.tolist() == expected.tolist()
        assert source.state == reference.state
