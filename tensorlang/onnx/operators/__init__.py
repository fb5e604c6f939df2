"""The converter of each ONNX operator. One that ONNX defines by a function needs none."""

from tensorlang.onnx.operators import elementwise, indexing, layers, reductions, shapes, windows

CONVERTERS = {
    name: converter
    for module in (elementwise, indexing, layers, reductions, shapes, windows)
    for name, converter in module.CONVERTERS.items()
}
