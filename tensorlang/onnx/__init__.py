"""ONNX models as graphs: `tl.build(tl.onnx.load("model.onnx"))`. It needs the `onnx` extra."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy.typing as npt

from tensorlang.errors import ArgumentError, user_facing
from tensorlang.graph.graph import Graph
from tensorlang.graph.imported import ImportedGraph
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.onnx.remembered import remembered
from tensorlang.system.garbage import collecting_seldom

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["load"]


@user_facing
@in_default_float_mode
def load(
    model: str | os.PathLike[str] | ModelProto,
    *,
    sizes: Mapping[str, int] | None = None,
    constants: Mapping[str, npt.ArrayLike] | None = None,
    inputs: Collection[str] = (),
) -> Graph:
    """The Graph of an ONNX file, with batch norms folded and convolutions in their fastest layout.

    The model's named sizes become Dims, except those that `sizes` fixes. `constants` turns inputs into
    fixed data, as an input that decides a shape must be. An input that has an initializer is fixed at it,
    unless `inputs` names it.

    >>> import onnx.parser
    >>> model = onnx.parser.parse_model(
    ...     '<ir_version: 8, opset_import: ["": 17]> f (float[N] x) => (float[N] y) { y = Relu(x) }'
    ... )
    >>> tl.build(tl.onnx.load(model))(np.float32([-1, 2]))
    array([0., 2.], dtype=float32)
    """
    if importlib.util.find_spec("onnx") is None:
        raise ArgumentError(
            "reading a model needs the onnx package. In the clone, run pip install '.[onnx]'."
        )
    sizes, constants = {} if sizes is None else sizes, {} if constants is None else constants

    @collecting_seldom()
    def read(given: object, sample: Mapping[str, int] | None) -> tuple[ImportedGraph, Collection[Path]]:
        from tensorlang.onnx.importer import import_model
        from tensorlang.onnx.reader import read_model

        source = read_model(given)
        return import_model(source, sizes, constants, inputs, sample), source.data_paths

    is_plain = type(sizes) is type(constants) is dict and type(inputs) in (tuple, list)
    if isinstance(model, str | os.PathLike) and is_plain and not constants:
        return remembered(Path(model), ascii((sizes, list(inputs))), read)
    return read(model, None)[0]
