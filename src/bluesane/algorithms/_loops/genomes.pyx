"""Index loops over NEAT's genomes, whose arrays `neat.genomes.Genomes` describes."""

cimport cython
from libc.math cimport fabs
from libc.string cimport memcpy, memmove, memset

from bluesane.algorithms._loops.random cimport BitGenerator, draw_index, draw_uniform, get_bit_generator

import numpy as np

cdef extern from *:
    const Py_ssize_t ABSENT "((Py_ssize_t)1 << 62)"

cdef enum:
    FIELD_COUNT = 5

cdef struct Link:
    Py_ssize_t innovation, source, target, delayed, enabled

cdef struct Genome:
    Link* links
    double* weights
    Py_ssize_t* nodes
    Py_ssize_t link_count, node_count


@cython.final
cdef class GenomeView:
    """Checked access to the arrays of a `Genomes`, for the length of one call."""

    cdef Py_ssize_t[:, :, ::1] links
    cdef double[:, ::1] weights
    cdef Py_ssize_t[:, ::1] nodes
    cdef Py_ssize_t count, link_capacity, node_capacity

    @cython.boundscheck(False)  # a row may be empty
    cdef inline Genome get_unchecked(self, Py_ssize_t row, Py_ssize_t link_count, Py_ssize_t node_count) noexcept:
        return Genome(<Link*>&self.links[row, 0, 0], &self.weights[row, 0], &self.nodes[row, 0], link_count, node_count)

    cdef inline Genome get(self, Py_ssize_t row, Py_ssize_t extra_links=0, Py_ssize_t extra_nodes=0) except *:
        """Return the genome at `row`, which must have capacity for `extra_links` and `extra_nodes` more."""
        check_index("row", row, self.count)
        cdef Genome genome = self.get_unchecked(row, self.link_capacity, self.node_capacity)
        while genome.link_count and genome.links[genome.link_count - 1].innovation == ABSENT:
            genome.link_count -= 1
        while genome.node_count and genome.nodes[genome.node_count - 1] == ABSENT:
            genome.node_count -= 1
        if genome.link_count + extra_links > self.link_capacity or genome.node_count + extra_nodes > self.node_capacity:
            raise ValueError(f"genome {row} has no capacity for {extra_links} more links and {extra_nodes} more nodes")
        return genome


cdef GenomeView view_arrays(links, weights, nodes):
    cdef GenomeView view = GenomeView.__new__(GenomeView)
    view.links, view.weights, view.nodes = links, weights, nodes
    view.count, view.link_capacity, view.node_capacity = view.links.shape[0], view.links.shape[1], view.nodes.shape[1]
    if not (
        view.weights.shape[0] == view.nodes.shape[0] == view.count
        and view.weights.shape[1] == view.link_capacity
        and view.links.shape[2] == FIELD_COUNT
    ):
        raise ValueError(f"the shapes {links.shape}, {weights.shape} and {nodes.shape} are not those of genomes")
    return view


cdef GenomeView view_genomes(genomes):
    return view_arrays(genomes.links, genomes.weight, genomes.nodes)


cdef inline int check_index(const char* name, Py_ssize_t index, Py_ssize_t count) except -1:
    if <size_t>index >= <size_t>count:
        raise ValueError(f"a genome's {name.decode()} must be at least 0 and below {count}, got {index}")
    return 0


cdef int check_lengths(Py_ssize_t expected, Py_ssize_t actual) except -1:
    if actual != expected:
        raise ValueError(f"expected {expected} values, one per row, got {actual}")
    return 0


cdef inline Py_ssize_t locate_link(const Link* link, const Py_ssize_t* shape) except -1:
    """Return the flat index of `link` in a table of this `shape`, which is [delayed, source, target]."""
    check_index("delayed", link.delayed, shape[0])
    check_index("source", link.source, shape[1])
    check_index("target", link.target, shape[2])
    return (link.delayed * shape[1] + link.source) * shape[2] + link.target


cdef inline void pad_genome(Genome genome, Py_ssize_t link_end, Py_ssize_t node_end) noexcept:
    cdef Py_ssize_t i
    for i in range(genome.link_count, link_end):
        genome.links[i], genome.weights[i] = Link(ABSENT, 0, 0, 0, 0), 0
    for i in range(genome.node_count, node_end):
        genome.nodes[i] = ABSENT


def count_genes(genomes):
    """Return the counts [nodes | links | enabled links, genome]."""
    cdef GenomeView view = view_genomes(genomes)
    result = np.empty((3, view.count), np.intp)
    cdef Py_ssize_t[:, ::1] counts = result
    cdef Py_ssize_t row, i, enabled_count
    cdef Genome genome
    for row in range(view.count):
        genome, enabled_count = view.get(row), 0
        for i in range(genome.link_count):
            enabled_count += genome.links[i].enabled
        counts[0, row], counts[1, row], counts[2, row] = genome.node_count, genome.link_count, enabled_count
    return result


def copy_genomes(genomes, const Py_ssize_t[::1] rows not None, unsigned int extra_links, unsigned int extra_nodes):
    """Return the links, weights and nodes of the genomes at `rows`, padded to the largest plus the extra capacity."""
    cdef GenomeView view = view_genomes(genomes)
    cdef Py_ssize_t i, max_links = 0, max_nodes = 0, count = rows.shape[0]
    cdef Genome genome, copy
    for i in range(count):
        genome = view.get(rows[i])
        max_links, max_nodes = max(max_links, genome.link_count), max(max_nodes, genome.node_count)
    max_links, max_nodes = max_links + extra_links, max_nodes + extra_nodes
    links = np.empty((count, max_links, FIELD_COUNT), np.intp)
    weights = np.empty((count, max_links))
    nodes = np.empty((count, max_nodes), np.intp)
    cdef GenomeView copies = view_arrays(links, weights, nodes)
    for i in range(count):
        genome = view.get(rows[i])
        copy = copies.get_unchecked(i, genome.link_count, genome.node_count)
        memcpy(copy.links, genome.links, genome.link_count * sizeof(Link))
        memcpy(copy.weights, genome.weights, genome.link_count * sizeof(double))
        memcpy(copy.nodes, genome.nodes, genome.node_count * sizeof(Py_ssize_t))
        pad_genome(copy, max_links, max_nodes)
    return links, weights, nodes


def decode_genomes(genomes, const Py_ssize_t[:, :, ::1] table not None, Py_ssize_t dimension, double scale):
    """Return vectors [genome, dimension] of `scale` times each enabled weight, at table[delayed, source, target]."""
    cdef GenomeView view = view_genomes(genomes)
    result = np.zeros((view.count, dimension))
    cdef double[:, ::1] vectors = result
    cdef Py_ssize_t row, i, index
    cdef Genome genome
    for row in range(view.count):
        genome = view.get(row)
        for i in range(genome.link_count):
            if genome.links[i].enabled:
                index = locate_link(genome.links + i, table.shape)
                index = (&table[0, 0, 0])[index]
                check_index("weight index", index, dimension)
                vectors[row, index] = scale * genome.weights[i]
    return result


def assign_species(genomes, representatives, coefficients, Py_ssize_t small_size, double threshold):
    """Return the index of each genome's first representative within `threshold`. One that has none becomes the next.

    `coefficients` weigh the excess links, the disjoint links and the mean difference of the matching weights. The two
    counts are divided by the larger genome's size, unless that is below `small_size`.
    """
    cdef GenomeView view = view_genomes(genomes), old = view_genomes(representatives)
    result = np.empty(view.count, np.intp)
    cdef Py_ssize_t[::1] assignments = result
    cdef bytearray buffer = bytearray((old.count + view.count) * sizeof(Genome))
    cdef Genome* leaders = <Genome*><char*>buffer
    cdef Genome genome, leader
    cdef Py_ssize_t row, species, i, j, first, second, match_count, larger, species_count = old.count
    cdef double difference, unmatched, excess_factor, disjoint_factor, weight_factor
    excess_factor, disjoint_factor, weight_factor = coefficients
    for species in range(old.count):
        leaders[species] = old.get(species)
    for row in range(view.count):
        genome = view.get(row)
        for species in range(species_count):
            leader = leaders[species]
            i = j = match_count = 0
            difference = 0
            while i < genome.link_count and j < leader.link_count:
                first, second = genome.links[i].innovation, leader.links[j].innovation
                difference += fabs(genome.weights[i] - leader.weights[j]) * (first == second)
                match_count += first == second
                i += first <= second
                j += second <= first
            unmatched = disjoint_factor * (genome.link_count + leader.link_count - 2 * match_count)
            unmatched += (excess_factor - disjoint_factor) * (genome.link_count - i + leader.link_count - j)
            larger = max(genome.link_count, leader.link_count)
            if larger >= small_size:
                unmatched /= larger
            if unmatched + weight_factor * (difference / max(match_count, 1)) < threshold:
                break
        else:
            species, leaders[species_count] = species_count, genome
            species_count += 1
        assignments[row] = species
    return result


def cross_links(rng, children, parents, const Py_ssize_t[:, ::1] pairs not None, double disabled_probability):
    """Give each of `children`, a copy of the parent pairs[0, child], half of the matching weights of pairs[1, child].

    A link that is disabled in either of two distinct parents stays disabled with `disabled_probability`.
    """
    cdef GenomeView view = view_genomes(children), others = view_genomes(parents)
    check_lengths(2, pairs.shape[0])
    check_lengths(view.count, pairs.shape[1])
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef Py_ssize_t row, i, j, width = 0  # every child takes the draws of the largest
    cdef Genome child, mate
    cdef double draw
    for row in range(view.count):
        width = max(width, view.get(row).link_count)
    for row in range(view.count):
        if pairs[0, row] == pairs[1, row]:
            continue
        child, mate, j = view.get_unchecked(row, 0, 0), others.get(pairs[1, row]), 0
        for i in range(width):
            draw = draw_uniform(bits)
            while j < mate.link_count and mate.links[j].innovation < child.links[i].innovation:
                j += 1
            if j < mate.link_count and mate.links[j].innovation == child.links[i].innovation:
                child.weights[i] = (mate.weights + j if draw < 0.5 else child.weights + i)[0]
                child.links[i].enabled &= mate.links[j].enabled
    for row in range(view.count):
        child = view.get_unchecked(row, 0, 0)
        for i in range(0 if pairs[0, row] == pairs[1, row] else width):
            draw = draw_uniform(bits)
            child.links[i].enabled |= (draw >= disabled_probability) & (child.links[i].innovation != ABSENT)


include "mutations.pxi"
