"""A graph of scalar operations, with constant folding and common subexpression elimination."""

import contextlib
import math
import operator
import struct
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_NODE_COUNT = 25_000  # more would take LLVM many seconds


class UnsupportedError(Exception):
    """The code has no form without branches. The message completes the sentence "It runs scalar, because ..."."""


class EpisodeError(Exception):
    """An episode that reaches the current statement fails with this message."""


@dataclass(eq=False, slots=True)
class Node:
    """A float64, an int64 or a boolean. `operation` is an LLVM instruction or one of those that `emission` defines."""

    operation: str
    type: type
    operands: tuple[Node, ...]
    value: Any  # a constant's value, an input's array and index, or a libm function's name

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"

    def __bool__(self) -> bool:
        raise UnsupportedError("a library function branches on a value that varies")

    def __add__(self, other: Operand) -> Node:
        return apply_arithmetic("add", self, other)

    def __sub__(self, other: Operand) -> Node:
        return apply_arithmetic("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply_arithmetic("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply_arithmetic("mul", self, other)

    def __truediv__(self, other: Operand) -> Node:
        return make_node("fdiv", float, convert(self, float), convert(other, float))

    def __neg__(self) -> Node:
        return make_node("fneg", float, self) if self.type is float else 0 - self

    def __abs__(self) -> Node:
        return make_node("fabs", float, self) if self.type is float else select(self < 0, -self, self)

    def __lt__(self, other: Operand) -> Node:
        return compare("lt", self, other)

    def __le__(self, other: Operand) -> Node:
        return compare("le", self, other)

    def __gt__(self, other: Operand) -> Node:
        return compare("lt", other, self)

    def __ge__(self, other: Operand) -> Node:
        return compare("le", other, self)

    def __and__(self, other: Operand) -> Node:
        return apply_bitwise("and", self, other)

    def __or__(self, other: Operand) -> Node:
        return apply_bitwise("or", self, other)

    def __xor__(self, other: Operand) -> Node:
        return apply_bitwise("xor", self, other)

    def __invert__(self) -> Node:
        if self.operation == "xor" and self.operands[1].value is True:
            return self.operands[0]
        return self ^ (True if self.type is bool else -1)

    __radd__ = __add__
    __rmul__ = __mul__


type Operand = Node | float


class Graph:
    """The nodes of one function, in an order in which they can be computed, and the state of its tracing."""

    predicate: Node  # whether an episode reaches the current statement
    error: Node  # 0, or minus the number of the first of the `messages` that applies

    def __init__(self) -> None:
        self.nodes: dict[tuple[Any, ...], Node] = {}
        self.messages: list[str] = []
        self.location = ""  # of the user's current statement


_current_graph: ContextVar[Graph] = ContextVar("current_graph")
get_graph = _current_graph.get


@contextlib.contextmanager
def open_graph() -> Iterator[Graph]:
    """Add the nodes that are made within the block to a new graph."""
    graph = Graph()
    with _current_graph.set(graph), np.errstate(all="ignore"):
        graph.predicate = to_node(True)
        graph.error = to_node(0)
        yield graph


def wrap_integer(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _reinterpret_bits(value: float) -> Any:
    source, target = "dq" if isinstance(value, float) else "qd"
    return struct.unpack(target, struct.pack(source, value))[0]


_EVALUATORS: dict[str, Callable[..., Any]] = {
    **{prefix + name: getattr(operator, name) for prefix in ("", "f") for name in ("add", "sub", "mul")},
    **dict.fromkeys(["fcmp olt", "icmp slt"], operator.lt),
    **dict.fromkeys(["fcmp ole", "icmp sle"], operator.le),
    **dict.fromkeys(["fcmp oeq", "icmp eq"], operator.eq),
    **{name: getattr(np, name) for name in ("fabs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    "fdiv": np.divide,
    "fneg": operator.neg,
    "fma": math.fma,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "ashr": operator.rshift,
    "lshr": lambda value, count: value % 2**64 >> count,
    "sdiv": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "sitofp": float,
    "fptosi": int,
    "zext": int,
    "bitcast": _reinterpret_bits,
}


def make_node(operation: str, result_type: type, *arguments: Operand, value: Any = None) -> Node:
    operands = tuple(map(to_node, arguments))
    if operands and all(operand.is_constant for operand in operands):
        with contextlib.suppress(ArithmeticError, ValueError):  # the processor computes an infinity or a NaN
            fold = getattr(math, value) if operation == "libm" else _EVALUATORS[operation]
            result = result_type(fold(*(operand.value for operand in operands)))
            return to_node(wrap_integer(result) if result_type is int else result)
    nodes = get_graph().nodes
    key = (operation, result_type, operands, repr(value))  # repr tells -0.0 from 0.0
    if key not in nodes:
        if len(nodes) >= MAX_NODE_COUNT:
            raise UnsupportedError(f"it has more than {MAX_NODE_COUNT:,} operations once its loops are unrolled")
        nodes[key] = Node(operation, result_type, operands, value)
    return nodes[key]


def to_node(value: Any) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, np.float64 | np.int64 | np.bool_):
        value = value.item()
    value_type = next((each for each in (bool, int, float) if isinstance(value, each)), None)
    if value_type is None:
        raise UnsupportedError(f"it computes with a value of type {type(value).__name__}")
    if value_type is int and value != wrap_integer(value):
        raise UnsupportedError(f"the integer {value} does not fit in int64")
    return make_node("constant", value_type, value=value_type(value))


def get_common_type(*nodes: Node) -> type:
    return max((node.type for node in nodes), key=(bool, int, float).index)


def convert(value: Operand, target: type) -> Node:
    """Convert as `bool`, `int` and `float` do. A float that is out of range becomes the lowest int64."""
    node = to_node(value)
    if node.type is target:
        return node
    if target is bool:
        return ~compare("eq", node, 0)
    if node.type is bool:
        return select(node, 1.0, 0.0) if target is float else make_node("zext", int, node)
    if target is float:
        return make_node("sitofp", float, node)
    return make_node("fptosi", int, select(abs(node) < 2.0**63, node, -(2.0**63)))


def _promote(a: Operand, b: Operand) -> tuple[Node, Node]:
    common = float if get_common_type(to_node(a), to_node(b)) is float else int
    return convert(a, common), convert(b, common)


def apply_arithmetic(name: str, a: Operand, b: Operand) -> Node:
    a, b = _promote(a, b)
    if name == "mul":
        for factor, other in ((a, b), (b, a)):
            if factor.is_constant and factor.value == 1:
                return other
    return make_node(f"f{name}" if a.type is float else name, a.type, a, b)


def compare(name: str, a: Operand, b: Operand) -> Node:
    """`name` is lt, le or eq. A comparison with NaN is false."""
    a, b = _promote(a, b)
    prefix = "fcmp o" if a.type is float else "icmp " if name == "eq" else "icmp s"
    return make_node(prefix + name, bool, a, b)


def apply_bitwise(name: str, a: Operand, b: Operand) -> Node:
    a, b = to_node(a), to_node(b)
    common = get_common_type(a, b)
    if common is float:
        raise UnsupportedError("it applies a bitwise operator to a float")
    if common is bool and name != "xor":
        for constant, other in ((a, b), (b, a)):
            if constant.is_constant:
                return other if constant.value == (name == "and") else constant
    return make_node(name, common, convert(a, common), convert(b, common))


def select(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    a, b = to_node(if_true), to_node(if_false)
    common = get_common_type(a, b)
    a, b = convert(a, common), convert(b, common)
    if condition.is_constant or a is b:
        return a if condition.value else b
    if a.operation == "select" and a.operands[0] is condition:
        a = a.operands[1]
    if b.operation == "select" and b.operands[0] is condition:
        b = b.operands[2]
    return make_node("select", common, condition, a, b)


def record_failure(message: str, condition: Operand = True) -> None:
    """Fail the episodes that reach the current statement, if `condition` holds and they have not failed already."""
    graph = get_graph()
    fails = graph.predicate & condition
    if fails.value is not False:
        message = f"{message}, at {graph.location}"
        if message not in graph.messages:
            graph.messages.append(message)
        graph.error = select(fails & compare("eq", graph.error, 0), -1 - graph.messages.index(message), graph.error)
