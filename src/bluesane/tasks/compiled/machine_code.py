"""Compiles LLVM IR for the kernel's instruction set, and loads the result into this process."""

import struct
from functools import cache
from typing import Any

import llvmlite.binding as llvm  # type: ignore[import-untyped]

from bluesane._backend import VARIANT
from bluesane.tasks.compiled.interface import SCALAR_SYMBOL

_FEATURES = {"avx2": "+avx2,+fma", "avx512": "+avx2,+fma,+avx512f,+avx512dq,+avx512vl"}
# Several registers for each value, since a step is mostly one long chain of dependent operations.
VECTOR_WIDTH = 16 if VARIANT == "avx512" else 8


@cache
def describe_target() -> str:
    """Return a text that differs between any two processors or kernels whose machine code could differ."""
    features = llvm.get_host_cpu_features().flatten()
    return f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {features} {VARIANT} {llvm.llvm_version_info}"


def _create_target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(features=_FEATURES.get(VARIANT, ""), opt=2, jit=True)


def compile_module(text: str) -> bytes:
    """Return an object file. No optimization pass runs, since tracing has already folded and merged operations."""
    module = llvm.parse_assembly(text)
    module.triple = llvm.get_process_triple()
    module.verify()
    code: bytes = _create_target_machine().emit_object(module)
    return code


class ObjectCode:
    """An object file that has been loaded. Its addresses are valid for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _create_target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def get_pointer_to_function(self, symbol: str) -> int:
        """Return the address of `symbol`. The method has the name that it has in numba's libraries."""
        return int(self._engine.get_function_address(symbol))


def compile_adapter(
    role: str, address: int, parameters: tuple[float, ...] | None, generator_index: int | None
) -> ObjectCode:
    """Return a function with a signature of plugin.pxd that calls the one at `address`.

    `parameters` is None if that has the same signature. A reset writes its seed to state[generator_index].
    """
    arguments = "ptr %state, ptr %observation, i64 %seed" if role == "reset" else "ptr %a, ptr %b, ptr %c, ptr %d"
    values = [f"double 0x{struct.pack('>d', value).hex()}" for value in parameters or ()]
    seeding = f"%slot = getelementptr double, ptr %state, i64 {generator_index}\nstore i64 %seed, ptr %slot"
    call_arguments = arguments if parameters is None else f"{arguments}, ptr @parameters"
    status_type = "i32" if parameters is None else "i64"
    text = f"""
@parameters = private constant [{len(values)} x double] [{", ".join(values)}]
define i32 @{SCALAR_SYMBOL}({arguments}) {{
{seeding if role == "reset" and generator_index is not None else ""}
%status = call {status_type} inttoptr (i64 {address} to ptr)({call_arguments})
%is_error = icmp slt {status_type} %status, 0
%narrow = {"bitcast" if parameters is None else "trunc"} {status_type} %status to i32
%result = select i1 %is_error, i32 0, i32 %narrow
ret i32 %result
}}"""
    return ObjectCode(compile_module(text))
