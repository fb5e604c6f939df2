"""What is computed: an operation, its sizes and the kind of data that it gets."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

EPSILON = 1e-5  # of the norms
HARRIS_K = 0.04
GAUSSIAN = (0.0366, 0.1113, 0.2167, 0.2708, 0.2167, 0.1113, 0.0366)  # of the unsharp mask
LUMA = (0.299, 0.587, 0.114)
IIR_GAIN = 0.1
COLOUR_MATRIX = ((420, -120, -44), (-60, 380, -64), (10, -150, 396))  # of the camera, in 256ths
TONE_CURVE = tuple(round(255 * (level / 1023) ** (1 / 2.2)) for level in range(1024))
SOFTENING = 0.01  # of the n-body potential
QUANTUM = 1 / 32  # the scale of quantized data
ZERO_POINTS = {"qint8": 0, "quint8": 128}

ULP_BOUNDS = {"exp": 2.0, "tanh": 3.5, "gelu": 4.0, "sigmoid": 3.5, "log": 2.0, "sin": 3.5}
GELU_ABSOLUTE_BOUND = 5e-7

# tensorlang builds these with `fast_math=True`, as the Numba and Halide peers that lead on them do.
FAST_MATH = frozenset(
    {"harris", "unsharp", "iir_blur", "layer_norm", "rms_norm", "chain", "stencil_3d", "n_body"}
    | {"local_laplacian", "bilateral_grid", "nl_means", "gravity", "gravity_by_power"}
)


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    dtype: str = "float32"
    span: tuple[float, float] | None = None  # uniform over this range, or else standard normal
    constant: bool = False  # known ahead of time, so a contender may repack it
    pattern: str = ""  # in place of noise: a "photo", "coordinates" like one, or "offsets" that rise evenly


@dataclass(frozen=True)
class Workload:
    op: str
    sizes: dict[str, int]  # those that may be symbolic, by their names in `definitions`
    operands: tuple[Operand, ...]
    result: Operand
    tolerance: float = 1e-5  # of the greatest error, as a share of the greatest expected value
    flops: int = 0  # given where arithmetic, and not memory, sets the limit
    options: dict[str, int | str] = field(default_factory=dict)  # the definition's other arguments
    passes: tuple[str, ...] = ()  # for a graph that is built with only some
    module: str = "benchmarks.definitions"  # where `op` is defined
    dims: tuple[str, ...] = ()  # the sizes that are symbolic even in the static form
    reference: str = ""  # "module:name" of what gives the expected result, if `formulas` does not


def matmul(m: int, k: int, n: int, dtype: str = "float32") -> Workload:
    operands = Operand((m, k), dtype), Operand((k, n), dtype)
    tolerance = 1e-5 if dtype == "float32" else 1e-13
    sizes = {"m": m, "k": k, "n": n}
    return Workload(
        "matmul", sizes, operands, Operand((m, n), dtype), tolerance, 2 * m * k * n, {"dtype": dtype}
    )


def dense(m: int, k: int, n: int) -> Workload:
    operands = Operand((m, k)), Operand((k, n), constant=True)
    return Workload("dense", {"m": m}, operands, Operand((m, n)), flops=2 * m * k * n)


def conv(h: int, w: int, channels: int, filters: int, stride: int = 1) -> Workload:
    """3×3 with a border of zeros, then bias and relu. Channels come last."""
    weights, bias = Operand((3, 3, channels, filters), constant=True), Operand((filters,), constant=True)
    result = Operand((h // stride, w // stride, filters))
    flops = 18 * channels * math.prod(result.shape)
    operands = Operand((h, w, channels)), weights, bias
    return Workload("conv", {"h": h, "w": w}, operands, result, flops=flops, options={"stride": stride})


def stencil(op: str, image: Operand, shrink: int = 0, tolerance: float = 1e-5) -> Workload:
    h, w, *channels = image.shape
    result = Operand((h - shrink, w - shrink, *channels), image.dtype)
    return Workload(op, {"h": h, "w": w}, (image,), result, tolerance if image.dtype == "float32" else 0)


def blur(h: int, w: int) -> Workload:
    return stencil("blur", Operand((h, w), "uint16", (0, 4096)), shrink=2)


def harris(h: int, w: int) -> Workload:
    return stencil("harris", Operand((h, w), span=(0, 1)), shrink=4)


def by_rows(op: str, m: int, n: int, result: tuple[int, ...] | None = None, vectors: int = 0) -> Workload:
    operands = Operand((m, n)), *[Operand((n,))] * vectors
    return Workload(op, {"m": m, "n": n}, operands, Operand(result or (m, n)))


def elementwise(op: str, n: int, arity: int = 1) -> Workload:
    return Workload(
        op, {"n": n}, (Operand((n,), span=(0.01, 1) if op == "log" else None),) * arity, Operand((n,))
    )


def narrow(op: str, n: int, dtype: str) -> Workload:
    """A math function on a narrow float or a quantized type, right to one step."""
    wide = elementwise(op, n)
    tolerance = {"float16": 2**-10, "bfloat16": 2**-7}.get(dtype, 1.5 * QUANTUM)
    span = (QUANTUM, 1) if op == "log" else None
    return replace(
        wide, operands=(Operand((n,), dtype, span),), result=Operand((n,), dtype), tolerance=tolerance
    )


# Each takes a multiple of the usual work.
HEADLINE: dict[str, Callable[[int], Workload]] = {
    "matmul_1024": lambda times: matmul(1024 * times, 1024, 1024),
    "matmul_odd": lambda times: matmul(1000 * times, 1023, 997),
    "matmul_constant": lambda times: dense(128 * times, 384, 1536),
    "conv3x3": lambda times: conv(56 * times, 56, 64, 64),
    "blur": lambda times: blur(4096 * times, 4096),
    "harris": lambda times: harris(2048 * times, 2048),
    "softmax": lambda times: by_rows("softmax", 4096 * times, 1024),
    "layer_norm": lambda times: by_rows("layer_norm", 4096 * times, 1024, vectors=2),
    "rms_norm": lambda times: by_rows("rms_norm", 4096 * times, 1024, vectors=1),
    **{op: lambda times, op=op: elementwise(op, times << 18) for op in ULP_BOUNDS},
    "chain": lambda times: elementwise("chain", times << 22, arity=4),
    "transpose": lambda times: by_rows("transpose", 4096 * times, 4096, (4096, 4096 * times)),
    "row_sums": lambda times: by_rows("row_sums", 4096 * times, 4096, (4096 * times,)),
    "column_sums": lambda times: by_rows("column_sums", 4096 * times, 4096, (4096,)),
}

IMAGING = {
    "blur": HEADLINE["blur"](1),
    "harris": HEADLINE["harris"](1),
    "unsharp": stencil("unsharp", Operand((1536, 2560, 3), span=(0.1, 1))),
    "equalize": stencil("equalize", Operand((1536, 2560), "uint8", (40, 200))),
    "iir_blur": stencil("iir_blur", Operand((1536, 2560), span=(0, 1))),
}

PADDED_BLUR = stencil(
    "padded_blur", Operand((4094, 4094), "uint16", (0, 4096))
)  # as many results as the blur

_FEATURES = Operand((112, 112, 64))
_BYTES = Operand((512, 512), "int8", (-128, 128))
_HEADS = Operand((8, 512, 64))

UNSEEN = {
    "attention": Workload("attention", {"heads": 8, "n": 512, "d": 64}, (_HEADS,) * 3, _HEADS, flops=1 << 29),
    "depthwise": Workload(
        "depthwise", {"h": 112, "w": 112}, (_FEATURES, Operand((3, 3, 64), constant=True)), _FEATURES
    ),
    "strided_conv": conv(56, 56, 64, 128, stride=2),
    "distances": Workload(
        "distances", {"m": 1024, "n": 1024, "d": 64}, (Operand((1024, 64)),) * 2, Operand((1024, 1024))
    ),
    "stencil_3d": Workload(
        "stencil_3d", {"d": 200, "h": 200, "w": 200}, (Operand((200,) * 3),), Operand((198,) * 3)
    ),
    # The tolerance allows for coordinates in float32.
    "resize": Workload(
        "resize",
        {"h": 720, "w": 1280},
        (Operand((3, 720, 1280), span=(0, 1)),),
        Operand((3, 1080, 1920)),
        1e-3,
    ),
    "max_pool": Workload("max_pool", {"h": 112, "w": 112, "c": 64}, (_FEATURES,), Operand((55, 55, 64)), 0),
    "int8_matmul": Workload(
        "int8_matmul", {"m": 512, "k": 512, "n": 512}, (_BYTES,) * 2, Operand((512, 512), "int32"), 0
    ),
    "matvec": by_rows("matvec", 4096, 4096, (4096,), vectors=1),
    "n_body": Workload(
        "n_body", {"n": 2048}, (Operand((3, 2048)), Operand((2048,), span=(0, 1))), Operand((2048,))
    ),
}

MATMUL_SHAPES = (
    *((side, side, side) for side in (1, 7, 16, 33, 64, 100, 127, 256, 384, 513, 768, 1024, 1531)),
    (1, 4096, 4096), (4096, 4096, 1), (4096, 1, 4096), (1, 4096, 1), (4, 1024, 4096), (4096, 1024, 4),
    (16, 4096, 16), (2048, 16, 2048), (32, 2048, 2048), (2048, 2048, 32), (4096, 64, 64), (64, 64, 4096),
    (3, 1001, 517), (197, 768, 3072), (3136, 576, 64), (255, 4095, 257), (4096, 512, 1024),
)  # fmt: skip
