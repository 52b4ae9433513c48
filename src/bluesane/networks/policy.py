"""A standalone network, with the scaling of its inputs and the decoding of its actions."""

import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bluesane._backend import core
from bluesane._util.atomic_io import PathLike, write_atomically
from bluesane._util.formats import format_header, read_json, report_read_errors
from bluesane.errors import BluesaneError, log_warning
from bluesane.networks.batch import Networks
from bluesane.networks.scaling import MIN_OUTPUT, Maps, MaskSource, OptionalSpace, make_actor, make_linear_map
from bluesane.settings.validation import validate_value

if TYPE_CHECKING:
    from bluesane.networks.spaces import Space

# Version 2 adds direct links and cascades, and 3 adds action masks. A policy is written in the lowest version that
# describes it, which the most ports can read.
FORMAT_VERSION = 3
_HIDDEN_KEYS = ("input_weights", "output_weights", "bias", "recurrent_weights")
_DIRECT_KEYS = ("direct_weights", "output_bias")
_CASCADE_KEYS = ("cascade_weights",)
_MAP_KEYS = ("input_scale", "input_offset", "output_scale", "output_offset")
_SPACE_KEYS = ("observation_space", "action_space")
_MASK_SOURCE_KEY = "action_mask_source"


class Policy:
    """A standalone network. Call it with a raw observation to get the action.

    Without spaces, both are vectors, or matrices whose rows are successive steps. It has recurrent state, so use one
    for each episode that runs at the same time.

    Args:
        network: A batch of one network.
        input_scale: The network's inputs are the observation times this, plus `input_offset`.
        input_offset: One number, or one for each input.
        output_scale: The action is the network's outputs times this, plus `output_offset`.
        output_offset: One number, or one for each output.
        observation_space: Flattens an observation before it is scaled.
        action_space: Decodes the action after it is scaled.
        action_mask_source: Where a policy that was trained with action masks gets them: "argument" if the caller
            passes each one, or "observation" if it is the observation's entry `action_mask`.

    Example:
        >>> bs.evolve("single-pole", seed=1).policy.save("policy.json")
        >>> policy = bs.load_policy("policy.json")
        >>> policy.reset()
        >>> policy([0.0, 0.0, 0.07, 0.0]).shape
        (1,)
    """

    def __init__(
        self,
        network: Networks,
        *,
        input_scale: ArrayLike = 1.0,
        input_offset: ArrayLike = 0.0,
        output_scale: ArrayLike = 1.0,
        output_offset: ArrayLike = 0.0,
        observation_space: OptionalSpace = None,
        action_space: OptionalSpace = None,
        action_mask_source: MaskSource | None = None,
    ) -> None:
        if not isinstance(network, Networks):
            raise BluesaneError(f"a policy takes a batch of one, such as networks[0], not {type(network).__name__}")
        if len(network) != 1:
            raise BluesaneError(f"a policy has one network, not {len(network)}")
        self.network = network
        self.input_map = make_linear_map(input_scale, input_offset, network.form.n_inputs)
        self.output_map = make_linear_map(output_scale, output_offset, network.form.n_outputs)
        self._activate = core.Activator(network.batch, 0, 1, self.input_map, self.output_map)
        self.observation_space, self.action_space = observation_space, action_space
        for name, size in zip(_SPACE_KEYS, network.form[:2], strict=True):
            if (space := getattr(self, name)) is not None and space.size != size:
                raise BluesaneError(f"the {name} takes {space.size:,} numbers, but the network has {size:,} for it")
        self._actor = make_actor(self._activate, observation_space, action_space)
        has_spaces = observation_space is not None or action_space is not None
        self._act: Callable[[Any], Any] = self._actor if has_spaces else self._activate
        if action_space is not None:
            self._check_actions(action_space)
        self.action_mask_source = action_mask_source
        if action_mask_source is not None:
            self._configure_masks(validate_value("action_mask_source", action_mask_source, MaskSource))

    @classmethod
    def from_maps(cls, network: Networks, maps: Maps, action_mask_source: MaskSource | None = None) -> Policy:
        """Return the policy that applies a task's `maps` and `action_mask_source` to `network`, a batch of one."""
        scaling = dict(zip(_MAP_KEYS, [*maps.inputs, *maps.outputs], strict=True))
        options = scaling | {name: getattr(maps, name) for name in _SPACE_KEYS}
        return cls(network, **options, action_mask_source=action_mask_source)

    @property
    def maps(self) -> Maps:
        """The scaling of its observations and the decoding of its actions."""
        return Maps(self.input_map, self.output_map, self.observation_space, self.action_space)

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the action for a raw `observation`.

        Args:
            observation: A value of the observation space, or a vector.
            action_mask: For discrete actions, 1 for each allowed option and 0 for the rest, as in Gymnasium's
                `info["action_mask"]`. The action is the allowed option with the largest output.
        """
        return self._act(observation) if action_mask is None else self._actor(observation, action_mask)

    def reset(self) -> None:
        """Clear the recurrent state, as at the start of an episode."""
        self._activate.reset()

    def to_data(self) -> dict[str, Any]:
        """Return the policy as plain lists and dicts, as in its JSON file."""
        form = self.network.form
        is_extended = form.direct or form.cascade
        version = FORMAT_VERSION if self.action_mask_source else 2 if is_extended else 1
        data = format_header("policy", version) | {"activation": form.activation}
        for name in _HIDDEN_KEYS + _DIRECT_KEYS * is_extended + _CASCADE_KEYS * form.cascade:
            weights = getattr(self.network, name)
            data[name] = None if weights is None else weights[0].tolist()
        data |= zip(_MAP_KEYS, self.input_map.tolist() + self.output_map.tolist(), strict=True)
        if self.action_mask_source:
            data[_MASK_SOURCE_KEY] = self.action_mask_source
        return data | {name: space.to_data() for name in _SPACE_KEYS if (space := getattr(self, name)) is not None}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Policy:
        """Rebuild a policy from `data`, the result of `to_data`."""
        names = _HIDDEN_KEYS + tuple(data.keys() & _CASCADE_KEYS)
        if data.keys() & (_DIRECT_KEYS + _CASCADE_KEYS):
            names += _DIRECT_KEYS
        weights: dict[str, Any] = {name: None if data[name] is None else [data[name]] for name in names}
        options = {name: data[name] for name in _MAP_KEYS}
        for name in _SPACE_KEYS:
            if data.get(name) is not None:
                from bluesane.networks.spaces import deserialize_space

                options[name] = deserialize_space(data[name])
        return cls(
            Networks(activation=data["activation"], **weights), action_mask_source=data.get(_MASK_SOURCE_KEY), **options
        )

    def save(self, path: PathLike) -> None:
        """Write the policy to the JSON file `path`, for `load_policy`. A crash leaves an existing file intact."""
        write_atomically(path, self.to_json().encode())

    def to_json(self) -> str:
        """Return the text that `save` writes."""
        return json.dumps(self.to_data(), indent=1) + "\n"

    def save_onnx(self, path: PathLike, *, float32: bool = False) -> None:
        """Write an ONNX model at `path`. Like the policy, it computes in double precision, unless `float32` is set."""
        from bluesane.networks.onnx import build_onnx_model

        model = build_onnx_model(self.network, self.maps, self.action_mask_source, float32=float32)
        write_atomically(path, model.SerializeToString())

    def save_c(self, path: PathLike, *, float32: bool = False) -> None:
        """Write the policy as C99, which needs only libm and allocates no memory.

        Args:
            path: The source file, such as `policy.c`. The header is written beside it, and the file's stem is the
                prefix of its names: `policy_state`, `policy_reset` and `policy_step`.
            float32: Whether to compute in float instead of double.
        """
        from bluesane.networks.c_export.files import write_c_files

        write_c_files(path, self.network, self.maps, self.action_mask_source, float32=float32)

    def _configure_masks(self, source: MaskSource) -> None:
        from bluesane.networks.action_masks import MASK_KEY, get_mask_layout, list_mask_fields

        layout = get_mask_layout(self.action_space)
        if source == "argument":
            self._act = self._select_unmasked_action
            return
        list_mask_fields(self.observation_space, layout.size)
        actor = self._actor

        def select_action(observation: Any, action_mask: Any = None) -> Any:
            mask = observation[MASK_KEY]
            if action_mask is not None:
                mask = layout.flatten(mask) & layout.flatten(action_mask)
            return actor(observation, mask)

        self._act = self._actor = select_action

    def _select_unmasked_action(self, observation: Any) -> Any:
        """Warn once. This is not an error, since an environment may give a mask on only some steps."""
        log_warning(
            "this policy was trained with action masks, but was called without one, so it may take a masked action; "
            'call policy(observation, action_mask=info["action_mask"]), or pass env.action_masks()'
        )
        self._act = self._actor
        return self._act(observation)

    def _check_actions(self, space: Space) -> None:
        """Decode both ends of the output range. A space that supports only observations raises an error."""
        scale, offset = self.output_map
        try:
            with np.errstate(over="raise", invalid="raise"):
                space.decode(np.array([[MIN_OUTPUT[self.network.form.activation]], [1]]) * scale + offset)
        except FloatingPointError:
            raise BluesaneError("output_scale and output_offset give actions that do not fit their dtype") from None

    def __repr__(self) -> str:
        return f"<policy of {self.network.hidden} hidden neurons, {self.network.form}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_data, (self.to_data(),)


def load_policy(path: PathLike) -> Policy:
    """Read a saved policy.

    Args:
        path: Its JSON file, such as `policy.json` in a run's directory.

    Returns:
        The policy, with its recurrent state cleared.
    """
    if os.path.isdir(path):
        raise BluesaneError(f"path must be a policy's file, got the directory {path}; use load_run(path).policy")
    with report_read_errors(path, "read the policy"):
        return Policy.from_data(read_json(path, "policy", FORMAT_VERSION))
