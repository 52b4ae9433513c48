from typing import Protocol

import numpy as np

from bluesane._util.arrays import FloatArray, IndexArray

type _Offsets = tuple[int, int]

class _Genomes(Protocol):
    links: IndexArray
    weight: FloatArray
    nodes: IndexArray

def count_genes(genomes: _Genomes) -> IndexArray: ...
def copy_genomes(
    genomes: _Genomes, rows: IndexArray, extra_links: int, extra_nodes: int
) -> tuple[IndexArray, FloatArray, IndexArray]: ...
def decode_genomes(genomes: _Genomes, table: IndexArray, dimension: int, scale: float) -> FloatArray: ...
def assign_species(
    genomes: _Genomes,
    representatives: _Genomes,
    coefficients: tuple[float, float, float],
    small_size: int,
    threshold: float,
) -> IndexArray: ...
def cross_links(
    rng: np.random.Generator, children: _Genomes, parents: _Genomes, pairs: IndexArray, disabled_probability: float
) -> None: ...
def perturb_weights(
    rng: np.random.Generator, genomes: _Genomes, rows: IndexArray, scale: float, redraw_rate: float, redraw_scale: float
) -> None: ...
def choose_splits(
    rng: np.random.Generator, genomes: _Genomes, rows: IndexArray, bias_source: int, slot_offsets: _Offsets
) -> IndexArray: ...
def split_links(genomes: _Genomes, splits: IndexArray, numbers: IndexArray, slot_offsets: _Offsets) -> None: ...
def choose_links(
    rng: np.random.Generator,
    genomes: _Genomes,
    rows: IndexArray,
    table: IndexArray,
    slot_offsets: _Offsets,
    id_limit: int,
) -> tuple[IndexArray, IndexArray]: ...
def append_links(genomes: _Genomes, rows: IndexArray, links: IndexArray, weights: FloatArray) -> None: ...
def delete_links(genomes: _Genomes, rows: IndexArray, indices: IndexArray) -> None: ...
def delete_nodes(genomes: _Genomes, rows: IndexArray, slots: IndexArray, slot_offsets: _Offsets) -> None: ...
