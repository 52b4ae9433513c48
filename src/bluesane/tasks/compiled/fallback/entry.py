"""Compiles a user's `reset` or `step` with numba, behind the generated scalar signature of plugin.pxi."""

# numba's compiler interfaces are mostly untyped.
# mypy: disable-error-code="no-untyped-call, call-arg, import-untyped"

import functools
import inspect
import re
import warnings
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core import cgutils, compiler_lock
from numba.extending import intrinsic

from bluesane.errors import BluesaneError
from bluesane.tasks.compiled import source
from bluesane.tasks.compiled.fallback.pipeline import Compilation, current_compilation
from bluesane.tasks.compiled.interface import REQUIRED_ARGUMENTS, Artifact, Interface, list_optional_arguments
from bluesane.tasks.compiled.rng import EpisodeGenerator

_POINTER = types.CPointer(types.float64)
# Printing needs numba's environment object, and recursion its linker, which stored code lacks.
_PROCESS_STATE = re.compile(r"load [^\n]*_ZN08NumbaEnv|\.numba\.unresolved")


def compile_with_numba(function: Any, interface: Interface, reason: str) -> tuple[Artifact, Any]:
    """Return an artifact, whose code is empty if it is valid only in this process, and the loaded library."""
    compilation = Compilation()
    with current_compilation.set(compilation), compiler_lock.global_compiler_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
        try:
            callback = _compile_callback(compilation.get_dispatcher(function), interface, has_arrays=True)
        except Exception as error:
            _check_random_uses(compilation, interface.role)
            try:  # a function may be written for pointers, as a cfunc is
                callback = _compile_callback(compilation.get_dispatcher(function), interface, has_arrays=False)
            except Exception:
                raise _make_compilation_error(error, function, interface.role, reason) from None
        _check_random_uses(compilation, interface.role)
        library = callback._library
        code = library._get_compiled_object() if _is_storable(library) else b""
    return Artifact(code, (), reason, callback.native_name), library


def _is_storable(library: Any) -> bool:
    text = library.get_llvm_str()
    imports = re.findall(r'^declare [^@]*@"?(?!llvm\.)([\w.$]+)', text, re.MULTILINE)
    return not (library.has_dynamic_globals or _PROCESS_STATE.search(text)) and all(
        map(llvm.address_of_symbol, imports)
    )


def _check_random_uses(compilation: Compilation, role: str) -> None:
    """Episodes share numba's generators, so only a reset that seeds one first draws from it repeatably."""
    for (module, _), location in compilation.random_uses.items():
        if role == "step" or (module, "seed") not in compilation.random_uses:
            raise BluesaneError(
                f"{role} uses {module}, whose state all episodes would share; add an argument named rng, "
                f"and call rng.normal(), rng.uniform(), rng.random() or rng.integers() ({location})"
            )


def _make_compilation_error(error: Exception, function: Any, role: str, reason: str) -> BluesaneError:
    """Shorten numba's message to its cause, and the innermost line of the user's code."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in")]
    cause = " ".join(lines[:2]) if lines and lines[0].endswith(":") else next(iter(lines), type(error).__name__)
    cause = re.sub(r"Function\(<[^>]*>\) found for signature: >>>", "", cause)
    locations = re.findall(r'File "([^"]+)", line (\d+)', text) + re.findall(r" at (\S+) \((\d+)\)", text)
    code = source.get_python_function(function).__code__
    filename, line = next(
        (each for each in locations if not re.search(r"numba[/\\]|tasks[/\\]compiled[/\\](?!test)", each[0])),
        (code.co_filename, code.co_firstlineno),
    )
    location = source.format_location(filename, int(line))
    hint = "" if location in reason else f"; numba compiles it because {reason}"
    return BluesaneError(f"{role} cannot be compiled: {cause[:200]} ({location}){hint}")


def _compile_callback(dispatcher: Any, interface: Interface, *, has_arrays: bool) -> Any:
    required = REQUIRED_ARGUMENTS[interface.role]
    argument_types = {
        name: types.uint64 if name == "seed" else types.float64[::1] if has_arrays else _POINTER for name in required
    }
    if interface.is_discrete and interface.role == "step":
        argument_types["action"] = types.int64[::1]
    optional_types = {
        "rng": types.NamedUniTuple(types.CPointer(types.int64), 1, EpisodeGenerator),
        "parameters": types.NamedUniTuple(
            types.float64, len(interface.parameter_names), interface.make_parameters_class()
        ),
    }
    keywords = {name: optional_types[name] for name in list_optional_arguments(dispatcher.py_func, interface.role)}
    names = [*required, *list(inspect.signature(dispatcher.py_func).parameters)[len(required) :]]
    _, folded_types = dispatcher.fold_argument_types(tuple(argument_types.values()), keywords)
    if dispatcher._can_compile:
        dispatcher.compile(tuple(folded_types))
    compiled = dispatcher.overloads[tuple(folded_types)]
    return_type = getattr(compiled.signature.return_type, "type", compiled.signature.return_type)
    if not isinstance(return_type, types.Integer | types.Float | types.Boolean | types.NoneType):
        raise TypeError(f"it must return 1 or 2, got a value of type {return_type}")
    generate = functools.partial(_generate_call, compiled, interface, names)
    call = intrinsic(lambda _, arguments: (types.int64(arguments), generate))
    if interface.role == "reset":
        signature = types.int64(_POINTER, _POINTER, types.uint64, _POINTER)
        return numba.cfunc(signature)(lambda a, b, c, d: call((a, b, c, d)))
    return numba.cfunc(types.int64(*[_POINTER] * 5))(lambda a, b, c, d, e: call((a, b, c, d, e)))


def _generate_call(
    compiled: Any, interface: Interface, names: list[str], context: Any, builder: Any, _: Any, arguments: Any
) -> Any:
    """Call the user's function. If it raises, the status is minus the address of numba's record of the exception."""
    raw_names = (*REQUIRED_ARGUMENTS[interface.role], "parameters")
    raw = dict(zip(raw_names, cgutils.unpack_tuple(builder, arguments[0]), strict=True))
    make_integer = functools.partial(context.get_constant, types.int64)

    def make_array(array_type: Any, pointer: Any, size: int) -> Any:
        array = context.make_array(array_type)(context, builder)
        shape, strides = [make_integer(size)], [make_integer(8)]
        context.populate_array(array, data=pointer, shape=shape, strides=strides, itemsize=8, meminfo=None)
        return array._getvalue()

    def make_argument(name: str, argument_type: Any) -> Any:
        if isinstance(argument_type, types.Omitted):
            return context.get_constant_null(argument_type)
        if name == "rng":
            slot = builder.gep(raw["state"], [make_integer(interface.state_size)])
            return context.make_tuple(builder, argument_type, [builder.bitcast(slot, cgutils.intp_t.as_pointer())])
        if name == "parameters":
            values = [builder.load(builder.gep(raw[name], [make_integer(i)])) for i in range(len(argument_type))]
            return cgutils.pack_array(builder, values, context.get_value_type(types.float64))
        if name == "action" and interface.is_discrete:
            outputs = make_array(types.float64[::1], raw[name], interface.n_outputs)
            index = context.compile_internal(
                builder, lambda a: np.argmax(a), types.int64(types.float64[::1]), [outputs]
            )
            return make_array(argument_type, cgutils.alloca_once_value(builder, index), 1)
        if isinstance(argument_type, types.Array):
            return make_array(argument_type, raw[name], interface.array_sizes[name])
        return raw[name]

    signature = compiled.signature
    values = list(map(make_argument, names, signature.args, strict=True))
    context.add_linking_libs([compiled.library])
    outcome, result = context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)
    status = make_integer(0)
    if signature.return_type != types.none:
        value_type, is_valid = signature.return_type, cgutils.true_bit
        if isinstance(value_type, types.Optional):  # some path returns None
            optional = context.make_helper(builder, value_type, result)
            value_type, result, is_valid = value_type.type, optional.data, cgutils.as_bool_bit(builder, optional.valid)
        number = context.cast(builder, result, value_type, types.int64)
        is_status = builder.icmp_unsigned("<", builder.sub(number, make_integer(1)), make_integer(2))
        status = builder.select(builder.and_(is_valid, is_status), number, status)
    record = builder.neg(builder.ptrtoint(outcome.excinfoptr, status.type))
    return builder.select(outcome.is_user_exc, record, builder.select(outcome.is_error, make_integer(0), status))
