"""Compile each root-level loop nest of a function, and leave a function that only invokes them."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import cast

from tensorlang.arith.facts import Facts
from tensorlang.arith.simplify import Simplifier
from tensorlang.codegen.abi import ObjectCode
from tensorlang.codegen.background import Background
from tensorlang.codegen.compiler import compile_object
from tensorlang.codegen.nest import write_nest
from tensorlang.ir import plain
from tensorlang.ir.expr import Buffer, Failure
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, For, Function, Invoke, Nest, Procedure, Stmt, block
from tensorlang.ir.traverse import rewrite
from tensorlang.ir.types import BOOL
from tensorlang.lowering.checks import raise_certain_failure
from tensorlang.lowering.outline import Outlined, outline, root_nests
from tensorlang.lowering.pipeline import PASSES, SCALAR_PASSES, with_setup
from tensorlang.lowering.statements import statements_in
from tensorlang.runtime.cache import keep, recall
from tensorlang.target import Target


class Nests:
    """The distinct loop nests of one build. Each has its machine code once `llvm` has finished."""

    def __init__(self, target: Target, llvm: Background) -> None:
        self.target, self.llvm = target, llvm
        self.code: dict[str, ObjectCode] = {}  # by symbol

    def invoked_by(self, function: Function) -> Function:
        """It has been through no pass, or through them all."""
        if isinstance(function, Procedure):
            return self._invoked_as_one(function)
        is_finished = bool(function.last_pass)
        if not is_finished:
            raise_certain_failure(function.checks)
            function = with_setup(function)

        def invoked(body: Stmt) -> Stmt:
            return block(
                each if isinstance(each, Allocate) else self._invoke(each, function, is_finished)
                for each in root_nests(body)
            )

        checks = function.checks
        if any(isinstance(each, For) for each in statements_in(checks)):
            checks = self._invoke(checks, function, True)
        return dataclasses.replace(
            function, checks=checks, setup=invoked(function.setup), body=invoked(function.body)
        )

    def _invoked_as_one(self, procedure: Procedure) -> Procedure:
        """It calls its scheduled nests itself. An input that is also an output is read only as the output."""
        apart = dataclasses.replace(procedure, in_place=frozenset())

        def invoked(node: IRNode) -> IRNode:
            return self._invoke(node.body, apart, False) if isinstance(node, Nest) else node

        body = rewrite(procedure.body, invoked, lambda node: isinstance(node, Stmt))
        return dataclasses.replace(procedure, body=self._invoke(body, apart, False, is_scheduled=False))

    def _invoke(self, nest: Stmt, function: Function, is_finished: bool, is_scheduled: bool = True) -> Invoke:
        self.llvm.start()
        outlined, site = outline(nest, function, is_finished)
        outlined = dataclasses.replace(outlined, is_scheduled=is_scheduled)
        text = plain.dump(outlined).text
        symbol = f"nest_{hashlib.sha256(text.encode()).hexdigest()[:24]}"
        if symbol not in self.code:
            found = cast(ObjectCode | None, recall(text, self.target))
            self.code[symbol] = found or self._write(symbol, outlined)
            if not found:
                self.llvm.add(lambda: self._compile(symbol, text, is_scheduled))
        failures = (
            Failure(message.error, tuple(map(site.spelled_out, message.text)), ())
            for message in self.code[symbol].messages
        )
        return Invoke(symbol, site.buffers, site.sizes, tuple(failures))

    def _compile(self, symbol: str, description: str, is_scheduled: bool) -> None:
        written = self.code[symbol]
        code = compile_object(written.llvm_ir, self.target, is_scheduled=is_scheduled)
        self.code[symbol] = dataclasses.replace(written, code=code)
        keep(description, self.target, self.code[symbol])

    def _write(self, symbol: str, nest: Outlined) -> ObjectCode:
        body = nest.body
        if not nest.is_finished:
            known = Simplifier(Facts.about([Buffer("extents", BOOL, nest.extents)]))
            for name in PASSES if nest.is_scheduled else SCALAR_PASSES:
                body = PASSES[name](body, known, self.target)
        return write_nest(symbol, (*nest.buffers, *nest.sizes), body, nest.aliased, self.target)
