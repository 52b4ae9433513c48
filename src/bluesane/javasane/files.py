"""POPFILE and NNNbest.bin, which hold a count of neurons, a count of genes, and float32 genes; and `look`."""

import os
import re
import struct
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bluesane._util.arrays import FloatArray
from bluesane._util.atomic_io import PathLike, resolve_pending, write_atomically
from bluesane._util.limits import check_array_size
from bluesane.algorithms.hierarchical import MAX_LABELS, Genes
from bluesane.errors import BluesaneError
from bluesane.javasane.config import LOGGED_NEURONS, Config
from bluesane.javasane.networks import validate_genes

HEADER_BYTES = 8
GENE_BYTES = 4
LOOK = "look"
_NUMBER = r"\s*(-?(?:\d+\.\d+(?:E-?\d+)?|Infinity)|NaN)\s*"
_LOOK_LINE = re.compile(r"\s*cycle:\s*(\d+)\s+top\s+5:" + ",".join([_NUMBER] * LOGGED_NEURONS))


def encode_genes(genes: Genes) -> bytes:
    return struct.pack(">2i", *genes.shape) + genes.astype(">f4").tobytes()


def write_neurons(path: PathLike, genes: ArrayLike) -> None:
    """Write a population or a best network. A crash leaves the old file intact.

    Args:
        path: The file, such as POPFILE.
        genes: The neurons, as [neuron, gene].
    """
    write_atomically(path, encode_genes(validate_genes(genes)))


def read_neurons(path: PathLike, labels: int = MAX_LABELS) -> Genes:
    """Read a population or a best network. JavaSANE's big-endian files are read, and SANE-C's little-endian ones.

    Args:
        path: The file, such as POPFILE or `000best.bin`.
        labels: The number of inputs and outputs together. A label beyond that is an error.

    Returns:
        The float32 genes, as [neuron, gene].
    """
    try:
        with open(resolve_pending(path), "rb") as file:
            byte_order, shape = _parse_header(file.read(HEADER_BYTES), os.fstat(file.fileno()).st_size)
            check_array_size(shape[0] * shape[1], "it")
            return validate_genes(np.frombuffer(file.read(), f"{byte_order}f4").reshape(shape), labels)
    except BluesaneError as error:
        raise BluesaneError(f"cannot read {path}: {error}") from None


def read_matching_neurons(path: PathLike, config: Config, label_count: int, count_setting: str | None) -> Genes:
    """Read a file whose shape must match GENE_SIZE, and the setting named `count_setting` unless that is None."""
    genes = read_neurons(path)
    units = ("neurons", "genes in a neuron")
    for name, actual, unit in zip((count_setting, "GENE_SIZE"), genes.shape, units, strict=True):
        if name is not None and actual != getattr(config, name):
            raise BluesaneError(f"{path} has {actual} {unit}, but {name} is {getattr(config, name)}")
    try:
        return validate_genes(genes, label_count)
    except BluesaneError as error:
        raise BluesaneError(f"cannot use {path}: {error}") from None


def read_look(path: PathLike) -> list[FloatArray]:
    """Return an array for each run in the file. A row is the cycle, then the fitness of the five best neurons."""
    runs: list[list[list[float]]] = []
    *lines, last_line = Path(resolve_pending(path)).read_text(encoding="utf-8-sig", errors="replace").split("\n")
    # A killed run may have written a partial last line.
    for line_number, line in enumerate([*lines, last_line] if _LOOK_LINE.fullmatch(last_line) else lines, 1):
        # A later run appends to a killed run's partial line.
        if match := _LOOK_LINE.fullmatch(line, max(line.rfind("cycle:"), 0)):
            row = list(map(float, match.groups()))
            if not runs or row[0] <= runs[-1][-1][0]:
                runs.append([])
            runs[-1].append(row)
        elif line.strip():
            raise BluesaneError(f"cannot read {path}: line {line_number} is not like `cycle: 0 top 5: 9.0, 8.5, ...`")
    return [np.array(rows) for rows in runs]


def _parse_header(header: bytes, file_size: int) -> tuple[str, tuple[int, int]]:
    """Return the byte order in which `header` agrees with `file_size`, and the shape of the genes."""
    if len(header) < HEADER_BYTES:
        raise BluesaneError(f"it is truncated, at {len(header)} bytes")
    for byte_order in "><":
        neuron_count, gene_size = struct.unpack(f"{byte_order}2i", header)
        if min(neuron_count, gene_size) > 0 and file_size == HEADER_BYTES + neuron_count * gene_size * GENE_BYTES:
            return byte_order, (neuron_count, gene_size)
    neuron_count, gene_size = struct.unpack(">2i", header)
    description = f"its header gives {neuron_count:,} neurons of {gene_size:,} genes"
    if min(neuron_count, gene_size) <= 0:
        raise BluesaneError(f"it is not a JavaSANE file: {description}")
    expected_size = HEADER_BYTES + neuron_count * gene_size * GENE_BYTES
    problem = "truncated" if file_size < expected_size else "too long"
    raise BluesaneError(f"it is {problem}: {description}, which take {expected_size:,} bytes, but it has {file_size:,}")
