"""The views that each kind of object has."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tensorlang.advice import found_instead
from tensorlang.auto.hints import usual_sizes
from tensorlang.compiler.recipe import lower_recipe, recipe_of, schedule_of
from tensorlang.display.code import Code, Difference
from tensorlang.display.diagram import Diagram
from tensorlang.display.formula import Formulas
from tensorlang.display.order import order
from tensorlang.display.overview import overview
from tensorlang.display.page import Note, Page, Part, Section
from tensorlang.errors import ArgumentError, ScheduleError
from tensorlang.executor.model import Model, ModelKernel
from tensorlang.executor.staged import StagedModel
from tensorlang.graph.graph import Graph
from tensorlang.ir.printer import brief_label
from tensorlang.ir.program import Recipe
from tensorlang.ir.stmt import Function, Stmt
from tensorlang.kernel import Kernel
from tensorlang.lang.tensor import Tensor, as_tensors
from tensorlang.lowering.pipeline import after_each_pass
from tensorlang.passes import manager
from tensorlang.reference.sizes import given_sizes
from tensorlang.runtime.host import host_target
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.script import one_by_one
from tensorlang.target import Target

_PICTURED_SIZE = 8
_MOST_OPEN_LINES = 24  # a longer change starts folded
_TAKE_SIZES = ("loops", "order")

Views = dict[str, Callable[[], Iterable[Part]]]


def page_of(what: object, view: str | None, sizes: Any) -> Page:
    views = _views(what, sizes)
    name = next(iter(views)) if view is None else view
    if not isinstance(name, str) or name not in views:
        raise ArgumentError(
            f"this {type(what).__name__} has no view {view!r}. It has: {', '.join(map(repr, views))}."
        )
    if sizes is not None and not (name in _TAKE_SIZES and "order" in views):
        raise ArgumentError('sizes= applies only to the "loops" and the "order" of a schedule. Leave it out.')
    return Page(list(views[name]()))


def _views(what: object, sizes: Any) -> Views:
    match what:
        case Tensor() | [Tensor(), *_]:
            return {"formula": lambda: [Formulas.of(x.buffer for x in as_tensors(what, "what is shown"))]}
        case Schedule():
            return _Scheduled(recipe_of(what), what, host_target(), sizes).views()
        case Model() | StagedModel():
            views: Views = {"diagram": lambda: [Diagram(what.graph)], "loops": lambda: _kernels(what)}
            return views | (_machine_views(what) if isinstance(what, Model) else {})
        case Kernel():
            recipe, target = what._recipe, what._compiled.target
            if schedule := schedule_of(recipe, target):
                views = _Scheduled(recipe, schedule, target, sizes).views()
            else:
                views = _lowered_views(lower_recipe(recipe, target), target)
            return views | _machine_views(what)
        case Function():
            return _lowered_views(what, host_target())
        case ModelKernel():
            return {"loops": lambda: [Code.of(what.loops)]}
        case Stmt():
            return {"loops": lambda: [Code(repr(what))]}
        case Graph():
            return {"diagram": lambda: [Diagram(what)], "passes": lambda: _changes(_graph_passes(what))}
    raise ArgumentError(
        f"show takes tensors, a schedule, a lowered function, a kernel or a graph, {found_instead(what)}"
    )


def _machine_views(built: Kernel) -> Views:
    return {"llvm": lambda: [Code(built.llvm_ir, "llvm")], "assembly": lambda: [Code(built.assembly, "gas")]}


def _lowered_views(function: Function, target: Target) -> Views:
    views: Views = {"loops": lambda: [Code.of(function)]}
    return views if function.last_pass else views | {"passes": lambda: _changes(_passes(function, target))}


class _Scheduled(NamedTuple):
    recipe: Recipe
    schedule: Schedule
    target: Target
    sizes: Any

    def views(self) -> Views:
        return {
            "loops": self.loops,
            "order": self.order,
            "steps": lambda: _changes(self.steps()),
            "passes": lambda: _changes(
                _passes(lower_recipe(self.recipe, self.target, self.schedule), self.target)
            ),
        }

    def loops(self) -> list[Part]:
        dims = self.schedule.sizes()
        sizes = usual_sizes(dims, self.schedule.tensors, dict(self.recipe.sizes)) | given_sizes(
            self.sizes, dims
        )
        python = Section("the schedule", Code(repr(self.schedule), "python"))
        try:
            function = lower_recipe(self.recipe, self.target, self.schedule)
        except ScheduleError as error:  # a notebook shows schedules that are half written, too
            return [_unfinished(error), dataclasses.replace(python, is_open=True)]
        return [*overview(self.schedule, function, sizes), *[python] * bool(self.schedule.steps)]

    def order(self) -> list[Part]:
        dims = self.schedule.sizes()
        return order(self.schedule, dict.fromkeys(dims, _PICTURED_SIZE) | given_sizes(self.sizes, dims))

    def steps(self) -> Iterator[tuple[str, Code | Note]]:
        partial = Schedule(self.schedule.outputs)
        yield "plain loops", Code.to_compare(lower_recipe(self.recipe, self.target, partial))
        for python in one_by_one(partial, self.schedule.steps):
            try:
                yield python, Code.to_compare(lower_recipe(self.recipe, self.target, partial))
            except ScheduleError as error:
                yield python, _unfinished(error)


def _unfinished(error: ScheduleError) -> Note:
    return Note(f"This cannot be lowered yet: {error}")


def _passes(function: Function, target: Target) -> Iterator[tuple[str, Code]]:
    yield "as lowered", Code.to_compare(function)
    for each in after_each_pass(function, target):
        yield each.last_pass, Code.to_compare(each)


def _graph_passes(graph: Graph) -> Iterator[tuple[str, Code]]:
    yield "as written", Code(repr(graph))
    for each in manager.DEFAULT:
        graph = manager.run(graph, [each])
        yield each.__name__, Code(repr(graph))


def _kernels(model: Model | StagedModel) -> Iterator[Part]:
    for kernel in model.kernels:
        yield Section(brief_label(kernel.name), Code.of(kernel.loops), is_open=not model.kernels[1:])


def _changes(versions: Iterable[tuple[str, Code | Note]]) -> Iterator[Part]:
    """The first version whole, and then what each changes. A note stands for one that does not exist."""
    latest: Code | None = None
    for title, version in versions:
        if isinstance(version, Note):
            yield Section(title, version, "takes effect with a later step")
            continue
        if latest is None:
            yield Section(title, version, is_open=len(version.lines) <= _MOST_OPEN_LINES)
        else:
            change = Difference(latest, version)
            yield Section(title, change, change.summary, 0 < len(change.lines) <= _MOST_OPEN_LINES)
        latest = version
