"""The operators, and the functions of Python, math and NumPy, that traced code can call."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numba.np.numpy_support import carray

from bluesane.tasks.compiled import rng
from bluesane.tasks.compiled.tracing import elementary
from bluesane.tasks.compiled.tracing.elementary import call_libm
from bluesane.tasks.compiled.tracing.graph import (
    Node,
    UnsupportedError,
    compare,
    convert,
    get_graph,
    make_node,
    record_failure,
    select,
    to_node,
)
from bluesane.tasks.compiled.tracing.values import (
    SCALAR_TYPES,
    get_element_type,
    map_elements,
    normalize,
    resolve_choices,
    set_item,
    to_array,
    to_constant,
)

MAX_UNROLLED_EXPONENT = 64
_to_float = partial(convert, target=float)
_to_integer = partial(convert, target=int)
_to_boolean = partial(convert, target=bool)
_is_equal = partial(compare, "eq")


def _compute_divmod(a: Node, b: Node) -> tuple[Node, Node]:
    """Divide as Python does: the remainder has the sign of `b`."""
    if float in (a.type, b.type):
        a, b = _to_float(a), _to_float(b)
        remainder = elementary.compute_fmod(a, b)
        quotient = make_node("rint", float, (a - remainder) / b)
        remainder = select(_is_equal(remainder, 0), make_node("copysign", float, 0.0, b), remainder)
    else:
        a, b = _to_integer(a), _to_integer(b)
        record_failure("integer division by zero", _is_equal(b, 0))
        divisor = select(_is_equal(b, 0) | _is_equal(b, -1), 1, b)  # either could trap
        quotient = select(_is_equal(b, -1), -a, make_node("sdiv", int, a, divisor))
        remainder = a - quotient * b
    is_too_high = select(b < 0, remainder > 0, remainder < 0)
    return select(is_too_high, quotient - 1, quotient), select(is_too_high, remainder + b, remainder)


def _compute_power(base: Node, exponent: Node) -> Node:
    count = exponent.value if exponent.is_constant else None
    if (exponent.type is int and count is not None and abs(count) <= MAX_UNROLLED_EXPONENT) or count == 2:
        result = to_node(1)
        base = base if exponent.type is int and count >= 0 else _to_float(base)
        for bit in reversed(f"{abs(int(count)):b}"):  # numba multiplies in this order too
            result = result * base if bit == "1" else result
            base = base * base
        return to_node(1.0) / result if count < 0 else result
    if float not in (base.type, exponent.type):
        raise UnsupportedError("it raises an integer to a power that varies")
    if count == 0.5:
        return make_node("sqrt", float, _to_float(base))
    return call_libm("pow", _to_float(base), _to_float(exponent))


def _shift_bits(operation: str, value: Node, count: Node) -> Node:
    return make_node(operation, int, value & -1, count & 63)


def _is_nan(x: Node) -> Node:
    return ~_is_equal(x, x)


def _select_minimum(a: Node, b: Node) -> Node:
    return select((a < b) | _is_nan(a), a, b)


def _select_maximum(a: Node, b: Node) -> Node:
    return select((a > b) | _is_nan(a), a, b)


def _round_float(operation: str, x: Node) -> Node:
    return make_node(operation, float, x) if x.type is float else x


def _round_to_integer(operation: str, x: Node) -> Node:
    return _to_integer(_round_float(operation, x))


def _call_with_floats(function: Callable[..., Node], *arguments: Node) -> Node:
    return function(*map(_to_float, arguments))


_OPERATORS: dict[tuple[Any, ...], Callable[..., Node]] = {
    (operator.add, np.add): operator.add,
    (operator.sub, np.subtract): operator.sub,
    (operator.mul, np.multiply): operator.mul,
    (operator.truediv, np.divide): operator.truediv,
    (operator.floordiv, np.floor_divide): lambda a, b: _compute_divmod(a, b)[0],
    (operator.mod, np.mod): lambda a, b: _compute_divmod(a, b)[1],
    (operator.pow, pow, np.power): _compute_power,
    (operator.neg, np.negative): operator.neg,
    (operator.pos,): lambda x: x,
    (operator.invert,): operator.invert,
    (operator.not_, np.logical_not): lambda x: ~_to_boolean(x),
    (operator.and_,): operator.and_,
    (operator.or_,): operator.or_,
    (operator.xor,): operator.xor,
    (operator.lshift,): partial(_shift_bits, "shl"),
    (operator.rshift,): partial(_shift_bits, "ashr"),
    (operator.lt, np.less): operator.lt,
    (operator.le, np.less_equal): operator.le,
    (operator.gt, np.greater): operator.gt,
    (operator.ge, np.greater_equal): operator.ge,
    (operator.eq, np.equal): _is_equal,
    (operator.ne, np.not_equal): lambda a, b: ~_is_equal(a, b),
    (abs, np.abs): abs,
    (float, np.float64): _to_float,
    (int, np.int64, rng.truncate_to_integers): _to_integer,
    (np.logical_and,): lambda a, b: _to_boolean(a) & _to_boolean(b),
    (np.logical_or,): lambda a, b: _to_boolean(a) | _to_boolean(b),
    (np.square,): lambda x: x * x,
    (np.minimum,): _select_minimum,
    (np.maximum,): _select_maximum,
    (np.fmin,): lambda a, b: select((a < b) | _is_nan(b), a, b),
    (np.fmax,): lambda a, b: select((a > b) | _is_nan(b), a, b),
    (np.where,): lambda condition, a, b: select(_to_boolean(condition), a, b),
    (np.sign,): lambda x: select(x > 0, 1, select(x < 0, -1, abs(x))),
    (np.rint, np.round): partial(_round_float, "rint"),
    (round,): partial(_round_to_integer, "rint"),
    **{(getattr(np, name),): partial(_round_float, name) for name in ("floor", "ceil", "trunc")},
    **{(getattr(math, name),): partial(_round_to_integer, name) for name in ("floor", "ceil", "trunc")},
}
_LIBM_NAMES = ["asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh", "log2", "log10", "log1p"]
_LIBM_NAMES += ["expm1", "exp2", "cbrt", "erf", "erfc"]
_FLOAT_FUNCTIONS: dict[str, Callable[..., Node]] = {  # by their names in math, which NumPy mostly shares
    **elementary.FUNCTIONS,
    **{name: partial(call_libm, name) for name in _LIBM_NAMES},
    **{name: partial(make_node, name, float) for name in ("sqrt", "fabs", "copysign")},
    "fmod": elementary.compute_fmod,
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "isnan": _is_nan,
    "isinf": lambda x: _is_equal(abs(x), math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
}
_ELEMENTWISE: dict[Any, Callable[..., Node]] = {key: value for keys, value in _OPERATORS.items() for key in keys}
_ELEMENTWISE |= {
    getattr(module, name): partial(_call_with_floats, function)
    for name, function in _FLOAT_FUNCTIONS.items()
    for module in (math, np)
    if hasattr(module, name)
}
_ELEMENTWISE |= {np.deg2rad: _ELEMENTWISE[math.radians], np.rad2deg: _ELEMENTWISE[math.degrees]}
_ELEMENTWISE[math.pow] = partial(_call_with_floats, _compute_power)


def _reduce_array(function: Callable[[Node, Node], Node], array: Any, axis: int | None = None) -> Any:
    array = to_array(array)
    return reduce(partial(map_elements, function), array.ravel() if axis is None else np.moveaxis(array, axis, 0))


def _find_extreme(is_better: Callable[[Node, Node], Node], *values: Any) -> tuple[Node, Node]:
    """Return the first best of the `values`, or of one iterable, and its index."""
    best, *others = map(to_node, values[0] if len(values) == 1 else values)
    best_index = to_node(0)
    for index, other in enumerate(others, 1):
        best_index = select(is_better(other, best), index, best_index)
        best = select(is_better(other, best), other, best)
    return best, best_index


def find_argmax(array: Any) -> Node:
    return _find_extreme(operator.gt, to_array(array).ravel())[1]


def _copy_array(values: Any, dtype: Any = None) -> Any:
    array = to_array(values)
    element_types = {np.dtype(each): each for each in (float, int, bool)}
    target = get_element_type(array) if dtype is None else element_types[np.dtype(dtype)]
    return map_elements(partial(convert, target=target), array)


def _convert_array(values: Any, dtype: Any = None) -> Any:
    array = to_array(values)
    return array if dtype is None or np.dtype(dtype) == get_element_type(array) else _copy_array(array, dtype)


def _fill_array(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _copy_array(np.broadcast_to(to_array(fill_value), to_constant(shape)), dtype)


def _fill_array_like(array: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _fill_array(to_array(array).shape, fill_value, dtype or get_element_type(to_array(array)))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a_min = min if a_min is None else a_min
    a_max = max if a_max is None else a_max
    a = a if a_min is None else map_elements(_select_maximum, a, a_min)
    return a if a_max is None else map_elements(_select_minimum, a, a_max)


def _compute_sum(array: Any, axis: int | None = None) -> Any:
    numbers = _convert_array(array, int if get_element_type(to_array(array)) is bool else None)
    return _reduce_array(operator.add, numbers, axis)


def _compute_mean(array: Any, axis: int | None = None) -> Any:
    count = to_array(array).size if axis is None else to_array(array).shape[axis]
    return map_elements(operator.truediv, _compute_sum(array, axis), count)


def _compute_variance(array: Any) -> Any:
    return _compute_mean((to_array(array) - _compute_mean(array)) * (to_array(array) - _compute_mean(array)))


def _compute_norm(x: Any, ord: float | None = None, axis: int | None = None) -> Any:
    x = to_array(x)
    if ord is not None and (ord not in (1, 2, math.inf) or (x.ndim > 1 and axis is None)):
        raise UnsupportedError(f"it calls np.linalg.norm with ord={ord}")
    if ord in (None, 2):
        return map_elements(_ELEMENTWISE[np.sqrt], _compute_sum(x * x, axis))
    return _reduce_array(operator.add if ord == 1 else _select_maximum, abs(x), axis)


def _compute_logarithm(x: Any, base: Any = None) -> Node:
    logarithm = elementary.compute_log(_to_float(x))
    return logarithm if base is None else logarithm / _compute_logarithm(base)


def _evaluate_polynomial(p: Any, x: Any) -> Any:
    return map_elements(lambda point: reduce(lambda total, term: total * point + term, p, to_node(0)), x)


def _interpolate(x: Any, xp: Any, fp: Any) -> Any:
    xp, fp = _convert_array(xp, float), _convert_array(fp, float)

    def interpolate_scalar(point: Node) -> Node:
        segment = [xp[0], fp[0], to_node(0.0)]
        for index in range(len(xp) - 1):
            following = xp[index], fp[index], (fp[index + 1] - fp[index]) / (xp[index + 1] - xp[index])
            segment = list(map(partial(select, point >= xp[index]), following, segment, strict=True))
        start, value, slope = segment
        return select(point >= xp[-1], fp[-1], select(point <= xp[0], fp[0], slope * (point - start) + value))

    return map_elements(interpolate_scalar, x)


def _solve_linear_system(a: Any, b: Any) -> Any:
    """Solve by Gaussian elimination, with partial pivoting."""
    a, b = to_array(a), to_array(b)
    size = len(a)
    if a.shape != (size, size) or b.ndim > 2:
        raise UnsupportedError("np.linalg needs one square matrix")
    rows = list(_convert_array(np.column_stack([a, b]), float))
    for i in range(size):
        for j in range(i + 1, size):
            choose = partial(map_elements, select, abs(rows[j][i]) > abs(rows[i][i]))
            rows[i], rows[j] = choose(rows[j], rows[i]), choose(rows[i], rows[j])
        record_failure("a matrix is singular", _is_equal(rows[i][i], 0))
        for j in range(i + 1, size):
            rows[j] = rows[j] - rows[i] * (rows[j][i] / rows[i][i])
    for i in reversed(range(size)):
        for j in range(i + 1, size):
            rows[i] = rows[i] - rows[j] * rows[i][j]
        rows[i] = rows[i] / rows[i][i]
    return np.array(rows)[:, size:].reshape(b.shape)


def _sample(draw: Callable[[Node], tuple[Node, Node]], state: list[Node], size: Any, template: Any) -> Any:
    samples = np.empty(np.shape(template) if size is None else to_constant(size), object)
    next_state = state[0]
    for index in np.ndindex(samples.shape):
        next_state, samples[index] = draw(next_state)
    state[0] = select(get_graph().predicate, next_state, state[0])
    return samples


def _test_truth(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.item()
    return _to_boolean(value) if isinstance(value, Node) else bool(value)


def _test_membership(container: Any, item: Any) -> Any:
    if not isinstance(item, SCALAR_TYPES):
        return item in to_constant(container)
    return reduce(operator.or_, (_is_equal(item, each) for each in container), to_node(False))


def _test_identity(a: Any, b: Any) -> bool:
    if a is not None and b is not None and (isinstance(a, Node) or isinstance(b, Node)):
        raise UnsupportedError("it applies `is` to a value that varies")
    return a is b


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    bool: _test_truth,
    operator.not_: lambda value: ~to_node(_test_truth(value)),
    operator.contains: _test_membership,
    operator.is_: _test_identity,
    operator.is_not: lambda a, b: not _test_identity(a, b),
    min: lambda *values: _find_extreme(operator.lt, *values)[0],
    max: lambda *values: _find_extreme(operator.gt, *values)[0],
    sum: lambda values, start=0: reduce(partial(map_elements, operator.add), values, start),
    any: lambda values: reduce(operator.or_, map(_to_boolean, values), to_node(False)),
    all: lambda values: reduce(operator.and_, map(_to_boolean, values), to_node(True)),
    divmod: lambda a, b: _compute_divmod(to_node(a), to_node(b)),
    np.array: _copy_array,
    np.asarray: _convert_array,
    np.astype: _copy_array,
    np.full: _fill_array,
    np.full_like: _fill_array_like,
    **dict.fromkeys([np.zeros, np.empty], lambda shape, dtype=float: _fill_array(shape, 0, dtype)),
    **dict.fromkeys([np.zeros_like, np.empty_like], partial(_fill_array_like, fill_value=0)),
    np.ones_like: partial(_fill_array_like, fill_value=1),
    math.log: _compute_logarithm,
    np.copyto: lambda dst, src: set_item(dst, ..., src, "the destination of np.copyto"),
    np.polyval: _evaluate_polynomial,
    np.var: _compute_variance,
    np.std: lambda array: make_node("sqrt", float, _compute_variance(array)),
    np.clip: _clip,
    np.sum: _compute_sum,
    np.mean: _compute_mean,
    np.prod: partial(_reduce_array, operator.mul),
    **dict.fromkeys([np.min, np.amin], partial(_reduce_array, _select_minimum)),
    **dict.fromkeys([np.max, np.amax], partial(_reduce_array, _select_maximum)),
    np.any: lambda array, axis=None: _reduce_array(operator.or_, _copy_array(array, bool), axis),
    np.all: lambda array, axis=None: _reduce_array(operator.and_, _copy_array(array, bool), axis),
    np.argmax: find_argmax,
    np.argmin: lambda array: _find_extreme(operator.lt, to_array(array).ravel())[1],
    np.interp: _interpolate,
    np.linalg.norm: _compute_norm,
    np.linalg.solve: _solve_linear_system,
    np.linalg.inv: lambda a: _solve_linear_system(a, np.eye(len(a))),
    carray: lambda array, shape: array[: np.prod(shape)].reshape(shape),
    rng.sample_uniform: partial(_sample, elementary.draw_uniform),
    rng.sample_normal: partial(_sample, elementary.draw_normal),
}
# These only move elements, or add and multiply them, so they work on nodes.
_STRUCTURAL = {len, tuple, list, zip, enumerate, reversed, operator.matmul, np.matmul, np.dot, np.outer, np.cross}
_STRUCTURAL |= {np.copy, np.reshape, np.ravel, np.transpose, np.concatenate, np.stack, np.hstack, np.vstack, np.append}
_STRUCTURAL |= {np.column_stack, np.roll, np.flip, np.diag, np.trace, np.diff, np.cumsum, np.shape, np.size, np.ndim}
_STRUCTURAL |= {np.tile, np.repeat, np.squeeze, np.expand_dims, np.inner, np.split}
_CONSTANT_ONLY = {range, slice, np.ones, np.eye, np.identity, np.arange, np.linspace, np.linalg.det, np.linalg.cholesky}
_CONSTANT_ONLY |= {function for function in vars(math).values() if callable(function)}


def is_library_function(function: Any) -> bool:
    return any(function in table for table in (_FUNCTIONS, _ELEMENTWISE, _STRUCTURAL, _CONSTANT_ONLY))


def call_library_function(function: Any, *arguments: Any, **keywords: Any) -> Any:
    if "out" in keywords:
        target = keywords.pop("out")
        set_item(target, ..., call_library_function(function, *arguments, **keywords), "out")
        return target
    if isinstance(function, np.ufunc) and len(arguments) > function.nin:
        return call_library_function(function, *arguments[:-1], out=arguments[-1], **keywords)
    arguments = resolve_choices(arguments)
    keywords = {name: resolve_choices(value) for name, value in keywords.items()}
    if function in _FUNCTIONS:
        return normalize(_FUNCTIONS[function](*arguments, **keywords))
    if function in _STRUCTURAL:
        if function in (np.dot, np.outer, np.concatenate) and len(arguments) > 2:
            raise UnsupportedError(f"it passes `out` to np.{function.__name__} by position")
        return normalize(function(*arguments, **keywords))
    if function in _ELEMENTWISE and not keywords:
        is_numeric = all(isinstance(argument, SCALAR_TYPES) for argument in arguments)
        if is_numeric or np.ndarray in map(type, arguments) or getattr(function, "__module__", "") != "_operator":
            return normalize(map_elements(_ELEMENTWISE[function], *arguments))
        if function in (operator.add, operator.mul):  # of tuples or lists
            return function(*arguments)
    return normalize(function(*to_constant(arguments), **{name: to_constant(each) for name, each in keywords.items()}))
