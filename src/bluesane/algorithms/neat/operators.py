"""NEAT's crossover, and then its structural mutations: those of nodes, and those of links."""

from bisect import bisect_left

import numpy as np

from bluesane._util.arrays import FloatArray, IndexArray
from bluesane.algorithms._loops import genomes as loops
from bluesane.algorithms.neat.genomes import (
    INNOVATION,
    NO_INDEX,
    Genomes,
    build_link_table,
    get_slot_offsets,
    make_links,
)
from bluesane.networks.form import Form

DISABLED_PROBABILITY = 0.75  # that a child's link is disabled, if it is in either parent
MUTATION_CAPACITY = 3, 1  # the most links and nodes that a genome gains in a generation


def cross_genomes(genomes: Genomes, pairs: IndexArray, fitness: FloatArray, rng: np.random.Generator) -> Genomes:
    """Return a child of each pairs[:, child], with the topology of the fitter parent, so no cycle.

    A child with a single parent is a copy. The children have the extra capacity `MUTATION_CAPACITY`.
    """
    scores = fitness.take(pairs)
    pairs = np.where(scores[1] > scores[0], pairs[::-1], pairs)
    children = genomes.take(pairs[0], *MUTATION_CAPACITY)
    loops.cross_links(rng, children, genomes, pairs, DISABLED_PROBABILITY)
    return children


class Mutator:
    """Mutates the genomes at `rows`, skipping those it cannot. Equal mutations in a call share innovation numbers.

    The genomes must have extra capacity for what they gain.
    """

    def __init__(self, form: Form, scale: float, rng: np.random.Generator) -> None:
        self.form = form
        self.scale = scale
        self.rng = rng
        self.offsets = get_slot_offsets(form)
        self.next_number = 0

    def add_nodes(self, genomes: Genomes, rows: IndexArray) -> None:
        if self.form.cascade:
            self.split_links(genomes, rows)
        else:  # a single layer cannot hold a node within a link
            self.append_nodes(genomes, rows, silent=True)

    def split_links(self, genomes: Genomes, rows: IndexArray) -> None:
        """Replace a link with a node that has the weight 1 in and the old weight out. A bias link is never split."""
        bias_source = self.form.n_inputs if self.form.bias else NO_INDEX
        splits = loops.choose_splits(self.rng, genomes, rows, bias_source, self.offsets)
        loops.split_links(genomes, splits, self._allocate_innovations(splits[-1], 3), self.offsets)

    def append_nodes(self, genomes: Genomes, rows: IndexArray, *, silent: bool) -> None:
        """Append a node between a random input and a random output."""
        slots, (inward, outward) = genomes.node_counts[rows], self.rng.normal(0, self.scale, (2, len(rows)))
        source, target = (self.rng.integers(count, size=len(rows)) for count in self.form[:2])
        numbers = self._allocate_innovations(source * self.form.n_outputs + target, 3)
        genomes.nodes[rows, slots] = numbers
        loops.append_links(genomes, rows, make_links(numbers + 1, source, slots + self.offsets[1]), inward)
        loops.append_links(
            genomes, rows, make_links(numbers + 2, slots + self.offsets[0], target), outward * (not silent)
        )

    def delete_nodes(self, genomes: Genomes, rows: IndexArray) -> None:
        loops.delete_nodes(genomes, *self._choose_genes(rows, genomes.node_counts), self.offsets)

    def add_links(self, genomes: Genomes, rows: IndexArray) -> None:
        """Add a link, drawn uniformly from those that the form allows and the genome lacks."""
        table = build_link_table(self.form, genomes.nodes.shape[1])
        rows, links = loops.choose_links(self.rng, genomes, rows, table, self.offsets, self.next_number)
        links[:, INNOVATION] = self._allocate_innovations(links[:, INNOVATION], 1)
        loops.append_links(genomes, rows, links, self.rng.normal(0, self.scale, len(rows)))

    def delete_links(self, genomes: Genomes, rows: IndexArray) -> None:
        _, link_counts, _ = loops.count_genes(genomes)
        loops.delete_links(genomes, *self._choose_genes(rows, link_counts))

    def _choose_genes(self, rows: IndexArray, counts: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Return the `rows` whose count is positive, and a random index below each one's count."""
        rows = rows[counts[rows] > 0]
        return rows, (self.rng.random(len(rows)) * counts[rows]).astype(np.intp)

    def _allocate_innovations(self, mutations: IndexArray, block_size: int) -> IndexArray:
        """Return the first of `block_size` new innovation numbers for each mutation. Equal mutations share them."""
        keys = mutations.tolist()  # they are few
        ordered = sorted(keys)
        numbers = [self.next_number + block_size * bisect_left(ordered, key) for key in keys]
        self.next_number += block_size * len(keys)
        return np.array(numbers, np.intp)
