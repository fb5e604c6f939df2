"""Plain definitions of many kinds, each with NumPy's way to the same result.

A program takes a function that turns a number into a size, static or symbolic, and returns its outputs.
"""

import numpy as np

import tensorlang as tl

PROGRAMS = {}


def program(*shapes, numpy=None, dtype="float32"):
    """`shapes` are those of the inputs. A string names a size that may be symbolic, and scales in tests."""

    def register(define):
        PROGRAMS[define.__name__] = define, shapes, numpy, dtype
        return define

    return register


def instantiate(name, sizes, symbolic):
    define, shapes, _, dtype = PROGRAMS[name]
    rng = np.random.default_rng(0)
    arrays = [(rng.random([sizes.get(n, n) for n in shape]) * 100 + 1).astype(dtype) for shape in shapes]
    arrays = [array / array.dtype.type(50) if array.dtype.kind == "f" else array for array in arrays]
    inputs = [
        tl.Placeholder(tuple(shape) if symbolic else array.shape, dtype, name=f"in{n}")
        for n, (shape, array) in enumerate(zip(shapes, arrays, strict=True))
    ]
    return define(*inputs), inputs, arrays


def along(tensor, axis):
    return tl.ReduceAxis(tensor.shape[axis])


@program("mk", "nk", numpy=lambda a, b: a @ b.T)
def times_transposed(A, B):
    k = along(A, 1)
    return tl.Compute((A.shape[0], B.shape[0]), lambda i, j: tl.sum(A[i, k] * B[j, k], k))


@program("km", "kn", numpy=lambda a, b: a.T @ b)
def transposed_times(A, B):
    k = along(A, 0)
    return tl.Compute((A.shape[1], B.shape[1]), lambda i, j: tl.sum(A[k, i] * B[k, j], k))


@program("mk", numpy=lambda a: a @ a.T)
def gram(A):
    return times_transposed(A, A)


@program("bpq", "bqp", numpy=np.matmul)
def batched(A, B):
    k = along(A, 2)
    return tl.Compute((*A.shape[:2], B.shape[2]), lambda b, i, j: tl.sum(A[b, i, k] * B[b, k, j], k))


@program("pqb", "qpb", numpy=lambda a, b: np.einsum("ikb,kjb->ijb", a, b, optimize=True))
def batch_innermost(A, B):
    k = along(A, 1)
    return tl.Compute(
        (A.shape[0], B.shape[1], A.shape[2]), lambda i, j, b: tl.sum(A[i, k, b] * B[k, j, b], k)
    )


@program("mk", "kn", "n", numpy=lambda a, b, c: np.maximum(a @ b + c, 0))
def dense_layer(A, B, bias):
    k = along(A, 1)
    C = tl.Compute((A.shape[0], B.shape[1]), lambda i, j: tl.sum(A[i, k] * B[k, j], k))
    D = tl.Compute(C.shape, lambda i, j: C[i, j] + bias[j])
    return tl.Compute(C.shape, lambda i, j: tl.maximum(D[i, j], 0))


@program(
    "mp", "pq", "q", "qp", "p", numpy=lambda x, w, b, v, c: np.maximum(np.maximum(x @ w + b, 0) @ v + c, 0)
)
def two_layers(X, W, b, V, c):
    return dense_layer(dense_layer(X, W, b), V, c)


@program("mk", "kn", numpy=lambda a, b: (a[:64, :, None] + b).min(1))
def shortest_paths(A, B):
    k = along(A, 1)
    return tl.Compute((A.shape[0], B.shape[1]), lambda i, j: tl.min(A[i, k] + B[k, j], k))


@program("k", "kn", numpy=np.matmul)
def vector_times_matrix(v, B):
    k = along(B, 0)
    return tl.Compute((B.shape[1],), lambda j: tl.sum(v[k] * B[k, j], k))


@program("l", "l", numpy=np.dot)
def dot(a, b):
    k = along(a, 0)
    return tl.Compute((), lambda: tl.sum(a[k] * b[k], k))


def _convolve(X, W, stride):
    P = tl.pad(X, ((0, 0), (0, 0), (1, 1), (1, 1)))
    c, dy, dx = along(X, 1), tl.ReduceAxis(3), tl.ReduceAxis(3)
    shape = X.shape[0], W.shape[0], (X.shape[2] + stride - 1) // stride, (X.shape[3] + stride - 1) // stride
    return tl.Compute(
        shape,
        lambda n, f, y, x: tl.sum(P[n, c, stride * y + dy, stride * x + dx] * W[f, c, dy, dx], [c, dy, dx]),
    )


@program((2, "c", "h", "h"), ("c", "c", 3, 3))
def channels_first_convolution(X, W):
    return _convolve(X, W, 1)


@program((1, "c", "h", "h"), ("c", "c", 3, 3))
def strided_convolution(X, W):
    return _convolve(X, W, 2)


@program(("c", "p", "p"), ("c", 3, 3))
def depthwise_channels_first(X, W):
    P, dy, dx = tl.pad(X, ((0, 0), (1, 1), (1, 1))), tl.ReduceAxis(3), tl.ReduceAxis(3)
    return tl.Compute(X.shape, lambda c, y, x: tl.sum(P[c, y + dy, x + dx] * W[c, dy, dx], [dy, dx]))


@program("mn", (7, 7))
def filter_7x7(X, W):
    P, dy, dx = tl.pad(X, 3, mode="reflect"), tl.ReduceAxis(7), tl.ReduceAxis(7)
    return tl.Compute(X.shape, lambda y, x: tl.sum(P[y + dy, x + dx] * W[dy, dx], [dy, dx]))


@program("l", (63,), numpy=lambda x, w: np.correlate(x, w, "same"))
def fir(x, w):
    P, k = tl.pad(x, 31), along(w, 0)
    return tl.Compute(x.shape, lambda i: tl.sum(P[i + k] * w[k], k))


@program("mn", numpy=np.sum)
def total(X):
    i, j = along(X, 0), along(X, 1)
    return tl.Compute((), lambda: tl.sum(X[i, j], [i, j]))


@program("mn", numpy=lambda x: x.argmax(1))
def row_argmax(X):
    k = along(X, 1)
    return tl.Compute(X.shape[:1], lambda i: tl.argmax(X[i, k], k))


@program("mn", numpy=lambda x: x.max(0))
def column_max(X):
    k = along(X, 0)
    return tl.Compute(X.shape[1:], lambda j: tl.max(X[k, j], k))


@program(("l", 3), numpy=lambda x: np.sqrt((x * x).sum(1)))
def lengths(X):
    k = along(X, 1)
    return tl.Compute(X.shape[:1], lambda i: tl.sqrt(tl.sum(X[i, k] ** 2, k)))


@program(("l", 3), numpy=lambda x: x.sum(0))
def centroid(X):
    k = along(X, 0)
    return tl.Compute((3,), lambda j: tl.sum(X[k, j], k))


@program("bchh", numpy=lambda x: x.sum((0, 2, 3)))
def channel_sums(X):
    n, y, x = along(X, 0), along(X, 2), along(X, 3)
    return tl.Compute(X.shape[1:2], lambda c: tl.sum(X[n, c, y, x], [n, y, x]))


def softmax(X, axis):
    k = along(X, axis)

    def at(index, position):
        return (*index[:axis], position, *index[axis + 1 :])

    kept = at(X.shape, 1)
    top = tl.Compute(kept, lambda *i: tl.max(X[at(i, k)], k))
    powers = tl.Compute(X.shape, lambda *i: tl.exp(X[i] - top[at(i, 0)]))
    sums = tl.Compute(kept, lambda *i: tl.sum(powers[at(i, k)], k))
    return tl.Compute(X.shape, lambda *i: powers[i] / sums[at(i, 0)])


@program("mn", numpy=lambda x: np.exp(x - x.max(0)) / np.exp(x).sum(0))
def column_softmax(X):
    return softmax(X, 0)


@program(("l", 10), numpy=np.exp)
def narrow_softmax(X):
    return softmax(X, 1)


@program("bpq", numpy=np.exp)
def middle_softmax(X):
    return softmax(X, 1)


@program("mn", numpy=lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True))
def standardize_in_one_formula(X):
    k, n = along(X, 1), X.shape[1]

    def element(i, j):
        mean = tl.sum(X[i, k], k) / n
        return (X[i, j] - mean) / tl.sqrt(tl.sum((X[i, k] - mean) ** 2, k) / n)

    return tl.Compute(X.shape, element)


@program("mn", numpy=lambda x: np.log(np.exp(x - x.max(1, keepdims=True)).sum(1)))
def log_sum_exp(X):
    k = along(X, 1)
    top = tl.Compute(X.shape[:1], lambda i: tl.max(X[i, k], k))
    return tl.Compute(X.shape[:1], lambda i: top[i] + tl.log(tl.sum(tl.exp(X[i, k] - top[i]), k)))


@program("mn", numpy=lambda x: (np.sin(x) + 1, np.sin(x) * 2))
def two_outputs(X):
    shared = tl.Compute(X.shape, lambda i, j: tl.sin(X[i, j]))
    return [
        tl.Compute(X.shape, lambda i, j: shared[i, j] + 1),
        tl.Compute(X.shape, lambda i, j: shared[i, j] * 2),
    ]


@program("bchh", "c", numpy=lambda x, v: x / np.sqrt(v)[:, None, None])
def channel_scale(X, variance):
    scale = tl.Compute(variance.shape, lambda c: 1 / tl.sqrt(variance[c]))
    return tl.Compute(X.shape, lambda n, c, y, x: X[n, c, y, x] * scale[c])


@program("bchh", numpy=lambda x: np.ascontiguousarray(x.transpose(0, 2, 3, 1)))
def to_channels_last(X):
    n, c, h, w = X.shape
    return tl.Compute((n, h, w, c), lambda n, y, x, c: X[n, c, y, x])


@program("mn", numpy=lambda x: np.ascontiguousarray(x.T), dtype="uint8")
def transpose_bytes(X):
    return tl.Compute(X.shape[::-1], lambda i, j: X[j, i])


@program("mm", numpy=lambda x: x + x.T, dtype="float64")
def symmetrize(X):
    return tl.Compute(X.shape, lambda i, j: X[i, j] + X[j, i])


@program(("m", "n", 3), numpy=lambda x: np.ascontiguousarray(x.transpose(2, 0, 1)), dtype="uint8")
def to_planes(X):
    return tl.Compute((3, *X.shape[:2]), lambda c, y, x: X[y, x, c])


@program(("m", "n", 3), numpy=lambda x: x // 3, dtype="uint8")
def blur_interleaved(X):
    P = tl.pad(X, ((1, 1), (1, 1), (0, 0)), mode="edge")
    wide = tl.Compute(P.shape, lambda y, x, c: P[y, x, c].astype("uint16"))
    shape = P.shape[0], *X.shape[1:]
    across = tl.Compute(shape, lambda y, x, c: wide[y, x, c] + wide[y, x + 1, c] + wide[y, x + 2, c])
    return tl.Compute(
        X.shape,
        lambda y, x, c: (across[y, x, c] + across[y + 1, x, c] + across[y + 2, x, c]) // 9,
        dtype="uint8",
    )


def _diffuse(X):
    P = tl.pad(X, 1, mode="edge")
    return tl.Compute(
        X.shape, lambda y, x: (P[y, x + 1] + P[y + 2, x + 1] + P[y + 1, x] + P[y + 1, x + 2]) * 0.25
    )


@program("mn", numpy=np.copy)
def four_diffusion_steps(X):
    return _diffuse(_diffuse(_diffuse(_diffuse(X))))


@program("mn", numpy=np.copy)
def down_and_up(X):
    h, w = X.shape
    P = tl.pad(X, ((0, 1), (0, 1)), mode="edge")
    half = tl.Compute(
        ((h + 1) // 2, (w + 1) // 2),
        lambda y, x: sum(P[2 * y + a, 2 * x + b] for a in (0, 1) for b in (0, 1)),
    )
    return tl.Compute(X.shape, lambda y, x: X[y, x] - half[y // 2, x // 2] / 4)


@program("mn", numpy=lambda x: x.cumsum(1))
def running_sums(X):
    return tl.Recurrence(X.shape, lambda S, y, x: S[y, x - 1] + X[y, x])


@program("mn", numpy=lambda x: x.cumsum(1).cumsum(0))
def summed_area(X):
    across = running_sums(X)
    return tl.Recurrence(X.shape, lambda S, y, x: S[y - 1, x] + across[y, x])


@program("mn", numpy=lambda x: np.bincount(x.ravel()), dtype="uint8")
def histogram(X):
    y, x = along(X, 0), along(X, 1)
    return tl.Scatter((256,), X[y, x], 1, axis=[y, x])


@program("mm", "m", numpy=lambda a, v: np.tril(a) @ v)
def triangular(A, v):
    def element(i):
        k = tl.ReduceAxis(i + 1)
        return tl.sum(A[i, k] * v[k], k)

    return tl.Compute(v.shape, element)


@program("pq", numpy=np.copy)
def mandelbrot(X):
    def step(z, c):
        re, im, count = z
        inside = re * re + im * im < 4
        return (
            tl.where(inside, re * re - im * im + c, re),
            tl.where(inside, 2 * re * im + 0.3, im),
            count + inside,
        )

    start = np.float32(0), np.float32(0), np.int32(0)
    return tl.Compute(X.shape, lambda y, x: tl.reduce(step, X[y, x] - 1.5, tl.ReduceAxis(50), start)[2])
