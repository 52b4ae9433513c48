"""The elementary functions and `rng` for numba. They are generated from the graphs that the vector path uses."""

# numba's compiler interfaces are mostly untyped.
# mypy: disable-error-code="no-untyped-call, call-arg, import-untyped"

import functools
import math
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, overload_method

from bluesane.tasks.compiled import rng
from bluesane.tasks.compiled.tracing import elementary
from bluesane.tasks.compiled.tracing.emission import join_module, write_scalar_function
from bluesane.tasks.compiled.tracing.graph import Node, make_node, open_graph

_REAL_TYPES = (types.Float, types.Integer, types.Boolean)


@functools.cache
def _write_runtime_function(name: str) -> str:
    """Return the IR of an elementary function of doubles, or of a draw from the generator whose state is pointed to."""
    with open_graph() as graph:
        stores: dict[tuple[str, int], Node] = {}
        if name in elementary.FUNCTIONS:
            names = ("x", "y") if name == "hypot" else ("x",)
            parameters = ", ".join(f"double %{each}" for each in names)
            result = elementary.FUNCTIONS[name](*(make_node("argument", float, value=each) for each in names))
        else:
            parameters = "ptr %state"
            stores["state", 0], result = getattr(elementary, name)(make_node("load", int, value=("state", 0)))
        declarations: set[str] = set()
        text = write_scalar_function(f"bluesane_{name}", parameters, graph, stores, result, declarations, "weak_odr")
        return join_module([text], declarations)


def _generate_call(name: str, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    library = context.active_code_library
    module = llvm.parse_assembly(_write_runtime_function(name))
    module.triple, module.data_layout = builder.module.triple, builder.module.data_layout
    library.add_llvm_module(module)
    function_type = ir.FunctionType(ir.DoubleType(), [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"bluesane_{name}"), arguments)


def _define_unary_function(name: str) -> Callable[[Any], Any]:
    original = getattr(np, name)
    compute_scalar = intrinsic(lambda _, x: (types.float64(types.float64), functools.partial(_generate_call, name)))

    def compute_array(x: Any) -> Any:
        result = np.empty(x.shape)
        for index, value in np.ndenumerate(x):
            result[index] = compute_scalar(value)
        return result

    def select_implementation(x: Any) -> Any:
        if isinstance(x, _REAL_TYPES):
            return lambda x: compute_scalar(x)
        return compute_array if isinstance(x, types.Array) and x.dtype == types.float64 else lambda x: original(x)

    def replacement(x: Any) -> Any:
        return original(x)

    replacement.__name__ = replacement.__qualname__ = name
    overload(replacement, strict=False)(select_implementation)
    return replacement


_compute_hypot = intrinsic(
    lambda _, x, y: (types.float64(types.float64, types.float64), functools.partial(_generate_call, "hypot"))
)
REPLACEMENTS: dict[Any, Any] = {math.hypot: _compute_hypot}
for _name in elementary.FUNCTIONS.keys() - {"hypot"}:
    REPLACEMENTS[getattr(math, _name)] = REPLACEMENTS[getattr(np, _name)] = _define_unary_function(_name)


def _define_sampler(stub: Any, name: str) -> None:
    draw = intrinsic(lambda _, state: (types.float64(state), functools.partial(_generate_call, name)))

    def sample_array(state: Any, size: Any, template: Any) -> Any:
        samples = np.empty(size)
        for index in range(samples.size):
            samples.flat[index] = draw(state)
        return samples

    def select_implementation(state: Any, size: Any, template: Any) -> Any:
        if size is None or isinstance(size, types.NoneType | types.Omitted):
            if not isinstance(template, types.Array):
                return lambda state, size, template: draw(state)
            return lambda state, size, template: stub(state, template.shape, 0.0)
        return sample_array

    overload(stub, strict=False)(select_implementation)


def _define_method(name: str) -> None:
    method = getattr(rng.EpisodeGenerator, name)

    @functools.wraps(method)
    def select_implementation(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return method if self.instance_class is rng.EpisodeGenerator else None

    overload_method(types.NamedUniTuple, name, strict=False)(select_implementation)


def _select_truncation(values: Any) -> Any:
    return (lambda values: values.astype(np.int64)) if isinstance(values, types.Array) else lambda values: int(values)


overload(rng.truncate_to_integers, strict=False)(_select_truncation)
_define_sampler(rng.sample_uniform, "draw_uniform")
_define_sampler(rng.sample_normal, "draw_normal")
for _name in rng.METHOD_NAMES:
    _define_method(_name)
