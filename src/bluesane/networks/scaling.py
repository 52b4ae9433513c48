"""The maps between a task and a network: the scaling of observations, and the decoding of actions."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bluesane._util.arrays import FloatArray
from bluesane.errors import BluesaneError
from bluesane.networks.form import Form

if TYPE_CHECKING:  # a run on plain vectors need not import it
    from bluesane.networks.spaces import Space

type OptionalSpace = Space | None  # evaluated lazily, so that `inspect.signature` works without that import
type Actor = Callable[[Any], Any]  # returns the action for an observation
MaskSource = Literal["argument", "observation"]  # of a policy's action masks

MIN_OUTPUT = {"tanh": -1, "logistic": 0}
OBSERVATION_ERRORS = (ValueError, TypeError, LookupError)  # raised by a value that does not fit its space


class Maps(NamedTuple):
    """The maps between a task and a network, as `Task.policy_maps` returns them.

    Args:
        inputs: A row of scales and a row of offsets, which turn a flattened observation into a network's inputs.
        outputs: A row of scales and a row of offsets, for a network's outputs.
        observation_space: Flattens an observation, unless that is a plain vector.
        action_space: Decodes the scaled outputs, unless an action is a plain vector.
    """

    inputs: FloatArray
    outputs: FloatArray
    observation_space: OptionalSpace = None
    action_space: OptionalSpace = None


def make_linear_map(scale: ArrayLike, offset: ArrayLike, size: int) -> FloatArray:
    """Return [scales, offsets], as the kernel takes them."""
    rows = np.empty((2, size))
    try:
        rows[0], rows[1] = scale, offset
    except ValueError, TypeError:
        raise BluesaneError(f"a scale or an offset must be one number, or {size} numbers") from None
    if not np.isfinite(rows).all():
        raise BluesaneError("scales and offsets must be finite")
    return rows


def make_range_map(form: Form, low: FloatArray, high: FloatArray) -> FloatArray:
    """Return the map of a network's outputs onto `low` .. `high`, with a margin so that rounding stays in range."""
    scale, offset = form.output_map(low, high)
    exceeds = (offset + MIN_OUTPUT[form.activation] * scale < low) | (offset + scale > high)
    margin = exceeds * 4 * np.spacing(np.maximum(abs(low), abs(high)))
    return make_linear_map(np.maximum(scale - margin, 0), offset, form.n_outputs)


def make_actor(
    activate: Callable[[Any], FloatArray], observations: OptionalSpace, actions: OptionalSpace, *, is_env: bool = False
) -> Callable[..., Any]:
    """Wrap `activate` in encoding and decoding. With `is_env`, errors name the environment's observation space.

    The result takes an observation and an optional action mask. An invalid mask leaves the recurrent state unchanged.
    """
    encode = None if observations is None or observations.is_vector else observations.encode
    decode = None if actions is None else actions.decode_action
    reported_errors = OBSERVATION_ERRORS if is_env else ()
    layout: Any = None

    def select_action(observation: Any, action_mask: Any = None) -> Any:
        nonlocal layout
        allowed = None
        if action_mask is not None:
            try:
                layout = layout or _load_mask_layout(actions)
                allowed = layout.flatten(action_mask)
            except BluesaneError as error:
                raise (make_mask_error(error) if is_env else error) from None
        try:
            outputs = activate(observation if encode is None else encode([observation])[0])
            if decode is not None and outputs.ndim > 1:
                raise BluesaneError(f"this policy takes one observation at a time, got shape {np.shape(observation)}")
        except reported_errors as error:
            raise make_observation_error(error) from None
        if allowed is not None:
            layout.apply(outputs, allowed)
        return outputs if decode is None else decode(outputs)

    return select_action


def _load_mask_layout(actions: OptionalSpace) -> Any:
    from bluesane.networks.action_masks import get_mask_layout

    return get_mask_layout(actions)


def make_mask_error(error: Exception) -> BluesaneError:
    return BluesaneError(f"the environment's {error}. To ignore its masks, set action_masks=False")


def make_observation_error(error: Exception) -> BluesaneError:
    return BluesaneError(f"an observation does not fit the environment's observation space: {error}")
