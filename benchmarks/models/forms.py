"""What ONNX Runtime's quantizers and optimizers make of a float32 model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

from benchmarks.harness.job import Array


class _Sample(quantization.CalibrationDataReader):
    def __init__(self, source: Path, inputs: Sequence[Array]) -> None:
        names = (each.name for each in onnx.load(source).graph.input)
        self._left = [dict(zip(names, inputs, strict=True))]

    def get_next(self) -> dict[str, Array] | None:
        return self._left.pop() if self._left else None


def _without_shapes(source: Path) -> onnx.ModelProto:
    """The dynamic quantizer transposes weights, and then trips over the shapes that the exporter noted."""
    model = onnx.load(source)
    del model.graph.value_info[:]
    return model


def _dynamic(source: Path, path: Path, _: Sequence[Array]) -> None:
    kinds = ["MatMul", "Attention", "LSTM"]
    quantization.quantize_dynamic(
        _without_shapes(source), path, kinds, weight_type=quantization.QuantType.QInt8
    )


def _static(form: str, activations: str, source: Path, path: Path, inputs: Sequence[Array]) -> None:
    quantization.quant_pre_process(source, path, skip_symbolic_shape=True)
    quantization.quantize_static(
        path,
        path,
        _Sample(source, inputs),
        quantization.QuantFormat[form],
        per_channel=True,
        activation_type=quantization.QuantType[activations],
    )


def _int4(source: Path, path: Path, _: Sequence[Array]) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.topological_sort()
    onnx.save(quantizer.model.model, path)


def _half(source: Path, path: Path, _: Sequence[Array]) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def _fused(source: Path, path: Path, _: Sequence[Array]) -> None:
    optimizer.optimize_model(str(source), "bert").save_model_to_file(str(path))


FORMS: dict[str, Callable[[Path, Path, Sequence[Array]], None]] = {
    "int8": _dynamic,
    "qdq": functools.partial(_static, "QDQ", "QUInt8"),
    "qlinear": functools.partial(_static, "QOperator", "QUInt8"),
    "int4": _int4,
    "float16": _half,
    "fused": _fused,
}
