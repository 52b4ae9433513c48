"""The loops of evolution that would take longer in NumPy than the episodes themselves."""

from libc.math cimport INFINITY

from bluesane.algorithms._loops.random cimport BitGenerator, draw_below, draw_cauchy, draw_uniform, get_bit_generator

import numpy as np


def sample_teams(rng, Py_ssize_t neurons, Py_ssize_t count, Py_ssize_t hidden):
    """Return teams of distinct neurons, as [team, slot], sampled without replacement until the pool is exhausted."""
    if not 1 <= hidden <= neurons:
        raise ValueError(f"a team of {hidden} cannot be drawn from {neurons} neurons")
    result = np.empty((count, hidden), np.intp)
    cdef Py_ssize_t[:, ::1] teams = result
    cdef Py_ssize_t[::1] pool = np.arange(neurons, dtype=np.intp)
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef Py_ssize_t team, slot, pick, end, cursor = 0
    for team in range(count):
        end = neurons
        for slot in range(hidden):
            if cursor == neurons:
                cursor, end = 0, neurons - slot  # this team's members are at the end of the pool
            pick = cursor + draw_below(bits, end - cursor)
            pool[cursor], pool[pick] = pool[pick], pool[cursor]
            teams[team, slot] = pool[cursor]
            cursor += 1
    return result


def sample_slot_teams(rng, Py_ssize_t members, Py_ssize_t count, Py_ssize_t hidden):
    """Return teams, as [team, slot], in which each slot samples its own subpopulation, from index slot * members."""
    if members < 1:
        raise ValueError(f"members must be at least 1, got {members}")
    result = np.empty((count, hidden), np.intp)
    cdef Py_ssize_t[:, ::1] teams = result
    cdef Py_ssize_t[::1] pool = np.arange(members, dtype=np.intp)
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef Py_ssize_t team, slot, pick, cursor
    for slot in range(hidden):
        cursor = 0
        for team in range(count):
            pick = cursor + draw_below(bits, members - cursor)
            pool[cursor], pool[pick] = pool[pick], pool[cursor]
            teams[team, slot] = slot * members + pool[cursor]
            cursor = cursor + 1 if cursor + 1 < members else 0
    return result


def compute_credit(
    const Py_ssize_t[:, ::1] teams not None, const double[::1] fitness not None, Py_ssize_t neurons, bint mean
):
    """Return the sum or mean of the fitness of each neuron's teams. Without a team, the mean is minus infinity."""
    if teams.shape[0] != fitness.shape[0]:
        raise ValueError(f"fitness must have {teams.shape[0]} values, one per team, got {fitness.shape[0]}")
    result = np.zeros(2 * neurons)
    cdef double[::1] totals = result  # each neuron's sum, and then each one's count
    cdef Py_ssize_t team, slot, neuron
    cdef double score
    for team in range(teams.shape[0]):
        score = fitness[team]
        for slot in range(teams.shape[1]):
            neuron = teams[team, slot]
            if not 0 <= neuron < neurons:
                raise ValueError(f"there is no neuron {neuron} among {neurons}")
            totals[neuron] += score
            if mean:
                totals[neurons + neuron] += 1
    for neuron in range(neurons if mean else 0):
        totals[neuron] = totals[neuron] / totals[neurons + neuron] if totals[neurons + neuron] else -INFINITY
    return result[:neurons]


def compute_top_credit(
    const Py_ssize_t[:, ::1] teams not None, const double[::1] fitness not None, Py_ssize_t neurons,
    Py_ssize_t top_count,
):
    """Return the mean fitness of each neuron's at most `top_count` best teams, or minus infinity if it has none.

    A team counts once, however often it lists the neuron. A vacant slot is -1.
    """
    if teams.shape[0] != fitness.shape[0] or top_count < 1:
        raise ValueError(f"fitness must have {teams.shape[0]} values, and top_count must be at least 1")
    result = np.empty(neurons)
    cdef double[::1] credits = result
    cdef double[:, ::1] best = np.empty((neurons, top_count))  # each neuron's, in descending order
    cdef Py_ssize_t[:, ::1] seen = np.zeros((neurons, 2), np.intp)  # how many teams, and one more than the last
    cdef Py_ssize_t team, slot, neuron, rank, counted
    cdef double total
    for team in range(teams.shape[0]):
        for slot in range(teams.shape[1]):
            neuron = teams[team, slot]
            if not -1 <= neuron < neurons:
                raise ValueError(f"there is no neuron {neuron} among {neurons}")
            if neuron == -1 or seen[neuron, 1] == team + 1:
                continue
            rank = min(seen[neuron, 0], top_count)
            seen[neuron, 0] += 1
            seen[neuron, 1] = team + 1
            while rank and best[neuron, rank - 1] < fitness[team]:
                if rank < top_count:
                    best[neuron, rank] = best[neuron, rank - 1]
                rank -= 1
            if rank < top_count:
                best[neuron, rank] = fitness[team]
    for neuron in range(neurons):
        total, counted = 0, min(seen[neuron, 0], top_count)
        for rank in range(counted):
            total += best[neuron, rank]
        credits[neuron] = total / counted if counted else -INFINITY
    return result


def breed_neurons(
    rng, double[:, :, ::1] ranked not None, Py_ssize_t parents, Py_ssize_t children, double mutation_rate,
    double mutation_scale,
):
    """In each group of ranked[group, rank, weight], replace the last `children` by offspring of the first `parents`.

    Each parent in turn is crossed at one point with a better one. Each of a child's weights may get Cauchy noise.
    """
    cdef Py_ssize_t count = ranked.shape[1], length = ranked.shape[2]
    if not (parents >= 1 and 0 <= children <= count - parents):
        raise ValueError(f"{count} neurons cannot hold {parents} parents and {children} children")
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef Py_ssize_t group, child, cut, gene, is_swapped
    cdef Py_ssize_t[2] pair
    cdef double weight
    for group in range(ranked.shape[0]):
        for child in range(children):
            pair[0] = child % parents if child >= parents else child
            pair[1] = draw_below(bits, pair[0] if pair[0] else parents)
            cut = draw_below(bits, length)
            is_swapped = draw_below(bits, 2)
            for gene in range(length):
                weight = ranked[group, pair[is_swapped ^ (gene >= cut)], gene]
                if draw_uniform(bits) < mutation_rate:
                    weight += mutation_scale * draw_cauchy(bits)
                ranked[group, count - 1 - child, gene] = weight


def cross_networks(rng, const double[:, :, ::1] parents not None, Py_ssize_t pair_count):
    """Cross each of parents[network, slot, weight] in turn with another, at one point in each slot.

    Returns:
        The children, as [first | second, pair, slot, weight]. The second has what the first lacks.
    """
    cdef Py_ssize_t count = parents.shape[0], hidden = parents.shape[1], length = parents.shape[2]
    if count < 2 or length < 2:
        raise ValueError(f"crossover needs at least 2 parents and 2 weights in a slot, got {count} and {length}")
    result = np.empty((2, pair_count, hidden, length))
    cdef double[:, :, :, ::1] children = result
    cdef Py_ssize_t[::1] fathers = np.empty(pair_count, np.intp)
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef Py_ssize_t pair, mother, slot, cut, gene
    for pair in range(pair_count):
        fathers[pair] = (pair + 1 + (draw_below(bits, count - 1) if count > 2 else 0)) % count
    for pair in range(pair_count):
        mother = pair % count
        for slot in range(hidden):
            cut = 1 + (draw_below(bits, length - 1) if length > 2 else 0)
            for gene in range(length):
                children[gene >= cut, pair, slot, gene] = parents[mother, slot, gene]
                children[gene < cut, pair, slot, gene] = parents[fathers[pair], slot, gene]
    return result
