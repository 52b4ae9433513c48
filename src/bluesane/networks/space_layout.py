"""The positions of a space's parts in the flat arrays of a network and of its exports."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bluesane.networks.spaces import Discrete, MultiDiscrete, OneOf, Space, Tuple

type KeyPath = tuple[Any, ...]


class Field(NamedTuple):
    """One array or choice of a space. In a raw array, a choice is one number; among encoded numbers, it is one-hot."""

    path: KeyPath
    space: Space
    offset: int  # among the encoded numbers
    raw_offset: int
    raw_size: int


def list_fields(space: Space, *, split_choices: bool = True) -> list[Field]:
    """Return the fields of `space` in order. With `split_choices`, each element of a MultiDiscrete is a field."""
    fields = []
    offset = raw_offset = 0
    for path, leaf in _iter_leaves(space, (), split_choices):
        raw_size = 1 if isinstance(leaf, Discrete) else leaf.size
        if isinstance(leaf, MultiDiscrete):
            raw_size = len(leaf.parts)
        fields.append(Field(path, leaf, offset, raw_offset, raw_size))
        offset += leaf.size
        raw_offset += raw_size
    return fields


def _iter_leaves(space: Space, path: KeyPath, split_choices: bool) -> Iterator[tuple[KeyPath, Space]]:
    is_indivisible = isinstance(space, OneOf) or (isinstance(space, MultiDiscrete) and not split_choices)
    if isinstance(space, Tuple) and not is_indivisible:
        for label, part in zip(space.get_labels(), space.parts, strict=True):
            yield from _iter_leaves(part, (*path, label), split_choices)
    else:
        yield path, space
