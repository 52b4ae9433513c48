"""The form that a batch's networks share, which defines the layout of their weights."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bluesane._util.arrays import BoolArray, FloatArray, IndexArray
from bluesane.networks._loops import fold_rows

Activation = Literal["tanh", "logistic"]
NO_SOURCE = -1  # the source index of a weight that has no counterpart
_NO_COLUMNS = slice(0)


class Places(NamedTuple):
    """The indices of each block of weights in a network's vector. A block that the form lacks is empty.

    So `vector[places.outputs] = 0` sets a block, and `vectors[:, places.direct]` reads one.

    Args:
        inputs: [hidden, inputs].
        bias: [hidden].
        recurrent: [hidden, hidden], to a neuron from a neuron.
        outputs: [hidden, outputs].
        direct: [inputs, outputs].
        output_bias: [outputs].
        cascade: [hidden, hidden], to a neuron from a neuron. Only those from an earlier slot have any effect.
    """

    inputs: IndexArray
    bias: IndexArray
    recurrent: IndexArray
    outputs: IndexArray
    direct: IndexArray
    output_bias: IndexArray
    cascade: IndexArray


class Form(NamedTuple):
    """The structure that the networks of a batch share, apart from their hidden size.

    A hidden neuron is one row of weights, in four blocks: from the inputs, its bias, from the hidden layer's last
    activations, and to the outputs. A network has a row in each of its *slots*. Below, `neurons` is any array whose
    last axis is a row, and `rows` is one whose last two axes are [slot, row].

    In a *cascade*, a neuron also receives the earlier slots' activations of the same step, so a network can have any
    depth. That block's columns alternate with the recurrent ones.

    With direct links, each output also has a *direct row*, which is the first two of those blocks. A network's *vector*
    is its rows, and then its direct rows.

    Args:
        n_inputs: The number of a network's inputs.
        n_outputs: The number of its outputs.
        activation: "tanh" or "logistic", in both layers.
        bias: Whether hidden neurons have a bias, and with `direct`, the outputs too.
        recurrent: Whether hidden neurons receive the hidden layer's previous activations.
        direct: Whether the outputs also receive the inputs. Only then may a network have no hidden neuron.
        cascade: Whether hidden neurons receive input from those in earlier slots.
    """

    n_inputs: int
    n_outputs: int
    activation: Activation = "tanh"
    bias: bool = False
    recurrent: bool = False
    direct: bool = False
    cascade: bool = False

    @property
    def input_block(self) -> slice:
        """The columns of a row that hold the input weights."""
        return slice(0, self.n_inputs)

    @property
    def bias_block(self) -> slice:
        """The column of the bias, or an empty slice."""
        return slice(self.n_inputs, self.n_inputs + self.bias)

    @property
    def recurrent_block(self) -> slice:
        """A column for each slot's previous activation, or an empty slice."""
        return self._get_slot_block(0) if self.recurrent else _NO_COLUMNS

    @property
    def cascade_block(self) -> slice:
        """A column for each slot's activation in the same step, or an empty slice."""
        return self._get_slot_block(self.recurrent) if self.cascade else _NO_COLUMNS

    def _get_slot_block(self, offset: int) -> slice:
        return slice(self.n_inputs + self.bias + offset, -self.n_outputs, self.recurrent + self.cascade)

    @property
    def output_block(self) -> slice:
        """The columns of a row that hold the output weights."""
        return slice(-self.n_outputs, None)

    def feedback_column(self, slot: int) -> int:
        """Return the first column that holds a neuron's weight from `slot`."""
        return self.n_inputs + self.bias + slot * (1 + (self.recurrent and self.cascade))

    def row_length(self, hidden: int) -> int:
        """Return the number of weights of one neuron, in a network of `hidden` slots."""
        return self.n_inputs + self.bias + (self.recurrent + self.cascade) * hidden + self.n_outputs

    @property
    def direct_shape(self) -> tuple[int, int]:
        """The shape of a network's direct rows, as [output, row], with no rows if there are no direct links."""
        return self.direct * self.n_outputs, self.n_inputs + self.bias

    def dimension(self, hidden: int) -> int:
        """Return the number of weights in a network of `hidden` slots, which is the length of its vector."""
        return hidden * self.row_length(hidden) + self.direct * self.n_outputs * (self.n_inputs + self.bias)

    def split[T: np.generic](self, vectors: NDArray[T], hidden: int) -> tuple[NDArray[T], NDArray[T]]:
        """Split `vectors`, whose last axis is a network of `hidden` slots, into rows and direct rows."""
        length = self.row_length(hidden)
        batch_shape = vectors.shape[:-1]
        rows, direct = vectors[..., : hidden * length], vectors[..., hidden * length :]
        return rows.reshape(*batch_shape, hidden, length), direct.reshape(*batch_shape, *self.direct_shape)

    def join[T: np.generic](self, rows: NDArray[T], direct: NDArray[T] | None) -> NDArray[T]:
        """Join `rows`, and the `direct` rows if there are any, into vectors."""
        if direct is not None:
            return np.concatenate([self.join(rows, None), self.join(direct, None)], axis=-1)
        return rows.reshape(*rows.shape[:-2], rows.shape[-2] * rows.shape[-1])

    def places(self, hidden: int) -> Places:
        """Return the indices of each block in the vector of a network of `hidden` slots."""
        rows, direct = self.split(np.arange(self.dimension(hidden)), hidden)
        return Places(
            inputs=rows[:, self.input_block],
            bias=rows[:, self.bias_block].ravel(),
            recurrent=rows[:, self.recurrent_block],
            outputs=rows[:, self.output_block],
            direct=direct[:, self.input_block].T,
            output_bias=direct[:, self.bias_block].ravel(),
            cascade=rows[:, self.cascade_block],
        )

    def sources(self, hidden: int, other: Form, other_hidden: int) -> IndexArray:
        """Map each index in a vector of `hidden` slots to its index in an `other` form of `other_hidden`, or to -1."""
        sources = np.full(self.dimension(hidden), NO_SOURCE, np.intp)
        for new, old in zip(self.places(hidden), other.places(other_hidden), strict=True):
            overlap = tuple(map(slice, map(min, new.shape, old.shape, strict=True)))
            sources[new[overlap]] = old[overlap]
        return sources

    def fold(self, neurons: FloatArray, scale: FloatArray, offset: FloatArray) -> FloatArray:
        """Fold the input map `x * scale + offset` into `neurons`, or direct rows, so that the result takes x itself.

        The result gains a bias if the form lacks one and `offset` is not all zero.
        """
        linear_map = np.empty((2, self.n_inputs))
        linear_map[0], linear_map[1] = scale, offset
        return fold_rows(np.ascontiguousarray(neurons, np.float64), linear_map, self.bias)

    def with_constant_as_bias(self, neurons: FloatArray, scale: FloatArray) -> tuple[Form, FloatArray]:
        """Turn the last input of `neurons` into their bias, given that it is always 1 before `scale` multiplies it.

        Returns:
            The form without that input, and its neurons.
        """
        return self._replace(n_inputs=self.n_inputs - 1, bias=True), self.fold(neurons, scale, np.zeros(1))

    def insert_feedback[T: np.generic](self, neurons: NDArray[T], fill: ArrayLike = 0) -> NDArray[T]:
        """Return `neurons` with the weight `fill` from a new last slot, if the form has weights between slots."""
        for _ in range(self.recurrent + self.cascade):
            neurons = np.insert(neurons, -self.n_outputs, fill, axis=-1)
        return neurons

    def remove_feedback[T: np.generic](self, neurons: NDArray[T], slot: int) -> NDArray[T]:
        """Return `neurons` without their weights from `slot`."""
        for _ in range(self.recurrent + self.cascade):
            neurons = np.delete(neurons, self.feedback_column(slot), axis=-1)
        return neurons

    def insert_slot[T: np.generic](self, rows: NDArray[T], neuron: NDArray[T], fill: float = 0) -> NDArray[T]:
        """Return `rows` with `neuron` in a new last slot. The other slots' weights from it are `fill`."""
        return np.concatenate([self.insert_feedback(rows, fill), neuron[..., None, :]], axis=-2)

    def remove_slot[T: np.generic](self, rows: NDArray[T], slot: int) -> NDArray[T]:
        """Return `rows` without `slot`."""
        return self.remove_feedback(np.delete(rows, slot, axis=-2), slot)

    def silence(self, rows: FloatArray, muted: BoolArray) -> FloatArray:
        """Return `rows` with zero weights from the slots that `muted[..., slot]` marks."""
        rows = rows.copy()
        np.copyto(rows[..., self.output_block], 0, where=muted[..., :, None])
        if self.recurrent:
            np.copyto(rows[..., self.recurrent_block], 0, where=muted[..., None, :])
        if self.cascade:
            np.copyto(rows[..., self.cascade_block], 0, where=muted[..., None, :])
        return rows

    def output_map(self, low: Any, high: Any) -> tuple[Any, Any]:
        """Return the scale and offset that map an output's range onto `low` .. `high`."""
        return ((high - low) / 2, (high + low) / 2) if self.activation == "tanh" else (high - low, low)
