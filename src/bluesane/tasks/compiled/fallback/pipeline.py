"""A numba pipeline that compiles undecorated helpers, checks indices, and substitutes the elementary functions."""

# numba's compiler interfaces are mostly untyped.
# mypy: disable-error-code="no-untyped-call, call-overload"

import functools
import inspect
from contextvars import ContextVar
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils, compiler, compiler_machinery, ir, ir_utils, registry, untyped_passes
from numba.extending import intrinsic

from bluesane.tasks.compiled import source
from bluesane.tasks.compiled.fallback.overloads import REPLACEMENTS


class Compilation:
    """The state of compiling one `reset` or `step`, with its helpers."""

    def __init__(self) -> None:
        self.dispatchers: dict[Any, Any] = {}
        self.random_uses: dict[tuple[str, str], str] = {}  # the locations, by module and attribute

    def get_dispatcher(self, value: Any) -> Any:
        """Return a plain or njit function under this pipeline. Declared types are kept, and `fastmath` is not."""
        if value not in self.dispatchers:
            function = source.get_python_function(value)
            options = {"pipeline_class": SimulatorCompiler, "locals": getattr(value, "locals", {})}
            dispatcher = numba.njit(error_model="numpy", boundscheck=True, no_cpython_wrapper=True, **options)(function)
            self.dispatchers[value] = dispatcher
            if not getattr(value, "_can_compile", True):
                for signature in value.nopython_signatures:
                    dispatcher.compile(signature)
                dispatcher.disable_compile()
        return self.dispatchers[value]


current_compilation: ContextVar[Compilation] = ContextVar("current_compilation")


def _generate_index_check(message: str, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_type = signature.args
    if isinstance(array_type, types.Array):
        shape = cgutils.unpack_tuple(builder, context.make_array(array_type)(context, builder, arguments[0]).shape)
        is_tuple = isinstance(index_type, types.BaseTuple)
        parts = cgutils.unpack_tuple(builder, arguments[1]) if is_tuple else arguments[1:]
        for part, part_type, length in zip(parts, index_type if is_tuple else [index_type], shape, strict=False):
            if isinstance(part_type, types.Integer):
                index = context.cast(builder, part, part_type, types.intp)
                is_outside = builder.icmp_unsigned(">=", builder.add(index, length), builder.add(length, length))
                with builder.if_then(is_outside, likely=False):
                    context.call_conv.return_user_exc(builder, IndexError, (message,))
            elif not isinstance(part_type, types.SliceType):
                break  # the axes of later parts are not their positions
    return context.get_dummy_value()


def _make_index_check(message: str) -> Any:
    generate = functools.partial(_generate_index_check, message)
    return intrinsic(lambda _, array, index: (types.none(array, index), generate))


def _find_constant(function_ir: Any, value: Any) -> Any:
    """Return the value of a global, a free variable or a module's attribute, and otherwise None."""
    if isinstance(value, ir.Global | ir.FreeVar):
        return value.value
    if isinstance(value, ir.Expr) and value.op == "getattr":
        owner = _find_constant(function_ir, ir_utils.guard(ir_utils.get_definition, function_ir, value.value))
        return getattr(owner, value.attr, None) if inspect.ismodule(owner) else None
    return None


def _find_random_module(constant: Any) -> str | None:
    """Return the name of the random module to which a function or a generator belongs."""
    owner = getattr(constant, "__self__", None) or constant
    names = f"{type(owner).__module__}. {getattr(constant, '__module__', '')}.".split()
    return next((module for module in source.RANDOM_MODULES for name in names if name.startswith(f"{module}.")), None)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class RewriteSimulator(compiler_machinery.FunctionPass):
    _name = "bluesane_rewrite_simulator"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function_ir = state.func_ir
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
        for block in function_ir.blocks.values():
            statements = []
            for statement in block.body:
                statements += self._make_checks(function_ir, block.scope, statement)
                if isinstance(statement, ir.Assign):
                    self._replace_constant(function_ir, statement)
                statements.append(statement)
            block.body = statements
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
        state.typingctx.refresh()  # for the new intrinsics
        return True

    def _make_checks(self, function_ir: Any, scope: Any, statement: Any) -> list[Any]:
        if isinstance(statement, ir.SetItem):
            array, index = statement.target, statement.index
        elif (
            isinstance(statement, ir.Assign)
            and isinstance(statement.value, ir.Expr)
            and statement.value.op == "getitem"
        ):
            array, index = statement.value.value, statement.value.index
        else:
            return []
        location = statement.loc
        name = source.get_variable_name(function_ir, array)
        message = f"an index is out of bounds for {name}, at {source.format_location(location.filename, location.line)}"
        check, result = (scope.redefine(each, location) for each in ("$check_index", "$checked"))
        return [
            ir.Assign(ir.Global("check_index", _make_index_check(message), location), check, location),
            ir.Assign(ir.Expr.call(check, [array, index], (), location), result, location),
        ]

    def _replace_constant(self, function_ir: Any, statement: Any) -> None:
        constant = _find_constant(function_ir, statement.value)
        compilation = current_compilation.get()
        location = statement.loc
        name = getattr(constant, "__name__", "")
        if module := _find_random_module(constant):
            compilation.random_uses[module, name] = source.format_location(location.filename, location.line)
        elif (inspect.isroutine(constant) or isinstance(constant, np.ufunc)) and constant in REPLACEMENTS:
            statement.value = ir.Global(name, REPLACEMENTS[constant], location)
        elif type(constant) is list and constant:  # numba rejects a global list
            statement.value = ir.Global("constants", tuple(constant), location)
        elif _is_helper(constant):
            statement.value = ir.Global(name, compilation.get_dispatcher(constant), location)


def _is_helper(value: Any) -> bool:
    """Return whether `value` is a user's function, other than one that already has an overload."""
    if source.get_python_function(value) is None or source.is_library_member(value):
        return False
    context = registry.cpu_target.typing_context
    return not inspect.isfunction(value) or context._lookup_global(value) is None


class SimulatorCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(RewriteSimulator, untyped_passes.InlineClosureLikes)
        passes.finalize()
        return [passes]
