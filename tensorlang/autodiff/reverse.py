"""Visit the tensors from the outputs back. Each gathers its adjoint, and passes it on to what it reads."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from tensorlang.arith.dependence import Domain
from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.autodiff.activity import mark_active
from tensorlang.autodiff.chain import Chain, Flow
from tensorlang.autodiff.funcs import box_of, hull, is_safe_throughout
from tensorlang.autodiff.gathers import Gatherer
from tensorlang.autodiff.pieces import narrowed
from tensorlang.autodiff.shifts import follow, is_peak, shift_of
from tensorlang.autodiff.stages import Stager, own_reduction
from tensorlang.autodiff.terms import (
    Contribution,
    Term,
    Zeros,
    added,
    adjoint_type,
    boxed,
    converted,
    guarded,
    holds,
    new_tensors,
    reads_a_step,
    redirected,
    with_own_axes,
)
from tensorlang.ir import make
from tensorlang.ir.definition import Formula, buffers_read, tensors_behind
from tensorlang.ir.expr import Buffer, Call, Expr, Int, Load, Reduced, Select, Var
from tensorlang.ir.linear import normal_form
from tensorlang.ir.ranking import RANKINGS
from tensorlang.ir.traverse import postorder, substitute, walk
from tensorlang.ir.types import FLOAT32, INDEX
from tensorlang.schedule.body import reductions_in


class Adjoint(NamedTuple):
    tensor: Buffer | None  # None is all ones in a cotangent, and all zeros in a gradient
    zeros: Zeros = Zeros.NONE


def pull_back(cotangents: Sequence[tuple[Buffer, Adjoint]], wrt: Sequence[Buffer]) -> list[Adjoint]:
    """The gradients of the sum of each output times its cotangent, in the types that `adjoint_type` gives."""
    order = tensors_behind(output for output, _ in cotangents)
    sweep = _ReverseSweep(wrt)
    outputs = {output for output, _ in cotangents}
    for n, tensor in enumerate(order):
        if is_peak(tensor) and follow(order[n + 1 :], shifts := {tensor: shift_of(tensor)}):
            sweep.idle |= {tensor} if outputs.isdisjoint(shifts) else set()
    mark_active(order, sweep.active)
    for output, (cotangent, zeros) in cotangents:
        place, dtype = place_of(output), adjoint_type(output.dtype)
        axes = tuple(dict(place))
        value = converted(Load(cotangent, axes), dtype) if cotangent else make.const(1, dtype)
        sweep.send([Contribution(output, axes, place, Term(value, (), zeros))])
    sweep.visit(order)
    return [sweep.gradients.get(each, Adjoint(None)) for each in wrt]


def place_of(buffer: Buffer) -> Domain:
    """A new variable for each axis, with its size."""
    formula = buffer.source
    names = [x.name for x in formula.axes] if isinstance(formula, Formula) else None
    names = names or [f"i{n}" for n in range(len(buffer.shape))]
    return tuple(zip(map(Var.fresh, names), buffer.shape, strict=True))


class _ReverseSweep:
    def __init__(self, wrt: Sequence[Buffer]) -> None:
        self.wanted, self.active = set(wrt), set(wrt)
        self.idle: set[Buffer] = set()  # those whose adjoints are known to be 0
        self.pending: dict[Buffer, list[Contribution]] = defaultdict(list)
        self.gradients: dict[Buffer, Adjoint] = {}
        self.gatherer = Gatherer()

    def send(self, parts: Iterable[Contribution]) -> None:
        for part in parts:
            if part.buffer in self.active and part.buffer not in self.idle:
                self.pending[part.buffer].append(part)

    def visit(self, tensors: Sequence[Buffer]) -> None:
        """They are in the order in which they are computed."""
        families: dict[object, list[Buffer]] = defaultdict(list)
        for tensor in tensors:
            formula = tensor.source
            families[
                formula.states[0][0] if isinstance(formula, Formula) and formula.states else tensor
            ].append(tensor)
        for family in reversed(families.values()):
            if self.pending.keys().isdisjoint(family):
                continue
            tensor, formula = family[0], family[0].source
            if not isinstance(formula, Formula):
                self._adjoint(tensor)
            elif formula.states:
                self._recurrence(family, formula)
            elif formula.is_func:
                self._func(tensor, formula)
            else:
                self._compute(tensor, formula)

    def _adjoint(self, tensor: Buffer, axes: Sequence[Var] = ()) -> Term:
        """Its element at those variables."""
        name, place, first_serial = f"d_{tensor.name}", place_of(tensor), Var.fresh("now").serial
        term = self.gatherer.adjoint(name, place, adjoint_type(tensor.dtype), self.pending.pop(tensor))
        if tensor in self.wanted:
            match term.value:
                case Load(whole, indices) if whole.serial > first_serial and indices == tuple(dict(place)):
                    pass
                case value:
                    (whole,) = new_tensors(name, place, [value])
            self.gradients[tensor] = Adjoint(whole, term.zeros)
        return term._replace(value=substitute(term.value, dict(zip(dict(place), axes, strict=False))))

    def _through(
        self,
        name: str,
        flows: Sequence[Flow],
        domain: Domain,
        stored: Sequence[Expr] = (),
        targets: Sequence[tuple[Var, Expr]] = (),
        finish: Callable[[list[Contribution]], list[Contribution]] = list,
    ) -> None:
        """`stored` has a read of the value of each of the expressions."""
        roots, stager = [root for root, _ in flows], Stager(name, self.active)
        own = Reduced(reductions_in(roots)[-1]) if targets else own_reduction(roots[0])
        staged = stager.apart(roots, domain, (flows[0][1].guard,), own)
        staged = staged if targets else with_own_axes(Call("tuple", staged)).args
        known: dict[Expr, Expr] = {}
        for root, value, read in zip(roots, staged, stored, strict=False):
            known |= _as_read(root, value, read, domain, targets)
        chain = Chain(name, self.active, known, targets)
        self.send(
            finish(list(chain.pull([(x, term) for x, (_, term) in zip(staged, flows, strict=True)], domain)))
        )
        self.visit(stager.tensors)

    def _compute(self, tensor: Buffer, formula: Formula) -> None:
        domain = tuple(zip(formula.axes, tensor.shape, strict=True))
        term, read = self._adjoint(tensor, formula.axes), Load(tensor, formula.axes)
        if not formula.targets:
            return self._through(tensor.name, [(formula.value, term)], domain, [read])
        reduction = reductions_in([formula.value])[-1]
        if reduction.combiner.name not in RANKINGS:
            return self._through(tensor.name, [(formula.value, term)], domain, [read], formula.targets)
        # Each place of a ranking holds a value and then its position.
        member = formula.axes[-1]
        position = make.cast(INDEX, substitute(read, {member: Int(1)}))
        value = substitute(reduction.values[0], {reduction.axes[0]: position})
        adjoint = converted(substitute(term.value, {member: Int(0)}), adjoint_type(value.dtype))
        return self._through(tensor.name, [(value, term._replace(value=adjoint))], domain[:-1])

    def _func(self, func: Buffer, formula: Formula) -> None:
        boxes = {part: box_of(part) for part in self.pending.pop(func)}
        for part in (part for part, box in boxes.items() if box is None):
            value = substitute(
                with_own_axes(formula.value), dict(zip(formula.axes, part.indices, strict=True))
            )
            self._through(func.name, [(value, part.term)], part.domain)
        if not (bounded := {part: box for part, box in boxes.items() if box is not None}):
            return
        spans = hull(list(bounded.values()))
        place = tuple(
            (Var.fresh(axis.name), size) for axis, (_, size) in zip(formula.axes, spans, strict=True)
        )
        parts = [
            dataclasses.replace(
                part,
                indices=tuple(make.sub(x, first) for x, (first, _) in zip(part.indices, spans, strict=True)),
            )
            for part in bounded
        ]
        term = self.gatherer.adjoint(f"d_{func.name}", place, adjoint_type(func.dtype), parts)
        coordinates = tuple(
            normal_form(make.add(var, first)) for (var, _), (first, _) in zip(place, spans, strict=True)
        )
        value = substitute(with_own_axes(formula.value), dict(zip(formula.axes, coordinates, strict=True)))
        if not formula.starts_inlined and not is_safe_throughout(value, place):
            one = make.const(1, FLOAT32)
            reads = (dataclasses.replace(part, term=part.term._replace(value=one)) for part in parts)
            count = self.gatherer.adjoint(f"{func.name}_reads", place, FLOAT32, reads).value
            term = term._replace(guard=(make.ne(count, 0),))
        self._through(func.name, [(value, term)], place, [Load(func, coordinates)])

    def _recurrence(self, family: Sequence[Buffer], formula: Formula) -> None:
        """Its adjoint is a recurrence that sweeps the other way."""
        name, shape, states = family[0].name, family[0].shape, dict(formula.states)
        domain = tuple(zip(formula.axes, shape, strict=True))
        tensors = _members(family, formula)
        for tensor in (each for each in tensors.values() if each in self.pending):
            self.pending[tensor] = list(map(_apart, self.pending[tensor]))
        outside = {state: self._adjoint(x, formula.axes) for state, x in tensors.items() if x in self.pending}

        def read_by(state: Buffer) -> list[Buffer]:
            return [each for each in buffers_read([states[state]]) if each in states]

        live = set(postorder(outside, read_by, self.active.__contains__))
        adjoints = {x: Buffer(f"d_{x.name}", adjoint_type(x.dtype), shape) for x in states if x in live}
        if not adjoints:
            return
        zeros = max(outside[x].zeros if x in outside else Zeros.UNREAD for x in adjoints)
        choices = (node for node in walk(*states.values()) if isinstance(node, Select))
        if zeros and any(node.condition.reads_memory for node in choices):
            zeros = Zeros.UNTAKEN

        def solved(parts: list[Contribution]) -> list[Contribution]:
            place = place_of(family[0])
            axes, values = tuple(dict(place)), []
            for state, adjoint in adjoints.items():
                own = [part for part in parts if part.buffer is state]
                terms = (
                    [substitute(outside[state].value, dict(zip(formula.axes, axes, strict=True)))]
                    if state in outside
                    else []
                )
                terms += [self.gatherer.formula(adjoint.name, place, adjoint.dtype, own, False).value] * bool(
                    own
                )
                values.append(redirected(added(terms, adjoint.dtype), tensors))
            backward = tuple((axes[formula.axes.index(axis)], -step) for axis, step in formula.sweep)
            finished = tensors | _recurrence_of(list(adjoints.values()), values, axes, backward)
            others = (part for part in parts if part.buffer not in states)
            return [_finished(_against(formula, part), finished) for part in others]

        values = map(states.__getitem__, adjoints)
        terms = (Term(Load(adjoint, formula.axes), (), zeros) for adjoint in adjoints.values())
        stored = [Load(state, formula.axes) for state in adjoints]
        self._through(name, list(zip(values, terms, strict=True)), domain, stored, finish=solved)


def _as_read(
    written: Expr, staged: Expr, read: Expr, domain: Domain, targets: Sequence[tuple[Var, Expr]]
) -> dict[Expr, Expr]:
    """What a gradient may take from a tensor, and need not compute."""
    reduced = own_reduction(written)
    if isinstance(written, Load) or not written.reads_memory:
        return {}
    if reduced and reductions_in([reduced])[1:]:  # a maximum and its terms must share one rounding of those
        return {}
    used = written.variables.union(dict(targets))
    first = {var: make.ZERO for var, n in domain if var not in used and isinstance(n, Int) and n.value}
    read = substitute(read, first)
    axes = read.variables.intersection(dict(domain)).difference(dict(targets))
    return {
        each: read for each in (staged, reduced and own_reduction(staged)) if each and axes <= each.variables
    }


def _apart(part: Contribution) -> Contribution:
    """What comes to a few elements of a recurrence is a tensor, so its adjoint reads no step out of turn."""
    value, guard, zeros = part.term
    if set(part.indices) <= dict(part.domain).keys():
        return part

    def stored(role: str, expr: Expr) -> Expr:
        box = boxed(part.domain, expr.variables)
        if not expr.reads_memory or not box or box[1] or reads_a_step(expr):
            return expr
        return Load(new_tensors(f"{part.buffer.name}_{role}", box[0], [expr])[0], tuple(dict(box[0])))

    on_data = [stored("is_read", holds(guard))] if any(each.reads_memory for each in guard) else []
    own = (*(each for each in guard if not each.reads_memory), *on_data)
    return dataclasses.replace(part, term=Term(stored("d_read", guarded(guard, value)), own, zeros))


def _against(formula: Formula, part: Contribution) -> Contribution:
    """A sum over the steps takes them in the adjoint's order. A guard may leave it only a few."""
    part, bounds = narrowed(part, tuple(filter(is_index_arithmetic, part.term.guard)))
    part = dataclasses.replace(part, term=part.term._replace(guard=(*bounds, *part.term.guard)))
    for time, step in formula.sweep[:1]:
        is_summed = all(time not in each.variables for each in (*part.indices, *dict(part.domain).values()))
        if is_summed and step > 0 and time is not formula.axes[-1] and time in dict(part.domain):
            part = part.substituted({time: make.sub(make.sub(dict(part.domain)[time], 1), time)})
    return part


def _members(family: Sequence[Buffer], formula: Formula) -> dict[Buffer, Buffer]:
    """The tensor of each `previous` of a recurrence, whether or not anything else reads it."""
    given = {cast(Formula, tensor.source).previous: tensor for tensor in family}
    return {
        state: given.get(state)
        or Buffer(
            state.name, state.dtype, state.shape, dataclasses.replace(formula, value=value, previous=state)
        )
        for state, value in formula.states
    }


def _recurrence_of(
    states: Sequence[Buffer],
    values: Sequence[Expr],
    axes: tuple[Var, ...],
    sweep: tuple[tuple[Var, int], ...],
) -> dict[Buffer, Buffer]:
    coupled = tuple(zip(states, with_own_axes(Call("tuple", tuple(values))).args, strict=True))
    reads_itself = not set(states).isdisjoint(buffers_read(values))
    group = Var.fresh("tuple") if states[1:] else None
    return {
        state: dataclasses.replace(
            state,
            source=Formula(axes, value, state, sweep, group=group, coupled=coupled * bool(group))
            if reads_itself
            else Formula(axes, value, group=group),
        )
        for state, value in coupled
    }


def _finished(part: Contribution, tensors: Mapping[Buffer, Buffer]) -> Contribution:
    value, guard, zeros = part.term
    return Contribution(
        part.buffer,
        tuple(redirected(index, tensors) for index in part.indices),
        tuple((var, redirected(extent, tensors)) for var, extent in part.domain),
        Term(redirected(value, tensors), tuple(redirected(each, tensors) for each in guard), zeros),
    )
