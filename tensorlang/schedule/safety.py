"""Make a formula safe to evaluate in any order, and say what its sizes must satisfy.

    where(i > 0, A[i - 1], 0)    becomes    where(i > 0, A[i - 1 if in range], 0)
    A[I[i]]                      becomes    A[checked(I[i])]

A read that only a `where` keeps in range gets a mask of its own, so that it may be shared, hoisted or
inlined. What depends on data is checked as the kernel runs, and the rest becomes a Precondition. Nothing is
proved here: the simplifier later drops each mask and check that it can.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.arith.overflow import LARGEST_INDEX, MODEST_SIZE, Magnitudes, wrapping
from tensorlang.ir import make
from tensorlang.ir.definition import Formula, buffers_read
from tensorlang.ir.expr import (
    COMPARISONS,
    TRUE,
    Binary,
    Buffer,
    Cast,
    Checked,
    Expr,
    Failure,
    Int,
    Load,
    Reduced,
    Reduction,
    Var,
)
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import postorder, walk
from tensorlang.ir.types import INDEX, INT64, MAX_SIZE
from tensorlang.schedule.guards import ALWAYS, Guards, also, as_condition, either, guards_within, keeping
from tensorlang.schedule.guards import scope_nodes as nodes_of

Domain = tuple[tuple[Var, Expr], ...]  # axes with their extents, outermost first


@dataclass(frozen=True)
class Precondition:
    """`ok` must hold at each point of the domain where the guards do. None of it depends on data."""

    ok: Expr
    failure: Failure
    domain: Domain = ()
    guards: Guards = ALWAYS


def in_range(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    sides = ((make.ge(index, 0), make.lt(index, size)) for index, size in zip(indices, shape, strict=True))
    return make.all_of(side for pair in sides for side in pair)


def reductions_in(expressions: Iterable[Expr]) -> list[Reduction]:
    """Inner ones first, then in source order."""
    return [node for node in walk(*expressions) if isinstance(node, Reduction)]


def owned_reduction(formula: Formula) -> Reduction | None:
    """The reduction that runs in the tensor's own loops. Each of the others is a stage of its own."""
    if formula.targets:
        return reductions_in([formula.value])[-1]
    reductions = reductions_in([formula.value])
    if formula.previous:
        for reduction in reductions:
            if formula.previous in buffers_read([Reduced(reduction)]):
                return reduction
    return reductions[0] if len(reductions) == 1 and reductions[0].variables >= set(formula.axes) else None


def insert_checks(buffer: Buffer, formula: Formula) -> tuple[Formula, list[Precondition]]:
    inserter = _CheckInserter(buffer, formula)
    return inserter.run(), inserter.preconditions


@dataclass(frozen=True)
class _Scope:
    """Expressions that are evaluated together, at each point of a domain."""

    roots: tuple[Expr, ...]
    domain: Domain
    guards: dict[IRNode, Guards]
    speculative: bool  # they may be evaluated where the domain has no point


class _CheckInserter:
    def __init__(self, buffer: Buffer, formula: Formula) -> None:
        self.buffer, self.formula = buffer, formula
        self.owned = owned_reduction(formula)
        targets = [target for _, target in formula.targets]
        self.reductions = reductions_in([*targets, formula.value])
        self.extents = dict(zip(formula.axes, buffer.shape, strict=True))
        for reduction in self.reductions:
            self.extents.update(zip(reduction.axes, reduction.extents, strict=True))
        self.magnitudes = Magnitudes(self.extents)
        self.data_axes: set[Var] = set()  # those whose range is not known before the kernel runs
        self.may_wrap: dict[IRNode, bool] = {}  # whether a comparison in it could
        for var in postorder(self.extents, lambda var: self.extents[var].variables & self.extents.keys()):
            if not self._is_static(self.extents[var]):
                self.data_axes.add(var)
        self.preconditions: list[Precondition] = []
        self.checked: dict[Reduction, Reduction] = {}
        self.uses: dict[Reduction, list[tuple[Domain, Guards]]] = {r: [] for r in self.reductions}

    def run(self) -> Formula:
        formula = self.formula
        scattered = {var for var, _ in formula.targets}
        domain = tuple((var, self.extents[var]) for var in formula.axes if var not in scattered)
        top = self._scope((formula.value,), domain, ALWAYS, speculative=False)
        scopes = {reduction: self._scopes_of(reduction) for reduction in reversed(self.reductions)}
        targets = formula.targets
        for reduction in self.reductions:
            *heads, step = scopes[reduction]
            start, *extents = heads
            checked = self._checked(step)
            count, members = len(reduction.values), len(reduction.initial)
            if reduction is self.owned and targets:
                targets = self._targets(checked[count + members :], step)
            results = checked[count : count + members]
            # A partial result could fail a check that no step of the whole fold does.
            reorderable = reduction.combiner.associative and not any(
                isinstance(n, Checked) for n in walk(*results)
            )
            self.checked[reduction] = reduction.replace(
                combiner=reduction.combiner.replace(results=results, associative=reorderable),
                values=checked[:count],
                initial=self._checked(start),
                extents=tuple(self._extent(reduction, n, scope) for n, scope in enumerate(extents)),
            )
        return dataclasses.replace(formula, value=self._checked(top)[0], targets=targets)

    def _scope(self, roots: tuple[Expr, ...], domain: Domain, outer: Guards, speculative: bool) -> _Scope:
        scope = _Scope(roots, domain, guards_within(roots, outer), speculative)
        for node, guards in scope.guards.items():
            if isinstance(node, Reduced):
                self.uses[node.reduction].append((domain, guards))
        return scope

    def _scopes_of(self, reduction: Reduction) -> list[_Scope]:
        """Those of its start, of each extent and of its step."""
        hoisted = reduction is not self.owned
        earlier = set(self.reductions[: self.reductions.index(reduction)])
        usable = (reduction.variables | set(self.formula.axes)) - set(reduction.axes)

        def can_be_used_inside(condition: Expr) -> bool:
            return (
                all(var.is_size or var in usable for var in condition.variables)
                and earlier.issuperset(reductions_in([condition]))
                and not (hoisted and self.formula.previous in buffers_read([condition]))
            )

        guards: Guards = ()
        for domain, use in self.uses[reduction]:
            if hoisted:  # its stage runs whether or not this use does
                use = also(use, (make.lt(v if v in usable else 0, extent) for v, extent in domain))
            guards = either(guards, keeping(use, lambda c: c is not TRUE and can_be_used_inside(c)))
        outer = tuple(pair for pair in self.uses[reduction][0][0] if pair[0] in usable)
        inner = tuple(zip(reduction.axes, reduction.extents, strict=True))
        targets = tuple(target for _, target in self.formula.targets if not hoisted)
        return [
            self._scope(reduction.initial, outer, guards, hoisted),
            *(self._scope((extent,), outer + inner[:n], guards, True) for n, (_, extent) in enumerate(inner)),
            self._scope(
                reduction.values + reduction.combiner.results + targets, outer + inner, guards, hoisted
            ),
        ]

    def _checked(self, scope: _Scope, checking: bool = True) -> tuple[Expr, ...]:
        done: dict[IRNode, IRNode] = {}
        late: list[tuple[Expr, Failure]] = []
        for node, guards in scope.guards.items():
            if isinstance(node, Reduced):
                done[node] = Reduced(self.checked[node.reduction], node.position)
                continue
            result = done[node] = (
                node.with_children(done[c] for c in node.children) if node.children else node
            )
            if isinstance(node, Load) and isinstance(result, Load):
                done[node] = self._read(node, result, scope, guards, late if checking else None)
            elif isinstance(node, Cast) or (isinstance(node, Binary) and node.op in COMPARISONS):
                done[node] = self._as_value(node, result)
        results = [result for root in scope.roots if isinstance(result := done[root], Expr)]
        for ok, failure in late:
            results[0] = Checked(results[0], ok, failure)
        return tuple(results)

    def _as_value(self, written: IRNode, node: IRNode) -> IRNode:
        operands = [child for child in written.children if isinstance(child, Expr) and child.dtype == INDEX]
        if not any(map(self.magnitudes.may_wrap, operands)):
            return node
        return make.fold(node.with_children(wrapping(c) for c in node.children if isinstance(c, Expr)))

    def _read(
        self,
        written: Load,
        load: Load,
        scope: _Scope,
        guards: Guards,
        late: list[tuple[Expr, Failure]] | None,
    ) -> Load:
        indices, masks = [], []
        for n, (given, size) in enumerate(zip(written.indices, load.buffer.shape, strict=True)):
            index = self._subscript(given, load.indices[n])
            if not (isinstance(index, Var) and self.extents.get(index) is size):
                failure = self._out_of_range("reads", load.buffer, n, given, index)
                masked = guards != ALWAYS or scope.speculative
                masks += [in_range([index], [size])] * masked
                if late is not None and load.buffer is not self.formula.previous:
                    ok = self._require(_within(index, size), failure, scope.domain, guards)
                    if ok is not TRUE and masked:
                        late.append((ok, failure))
                    elif ok is not TRUE:
                        index = Checked(index, ok, failure)
            indices.append(index)
        return Load(load.buffer, tuple(indices), make.all_of(masks))

    def _subscript(self, given: Expr, index: Expr) -> Expr:
        if self.magnitudes.may_wrap(given, MODEST_SIZE):
            return Cast(INDEX, wrapping(index))
        self.preconditions += overflow_preconditions(self.magnitudes, given, self.buffer)
        return index

    def _targets(self, checked: Sequence[Expr], scope: _Scope) -> tuple[tuple[Var, Expr], ...]:
        targets = []
        for (var, given), index in zip(self.formula.targets, checked, strict=True):
            index = self._subscript(given, index)
            failure = self._out_of_range("writes", self.buffer, self.formula.axes.index(var), given, index)
            ok = self._require(_within(index, self.extents[var]), failure, scope.domain, ALWAYS)
            targets.append((var, make.fold(Checked(index, ok, failure))))
        return tuple((var, target) for var, target in targets if isinstance(target, Expr))

    def _extent(self, reduction: Reduction, position: int, scope: _Scope) -> Expr:
        (given,), (extent,) = scope.roots, self._checked(scope)
        extent = self._subscript(given, extent)
        axis, name = reduction.axes[position], label(self.buffer.name)
        if not self._is_static(extent) and isinstance(given, Cast):
            stored = make.cast(given.value.dtype, extent)  # a large uint64 is negative as an index
            fits = make.le(stored, MAX_SIZE) if stored.dtype.bits == 64 else TRUE
            # One that is too long runs no steps, since its loop runs even where a `where` drops the result.
            count = make.select(fits, Cast(INT64, extent), make.const(0, INT64))
            extent = Cast(INDEX, make.minimum(make.maximum(count, 0), MAX_SIZE))
            if fits is not TRUE:
                problem = f"the extent of {axis} in {name} is {_brief(given)}, which is over 2**40."
                failure = Failure("BoundsError", (problem,), ())
                ok = self._require(fits, failure, scope.domain, scope.guards[given])
                extent = extent if ok is TRUE else Checked(extent, ok, failure)
        sizes_only = self._is_static(extent) and all(var.is_size for var in extent.variables)
        if sizes_only:
            text = f"the extent of {axis} in {name} is {_brief(given)} = ", ", which is negative."
            self.preconditions.append(
                Precondition(make.ge(extent, 0), Failure("ArgumentError", text, (extent,)))
            )
        if reduction.needs_an_element and not (self.formula.targets and reduction is self.owned):
            problem = f"{reduction.combiner.name} over {axis} in {name} has no value: its extent is "
            failure = Failure("ArgumentError", (f"{problem}{_brief(given)} = ", "."), (extent,))
            guards = scope.guards[given]
            ok = self._require(make.ge(extent, 1), failure, scope.domain, guards)
            extent = extent if ok is TRUE else Checked(extent, ok, failure)
        return extent

    def _require(self, ok: Expr, failure: Failure, domain: Domain, guards: Guards) -> Expr:
        """Note a precondition on sizes, or else return what the kernel has to check as it runs."""
        known = tuple(pair for pair in domain if pair[0] not in self.data_axes)
        conditions = [condition for way in guards for condition in way]
        if all(map(self._is_static, [ok, *conditions, *failure.values])):
            self.preconditions.append(Precondition(ok, failure, known, guards))
            return TRUE
        roots = (as_condition(guards),)
        anywhere = _Scope(roots, domain, dict.fromkeys(nodes_of(roots), ALWAYS), speculative=True)
        return make.any_of([ok, make.negate(self._checked(anywhere, checking=False)[0])])

    def _is_static(self, expr: Expr) -> bool:
        known = all(
            var.is_size or (var in self.extents and var not in self.data_axes) for var in expr.variables
        )
        if not known or not is_index_arithmetic(expr):
            return False
        for node in walk(expr, enter=lambda node: node not in self.may_wrap):
            sides = (node.a, node.b) if isinstance(node, Binary) and node.op in COMPARISONS else ()
            self.may_wrap[node] = any(map(self.may_wrap.__getitem__, node.children)) or any(
                self.magnitudes.may_wrap(side, MODEST_SIZE) for side in sides if side.dtype == INDEX
            )
        return not self.may_wrap[expr]

    def _out_of_range(self, verb: str, buffer: Buffer, axis: int, given: Expr, index: Expr) -> Failure:
        problem = f"{label(self.buffer.name)} {verb} {label(buffer.name)} out of range: index "
        place = f" ({_brief(given)}) on axis {axis}" if not isinstance(given, Int) else f" on axis {axis}"
        advice = ". Check the shapes, or keep the index in range with tl.clip, tl.where or tl.pad."
        return Failure(
            "BoundsError", (problem, f"{place}, whose size is ", advice), (index, buffer.shape[axis])
        )


def _within(index: Expr, size: Expr) -> Expr:
    # With the size first, an index that is clipped to it needs no other check.
    return make.all_of([make.ge(size, 1), make.ge(index, 0), make.lt(index, size)])


def _brief(expr: Expr) -> str:
    shown = expr.value if isinstance(expr, Cast) else expr
    text = repr(shown) if shown.height < 8 else ""
    text = text[1:-1] if isinstance(shown, Binary) and text.startswith("(") else text
    return text if 0 < len(text) <= 60 else "a computed value"


def overflow_preconditions(magnitudes: Magnitudes, index: Expr, buffer: Buffer) -> list[Precondition]:
    if not magnitudes.may_wrap(index):
        return []
    text = f"the sizes are too large: {_brief(index)} in {label(buffer.name)} would not fit 64 bits."
    return [Precondition(make.lt(magnitudes(index), LARGEST_INDEX), Failure("ArgumentError", (text,), ()))]


def shape_preconditions(buffer: Buffer) -> list[Precondition]:
    preconditions = []
    for axis, size in enumerate(buffer.shape):
        if not isinstance(size, Int | Var):
            preconditions += overflow_preconditions(Magnitudes({}), size, buffer)
            text = f"axis {axis} of {label(buffer.name)} has size {_brief(size)} = ", ", which is negative."
            preconditions.append(Precondition(make.ge(size, 0), Failure("ArgumentError", text, (size,))))
    return preconditions
