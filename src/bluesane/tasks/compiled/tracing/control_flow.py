"""A function's basic blocks in numba's IR, ordered so that paths which diverge meet again as early as possible."""

# numba's compiler interfaces are mostly untyped.
# mypy: disable-error-code="no-untyped-call"

import dis
import graphlib
from typing import Any

from numba.core import analysis, compiler

from bluesane.tasks.compiled.tracing.graph import UnsupportedError

# A block is (label, False). The end of an iteration, where paths wait for each other, is (the loop's header, True).
type Position = tuple[int, bool]


class ControlFlow:
    """Every position in a loop is ranked before the end of its iteration, and that before the loop's exits."""

    def __init__(self, function: Any) -> None:
        code = function.__code__
        if any(each.opname == "STORE_DEREF" and each.argval in code.co_freevars for each in dis.Bytecode(code)):
            raise UnsupportedError("it assigns to a nonlocal variable")
        if any(each.opname == "PUSH_EXC_INFO" for each in dis.Bytecode(code)):
            raise UnsupportedError("it has a try or with statement")
        self.ir = compiler.run_frontend(function)
        blocks = self.ir.blocks
        graph = analysis.compute_cfg_from_blocks(blocks)
        self.entry: Position = (min(blocks), False)
        self._loops = graph.loops()
        usage = analysis.compute_use_defs(blocks)
        live_names = analysis.compute_live_map(graph, blocks, usage.usemap, usage.defmap)
        self.live_names = {label: {*names, *code.co_cellvars} for label, names in live_names.items()}
        sorter = graphlib.TopologicalSorter[Position]()
        sorter.add(self.entry)
        for label in graph.nodes():
            for successor, _ in graph.successors(label):
                target = self.get_target(label, successor)
                sorter.add(target, (label, False))
                for header, loop in self._loops.items():
                    if label in loop.body:
                        sorter.add((header, True), (label, False))
                        if successor not in loop.body:
                            sorter.add(target, (header, True))
        self.ranks = {position: rank for rank, position in enumerate(sorter.static_order())}

    def get_target(self, source: int, destination: int) -> Position:
        """Return the position to which a jump between two blocks leads."""
        return destination, destination in self._loops and source in self._loops[destination].body

    def is_while_loop(self, header: int) -> bool:
        return not any(self.ir.blocks[header].find_exprs("iternext"))
