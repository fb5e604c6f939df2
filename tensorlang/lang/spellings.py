"""What users of TVM, Halide and NumPy try first, and what to write instead."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping

from tensorlang.errors import UnknownName


def _table(advice: Mapping[str, str]) -> dict[str, str]:
    return {name: words for names, words in advice.items() for name in names.split()}


OF_PACKAGE = _table(
    {
        "compute": "Write tl.Compute(shape, lambda i, j: ...).",
        "placeholder ImageParam Input decl_buffer": "An input is tl.Placeholder(shape, dtype).",
        "Param": "A scalar parameter is tl.Placeholder((), dtype).",
        "create_schedule": "Write tl.Schedule(C), with the output tensor itself.",
        "RDom RVar reduce_axis": "Write tl.ReduceAxis(extent), which starts at 0.",
        "var size_var symbol": 'A size is tl.Dim("N"). The variance is tl.ops.var(x).',
        "const Buffer array asarray tensor nd": "Calls take NumPy arrays. Fixed data is tl.Constant(array).",
        "zeros ones full empty": "Write tl.Compute(shape, lambda i: 0.0), or use NumPy's for a call.",
        "select if_then_else Select cond": "Write tl.where(condition, x, y).",
        "mux": "Write tl.choose(index, choices).",
        "clamp": "Write tl.clip(x, lo, hi).",
        "cast Cast astype": "Write x.astype(dtype), or tl.convert(x, dtype) to round and saturate.",
        "saturating_cast": "Write tl.convert(x, dtype).",
        "reinterpret": "Write x.view(dtype).",
        "round": "Write tl.rint(x).",
        "relu": "Write tl.maximum(x, 0).",
        "product": "Write tl.prod(expr, axis).",
        "scan": "Write tl.Recurrence(shape, lambda S, i: S[i - 1] + ...).",
        "comm_reducer": "Write tl.reduce(combine, values, axis, initial).",
        "BoundaryConditions repeat_edge mirror_interior": "Write tl.extend(tensor, mode), or tl.pad.",
        "te tir topi relay": "The language is all in tl itself, and whole-array operators are in tl.ops.",
        "compile realize Pipeline": "Write kernel = tl.build(outputs), and call that on arrays.",
        "auto_scheduler autotvm meta_schedule": "Write tl.autoschedule(outputs), or tl.tune.",
        "njit vectorize": "Decorate a NumPy function with tl.jit. A loop is vectorized by s[C].vectorize(j).",
        "lambdify": "Write tl.from_sympy(formula, {symbol: element}) inside a Compute.",
        "dot": "Write A @ B, or tl.sum(A[i, k] * B[k, j], axis=k).",
        "pi e inf nan newaxis": "Use NumPy's or Python's own constants.",
        "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bfloat16 Float Int UInt": (
            'A type is NumPy\'s, or its name: "float32".'
        ),
    }
)
_LOOPS = "The loops are s[C].axes and s[C].reduce_axes."
OF_STAGE = _table(
    {
        "op axis reduce_axis vars loops_of get_loops": _LOOPS,
        "compute_inline": "Write s[C].inline().",
        "bind gpu_tile gpu_blocks gpu_threads": "Kernels run on CPUs. Write s[C].parallel(i).",
        "reorder_storage storage_align transform_layout": "Write s[C].layout(j, i).",
        "fold_storage": "store_at and store_root fold the storage by themselves.",
        "update": "A reduction has one stage, whose reduction loops are s[C].reduce_axes.",
        "rfactor cache_read cache_write": "That is a step of the schedule itself: s.{name}(C, ...).",
    }
)
OF_SCHEDULE = _table(
    {
        "build compile": "Write tl.build(s).",
        "lower script print_loop_nest mod": "Write print(tl.lower(s).script()).",
        "get_block": "A stage is s[C], and a tensor by name is s.tensor(name).",
        "get_loops axes reduce_axes": _LOOPS,
    }
)
OF_TENSOR = _table(
    {
        "op axis axes reduce_axis reduce_axes": f"With s = tl.Schedule(C): t{_LOOPS[1:]}",
        "realize numpy asnumpy eval tolist item data": "It has no values yet. Call tl.build(C) on arrays.",
        "width height": "Use .shape.",
        "split tile fuse reorder vectorize unroll parallel compute_at compute_root store_at inline": (
            "That is a step of a schedule: s = tl.Schedule(C), then s[C].{name}(...)."
        ),
    }
)
OF_KERNEL = _table(
    {
        "script lower loops": "The loops are tl.lower(what).script(), or tl.show(kernel).",
        "run realize": "Call the kernel itself: kernel(a, b).",
        "get_source": "The code is kernel.llvm_ir and kernel.assembly.",
        "time_evaluator": "Write kernel.benchmark(a, b).",
        "save export_library compile_to_file": "Pickle it, or write files for C with kernel.export(path).",
    }
)


def unknown_name(owner: str, name: str, advice: Mapping[str, str], known: Iterable[str]) -> UnknownName:
    if name in advice:
        fix = advice[name].replace("{name}", name)
    else:
        by_lower = {each.lower(): each for each in known if not each.startswith("_")}
        close = [] if name.startswith("_") else difflib.get_close_matches(name.lower(), by_lower, 1, 0.75)
        fix = f"Did you mean {by_lower[close[0]]}?" if close else "The reference lists what it has."
    return UnknownName(f"{owner} has no attribute {name!r}. {fix}")
