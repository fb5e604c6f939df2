"""Small models, written in ONNX's text syntax, and ONNX's reference evaluator as their oracle."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import tensorlang as tl
from tensorlang.graph.control import runs_in_order
from tensorlang.graph.definitions import as_tensors
from tensorlang.reference.sizes import bind_sizes, size_at

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{64 * '0'}\nsize 400\n"


def model(text, opset=17, **weights):
    domain = "com.microsoft" if "com.microsoft" in text else "other"
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "{domain}": 1]> {text}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return parsed


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(**values):
    return {name: np.array(each, np.int64) for name, each in values.items()}


def evaluator(graph):
    """Stands in for `tl.build(graph)`, with the same checks of sizes and no wait for a compile."""
    if runs_in_order(graph):  # a loop or a branch has no formula
        return tl.build(graph)
    inputs = [node.type.placeholder(node.name) for node in graph.inputs]
    outputs = as_tensors(graph, inputs)

    def run(*arrays):
        bound = bind_sizes([(x.buffer, np.shape(a)) for x, a in zip(inputs, arrays, strict=True)], [])
        for ok, failure in graph.requirements:
            if not size_at(ok, bound):
                raise getattr(tl, failure.error)("_".join(failure.text))
        return tl.evaluate(outputs, dict(zip(inputs, arrays, strict=True)))

    return run


def assert_agrees(built, proto, *inputs, tolerance=1e-5):
    feeds = {declared.name: x for declared, x in zip(proto.graph.input, inputs, strict=False)}
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(proto).run(None, feeds)
    found = built(*inputs)
    for ours, theirs in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
