"""Store scratch in the narrower type that all its readers convert it to, as those of a weak table do.

allocate W: float64; W[i] = v; float32(W[j])    becomes    allocate W: float32; W[i] = float32(v); W[j]
"""

from __future__ import annotations

import dataclasses

from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Cast, Load
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, Prefetch, Stmt, Store
from tensorlang.ir.traverse import rewrite, walk
from tensorlang.ir.types import INDEX, DType


def narrow_storage(body: Stmt) -> Stmt:
    while narrowed := _narrower_buffers(body):  # once a copy is narrowed, its source may be too
        body = _with_buffers(body, narrowed)
    return body


def _narrower_buffers(body: Stmt) -> dict[Buffer, Buffer]:
    statements = walk(body, enter=lambda node: isinstance(node, Stmt))
    read_as: dict[Buffer, set[DType]] = {
        each.buffer: set()
        for each in statements
        if isinstance(each, Allocate) and each.buffer.dtype.bits > 8 and each.buffer.dtype != INDEX
    }
    for node in walk(body) if read_as else ():
        for read in node.children:
            if isinstance(read, Load) and read.buffer in read_as:
                read_as[read.buffer].add(node.dtype if isinstance(node, Cast) else read.dtype)
    only = {buffer: dtypes.pop() for buffer, dtypes in read_as.items() if len(dtypes) == 1}
    return {
        buffer: dataclasses.replace(buffer, dtype=dtype)
        for buffer, dtype in only.items()
        if is_storage_for(dtype, buffer.dtype)
    }


def is_storage_for(narrow: DType, wide: DType) -> bool:
    is_alike = (narrow.is_float and wide.bits == 64) or (narrow.is_integer and wide.is_integer)
    return is_alike and narrow.bits < wide.bits


def _with_buffers(body: Stmt, narrowed: dict[Buffer, Buffer]) -> Stmt:
    def retype(node: IRNode) -> IRNode:
        if isinstance(node, Store) and (buffer := narrowed.get(node.buffer)):
            return node.replace(buffer=buffer, value=make.cast(buffer.dtype, node.value))
        if isinstance(node, Allocate | Load | Prefetch) and node.buffer in narrowed:
            return node.replace(buffer=narrowed[node.buffer])
        return node.value if isinstance(node, Cast) and node.value.dtype == node.dtype else node

    return rewrite(body, retype)
