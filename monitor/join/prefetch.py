"""The processor's prefetch hint for kernels. It halves the cost of a search in a large table."""

import os
from typing import Any

from monitor.compiled import INTERPRET


def _ignore(address: int) -> None:
    """Interpreted kernels have no use for the hint."""


def _declare(typing_context: Any, address: Any) -> Any:
    from llvmlite import ir  # type: ignore[import-untyped]
    from numba import void

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        number = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        for_reading = number(0)
        keep_close = number(3)
        is_data = number(1)
        target = builder.inttoptr(arguments[0], pointer)
        builder.call(hint, [target, for_reading, keep_close, is_data])
        return context.get_dummy_value()

    return void(address), generate


prefetch = _ignore  # any address is safe: the hint never faults
if os.environ.get(INTERPRET) != "1":
    from numba.extending import intrinsic

    prefetch = intrinsic(_declare)
