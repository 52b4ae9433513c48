"""A policy as an ONNX model of one step. docs/reference/policies.md describes its inputs and outputs."""

from typing import Any

import numpy as np

from bluesane._version import __version__
from bluesane.errors import BluesaneError, import_extra
from bluesane.networks import spaces
from bluesane.networks.action_masks import MASK_KEY, count_flags, get_mask_layout, list_mask_fields
from bluesane.networks.batch import Networks
from bluesane.networks.scaling import Maps, MaskSource
from bluesane.networks.weight_packing import compute_depths

OPSET, IR_VERSION = 17, 8  # a new onnx's own defaults can be too new for onnxruntime
BATCH = "batch"


def build_onnx_model(network: Networks, maps: Maps, mask_source: MaskSource | None, *, float32: bool = False) -> Any:
    graph = _GraphBuilder(np.float32 if float32 else np.float64)
    form = network.form
    activation = "Tanh" if form.activation == "tanh" else "Sigmoid"
    observations = maps.observation_space or spaces.Box((form.n_inputs,))
    flat = graph.encode(observations, "observation")
    inputs = graph.apply_linear_map(flat, maps.inputs)
    has_state = form.recurrent and network.hidden > 0
    terms = []
    if network.direct_weights is not None:
        terms.append(graph.add_dense(inputs, network.direct_weights[0], network.output_bias))
    if network.hidden:
        sums = graph.add_dense(inputs, network.input_weights[0].T, network.bias)
        if network.recurrent_weights is not None:
            state = graph.add_input("state", graph.precision, (network.hidden,))
            sums = graph.add_node("Add", sums, graph.add_dense(state, network.recurrent_weights[0].T))
        hidden = graph.add_node(activation, sums)
        if (cascade := network.cascade_weights) is not None:
            links = graph.add_floats(cascade[0].T)
            for _ in range(compute_depths(cascade[0]).max()):  # each pass computes one more layer
                cascade_sums = graph.add_node("MatMul", hidden, links)
                hidden = graph.add_node(activation, graph.add_node("Add", sums, cascade_sums))
        terms.append(graph.add_dense(hidden, network.output_weights[0]))
    outputs = graph.add_node(activation, graph.add_node("Add", *terms) if len(terms) > 1 else terms[0])
    actions = maps.action_space or spaces.Box((form.n_outputs,))
    outputs = graph.apply_linear_map(outputs, maps.outputs)
    if mask_source:
        outputs = graph.apply_mask(outputs, graph.read_mask(mask_source, observations, count_flags(actions)), actions)
    graph.decode(actions, outputs, "action")
    if has_state:
        graph.add_output("next_state", hidden, graph.precision, (network.hidden,))
    return graph.build_model()


class _GraphBuilder:
    """Builds an ONNX graph. A value is identified by its name, and its first axis is the batch."""

    def __init__(self, precision: Any) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.precision = np.dtype(precision)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def build_model(self) -> Any:
        names = [port.name for port in self.inputs + self.outputs]
        if len(set(names)) < len(names):
            raise BluesaneError("two parts of the policy's spaces would have one name in ONNX; avoid dots in keys")
        helper = self.onnx.helper
        return helper.make_model(
            helper.make_graph(self.nodes, "policy", self.inputs, self.outputs, self.constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="bluesane",
            producer_version=__version__,
        )

    def encode(self, space: spaces.Space, name: str) -> str:
        """Declare an input for each array of an observation, and flatten them as `space.encode` does."""
        if isinstance(space, spaces.Discrete):
            return self._encode_one_hot(self.add_input(name, "int64", ()), space)
        if isinstance(space, spaces.MultiDiscrete):
            choices = self._reshape(self.add_input(name, "int64", space.shape), len(space.parts))
            columns = [self.add_node("Gather", choices, self.add_integers(i), axis=1) for i in space.get_labels()]
            return self.add_node("Concat", *map(self._encode_one_hot, columns, space.parts, strict=True), axis=1)
        if isinstance(space, spaces.Text | spaces.OneOf):  # ONNX has no matching type, so these arrive encoded
            return self.add_input(name, self.precision, (space.size,))
        if isinstance(space, spaces.Tuple):
            parts = map(self.encode, space.parts, _list_part_names(space, name), strict=True)
            return self.add_node("Concat", *parts, axis=1)
        assert isinstance(space, spaces.Array)
        array = self.add_input(name, self._get_dtype(space), space.shape)
        return self._reshape(self.cast(array, self.precision), space.size)

    def decode(self, space: spaces.Space, numbers: str, name: str) -> None:
        """Declare an output for each array of an action, as `space.decode` gives them."""
        if isinstance(space, spaces.Discrete):
            self.add_output(name, self._reshape(self._decode_choice(numbers, space)), "int64", ())
        elif isinstance(space, spaces.MultiDiscrete):
            columns = map(self._decode_choice, self._split(numbers, space), space.parts, strict=True)
            choices = self.add_node("Concat", *columns, axis=1)
            self.add_output(name, self._reshape(choices, *space.shape), space.dtype, space.shape)
        elif isinstance(space, spaces.Tuple):
            for part in zip(space.parts, self._split(numbers, space), _list_part_names(space, name), strict=True):
                self.decode(*part)
        else:
            assert isinstance(space, spaces.Array)
            numbers, dtype = self._reshape(numbers, *space.shape), self._get_dtype(space)
            if isinstance(space, spaces.MultiBinary):
                numbers = self.add_node("Greater", numbers, self.add_floats(0))
            elif dtype.kind != "f":
                numbers = self.add_node("Round", numbers)
            self.add_output(name, numbers, dtype, space.shape)

    def read_mask(self, source: MaskSource, observations: spaces.Space, flag_count: int) -> str:
        """Return a flat action mask as floats: from an input of its own, or from the observation's inputs."""
        if source == "argument":
            return self.cast(self.add_input(MASK_KEY, "int8", (flag_count,)), self.precision)
        parts = [
            self._reshape(self.cast(".".join(map(str, ("observation", *field.path))), self.precision), field.raw_size)
            for field in list_mask_fields(observations, flag_count)
        ]
        return self.add_node("Concat", *parts, axis=1)

    def apply_mask(self, numbers: str, flags: str, actions: spaces.Space) -> str:
        """Replace the `numbers` that `flags` forbid, as `MaskLayout.apply` does."""
        layout = get_mask_layout(actions)
        for sign in np.unique(np.sign(layout.fills)):
            (indices,) = np.nonzero(np.sign(layout.fills) == sign)
            flag_indices = np.zeros(actions.size, np.int64)
            flag_indices[layout.columns[indices]] = indices
            thresholds = np.full(actions.size, np.finfo(self.precision).min)  # for the outputs without such a flag
            thresholds[layout.columns[indices]] = 0.5
            output_flags = self.add_node("Gather", flags, self.add_integers(flag_indices), axis=1)
            is_forbidden = self.add_node("Less", output_flags, self.add_floats(thresholds))
            fill = self.add_floats(sign * np.finfo(self.precision).max)
            numbers = self.add_node("Where", is_forbidden, fill, numbers)
        return numbers

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_dense(self, values: str, weights: Any, bias: Any = None) -> str:
        """Compute `values @ weights`, plus `bias`, which is that of a batch of one."""
        sums = self.add_node("MatMul", values, self.add_floats(weights))
        return sums if bias is None else self.add_node("Add", sums, self.add_floats(bias[0]))

    def apply_linear_map(self, values: str, linear_map: Any) -> str:
        scaled = self.add_node("Mul", values, self.add_floats(linear_map[0]))
        return self.add_node("Add", scaled, self.add_floats(linear_map[1]))

    def cast(self, values: str, dtype: Any) -> str:
        return self.add_node("Cast", values, to=self._get_type(dtype))

    def add_floats(self, values: Any) -> str:
        if np.abs(values).max() > np.finfo(self.precision).max:
            raise BluesaneError(f"the policy has numbers too large for {self.precision}")
        return self._add_constant(np.array(values, self.precision))

    def add_integers(self, values: Any) -> str:
        return self._add_constant(np.array(values, np.int64))

    def add_input(self, name: str, dtype: Any, shape: tuple[int, ...]) -> str:
        self.inputs.append(self.onnx.helper.make_tensor_value_info(name, self._get_type(dtype), [BATCH, *shape]))
        return name

    def add_output(self, name: str, values: str, dtype: Any, shape: tuple[int, ...]) -> None:
        self.nodes.append(self.onnx.helper.make_node("Cast", [values], [name], to=self._get_type(dtype)))
        self.outputs.append(self.onnx.helper.make_tensor_value_info(name, self._get_type(dtype), [BATCH, *shape]))

    def _add_constant(self, values: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(values, name))
        return name

    def _get_type(self, dtype: Any) -> Any:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _get_dtype(self, space: spaces.Array) -> np.dtype[Any]:
        dtype = np.dtype(space.dtype if isinstance(space, spaces.Box) else "int8")
        return self.precision if dtype == np.float64 else dtype

    def _reshape(self, values: str, *shape: int) -> str:
        return self.add_node("Reshape", values, self.add_integers([-1, *shape]))

    def _encode_one_hot(self, choices: str, space: Any) -> str:
        values = self.add_integers(space.start + np.arange(space.n))
        return self.cast(self.add_node("Equal", self._reshape(choices, 1), values), self.precision)

    def _decode_choice(self, numbers: str, space: Any) -> str:
        return self.add_node("Add", self.add_node("ArgMax", numbers, axis=1), self.add_integers(space.start))

    def _split(self, numbers: str, space: spaces.Tuple) -> list[str]:
        ends = np.cumsum([part.size for part in space.parts])
        return [
            self.add_node("Slice", numbers, *map(self.add_integers, ([end - part.size], [end], [1])))
            for part, end in zip(space.parts, ends, strict=True)
        ]


def _list_part_names(space: spaces.Tuple, name: str) -> list[str]:
    return [f"{name}.{label}" for label in space.get_labels()]
