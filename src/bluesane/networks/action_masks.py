"""Action masks: their validation, and their effect on a network's scaled outputs.

A flat mask has one flag for each option of each choice, and two for each bit: whether it may be 0, and whether it may
be 1. A Box has no flags.
"""

import functools
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bluesane._util.arrays import BoolArray, FloatArray
from bluesane.errors import BluesaneError
from bluesane.networks.space_layout import Field, list_fields
from bluesane.networks.spaces import Array, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

MASK_KEY = "action_mask"


class MaskLayout:
    """Maps the flags of a flat mask to outputs. Where flag i is 0, output `columns[i]` becomes `fills[i]`."""

    def __init__(self, space: Space) -> None:
        columns: list[int] = []
        fills: list[float] = []
        group_starts: list[int] = []
        for field in list_fields(space):
            outputs = range(field.offset, field.offset + field.space.size)
            if isinstance(field.space, Discrete):
                group_starts.append(len(columns))
                columns += outputs
                fills += [-np.inf] * len(outputs)
            elif isinstance(field.space, MultiBinary):
                for output in outputs:
                    group_starts.append(len(columns))
                    columns += [output, output]
                    fills += [np.inf, -np.inf]
        self.space = space
        self.size = len(columns)
        self.columns = np.array(columns, np.intp)
        self.fills = np.array(fills)
        self._group_starts = np.array(group_starts, np.intp)

    def flatten(self, mask: Any) -> BoolArray:
        """Return `mask`, which is flat or has the structure of the space, as a validated flat mask."""
        return self.check_choices(_flatten_part(self.space, mask, self.size))

    def check_choices(self, allowed: BoolArray) -> BoolArray:
        """Return the flat masks `allowed[..., flag]`, or raise if one leaves a choice with no option."""
        has_option = np.logical_or.reduceat(allowed, self._group_starts, axis=-1)
        if np.count_nonzero(has_option) < has_option.size:
            raise BluesaneError(
                f"{MASK_KEY} allows no action, got {reprlib.repr(allowed.astype(int).tolist())}; "
                "allow at least one option of each choice, or end the episode"
            )
        return allowed

    def apply(self, outputs: FloatArray, allowed: BoolArray) -> FloatArray:
        """Overwrite and return `outputs[..., output]`, so that they decode to actions that `allowed[..., flag]` has."""
        *rows, flags = (~allowed).nonzero()
        outputs[*rows, self.columns[flags]] = self.fills[flags]
        return outputs


@functools.lru_cache(64)
def get_mask_layout(space: Space | None) -> MaskLayout:
    """Return the layout of masks for the action `space`, or raise if it has no choice or bit."""
    if space is None or not count_flags(space):
        raise BluesaneError(f"{MASK_KEY} needs discrete actions, but the policy's actions are continuous")
    return MaskLayout(space)


def count_flags(space: Space) -> int:
    """Return the length of a flat mask for the action `space`."""
    if isinstance(space, Tuple):
        return sum(map(count_flags, space.parts))
    return space.size * (2 if isinstance(space, MultiBinary) else isinstance(space, Discrete))


def has_mask_entry(observations: Space | None) -> bool:
    return isinstance(observations, Dict) and MASK_KEY in observations.keys


def list_mask_fields(observations: Space | None, flag_count: int) -> list[Field]:
    """Return the fields of `observations` that hold its mask, or raise unless they have `flag_count` numbers."""
    if observations is None or not has_mask_entry(observations):
        raise BluesaneError(f"the observation space must be a dict with the key {MASK_KEY!r}, to hold a mask")
    fields = [field for field in list_fields(observations, split_choices=False) if field.path[0] == MASK_KEY]
    size = sum(field.raw_size for field in fields if isinstance(field.space, Array | Discrete | MultiDiscrete))
    if not size == sum(field.raw_size for field in fields) == flag_count:
        raise BluesaneError(f"the observation's {MASK_KEY} must have {flag_count} flags for these actions, got {size}")
    return fields


def convert_flags(mask: Any) -> BoolArray:
    """Return an array of 0 and 1 as booleans. Other values are rejected, since they may be indices or logits."""
    try:
        flags = np.asarray(mask)
    except ValueError:  # it is ragged
        flags = np.array(None)
    if flags.dtype.kind == "b":
        return flags
    if flags.dtype.kind in "iuf" and np.count_nonzero(allowed := np.asarray(flags == 1)) == np.count_nonzero(flags):
        return allowed
    raise BluesaneError(f"{MASK_KEY} must hold 1 for each allowed action and 0 for the rest, got {reprlib.repr(mask)}")


def _flatten_part(space: Space, mask: Any, flag_count: int) -> BoolArray:
    if mask is None or not flag_count:
        return np.ones(flag_count, bool)
    if isinstance(space, Tuple) and (masks := _split_mask(space, mask)) is not None:
        parts = zip(space.parts, masks, strict=True)
        return np.concatenate([_flatten_part(part, part_mask, count_flags(part)) for part, part_mask in parts])
    allowed = convert_flags(mask).ravel()
    if len(allowed) != flag_count:
        unit = "two for each bit" if isinstance(space, MultiBinary) else "one for each option"
        raise BluesaneError(f"{MASK_KEY} must have {flag_count} flags, {unit}, got {len(allowed)}")
    return allowed


def _split_mask(space: Tuple, mask: Any) -> list[Any] | None:
    """Return the mask of each part of `space`, or None if `mask` is flat."""
    if isinstance(space, Dict) and isinstance(mask, Mapping):
        if any(key not in space.keys for key in mask):
            raise BluesaneError(f"{MASK_KEY} must have keys among {list(space.keys)}, got {list(mask)}")
        return [mask.get(key) for key in space.keys]
    if isinstance(space, Dict) or not _is_nested(mask):
        return None
    masks = list(mask)
    for _ in space.shape[1:] if isinstance(space, MultiDiscrete) else ():
        if all(map(_is_nested, masks)):
            masks = [element for row in masks for element in row]
    if len(masks) != len(space.parts):
        raise BluesaneError(f"{MASK_KEY} must be flat, or have {len(space.parts)} parts, got {len(masks)}")
    return masks


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
