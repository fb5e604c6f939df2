"""ONNX Runtime, with its inputs and output bound ahead of time and its weights as initializers."""

from __future__ import annotations

import onnx
import onnxruntime

from benchmarks.harness.job import Array, Call, Job

# In ONNX's text syntax. The inputs are x0, x1, ... and the output is y.
_PROGRAMS = {
    **{
        op: f"y = {op.title()}(x0)"
        for op in ("exp", "tanh", "gelu", "sigmoid", "log", "sin", "softmax", "transpose")
    },
    **dict.fromkeys(("matmul", "dense", "matvec"), "y = MatMul(x0, x1)"),
    "conv": "sums = Conv <pads = [1, 1, 1, 1], strides = [{stride}, {stride}]> (x0, x1, x2) y = Relu(sums)",
    "depthwise": "y = Conv <pads = [1, 1, 1, 1], group = {rows}> (x0, x1)",
    "max_pool": "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (x0)",
    "layer_norm": "y = LayerNormalization(x0, x1, x2)",
    "rms_norm": "y = RMSNormalization(x0, x1)",
    "chain": """ab = Mul(x0, x1) cd = Mul(x2, x3) both = Add(ab, cd)
        size = Abs(x0) root = Sqrt(size) y = Sub(both, root)""",
    **{
        op: f"axes = Constant <value_ints = [{axis}]> () y = ReduceSum <keepdims = 0> (x0, axes)"
        for axis, op in enumerate(("column_sums", "row_sums"))
    },
    "attention": "y = Attention(x0, x1, x2)",
    "resize": """scales = Constant <value_floats = [1.0, 1.0, 1.5, 1.5]> ()
        y = Resize <mode = "linear"> (x0, , scales)""",
    "int8_matmul": "y = MatMulInteger(x0, x1)",
}
_CHANNELS_FIRST = ("conv", "depthwise", "max_pool")


def _declare(name: str, array: Array) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(
        name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
    )


def prepare(job: Job) -> Call | None:
    workload, inputs, out = job.workload, list(job.inputs), job.out
    if workload.op not in _PROGRAMS:
        return None
    read = None
    if workload.op in _CHANNELS_FIRST:  # ONNX has no other layout; the conversions are not timed
        inputs[0] = inputs[0].transpose(2, 0, 1)[None].copy()
        inputs[1:2] = [w.reshape(3, 3, -1, out.shape[2]).transpose(3, 2, 0, 1).copy() for w in inputs[1:2]]
        out = out.reshape(1, out.shape[2], *out.shape[:2])
        read = lambda _: out[0].transpose(1, 2, 0)  # noqa: E731
    elif workload.op in ("attention", "resize"):
        inputs, out = [array[None] for array in inputs], out[None]

    fed: dict[str, Array] = {}
    weights: dict[str, Array] = {}
    for number, (array, operand) in enumerate(zip(inputs, workload.operands, strict=True)):
        (weights if operand.constant else fed)[f"x{number}"] = array
    program = _PROGRAMS[workload.op].format(rows=len(inputs[-1]), **workload.options)
    model = onnx.parser.parse_model(
        f'<ir_version: 11, opset_import: ["" : 23]> main () => () {{ {program} }}'
    )
    model.graph.input.extend(_declare(name, array) for name, array in fed.items())
    model.graph.output.append(_declare("y", out))
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in weights.items()
    )

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    for name, array in fed.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(out))
    # The binding does not keep the arrays alive, so the call does.
    return Call(lambda arrays=fed: session.run_with_iobinding(binding), read)
