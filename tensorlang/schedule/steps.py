"""The steps of a schedule as plain data, which can be replayed, stored and printed as Python."""

from __future__ import annotations

import functools
import inspect
import keyword
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from tensorlang.errors import ScheduleError, user_facing
from tensorlang.ir.expr import Binary, Buffer, Int, Var
from tensorlang.lang.expression import Expr, Variable
from tensorlang.lang.tensor import Tensor

if TYPE_CHECKING:
    from tensorlang.schedule.schedule import Schedule

Method = TypeVar("Method", bound=Callable[..., Any])

# None, an int, ("tensor", n), ("loop", n), ("//" or "%", n, block), or ("list", *arguments).
# Each n is a position in the schedule's `tensors` or `variables`, which only ever grow.
Argument = Any


class Step(NamedTuple):
    method: str
    stage: Argument  # None for a method of the schedule itself
    arguments: tuple[Argument, ...]


def recorded(method: Method) -> Method:
    """Note each call of a method of Stage or Schedule that succeeds."""
    signature = inspect.signature(method)

    @user_facing
    @functools.wraps(method)
    def record(self: Any, *arguments: Any, **named: Any) -> Any:
        schedule = getattr(self, "schedule", self)
        if self is not schedule and schedule.stages[self.body.buffers[0]] is not self:
            self = schedule.stages[self.body.buffers[0]]  # it has joined a sibling since
        stage = None if self is schedule else _encode(schedule, self)
        result = method(self, *arguments, **named)
        schedule.note_variables()
        given = signature.bind(self, *arguments, **named).args[1:]
        schedule.steps.append(Step(method.__name__, stage, tuple(_encode(schedule, each) for each in given)))
        return result

    record.is_step = True  # type: ignore[attr-defined]
    return cast(Method, record)


def _encode(schedule: Schedule, value: Any) -> Argument:
    if value is None:
        return None
    if isinstance(value, list | tuple):
        return ("list", *(_encode(schedule, entry) for entry in value))
    if isinstance(value, Variable):
        return "loop", schedule.variables[value.node]
    if isinstance(value, Expr):
        node = cast(Binary, value.node)
        return node.op.value, schedule.variables[cast(Var, node.a)], cast(Int, node.b).value
    if isinstance(value, Tensor) or hasattr(value, "body"):
        return "tensor", schedule.tensors[schedule.buffer(value)]
    return operator.index(value)


def _decode(schedule: Schedule, argument: Argument) -> Any:
    match argument:
        case ("list", *entries):
            return [_decode(schedule, entry) for entry in entries]
        case ("tensor", n):
            return Tensor(list(schedule.tensors)[n])
        case ("loop", n):
            return Variable(list(schedule.variables)[n])
        case (op, n, block):
            return (operator.floordiv if op == "//" else operator.mod)(_decode(schedule, ("loop", n)), block)
    return argument


def apply_step(schedule: Schedule, step: Step) -> Any:
    receiver = schedule if step.stage is None else schedule[_decode(schedule, step.stage)]
    method: Any = getattr(receiver, step.method, None)
    if not hasattr(method, "is_step"):
        raise ScheduleError(f"{step.method!r} is not a schedule step.")
    return method(*(_decode(schedule, argument) for argument in step.arguments))


def as_python(fresh: Schedule, steps: Iterable[Step]) -> str:
    """The program that takes the steps, found by taking them on a schedule that has had none."""
    script = _Script(fresh)
    for step in steps:
        script.add(step)
    return "\n".join(script.lines)


def one_by_one(fresh: Schedule, steps: Iterable[Step]) -> Iterator[str]:
    """Take each step on a schedule that has had none, and yield its Python."""
    script = _Script(fresh)
    for step in steps:
        script.chain = None
        script.add(step)
        yield script.lines[-1]


class _Script:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.names: dict[Buffer | Var, str] = {}
        self.taken = {"s", "tl", "__debug__"}
        outputs = [self.names.get(tensor.buffer) or self._bind(tensor.buffer) for tensor in schedule.outputs]
        self.lines = [f"s = tl.Schedule({outputs[0] if len(outputs) == 1 else _brackets(outputs)})"]
        self.chain: str | None = None  # the stage that the last line returns

    def add(self, step: Step) -> None:
        count = len(self.lines)
        receiver = "s" if step.stage is None else f"s[{self._show(step.stage)}]"
        call = f".{step.method}({', '.join(map(self._show, step.arguments))})"
        result = apply_step(self.schedule, step)
        made = [
            each
            for each in (result if isinstance(result, tuple) else [result])
            if isinstance(each, Expr | Tensor)
        ]
        if made:
            names = [
                self._bind(each.buffer if isinstance(each, Tensor) else cast(Var, each.node)) for each in made
            ]
            self.lines.append(f"{', '.join(names)} = {receiver}{call}")
        elif self.chain == receiver and len(self.lines) == count and len(self.lines[-1] + call) <= 100:
            self.lines[-1] += call
        else:
            self.lines.append(receiver + call)
        self.chain = None if made else receiver

    def _bind(self, named: Buffer | Var) -> str:
        stem = name = (
            named.name if _is_plain(named.name) else "t_" + re.sub(r"\W", "_", named.name, flags=re.A)
        )
        number = 0
        while name in self.taken:
            number += 1
            name = f"{stem}_{number}"
        self.taken.add(name)
        self.names[named] = name
        return name

    def _show(self, argument: Argument) -> str:
        match argument:
            case ("list", *entries):
                return _brackets(map(self._show, entries))
            case ("tensor", _):
                return self._tensor(_decode(self.schedule, argument).buffer)
            case ("loop", _):
                return self._loop(_decode(self.schedule, argument).node)
            case (op, n, block):
                return f"{self._show(('loop', n))} {op} {block}"
        return repr(argument)

    def _tensor(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            namesakes = [other for other in self.schedule.tensors if other.name == buffer.name]
            which = f", {namesakes.index(buffer)}" if len(namesakes) > 1 else ""
            self.lines.append(f"{self._bind(buffer)} = s.tensor({buffer.name!r}{which})")
        return self.names[buffer]

    def _loop(self, var: Var) -> str:
        if var not in self.names:
            # A sibling's own name for it would mean nothing to another stage that has this very loop.
            for stage in sorted(self.schedule.all_stages(), key=lambda each: var not in each.loops.origins):
                if (
                    loop := var if var in stage.loops.origins else stage.loops.aliases.get(var)
                ) in self.names:
                    return self.names[loop]
                for attribute, axes in (
                    ("axes", stage.body.loop_axes),
                    ("reduce_axes", stage.body.reduce_axes),
                ):
                    if loop in axes:
                        source = f"s[{self._tensor(stage.body.buffers[0])}].{attribute}"
                        names = [self.names.get(axis) or self._bind(axis) for axis in axes]
                        self.lines.append(f"{', '.join(names) if axes[1:] else _brackets(names)} = {source}")
                        return self.names[loop]
        return self.names[var]


def _is_plain(name: str) -> bool:
    normal = unicodedata.normalize("NFKC", name) == name  # Python reads identifiers in that form
    return name.isidentifier() and normal and not keyword.iskeyword(name)


def _brackets(names: Iterable[str]) -> str:
    return f"[{', '.join(names)}]"
