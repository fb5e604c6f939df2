"""ONNX's standard backend interface, for its tests: `onnx.backend.test.BackendTest(Backend)`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tensorlang.entry import build
from tensorlang.errors import ArgumentError
from tensorlang.executor.model import Model
from tensorlang.onnx.importer import import_model
from tensorlang.onnx.known import NeedsInputs
from tensorlang.onnx.reader import read_model
from tensorlang.ops.operator import frozen


class Prepared(base.BackendRep):
    """An input that decides a shape is compiled in, so each value of it has a build of its own."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._source = read_model(model)
        self._names = [x.name for x in self._source.model.graph.input if x.name not in self._source.weights]
        self._fixed: list[str] = []
        self._built: dict[object, Model] = {}

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        given = dict(inputs if isinstance(inputs, Mapping) else zip(self._names, inputs, strict=False))
        if len(inputs) != len(self._names) or given.keys() != set(self._names):
            raise ArgumentError(
                f"the model takes the inputs {self._names}, found {len(inputs)}: {list(given)}."
            )
        model = self._model(given)
        results = model(*(given[name] for name in self._names if name not in self._fixed))
        return results if isinstance(results, tuple) else (results,)

    def _model(self, given: Mapping[str, Any]) -> Model:
        while True:
            constants = {name: np.asarray(given[name]) for name in self._fixed}
            key = frozen(list(constants.values()))
            try:
                if key not in self._built:
                    self._built[key] = build(import_model(self._source, {}, constants))
                return self._built[key]
            except NeedsInputs as error:
                self._fixed += error.names


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **_: Any) -> Prepared:
        if not cls.supports_device(device):
            raise ArgumentError(f"tensorlang runs on the device 'CPU', not {device!r}.")
        return Prepared(model)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"
