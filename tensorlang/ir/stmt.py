"""Statements, and the function that holds them."""

from __future__ import annotations

import enum
import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from tensorlang.advice import OF_FUNCTION
from tensorlang.errors import Advising, ArgumentError
from tensorlang.ir.expr import FALSE, TRUE, Buffer, Expr, Failure, Int, Var
from tensorlang.ir.node import IRNode, as_text, node


class LoopKind(enum.StrEnum):
    SERIAL = "serial"
    PARALLEL = "parallel"
    UNROLL = "unroll"
    VECTORIZE = "vectorize"


class Stmt(IRNode):
    variables: frozenset[Var]


@node
class Block(Stmt):
    """Statements in order. A Let or Allocate among them holds until the block ends."""

    statements: tuple[Stmt, ...]


NOTHING = Block(())
FOREVER: Expr = Int(1 << 62)  # the extent of a Repeat that only its condition ends


@node
class For(Stmt):
    """Run `body` for `extent` values of `var`, from `start`. An extent that is not positive is empty."""

    var: Var
    start: Expr
    extent: Expr
    kind: LoopKind
    body: Stmt
    width: int = 0  # of an unrolled or vectorized loop: a constant that the extent never exceeds


@node
class If(Stmt):
    condition: Expr
    then: Stmt
    otherwise: Stmt = NOTHING


@node
class Let(Stmt):
    """Name a value as it is now; later stores do not change it."""

    var: Var
    value: Expr


@node
class Store(Stmt):
    """Write where `mask` is true. The lanes of a vector store go to distinct elements."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr = TRUE
    streaming: Expr = FALSE  # where this scalar holds and the address allows it, bypass the caches


@node
class Allocate(Stmt):
    """Scratch with undefined contents. A dimension that is not positive makes it empty."""

    buffer: Buffer
    on_stack: bool = False


@node
class Free(Stmt):
    """Give scratch back before its block ends."""

    buffer: Buffer


@node
class Prefetch(Stmt):
    """A hint, so the element need not exist."""

    buffer: Buffer
    indices: tuple[Expr, ...]


@node
class Assert(Stmt):
    """Stop the kernel unless `ok` holds in every lane, and report the first lane where it does not."""

    ok: Expr
    failure: Failure


@node
class Invoke(Stmt):
    """Run a loop nest that was compiled on its own. It may stop the kernel with one of `failures`."""

    symbol: str
    buffers: tuple[Buffer, ...]
    sizes: tuple[Expr, ...]
    failures: tuple[Failure, ...]  # in the order of the nest's codes, which gives their values


@node
class Repeat(Stmt):
    """Run `body` for `extent` values of `var`, from 0, for as long as `condition` holds before a step."""

    var: Var
    extent: Expr
    condition: Expr
    body: Stmt


@node
class Exchange(Stmt):
    """Two buffers of scratch, of one type and shape, swap their memory."""

    first: Buffer
    second: Buffer


@node
class Fill(Stmt):
    """Store `value` for each point of `axes`, to distinct elements. It reads all before it writes any."""

    axes: tuple[Var, ...]
    extents: tuple[Expr, ...]
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@node
class Apply(Stmt):
    """Compute a tensor into `result`, with an array for each placeholder. `result` may be one of those."""

    tensor: Buffer
    placeholders: tuple[Buffer, ...]
    arrays: tuple[Buffer, ...]
    result: Buffer


@node
class Nest(Stmt):
    """Scheduled loops inside a procedure, which are compiled on their own. All free variables are sizes."""

    body: Stmt


def block(statements: Iterable[Stmt]) -> Stmt:
    """The statements in order, with no more nesting than their scopes need."""
    flat: list[Stmt] = []
    for statement in statements:
        if isinstance(statement, Block) and not any(map(declares, statement.statements)):
            flat += statement.statements
        else:
            flat.append(statement)
    return flat[0] if len(flat) == 1 and not declares(flat[0]) else Block(tuple(flat))


def declares(statement: Stmt) -> bool:
    return isinstance(statement, Let | Allocate)


def statements_of(body: Stmt) -> tuple[Stmt, ...]:
    return body.statements if isinstance(body, Block) else (body,)


@dataclass(frozen=True, eq=False, repr=False)
class Function(Advising):
    """A kernel as loops. No two of its buffers overlap, except that inputs may, and as `in_place` allows."""

    _advice = OF_FUNCTION

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    constants: tuple[Buffer, ...]  # each has `Data` as its source
    sizes: tuple[Var, ...]  # each lies between 0 and MAX_SIZE
    body: Stmt
    checks: Stmt = NOTHING  # what the sizes must satisfy; it touches no buffer and runs before the body
    in_place: frozenset[tuple[int, int]] = frozenset()  # (input, output) positions that may be one array
    last_pass: str = ""  # of those between lowering and code generation
    setup: Stmt = NOTHING  # runs once, before any call; it sees only the constants and `prepared`
    prepared: tuple[Buffer, ...] = ()  # of static shapes: the setup writes them, and the body reads them
    inputs_listed: bool = False  # by the user, who then knows where they end: outputs may follow by position
    checks_first: bool = (
        False  # whether, in place, every check on data has passed before an output is written
    )

    def script(self) -> str:
        """The loops as the source of a Python module, to read, or to step through in a debugger.

        It defines a function of the kernel's name, which takes the inputs and then the outputs as arrays, and
        fills the outputs. A Dim that no array gives is a keyword.

        >>> A = tl.Placeholder(("N",), name="A")
        >>> B = tl.Compute(A.shape, lambda i: 2 * A[i] + 0.1, name="B")
        >>> print(tl.lower(tl.Schedule(B)).script())
        import numpy as np
        <BLANKLINE>
        <BLANKLINE>
        def B(A: "float32[N]", B: "float32[N]"):
            N = A.shape[0]
            for i in range(N):
                B[i] = 2.0 * A[i] + 0.1
        """
        # The writer builds on packages above this one, and few programs need it.
        source: str = importlib.import_module("tensorlang.script.module").as_script(self)
        return source

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError("these are loops to read. To run them, write kernel = tl.build(function).")

    def __deepcopy__(self, memo: object) -> Function:
        return self

    def __repr__(self) -> str:
        return as_text(self)


@dataclass(frozen=True, eq=False, repr=False)
class Procedure(Function):
    """A program with loops and branches of its own. Only it holds Repeat, Exchange, Fill, Apply and Nest.

    It reads what it has written, and a Let may give a size its value. Scheduling it leaves no Fill or Apply.
    A call in place that fails leaves what was written by then.
    """
