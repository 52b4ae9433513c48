"""Index loops over EuSANE's archive of teams, in which an unknown member is -1."""

from libc.string cimport memcpy

from bluesane.algorithms._loops.members cimport check_indices, check_members

import numpy as np


def compute_slot_effects(
    const Py_ssize_t[:, ::1] teams not None, const double[::1] merits not None, Py_ssize_t neurons
):
    """Return, for each slot of teams[team, slot], the highest total of `merits` that one neuron has there, or 0."""
    check_members(teams, -1, neurons)
    if teams.shape[0] != merits.shape[0]:
        raise ValueError(f"merits must have {teams.shape[0]} values, one per team, got {merits.shape[0]}")
    result = np.zeros(teams.shape[1])
    cdef double[::1] effects = result, totals = np.zeros(neurons)
    cdef Py_ssize_t team, slot
    for slot in range(teams.shape[1]):
        for team in range(teams.shape[0]):
            if teams[team, slot] >= 0:
                totals[teams[team, slot]] += merits[team]
        for team in range(teams.shape[0]):
            if teams[team, slot] >= 0:
                effects[slot] = max(effects[slot], totals[teams[team, slot]])
                totals[teams[team, slot]] = 0
    return result


def sample_linked_members(
    Py_ssize_t[:, ::1] teams not None, const Py_ssize_t[:, ::1] forced not None,
    const Py_ssize_t[:, ::1] archived not None, const double[::1] merits not None, const Py_ssize_t[::1] slots not None,
    const double[:, ::1] draws not None, double linkage,
):
    """Fill teams[team, slot] in the order of `slots`, each from the team of archived[slot, team] that a draw selects.

    An archived team's weight is its merit, times `linkage` for each member that it shares so far. The uniform draws
    are [index in slots, team]. An archived -1 leaves the member as it is, and a `forced` member other than -1 wins.
    """
    cdef Py_ssize_t count = teams.shape[0], hidden = teams.shape[1], size = merits.shape[0]
    if not (
        forced.shape[0] == draws.shape[1] == count and 0 < size == archived.shape[1]
        and forced.shape[1] == archived.shape[0] == slots.shape[0] == draws.shape[0] == hidden
    ):
        raise ValueError(f"the arrays do not fit {count} teams of {hidden} and an archive of {size}")
    check_indices(slots, hidden)
    cdef double[::1] buffer = np.empty(size)
    cdef double* weights = &buffer[0]
    cdef const Py_ssize_t* members
    cdef Py_ssize_t team, index, slot, i, member
    cdef double total
    cdef double[2] factors
    for team in range(count):
        memcpy(weights, &merits[0], size * sizeof(double))
        total = sum_weights(weights, size)
        for index in range(hidden):
            slot, members = slots[index], &archived[slots[index], 0]
            if (member := forced[team, slot]) < 0:
                member = members[find_weighted_index(weights, size, draws[index, team] * total)]
            if member >= 0:
                teams[team, slot] = member
            member = teams[team, slot]
            factors[0], factors[1] = 1 / total, linkage / total  # normalized, so that nothing overflows
            for i in range(size):
                weights[i] *= factors[members[i] == member]
            total = sum_weights(weights, size)


cdef inline double sum_weights(const double* weights, Py_ssize_t count) noexcept:
    cdef double[4] sums = [0, 0, 0, 0]  # four sums, so that none waits for another
    cdef Py_ssize_t block, i
    for block in range(count // 4):
        for i in range(4):
            sums[i] += weights[4 * block + i]
    for i in range(count // 4 * 4, count):
        sums[0] += weights[i]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline Py_ssize_t find_weighted_index(const double* weights, Py_ssize_t count, double target) noexcept:
    """Return the first index at which the cumulative sum of `weights` reaches `target`, or else the last."""
    cdef Py_ssize_t index = 0
    cdef double total
    while index + 8 < count and (total := sum_weights(weights + index, 8)) < target:
        index, target = index + 8, target - total
    while index + 1 < count and weights[index] < target:
        index, target = index + 1, target - weights[index]
    return index
