"""The native code that kernels call for threads and scratch, and its settings."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from tensorlang.codegen.compiler import LLVM_LOCK, compile_object
from tensorlang.codegen.signals import signals_held
from tensorlang.errors import ArgumentError, user_facing
from tensorlang.runtime.cache import cached
from tensorlang.runtime.host import host_target, usable_cpus
from tensorlang.runtime.loader import Library, process_symbols
from tensorlang.target import Target

MAX_THREADS = 1024  # the length of @shares in threads.ll

Made = TypeVar("Made")


def once(make: Callable[[], Made]) -> Callable[[], Made]:
    """`functools.cache` alone lets two threads each make one, and Ctrl-C leave one half made."""
    kept = functools.cache(make)

    def get() -> Made:
        if kept.cache_info().currsize:
            return kept()
        with signals_held(), LLVM_LOCK:
            return kept()

    return get


def load_source(description: str, write: Callable[[Target], str], given: Mapping[str, int]) -> Library:
    """Load text that needs no optimizer. What it declares is `given`, or else found in this process."""

    def compile_source() -> tuple[tuple[str, ...], bytes]:
        text = write(host_target())
        declared = re.findall(r"^declare .*?@(\w+)\(", text, re.MULTILINE)
        return tuple(declared), compile_object(text, host_target(), optimize=False)

    declared, code = cached(description, host_target(), compile_source)
    return Library([code], process_symbols(name for name in declared if name not in given) | dict(given))


def support_text(target: Target, *more_files: str) -> str:
    """The whole runtime of a kernel, which needs the C library and no Python."""
    names = "x86.ll" if target.is_x86 else "aarch64.ll", "threads.ll", "scratch.ll", "overlap.ll", *more_files
    return "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names)


@once
def support() -> Library:
    library = load_source("threads and scratch", support_text, {})
    stop, *resets = (
        ctypes.CFUNCTYPE(None)(library.address(f"tensorlang_{name}"))
        for name in ("stop_threads", "reset_threads", "reset_scratch")
    )
    _variable(library, "threads").value = _default_threads()
    # A system that overcommits would grant more, and kill the process when it is used.
    _variable(library, "scratch_limit").value = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for reset in resets:
        reset()
        os.register_at_fork(after_in_child=reset)
    os.register_at_fork(before=stop)  # Python warns of a fork while other threads exist
    return library


def _variable(library: Library, name: str) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(library.address(f"tensorlang_{name}"))


def _default_threads() -> int:
    if setting := os.environ.get("TENSORLANG_NUM_THREADS", "").strip():
        return _thread_count(int(setting) if setting.isdecimal() else setting, "TENSORLANG_NUM_THREADS")
    return min(usable_cpus(), _share_of_a_worker(), MAX_THREADS)


def _share_of_a_worker() -> int:
    """Dask and joblib tell each of their worker processes how many CPUs it may use, in OpenMP's variable."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    if not share.isdecimal():
        return MAX_THREADS
    import multiprocessing

    return max(int(share), 1) if multiprocessing.parent_process() else MAX_THREADS


def _thread_count(n: object, role: str) -> int:
    if isinstance(n, bool) or not isinstance(n, int | np.integer) or not 1 <= n <= MAX_THREADS:
        raise ArgumentError(f"{role} must be an integer between 1 and {MAX_THREADS}, found {n!r}.")
    return int(n)


@user_facing
def set_num_threads(n: int) -> None:
    """Run parallel loops on `n` threads, the caller included."""
    _variable(support(), "threads").value = _thread_count(n, "the number of threads")


def get_num_threads() -> int:
    return _variable(support(), "threads").value


def scratch_in_use() -> int:
    """The bytes of scratch that running kernels hold. Scratch on the stack is not counted."""
    return _variable(support(), "scratch_in_use").value


def take_peak_scratch() -> int:
    """The most bytes of scratch in use at once, on all threads together, since this was last called."""
    peak = _variable(support(), "scratch_peak")
    most, peak.value = peak.value, 0
    return most
