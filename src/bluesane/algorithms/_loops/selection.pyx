"""Index loops over NEAT's species and offspring. The caller gives every count and rate."""

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t

from bluesane.algorithms._loops.members cimport check_indices
from bluesane.algorithms._loops.random cimport BitGenerator, draw_index, draw_uniform, get_bit_generator

import numpy as np


def sample_representatives(rng, Py_ssize_t[::1] members not None, Py_ssize_t label_count):
    """Renumber the species labels in `members` in place, to skip the empty ones, and draw one genome of each.

    Returns:
        A list of the old labels that are in use, and the index of each one's representative.
    """
    check_indices(members, label_count)
    result = np.zeros(3 * label_count, np.intp)
    cdef Py_ssize_t[::1] buffer = result  # the representatives, then a countdown and a new label for each old label
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef Py_ssize_t row, label, size
    cdef list labels = []
    for row in range(members.shape[0]):
        buffer[label_count + members[row]] += 1
    for label in range(label_count):
        if size := buffer[label_count + label]:
            buffer[label_count + label], buffer[2 * label_count + label] = size - draw_index(bits, size), len(labels)
            labels.append(label)
    for row in range(members.shape[0]):
        label = members[row]
        members[row] = buffer[2 * label_count + label]
        buffer[label_count + label] -= 1
        if buffer[label_count + label] == 0:
            buffer[members[row]] = row
    return labels, result[: len(labels)]


def summarize_species(const Py_ssize_t[::1] members not None, const double[::1] fitness not None, Py_ssize_t count):
    """Return lists of each species' size, highest fitness, and mean of the fitness scaled to 0 .. 1."""
    check_indices(members, count)
    if members.shape[0] != fitness.shape[0]:
        raise ValueError(f"fitness must have {members.shape[0]} values, one per genome, got {fitness.shape[0]}")
    cdef double[:, ::1] totals = np.zeros((count, 3))
    cdef double low = INFINITY, high = -INFINITY
    cdef Py_ssize_t row, species
    for row in range(fitness.shape[0]):
        low, high = min(low, fitness[row]), max(high, fitness[row])
    for row in range(fitness.shape[0]):
        species = members[row]
        totals[species, 1] = max(totals[species, 1], fitness[row]) if totals[species, 0] else fitness[row]
        totals[species, 0] += 1
        totals[species, 2] += (fitness[row] - low) / (high - low if high > low else 1)
    return (
        [<Py_ssize_t>totals[species, 0] for species in range(count)],
        [totals[species, 1] for species in range(count)],
        [totals[species, 2] / totals[species, 0] for species in range(count)],
    )


def sample_parents(
    rng, const Py_ssize_t[::1] ranked not None, const Py_ssize_t[::1] members not None, list quotas not None,
    double mating_rate, double interspecies_rate,
):
    """Draw the parents of as many children as `ranked` has genomes, which are best first. Children are by species.

    `members` has each genome's species, and `quotas` has a tuple for each species: the number of its children, the
    number of its best genomes that breed, and whether its first child is a copy of its best.

    Returns:
        [mother | father | whether it is a copy, child]. A child with one parent has it as both.
    """
    cdef Py_ssize_t count = members.shape[0], species_count = len(quotas)
    check_indices(ranked, count)
    check_indices(members, species_count)
    if ranked.shape[0] != count or count == 0:
        raise ValueError(f"ranked and members must have one positive length, got {ranked.shape[0]} and {count}")
    result = np.zeros((3, count), np.intp)
    cdef Py_ssize_t[:, ::1] parents = result  # a species, until its genome is drawn
    cdef Py_ssize_t[::1] buffer = np.zeros(3 * count + 2 * species_count, np.intp)
    cdef Py_ssize_t* grouped = &buffer[0]  # by species, best first
    cdef Py_ssize_t* is_mated = grouped + count
    cdef Py_ssize_t* is_interspecies = is_mated + count
    cdef Py_ssize_t* offsets = is_interspecies + count  # of each species in `grouped`
    cdef Py_ssize_t* parent_counts = offsets + species_count
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef Py_ssize_t i, child, species, child_count, size, rank, end = 0, child_end = 0
    cdef bint has_copy
    for i in range(count):
        offsets[members[ranked[i]]] += 1
    for species in range(species_count):
        child_count, parent_counts[species], has_copy = quotas[species]
        size, end = offsets[species], end + offsets[species]
        if not (1 <= parent_counts[species] <= size and 0 <= child_count <= count - child_end):
            raise ValueError(f"the quota {quotas[species]} does not fit a species of {size} among {count} genomes")
        offsets[species] = end
        for child in range(child_end, child_end + child_count):
            parents[0, child], parents[1, child], parents[2, child] = species, species, has_copy and child == child_end
        child_end += child_count
    for i in reversed(range(count)):
        species = members[ranked[i]]
        offsets[species] -= 1
        grouped[offsets[species]] = ranked[i]
    for child in range(count):
        is_mated[child] = (draw_uniform(bits) < mating_rate) & (not parents[2, child])
    for child in range(count):
        is_interspecies[child] = draw_uniform(bits) < interspecies_rate
    shuffle(bits, &parents[1, 0], count)
    for child in range(count):
        species = parents[0, child]
        if not is_interspecies[child]:
            parents[1, child] = species
        rank = draw_index(bits, parent_counts[species])
        parents[0, child] = grouped[offsets[species] + (0 if parents[2, child] else rank)]
    for child in range(count):
        species = parents[1, child]
        rank = draw_index(bits, parent_counts[species])
        parents[1, child] = grouped[offsets[species] + rank] if is_mated[child] else parents[0, child]
    return result


cdef void shuffle(BitGenerator* bits, Py_ssize_t* items, Py_ssize_t count) noexcept:
    """Permute `items` with the same draws as `Generator.shuffle`."""
    cdef uint32_t mask = <uint32_t>-1
    cdef Py_ssize_t i, other
    for i in range(count - 1, 0, -1):
        while mask >> 1 >= i:
            mask >>= 1
        other = count
        while other > i:
            other = bits.next_uint32(bits.state) & mask
        items[i], items[other] = items[other], items[i]


def sample_rows(rng, const Py_ssize_t[::1] is_excluded not None, tuple rates not None):
    """Return an array of row indices for each of `rates`, the probability of a row whose `is_excluded` is 0."""
    cdef Py_ssize_t row, start = 0, end = 0
    result = np.empty(len(rates) * is_excluded.shape[0], np.intp)
    cdef Py_ssize_t[::1] rows = result
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef list samples = []
    cdef double rate
    for rate in rates:
        for row in range(is_excluded.shape[0]):
            rows[end] = row
            end += (draw_uniform(bits) < rate) & (not is_excluded[row])
        samples.append(result[start:end])
        start = end
    return samples
