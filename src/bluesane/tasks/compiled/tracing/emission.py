"""Writes a graph as LLVM IR, for one episode or for a vector of lanes. Both forms round identically."""

import itertools
import struct
from collections.abc import Iterable, Sequence

from bluesane._backend import core
from bluesane.tasks.compiled.interface import SCALAR_SYMBOL, VECTOR_SYMBOL
from bluesane.tasks.compiled.tracing.graph import Graph, Node

type Stores = dict[tuple[str, int], Node]  # by array and index

# In nodes. The time that LLVM takes to allocate registers grows with the square of a function's size.
MAX_UNSPLIT_SIZE = 2000
CHUNK_SIZE = 500
_SCALAR_TYPES: dict[type, str] = {float: "double", int: "i64", bool: "i1"}
_INTRINSICS = ("fabs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")
_CASTS = ("sitofp", "fptosi", "zext", "bitcast")
_PARAMETERS = {
    "reset": "ptr noalias %state, ptr noalias %observation, i64 %seed, ptr noalias %parameters",
    "step": ", ".join(f"ptr noalias %{name}" for name in ("state", "action", "observation", "reward", "parameters")),
}


class FunctionWriter:
    """Collects the instructions of one function, whose values have `width` lanes. A width of 1 means scalars."""

    def __init__(self, width: int, declarations: set[str]) -> None:
        self.width = width
        self.declarations = declarations
        self.lines: list[str] = []
        self.names: dict[Node, str] = {}
        self.needs_scalar = "zeroinitializer"  # a mask of the lanes in which an override applies

    def format_type(self, value_type: type) -> str:
        return _SCALAR_TYPES[value_type] if self.width == 1 else f"<{self.width} x {_SCALAR_TYPES[value_type]}>"

    def format_operand(self, node: Node) -> str:
        return f"{self.format_type(node.type)} {self.names[node]}"

    def append(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def write_graph(self, graph: Graph, results: list[Node], parameters: str) -> str:
        """Compute the `results`, and nothing that they do not need. Return a line for the function's entry block.

        A large graph is split into functions with these `parameters`, which pass values through slots on the stack.
        """
        needed = set(results)
        for node in reversed(graph.nodes.values()):
            if node in needed:
                needed.update(node.operands)
        nodes = [node for node in graph.nodes.values() if node in needed and node.operands]
        *chunks, last = (
            [nodes] if len(nodes) <= MAX_UNSPLIT_SIZE else itertools.batched(nodes, CHUNK_SIZE, strict=False)
        )
        slots: dict[Node, int] = {}
        shared = set(results).union(*(_find_inputs(chunk) for chunk in (*chunks, last)))
        for index, chunk in enumerate(chunks):
            writer = FunctionWriter(self.width, self.declarations)
            writer._write_nodes(chunk, slots)
            for node in filter(shared.__contains__, chunk):
                slots[node] = len(slots)
                address = writer._get_slot_address(slots[node])
                writer.lines.append(f"store {writer.format_operand(node)}, ptr {address}, align 8")
            mask = self.format_type(bool)
            header = f"{mask} @chunk.{self.width}.{index}({parameters}, ptr noalias %slots)"
            body = "\n".join([*writer.lines, f"ret {mask} {writer.needs_scalar}"])
            self.declarations.add(f"define internal {header} noinline #0 {{\n{body}\n}}")
            self.needs_scalar = self.append(f"or {mask} {self.append(f'call {header}')}, {self.needs_scalar}")
        self._write_nodes(last, slots)
        self._fetch_values(results, slots)
        return f"%slots = alloca [{len(slots) * self.width} x double], align 64" if slots else ""

    def _write_nodes(self, nodes: Iterable[Node], slots: dict[Node, int]) -> None:
        for node in nodes:
            self._fetch_values(node.operands, slots)
            self.names[node] = self._write_node(node)

    def _fetch_values(self, nodes: Iterable[Node], slots: dict[Node, int]) -> None:
        """Name those of the `nodes` that are constants, inputs, or results of an earlier chunk."""
        for node in nodes:
            if node not in self.names and node in slots:
                address = self._get_slot_address(slots[node])
                self.names[node] = self.append(f"load {self.format_type(node.type)}, ptr {address}, align 8")
            elif node not in self.names:
                self.names[node] = self._write_node(node)

    def _get_slot_address(self, slot: int) -> str:
        return self.append(f"getelementptr double, ptr %slots, i64 {slot * self.width}")

    def get_address(self, array: str, index: int) -> str:
        if self.width == 1 or array == "parameters":
            return self.append(f"getelementptr double, ptr %{array}, i64 {index}")
        row = self.append(f"getelementptr double, ptr %{array}, i64 {index * core.LANE_COUNT}")
        return self.append(f"getelementptr double, ptr {row}, i64 %first")

    def broadcast(self, value_type: type, scalar: str) -> str:
        vector_type = self.format_type(value_type)
        first = self.append(f"insertelement {vector_type} poison, {_SCALAR_TYPES[value_type]} {scalar}, i32 0")
        return self.append(
            f"shufflevector {vector_type} {first}, {vector_type} poison, <{self.width} x i32> zeroinitializer"
        )

    def _write_node(self, node: Node) -> str:
        result_type = self.format_type(node.type)
        operands = [self.format_operand(operand) for operand in node.operands]
        match node.operation:
            case "constant":
                text = "0x" + struct.pack(">d", node.value).hex() if node.type is float else str(node.value).lower()
                return text if self.width == 1 else f"splat ({_SCALAR_TYPES[node.type]} {text})"
            case "argument":
                return f"%{node.value}"
            case "load" if node.value[0] == "parameters" and self.width > 1:
                return self.broadcast(float, self.append(f"load double, ptr {self.get_address(*node.value)}"))
            case "load":
                return self.append(f"load {result_type}, ptr {self.get_address(*node.value)}, align 8")
            case "libm":
                return self._write_libm_call(node.value, node.operands)
            case "override":
                return self._write_override(node)
            case "select" | "fneg":
                return self.append(f"{node.operation} {', '.join(operands)}")
            case name if name in _CASTS:
                return self.append(f"{name} {operands[0]} to {result_type}")
            case name if name in _INTRINSICS:
                symbol = f"@llvm.{name}.{'' if self.width == 1 else f'v{self.width}'}f64"
                self.declarations.add(f"declare {result_type} {symbol}({', '.join([result_type] * len(operands))})")
                return self.append(f"call {result_type} {symbol}({', '.join(operands)})")
        return self.append(f"{node.operation} {operands[0]}, {self.names[node.operands[1]]}")

    def _write_libm_call(self, name: str, arguments: tuple[Node, ...]) -> str:
        self.declarations.add(f"declare double @{name}({', '.join(['double'] * len(arguments))}) nobuiltin nounwind")
        operands = ", ".join(map(self.format_operand, arguments))
        if self.width == 1:
            return self.append(f"call double @{name}({operands})")
        vector_type = self.format_type(float)
        indices = range(len(arguments))
        self.declarations.add(f"""
define internal {vector_type} @lanes.{name}({", ".join(f"{vector_type} %vector{i}" for i in indices)}) noinline #0 {{
entry:
br label %loop
loop:
%lane = phi i32 [0, %entry], [%next, %loop]
%partial = phi {vector_type} [zeroinitializer, %entry], [%result, %loop]
{"\n".join(f"%scalar{i} = extractelement {vector_type} %vector{i}, i32 %lane" for i in indices)}
%value = call double @{name}({", ".join(f"double %scalar{i}" for i in indices)})
%result = insertelement {vector_type} %partial, double %value, i32 %lane
%next = add i32 %lane, 1
%is_done = icmp eq i32 %next, {self.width}
br i1 %is_done, label %exit, label %loop
exit:
ret {vector_type} %result
}}""")
        return self.append(f"call {vector_type} @lanes.{name}({operands})")

    def _write_override(self, node: Node) -> str:
        condition, usual, *arguments = node.operands
        if self.width > 1:
            self.needs_scalar = self.append(f"or {self.format_operand(condition)}, {self.needs_scalar}")
            return self.names[usual]
        label = f"override{len(self.lines)}"
        self.lines += [f"br label %{label}.test", f"{label}.test:"]
        self.lines += [
            f"br {self.format_operand(condition)}, label %{label}, label %{label}.end, !prof !0",
            f"{label}:",
        ]
        rare = self._write_libm_call(node.value, tuple(arguments))
        self.lines += [f"br label %{label}.end", f"{label}.end:"]
        return self.append(f"phi double [{self.names[usual]}, %{label}.test], [{rare}, %{label}]")


def _find_inputs(chunk: Sequence[Node]) -> set[Node]:
    return {operand for node in chunk for operand in node.operands}.difference(chunk)


def write_scalar_function(
    name: str, parameters: str, graph: Graph, stores: Stores, result: Node, declarations: set[str], linkage: str = ""
) -> str:
    writer = FunctionWriter(1, declarations)
    allocation = writer.write_graph(graph, [*stores.values(), result], parameters)
    for key, node in stores.items():
        address = writer.get_address(*key)
        writer.lines.append(f"store {writer.format_operand(node)}, ptr {address}")
    header = f"define {linkage} {writer.format_type(result.type)} @{name}({parameters}) nounwind {{"
    return "\n".join([header, allocation, *writer.lines, f"ret {writer.format_operand(result)}", "}"])


def _write_vector_function(graph: Graph, stores: Stores, status: Node, width: int, declarations: set[str]) -> str:
    writer = FunctionWriter(width, declarations)
    allocation = writer.write_graph(graph, [*stores.values(), status], f"{_PARAMETERS['step']}, i64 %first")
    integers, mask = writer.format_type(int), writer.format_type(bool)
    remaining = writer.broadcast(int, writer.append("sub i64 %lane_count, %first"))
    is_active = writer.append(f"icmp sgt {integers} {remaining}, <{', '.join(f'i64 {i}' for i in range(width))}>")
    is_stored = writer.append(f"select {mask} {writer.needs_scalar}, {mask} zeroinitializer, {mask} {is_active}")
    for key, node in stores.items():
        address = writer.get_address(*key)
        value_type, value = writer.format_type(node.type), writer.names[node]
        if key[0] == "state":
            previous = writer.append(f"load {value_type}, ptr {address}, align 8")
            value = writer.append(f"select {mask} {is_stored}, {value_type} {value}, {value_type} {previous}")
        writer.lines.append(f"store {value_type} {value}, ptr {address}, align 8")
    retry = f"{integers} splat (i64 {core.NEEDS_SCALAR_STATUS})"
    statuses = writer.append(f"select {mask} {writer.needs_scalar}, {retry}, {writer.format_operand(status)}")
    address = writer.get_address("statuses", 0)
    return f"""
define void @{VECTOR_SYMBOL}({_PARAMETERS["step"]}, ptr noalias %statuses, i64 %lane_count) #0 {{
entry:
{allocation}
br label %loop
loop:
%first = phi i64 [0, %entry], [%next, %loop]
{"\n".join(writer.lines)}
store {integers} {statuses}, ptr {address}, align 8
%next = add i64 %first, {width}
%has_more = icmp slt i64 %next, %lane_count
br i1 %has_more, label %loop, label %exit
exit:
ret void
}}"""


def join_module(functions: Iterable[str], declarations: set[str]) -> str:
    attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
    return "\n".join([*functions, *sorted(declarations), attributes, '!0 = !{!"branch_weights", i32 1, i32 100000}'])


def write_module(role: str, graph: Graph, stores: Stores, status: Node, width: int) -> str:
    """Return the scalar function of plugin.pxi for this `role`, and for a step the vector function too."""
    declarations: set[str] = set()
    functions = [write_scalar_function(SCALAR_SYMBOL, _PARAMETERS[role], graph, stores, status, declarations)]
    if role == "step":
        functions.append(_write_vector_function(graph, stores, status, width, declarations))
    return join_module(functions, declarations)
