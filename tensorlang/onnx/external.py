"""The files that a model's external data lies in."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import Message


def data_files(model: Path) -> set[Path]:
    """For a model that is known to load. Tensors lie in graphs, attributes and functions, at any depth."""
    found: set[Path] = set()
    pending: list[Any] = [onnx.load_model_from_string(model.read_bytes())]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            found |= {
                model.parent / entry.value for entry in message.external_data if entry.key == "location"
            }
            continue
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if isinstance(value, Message) else value
    return found
