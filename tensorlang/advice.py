"""What users of TVM, Halide and NumPy try first, and what to write instead."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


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
        "split tile fuse reorder vectorize unroll parallel compute_at inline": (
            "That is a step of one stage: s[C].{name}(...)."
        ),
        "get_block": "A stage is s[C], and a tensor by name is s.tensor(name).",
        "get_loops axes reduce_axes": _LOOPS,
    }
)
OF_TENSOR = _table(
    {
        "op axis axes reduce_axis reduce_axes": f"With s = tl.Schedule(C): t{_LOOPS[1:]}",
        "realize numpy asnumpy eval tolist item data": "It has no values yet. Call tl.build(C) on arrays.",
        "width height size": "Its sizes are in .shape.",
        "dot matmul mm": "Write A @ B.",
        "flatten ravel squeeze unsqueeze": "Write A.reshape(shape), or index with None.",
        "permute swapaxes": "Write A.transpose(axes).",
        "sort argsort": "Write tl.ops.topk(A, k), or put NumPy code under tl.jit.",
        "copy to float double": "A tensor never changes, so it needs no copy. For another type, use astype.",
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
OF_MODEL = OF_KERNEL | _table(
    {"script lower loops": 'The loops are tl.show(model, "loops"), or model.kernels[0].script().'}
)
_OF_A_TRACE = 'Its loops depend on its arguments: write model = f.build(x), and tl.show(model, "loops").'
OF_JITTED = _table(
    {
        "script lower compile trace kernels llvm_ir assembly inspect_types inspect_asm": _OF_A_TRACE,
        "benchmark profile export": "Build it for some arguments first: f.build(x).{name}(...).",
        "py_func": "The plain function is f.__wrapped__.",
    }
)
OF_ELEMENT = _table(
    {
        "sum prod max min argmax argmin any all": (
            "Reduce an element over an axis: tl.{name}(A[i, k], axis=k)."
        ),
        "mean": "Write tl.sum(A[i, k], axis=k) / K.",
        "shape size ndim T": "It is one element. Ask the tensor that it was read from.",
        "exp log sqrt sin cos tanh abs sigmoid floor ceil clip pow": "Write tl.{name}(x).",
        "float int to cast": "Write x.astype(dtype).",
    }
)
OF_FUNCTION = _table({"build compile run": "Write kernel = tl.build(function), and call that."})
OF_GRAPH = _table(
    {
        "build compile run lower": "Write model = tl.build(g), and call that.",
        "placeholder parameter": "Write g.input(shape, dtype).",
    }
)
OF_MODULES = {
    "ops": _table(
        {"relu": OF_PACKAGE["relu"].replace("tl.", "tl.ops."), "dot": "Write tl.ops.matmul(a, b)."}
    ),
    "random": _table(
        {
            "rand random": "Write tl.random.uniform(seed, i).",
            "randn standard_normal": "Write tl.random.normal(seed, i).",
            "randint integers": "Write tl.random.bits(seed, i) % n.",
            "seed default_rng key PRNGKey": (
                "There is no state: each call takes a seed, and counters such as i."
            ),
        }
    ),
    "passes": _table({"fuse_chains": "tl.build joins chains by itself, as it schedules them."}),
}

# For a call whose arguments do not fit, by the function's name.
OF_CALLS = _table(
    {
        "sum prod argmax argmin any all": "With k = tl.ReduceAxis(K), write tl.{name}(A[i, k], axis=k).",
        "max min": (
            "Over an axis, write tl.{name}(A[i, k], axis=k). Of two values, write tl.{name}imum(x, y)."
        ),
        "maximum": "It takes two values. Over an axis, write tl.max(A[i, k], axis=k).",
        "minimum": "It takes two values. Over an axis, write tl.min(A[i, k], axis=k).",
        "where": "It needs a value for both sides. To leave a term out of a sum, give 0 for the other.",
        "jit": (
            "Threads and the cache need no option. Bools, strings and None are static by themselves, "
            "and strict=True refuses any step in NumPy."
        ),
        "clip": "Give None for a bound that you do not want.",
        "choose": "The choices go in one list.",
        "uniform normal bits": (
            "It gives one value for each seed and counter, as in tl.random.{name}(7, i, j)."
        ),
        "Compute": "Write tl.Compute((M, N), lambda i, j: ...). One with no shape is a tl.Func.",
        "Constant": "It has its array's type, so convert the array first.",
        "Dim": "Its value comes from the arrays at the call. A fixed size is an int.",
        "Schedule": "Several outputs go in one list.",
        "split": "It returns the new loops: outer, inner = s[C].split(i, 16), where the inner has 16 steps.",
        "tile": "Write io, jo, ii, ji = s[C].tile(i, j, 8, 8).",
        "parallel": "Split the loop first for larger tasks. tl.set_num_threads sets the number of threads.",
        "compute_at store_at": "Name the reader and one of its loops: s[B].{name}(C, s[C].axes[0]).",
        "cache_read cache_write": (
            "There are no memory scopes. Place the tensor that it returns with compute_at."
        ),
    }
)


# For an object that is given where a definition is wanted, by the name of its class or of a base.
_OF_OTHER_KINDS = _table(
    {
        "ndarray": "A definition holds Placeholders, and the arrays go to the kernel when it is called.",
        "dict": "List the Placeholders alone. The arrays go to the kernel when it is called.",
        "Expr": "Make the element a tensor: tl.Compute(shape, lambda i: ...).",
        "Schedule": "Pass the schedule's output itself.",
        "Stage": "Pass the whole schedule, or the stage's tensor.",
        "Graph": "Build a graph with tl.build(g), whose .kernels have its loops.",
        "GraphValue": "Name it with g.output, and pass the graph.",
        "Function": "It is lowered already. Its .script() has its loops.",
        "Kernel": "It is built already. tl.show(kernel) has its loops.",
        "Model StagedModel": 'It is built already. tl.show(model, "loops") has its loops.',
        "Jitted": f"A jitted function is built as it is called. {_OF_A_TRACE}",
        "function": "For a function of NumPy arrays, use tl.jit. One of indices goes in a tl.Compute.",
    }
)


def found_instead(value: object) -> str:
    """The end of a message: what it is, and what to do with such a thing."""
    kinds = [kind.__name__ for kind in type(value).__mro__]
    advice = next((_OF_OTHER_KINDS[kind] for kind in kinds if kind in _OF_OTHER_KINDS), "")
    return f"found {kinds[0]}. {advice}".rstrip()


def for_attribute(name: str, advice: Mapping[str, str], known: Iterable[str]) -> str:
    if name in advice:
        return advice[name].replace("{name}", name)
    if name.startswith("_"):  # a probe by Python or a library, which has to be quick
        return ""
    import difflib

    by_lower = {each.lower(): each for each in known if not each.startswith("_")}
    close = difflib.get_close_matches(name.lower(), by_lower, 1, 0.75)
    return f"Did you mean {by_lower[close[0]]}?" if close else "See docs/reference.md for what it has."
