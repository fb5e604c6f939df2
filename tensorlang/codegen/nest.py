"""A loop nest as an LLVM module with one function, in which no name of the user's appears."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorlang.codegen.abi import ObjectCode
from tensorlang.codegen.expressions import Name
from tensorlang.codegen.statements import REPORT, Frame, ModuleState
from tensorlang.codegen.writer import ModuleWriter, Value
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Buffer
from tensorlang.ir.stmt import Stmt
from tensorlang.target import CACHE_LINE, Target


def write_nest(
    symbol: str, parameters: Sequence[Name], body: Stmt, aliased: Sequence[Buffer], target: Target
) -> ObjectCode:
    """Its text, with no code yet. `body` has been through every pass, whose tables join the module."""
    shared = ModuleState(ModuleWriter(target, symbol), [body], aliased)
    given = {
        name: Value(f"%buffer{n}", "ptr") if isinstance(name, Buffer) else Value(f"%size{n}", "i64")
        for n, name in enumerate(parameters)
    }

    @functools.cache
    def look_up(name: Name) -> Value:
        if name in given:
            return given[name]
        assert isinstance(name, Buffer) and isinstance(name.source, Data), f"nothing binds {name.name}"
        return shared.module.data(name.source.array.tobytes(), CACHE_LINE)

    frame = Frame(shared, look_up)
    frame.statement(body)
    frame.define(symbol, "i32", [REPORT, *(shared.parameter(*each) for each in given.items())], "noinline")
    return ObjectCode(symbol, shared.module.text(), b"", tuple(shared.messages), shared.stack_bytes)
