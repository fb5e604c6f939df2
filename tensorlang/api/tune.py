"""Time the cost model's best few schedules."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import textwrap
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorlang.api.build import build
from tensorlang.auto.scheduler import choose_steps
from tensorlang.auto.setting import Choices
from tensorlang.compiler.measure import check_seconds, median_seconds
from tensorlang.errors import ArgumentError, user_facing
from tensorlang.ir.definition import Input
from tensorlang.lang.arguments import as_argument
from tensorlang.lang.tensor import Tensor
from tensorlang.reference.sizes import bind_sizes
from tensorlang.runtime.host import host_target
from tensorlang.runtime.saving import PathLike, check_writable, refuse_foreign, replacing, writing_to
from tensorlang.schedule.schedule import Schedule

_GAIN = 0.97  # what a candidate must win by, in every bout, so that noise does not pass for speed
_BOUTS = 4
_BOUT_SECONDS = 0.02
# All that `as_module` writes: steps of `s`, and no comment, blank line or other code of the user's.
_OUR_MODULE = re.compile(
    rb"import tensorlang as tl\n\n\ndef schedule\(.*\):\n    s = tl\.Schedule\([^#\n]*\)\n"
    rb"(?:    (?:[^#=\n]+ = )?(?:(?:s\.tensor|tl\.Dim)\(.*\)|s[.\[][^#\n]*)\n)*+    return s\n"
)


class _Candidate(NamedTuple):
    choices: Choices
    schedule: Schedule
    call: Callable[[], Any]


@user_facing
def tune(
    outputs: Tensor | Sequence[Tensor],
    inputs: Mapping[Any, Any],
    seconds: float = 30,
    *,
    sizes: Mapping[Any, int] | None = None,
    fast_math: bool = False,
    save: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Schedule:
    """The fastest schedule found in about that long, on an array for each Placeholder: `tune(C, {A: a})`.

    It starts from the automatic schedule, and moves only to one that gives the same result and is measurably
    faster. Ctrl-C returns the best so far. `save` names a file for the Python that rebuilds it.

    >>> A = tl.Placeholder(("N",))
    >>> a = np.ones(1000, np.float32)
    >>> best = tl.tune(A * 2, {A: a}, seconds=0.1, progress=False)
    >>> tl.build(best)(a)[:3]
    array([2., 2., 2.], dtype=float32)
    """
    from tqdm import tqdm  # most programs never pay for this import

    start = time.perf_counter()
    if save is not None:
        _check_place(save)
    search = _Search(outputs, inputs, sizes, fast_math)
    layout = "{desc}{percentage:3.0f}% |{bar}| {n:.0f}/{total:.0f} s{postfix}"
    bar = tqdm(
        total=max(check_seconds(seconds), 1e-3), desc="tuning ", bar_format=layout, disable=not progress
    )
    with bar, contextlib.suppress(KeyboardInterrupt):
        for tried in search.run(start + seconds):
            bar.set_postfix_str(f"{tried} tried, {search.speedup:.2f}x", refresh=False)
            bar.update(min(time.perf_counter() - start, bar.total) - bar.n)
        bar.update(bar.total - bar.n)
    if save is not None:
        _save(search.best, save)
    return search.best


def _check_place(path: PathLike) -> None:
    with writing_to(path):
        subject = f"cannot save the schedule as {os.fspath(path)!r}"
        if not Path(path).parent.is_dir():
            raise ArgumentError(f"{subject}: its folder does not exist.")
        if Path(path).is_dir():
            raise ArgumentError(f"{subject}: that is a folder. Name a file.")
        refuse_foreign(path, _OUR_MODULE.fullmatch)
        check_writable(path)


def _save(schedule: Schedule, path: PathLike) -> None:
    module = as_module(schedule)
    try:
        _check_place(path)  # the search was long
        with writing_to(path), replacing(path) as [file]:
            file.write(module.encode())
    except ArgumentError as error:
        raise ArgumentError(f"{error} The search is not lost. Save this by hand:\n\n{module}") from None


def as_module(schedule: Schedule) -> str:
    steps = str(schedule)
    parameters = dict.fromkeys(
        steps.partition("\n")[0].removeprefix("s = tl.Schedule(").strip("[])").split(", ")
    )
    body = textwrap.indent(f"{steps}\nreturn s\n", "    ")
    return f"import tensorlang as tl\n\n\ndef schedule({', '.join(parameters)}):\n{body}"


class _Search:
    def __init__(
        self, outputs: Tensor | Sequence[Tensor], inputs: Mapping[Any, Any], sizes: Any, fast_math: bool
    ) -> None:
        is_mapping = isinstance(inputs, Mapping)
        if not is_mapping or not all(
            isinstance(t, Tensor) and isinstance(t.buffer.source, Input) for t in inputs
        ):
            raise ArgumentError("tune takes a mapping from each Placeholder to an array, as in {A: a, B: b}.")
        self.outputs, self.inputs, self.fast_math = outputs, inputs, fast_math
        self.keywords = {} if sizes is None else {"sizes": sizes}
        plain = Schedule(outputs)
        shapes = [(t.buffer, as_argument(a, t.buffer, "input").shape) for t, a in inputs.items()]
        bound = bind_sizes(shapes, plain.sizes(), sizes)
        self.hints = {var.name: size for var, size in bound.items() if var in plain.sizes()}
        self.results = plain.results
        reductions = [stage.body.reduction for stage in plain.all_stages() if stage.body.reduction]
        self.may_round = fast_math or any(start.dtype.is_inexact for r in reductions for start in r.initial)
        self.choices = Choices()
        self.best = choose_steps(plain, self.hints, host_target(), self.choices)
        self.speedup = 1.0

    def run(self, deadline: float) -> Iterator[int]:
        """Counts the candidates, and keeps `best` current throughout."""
        leader, expected = self._prepare(self.choices, self.best)
        seen, tried = {tuple(self.best.steps)}, {frozenset(leader.choices.ranks.items())}
        while time.perf_counter() < deadline:
            if (
                ranks := next((r for r in _rivals(leader.choices) if frozenset(r.items()) not in tried), None)
            ) is None:
                return
            tried.add(frozenset(ranks.items()))
            choices = Choices(ranks)
            try:
                schedule = choose_steps(Schedule(self.outputs), self.hints, host_target(), choices)
                if tuple(schedule.steps) in seen:
                    continue
                seen.add(tuple(schedule.steps))
                candidate, found = self._prepare(choices, schedule)
            except MemoryError:
                continue
            if all(map(self._agree, found, expected)) and (gain := _gain(candidate, leader)):
                leader, self.best, self.speedup = candidate, schedule, self.speedup * gain
            yield len(seen) - 1

    def _prepare(self, choices: Choices, schedule: Schedule) -> tuple[_Candidate, list[Any]]:
        kernel = build(schedule, list(self.inputs), fast_math=self.fast_math)
        call = functools.partial(kernel, *self.inputs.values(), **self.keywords)
        result = call()
        results = result if isinstance(result, tuple) else (result,)
        arrays = [as_argument(r, buffer, "output") for r, buffer in zip(results, self.results, strict=True)]
        return _Candidate(choices, schedule, functools.partial(call, out=result)), arrays

    def _agree(self, found: Any, expected: Any) -> bool:
        """Exactly, unless a schedule is free to round differently."""
        if expected.dtype.kind in "biu":
            return bool(np.array_equal(found, expected))
        slack = float(np.spacing(expected.dtype.type(1).real)) ** 0.5 / 4 * self.may_round
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        found, expected = found.astype(wide), expected.astype(wide)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return bool(np.allclose(found, expected, rtol=0, atol=slack * scale, equal_nan=True))


def _rivals(choices: Choices) -> Iterator[dict[Hashable, int]]:
    """Each differs in one decision. Second choices come before third ones, and the closest of them first."""
    moves = [
        (rank, regret, n, decision)
        for n, (decision, regrets) in enumerate(choices.regrets.items())
        for rank, regret in enumerate(regrets)
    ]
    return ({**choices.ranks, decision: rank} for rank, _, _, decision in sorted(moves))


def _gain(candidate: _Candidate, leader: _Candidate) -> float | None:
    """How many times faster it is, if it wins every bout. Taking turns cancels the machine's drift."""
    ratios = []
    for bout in range(_BOUTS):
        pair = (candidate, leader)[:: 1 if bout % 2 else -1]
        times = {each is leader: median_seconds(each.call, _BOUT_SECONDS) for each in pair}
        if times[False] > _GAIN * times[True]:
            return None
        ratios.append(times[True] / times[False])
    return min(ratios)
