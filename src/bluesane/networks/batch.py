"""Batches of networks, as arrays."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bluesane._backend import core
from bluesane._util.arrays import BoolArray, FloatArray, IndexArray
from bluesane._util.limits import check_array_size
from bluesane.errors import BluesaneError
from bluesane.networks._loops import fold_rows, unpack_vectors
from bluesane.networks.form import NO_SOURCE, Activation, Form
from bluesane.networks.scaling import make_linear_map
from bluesane.networks.weight_packing import WeightArrays, pack_weights, validate_weights
from bluesane.settings.validation import validate_value

type Network = core.Activator

MAX_CACHED_SLOTS = 4096  # in a table of teams that batches share
_FLOAT = np.dtype(np.float64)


class Networks:
    """A batch of n immutable networks, each with hidden neurons, direct links from inputs to outputs, or both.

    `len(networks)` is n, and `networks[i]` is a batch of one. `networks(inputs)` activates them all. Each computes::

        outputs = activation(hidden @ output_weights + inputs @ direct_weights + output_bias)

    Args:
        input_weights: [n, hidden, inputs]. With direct links, the hidden layer may be left out.
        output_weights: [n, hidden, outputs].
        activation: "tanh" or "logistic", in both layers.
        bias: [n, hidden].
        recurrent_weights: [n, hidden, hidden], where [n, j, k] leads to neuron j from neuron k's previous activation.
        direct_weights: [n, inputs, outputs].
        output_bias: [n, outputs]; it needs `direct_weights`. If only one of the two biases is given, the other is zero.
        cascade_weights: [n, hidden, hidden], where [n, j, k] leads to neuron j from an earlier neuron k in the same
            step. With them, the hidden neurons form any number of layers.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> networks = bs.Networks(rng.normal(size=(1000, 12, 6)), rng.normal(size=(1000, 12, 1)))
        >>> bs.get_task("double-pole").evaluate(networks).shape
        (1000,)
    """

    __slots__ = ("_activator", "batch", "direct_rows", "form", "neurons", "teams")
    form: Form
    neurons: FloatArray
    teams: IndexArray
    direct_rows: FloatArray | None  # [n, output, row]
    batch: core.Batch
    _activator: core.Activator | None  # holds the recurrent state of calls

    def __init__(
        self,
        input_weights: ArrayLike | None = None,
        output_weights: ArrayLike | None = None,
        activation: Activation = "tanh",
        *,
        bias: ArrayLike | None = None,
        recurrent_weights: ArrayLike | None = None,
        direct_weights: ArrayLike | None = None,
        output_bias: ArrayLike | None = None,
        cascade_weights: ArrayLike | None = None,
    ) -> None:
        arrays = WeightArrays(
            input_weights, bias, recurrent_weights, output_weights, direct_weights, output_bias, cascade_weights
        )
        form, rows, direct = pack_weights(arrays, validate_value("activation", activation, Activation))
        self._set_arrays(form, *_make_disjoint_teams(rows), direct)

    @classmethod
    def from_teams(cls, form: Form, neurons: ArrayLike, teams: ArrayLike, direct_rows: ArrayLike | None = None) -> Self:
        """Create networks that share neurons: `teams[n, hidden]` lists each network's rows of `neurons[m, row]`.

        A `form` with direct links also takes each network's own `direct_rows`, as [n, output, row].
        """
        teams = np.array(teams, np.intp, order="C")
        return cls._from_owned(form, _copy_weights(neurons), teams, _copy_direct_rows(direct_rows))

    @classmethod
    def from_rows(cls, form: Form, rows: FloatArray, direct_rows: ArrayLike | None = None) -> Self:
        """Create networks from `rows` of neurons, as [n, hidden, row], and `direct_rows` if `form` needs them."""
        return cls._from_owned(form, *_make_disjoint_teams(_copy_weights(rows)), _copy_direct_rows(direct_rows))

    @classmethod
    def from_vectors(cls, form: Form, hidden: int, vectors: ArrayLike) -> Self:
        """Create networks of this `form` with `hidden` neurons from `vectors`, as [n, form.dimension(hidden)]."""
        if hidden < 0:
            raise BluesaneError(f"hidden must be at least 0, got {hidden}")
        dimension = form.dimension(hidden)
        if not (type(vectors) is np.ndarray and vectors.dtype is _FLOAT and vectors.shape[1:] == (dimension,)):
            vectors = _copy_weights(validate_weights("vectors", vectors, ("n", dimension)))
        neurons, direct = unpack_vectors(vectors, hidden, form.row_length(hidden), *form.direct_shape)
        return cls._from_owned(form, neurons, _list_disjoint_teams(len(vectors), hidden), direct)

    @staticmethod
    def joined(batches: Sequence[Networks]) -> Networks:
        """Concatenate `batches`, which must have the same form and hidden size."""
        if len({(batch.form, batch.hidden) for batch in batches}) != 1:
            raise BluesaneError("batches must hold one or more batches, all of the same form and hidden size")
        check_array_size(sum(batch.neurons.size for batch in batches), "these networks")
        starts = accumulate((len(batch.neurons) for batch in batches), initial=0)
        direct = [batch.direct_rows for batch in batches if batch.direct_rows is not None]
        return Networks.from_teams(
            batches[0].form,
            np.concatenate([batch.neurons for batch in batches]),
            np.concatenate([batch.teams + start for batch, start in zip(batches, starts, strict=False)]),
            np.concatenate(direct) if direct else None,
        )

    @classmethod
    def _from_owned(cls, form: Form, neurons: FloatArray, teams: IndexArray, direct: FloatArray | None = None) -> Self:
        """Take ownership of the arrays, which become read-only."""
        networks = cls.__new__(cls)
        networks._set_arrays(form, neurons, teams, direct)
        return networks

    def _set_arrays(self, form: Form, neurons: FloatArray, teams: IndexArray, direct: FloatArray | None = None) -> None:
        n_inputs, n_outputs, activation, bias, recurrent, is_direct, cascade = form
        if is_direct != (direct is not None):
            raise BluesaneError(f"direct_rows must be given if and only if form.direct is true, got {form}")
        neurons.setflags(write=False)
        teams.setflags(write=False)
        if direct is not None:
            direct.setflags(write=False)
        try:
            self.batch = core.Batch(
                neurons, teams, n_inputs, n_outputs, bias, recurrent, activation == "tanh", direct, cascade
            )
        except ValueError as error:
            raise BluesaneError(str(error)) from None
        self.form, self.neurons, self.teams, self.direct_rows = form, neurons, teams, direct
        self._activator = None

    def __len__(self) -> int:
        return len(self.teams)

    def __getitem__(self, indices: int | slice | Sequence[int] | IndexArray) -> Self:
        """Return a batch of the networks at `indices`."""
        if (direct := self.direct_rows) is not None:
            direct = direct[indices].reshape(-1, *direct.shape[1:]).copy()
        teams = self.teams[indices]
        if teams.ndim == 1 and not isinstance(indices, tuple):  # one network, as for each generation's champion
            return self._from_owned(self.form, self.neurons.take(teams, 0), _list_disjoint_teams(1, len(teams)), direct)
        teams = teams.reshape(-1 if direct is None else len(direct), self.hidden)
        return self._from_owned(self.form, *_make_disjoint_teams(self._gather_rows(teams)), direct)

    def __call__(self, inputs: ArrayLike) -> FloatArray:
        """Activate every network on inputs of its own. Recurrent state carries over to the next call, until `reset`.

        Args:
            inputs: [network, input], or [network, row, input] for several rows in order.

        Returns:
            The outputs, as [network, output] or [network, row, output].

        Example:
            >>> networks = bs.Networks(direct_weights=[[[0.0]], [[20.0]]])
            >>> networks([[1.0], [1.0]]).round(3).tolist()
            [[0.0], [1.0]]
        """
        count, n_inputs = len(self.teams), self.form.n_inputs
        rows = np.asarray(inputs)
        if rows.ndim not in (2, 3) or (rows.shape[0], rows.shape[-1]) != (count, n_inputs):
            expected = f"[{count}, {n_inputs}] or [{count}, rows, {n_inputs}]"
            raise BluesaneError(f"inputs must have the shape {expected}, one for each network, got {list(rows.shape)}")
        if self._activator is None:
            self._activator = self._make_activator(0, count)
        indices = np.arange(count) if rows.ndim == 2 else np.arange(count).repeat(rows.shape[1])
        return self._activator(rows.reshape(-1, n_inputs), indices).reshape(*rows.shape[:-1], self.form.n_outputs)

    def reset(self) -> None:
        """Clear the recurrent state that calls of this batch have left."""
        self._activator = None

    def _make_activator(self, first: int, count: int) -> core.Activator:
        return core.Activator(self.batch, first, count)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_teams, (self.form, self.neurons, self.teams, self.direct_rows)

    def __repr__(self) -> str:
        return f"<{len(self)} networks of {self.hidden} hidden neurons, {self.form}>"

    def silenced(self, muted: BoolArray) -> Networks:
        """Return copies of this batch's network, with zero weights from the slots that `muted[copy, slot]` marks."""
        if len(self) != 1 or muted.shape[1:] != (self.hidden,):
            expected = f"a batch of one, and muted of the shape [copies, {self.hidden}]"
            raise BluesaneError(f"silenced takes {expected}, got {len(self)} networks and {list(muted.shape)}")
        check_array_size(len(muted) * self.form.dimension(self.hidden), "the silenced copies of a network")
        direct = None if self.direct_rows is None else self.direct_rows.repeat(len(muted), axis=0)
        return Networks.from_rows(self.form, self.form.silence(self.rows.repeat(len(muted), axis=0), muted), direct)

    def behind(self, scale: ArrayLike, offset: ArrayLike) -> Networks:
        """Return networks whose outputs for x equal these networks' outputs for x * scale + offset, up to rounding.

        Each of `scale` and `offset` is one number, or one for each input. An offset that is not zero adds a bias.
        """
        return self.fold_map(make_linear_map(scale, offset, self.form.n_inputs))

    def fold_map(self, linear_map: FloatArray) -> Networks:
        """Return what `behind` does, for a `linear_map` that is already an array of [scales, offsets]."""
        form = self.form
        neurons = fold_rows(self.neurons, linear_map, form.bias)
        direct = None if self.direct_rows is None else fold_rows(self.direct_rows, linear_map, form.bias)
        if neurons.shape[1] > self.neurons.shape[1]:
            form = form._replace(bias=True)
        return Networks._from_owned(form, neurons, self.teams, direct)

    def embedded(self, form: Form, hidden: int) -> Networks:
        """Return the same functions as networks of a `form` and a `hidden` size that are at least as large.

        The added weights are zero, and the added slots come last.
        """
        if mismatches := _list_mismatches(self.form, self.hidden, form, hidden):
            raise BluesaneError(f"the network does not fit: it has {'; '.join(mismatches)}")
        check_array_size(len(self) * form.dimension(hidden), "these networks")
        sources = form.sources(hidden, self.form, self.hidden)
        return Networks.from_vectors(form, hidden, np.where(sources == NO_SOURCE, 0, self.vectors[:, sources]))

    def trimmed(self) -> Networks:
        """Return the same functions, to the bit, without unused trailing slots or an unused cascade."""
        vectors = self.vectors
        slot_counts, is_link = _describe_weights(self.form, self.hidden).take(vectors.nonzero()[1], axis=1).tolist()
        hidden = max([int(not self.form.direct), *slot_counts])
        form, sources = _get_trimmed_layout(self.form, self.hidden, hidden, any(is_link))
        return Networks.from_vectors(form, hidden, vectors.take(sources, axis=1))

    def network(self, index: int = 0) -> Network:
        """Return the network at `index` as a function.

        Returns:
            A callable that takes a vector of inputs and returns the outputs, or takes a matrix's rows in order.
            Its `reset()` clears recurrent state.
        """
        if not -len(self.teams) <= index < len(self.teams):
            raise IndexError(f"network index {index} is out of range for a batch of {len(self)}")
        return self._make_activator(index % len(self.teams), 1)

    @property
    def hidden(self) -> int:
        """The number of hidden neurons in each network."""
        hidden: int = self.teams.shape[1]
        return hidden

    @property
    def rows(self) -> FloatArray:
        """A copy of every network's neurons, as [n, hidden, row]."""
        return self._gather_rows(self.teams)

    @property
    def vectors(self) -> FloatArray:
        """A copy of every network's weights, as [n, dimension]. `form.places` gives the index of each weight."""
        return self.form.join(self.rows, self.direct_rows)

    def _gather_rows(self, teams: IndexArray) -> FloatArray:
        check_array_size(teams.size * self.neurons.shape[1], "these networks' own copies of their neurons")
        return self.neurons.take(teams, axis=0)

    @property
    def input_weights(self) -> FloatArray:
        """The weights into the hidden neurons, as [n, hidden, inputs]."""
        return self.rows[..., self.form.input_block]

    @property
    def output_weights(self) -> FloatArray:
        """The weights out of the hidden neurons, as [n, hidden, outputs]."""
        return self.rows[..., self.form.output_block]

    @property
    def bias(self) -> FloatArray | None:
        """The hidden neurons' biases, as [n, hidden], or None."""
        return self.rows[..., self.form.bias_block][..., 0] if self.form.bias else None

    @property
    def recurrent_weights(self) -> FloatArray | None:
        """The recurrent weights, as [n, to, from], or None."""
        return self.rows[..., self.form.recurrent_block] if self.form.recurrent else None

    @property
    def cascade_weights(self) -> FloatArray | None:
        """The weights between hidden neurons within a step, as [n, to, from], or None."""
        return np.tril(self.rows[..., self.form.cascade_block], -1) if self.form.cascade else None

    @property
    def direct_weights(self) -> FloatArray | None:
        """The weights of direct links, as [n, inputs, outputs], or None."""
        return None if self.direct_rows is None else self.direct_rows[..., self.form.input_block].swapaxes(1, 2).copy()

    @property
    def output_bias(self) -> FloatArray | None:
        """The outputs' biases, as [n, outputs], or None."""
        if self.direct_rows is None or not self.form.bias:
            return None
        return self.direct_rows[..., self.form.bias_block][..., 0].copy()


def _make_disjoint_teams(rows: FloatArray) -> tuple[FloatArray, IndexArray]:
    """Return the neurons and teams of networks that share no neuron."""
    count, hidden, length = rows.shape
    return rows.reshape(count * hidden, length), _list_disjoint_teams(count, hidden)


def _list_disjoint_teams(count: int, hidden: int) -> IndexArray:
    return (_make_cached_teams if count * hidden <= MAX_CACHED_SLOTS else _make_cached_teams.__wrapped__)(count, hidden)


@lru_cache(maxsize=64)
def _make_cached_teams(count: int, hidden: int) -> IndexArray:
    return np.arange(count * hidden).reshape(count, hidden)


@lru_cache(maxsize=8)
def _describe_weights(form: Form, hidden: int) -> IndexArray:
    """Return two rows over a vector: the slots up to each weight's source, and whether it is in the cascade."""
    places = form.places(hidden)
    table = np.zeros((2, form.dimension(hidden)), np.intp)
    counts = np.arange(1, hidden + 1)
    table[0, places.outputs] = counts[:, None]
    if form.recurrent:
        table[0, places.recurrent] = counts
    if form.cascade:
        table[1, places.cascade] = is_link = np.tri(hidden, k=-1, dtype=np.intp)
        table[0, places.cascade] = counts * is_link
    return table


@lru_cache(maxsize=16)
def _get_trimmed_layout(form: Form, hidden: int, new_hidden: int, has_cascade: bool) -> tuple[Form, IndexArray]:
    new_form = form._replace(cascade=has_cascade)
    return new_form, new_form.sources(new_hidden, form, hidden)


def _copy_weights(weights: ArrayLike) -> FloatArray:
    return np.array(weights, np.float64, order="C")


def _copy_direct_rows(rows: ArrayLike | None) -> FloatArray | None:
    return None if rows is None else _copy_weights(rows)


def _list_mismatches(source: Form, source_hidden: int, form: Form, hidden: int) -> list[str]:
    problems = [
        (source.activation != form.activation, f"the activation {source.activation}, not {form.activation}"),
        (source.n_inputs != form.n_inputs, f"{source.n_inputs:,} inputs, not {form.n_inputs:,}"),
        (source.n_outputs != form.n_outputs, f"{source.n_outputs:,} outputs, not {form.n_outputs:,}"),
        (source.bias > form.bias, "a bias, which the target form lacks"),
        (source.recurrent > form.recurrent, "recurrent weights (feedback), which the target form lacks"),
        (source.direct > form.direct, "direct links, which the target form lacks"),
        (source.cascade > form.cascade, "links between hidden neurons (a cascade), which the target form lacks"),
        (source_hidden > hidden, f"{source_hidden:,} hidden neurons, where the maximum is {hidden:,}"),
    ]
    return [problem for applies, problem in problems if applies]
