"""Any call of a kernel: its arguments are checked, copied where they must be, and passed to the code."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tensorlang.codegen import abi
from tensorlang.errors import ArgumentError, BoundsError, user_facing
from tensorlang.ir.arrays import Array, aligned_copy, aligned_empty, release_pages
from tensorlang.ir.expr import Buffer
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.printer import label
from tensorlang.lang.arguments import as_argument
from tensorlang.lang.quantized import public_array
from tensorlang.reference.sizes import bind_sizes, shape_at
from tensorlang.runtime.compiled import Compiled
from tensorlang.runtime.host import require_runnable
from tensorlang.runtime.loader import Library, process_symbols
from tensorlang.runtime.support import once, support

ALIGNED_FROM = 1 << 14  # bytes; a smaller output gains less from alignment than it costs to make

_EntryPoint = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_ERRORS = {"ArgumentError": ArgumentError, "BoundsError": BoundsError, "MemoryError": MemoryError}
_loaded: weakref.WeakValueDictionary[bytes, Library] = weakref.WeakValueDictionary()  # by object code


@once
def _imports() -> dict[str, int]:
    return process_symbols(abi.LIBRARY_SYMBOLS) | {
        name: support().address(name) for name in abi.RUNTIME_SYMBOLS
    }


class Caller:
    """Owns a kernel's loaded code and constants."""

    def __init__(self, compiled: Compiled, arrays: Sequence[Array]) -> None:
        require_runnable(compiled.target)
        self.compiled = compiled
        self.advice = ""  # for a call with the wrong arguments
        code = compiled.object_code
        self.library = _loaded.get(code) or _loaded.setdefault(code, Library(code, _imports()))
        self.constants = [
            arrays[each] if isinstance(each, int) else aligned_copy(np.frombuffer(each, np.uint8))
            for each in compiled.constants
        ]
        self._check = _EntryPoint(self.library.address(abi.CHECK))
        self._run = _EntryPoint(self.library.address(abi.RUN))
        self._Report = ctypes.c_int64 * compiled.report_length
        self._Extents = ctypes.c_int64 * sum(len(buffer.shape) for buffer in compiled.arguments)
        if compiled.prepared:
            self._set_up()
            for array in arrays:  # what was packed is not read again
                release_pages(array)

    @in_default_float_mode
    def _set_up(self) -> None:
        compiled = self.compiled
        self.constants += [
            _new_array(buffer, shape_at(buffer, {}), "storage") for buffer in compiled.prepared
        ]
        addresses = [0] * len(compiled.arguments) + [array.ctypes.data for array in self.constants]
        setup, report = _EntryPoint(self.library.address(abi.SETUP)), self._Report()
        if setup((ctypes.c_void_p * len(addresses))(*addresses), None, report):
            self.fail(bytes(report))

    @user_facing
    def __call__(
        self, /, *positional: object, out: object = None, sizes: object = None, **named: object
    ) -> Any:
        compiled = self.compiled
        count = len(compiled.inputs)
        given_inputs = self.given_inputs(positional[:count], named)
        given_outputs = self.given_outputs(positional[count:], out)
        inputs = [
            as_argument(v, buffer, "input") for v, buffer in zip(given_inputs, compiled.inputs, strict=True)
        ]
        outputs = [
            None if value is None else as_argument(value, buffer, "output")
            for value, buffer in zip(given_outputs, compiled.outputs, strict=True)
        ]
        arrays = zip(compiled.arguments, [*inputs, *outputs], strict=True)
        values, shapes = self.bind([(b, array.shape) for b, array in arrays if array is not None], sizes)
        self._refuse_shared_outputs(outputs)

        # The caller's own memory, not copies of it: a call that fails must leave that whole.
        originals = [v if isinstance(v, np.ndarray) else x for v, x in zip(given_inputs, inputs, strict=True)]
        inputs = [array if array.flags.c_contiguous else aligned_copy(array) for array in inputs]
        written = [
            array
            if array is not None and self._can_write_directly(n, array, originals)
            else _new_array(compiled.outputs[n], shapes[n], "output")
            for n, array in enumerate(outputs)
        ]
        addresses = [array.ctypes.data for array in (*inputs, *written, *self.constants)]
        report = self._Report()
        if self._run((ctypes.c_void_p * len(addresses))(*addresses), values, report):
            self.fail(bytes(report))
        for array, result in zip(outputs, written, strict=True):
            if array is not None and array is not result:
                np.copyto(array, result)
        results = [
            public_array(new, buffer.dtype) if given is None else given
            for given, new, buffer in zip(given_outputs, written, compiled.outputs, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    def bind(
        self, shapes: Sequence[tuple[Buffer, Sequence[int]]], sizes: object
    ) -> tuple[ctypes.Array[ctypes.c_int64], list[tuple[int, ...]]]:
        """The sizes for the code, once they have passed its checks, and the shapes of the outputs."""
        compiled = self.compiled
        bound = bind_sizes(shapes, compiled.sizes, sizes)
        output_shapes = [shape_at(buffer, bound) for buffer in compiled.outputs]
        values = (ctypes.c_int64 * len(compiled.sizes))(*[bound[size] for size in compiled.sizes])
        report = self._Report()
        if self._check(values, self._Extents(), report):
            self.fail(bytes(report))
        return values, output_shapes

    @user_facing
    def fail(self, report: bytes) -> None:
        code, *values = memoryview(report).cast("q")
        message = self.compiled.messages[code - 1]
        rest = [f"{value}{piece}" for value, piece in zip(values, message.text[1:], strict=False)]
        raise _ERRORS[message.error](message.text[0] + "".join(rest))

    def given_inputs(self, positional: Sequence[object], named: Mapping[str, object]) -> list[object]:
        inputs = self.compiled.inputs
        given = dict(enumerate(positional))
        for name, value in named.items():
            places = [n for n, buffer in enumerate(inputs) if buffer.name == name]
            if len(places) > 1:
                raise ArgumentError(f"{len(places)} inputs are named {label(name)}. Pass them by position.")
            if not places:
                raise ArgumentError(f"no input is named {label(name)}. {self.usage()}")
            if places[0] in given:
                raise ArgumentError(f"input {label(name)} is given both by position and by name.")
            given[places[0]] = value
        if missing := [label(buffer.name) for n, buffer in enumerate(inputs) if n not in given]:
            subject = f"input {missing[0]} is" if len(missing) == 1 else f"inputs {', '.join(missing)} are"
            raise ArgumentError(f"{subject} missing. {self.usage()}")
        return [given[n] for n in range(len(inputs))]

    def given_outputs(self, positional: Sequence[object], out: object) -> Sequence[object]:
        count = len(self.compiled.outputs)
        found = len(self.compiled.inputs) + len(positional)
        if positional and not self.compiled.outputs_by_position:
            raise ArgumentError(
                f"too many arguments: expected {len(self.compiled.inputs)}, found {found}. {self.usage()} "
                "To fill an array, pass it as out=. An output goes by position only where the inputs were "
                "listed, as in tl.build(C, [A, B])."
            )
        if len(positional) > count:
            raise ArgumentError(f"{found} arguments are too many. {self.usage()}")
        if out is None:
            return [*positional, *[None] * (count - len(positional))]
        if positional:
            raise ArgumentError(f"outputs are given both by position and as out=. {self.usage()}")
        if isinstance(out, list):
            raise ArgumentError(f"out= must be an array or a tuple of them, found a list. {self.usage()}")
        given = out if isinstance(out, tuple) else (out,)
        if len(given) != count:
            raise ArgumentError(
                f"out= must be a tuple with an array or None for each output: expected {count}, "
                f"found {len(given)}. {self.usage()}"
            )
        return given

    def usage(self) -> str:
        inputs, outputs = (
            ", ".join(label(buffer.name) for buffer in buffers)
            for buffers in (self.compiled.inputs, self.compiled.outputs)
        )
        signature = (
            f"{label(self.compiled.name)} takes the inputs ({inputs}) and gives the outputs ({outputs})."
        )
        return f"{signature} {self.advice}".rstrip()

    def _refuse_shared_outputs(self, outputs: Sequence[Array | None]) -> None:
        named = zip(self.compiled.outputs, outputs, strict=True)
        given = [(label(buffer.name), array) for buffer, array in named if array is not None]
        for n, (name, array) in enumerate(given):
            for earlier_name, earlier in given[:n]:
                if _share_elements(earlier, array):
                    raise ArgumentError(
                        f"outputs {earlier_name} and {name} overlap in memory, so one would overwrite the "
                        "other. Pass separate arrays."
                    )

    def _can_write_directly(self, position: int, output: Array, inputs: Sequence[Array]) -> bool:
        def is_harmless(n: int, array: Array) -> bool:
            return not np.may_share_memory(array, output) or (
                (n, position) in self.compiled.in_place
                and (array.ctypes.data, array.nbytes, array.itemsize)
                == (output.ctypes.data, output.nbytes, output.itemsize)
            )

        is_plain = output.flags.c_contiguous and output.dtype.isnative
        return is_plain and all(is_harmless(n, array) for n, array in enumerate(inputs))


def _share_elements(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return False  # such strides are filled from copies, one after the other


def _new_array(buffer: Buffer, shape: tuple[int, ...], role: Literal["output", "storage"]) -> Array:
    dtype = buffer.dtype.numpy
    is_small_output = role == "output" and math.prod(shape) * dtype.itemsize < ALIGNED_FROM
    try:
        return np.empty(shape, dtype) if is_small_output else aligned_empty(shape, dtype)
    except (MemoryError, ValueError):
        raise MemoryError(f"cannot allocate {role} {label(buffer.name)}, {dtype} of shape {shape}.") from None
