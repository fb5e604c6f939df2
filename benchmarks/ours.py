"""tensorlang's contenders."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import pkgutil
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import tensorlang as tl
from benchmarks.catalog.case import Program, program_of
from benchmarks.definitions import define
from benchmarks.harness import data
from benchmarks.harness.contenders import Entry
from benchmarks.harness.job import Array, Call, Job, ufunc_call
from benchmarks.references import values
from benchmarks.schedules import schedule
from benchmarks.workloads import FAST_MATH, QUANTUM, ZERO_POINTS
from tensorlang.runtime.support import get_num_threads, take_peak_scratch

_TUNING_SECONDS = 60


def _built(job: Job, program: Program, steps: tl.Schedule | None = None) -> Call:
    kernel = tl.build(program.outputs if steps is None else steps, program.inputs, **program.options)
    out = job.out if len(program.outputs) == 1 else tuple(job.out)
    return with_scratch(ufunc_call(kernel, program.arrays, out))


def with_scratch(run: Callable[[], Any]) -> Call:
    def scratch() -> int:
        """The kernel's own scratch, the stack aside, and whatever Python and NumPy allocate around it."""
        take_peak_scratch()
        tracemalloc.start()
        run()
        _, allocated = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return take_peak_scratch() + allocated

    return Call(run, scratch=scratch)


def automatic(job: Job) -> Call:
    return _built(job, program_of(job.workload, job.inputs))


def symbolic(job: Job) -> Call:
    return _built(job, program_of(job.workload, job.inputs, symbolic=True))


def by_hand(job: Job) -> Call:
    definition = define(job.workload, job.inputs)
    options = {"fast_math": job.workload.op in FAST_MATH}
    program = Program([definition.output], definition.inputs, job.inputs, options)
    return _built(job, program, schedule(job.workload.op, definition))


def tuned(job: Job) -> Call:
    outputs, inputs, arrays, options = program = program_of(job.workload, job.inputs)
    given = dict(zip(inputs, arrays, strict=True))
    return _built(job, program, tl.tune(outputs, given, _TUNING_SECONDS, progress=False, **options))


def operator(job: Job) -> Call:
    dtype = job.workload.result.dtype

    def typed(array: Array) -> Any:
        if dtype not in ZERO_POINTS:
            return array
        return tl.QuantizedArray(array, getattr(tl, dtype)(QUANTUM, ZERO_POINTS[dtype]))

    return with_scratch(ufunc_call(getattr(tl.ops, job.workload.op), [typed(job.inputs[0])], typed(job.out)))


def on_values(job: Job) -> Call:
    name, out = str(job.workload.options["name"]), job.out
    if job.workload.op == "random":
        seed, draw = tl.Placeholder((), "int64"), getattr(tl.random, name)
        kernel = tl.build(tl.Compute(out.shape, lambda i: draw(seed, i, dtype=out.dtype)))
        return Call(lambda: kernel(0, out=out), lambda _: values.levels(name, out))
    if name in values.FORMULAS or name == "matmul":
        tensors = [tl.Placeholder(x.shape, x.dtype) for x in job.inputs]
        return Call(ufunc_call(tl.build(values.function(name)(*tensors), tensors), job.inputs, out))
    return values.filling(getattr(tl.ops, name), job)


def from_sympy(job: Job) -> Call:
    from benchmarks.references.symbolic import formula  # the other suites need no sympy

    symbols, entries = formula(str(job.workload.options["name"]))
    inputs = {symbol: tl.Placeholder(("N",), "float64") for symbol in symbols}
    outputs = tl.Compute(("N",), lambda i: tl.from_sympy(entries, {s: x[i] for s, x in inputs.items()}))
    kernel = tl.build(list(outputs), list(inputs.values()))
    return Call(lambda: kernel(*job.inputs), lambda result: np.reshape(result, job.out.shape))


def time_build(entry: Entry) -> float:
    """Seconds from definition to callable with the cache off, in a fork of a process that only imports."""
    for module in pkgutil.walk_packages(tl.__path__, "tensorlang."):
        if not module.name.startswith(("tensorlang.onnx", "tensorlang.display")):  # they need extras
            importlib.import_module(module.name)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_build_once, entry).result()


def _build_once(entry: Entry) -> float:
    workload = entry.workload
    os.environ["TENSORLANG_CACHE"] = "off"
    job = Job(workload, data.make_inputs(workload), data.allocate(workload.result), get_num_threads())
    start = time.perf_counter()
    pkgutil.resolve_name(entry.contender.function)(job)
    return time.perf_counter() - start
