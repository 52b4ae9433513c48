"""Networks that keep their labeled connections, since JavaSANE's rounding depends on the connections' order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bluesane._util.arrays import FloatArray, IndexArray
from bluesane._util.limits import check_array_size
from bluesane.algorithms._loops.hierarchy import decode
from bluesane.algorithms.hierarchical import MAX_LABELS, Genes
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form

MAX_WEIGHT = float(np.finfo(np.float32).max)
IDLE_ACTIVATION = 0.5  # the output of a logistic neuron with no inputs


def validate_genes(values: ArrayLike, label_count: int = MAX_LABELS) -> Genes:
    """Return a float32 copy of `values[neuron, gene]`. Raise if a label is out of range or a weight not finite."""
    try:
        with np.errstate(all="ignore"):
            genes = np.array(values, np.float32, order="C")
    except TypeError, ValueError:
        raise BluesaneError("genes must be a rectangular array of numbers") from None
    if genes.ndim != 2 or genes.size == 0 or genes.shape[1] % 2:
        raise BluesaneError(f"genes must have the shape [neurons, 2 * connections], got {list(genes.shape)}")
    label_genes = genes[:, ::2]
    is_valid = np.isfinite(genes)
    with np.errstate(invalid="ignore"):
        is_valid[:, ::2] &= (label_genes >= 0) & (label_genes < label_count) & (label_genes == np.floor(label_genes))
    if not is_valid.all():
        neuron, gene = np.argwhere(~is_valid)[0]
        bound = f" below NUM_INPUTS + NUM_OUTPUTS ({label_count})" if label_count < MAX_LABELS else ""
        name, rule = ("weight", "finite") if gene % 2 else ("label", f"a non-negative integer{bound}")
        raise BluesaneError(f"neuron {neuron} has the {name} {genes[neuron, gene]:g}, out of range: it must be {rule}")
    return genes


def validate_form(form: Form) -> None:
    """Raise if JavaSANE's classes cannot represent networks of this `form`."""
    features = {"tanh": form.activation == "tanh", "a bias": form.bias, "recurrent weights": form.recurrent}
    features |= {"direct links": form.direct, "a cascade": form.cascade}
    if unsupported := [name for name, is_present in features.items() if is_present]:
        raise BluesaneError(
            "JavaSANE's networks are logistic, with no bias, recurrent weights or direct links; "
            f"this has {' and '.join(unsupported)}"
        )


class GenerationChanges(NamedTuple):
    """The engine's state after a Java domain has evaluated a generation. The fields are those of `GenerationState`."""

    genes: Genes
    teams: IndexArray
    stream_state: int
    settings: dict[str, Any]  # those that the domain has assigned


@dataclass
class GenerationState:
    """The engine's state before a generation's random teams are drawn, which a Java domain can read and change.

    Args:
        teams: The rows of the genes in each team.
        order: The rows of the genes, best first.
        stream_state: The state of the seeded generator, which is `Sane.myRandom`.
        kept_count: The value of TOP_NETS.
        popfile: The value of `Sane.savefile`.
        changes: Set by the domain, for the population to adopt.
    """

    teams: IndexArray
    order: IndexArray
    stream_state: int
    kept_count: int
    popfile: str | None
    changes: GenerationChanges | None = None


class LabeledNetworks(Networks):
    """`members[n, hidden]` lists each network's rows of `genes`. The weight arrays are decoded on first access.

    `generation` is the value of `Sane.generation` for a task's workers, and is kept by slicing and pickling.
    Only a complete generation has a `generation_state`, and only until it is bred.
    """

    __slots__ = ("generation", "generation_state", "genes", "members")

    def __init__(self, form: Form, genes: Genes, members: IndexArray, generation: int | None = None) -> None:
        self.form = form
        self.generation = generation
        self.generation_state: GenerationState | None = None
        self.genes = genes.copy()
        self.members = members.copy()
        self.genes.setflags(write=False)
        self.members.setflags(write=False)

    @classmethod
    def from_genes(cls, form: Form, genes: Genes, hidden: int) -> Self:
        """Return networks that each consist of `hidden` consecutive rows of `genes`."""
        return cls(form, genes, np.arange(len(genes)).reshape(-1, hidden))

    @classmethod
    def from_networks(cls, networks: Networks) -> Self:
        """Convert `networks` to float32, with one connection for each label, in label order."""
        validate_form(networks.form)
        neuron_count, label_count = networks.neurons.shape
        genes = np.empty((neuron_count, 2 * label_count), np.float32)
        genes[:, ::2] = np.arange(label_count)
        genes[:, 1::2] = networks.neurons.clip(-MAX_WEIGHT, MAX_WEIGHT)
        return cls(networks.form, genes, networks.teams)

    def __getattr__(self, name: str) -> Any:
        if name not in Networks.__slots__ or name == "form":
            raise AttributeError(name)
        self._set_arrays(self.form, *self.decode_weights())
        return getattr(self, name)

    def decode_weights(self, scales: FloatArray | None = None) -> tuple[FloatArray, IndexArray]:
        """Return new `neurons` and `teams`. Each weight is multiplied by its label's value in `scales`, if given."""
        label_count = self.form.row_length(self.hidden)
        check_array_size(min(self.members.size, len(self.genes)) * label_count, "these networks")
        return decode(self.genes, self.members, label_count, scales)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: int | slice | Sequence[int] | IndexArray) -> Self:
        subset = self.from_genes(self.form, self.genes.take(self.members[index].ravel(), axis=0), self.hidden)
        subset.generation = self.generation
        return subset

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.form, self.genes, self.members, self.generation)

    @property
    def hidden(self) -> int:
        return int(self.members.shape[1])


def convert_to_genes(network: Networks) -> Genes:
    """Return the fewest genes whose `sigout` equals the outputs of one `network`, rescaled to the range 0 to 1.

    A weight of zero takes no connection. A tanh network takes one more neuron, since tanh(x) = 2 logistic(2x) - 1, and
    the outputs need a constant to compensate for the -1.
    """
    has_bias = network.bias is not None and bool(network.bias.any())
    validate_form(network.form._replace(activation="logistic", bias=has_bias))
    inputs, outputs = network.input_weights, network.output_weights
    if network.form.activation == "tanh":
        constant = -2 * outputs.sum(axis=1, keepdims=True) / IDLE_ACTIVATION
        inputs = np.concatenate([2 * inputs, np.zeros_like(inputs[:, :1])], axis=1)
        outputs = np.concatenate([4 * outputs, constant], axis=1)
    dense = LabeledNetworks.from_networks(Networks(inputs, outputs, "logistic")).genes
    pairs = dense.reshape(len(dense), -1, 2)
    is_zero = pairs[..., 1] == 0
    order = is_zero.argsort(axis=1, kind="stable")[:, : max(1, (~is_zero).sum(axis=1).max())]
    return validate_genes(np.take_along_axis(pairs, order[..., None], axis=1).reshape(len(dense), -1))


def pad_genes(genes: Genes, min_neurons: int, min_gene_size: int) -> Genes:
    """Pad `genes` to the minimum shape with zero weights, which change no output."""
    return np.pad(genes, [(0, max(min_neurons - len(genes), 0)), (0, max(min_gene_size - genes.shape[1], 0))])
