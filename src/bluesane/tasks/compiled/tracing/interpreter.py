"""Executes a function's numba IR on symbolic values: loops unroll, helpers inline, and branches become selects."""

import collections
import inspect
import operator
import types
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.core import ir
from numba.core.unsafe import eh

from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.tasks.compiled import source
from bluesane.tasks.compiled.rng import METHOD_NAMES, EpisodeGenerator
from bluesane.tasks.compiled.tracing.control_flow import ControlFlow, Position
from bluesane.tasks.compiled.tracing.graph import (
    EpisodeError,
    Node,
    UnsupportedError,
    get_graph,
    record_failure,
    to_node,
)
from bluesane.tasks.compiled.tracing.library import call_library_function, is_library_function
from bluesane.tasks.compiled.tracing.values import (
    UNDEFINED,
    apply_to_choices,
    freeze,
    get_element_type,
    get_item,
    merge_values,
    normalize,
    resolve_choices,
    set_item,
    to_constant,
)

MAX_STATEMENT_COUNT = 300_000
MAX_CALL_DEPTH = 24
MAX_DIVERGENT_ITERATIONS = 32  # of a while loop that episodes leave at different times
_TRY_MARKERS = (eh.mark_try_block, eh.end_try_block, eh.exception_check)  # numba puts them in comprehensions


class Path(NamedTuple):
    """The episodes for which `predicate` holds, and the values of their variables."""

    predicate: Node
    variables: dict[str, Any]


@dataclass
class Frame:
    closure: Closure
    flow: ControlFlow
    arguments: list[Any]
    predicate: Node  # at the call
    variables: dict[str, Any] = field(default_factory=dict)  # of the current path
    yielded: list[Any] = field(default_factory=list)


class Closure(NamedTuple):
    """A function. If traced code defined it, its free variables are the `names` in that code's `frame`."""

    function: Any
    frame: Frame | None = None
    names: tuple[str, ...] = ()


class Method(NamedTuple):
    owner: Any
    name: str


def merge_paths(paths: list[Path], names: set[str]) -> Path:
    """Return one path with the variables `names`. The two sides of a branch merge first, which restores a predicate."""
    while len(paths) > 1:
        pairs = [(a, b) for index, a in enumerate(paths) for b in paths[index + 1 :]]
        siblings = ((a, b, *split) for a, b in pairs if (split := _find_split(a.predicate, b.predicate)))
        a, b, predicate, condition = next(siblings, None) or (*pairs[0], None, pairs[0][0].predicate)
        variables = {
            name: merge_values(condition, a.variables.get(name, UNDEFINED), b.variables.get(name, UNDEFINED))
            for name in sorted(names)
        }
        merged = Path(a.predicate | b.predicate if predicate is None else predicate, variables)
        paths = [path for path in paths if path is not a and path is not b] + [merged]
    return paths[0]


def _find_split(a: Node, b: Node) -> tuple[Node, Node] | None:
    """If `a` is `parent & condition` and `b` is `parent & ~condition`, return `parent` and `condition`."""
    if _are_complementary(a, b):
        return to_node(True), a
    if a.operation == b.operation == "and" and a.operands[0] is b.operands[0]:
        return (a.operands[0], a.operands[1]) if _are_complementary(a.operands[1], b.operands[1]) else None
    return None


def _are_complementary(a: Node, b: Node) -> bool:
    return any(x.operation == "xor" and x.operands == (y, to_node(True)) for x, y in ((a, b), (b, a)))


class Interpreter:
    """Traces calls into the current graph. `array_names` has the names of arrays in errors, by their `id`."""

    def __init__(self, array_names: dict[int, str]) -> None:
        self._graph = get_graph()
        self._array_names = array_names
        self._flows: dict[Any, ControlFlow] = {}
        self._constants: dict[int, tuple[Any, Any]] = {}  # by id, with the original to keep that id in use
        self._list_predicates: dict[int, tuple[list[Any], Node]] = {}  # the predicate under which each was created
        self._locations: dict[tuple[str, int], str] = {}
        self._statement_count = 0
        self._depth = 0

    def call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        return apply_to_choices(lambda each: self._call_single(each, arguments, keywords), function)

    def _call_single(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if isinstance(function, Closure):
            return self._run_function(function, arguments, keywords)
        if isinstance(function, Method):
            return self._call_method(*function, arguments, keywords)
        if inspect.ismethod(function):
            return self.call(function.__func__, function.__self__, *arguments, **keywords)
        if function in _TRY_MARKERS:
            return False
        if is_library_function(function):
            try:
                return call_library_function(function, *arguments, **keywords)
            except TypeError:
                raise UnsupportedError(
                    f"it calls {function.__name__} with arguments that have no vector form"
                ) from None
        if isinstance(function, type) and issubclass(function, BaseException):
            return function(*(each for each in arguments if isinstance(each, str)))
        if isinstance(function, type) and issubclass(function, tuple):  # a named tuple
            return function(*arguments, **keywords)
        python_function = source.get_python_function(function)
        if python_function is None or source.is_library_member(python_function):
            raise UnsupportedError(f"it calls {getattr(function, '__name__', type(function).__name__)}")
        if python_function is not function and not _has_default_types(function):
            raise UnsupportedError(f"{function.__name__} declares numba types that convert its values")
        return self._run_function(Closure(python_function), arguments, keywords)

    def _call_method(self, owner: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if isinstance(owner, list):
            if name not in ("append", "extend") or self._list_predicates[id(owner)][1] is not self._graph.predicate:
                raise UnsupportedError(f"it calls list.{name} where the length of the list could vary")
            return getattr(owner, name)(*arguments)
        if isinstance(owner, types.MappingProxyType):
            return getattr(owner, name)(*to_constant(arguments[:1]), *arguments[1:])
        if name == "fill":
            return set_item(owner, ..., arguments[0], "an array")
        if name in ("reshape", "flatten", "tolist"):
            return getattr(owner, name)(*arguments, **keywords)
        if not is_library_function(getattr(np, name, None)):
            raise UnsupportedError(f"it calls the array method {name}")
        return call_library_function(getattr(np, name), owner, *arguments, **keywords)

    def _run_function(self, closure: Closure, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        function = closure.function
        if self._depth >= MAX_CALL_DEPTH:
            raise UnsupportedError(f"its calls nest more than {MAX_CALL_DEPTH} deep")
        signature = inspect.signature(function, follow_wrapped=False)
        bound = signature.bind(*arguments, **keywords).arguments
        values = []
        for name, parameter in signature.parameters.items():
            default = () if parameter.kind is parameter.VAR_POSITIONAL else parameter.default
            values.append(bound[name] if name in bound else default if closure.frame else self._freeze(default))
        key = function.__code__, id(function.__globals__)
        if key not in self._flows:
            self._flows[key] = ControlFlow(function)
        frame = Frame(closure, self._flows[key], values, self._graph.predicate)
        location = self._graph.location
        self._depth += 1
        returns = self._run_blocks(frame)
        self._depth -= 1
        self._graph.predicate = frame.predicate
        self._graph.location = location
        if not returns:
            raise EpisodeError(f"{function.__name__} always fails")  # the cause was recorded first
        return frame.yielded if inspect.isgeneratorfunction(function) else merge_paths(returns, {""}).variables[""]

    def _run_blocks(self, frame: Frame) -> list[Path]:
        """Return the paths that return, each with its result as the variable with an empty name."""
        flow = frame.flow
        pending: dict[Position, list[Path]] = {flow.entry: [Path(frame.predicate, {})]}
        returns = []
        loop_predicates = collections.defaultdict[int, set[Node]](set)
        while pending:
            label, is_iteration_end = position = min(pending, key=flow.ranks.__getitem__)
            self._graph.predicate, frame.variables = merge_paths(pending.pop(position), flow.live_names[label])
            if not is_iteration_end:
                loop_predicates.pop(label, None)
            elif flow.is_while_loop(label):
                loop_predicates[label].add(self._graph.predicate)
                if len(loop_predicates[label]) > MAX_DIVERGENT_ITERATIONS:
                    self._set_location(flow.ir.blocks[label].terminator.loc)
                    raise UnsupportedError("the number of iterations of a while loop varies")
            *statements, terminator = flow.ir.blocks[label].body
            try:
                for statement in statements:
                    self._execute(statement, frame)
                self._set_location(terminator.loc)
                if isinstance(terminator, ir.Return):
                    returns.append(Path(self._graph.predicate, {"": frame.variables[terminator.value.name]}))
                    continue
                for destination, predicate in self._list_successors(terminator, frame):
                    path = Path(predicate, frame.variables.copy())
                    pending.setdefault(flow.get_target(label, destination), []).append(path)
            except EpisodeError as error:
                record_failure(str(error))
        return returns

    def _list_successors(self, terminator: Any, frame: Frame) -> list[tuple[int, Node]]:
        predicate = self._graph.predicate
        if isinstance(terminator, ir.Jump):
            return [(terminator.target, predicate)]
        if isinstance(terminator, ir.Branch):
            condition = to_node(call_library_function(bool, frame.variables[terminator.cond.name]))
            sides = (terminator.truebr, condition), (terminator.falsebr, ~condition)
            return [(label, predicate & side) for label, side in sides if side.value is not False]
        if isinstance(terminator, ir.Raise) and terminator.exception is not None:
            exception = frame.variables[terminator.exception.name]
            exception = exception() if isinstance(exception, type) else exception
            raise EpisodeError(source.format_exception(type(exception), exception.args))
        raise UnsupportedError(f"it has a statement of type {type(terminator).__name__}")

    def _set_location(self, location: Any) -> None:
        key = location.filename, location.line
        if key not in self._locations:
            self._locations[key] = source.format_location(*key) if source.is_user_location(location) else ""
        self._graph.location = self._locations[key] or self._graph.location

    def _execute(self, statement: Any, frame: Frame) -> None:
        self._set_location(statement.loc)
        self._statement_count += 1
        if self._statement_count > MAX_STATEMENT_COUNT:
            raise UnsupportedError(f"it has more than {MAX_STATEMENT_COUNT:,} statements once its loops are unrolled")
        variables = frame.variables
        try:
            if isinstance(statement, ir.Assign):
                value = variables[statement.target.name] = self._evaluate(statement.value, frame)
                if type(value) is list:
                    self._list_predicates.setdefault(id(value), (value, self._graph.predicate))
            elif isinstance(statement, ir.SetItem):
                target, index, value = (
                    variables[each.name] for each in (statement.target, statement.index, statement.value)
                )
                set_item(target, index, value, self._get_array_name(statement.target, frame))
            elif not isinstance(statement, ir.Del):
                raise UnsupportedError(f"it has a statement of type {type(statement).__name__}")
        except ValueError as error:
            if any(phrase in str(error) for phrase in ("broadcast", "mismatch", "not aligned")):
                raise EpisodeError(f"the shapes of arrays do not match: {str(error).strip()}") from None
            raise

    def _get_array_name(self, variable: Any, frame: Frame) -> str:
        name = self._array_names.get(id(frame.variables[variable.name]))
        return name or source.get_variable_name(frame.flow.ir, variable)

    def _freeze(self, value: Any) -> Any:
        if id(value) not in self._constants:
            self._constants[id(value)] = value, freeze(value)
        return self._constants[id(value)][1]

    def _evaluate(self, value: Any, frame: Frame) -> Any:
        match value:
            case ir.Var():
                return frame.variables.get(value.name, UNDEFINED)
            case ir.Const():
                return value.value
            case ir.Arg():
                return frame.arguments[value.index]
            case ir.FreeVar() if frame.closure.frame is not None:
                return frame.closure.frame.variables[frame.closure.names[value.index]]
            case ir.FreeVar():
                return self._freeze(frame.closure.function.__closure__[value.index].cell_contents)
            case ir.Global() if value.value is ir.UNDEFINED:
                raise BluesaneError(f"the name {value.name!r} is not defined, at {self._graph.location}")
            case ir.Global():
                return self._freeze(value.value)
            case ir.Yield() if self._graph.predicate is frame.predicate:
                return frame.yielded.append(frame.variables[value.value.name])
            case ir.Expr():
                return self._evaluate_expression(value, frame)
        raise UnsupportedError("the length of a generator varies")

    def _evaluate_expression(self, expression: Any, frame: Frame) -> Any:
        def load(variable: Any) -> Any:
            return frame.variables[variable.name]

        match expression.op:
            case "binop":
                return call_library_function(expression.fn, load(expression.lhs), load(expression.rhs))
            case "inplace_binop":
                apply = partial(self._apply_in_place, expression.immutable_fn, load(expression.rhs))
                return apply_to_choices(apply, load(expression.lhs))
            case "unary":
                return call_library_function(expression.fn, load(expression.value))
            case "call":
                arguments = [*map(load, expression.args), *(load(expression.vararg) if expression.vararg else ())]
                keywords = {name: load(variable) for name, variable in expression.kws}
                return self.call(load(expression.func), *arguments, **keywords)
            case "getitem" | "static_getitem":
                index = load(expression.index) if expression.op == "getitem" else expression.index
                return get_item(load(expression.value), index, self._get_array_name(expression.value, frame))
            case "getattr":
                return apply_to_choices(partial(self._get_attribute, expression.attr), load(expression.value))
            case "build_tuple":
                return tuple(map(load, expression.items))
            case "build_list":
                return list(map(load, expression.items))
            case "build_map":
                return types.MappingProxyType({to_constant(load(key)): load(item) for key, item in expression.items})
            case "getiter":
                return iter(resolve_choices(load(expression.value)))
            case "iternext":
                item = next(load(expression.value), UNDEFINED)
                return normalize(item), item is not UNDEFINED
            case "pair_first" | "pair_second":
                return load(expression.value)[expression.op == "pair_second"]
            case "exhaust_iter":
                items = apply_to_choices(tuple, load(expression.value))
                if len(items) != expression.count:
                    raise EpisodeError(f"{len(items)} values cannot be unpacked into {expression.count} variables")
                return items
            case "cast":
                return load(expression.value)
            case "undef":
                return UNDEFINED
            case "make_function":
                cells = frame.flow.ir.get_definition(expression.closure).items if expression.closure else ()
                defaults = load(expression.defaults) if expression.defaults else None
                placeholders = tuple(types.CellType(None) for _ in cells)
                function = types.FunctionType(
                    expression.code, frame.closure.function.__globals__, None, defaults, placeholders
                )
                return Closure(function, frame, tuple(cell.name for cell in cells))
        raise UnsupportedError(f"it has an expression of type {expression.op}")

    def _apply_in_place(self, function: Any, operand: Any, target: Any) -> Any:
        if isinstance(target, list):
            self._call_method(target, "extend" if function is operator.add else function.__name__, (operand,), {})
            return target
        result = call_library_function(function, target, operand)
        if not isinstance(target, np.ndarray):
            return result
        if get_element_type(result) is float and get_element_type(target) is not float:
            raise EpisodeError("a float result cannot be stored in place in an array of integers")
        set_item(target, ..., result, self._array_names.get(id(target), "an array"))
        return target

    def _get_attribute(self, name: str, owner: Any) -> Any:
        if isinstance(owner, np.ndarray) and name == "dtype":
            return np.dtype(get_element_type(owner))
        if isinstance(owner, np.ndarray | list | types.MappingProxyType):
            return getattr(owner, name) if name in ("shape", "size", "ndim", "T") else Method(owner, name)
        if isinstance(owner, tuple) and hasattr(owner, "_fields"):
            if not hasattr(owner, name):
                known = METHOD_NAMES if isinstance(owner, EpisodeGenerator) else owner._fields
                category = (
                    "method of rng" if isinstance(owner, EpisodeGenerator) else f"field of {type(owner).__name__}"
                )
                raise BluesaneError(f"{make_unknown_name_error(category, name, known)} ({self._graph.location})")
            return getattr(owner, name)
        if isinstance(owner, Node) or getattr(owner, "__name__", None) in source.RANDOM_MODULES:
            raise UnsupportedError(f"it reads the attribute {name} of a number or of a random module")
        return self._freeze(getattr(owner, name))


def _has_default_types(dispatcher: Any) -> bool:
    """Return whether tracing an njit function's source gives the result that its declared types would."""
    signatures = [] if dispatcher._can_compile else dispatcher.nopython_signatures
    declared = [each for signature in signatures for each in (*signature.args, signature.return_type)]
    return not dispatcher.locals and all(str(getattr(each, "dtype", each)) in ("float64", "none") for each in declared)
