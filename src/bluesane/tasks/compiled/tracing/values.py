"""The values of traced code, and their indexing.

A scalar is a Python number, or a `Node` if it varies. An array is a NumPy array of nodes, so NumPy itself provides
views and broadcasting, and nothing is left of it in the compiled code. Every store is conditional on the predicate.
"""

import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bluesane.errors import BluesaneError
from bluesane.tasks.compiled.tracing.graph import (
    MAX_NODE_COUNT,
    EpisodeError,
    Node,
    UnsupportedError,
    compare,
    convert,
    get_common_type,
    get_graph,
    record_failure,
    select,
    to_node,
)

UNDEFINED = object()  # the value of a variable that is unassigned, or of an expression that fails
SCALAR_TYPES = (Node, int, float)


@dataclass(eq=False)
class Choice:
    """One of two values that are not scalars. Both are kept, so that a store reaches the array that was chosen."""

    condition: Node
    if_true: Any
    if_false: Any


def rebuild_sequence(template: Any, items: Any) -> Any:
    return template._make(items) if hasattr(template, "_make") else type(template)(items)


def merge_values(condition: Node, if_true: Any, if_false: Any) -> Any:
    if if_true is if_false or if_false is UNDEFINED:
        return if_true
    if if_true is UNDEFINED:
        return if_false
    if condition.is_constant:
        return if_true if condition.value else if_false
    if isinstance(if_true, SCALAR_TYPES) and isinstance(if_false, SCALAR_TYPES):
        return normalize(select(condition, if_true, if_false))
    if isinstance(if_true, tuple) and type(if_true) is type(if_false) and len(if_true) == len(if_false):
        return rebuild_sequence(if_true, map(partial(merge_values, condition), if_true, if_false, strict=True))
    return Choice(condition, if_true, if_false)


def run_conditionally(condition: Node, function: Callable[[], Any]) -> Any:
    """Call `function` for only the episodes in which `condition` holds."""
    graph = get_graph()
    predicate = graph.predicate
    graph.predicate = predicate & condition
    try:
        return function()
    except EpisodeError as error:
        record_failure(str(error))
        return UNDEFINED
    finally:
        graph.predicate = predicate


def apply_to_choices(function: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, Choice):
        return function(value)
    if_true = run_conditionally(value.condition, partial(apply_to_choices, function, value.if_true))
    if_false = run_conditionally(~value.condition, partial(apply_to_choices, function, value.if_false))
    return merge_values(value.condition, if_true, if_false)


def resolve_choices(value: Any) -> Any:
    """Return `value` for reading, with each `Choice` replaced by a read-only array of the chosen elements."""
    if isinstance(value, tuple | list):
        items = list(map(resolve_choices, value))
        return value if all(a is b for a, b in zip(items, value, strict=True)) else rebuild_sequence(value, items)
    if not isinstance(value, Choice):
        return value
    if_true, if_false = to_array(value.if_true), to_array(value.if_false)
    if if_true.shape != if_false.shape:
        raise UnsupportedError("the shape of an array depends on a branch")
    result = map_elements(select, value.condition, if_true, if_false)
    result.flags.writeable = False
    return result


def to_array(value: Any) -> Any:
    """Return an array of nodes of one type. It is `value` itself, if that is one."""
    if not isinstance(value, np.ndarray):
        value = np.array(resolve_choices(value), object)
    if value.size > MAX_NODE_COUNT:
        raise UnsupportedError(f"an array has {value.size:,} elements")
    if value.dtype != object and value.dtype not in (np.float64, np.int64, np.int32, np.bool_):
        raise UnsupportedError(f"an array has the dtype {value.dtype}")
    elements = value.ravel().tolist()
    nodes = list(map(to_node, elements))
    common = get_common_type(*nodes) if nodes else float
    if value.dtype == object and all(isinstance(each, Node) and each.type is common for each in elements):
        return value
    return np.array([convert(node, common) for node in nodes], object).reshape(value.shape)


def get_element_type(array: Any) -> type:
    return array.flat[0].type if array.size else float


def map_elements(function: Callable[..., Node], *arguments: Any) -> Any:
    """Apply a function of nodes to scalars or arrays, with broadcasting."""
    if all(isinstance(argument, SCALAR_TYPES) for argument in arguments):
        return function(*map(to_node, arguments))
    return np.frompyfunc(function, len(arguments), 1)(*map(to_array, arguments))


def normalize(value: Any) -> Any:
    """Return a library function's result as a value of traced code."""
    if isinstance(value, np.ndarray):
        return to_array(value) if value.ndim else normalize(value[()])
    if isinstance(value, np.generic):
        value = to_node(value)
    if isinstance(value, Node):
        return value.value if value.is_constant else value
    return rebuild_sequence(value, map(normalize, value)) if isinstance(value, tuple) else value


def freeze(value: Any) -> Any:
    """Return a constant from outside the function, in a form that traced code cannot modify."""
    if isinstance(value, np.ndarray) and value.ndim:
        array = to_array(value).view()
        array.flags.writeable = False
        return array
    if isinstance(value, tuple | list):
        return rebuild_sequence(value if isinstance(value, tuple) else (), map(freeze, value))
    if isinstance(value, dict):
        return types.MappingProxyType({key: freeze(item) for key, item in value.items()})
    return normalize(value)


def to_constant(value: Any) -> Any:
    """Return `value` with numbers in place of nodes, which must not vary."""
    if isinstance(value, Choice) or (isinstance(value, Node) and not value.is_constant):
        raise UnsupportedError("a value varies where a constant is needed, such as a loop's count or a slice's bound")
    if isinstance(value, np.ndarray):
        return np.array(to_constant(value.tolist()), get_element_type(value))
    if isinstance(value, tuple | list):
        return rebuild_sequence(value, map(to_constant, value))
    return value.value if isinstance(value, Node) else value


def get_item(container: Any, index: Any, name: str) -> Any:
    """Return `container[index]`. `name` is the container's name in errors."""
    return _access_item(lambda target, key: normalize(target[key]), container, index, name)


def set_item(container: Any, index: Any, value: Any, name: str) -> None:
    """Store `value` in `container[index]`, for the episodes that reach the current statement."""

    def store(target: Any, key: Any) -> None:
        predicate = get_graph().predicate
        if isinstance(target, list) and isinstance(key, int):
            target[key] = merge_values(predicate, value, target[key])
            return
        if not (isinstance(target, np.ndarray) and target.flags.writeable):
            raise UnsupportedError(f"it assigns to {name}, which is read-only")
        if isinstance(target[key], Node) and np.ndim(resolve_choices(value)):
            raise EpisodeError(f"an array cannot be stored in one element of {name}")
        element_type = get_element_type(target)
        converted = map_elements(partial(convert, target=element_type), value)
        target[key] = map_elements(select, predicate, converted, target[key])

    if isinstance(index, np.ndarray) and get_element_type(index) is bool and isinstance(value, SCALAR_TYPES):
        condition = index.reshape(index.shape + (1,) * (container.ndim - index.ndim))
        set_item(container, ..., map_elements(select, condition, value, container), name)
    else:
        _access_item(store, container, index, name)


def _access_item(access: Callable[[Any, Any], Any], container: Any, index: Any, name: str) -> Any:
    """Call `access(container, constant_index)` for each value that `index` can have, and merge the results."""
    if isinstance(container, Choice):
        return apply_to_choices(lambda each: _access_item(access, each, index, name), container)
    if not isinstance(container, np.ndarray | tuple | list):
        if not isinstance(container, types.MappingProxyType | range | str):  # its __getitem__ could do anything
            raise UnsupportedError(f"it indexes a value of type {type(container).__name__}")
        return access(container, to_constant(index))
    if isinstance(index, str):
        raise BluesaneError(f"{name} has no keys; write {name}.{index}, at {get_graph().location}")
    shape = container.shape if isinstance(container, np.ndarray) else (len(container),)
    parts = index if isinstance(index, tuple) else (index,)
    for axis, (part, length) in enumerate(zip(parts, shape, strict=False)):
        if not isinstance(part, slice | int | Node):
            break  # the axes of later parts are not their positions
        bounds = f"out of bounds for {name}, whose {'length' if len(shape) == 1 else f'axis {axis}'} is {length}"
        if isinstance(part, int) and not -length <= part < length:
            raise EpisodeError(f"index {part} is {bounds}")
        if isinstance(part, Node) and part.type is not float:
            wrapped = select(part < 0, part + length, part)
            record_failure(f"an index is {bounds}", (wrapped < 0) | (wrapped >= length))
            result = UNDEFINED
            for candidate in range(length):
                key = (*parts[:axis], candidate, *parts[axis + 1 :]) if isinstance(index, tuple) else candidate
                condition = compare("eq", wrapped, candidate)
                item = run_conditionally(condition, partial(_access_item, access, container, key, name))
                result = merge_values(condition, item, result)
            return result
    try:
        return access(container, to_constant(index))
    except IndexError as error:
        raise EpisodeError(f"invalid index for {name}: {error}") from None
