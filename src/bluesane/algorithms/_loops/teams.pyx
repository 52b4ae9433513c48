"""Index loops over teams that differ in size. A team is a row of neuron indices, with -1 in a vacant slot."""

from libc.math cimport INFINITY
from libc.string cimport memcpy

from bluesane.algorithms._loops.members cimport check_indices, check_members
from bluesane.algorithms._loops.random cimport BitGenerator, draw_index, get_bit_generator, to_index

import numpy as np

cdef enum:
    VACANT = -1


def decode_teams(
    const double[:, ::1] neurons not None, const Py_ssize_t[:, ::1] teams not None, Py_ssize_t recurrent_column,
    bint recurrent,
):
    """Return weights [row, gene], teams [team, slot] of rows, and counts [neurons | connections, team]. Row 0 pads.

    Recurrent teams get rows of their own, with no weight from a vacant slot, whose logistic unit would be a bias.
    """
    cdef Py_ssize_t count = teams.shape[0], width = teams.shape[1], length = neurons.shape[1]
    check_members(teams, VACANT, neurons.shape[0])
    if length < 1:
        raise ValueError(f"a neuron must have at least 1 weight, got {length}")
    if recurrent and not 0 <= recurrent_column <= length - width:
        raise ValueError(f"{length} weights cannot hold recurrent weights from {width} slots")
    weights = np.zeros((1 + (count * width if recurrent else neurons.shape[0]), length))
    team_rows, team_counts = np.zeros((count, width), np.intp), np.zeros((2, count), np.intp)
    cdef double[:, ::1] rows = weights
    cdef Py_ssize_t[:, ::1] padded = team_rows, counts = team_counts
    cdef Py_ssize_t[::1] connections = np.zeros(rows.shape[0], np.intp)  # of each row, plus 1 once it is written
    cdef Py_ssize_t team, slot, source, gene, row, connection_count
    for team in range(count):
        for slot in range(width):
            if teams[team, slot] == VACANT:
                continue
            padded[team, slot] = row = 1 + (team * width + slot if recurrent else teams[team, slot])
            if not connections[row]:
                memcpy(&rows[row, 0], &neurons[teams[team, slot], 0], length * sizeof(double))
                for source in range(width if recurrent else 0):
                    if teams[team, source] == VACANT:
                        rows[row, recurrent_column + source] = 0
                connection_count = 0
                for gene in range(length):
                    connection_count += rows[row, gene] != 0
                connections[row] = connection_count + 1
            counts[0, team] += 1
            counts[1, team] += connections[row] - 1
    return weights, team_rows, team_counts


def gather_used_rows(
    const double[:, ::1] neurons not None, const Py_ssize_t[::1] team not None, Py_ssize_t recurrent_column,
    bint recurrent,
):
    """Return the rows of `team` as [1, slot, weight], without the slots that have no weight in them or from them.

    The first slot stays if no other does.
    """
    cdef Py_ssize_t slot, column, source, row = 0, count = 0, width = team.shape[0], length = neurons.shape[1]
    check_indices(team, neurons.shape[0])
    if width < 1 or recurrent and not 0 <= recurrent_column <= length - width:
        raise ValueError(f"{length} weights cannot hold recurrent weights from {width} slots")
    cdef bytearray flags = bytearray(width)
    cdef char* is_used = flags
    for slot in range(width):
        for column in range(length):
            is_used[slot] |= neurons[team[slot], column] != 0
        for source in range(width if recurrent else 0):
            is_used[source] |= neurons[team[slot], recurrent_column + source] != 0
    for slot in range(width):
        count += is_used[slot]
    if count == 0:
        is_used[0], count = True, 1
    result = np.empty((1, count, length - (width - count if recurrent else 0)))
    cdef double[:, :, ::1] rows = result
    for slot in range(width):
        count = 0
        for column in range(length if is_used[slot] else 0):
            source = column - recurrent_column
            if not (recurrent and 0 <= source < width) or is_used[source]:
                rows[0, row, count] = neurons[team[slot], column]
                count += 1
        row += is_used[slot]
    return result


def rescale(const double[::1] values not None, double upper):
    """Map `values` linearly to 0 .. `upper`, or to 0 if all are equal."""
    result = np.empty(values.shape[0])
    cdef double[::1] scaled = result
    cdef double low = INFINITY, high = -INFINITY
    cdef Py_ssize_t i
    for i in range(values.shape[0]):
        low, high = min(low, values[i]), max(high, values[i])
    cdef double factor = upper / (high - low if high > low else 1)
    for i in range(values.shape[0]):
        scaled[i] = (values[i] - low) * factor
    return result


def find_best(const double[::1] scores not None, const Py_ssize_t[::1] sizes not None, bint smallest):
    """Return the index of the highest score. Ties go to the `smallest` size or else the largest, then to the first."""
    if not 0 < scores.shape[0] == sizes.shape[0]:
        raise ValueError(f"scores and sizes must have one positive length, got {scores.shape[0]} and {sizes.shape[0]}")
    cdef Py_ssize_t i, best = 0
    for i in range(1, scores.shape[0]):
        if (scores[i] > scores[best]) | (
            (scores[i] == scores[best]) & (sizes[i] < sizes[best] if smallest else sizes[i] > sizes[best])
        ):
            best = i
    return best


def find_replacements(rng, const Py_ssize_t[::1] survivors not None, const Py_ssize_t[::1] families not None):
    """Return, for each neuron, the rank in `survivors` of itself, its best relative, or else a random survivor.

    A parent and its offspring share a number in `families`.
    """
    cdef Py_ssize_t neuron, rank, count = families.shape[0]
    check_indices(survivors, count)
    check_indices(families, count)
    result = np.empty(2 * count, np.intp)
    cdef Py_ssize_t[::1] ranks = result  # of each neuron, and then of each family
    cdef BitGenerator* bits = get_bit_generator(rng)
    for neuron in range(count):
        ranks[count + neuron] = draw_index(bits, survivors.shape[0])
    for rank in reversed(range(survivors.shape[0])):  # the best is written last
        ranks[count + families[survivors[rank]]] = rank
    for neuron in range(count):
        ranks[neuron] = ranks[count + families[neuron]]
    for rank in range(survivors.shape[0]):
        ranks[survivors[rank]] = rank
    return result[:count]


def assemble_teams(
    const Py_ssize_t[:, ::1] elite not None, const Py_ssize_t[::1] ages not None,
    const Py_ssize_t[::1] replacements not None, const double[:, ::1] draws not None, double cut_range,
    double swap_range, double resize_rate, Py_ssize_t max_team, Py_ssize_t parents, Py_ssize_t pool_size,
    bint fixed_slots,
):
    """Return the elite and one child per column of `draws`, as [team, slot], their ages, and each neuron's parent.

    `replacements` maps the members of `elite` to parent neurons. A column has fractions from 0 to 1 for: a source and a
    mate among the elite, a cut, a member to renew, a neuron to put there instead, a member to remove, the direction of
    a resize, and then each slot, which is renewed too at a rate of 1 / size. The cut and the neuron are multiplied by
    their ranges, and skipped if they are then not indices.

    A renewed member gets its own index: first parents + member, then the next that is free, and when none is, its
    latest again. A child is as old as its source, unless its size has changed.
    """
    cdef Py_ssize_t kept = elite.shape[0], width = elite.shape[1], next_index = 2 * parents, widest = 1
    check_members(elite, VACANT, replacements.shape[0])
    check_indices(replacements, parents)
    if not (0 < kept == ages.shape[0] and width and draws.shape[0] == 7 + width and 2 <= next_index <= pool_size):
        raise ValueError(f"the draws do not fit the teams, or a pool of {pool_size} cannot hold two for each parent")
    cdef Py_ssize_t count = kept + draws.shape[1]
    result = np.empty((count, width + 1), np.intp)
    result_ages, lineage = np.empty(count, np.intp), np.empty(pool_size + parents, np.intp)
    cdef Py_ssize_t[:, ::1] teams = result
    cdef Py_ssize_t[::1] new_ages = result_ages, origins = lineage
    cdef Py_ssize_t* latest = &origins[pool_size]
    cdef Py_ssize_t team, i, slot, member, source, mate, rank, size, removed, last, gap
    cdef Py_ssize_t renewed_rank, swapped, removed_rank
    cdef bint grows
    for member in range(pool_size):
        origins[member] = member if member < parents else origins[member - parents]
    for member in range(parents):
        latest[member] = VACANT
    for team in range(kept):
        new_ages[team], teams[team, width] = ages[team] + 1, VACANT
        for slot in range(width):
            teams[team, slot] = VACANT if elite[team, slot] == VACANT else replacements[elite[team, slot]]
    for team in range(kept, count):
        i, size, rank, removed, last, gap, teams[team, width] = team - kept, 0, 0, VACANT, 0, width, VACANT
        source, mate = to_index(draws[0, i] * kept, kept, 0), to_index(draws[1, i] * kept, kept, 0)
        for slot in range(width):
            size += teams[source, slot] != VACANT
        renewed_rank = to_index(draws[3, i] * size, size, -1)
        swapped = to_index(draws[4, i] * swap_range, 2 * parents, VACANT)
        removed_rank = to_index(draws[5, i] * size, size, -1) if draws[6, i] > 1 - resize_rate / 2 and size > 1 else -1
        grows = draws[6, i] < resize_rate / 2 and size < max_team
        for slot in range(width):
            member = teams[source, slot]
            if member == VACANT:
                gap = min(gap, slot)
            else:
                if slot + 1 > draws[2, i] * cut_range and teams[mate, slot] != VACANT:
                    member = teams[mate, slot]
                if rank == renewed_rank and swapped != VACANT:
                    member = swapped
                elif rank == renewed_rank or draws[7 + slot, i] * size < 1:
                    if latest[member] == VACANT:
                        latest[member] = parents + member
                    elif next_index < pool_size:
                        latest[member], origins[next_index], next_index = next_index, member, next_index + 1
                    member = latest[member]
                removed, last, rank = slot if rank == removed_rank else removed, slot, rank + 1
            teams[team, slot] = member
        new_ages[team] = 0 if grows or removed != VACANT else new_ages[source]
        if removed != VACANT:  # unless slots are fixed, the last member closes the gap
            teams[team, removed] = teams[team, last]
            teams[team, removed if fixed_slots else last] = VACANT
        elif grows and next_index < pool_size:
            teams[team, gap], origins[next_index], next_index = next_index, next_index, next_index + 1
        elif grows:
            teams[team, gap] = team % (2 * parents)
    for team in range(count):
        for slot in range(widest, width + 1):
            widest = widest if teams[team, slot] == VACANT else slot + 1
    return result[:, :widest].copy(), result_ages, lineage[:pool_size]
