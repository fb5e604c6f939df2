"""Compute with complex numbers as pairs of floats.

    acc[j] += A[k] * B[k, j]    becomes    acc.real[j] += ...;  acc.imag[j] += ...

Variables, the members of a reduction and a nest's own scratch become two each, so that vectors of real and of
imaginary parts stay apart in registers. Other arrays keep NumPy's layout. Their elements are only loaded,
stored and moved, and `real`, `imag` and `complex` take them apart and join them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from tensorlang.ir.expr import Buffer, Combiner, Expr, Load, Reduced, Reduction, Var
from tensorlang.ir.memory import named_buffers
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, Block, Exchange, Invoke, Let, Prefetch, Stmt, Store, block
from tensorlang.ir.traverse import walk
from tensorlang.mathlib.complex_numbers import Parts, expand_complex, joined, parts_of
from tensorlang.mathlib.lane import Lane
from tensorlang.target import Target

_PARTS = "real", "imag"


def split_complex(body: Stmt, target: Target) -> Stmt:
    nodes = list(walk(body))
    if not any(isinstance(node, Expr) and node.dtype.is_complex for node in nodes):
        return body
    whole = {
        buffer for node in nodes if isinstance(node, Invoke | Exchange) for buffer in named_buffers(node)
    }
    planes = {
        node.buffer: [
            Buffer(f"{node.buffer.name}.{part}", node.buffer.dtype.part, node.buffer.shape) for part in _PARTS
        ]
        for node in nodes
        if isinstance(node, Allocate) and node.buffer.dtype.is_complex and node.buffer not in whole
    }
    results: dict[IRNode, IRNode] = {}
    statements: dict[IRNode, list[Stmt]] = {}  # a Block takes these in, since they may declare what it uses

    def members(written: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(part for each in written for part in _floats(cast(Expr, results[each])))

    for node in nodes:
        match node:
            case Block(inner):
                results[node] = block(
                    part for each in inner for part in statements.get(each, [cast(Stmt, results[each])])
                )
            case Combiner() | Reduction():
                sequences = {
                    name: members(field)
                    for name, field in zip(node.__match_args__, node.fields, strict=True)
                    if isinstance(field, tuple)
                }
                results[node] = node.with_children(map(results.__getitem__, node.children)).replace(
                    **sequences
                )
            case Reduced(reduction, position):
                first, split = len(members(reduction.initial[:position])), cast(Reduction, results[reduction])
                results[node] = _whole([Reduced(split, first + n) for n in range(1 + node.dtype.is_complex)])
            case Var(name, dtype) if dtype.is_complex:
                results[node] = _whole(
                    [node.replace(name=f"{name}.{part}", dtype=dtype.part) for part in _PARTS]
                )
            case _:
                new = node.with_children(map(results.__getitem__, node.children))
                if isinstance(new, Load) and new.buffer in planes:
                    results[node] = _whole([new.replace(buffer=plane) for plane in planes[new.buffer]])
                elif isinstance(new, Stmt) and (parts := _for_each_part(new, planes)):
                    statements[node], results[node] = parts, block(parts)
                else:
                    results[node] = expand_complex(new, target)
    return cast(Stmt, results[body])


def _for_each_part(statement: Stmt, planes: dict[Buffer, list[Buffer]]) -> list[Stmt]:
    match statement:
        case Let(var, value) if value.dtype.is_complex:
            return [
                Let(cast(Var, name), part) for name, part in zip(_floats(var), _floats(value), strict=True)
            ]
        case Allocate(buffer) | Prefetch(buffer) if buffer in planes:
            return [statement.replace(buffer=plane) for plane in planes[buffer]]
        case Store(buffer, _, value) if buffer in planes:
            real, imag = _floats(value)
            later = Let(Var.fresh("imag", imag.dtype), imag)  # it may read the real part that is stored first
            stores = (
                statement.replace(buffer=b, value=v)
                for b, v in zip(planes[buffer], (real, later.var), strict=True)
            )
            return [later, *stores]
    return []


def _floats(value: Expr) -> list[Expr]:
    return [part.node for part in parts_of(value)] if value.dtype.is_complex else [value]


def _whole(floats: Sequence[Expr]) -> Expr:
    return joined(Parts(*map(Lane, floats))) if len(floats) == 2 else floats[0]
