"""The C header of an exported kernel. It is ASCII, and valid as C99 and as C++, whatever the user's names."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

from tensorlang.ir.expr import Buffer
from tensorlang.ir.printer import label, show_shape
from tensorlang.ir.types import DType
from tensorlang.runtime.compiled import Compiled

# Of the runtime that the objects in one program share. Raise it when old and new ones could not.
ABI_VERSION = 1
STATUS = {"ArgumentError": 1, "BoundsError": 2, "MemoryError": 3}

_SHARED = f"""\
#ifndef TENSORLANG_ABI_VERSION
#define TENSORLANG_ABI_VERSION {ABI_VERSION}

enum tensorlang_status {{
  TENSORLANG_OK = 0,
  TENSORLANG_ARGUMENT_ERROR = {STATUS["ArgumentError"]},  // a bad size, a null array or an overlap
  TENSORLANG_BOUNDS_ERROR = {STATUS["BoundsError"]},    // an index out of range
  TENSORLANG_MEMORY_ERROR = {STATUS["MemoryError"]}     // no room for scratch
}};

// What went wrong in this thread's latest failed call, in UTF-8.
const char *tensorlang_last_error(void);

// The caller included. The default is TENSORLANG_NUM_THREADS, or else the CPUs that the process may use.
int tensorlang_set_num_threads(int64_t n);

// End the idle worker threads, as is needed before dlclose. A later call starts new ones.
void tensorlang_stop_threads(void);

#elif TENSORLANG_ABI_VERSION != {ABI_VERSION}
#error "These kernels come from releases of tensorlang that cannot share a program. Export them with one."
#endif"""


def symbol(name: str) -> str:
    """The prefix keeps a kernel named `exp` or `int` from being taken for C's own."""
    return _identifier("tl_", name)


def by_value(buffer: Buffer, compiled: Compiled) -> bool:
    return not buffer.shape and buffer in compiled.inputs and not buffer.dtype.is_complex


def header_text(compiled: Compiled) -> str:
    target = compiled.target
    name, arguments = symbol(compiled.name), (*compiled.inputs, *compiled.outputs)
    names = _distinct(
        [_identifier("in_", buffer.name) for buffer in compiled.inputs]
        + [_identifier("out_", buffer.name) for buffer in compiled.outputs]
        + [_identifier("dim_", size.name) for size in compiled.dims]
    )
    sizes = [f"int64_t {each}" for each in names[len(arguments) :]]
    arrays = [
        ", ".join([_parameter(buffer, each, compiled), *(f"int64_t stride{axis}_{each}" for axis in strides)])
        for buffer, each, strides in zip(arguments, names, compiled.stride_sizes, strict=False)
    ]
    shapes = [show_shape(buffer.shape).replace("\n", "; ") for buffer in arguments]
    legend = [
        f"//   {each}: {label(buffer.name)}, {buffer.dtype} of shape {shape}"
        for buffer, each, shape in zip(arguments, names, shapes, strict=False)
    ]
    rank = sum(len(buffer.shape) for buffer in compiled.outputs)
    lines = [
        f"// {label(compiled.name)}, exported by tensorlang for {target.cpu} on {target.triple}.",
        *["// Link its object file with -pthread -lm."] * (target.system == "linux"),
        f"#ifndef TENSORLANG_HEADER_{name}",
        f"#define TENSORLANG_HEADER_{name}",
        "",
        "#include <stdbool.h>",
        "#include <stdint.h>",
        "",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        "",
        _SHARED,
        "",
        "// Arrays are dense and row-major. Returns a tensorlang_status. Any thread may call it at any time.",
        *["// The exceptions are followed by the strides of their first axes, in elements."]
        * bool(compiled.layouts),
        *legend,
        f"int {name}({', '.join([*arrays, *sizes])});",
        "",
        f"// Check the sizes as a call would, and write the outputs' shapes end to end ({rank} in all).",
        f"int {name}_shapes({', '.join(['int64_t *shapes', *sizes])});",
        "",
        "#ifdef __cplusplus\n}\n#endif",
        "",
        "#endif\n",
    ]
    return "\n".join(lines).encode("ascii", "backslashreplace").decode()


def is_our_header(content: bytes) -> bool:
    return bool(re.match(rb"// .*, exported by tensorlang for ", content))


def _identifier(prefix: str, name: str) -> str:
    def spelled(match: re.Match[str]) -> str:
        return "_" if match[0].isascii() else f"u{ord(match[0]):04x}"

    return prefix + re.sub(r"\W", spelled, name, flags=re.ASCII)


def _distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        numbered = (f"{name}_{n}" for n in itertools.count(2))
        taken[next(each for each in itertools.chain([name], numbered) if each not in taken)] = None
    return list(taken)


def _parameter(buffer: Buffer, name: str, compiled: Compiled) -> str:
    element = _c_type(buffer.dtype)
    if by_value(buffer, compiled):
        return f"{element} {name}"
    return f"{'const ' if buffer in compiled.inputs else ''}{element} *{name}"


def _c_type(dtype: DType) -> str:
    """Narrow floats are their bits, and quantized values their raw integers. Complex ones are two floats."""
    if dtype.is_complex:
        return _c_type(dtype.part)
    if dtype.kind == "bool":
        return "bool"
    if dtype.is_float and dtype.bits >= 32:
        return "float" if dtype.bits == 32 else "double"
    return f"{'' if dtype.is_signed else 'u'}int{dtype.bits}_t"
