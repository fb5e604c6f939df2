"""Which buffers statements touch, and the same statements on other buffers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tensorlang.ir.expr import Binary, Buffer, Load
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Apply, Exchange, Fill, Invoke, Stmt, Store
from tensorlang.ir.traverse import AnyNode, rewrite, walk


def touches_memory(node: IRNode) -> bool:
    return node.reads_memory or isinstance(node, Stmt)


def named_buffers(node: IRNode) -> Iterator[Buffer]:
    """Those in its own fields."""
    for field in node.fields:
        if isinstance(field, Buffer):
            yield field
        elif type(field) is tuple and field and isinstance(field[0], Buffer):
            yield from field


def written_by(statement: IRNode) -> tuple[Buffer, ...]:
    """What it may write, the statements inside it aside."""
    match statement:
        case Store(buffer) | Fill(buffer=buffer) | Apply(result=buffer):
            return (buffer,)
        case Exchange() | Invoke():
            return tuple(named_buffers(statement))
    return ()


def reads(root: IRNode, buffer: Buffer) -> bool:
    return any(isinstance(x, Load) and x.buffer is buffer for x in walk(root, enter=touches_memory))


def on_buffers(root: AnyNode, replacements: Mapping[Buffer, Buffer]) -> AnyNode:
    return rewrite(root, lambda node: with_buffers(node, replacements))


def with_buffers(node: IRNode, replacements: Mapping[Buffer, Buffer]) -> IRNode:
    """In its own fields alone."""

    def moved(field: object) -> object:
        if isinstance(field, Buffer):
            return replacements.get(field, field)
        return tuple(map(moved, field)) if type(field) is tuple else field

    is_moved = not isinstance(node, Binary) and any(each in replacements for each in named_buffers(node))
    return type(node)(*map(moved, node.fields)) if is_moved else node
