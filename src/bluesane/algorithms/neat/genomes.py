"""A population's genes, as arrays with a row for each genome."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from bluesane._util.arrays import BoolArray, FloatArray, IndexArray
from bluesane._util.checkpointable import State, validate_array
from bluesane.algorithms._loops.genomes import copy_genomes, count_genes, decode_genomes
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form

ABSENT = 2**62  # the innovation number of padding; it sorts last
NO_INDEX = -1
INNOVATION, SOURCE, TARGET, DELAYED, ENABLED = range(5)  # the fields of a link
_STORED_TYPES = {"innovation": int, "source": int, "target": int, "delayed": bool, "enabled": bool}  # of each field


@dataclass
class Genomes:
    """A genome's links are in the order of their innovation numbers, and its hidden nodes in that of their activation.

    A node's index in that order is its *slot*. Sources are counted as [inputs | bias | slots], and targets as
    [outputs | slots]. Only a delayed link, which carries the last step's activation, may lead to an earlier slot.
    """

    links: IndexArray  # [genome, link, field]
    weight: FloatArray  # [genome, link]
    nodes: IndexArray  # [genome, slot]: the id that identifies a node across genomes

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def node_counts(self) -> IndexArray:
        counts: IndexArray = count_genes(self)[0]
        return counts

    def take(self, rows: IndexArray, extra_links: int = 0, extra_nodes: int = 0) -> Genomes:
        """Return copies of the genomes at `rows`, padded so that each can gain `extra_links` and `extra_nodes`."""
        return Genomes(*copy_genomes(self, rows, extra_links, extra_nodes))

    def state(self) -> State:
        fields: State = {
            name: self.links[..., index].astype(dtype) for index, (name, dtype) in enumerate(_STORED_TYPES.items())
        }
        return fields | {"weight": self.weight.copy(), "nodes": self.nodes.copy()}

    @classmethod
    def from_state(cls, state: State, count: int) -> Self:
        """Load genomes from `state`, which must hold `count` of them."""
        shape = count, np.shape(state["innovation"])[-1]
        fields = [validate_array(name, state[name], dtype(), shape) for name, dtype in _STORED_TYPES.items()]
        weight = validate_array("weight", state["weight"], 0.0, shape)
        nodes = validate_array("nodes", state["nodes"], ABSENT, (count, np.shape(state["nodes"])[-1]))
        return cls(np.ascontiguousarray(np.stack(fields, axis=-1)), weight, nodes)


def make_links(
    innovation: IndexArray, source: IndexArray, target: IndexArray, delayed: IndexArray | int = 0
) -> IndexArray:
    """Return enabled links, as [link, field]."""
    links = np.ones((len(innovation), len(_STORED_TYPES)), np.intp)
    links[:, INNOVATION], links[:, SOURCE], links[:, TARGET], links[:, DELAYED] = innovation, source, target, delayed
    return links


def get_slot_offsets(form: Form) -> tuple[int, int]:
    """Return the index of slot 0 as a link's source, and as its target."""
    return form.n_inputs + form.bias, form.n_outputs


@lru_cache(maxsize=8)
def build_link_table(form: Form, hidden: int) -> IndexArray:
    """Return the index of each link's weight in a network's vector, as [delayed, source, target], or NO_INDEX."""
    indices, (sources, targets) = form.places(hidden), get_slot_offsets(form)
    table = np.full((1 + form.recurrent, sources + hidden, targets + hidden), NO_INDEX, np.intp)
    table[0, : form.n_inputs, targets:] = indices.inputs.T
    table[0, sources:, :targets] = indices.outputs
    if form.bias:
        table[0, form.n_inputs, targets:] = indices.bias
    if form.direct:
        table[0, :sources, :targets] = np.vstack([indices.direct, indices.output_bias.reshape(-1, targets)])
    if form.cascade:
        table[0, sources:, targets:] = np.where(np.tri(hidden, k=-1, dtype=bool), indices.cascade, NO_INDEX).T
    if form.recurrent:
        table[1, sources:, targets:] = indices.recurrent.T
    table.setflags(write=False)
    return table


def as_networks(genomes: Genomes, form: Form, hidden: int, steepness: float) -> Networks:
    """Decode `genomes`, with all weights multiplied by `steepness`. Smaller genomes are padded with zeros."""
    vectors = decode_genomes(genomes, build_link_table(form, hidden), form.dimension(hidden), steepness)
    return Networks.from_vectors(form, hidden, vectors)


def find_links(form: Form, hidden: int, chosen: BoolArray) -> tuple[IndexArray, ...]:
    """Return the vector indices, delayed flags, sources and targets of the links whose weights are `chosen`."""
    table = build_link_table(form, hidden)
    links = ((table != NO_INDEX) & chosen[table]).nonzero()
    return table[links], *links


def make_uniform_genomes(links: list[IndexArray], hidden: int, weights: FloatArray) -> Genomes:
    """Return genomes that differ only in their `weights`. Nodes are numbered first, and then links."""
    count, length = weights.shape
    delayed, source, target = links
    genes = make_links(np.arange(hidden, hidden + length), source, target, delayed)
    return Genomes(genes[None].repeat(count, axis=0), weights, np.arange(hidden)[None].repeat(count, axis=0))
