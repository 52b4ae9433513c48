"""Validation of a user's weight arrays, and their packing into rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bluesane._util.arrays import FloatArray, IndexArray
from bluesane._util.limits import check_array_size
from bluesane.errors import BluesaneError
from bluesane.networks.form import Activation, Form


class WeightArrays(NamedTuple):
    """The arrays that `Networks` takes."""

    input_weights: ArrayLike | None
    bias: ArrayLike | None
    recurrent_weights: ArrayLike | None
    output_weights: ArrayLike | None
    direct_weights: ArrayLike | None
    output_bias: ArrayLike | None
    cascade_weights: ArrayLike | None


def pack_weights(arrays: WeightArrays, activation: Activation) -> tuple[Form, FloatArray, FloatArray | None]:
    """Return the form of these networks, their rows, and their direct rows if they have direct links."""
    inputs, outputs, direct_weights = _validate_layers(arrays)
    count, hidden, n_inputs = inputs.shape
    has_bias = arrays.bias is not None or arrays.output_bias is not None
    has_blocks = (block is not None for block in (arrays.recurrent_weights, direct_weights, arrays.cascade_weights))
    form = Form(n_inputs, outputs.shape[2], activation, has_bias, *has_blocks)
    check_array_size(count * form.dimension(hidden), "these networks")
    rows = np.zeros((count, hidden, form.row_length(hidden)))
    rows[..., form.input_block], rows[..., form.output_block] = inputs, outputs
    if arrays.recurrent_weights is not None:
        recurrent = validate_weights("recurrent_weights", arrays.recurrent_weights, (count, hidden, hidden))
        rows[..., form.recurrent_block] = recurrent
    if arrays.cascade_weights is not None:
        cascade = validate_weights("cascade_weights", arrays.cascade_weights, (count, hidden, hidden))
        if np.triu(cascade).any():
            raise BluesaneError("cascade_weights[n, j, k] must be 0 unless k < j, so that links lead to later neurons")
        rows[..., form.cascade_block] = cascade
    if arrays.bias is not None:
        rows[..., form.bias_block] = validate_weights("bias", arrays.bias, (count, hidden))[..., None]
    if direct_weights is None:
        return form, rows, None
    direct = np.zeros((count, *form.direct_shape))
    direct[..., form.input_block] = direct_weights.swapaxes(1, 2)
    if arrays.output_bias is not None:
        output_bias = validate_weights("output_bias", arrays.output_bias, (count, form.n_outputs))
        direct[..., form.bias_block] = output_bias[..., None]
    return form, rows, direct


def _validate_layers(arrays: WeightArrays) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]:
    """Return the input, output and direct weights, which together determine every size."""
    inputs, outputs = arrays.input_weights, arrays.output_weights
    if arrays.direct_weights is None:
        if arrays.output_bias is not None:
            raise BluesaneError("output_bias needs direct_weights, which may be zeros")
        inputs = validate_weights("input_weights", inputs, ("n", "hidden", "inputs"))
        return inputs, validate_weights("output_weights", outputs, (*inputs.shape[:2], "outputs")), None
    direct_weights = validate_weights("direct_weights", arrays.direct_weights, ("n", "inputs", "outputs"))
    count, n_inputs, n_outputs = direct_weights.shape
    if inputs is None and outputs is None:
        inputs = outputs = np.empty((count, 0))
    inputs = validate_weights("input_weights", inputs, (count, "hidden", n_inputs), allow_empty=True)
    return inputs, validate_weights("output_weights", outputs, (*inputs.shape[:2], n_outputs)), direct_weights


def compute_depths(cascade: FloatArray) -> IndexArray:
    """Return each neuron's layer, from 0, given one network's cascade weights."""
    depths = np.zeros(len(cascade), np.intp)
    for slot, weights in enumerate(cascade):
        depths[slot] = depths[weights != 0].max(initial=-1) + 1
    return depths


def validate_weights(
    name: str, value: ArrayLike | None, shape: tuple[int | str, ...], *, allow_empty: bool = False
) -> NDArray[Any]:
    """Return `value` as an array of `shape`, where a string is a free axis. Only axis 0 may be empty by default."""
    if value is None:
        raise BluesaneError(f"{name} is missing")
    try:
        array = np.asarray(value)
    except ValueError:
        raise BluesaneError(f"{name} must be a rectangular array") from None
    if array.dtype.kind not in "biuf":
        raise BluesaneError(f"{name} must hold real numbers, got {array.dtype}")
    if array.shape[1:] == (0,) and isinstance(last := shape[-1], int) and len(shape) == 3:
        array = array.reshape(len(array), 0, last)  # an empty list of neurons has no row length
    is_valid = array.ndim == len(shape) and all(
        expected == size or (isinstance(expected, str) and (size > 0 or axis == 0 or allow_empty))
        for axis, (expected, size) in enumerate(zip(shape, array.shape, strict=True))
    )
    if not is_valid:
        raise BluesaneError(f"{name} must have the shape [{', '.join(map(str, shape))}], got {list(array.shape)}")
    return array
