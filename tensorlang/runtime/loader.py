"""Object bytes as code in this process. Nothing else knows of LLVM's JIT."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar

import llvmlite.binding as llvm

from tensorlang import system
from tensorlang.codegen.compiler import target_machine
from tensorlang.codegen.signals import signals_held
from tensorlang.runtime.host import host_target
from tensorlang.system.stacks import on_large_stack


def process_symbols(names: Iterable[str]) -> dict[str, int]:
    """Functions of the C library and of Python. A missing one raises here; the JIT would call address 0."""
    return {name: ctypes.cast(system.function(name), ctypes.c_void_p).value or 0 for name in names}


class Library:
    """Loaded code, which lasts as long as this object."""

    # Unloading waits for LLVM's lock, which a finalizer must not do, so it is left to the next load.
    # Meanwhile the engine is here, and the finalizer is a builtin, which no signal can interrupt.
    _engines: ClassVar[dict[weakref.ref[Library], Any]] = {}
    _dropped: ClassVar[list[weakref.ref[Library]]] = []

    @on_large_stack
    @signals_held()
    def __init__(self, objects: Iterable[bytes], imports: Mapping[str, int]) -> None:
        with contextlib.suppress(IndexError):  # other threads may be emptying the list too
            while True:
                del self._engines[self._dropped.pop()]
        self._addresses: dict[str, int] = {}
        for name, address in imports.items():
            llvm.add_symbol(name, address)
        # llvmlite's memory manager keeps the sections within the 2 GB that the code can address.
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), target_machine(host_target(), optimize=False), use_lmm=True
        )
        self._engines[weakref.ref(self, self._dropped.append)] = self._engine
        for code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return self.addresses([name])[0]

    def addresses(self, names: Collection[str]) -> list[int]:
        if unknown := [name for name in names if name not in self._addresses]:
            with signals_held():
                self._addresses |= {name: self._engine.get_global_value_address(name) for name in unknown}
        for name in names:
            assert self._addresses[name], f"the object code has no symbol {name}"
        return [self._addresses[name] for name in names]
