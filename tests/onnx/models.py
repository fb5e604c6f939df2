"""Small models, written in ONNX's text syntax, and ONNX's reference evaluator as their oracle."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


def model(text, opset=17, **weights):
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "other": 1]> {text}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return parsed


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_agrees(built, proto, *inputs, tolerance=1e-5):
    feeds = {declared.name: x for declared, x in zip(proto.graph.input, inputs, strict=False)}
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(proto).run(None, feeds)
    found = built(*inputs)
    for ours, theirs in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
