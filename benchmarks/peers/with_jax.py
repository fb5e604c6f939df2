"""JAX, jitted. Each call donates the previous result, which is how XLA is given an output buffer."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from benchmarks.formulas import formulas
from benchmarks.harness.job import Call, Job


def _conv(x: jax.Array, weights: jax.Array, bias: jax.Array, stride: int) -> jax.Array:
    layouts = ("NHWC", "HWIO", "NHWC")
    sums = lax.conv_general_dilated(x[None], weights, (stride,) * 2, [(1, 1)] * 2, dimension_numbers=layouts)
    return jax.nn.relu(sums[0] + bias)


_FUNCTIONS = formulas(jnp, lax.erf) | {
    "conv": _conv,
    "sigmoid": jax.nn.sigmoid,
    "int8_matmul": functools.partial(jnp.matmul, preferred_element_type=jnp.int32),
}


def prepare(job: Job) -> Call:
    function = functools.partial(_FUNCTIONS[job.workload.op], **job.workload.options)
    step = jax.jit(lambda previous, inputs: function(*inputs), donate_argnames="previous", keep_unused=True)
    inputs = [jnp.from_dlpack(array, copy=False) for array in job.inputs]
    results = [jnp.zeros_like(job.out)]

    def run() -> Any:
        results.append(step(results.pop(), inputs))
        return results[0].block_until_ready()

    return Call(run, np.array)
