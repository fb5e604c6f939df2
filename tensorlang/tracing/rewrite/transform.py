"""A function's syntax tree, with a call in place of all that a tracer cannot answer for itself.

    for i in range(n):          def body(item):
        total += f(x[i])            nonlocal i, total
                        becomes     i = item
                                    total += call(f)(table(x)[i])
                                for_loop(iterating(range)(n), body, live=("total",), dead=("i",))

Those functions are attributes of a constant, which stands for `control/syntax.py`.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from tensorlang.tracing.rewrite.jumps import RESULT, Jumps, placed
from tensorlang.tracing.rewrite.lists import private_lists
from tensorlang.tracing.rewrite.names import Liveness, assigned, blocks_of, own_nodes, parameters

RUNTIME = "<the runtime of tl.jit>"
PREFIX = "_tl_"
_FOLDS = ("sum", "min", "max", "any", "all")
_SEE_THEIR_FRAME = ("locals", "vars", "dir", "currentframe", "_getframe")


def can_rewrite(function: ast.FunctionDef | ast.Lambda) -> bool:
    for node in own_nodes(function.body if isinstance(function.body, list) else [function.body]):
        if isinstance(node, ast.Yield | ast.YieldFrom | ast.Await):
            return False
        if isinstance(node, ast.Call) and _sees_its_frame(node):
            return False
        jumps = (ast.Return, ast.Break, ast.Continue)
        if any(isinstance(each, jumps) for each in own_nodes(getattr(node, "finalbody", ()))):
            return False
    return True


def _sees_its_frame(call: ast.Call) -> bool:
    name = _called(call)
    return name in ("eval", "exec") or (name in _SEE_THEIR_FRAME and not call.args)


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "id", getattr(call.func, "attr", "")))


def _runtime(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Constant(RUNTIME), name, ast.Load()), list(arguments), [])


def _signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _deferred(value: ast.expr) -> ast.expr:
    return ast.Lambda(_signature(), value)


def definition(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    made = ast.parse("def f(): pass").body[0]
    assert isinstance(made, ast.FunctionDef)
    made.name, made.args, made.body = name, arguments, body
    del made.lineno
    return made


def _assigns(node: ast.AST) -> bool:
    return any(isinstance(each, ast.NamedExpr) for each in own_nodes([node]))


class Rewriter(ast.NodeTransformer):
    """Of one function."""

    def __init__(self, function: ast.FunctionDef | ast.Lambda) -> None:
        first = [*function.args.posonlyargs, *function.args.args][:1]
        self._first = first[0].arg if first else None
        if isinstance(function, ast.Lambda):
            function.body = self.visit(function.body)
            return
        declared = [x for x in own_nodes(function.body) if isinstance(x, ast.Global | ast.Nonlocal)]
        self._globals = {name for each in declared if isinstance(each, ast.Global) for name in each.names}
        jumps = Jumps(function)
        if jumps.holds_result:
            result = _runtime("returned", ast.Name(RESULT, ast.Load()))
            jumps.body.append(placed(ast.Return(result), function.body[-1]))
        self._stops, self._live = jumps.stops, Liveness(jumps.body, jumps.stops).after
        own = assigned(jumps.body) - parameters(function.args) - {name for x in declared for name in x.names}
        self._lists = private_lists(jumps.body, own)
        # An annotation makes a name the function's own, for its inner functions to assign.
        bare = (
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1) for name in sorted(own)
        )
        function.body = [*declared, *(placed(x, function.body[0]) for x in bare), *self._block(jumps.body)]

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        return [placed(each, statement) for statement in statements for each in self._statement(statement)]

    def _statement(self, statement: ast.stmt) -> list[ast.stmt]:
        match statement:
            case ast.If(test, then, otherwise):
                names = self._variables(statement, [*then, *otherwise])
                arms = [self._inner("then", then), self._inner("else", otherwise)]
                call = _runtime("branch", self._test(test), *map(_loaded, arms), *names)
                return [*arms, ast.Expr(call)]
            case ast.For(target, iterable, steps):
                steps = [
                    placed(ast.Assign([target], ast.Name(f"{PREFIX}item", ast.Load())), statement),
                    *steps,
                ]
                names, name = self._variables(statement, steps), ast.Constant(getattr(target, "id", "step"))
                body = self._inner("body", steps, f"{PREFIX}item")
                return [
                    body,
                    ast.Expr(_runtime("for_loop", self._iterable(iterable), _loaded(body), name, *names)),
                ]
            case ast.While(test, steps):
                names = self._variables(statement, [test, *steps])
                declared = self._declarations([test])
                asking = definition(f"{PREFIX}test", _signature(), [*declared, ast.Return(self._test(test))])
                body = self._inner("body", steps)
                return [
                    asking,
                    body,
                    ast.Expr(_runtime("while_loop", _loaded(asking), _loaded(body), *names)),
                ]
            case ast.Assert(test, message) if __debug__:
                error = ast.Call(ast.Name("AssertionError", ast.Load()), [message] if message else [], [])
                check = placed(ast.If(test, [ast.Pass()], [ast.Raise(error, None)]), statement)
                self._live[check] = frozenset()
                return self._statement(check)
            case ast.Raise(ast.expr() as error, cause):
                return [ast.Raise(_runtime("raised", self.visit(error)), cause and self.visit(cause))]
            case ast.AnnAssign(target, _, value):
                return [self.visit(ast.Assign([target], value)) if value else ast.Pass()]
            case ast.Global() | ast.Nonlocal():
                return [ast.Pass()]
        blocks = [(inner, self._block(inner)) for inner in blocks_of(statement)]
        for inner, _ in blocks:
            inner.clear()
        self.visit(statement)
        for inner, rewritten in blocks:
            inner += rewritten
        return [statement]

    def _variables(self, statement: ast.stmt, inside: Sequence[ast.AST]) -> list[ast.expr]:
        """Those that it assigns: the ones that are read later, and the others.

        Then the flag that ends a loop, and the lists that it may replace.
        """
        own, live = assigned(inside) - self._globals, self._live[statement]
        stop = [self._stops.get(statement)] if isinstance(statement, ast.For | ast.While) else []
        lists = tuple(self._lists.get(statement, {}).items())
        values: list[Any] = [tuple(sorted(own & live)), tuple(sorted(own - live)), *stop, lists]
        return list(map(ast.Constant, values))

    def _declarations(self, inside: Sequence[ast.AST]) -> list[ast.stmt]:
        own = sorted(assigned(inside) - self._globals)
        return [ast.Global(sorted(self._globals))] * bool(self._globals) + [ast.Nonlocal(own)] * bool(own)

    def _inner(self, role: str, statements: Sequence[ast.stmt], *taken: str) -> ast.FunctionDef:
        body = [*self._declarations(statements), *self._block(statements)]
        return definition(PREFIX + role, _signature(*taken), body or [ast.Pass()])

    def _iterable(self, node: ast.expr) -> ast.expr:
        """What is made here is iterated at once, so it need not be Python's own iterator."""
        if not isinstance(node, ast.Call) or _called(node) == "super":
            return self.visit(node)  # type: ignore[no-any-return]
        arguments = [
            self._iterable(each)
            if _called(node) in ("zip", "enumerate", "reversed", "product")
            else self.visit(each)
            for each in node.args
        ]
        function = _runtime("iterating", self.visit(node.func))
        return placed(ast.Call(function, arguments, list(map(self.visit, node.keywords))), node)

    def _test(self, node: ast.expr) -> ast.expr:
        """Only its truth matters."""
        if isinstance(node, ast.BoolOp) and not _assigns(node):
            return self._joined(node, list(map(self._test, node.values)))
        return placed(_runtime("truth", self.visit(node)), node)

    def _joined(self, node: ast.expr, values: list[ast.expr]) -> ast.expr:
        name = "either" if isinstance(getattr(node, "op", None), ast.Or) else "both"
        first, *rest = values
        return placed(_runtime(name, first, _deferred(self._joined(node, rest))), node) if rest else first

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return (
            self.generic_visit(node)
            if _assigns(node)
            else self._joined(node, list(map(self.visit, node.values)))
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        is_not = isinstance(node.op, ast.Not)
        return (
            placed(_runtime("negated", self._test(node.operand)), node)
            if is_not
            else self.generic_visit(node)
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if _assigns(node):
            return self.generic_visit(node)
        arms = (_deferred(self.visit(arm)) for arm in (node.body, node.orelse))
        return placed(_runtime("chosen", self._test(node.test), *arms), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            found = _runtime("contains", node.left, node.comparators[0])
            return placed(found if isinstance(node.ops[0], ast.In) else _runtime("negated", found), node)
        if len(node.ops) == 1 or _assigns(node):
            return node
        sides = [ast.Name(f"{PREFIX}{side}", ast.Load()) for side in "ab"]
        tests = (
            ast.Lambda(_signature(*(x.id for x in sides)), ast.Compare(sides[0], [op], [sides[1]]))
            for op in node.ops
        )
        links = (
            ast.Tuple([test, _deferred(x)], ast.Load())
            for test, x in zip(tests, node.comparators, strict=True)
        )
        return placed(_runtime("chained", node.left, *links), node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        key = node.slice
        if not isinstance(key, ast.Constant) or (type(key.value) is int and isinstance(node.ctx, ast.Store)):
            node.value = placed(_runtime("table", node.value), node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self._first:
            node.args = [placed(ast.Name(name, ast.Load()), node) for name in ("__class__", self._first)]
        terms = node.args[0] if len(node.args) == 1 and not node.keywords else None
        is_fold = getattr(node.func, "id", None) in _FOLDS and not _assigns(node)
        if is_fold and isinstance(terms, ast.GeneratorExp | ast.ListComp) and len(terms.generators) == 1:
            return self._folded(node, terms)
        self.generic_visit(node)
        node.func = placed(_runtime("call", node.func), node)
        return node

    def _folded(self, node: ast.Call, terms: ast.GeneratorExp | ast.ListComp) -> ast.AST:
        """`sum(f(x) for x in xs if p(x))` gets `xs`, `f` and `p` apart."""
        (source,) = terms.generators

        def of_item(value: ast.expr) -> ast.expr:
            item = ast.List([ast.Name(f"{PREFIX}item", ast.Load())], ast.Load())
            once = ast.ListComp(value, [ast.comprehension(source.target, item, [], 0)])
            return ast.Lambda(_signature(f"{PREFIX}item"), ast.Subscript(once, ast.Constant(0), ast.Load()))

        test = (
            of_item(self._joined(node, list(map(self._test, source.ifs))))
            if source.ifs
            else ast.Constant(None)
        )
        parts = self._iterable(source.iter), of_item(self.visit(terms.elt)), test
        return placed(
            _runtime("folded", node.func, *parts, ast.Constant(isinstance(terms, ast.ListComp))), node
        )

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        if can_rewrite(node):
            Rewriter(node)
        return node

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef


def _loaded(function: ast.FunctionDef) -> ast.expr:
    return ast.Name(function.name, ast.Load())
