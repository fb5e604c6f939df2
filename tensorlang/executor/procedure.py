"""A graph with loops, branches or writes, as one procedure that updates its arrays in place.

A node's value stays an expression until something needs it stored: several readers, a loop, or a write to
the memory that it reads. So `a[i] += x` is one store, and `u[1:-1] = f(v)` is one Fill.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from tensorlang.arith.facts import Facts
from tensorlang.arith.indexing import as_condition, as_index, is_bounded
from tensorlang.arith.simplify import Simplifier
from tensorlang.errors import DefinitionError
from tensorlang.executor.counting import increment_of, most_steps
from tensorlang.executor.elements import Elements, is_simple, repeated_reads, zero_like
from tensorlang.graph.control import is_scatter, updates_behind
from tensorlang.graph.node import Dataflow, Node, describe
from tensorlang.ir import make
from tensorlang.ir.definition import Formula, tensors_behind
from tensorlang.ir.expr import (
    FALSE,
    TRUE,
    AddressOf,
    Binary,
    Buffer,
    Call,
    Cast,
    Expr,
    Failure,
    Int,
    Load,
    Op,
    Select,
    Var,
)
from tensorlang.ir.linear import age
from tensorlang.ir.memory import on_buffers, reads
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.stmt import (
    FOREVER,
    Allocate,
    Apply,
    Assert,
    Block,
    Exchange,
    Fill,
    For,
    If,
    Let,
    LoopKind,
    Procedure,
    Repeat,
    Stmt,
    Store,
    block,
)
from tensorlang.ir.traverse import postorder, rewrite, substitute, walk
from tensorlang.ir.types import BOOL, INT64, MAX_SIZE, DType
from tensorlang.lowering.statements import statements_in
from tensorlang.ops.operator import OPERATORS, Kind
from tensorlang.ops.positions import as_int64, out_of_range
from tensorlang.schedule.safety import in_range

_TALLEST = 96  # of an expression that is not stored
_LARGEST_BOUND = 1 << 56  # of a range
_PLAIN_VIEWS = ("slice", "window", "reshape", "transpose", "broadcast_to", "stretch", "arange")
_PLAIN = (*_PLAIN_VIEWS, "stays_exact")


def graph_procedure(graph: Dataflow, output_names: Sequence[str]) -> Procedure:
    inputs = [node.type.placeholder(node.name).buffer for node in graph.inputs]
    outputs = [
        Buffer(name, x.type.element, x.type.sizes)
        for x, name in zip(graph.outputs, output_names, strict=True)
    ]
    updated = {x.attributes["argument"]: n for n, x in enumerate(graph.outputs) if x.op == "commit"}
    # A part of a graph has other inputs than the whole.
    updated = {
        i: n
        for i, n in updated.items()
        if [x.type for x in graph.inputs[i : i + 1]] == [graph.outputs[n].type]
    }
    root = _Scope(Simplifier(Facts.about(inputs)), _Shared())
    values = [Elements.stored(each, each.shape) for each in inputs]
    for source, n in updated.items():
        first, second = (AddressOf(Load(x, zero_like(x))) for x in (inputs[source], outputs[n]))
        root.statements.append(If(make.ne(first, second), root.storing(outputs[n], values[source])))
        values[source] = Elements.stored(outputs[n], outputs[n].shape)
        root.owned.add(outputs[n])
    root.run(graph, values, {graph.inputs[source]: graph.outputs[n] for source, n in updated.items()})
    body = root.deliver(graph.outputs, outputs)
    shapes = [size for each in walk(body) if isinstance(each, Allocate) for size in each.buffer.shape]
    shapes += [size for each in (*inputs, *outputs) for size in each.shape]
    sizes = {var for part in (body, *shapes) for var in part.variables if var.is_size}
    sizes -= root.shared.dims.keys()
    in_place = frozenset(updated.items())
    return Procedure("", (*inputs,), (*outputs,), (), (*sorted(sizes, key=age),), body, in_place=in_place)


class _Control(NamedTuple):
    """The parts of a loop or a branch."""

    body: Dataflow
    pairs: dict[Node, Node]  # each part of its state, at the start of the body and at its end
    starts: Sequence[Expr]  # of those that are scalars
    state: Sequence[Buffer]
    others: Sequence[Elements]  # what it only reads


class _Shared:
    def __init__(self) -> None:
        self.dims: dict[Var, Expr] = {}  # the value of each Dim that a node binds
        self.scratch: set[Buffer] = set()
        self.exchanged: set[Buffer] = set()
        self.implied: dict[Expr, Expr] = {}  # what holds wherever some truths do


class _Scope:
    """The statements of one body."""

    def __init__(self, known: Simplifier, shared: _Shared) -> None:
        self.known, self.shared = known, shared
        self.statements: list[Stmt] = []
        self.owned: set[Buffer] = set()  # what it may write
        self.values: dict[Node, Elements] = {}  # of the nodes that are still to be read
        self._uses: Counter[Node] = Counter()
        self._results: dict[Node, list[Elements]] = {}
        self._destined: set[Node] = set()  # those that end up where their first operand lies

    def run(self, graph: Dataflow, inputs: Sequence[Elements], returned: dict[Node, Node]) -> None:
        """`returned` has the output that takes the place of some of the inputs."""
        self._uses.update(x for node in graph.nodes if node.op != "result" for x in node.inputs)
        self._uses.update(graph.outputs)
        for start, end in returned.items():
            if (chain := updates_behind(end))[-1] is start:
                self._destined.update(chain)
        self.values = {node: x for node, x in zip(graph.inputs, inputs, strict=True) if self._uses[node]}
        wanted = {(x.inputs[0], x.attributes["position"]): x for x in graph.nodes if x.op == "result"}
        for node in graph.nodes:
            if node.op in ("loop", "branch"):
                count = node.attributes["carried"]
                self._control(node, [wanted.get((node, n)) for n in range(count)])
            elif node.op not in ("input", "result"):
                self._define(node, self._value_of(node))

    def _define(self, node: Node, value: Elements) -> None:
        is_shared = self._uses[node] > 1 and not (value.is_free or value.is_cheaper_to_repeat)
        if self._uses[node]:
            is_kept = is_shared or value.element.height > _TALLEST
            self.values[node] = self._kept(value, node.name) if is_kept else value

    def _take(self, node: Node) -> Elements:
        self._uses[node] -= 1
        return self.values[node] if self._uses[node] else self.values.pop(node)

    def _take_scalar(self, node: Node) -> Expr:
        return self._kept(self._take(node), node.name).element

    def _value_of(self, node: Node) -> Elements:
        attributes = node.attributes
        match node.op:
            case "constant" if not node.type.sizes and not node.type.element.is_quantized:
                return Elements.scalar(make.const(node.array.item(), node.type.element))
            case "constant":
                return Elements.stored(node.as_constant(node.name).buffer, node.type.sizes)
            case "commit":
                return self._take(node.inputs[0])
            case "write":
                return self._write(node)
            case "check":
                ok = self._take_scalar(node.inputs[0])
                self._require(ok, Failure(attributes["error"], (attributes["message"],), ()))
                return Elements.scalar(ok)
            case "size":
                return Elements.scalar(
                    self._size(Var.size(attributes["name"]), self._take_scalar(node.inputs[0]))
                )
            case "position":
                return Elements.scalar(make.cast(INT64, self._position(node)))
            case "slice_bound":
                return Elements.scalar(make.cast(INT64, self._slice_bound(node)))
            case "stays_exact" if fits := self._quick_test_of_exactness(node):
                for each in node.inputs:
                    self._take(each)
                return Elements.scalar(fits)
        if node.op not in OPERATORS:
            raise DefinitionError(f"{label(node.name)} cannot be in a graph with loops, branches or writes.")
        return self._operator(node)

    # Scalars

    def _index(self, value: Expr) -> Expr:
        return self.known(as_index(as_int64(value), self.known.facts))

    def _sized(self, expr: IRNode) -> Expr:
        return cast(Expr, substitute(expr, self.shared.dims))

    def _require(self, ok: Expr, failure: Failure) -> None:
        if not self.known.proves(ok):
            self.statements.append(Assert(self.known(ok), failure))
            self.known = self.known.assuming(self.known(ok))

    def _size(self, dim: Var, count: Expr) -> Expr:
        index = self._index(count)
        failure = Failure("ArgumentError", ("a size must lie between 0 and 2**40, found ", "."), (index,))
        is_modest = is_bounded(index, self.known.facts)
        self._require(
            make.all_of([make.ge(index, 0), TRUE if is_modest else make.le(index, MAX_SIZE)]), failure
        )
        self.statements.append(Let(dim, index))
        self.shared.dims[dim] = index
        return make.cast(INT64, index)

    def _subscript(self, node: Node) -> tuple[Expr, Expr]:
        """With the length of its axis."""
        index, given = self._index(self._take_scalar(node.inputs[0])), node.attributes["length"]
        return index, Int(given) if isinstance(given, int) else self._sized(given.node)

    def _slice_bound(self, node: Node) -> Expr:
        (index, length), back = self._subscript(node), int(node.attributes["is_backward"])
        found = make.select(make.lt(index, 0), make.add(index, length), index)
        found = self.known(make.minimum(make.maximum(found, -back), make.sub(length, back)))
        if not _is_data(found):
            return found
        self.statements.append(Let(named := Var.fresh("bound"), found))
        self.known = self.known.assuming(in_range([make.add(named, back)], [make.add(length, 1)]))
        return named

    def _position(self, node: Node) -> Expr:
        index, length = self._subscript(node)
        failure, is_data = out_of_range(index, length, node.attributes["place"]), _is_data(index)
        found = self.known(Select(make.lt(index, 0), make.add(index, length), index, rare=is_data))
        self._require(in_range([found], [length]), failure)
        if not (is_data and isinstance(found, Select)):
            return found
        named = Var.fresh("at")
        self.statements.append(Let(named, found))
        self.known = self.known.assuming(in_range([named], [length]))
        return named

    def _quick_test_of_exactness(self, node: Node) -> Expr | None:
        if self._is_exact(node):
            return TRUE
        for factor, other in itertools.permutations(self.values[each].element for each in node.inputs):
            if node.attributes["operation"] == "*" and isinstance(factor, Int) and factor.value:
                most = INT64.highest // abs(factor.value)
                return make.all_of([make.ge(other, -most), make.le(other, most)])
        return None

    def _is_exact(self, node: Node) -> bool:
        a, b = (self.values[each].element for each in node.inputs)
        operation, ranges = node.attributes["operation"], self.known.facts.data
        if operation == "**":
            return ranges(b)[1] < 64 and max(map(abs, ranges(a))) ** max(ranges(b)[1], 0) <= INT64.highest
        if operation in "+-" and any(max(map(abs, ranges(each))) < 1 << 32 for each in (a, b)):
            return True  # as in counting
        ranges(result := Binary(Op(operation), a, b))
        return result in ranges.exact

    # Arrays

    def _operator(self, node: Node) -> Elements:
        tensors = {each: each.type.placeholder(each.name) for each in node.inputs}
        definition = describe(OPERATORS[node.op], node.operands, tensors, node.attributes)
        for ok, failure in definition.requirements:
            if not ok.variables.isdisjoint(self.shared.dims):
                self._require(self._sized(ok), substitute(failure, self.shared.dims))
        result = definition.tensor.buffer
        if node.op == "stretch" and self.values[node.inputs[0]].extents == self._stored(result).extents:
            return self._take(node.inputs[0])
        stages = {x: x.source for x in tensors_behind([result]) if isinstance(x.source, Formula)}
        if not all(map(is_simple, stages.values())):
            return self._opaque(node, result, [tensor.buffer for tensor in tensors.values()])
        repeated = set[Buffer]().union(*(repeated_reads(formula, x.shape) for x, formula in stages.items()))
        for each, tensor in tensors.items():
            if tensor.buffer in repeated or (node.op == "window" and each is not node.inputs[0]):
                self.values[each] = self._shareable(self.values[each], each.name)
        operands = {tensors[each].buffer: self._take(each) for each in node.inputs}
        if node.op == "window":
            starts = (tensors[each].buffer for each in node.inputs[1:])
            operands |= {
                x: Elements.scalar(make.cast(x.dtype, self._index(operands[x].element))) for x in starts
            }
        is_plain = node.kind is Kind.ELEMENTWISE or node.op in _PLAIN or _is_einsum_view(node, stages)
        for buffer, formula in stages.items():
            value = self._instance(buffer, formula, operands, is_plain)
            operands[buffer] = self._shareable(value, buffer.name) if buffer in repeated else value
        return operands[result]

    def _instance(
        self, buffer: Buffer, formula: Formula, operands: dict[Buffer, Elements], is_plain: bool
    ) -> Elements:
        read: list[Elements] = []

        def inlined(node: IRNode) -> IRNode:
            if isinstance(node, Load) and node.buffer in operands:
                read.append(operands[node.buffer])
                return read[-1].at(node.indices)
            return make.fold(node)

        element = rewrite(self._sized(formula.value), inlined)
        extents = tuple(self.known(self._sized(size)) for size in buffer.shape)
        is_whole = any(
            x.memory and element is Load(x.memory, formula.axes) and x.extents == extents for x in read
        )
        memory = cast(Load, element).buffer if is_whole else None
        element = element if formula.axes else as_condition(element, self.known.facts)
        return Elements(formula.axes, extents, element, memory, is_plain and all(x.is_plain for x in read))

    def _opaque(self, node: Node, tensor: Buffer, placeholders: Sequence[Buffer]) -> Elements:
        """A recurrence or a scatter, which the scheduler gets as it was defined."""
        for each in node.inputs:
            if self.values[each].memory is None:
                self.values[each] = self._copy(self.values[each], each.name, each.type.sizes)
        arrays = {each: cast(Buffer, self._take(each).memory) for each in node.inputs}
        first = node.inputs[0] if node.inputs else None
        if first and is_scatter(node) and self._may_replace(node, first, arrays[first]):
            result = arrays[first]
            self._release(result)
        else:
            result = self._allocate(node.name, node.type.element, node.type.sizes)
        self.statements.append(Apply(tensor, tuple(placeholders), tuple(arrays.values()), result))
        return self._stored(result)

    def _may_replace(self, node: Node, operand: Node, memory: Buffer | None) -> bool:
        """Whether a node works in the memory of an operand that it has taken, and others get a copy."""
        return memory in self.owned and (operand not in self.values or node in self._destined)

    def _write(self, node: Node) -> Elements:
        assert node.body is not None
        base, source, *others = node.inputs
        starts = [Elements.scalar(self._take_scalar(each)) for each in others]
        old = self._take(base)
        if self._may_replace(node, base, old.memory):
            target = cast(Buffer, old.memory)
            last_use = None if self._uses[source] > 1 else self._take(source)
            moved = self._release(target)
            value = (
                last_use._replace(element=on_buffers(last_use.element, moved))
                if last_use
                else self._take(source)
            )
        elif node.body.outputs[0].op == "input":
            return self._take(source)
        else:
            target, value = (
                cast(Buffer, self._copy(old, node.name, node.type.sizes).memory),
                self._take(source),
            )
        inner = _Scope(self.known, self.shared)
        inner.statements = self.statements
        inner.run(node.body, [self._stored(target), *starts], {})
        view = inner.values[node.body.outputs[0]]
        place = next(x for x in walk(view.element) if isinstance(x, Load) and x.buffer is target)
        self._emit(view.axes, view.extents, place, value.at(view.axes), value.is_plain)
        return self._stored(target)

    def _emit(
        self, axes: Sequence[Var], extents: Sequence[Expr], place: Load, value: Expr, is_plain: bool
    ) -> None:
        if value is not place:
            self.statements.append(self._assignment(axes, extents, place, value, is_plain))

    def _assignment(
        self, axes: Sequence[Var], extents: Sequence[Expr], place: Load, value: Expr, is_plain: bool
    ) -> Stmt:
        box = {axis: extent for axis, extent in zip(axes, extents, strict=True) if extent is not make.ONE}
        point = {axis: make.ZERO for axis in axes if axis not in box}
        known = self.known
        for axis, extent in box.items():
            known = known.inside(axis, make.ZERO, extent)
        indices, value = (
            tuple(known(substitute(x, point)) for x in place.indices),
            known(substitute(value, point)),
        )
        if is_plain and not box:
            return Store(place.buffer, indices, value)
        return Fill(tuple(box), tuple(box.values()), place.buffer, indices, value)

    def storing(self, buffer: Buffer, value: Elements) -> Stmt:
        return self._assignment(
            value.axes, value.extents, Load(buffer, value.axes), value.element, value.is_plain
        )

    def _stored(self, buffer: Buffer) -> Elements:
        return Elements.stored(buffer, [self.known(self._sized(size)) for size in buffer.shape])

    def _allocate(self, name: str, dtype: DType, shape: Iterable[Expr]) -> Buffer:
        known = ((self.known(self._sized(size)), size) for size in shape)
        buffer = Buffer(
            name, dtype, tuple(value if isinstance(value, Int) else size for value, size in known)
        )
        self.statements.append(Allocate(buffer))
        self.owned.add(buffer)
        self.shared.scratch.add(buffer)
        return buffer

    def _copy(self, value: Elements, name: str, shape: Sequence[Expr] | None = None) -> Elements:
        buffer = self._allocate(
            name, value.element.dtype, map(self._named, value.extents) if shape is None else shape
        )
        self.statements.append(self.storing(buffer, value))
        return Elements.stored(buffer, value.extents)

    def _named(self, extent: Expr) -> Expr:
        """A shape may mention nothing but sizes."""
        if all(var.is_size for var in extent.variables):
            return extent
        dim = Var.size(f"extent{len(self.shared.dims)}")
        self.statements.append(Let(dim, extent))
        self.shared.dims[dim] = extent
        return dim

    def _kept(self, value: Elements, name: str) -> Elements:
        """As it is now, whatever is written later to the memory that it reads."""
        element = value.element
        if value.axes or not value.is_plain:
            value = self._copy(value, name)
        elif not element.reads_memory and (element.dtype in (INT64, BOOL) or not element.children):
            return value  # proofs can see through it
        if value.axes:
            return value
        named = Var.fresh(name, element.dtype)
        self.statements.append(Let(named, self.known(value.element)))
        return Elements.scalar(named)

    def _shareable(self, value: Elements, name: str) -> Elements:
        return value if value.axes and value.is_free else self._kept(value, name)

    def _release(self, buffer: Buffer) -> dict[Buffer, Buffer]:
        """Let it be written: no value reads it afterwards. Returns its copy, if all of it is still needed."""
        whole = next(
            (node for node, value in self.values.items() if value.memory is buffer and value.axes), None
        )
        moved = {}
        if whole is not None:
            moved[buffer] = cast(Buffer, self._copy(self.values[whole], whole.name, buffer.shape).memory)
        for node, value in self.values.items():
            if not reads(value.element, buffer):
                continue
            if moved:
                memory = value.memory and moved[buffer]
                self.values[node] = value._replace(element=on_buffers(value.element, moved), memory=memory)
            else:
                self.values[node] = self._kept(value, node.name)
        return moved

    # Loops and branches

    def _control(self, node: Node, results: Sequence[Node | None]) -> None:
        assert node.body is not None
        is_loop, body = node.op == "loop", node.body
        carried, read = node.inputs[1 : 1 + len(results)], node.inputs[1 + len(results) :]
        limit = self._take_scalar(node.inputs[0])
        # A branch reads its state before it writes it, so that needs no copy.
        twins = {} if is_loop else {x: carried.index(x) for x in read if x in carried and x.type.sizes}
        for each in (x for x in read if x in twins):
            self._take(each)
        pairs = dict(zip(body.inputs[is_loop:], body.outputs[is_loop:], strict=False))
        for each in (x for x in carried if not x.type.sizes):
            self.values[each] = self._kept(self.values[each], each.name)
        starts = [self.values[each].element for each in carried]
        state = [self._state(x, y, *pair) for x, y, pair in zip(carried, results, pairs.items(), strict=True)]
        for each in (x for x in read if x not in twins):
            self.values[each] = self._shareable(self.values[each], each.name)
        others = [self._stored(state[twins[x]]) if x in twins else self._take(x) for x in read]
        parts = _Control(body, pairs, starts, state, others)
        taken = self._loop(parts, limit, bool(self._uses[node])) if is_loop else self._branch(parts, limit)
        self._define(node, taken)
        for result, start, buffer in zip(results, starts, state, strict=True):
            if result is not None:
                self.values[result] = self._current(buffer)
                if not is_loop and start is FALSE and not buffer.shape:  # as in `a and b`
                    self.shared.implied[self.values[result].element] = limit

    def _branch(self, parts: _Control, test: Expr) -> Elements:
        condition = self.known(make.cast(BOOL, test))
        inner = _Scope(self.known.assuming(condition), self.shared)
        inner.owned.update(parts.state)
        inner.run(parts.body, [*map(inner._current, parts.state), *parts.others], parts.pairs)
        inner._carry(parts.body.outputs, parts.state)
        self.statements.append(If(condition, Block(tuple(inner.statements))))
        return Elements.scalar(test)

    def _loop(self, parts: _Control, limit: Expr, is_counted: bool) -> Elements:
        """Returns its number of steps, if that `is_counted`."""
        step = Var.fresh(parts.body.inputs[0].name)
        first, extent = (limit, FOREVER) if limit.dtype == BOOL else (TRUE, self._count(limit))
        inner, goes_on = self._step(parts, step, extent)
        if extent is FOREVER:
            named = {x.var for each in inner.statements for x in statements_in(each) if isinstance(x, Let)}
            entered = self.known.assuming(make.all_of(self._implied_by(first)))
            tests = inner._implied_by(goes_on)
            if found := most_steps(
                tests, step, frozenset().union(*(x.variables for x in tests)) - named, entered
            ):
                extent, test = self.known(found[0]), found[1]
                known_before = inner.known
                if known_before(goes_on) is test and self.known.assuming(make.gt(extent, 0)).proves(first):
                    first = TRUE
                inner, goes_on = self._step(parts, step, extent)
                goes_on = make.all_of(x for x in make.conjuncts(goes_on) if known_before(x) is not test)
        going = steps = None
        if extent is FOREVER or first is not TRUE or goes_on is not TRUE:
            going = cast(Buffer, self._copy(Elements.scalar(first), "going").memory)
            inner.statements.append(Store(going, (), goes_on))
        if is_counted:
            steps = cast(Buffer, self._copy(Elements.scalar(Int(0, INT64)), "steps").memory)
            inner.statements.append(Store(steps, (), Cast(INT64, make.add(step, 1))))
        inner._carry(parts.body.outputs[1:], parts.state)
        body = Block(tuple(inner.statements))
        self.statements.append(
            Repeat(step, extent, Load(going, ()), body)
            if going
            else For(step, make.ZERO, extent, LoopKind.SERIAL, body)
        )
        return self._current(steps) if steps else Elements.scalar(limit)

    def _step(self, parts: _Control, step: Var, extent: Expr) -> tuple[_Scope, Expr]:
        """All but its end, and whether another follows."""
        inner = _Scope(self.known.inside(step, make.ZERO, extent), self.shared)
        inner.owned.update(parts.state)
        inputs = [Elements.scalar(Cast(INT64, step))]
        for pair, start, buffer in zip(parts.pairs.items(), parts.starts, parts.state, strict=True):
            if (amount := increment_of(*pair)) and is_bounded(index := self._index(start), self.known.facts):
                inputs.append(Elements.scalar(Cast(INT64, make.add(index, make.mul(amount, step)))))
            else:
                inputs.append(inner._current(buffer))
        inner.run(parts.body, [*inputs, *parts.others], parts.pairs)
        return inner, inner._take_scalar(parts.body.outputs[0])

    def _implied_by(self, condition: Expr) -> list[Expr]:
        found = list(make.conjuncts(condition))
        for each in found:
            found += make.conjuncts(self.shared.implied.get(each, TRUE))
        return list(map(self.known, found))

    def _current(self, buffer: Buffer) -> Elements:
        return self._stored(buffer) if buffer.shape else self._kept(self._stored(buffer), buffer.name)

    def _state(self, start: Node, result: Node | None, given: Node, returned: Node) -> Buffer:
        """Where a loop keeps that part of its state. What it replaces by another array has to be scratch."""
        value = self._take(start)
        is_updated = updates_behind(returned)[-1] is given
        memory = value.memory if value.axes and (is_updated or value.memory in self.shared.scratch) else None
        if memory is not None and self._may_replace(result or start, start, memory):
            self._release(memory)
            return memory
        return cast(Buffer, self._copy(value, given.name, start.type.sizes).memory)

    def _count(self, limit: Expr) -> Expr:
        """Once the bounds of a range are known to be modest, the indices in its body can be followed."""

        def terms(value: Expr) -> Sequence[Expr]:
            is_sum = isinstance(value, Binary) and value.op in (Op.ADD, Op.SUB, Op.FLOORDIV)
            is_negative = isinstance(value, Call) and value.name == "negative"
            return cast(Sequence[Expr], value.children) if is_sum or is_negative else ()

        for term in postorder([limit], terms):
            if (
                not terms(term)
                and term.variables
                and not is_bounded(index := self._index(term), self.known.facts)
            ):
                failure = Failure(
                    "ArgumentError", ("a bound of a range is ", ", which is over 2**56."), (index,)
                )
                self._require(
                    make.all_of([make.ge(index, -_LARGEST_BOUND), make.le(index, _LARGEST_BOUND)]), failure
                )
        return self._index(limit)

    def _carry(self, outputs: Sequence[Node], state: Sequence[Buffer]) -> None:
        """End a body: each output goes where the next step expects it. Whole arrays swap their memory."""
        for node in outputs:
            if not node.type.sizes:
                self.values[node] = self._kept(self.values[node], node.name)
        places: dict[Buffer, Buffer] = {}  # where the contents of each array of the state lie
        for node, buffer in zip(outputs, state, strict=True):
            value = self._take(node)
            others = [x for each, x in self.values.items() if each in outputs]
            if not buffer.shape:
                self.statements.append(Store(buffer, (), value.element))
            elif value.memory is buffer and buffer not in places.values():
                places[buffer] = buffer
            elif (
                {value.memory, buffer} <= self.owned & self.shared.scratch
                and value.memory not in places.values()
                and cast(Buffer, value.memory).shape == buffer.shape
            ):
                places[buffer] = cast(Buffer, value.memory)
            elif buffer in places.values() or any(reads(x.element, buffer) for x in others):
                places[buffer] = cast(Buffer, self._copy(value, node.name, buffer.shape).memory)
            else:
                self.statements.append(self.storing(buffer, value))
                places[buffer] = buffer
        for buffer in places:
            if (source := places[buffer]) is not buffer and buffer not in self.shared.scratch:
                self.statements.append(self.storing(buffer, self._stored(source)))
            elif source is not buffer:
                self.statements.append(Exchange(buffer, source))
                self.shared.exchanged.update((buffer, source))
                places.update({each: source for each, place in places.items() if place is buffer})

    def deliver(self, nodes: Sequence[Node], outputs: Sequence[Buffer]) -> Stmt:
        """The whole body. Scratch that holds a result is that output from the start."""
        adopted: dict[Buffer, Buffer] = {}
        for node, output in sorted(zip(nodes, outputs, strict=True), key=lambda pair: pair[0].op == "commit"):
            value = self._take(node)
            is_free = value.memory in self.shared.scratch - self.shared.exchanged - adopted.keys()
            if node.op != "commit" and is_free and value.axes:
                adopted[cast(Buffer, value.memory)] = output
            elif value.memory is not output:
                self._release(output)
                self.statements.append(self.storing(output, value))
        kept = (x for x in self.statements if not (isinstance(x, Allocate) and x.buffer in adopted))
        return on_buffers(block(kept), adopted)


def _is_data(index: Expr) -> bool:
    return any(isinstance(each, Cast) for each in walk(index))


def _is_einsum_view(node: Node, stages: dict[Buffer, Formula]) -> bool:
    return node.op == "einsum" and all(isinstance(formula.value, Load) for formula in stages.values())
