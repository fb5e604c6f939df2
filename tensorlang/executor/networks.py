"""A trained model, built. Most are one native call, and Python stands in front of the others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from tensorlang.errors import ArgumentError, BoundsError, user_facing
from tensorlang.executor.appending import Appender, growing_caches, with_storage
from tensorlang.executor.building import Settings, build_graph
from tensorlang.executor.interface import Interface
from tensorlang.executor.model import Model
from tensorlang.executor.staged import StagedModel, holds_layers, needs_stages
from tensorlang.graph.control import runs_in_order
from tensorlang.graph.graph import Graph
from tensorlang.graph.imported import ImportedGraph
from tensorlang.ir import plain
from tensorlang.ir.expr import Expr
from tensorlang.ops.operator import Kind
from tensorlang.passes.manager import FOR_NETWORKS
from tensorlang.reference.sizes import size_at
from tensorlang.runtime.host import portable_target, target_here

if TYPE_CHECKING:
    from tensorlang.compiler.measure import StageTimes


def build_network(graph: ImportedGraph, settings: Settings) -> Model:
    model = _build_case(graph, settings)
    if graph.assumptions:
        model.__call__ = _Cases(graph, model.__call__, settings)
    return model


def _build_case(graph: Graph, settings: Settings) -> Model:
    if runs_in_order(graph):
        has_layers = any(node.kind is Kind.CONTRACTION or holds_layers(node) for node in graph.nodes)
        is_staged = has_layers or needs_stages(graph)
        return cast(Model, StagedNetwork(graph, settings)) if is_staged else build_graph(graph, settings)
    if not (caches := growing_caches(graph)):
        return build_graph(graph, settings)
    general = functools.cache(
        functools.partial(build_graph, graph.with_nodes(graph.nodes, graph.outputs), settings)
    )
    kernel = build_graph(with_storage(graph, caches), settings)
    return _Decoder(
        Appender(Interface.of(graph), caches, kernel, lambda *x, **named: general()(*x, **named)), general
    )


class _Decoder(Model):
    """Its calls append in place. For all else it is the general model, which is built when first needed."""

    def __init__(self, call: Appender, general: Callable[[], Model]) -> None:
        self.__call__, self._general = call, general

    def __getattr__(self, name: str) -> Any:
        is_field = name in ("graph", "_program", "_compiled", "_caller", "_fast_math")
        return getattr(self._general(), name) if is_field else super().__getattr__(name)  # type: ignore[misc]


class _Cases:
    """A call that breaks the assumptions of every build so far gets a build of its own."""

    def __init__(self, graph: ImportedGraph, call: Callable[..., Any], settings: Settings) -> None:
        self._interface, self._for_sizes, self._settings = Interface.of(graph), graph.for_sizes, settings
        self._built: list[tuple[Sequence[Expr], Callable[..., Any]]] = [(graph.assumptions, call)]
        self._latest = call

    @user_facing
    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        tried = self._latest
        try:
            return tried(*positional, **named)
        except (ArgumentError, BoundsError):
            names = {each.name for each in self._interface.inputs}
            inputs = {name: x for name, x in named.items() if name in names or name not in ("out", "sizes")}
            if (suited := self._suited(self._interface.ordered(positional, inputs))) is tried:
                raise
        self._latest = suited
        return suited(*positional, **named)

    def _suited(self, inputs: Sequence[object]) -> Callable[..., Any]:
        sizes = self._interface.checked(inputs)[1]
        for assumptions, call in self._built:
            if all(size_at(each, sizes) for each in assumptions):
                return call
        graph = self._for_sizes({size.name: value for size, value in sizes.items()})
        call = _build_case(graph, self._settings).__call__
        self._built.append((graph.assumptions, call))
        return call


class StagedNetwork(StagedModel):
    """One with layers beside its loops, branches or sizes that depend on data."""

    __slots__ = ("__call__",)  # which `build_network` may wrap

    def __init__(self, graph: Graph, settings: Settings) -> None:
        super().__init__(graph, settings.name, settings.native, (*FOR_NETWORKS, *settings.passes))
        self._interface, self._settings = Interface.of(graph), settings
        self.__call__ = self._checked_call  # type: ignore[method-assign]
        dims = {var for each in self._interface.inputs for size in each.shape for var in size.variables}
        self._requirements = [each for each in graph.requirements if each.ok.variables <= dims]

    @user_facing
    def _checked_call(self, /, *positional: object, **named: object) -> Any:
        inputs, sizes = self._interface.checked(self._interface.ordered(positional, named))
        for ok, failure in self._requirements:
            if not size_at(ok, sizes):
                values = [*(size_at(each, sizes) for each in failure.values), ""]
                message = "".join(f"{text}{value}" for text, value in zip(failure.text, values, strict=True))
                raise (BoundsError if failure.error == "BoundsError" else ArgumentError)(message)
        return self._run(*inputs)

    @user_facing
    def profile(self, *inputs: object, seconds: float = 0.5) -> StageTimes:
        """The time that each kernel takes on these inputs."""
        from tensorlang.compiler.measure import StageTimes

        calls: dict[Model, list[Sequence[object]]] = {}

        def noting(model: Model, *given: object) -> Any:
            calls.setdefault(model, []).append(given)
            return model(*given)

        self._checked_call(*inputs)
        self.running(lambda model: functools.partial(noting, model))(*self._interface.checked(inputs)[0])
        stages = [
            (name.lstrip(" 0123456789"), time * len(given))
            for model, given in calls.items()
            for name, time in model.profile(*given[0], seconds=seconds / len(calls)).stages
        ]
        return StageTimes(tuple((f"{n:3} {name}", time) for n, (name, time) in enumerate(stages)))

    def __reduce__(self) -> tuple[object, ...]:
        name, fast_math, sizes, target = self._settings
        usual = tuple((str(size), value) for size, value in (sizes or {}).items())
        return load_network, (self.graph, plain.dump((name, fast_math, usual, portable_target(target))).text)


def load_network(graph: Graph, settings: str) -> StagedNetwork:
    """Pickles name this function, so it stays here."""
    name, fast_math, sizes, target = plain.load(settings)
    return StagedNetwork(graph, Settings(name, fast_math, dict(sizes), target_here(target)))
