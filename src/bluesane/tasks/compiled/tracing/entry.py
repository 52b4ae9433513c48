"""Traces a user's `reset` or `step` on symbolic arguments, and returns it as LLVM IR."""

from typing import Any

import numpy as np

from bluesane.errors import BluesaneError
from bluesane.tasks.compiled.interface import REQUIRED_ARGUMENTS, Interface, list_optional_arguments
from bluesane.tasks.compiled.rng import EpisodeGenerator
from bluesane.tasks.compiled.tracing.emission import Stores, write_module
from bluesane.tasks.compiled.tracing.graph import (
    EpisodeError,
    Node,
    UnsupportedError,
    compare,
    convert,
    make_node,
    open_graph,
    select,
    to_node,
)
from bluesane.tasks.compiled.tracing.interpreter import Interpreter
from bluesane.tasks.compiled.tracing.library import find_argmax
from bluesane.tasks.compiled.tracing.values import SCALAR_TYPES, apply_to_choices


def trace_function(function: Any, interface: Interface, width: int) -> tuple[str, tuple[str, ...]]:
    """Return IR for vectors of `width` lanes, and the messages of its errors. It may raise UnsupportedError."""
    with open_graph() as graph:
        try:
            stores, status = _trace_call(function, interface)
            status = select(compare("eq", graph.error, 0), status, graph.error)
        except BluesaneError:
            raise
        except Exception as error:  # numba may still compile it, and otherwise reports the cause
            reason = str(error) if isinstance(error, UnsupportedError) else f"tracing it raised {error!r}"
            raise UnsupportedError(reason + (f" ({graph.location})" if graph.location else "")) from None
        return write_module(interface.role, graph, stores, status, width), tuple(graph.messages)


def _load_array(name: str, size: int) -> Any:
    return np.array([make_node("load", float, value=(name, index)) for index in range(size)], object)


def _trace_call(function: Any, interface: Interface) -> tuple[Stores, Node]:
    """Return what the call leaves in its arrays, and its status."""
    required = REQUIRED_ARGUMENTS[interface.role]
    arguments: dict[str, Any] = {
        name: _load_array(name, size) if name in ("state", "action") else np.full(size, to_node(0.0), object)
        for name, size in interface.array_sizes.items()
    }
    if interface.is_discrete:
        arguments["action"] = np.array([find_argmax(arguments["action"])], object)
    array_names = {id(array): name for name, array in arguments.items()}
    generator_key = ("state", interface.state_size)
    generator_state = [make_node("load", int, value=generator_key)]
    arguments["seed"] = make_node("argument", int, value="seed")
    arguments["rng"] = EpisodeGenerator(generator_state)
    arguments["parameters"] = interface.make_parameters_class()(
        *_load_array("parameters", len(interface.parameter_names))
    )
    keywords = {name: arguments[name] for name in list_optional_arguments(function, interface.role)}
    try:
        result = Interpreter(array_names).call(function, *(arguments[name] for name in required), **keywords)
    except EpisodeError:  # every path has recorded a failure
        result = 0
    status = to_node(apply_to_choices(lambda each: convert(each, int) if isinstance(each, SCALAR_TYPES) else 0, result))
    outputs = [name for name in required if name in ("state", "observation", "reward")]
    stores = {(name, index): node for name in outputs for index, node in enumerate(arguments[name])}
    stores[generator_key] = generator_state[0]
    changed = {key: node for key, node in stores.items() if not (node.operation == "load" and node.value == key)}
    return changed, select(compare("eq", status, 1) | compare("eq", status, 2), status, 0)
