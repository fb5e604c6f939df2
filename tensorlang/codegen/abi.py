"""The C interface of a compiled kernel, and what it asks of the runtime.

    int32 tensorlang_check(const int64 *sizes, int64 *extents, int64 *report)
    int32 tensorlang_setup(void *const *buffers, const int64 *sizes, int64 *report)
    int32 tensorlang_run(void *const *buffers, const int64 *sizes, int64 *report)

`buffers` holds the inputs, the outputs, the constants and the prepared buffers. The setup exists if there are
any of the last; it fills them before the first run, and reads no size, input or output. The check writes the
shapes of the inputs and outputs to `extents`, end to end, and must pass before a run. Each returns 0 or the
code of a failure, which is then in `report[0]` too, with the values for its message after it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tensorlang.ir.plain import storable

CHECK = "tensorlang_check"
SETUP = "tensorlang_setup"
RUN = "tensorlang_run"

# int32 (int32 (*task)(void *closure, int64 begin, int64 end), void *closure, int64 begin, int64 end)
PARALLEL = "tensorlang_parallel"
# void *(void **slot, int64 bytes): the block in the slot if that is large enough, else a new one, or null
RESERVE = "tensorlang_reserve"
# void (void **slots, int64 count)
RELEASE = "tensorlang_release"
RUNTIME_SYMBOLS = (PARALLEL, RESERVE, RELEASE)

# What LLVM may call in the C library, where the CPU has no instruction.
_MATH = ("ceil", "floor", "fma", "fmod", "rint", "trunc")
LIBRARY_SYMBOLS = ("memcpy", "memmove", "memset", *_MATH, *(name + "f" for name in _MATH))


@storable
@dataclass(frozen=True)
class Message:
    """A failure's error and its text, with a value between each two pieces. Code `n` is message `n - 1`."""

    error: Literal["BoundsError", "ArgumentError", "MemoryError"]
    text: tuple[str, ...]
