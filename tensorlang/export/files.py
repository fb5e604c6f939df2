"""One object file for a function: the kernel, its C interface and a copy of the runtime.

The runtime's symbols are weak, so all the kernels in a program share one thread pool.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tensorlang.codegen.compiler import compile_object
from tensorlang.codegen.module import emit_module
from tensorlang.errors import ArgumentError
from tensorlang.export.header import header_text, is_our_header
from tensorlang.export.wrapper import wrapper_text
from tensorlang.ir import make
from tensorlang.ir.expr import Expr, Failure, Var
from tensorlang.ir.printer import label
from tensorlang.ir.stmt import Assert, Function, Stmt, block
from tensorlang.ir.types import FLOAT64, MAX_SIZE
from tensorlang.lang.expression import as_name
from tensorlang.runtime.saving import refuse_foreign, replacing, writing_to
from tensorlang.runtime.support import support_text
from tensorlang.target import Target

_MOST_ELEMENTS = 2.0**56  # no address space holds more, and their bytes still fit 64 bits
_UNNAMED = ("compute", "recurrence", "scatter", "graph", "<lambda>")  # two such would clash in one program


def export_files(
    function: Function, target: Target, path: str | os.PathLike[str], name: str | None
) -> tuple[Path, Path]:
    """`function` has been through every pass."""
    if not isinstance(path, str | os.PathLike) or Path(path).name in ("", ".."):
        raise ArgumentError(f"export needs the name of a file, such as 'build/blur', found {path!r}.")
    if "linux" not in target.triple:
        raise ArgumentError(f"export writes objects for Linux, not {target.triple}. Name such a target.")
    stem = re.sub(r"\.[oh]$", "", str(Path(path)))
    object_file, header = Path(f"{stem}.o"), Path(f"{stem}.h")
    name = as_name(name, header.stem if function.name in _UNNAMED else function.name)
    function = _for_c(dataclasses.replace(function, name=name))
    code = compile_object(_program_text(function, target), target)
    declarations = header_text(function, target).encode()
    with writing_to(path):
        refuse_foreign(object_file, _is_our_object)
        refuse_foreign(header, is_our_header)
        object_file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(object_file, header) as files:
            for file, content in zip(files, (code, declarations), strict=True):
                file.write(content)
    return object_file, header


def _is_our_object(content: bytes) -> bool:
    """By a symbol of the runtime that no header declares, so that a caller's object does not hold it."""
    return content.startswith(b"\x7fELF") and b"tensorlang_reset_scratch\0" in content


def _for_c(function: Function) -> Function:
    """Its sizes go in an order that no schedule changes, and its checks take on those that Python makes."""
    axes = [size for buffer in (*function.inputs, *function.outputs) for size in buffer.shape]
    others = sorted(function.sizes, key=lambda size: size.name)
    sizes = tuple(dict.fromkeys([*(size for size in axes if isinstance(size, Var)), *others]))
    ranges = (_in_range(size, f"the size {size}") for size in sizes)
    checks = block([*ranges, function.checks, *_array_checks(function)])
    return dataclasses.replace(function, sizes=sizes, checks=checks)


def _array_checks(function: Function) -> Iterator[Stmt]:
    for buffer in (*function.inputs, *function.outputs):
        name = label(buffer.name)
        for axis, size in enumerate(buffer.shape):
            if size.variables and not isinstance(size, Var):
                yield _in_range(size, f"axis {axis} of {name}")
        if len(buffer.shape) > 1:
            count = functools.reduce(make.mul, [make.cast(FLOAT64, size) for size in buffer.shape])
            text = (
                f"{name} cannot have shape (",
                *[", "] * (len(buffer.shape) - 1),
                "): no array is so large.",
            )
            too_many = make.gt(count, make.const(_MOST_ELEMENTS, FLOAT64))
            yield Assert(make.negate(too_many), Failure("ArgumentError", text, buffer.shape))


def _in_range(size: Expr, role: str) -> Stmt:
    failure = Failure("ArgumentError", (f"{role} must lie between 0 and 2**40, found ", "."), (size,))
    return Assert(make.all_of([make.ge(size, 0), make.le(size, MAX_SIZE)]), failure)


def _program_text(function: Function, target: Target) -> str:
    kernel, messages = emit_module(function, target)
    kernel = re.sub(r"^define (?!internal)", "define internal ", kernel, flags=re.MULTILINE)
    runtime = support_text(target, "standalone.ll")
    runtime = re.sub(r"^(define|@\w+ =) (?!internal)", r"\1 weak ", runtime, flags=re.MULTILINE)
    # The copy that the linker keeps may serve a kernel for a lesser CPU.
    cpu, features = ("x86-64", "+sse2") if target.is_x86 else ("generic", "+neon")
    runtime = runtime.replace(
        " nounwind {", f' nounwind "target-cpu"="{cpu}" "target-features"="{features}" {{'
    )
    return _declared_once("\n".join([kernel, runtime, wrapper_text(function, messages, target)]))


def _declared_once(text: str) -> str:
    known = set(re.findall(r"^define [^@]*@([\w.]+)\(", text, re.MULTILINE))

    def unless_known(declaration: re.Match[str]) -> str:
        is_new = declaration[1] not in known
        known.add(declaration[1])
        return declaration[0] if is_new else ""

    return re.sub(r"^declare [^@]*@([\w.]+)\(.*", unless_known, text, flags=re.MULTILINE)
