"""Who competes. Only a library's own worker imports it."""

from __future__ import annotations

from dataclasses import dataclass

from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Contender:
    label: str
    library: str  # contenders of one library share a worker process
    function: str  # "module:name", from a Job to a Call
    fast_math: bool = False  # whether it may reorder and fuse float arithmetic
    caller_works: bool = True  # whether the calling thread takes a share of the work, rather than waits

    @property
    def is_ours(self) -> bool:
        return self.library == "tensorlang"


@dataclass(frozen=True)
class Entry:
    """A contender on a workload, under a label that is unique in its row."""

    contender: Contender
    workload: Workload
    note: str = ""

    @property
    def label(self) -> str:
        return f"{self.contender.label}, {self.note}" if self.note else self.contender.label


@dataclass(frozen=True)
class Row:
    """Entries that take turns, so that their times can be compared."""

    name: str
    entries: list[Entry]
    time_build: Contender | None = None  # whose way from definition to callable is timed too
    tunes: bool = False  # whether preparing an entry takes timings, so that nothing else may run


def _peer(
    label: str, library: str, name: str, fast_math: bool = False, caller_works: bool = True
) -> Contender:
    return Contender(label, library, f"benchmarks.peers.with_{library}:{name}", fast_math, caller_works)


NUMPY = _peer("NumPy", "numpy", "prepare")
TORCH = _peer("PyTorch", "torch", "eager")
ONNX_RUNTIME = _peer("ONNX Runtime", "onnxruntime", "prepare")
HALIDE = _peer("Halide by hand", "halide", "by_hand", fast_math=True)
PEERS = (
    NUMPY,
    TORCH,
    _peer("torch.compile", "torch", "compiled"),
    ONNX_RUNTIME,
    _peer("JAX", "jax", "prepare", caller_works=False),
    _peer("Numba by hand", "numba", "prepare", fast_math=True),
    HALIDE,
    _peer("Halide Adams2019", "halide", "adams", fast_math=True),
    _peer("Halide Mullapudi2016", "halide", "mullapudi", fast_math=True),
)

OPENCV = _peer("OpenCV", "opencv", "prepare")
PIPELINE_PEERS = tuple(
    Contender(f"Halide {label}", "halide", f"benchmarks.peers.halide_pipelines:{name}", fast_math=True)
    for label, name in (("by hand", "by_hand"), ("Adams2019", "adams"), ("Mullapudi2016", "mullapudi"))
)
LOOP_PEERS = (
    Contender("NumPy or SciPy", "numpy", "benchmarks.peers.numpy_calls:prepare"),
    Contender("Numba serial", "numba", "benchmarks.peers.numba_loops:serial", fast_math=True),
    Contender("Numba parallel", "numba", "benchmarks.peers.numba_loops:threaded", fast_math=True),
)
STAGE_PEERS = (
    Contender("SciPy", "numpy", "benchmarks.peers.stages:with_scipy"),
    Contender("Numba serial", "numba", "benchmarks.peers.stages:serial", fast_math=True),
    Contender("Numba parallel", "numba", "benchmarks.peers.stages:threaded", fast_math=True),
)

PEAK = Contender("peak", "limits", "benchmarks.peers.limits:peak")
COPIES = (
    Contender("copy", "limits", "benchmarks.peers.limits:copy"),
    Contender("streaming copy", "limits", "benchmarks.peers.limits:streaming_copy"),
)

AUTOMATIC = Contender("tensorlang", "tensorlang", "benchmarks.ours:automatic")
SYMBOLIC = Contender("tensorlang symbolic", "tensorlang", "benchmarks.ours:symbolic")
SHAPED = Contender("tensorlang with shapes", "tensorlang", "benchmarks.ours:automatic")
SCHEDULED = Contender("tensorlang by hand", "tensorlang", "benchmarks.ours:by_hand")
TUNED = Contender("tl.tune", "tensorlang", "benchmarks.ours:tuned")
OPERATOR = Contender("tl.ops", "tensorlang", "benchmarks.ours:operator")

LIBRARIES = sorted({contender.library for contender in (*PEERS, OPENCV, PEAK)})
