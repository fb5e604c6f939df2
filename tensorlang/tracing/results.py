"""What a call makes of a graph's outputs: the value that it returns, and the writes into its arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorlang.errors import ArgumentError
from tensorlang.tracing.epilogue import Epilogue
from tensorlang.tracing.pytree import parts, tree_map
from tensorlang.tracing.state.read_set import Capture


@dataclass(frozen=True)
class Output:
    position: int
    finish: Callable[[Any], Any]


@dataclass(frozen=True)
class ArgumentRef:
    """An argument, or something that is nested in one, by its place in `parts`."""

    position: int


def as_it_is(array: Any) -> Any:
    return array


@dataclass(frozen=True)
class Results:
    """Each is a nesting of Outputs, Parts and plain values."""

    returned: Any
    written: dict[int, Any]  # the new contents of each list or dict among the parts
    stored: list[Any]  # outside the function
    epilogue: Epilogue

    @property
    def takes_arguments(self) -> bool:
        leaves: list[Any] = []
        tree_map(self.returned, lambda leaf, _: leaves.append(leaf))
        return bool(self.written) or any(type(leaf) is ArgumentRef for leaf in leaves)

    def runner(
        self,
        call: Callable[..., Any],
        outside: Collection[int],
        store: Callable[[Any], None] | None = None,
    ) -> Callable[..., Any]:
        """It takes what `call` takes, after the arguments if `takes_arguments`.

        For one array out, it is the native function itself. `outside` holds the identity of each list and
        dict that the function also reaches without its arguments.
        """
        returned, count = self.returned, self.epilogue.count
        if not self.takes_arguments and not self.stored:
            if isinstance(returned, Output):
                finish = returned.finish
                return call if finish is as_it_is else lambda *leaves: finish(call(*leaves))
            if (
                type(returned) is tuple
                and count > 1
                and returned == tuple(Output(n, as_it_is) for n in range(count))
            ):
                return call

        def run(arguments: Sequence[Any], *leaves: Any) -> Any:
            given = parts(arguments)
            for n in self.written:
                if id(given[n]) in outside or sum(part is given[n] for part in given) > 1:
                    raise ArgumentError(
                        f"the function writes into a {type(given[n]).__name__} that it gets twice, in its "
                        "arguments or from outside them. Pass it once, or pass a copy."
                    )
            arrays = (call(*leaves),) if count == 1 else call(*leaves)

            def filled(leaf: Any, _: str) -> Any:
                if type(leaf) is Output:
                    return leaf.finish(arrays[leaf.position])
                return given[leaf.position] if type(leaf) is ArgumentRef else leaf

            for n, contents in self.written.items():
                given[n].clear()
                (given[n].update if type(contents) is dict else given[n].extend)(tree_map(contents, filled))
            if store:
                store(tree_map(self.stored, filled))
            return tree_map(returned, filled)

        return run if self.takes_arguments else lambda *leaves: run((), *leaves)


class Runner(NamedTuple):
    """All of a call but its kernels. It holds nothing of the trace, so it can be stored."""

    results: Results
    inputs: Sequence[int | None]  # for each that the kernels take, its place among the trace's
    takes_out: bool

    def around(
        self, model: Any, captures: Mapping[int, Capture], store: Callable[[Any], None] | None = None
    ) -> Callable[..., Any]:
        results, call = self.results, model.__call__ if model else lambda *leaves: ()
        outside = {n: each.value for n, each in captures.items()} if results.written else {}
        return results.runner(results.epilogue.after(call, self.inputs, self.takes_out), outside, store)
