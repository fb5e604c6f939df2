"""An illegal step names its cause and a fix, and leaves the schedule as it was."""

import re

import pytest

import tensorlang as tl
from tests.samples import K, M, N, blur, matmul


def everything():
    """A schedule of one tensor of each kind, and names for its parts."""
    (A, B, C), (_, P, Q) = matmul(), blur()
    r, bins = tl.ReduceAxis(K, name="r"), tl.Placeholder((K,), "uint8", name="bins")
    fold = tl.Compute((M,), lambda f: tl.reduce(lambda a, b: a - b, A[f, r], r, 0.0), name="fold")
    two = tl.Compute((M,), lambda t: tl.sum(A[t, r], axis=r) / tl.max(A[t, r], axis=r), name="two")
    scan = tl.Recurrence((M, K), lambda S, row, step: S[row, step - 1] + A[row, step], name="scan")
    counts = tl.Scatter((256,), bins[r], 1, axis=r, name="counts")
    R = tl.Compute((M,), lambda z: P[z, 0], name="R")
    s = tl.Schedule([C, Q, fold, two, scan, counts, R])
    (i, j), (k,), (y, x), (row, step), (py, px) = (
        s[C].axes,
        s[C].reduce_axes,
        s[Q].axes,
        s[scan].axes,
        s[P].axes,
    )
    return {"tl": tl, "N": N, "other": matmul()[2], **locals()}


AT_THE_STEP = {
    "s[C].parallel(k)": "k is a reduction axis, so threads would race on C[i, j].\nUse s.rfactor(C, k)",
    "s[C].split(i, 0)": "a factor for C must be an integer from 1 to 2**40, found 0",
    "s[C].split(i, 2.0)": "found 2.0",
    "s[C].split(i, N)": "found N",
    "s[C].split(i, 2**41)": "to 2**40, found 2199023255552",
    "io, ii = s[C].split(i, 2**30); s[C].split(io, 2**30)": "the limit is 2**40. Use smaller factors",
    "s[C].split(tl.Schedule(other)[other].axes[0], 4)": "this i is not a loop of C, but of another schedule",
    "s[C].tile(i, j, 4, -1)": "found -1",
    "s[C].tile(i, i, 4, 4)": "tile names loop i of C twice",
    "s[C].split('i', 4)": "expected a loop of C, found str. The loops of C are: i, j, k.",
    "s[C].split(y, 4)": "y is not a loop of C, but of Q",
    "s[C].split(i, 4); s[C].parallel(i)": "loop i of C has been split or fused. The loops of C are: io, ii",
    "s[C].fuse(j, i)": "i is not the loop just inside j. The loops are i, j, k; reorder them first",
    "s[C].fuse(j, k)": "cannot fuse a reduction loop of C with a loop over its elements",
    "s[C].parallel(i); s[C].fuse(i, j)": "it is marked parallel. Fuse first",
    "s[C].reorder(j, j)": "reorder names loop j of C twice",
    "s[C].vectorize(j)": "its extent, N, has no constant bound. Give a number, as in vectorize(j, 16)",
    "s[C].unroll(k)": "its extent, K, has no constant bound",
    "s[C].vectorize(j, 257)": "over the limit of 256",
    "s[C].unroll(j, 1000)": "over the limit of 256",
    "s[C].vectorize(j, 8); s[C].vectorize(i, 8)": "a stage has one vectorized loop",
    "s[C].parallel(i); s[C].unroll(i)": "it is marked parallel already",
    "[i := s[C].split(i, 1)[0] for _ in range(97)]; s[C].split(i, 2)": "101 loops; the limit is 100",
    "s[C].inline()": "it is an output, so all of it goes to the caller's array. Use s.cache_write(C)",
    "s[C].layout(j, i)": "cannot lay out C: it is an output",
    "local = s.cache_write(C); s[local].inline()": "it is a reduction, which needs loops of its own",
    "s.rfactor(C, i)": "it is not a reduction loop. Those are: k.",
    "s.cache_read(B, [Q])": "cannot cache B for Q, which does not read it. Its readers are: C.",
    "s.cache_read(B, [])": "no reader of it was named",
    "s[C].prefetch(B, k, -1)": "a distance for C must be an integer from 0",
    "s[A]": "A is an input or a constant, so it has no loops. Use s.cache_read(A)",
    "s[other]": "C is not in this schedule",
    "s['C']": "expected a tensor or a stage of this schedule, found str",
    "s.tensor('D')": "0 tensors named 'D'. It has: A, B, C",
    "s[P].compute_at(C, i)": "inside C, which does not use it. The stages that do are: Q, R.",
    "s[P].store_at(P, py)": "cannot store P inside P",
    "s[P].vectorize(px, 8); s[P].inline()": "that would drop the steps on its loops",
    "s[P].layout(py)": "names x once, or as both x // n and x % n",
    "s[P].layout(py, px // 4, px % 8)": "must give each element its own place",
    "s[P].layout(py, px + 1)": "Each entry is one of its axes (y, x)",
    "s[P].compute_with(Q)": "one needs the other. Use compute_at",
    "s[R].compute_with(C)": "their shapes, (M,) and (M, N), differ",
    "s[fold].compute_with(R)": "which has no reduction loop. Compute R with it instead",
    "s.rfactor(fold, r)": "not declared associative",
    "s[fold].vectorize(r, 4)": "its steps must run in order",
    "ro, ri = s[fold].split(r, 4); s[fold].reorder(ri, ro)": "in the order ri, ro",
    "s[two].split(r, 4)": "s[s[two].reductions[0]]",
    "s[scan].parallel(step)": "must be serial, unfused and in order. The free axes of scan are: row.",
    "s[scan].fuse(row, step)": "scan reads its own earlier elements along step",
    "s[counts].vectorize(r, 8)": "lanes would race on counts[bin].\nUse s.rfactor(counts, r",
}

IN_LOWER = {
    "s[P].compute_at(Q, y)": "R reads it outside that loop.\nThe legal places are: compute_root().",
    "s[P].inline().vectorize(px, 4)": "P is inlined, so the steps on its loops and storage would do nothing",
    "s[P].vectorize(px)": "cannot vectorize loop x of P: its extent, (N - 2), has no constant bound",
    "c = s.cache_read(P, Q); s[c].compute_at(Q, y); s[Q].split(y, 2)": "that loop has since been split",
    "xi = s[Q].split(x, 8)[1]; s[Q].vectorize(xi).prefetch(P, xi)": (
        "it is vectorized, so it has no later step. Its other loops are: y, xo."
    ),
    "c = s.cache_read(P, Q); s[c].compute_at(Q, y).store_at(Q, x)": (
        "outside that loop, at loop y of Q.\nThe legal places are: store_root(), store_at(Q, y)."
    ),
    "s[C].unroll(i, 256).vectorize(j, 256)": "65,536 elements; the limit is 16,384",
    "s[C].prefetch(bins, i)": "nothing in that loop reads it",
    "s[C].unroll(i, 64).unroll(j, 64).unroll(k, 64)": "the limit is 50,000. Unroll fewer loops",
}


def state(s):
    """A step replaces the values that a stage holds, and never changes them."""
    return [*s.steps], {**s.tensors}, {buffer: {**vars(stage)} for buffer, stage in s.stages.items()}


@pytest.mark.parametrize("steps", AT_THE_STEP)
def test_at_the_step(steps):
    names = everything()
    legal, _, illegal = steps.rpartition("; ")
    exec(legal, names)
    before = state(names["s"])
    with pytest.raises(tl.ScheduleError, match=re.escape(AT_THE_STEP[steps])):
        exec(illegal, names)
    assert state(names["s"]) == before


@pytest.mark.parametrize("steps", IN_LOWER)
def test_in_lower(steps):
    names = everything()
    exec(steps, names)
    with pytest.raises(tl.ScheduleError, match=re.escape(IN_LOWER[steps])):
        tl.lower(names["s"])
