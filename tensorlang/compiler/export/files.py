"""One object file for a program: its code, its C interface and a copy of the runtime.

The runtime's symbols are weak, so all the kernels in a program share one thread pool.
"""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorlang.codegen.compiler import compile_object
from tensorlang.codegen.writer import merged_modules
from tensorlang.compiler.compile import compile_program
from tensorlang.compiler.export.header import header_text, is_our_header
from tensorlang.compiler.export.wrapper import wrapper_text
from tensorlang.compiler.layouts import can_be_strided
from tensorlang.errors import ArgumentError
from tensorlang.ir.arrays import Array
from tensorlang.ir.layout import Layout, Layouts, stride_size
from tensorlang.ir.printer import label
from tensorlang.ir.program import Program
from tensorlang.lang.expression import as_name
from tensorlang.runtime.compiled import Compiled
from tensorlang.runtime.saving import refuse_foreign, replacing, writing_to
from tensorlang.runtime.support import support_text
from tensorlang.target import Target

_OBJECT_MAGIC = (b"\x7fELF", b"\x64\x86")  # the second is COFF for x86-64
_UNNAMED = ("compute", "recurrence", "scatter", "graph", "<lambda>")  # two such would clash in one program


def export_files(
    program: Program, target: Target, path: str | os.PathLike[str], name: str | None, strided: object
) -> tuple[Path, Path]:
    if not isinstance(path, str | os.PathLike) or Path(path).name in ("", ".."):
        raise ArgumentError(f"export needs the name of a file, such as 'build/blur', found {path!r}.")
    if target.system == "macos":
        raise ArgumentError(f"export writes objects for Linux and Windows, not {target.triple}.")
    stem = re.sub(r"\.[oh]$", "", str(Path(path)))
    object_file, header = Path(f"{stem}.o"), Path(f"{stem}.h")
    name = as_name(name, header.stem if program.name in _UNNAMED else program.name)
    program = dataclasses.replace(program, name=name, layouts=_layouts(program, strided))
    compiled, arrays = compile_program(program, target)
    linked = dataclasses.replace(target, triple=target.triple.removesuffix("-elf"))  # as linkers there expect
    code = compile_object(_program_text(compiled, arrays), linked)
    declarations = header_text(compiled).encode()
    with writing_to(path):
        refuse_foreign(object_file, _is_our_object)
        refuse_foreign(header, is_our_header)
        object_file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(object_file, header) as files:
            for file, content in zip(files, (code, declarations), strict=True):
                file.write(content)
    return object_file, header


def _layouts(program: Program, strided: object) -> Layouts:
    arguments = program.inputs + program.outputs
    if not isinstance(strided, bool | Mapping):
        raise ArgumentError(f"strided= must be True, or a dict such as {{'image': 1}}, found {strided!r}.")
    counts = strided if isinstance(strided, Mapping) else {}
    for name in counts.keys() - {each.name for each in arguments}:
        names = ", ".join(label(each.name) for each in arguments)
        raise ArgumentError(f"strided= names {name!r}, which is not an argument. Those are: {names}.")
    layouts: list[Layout | None] = []
    sizes = map(stride_size, itertools.count())
    for position, buffer in enumerate(arguments):
        name, rank = label(buffer.name), len(buffer.shape)
        count = counts.get(buffer.name, strided is True and rank > 1)
        if not isinstance(count, int) or not 0 <= count <= rank:
            raise ArgumentError(f"{name} has rank {rank}, so it takes 0 to {rank} strides, not {count!r}.")
        if count and not can_be_strided(program, position):
            raise ArgumentError(
                f"{name} is reshaped, so it must be dense. Name the other arrays in strided=."
            )
        strides = (*itertools.islice(sizes, count), *[None] * (rank - count))
        layouts.append(Layout(tuple(range(rank)), strides) if count else None)
    return tuple(layouts) if any(layouts) else ()


def _is_our_object(content: bytes) -> bool:
    """By a symbol of the runtime that no header declares, so that a caller's object does not hold it."""
    return content.startswith(_OBJECT_MAGIC) and b"tensorlang_reset_scratch\0" in content


def _program_text(compiled: Compiled, arrays: Sequence[Array]) -> str:
    target = compiled.target
    kernel = re.sub(r"^define (?!internal)", "define internal ", compiled.llvm_ir, flags=re.MULTILINE)
    runtime = support_text(target, ("standalone", f"standalone_{target.system}"))
    # The copy that the linker keeps may serve a kernel for a lesser CPU.
    cpu, features = ("x86-64", "+sse2") if target.is_x86 else ("generic", "+neon")
    runtime = runtime.replace(
        " nounwind {", f' nounwind "target-cpu"="{cpu}" "target-features"="{features}" {{'
    )
    return merged_modules([kernel, _shared(runtime, target), wrapper_text(compiled, arrays)])


def _shared(runtime: str, target: Target) -> str:
    """The linker keeps one copy of each public symbol. In COFF that takes a section for each, a comdat."""
    runtime = re.sub(r"^(define|@\w+ =) (?!internal)", r"\1 weak ", runtime, flags=re.MULTILINE)
    if target.system != "windows":
        return runtime
    runtime = re.sub(r"^(define weak .*?@(\w+)\(.*) {", r"$\2 = comdat any\n\1 comdat {", runtime, flags=re.M)
    return re.sub(r"^(@(\w+) = weak [^;\n]*)", r"$\2 = comdat any\n\1, comdat", runtime, flags=re.M)
