"""The benchmarks' definitions agree with their references, and their check tells right from wrong."""

from dataclasses import replace

import numpy as np
import pytest

import tensorlang as tl
from benchmarks import workloads
from benchmarks.definitions import define
from benchmarks.harness import data
from benchmarks.workloads import Operand, by_rows, stencil


def shrunk(name, sizes, *shapes):
    usual = workloads.UNSEEN[name]
    *operands, result = (
        replace(operand, shape=shape)
        for operand, shape in zip((*usual.operands, usual.result), shapes, strict=True)
    )
    return replace(
        usual, sizes=dict(zip(usual.sizes, sizes, strict=True)), operands=tuple(operands), result=result
    )


SMALL = [
    workloads.matmul(5, 7, 3, "float64"),
    workloads.dense(5, 7, 3),
    workloads.conv(6, 8, 3, 4),
    workloads.conv(6, 8, 3, 4, stride=2),
    workloads.blur(7, 9),
    workloads.harris(8, 9),
    stencil("padded_blur", Operand((7, 9), "uint16", (0, 4096))),
    stencil("unsharp", Operand((8, 9, 3), span=(0.1, 1))),
    stencil("equalize", Operand((8, 9), "uint8", (40, 200))),
    stencil("iir_blur", Operand((8, 9))),
    by_rows("softmax", 4, 9),
    by_rows("layer_norm", 4, 9, vectors=2),
    by_rows("rms_norm", 4, 9, vectors=1),
    by_rows("transpose", 4, 9, (9, 4)),
    by_rows("row_sums", 4, 9, (4,)),
    by_rows("column_sums", 4, 9, (9,)),
    by_rows("matvec", 4, 9, (4,), vectors=1),
    workloads.elementwise("chain", 9, arity=4),
    *(workloads.elementwise(op, 9) for op in workloads.ULP_BOUNDS),
    shrunk("attention", (2, 5, 3), *[(2, 5, 3)] * 4),
    shrunk("depthwise", (5, 6), (5, 6, 4), (3, 3, 4), (5, 6, 4)),
    shrunk("distances", (4, 5, 3), (4, 3), (5, 3), (4, 5)),
    shrunk("stencil_3d", (4, 5, 6), (4, 5, 6), (2, 3, 4)),
    shrunk("resize", (4, 6), (3, 4, 6), (3, 6, 9)),
    shrunk("max_pool", (6, 8, 3), (6, 8, 3), (2, 3, 3)),
    shrunk("int8_matmul", (4, 5, 3), (4, 5), (5, 3), (4, 3)),
    shrunk("n_body", (5,), (3, 5), (5,), (5,)),
]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("workload", SMALL, ids=lambda workload: workload.op)
def test_a_definition_gives_the_expected_result(workload, symbolic, tmp_path):
    data.save(workload, tmp_path)
    arrays = data.load_inputs(workload, tmp_path)
    output, inputs, _ = define(workload, arrays, symbolic)
    fed = [array for array, operand in zip(arrays, workload.operands, strict=True) if not operand.constant]
    found = tl.evaluate(output, dict(zip(inputs, fed, strict=True)))
    assert found.dtype == workload.result.dtype
    data.check(workload, tmp_path, found)


@pytest.mark.parametrize("fault", [1e-3, np.nan])
def test_one_wrong_element_fails_the_check(fault, tmp_path):
    workload = workloads.elementwise("add", 100_000, arity=2)
    data.save(workload, tmp_path)
    found = np.add(*data.load_inputs(workload, tmp_path))
    data.check(workload, tmp_path, found)
    found[-1] += fault
    with pytest.raises(ValueError, match="wrong result"):
        data.check(workload, tmp_path, found)


def test_errors_are_counted_in_float32_steps():
    exact = np.array([1.0, 1e-9])
    found = np.array([1 + 3 * 2**-23, 1e-9], np.float32)
    assert data.worst_ulp("exp", exact, found) == 3
    assert data.worst_ulp("gelu", exact, found + np.float32([2**-22, 4e-7])) == 5
