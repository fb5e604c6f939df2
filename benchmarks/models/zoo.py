"""The models of the suite, each downloaded or exported on first use, and what they are called on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from benchmarks.harness.job import Array
from benchmarks.models import MINILM, RESNET, passages, photograph

_PUBLISHED = {"minilm": "onnx/model.onnx", "minilm.int8": "onnx/model_quantized.onnx"}
# Of the largest output. Where activations are rounded, a last bit may move one by a whole step.
_TOLERANCES = {
    "": 1e-4,
    "fused": 1e-4,
    "float16": 1e-2,
    "int4": 3e-2,
    "int8": 1e-1,
    "qdq": 1e-1,
    "qlinear": 1e-1,
}


class Sample(NamedTuple):
    model: str  # a network, and after a dot any form that it is converted to
    inputs: Callable[[], list[Array]]
    shape: tuple[int, ...]  # of the first output
    steps: int = 1  # of a decoder, which is fed its own cache for each after the first

    @property
    def tolerance(self) -> float:
        return _TOLERANCES["int4" if self.model == "llama_built" else self.model.partition(".")[2]]


def _tokens(length: int) -> Array:
    return np.random.default_rng(0).integers(8000, size=(1, length))


def _normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _step(layers: int, heads: int, length: int = 1, past: int = 224) -> Callable[[], list[Array]]:
    """Of a decoder: new tokens, their mask, and the keys and values of the earlier ones."""
    return lambda: [
        _tokens(length),
        np.ones((1, past + length), np.int64),
        *(_normal(1, heads, past, 64, seed=n) for n in range(2 * layers)),
    ]


def _with_forms(sample: Sample, *forms: str) -> dict[str, Sample]:
    names = (sample.model, *(f"{sample.model}.{form}" for form in forms))
    return {name: sample._replace(model=name) for name in names}


def _text() -> list[Array]:
    return [_tokens(128), np.ones((1, 128), np.int64)]


_CLASSES, _NEXT_TOKEN, _STEPS = (1, 1000), (1, 1, 16384), 32
SAMPLES: dict[str, Sample] = {
    **_with_forms(
        Sample("minilm", lambda: passages(1, 128), (1, 128, 384)), "fused", "float16", "int8", "int4"
    ),
    "minilm_1x16": Sample("minilm", lambda: passages(1, 16), (1, 16, 384)),
    "minilm_8x128": Sample("minilm", lambda: passages(8, 128), (8, 128, 384)),
    **_with_forms(Sample("distilbert", _text, (1, 128, 768)), "int8"),
    **_with_forms(Sample("gpt2", _step(4, 12), _NEXT_TOKEN, _STEPS), "int8"),
    **_with_forms(Sample("llama", _step(8, 3), _NEXT_TOKEN, _STEPS), "float16", "int4"),
    "llama_built": Sample("llama_built", _step(8, 3), _NEXT_TOKEN, _STEPS),
    "llama_built_prompt": Sample("llama_built", _step(8, 3, 128, 0), (1, 128, 16384)),
    "whisper_encoder": Sample("whisper_encoder", lambda: [_normal(1, 80, 3000)], (1, 1500, 384)),
    "whisper_decoder": Sample("whisper_decoder", lambda: [_tokens(16), _normal(1, 1500, 384)], (1, 16, 384)),
    **_with_forms(Sample("vit", photograph, _CLASSES), "int8"),
    **_with_forms(Sample("resnet18", photograph, _CLASSES), "qlinear"),
    **_with_forms(Sample("mobilenet", photograph, _CLASSES), "float16", "qdq"),
    "convnext": Sample("convnext", photograph, _CLASSES),
    "unet": Sample("unet", lambda: photograph(256), (1, 4, 256, 256)),
    "detector": Sample("detector", lambda: photograph(320), (100,)),
    "lstm": Sample("lstm", lambda: [_tokens(128)], (1, 128, 32)),
    "gru": Sample("gru", lambda: [_tokens(128)], (1, 128, 32)),
}


def folder() -> Path:
    return platformdirs.user_cache_path("tensorlang-benchmarks", ensure_exists=True)


@functools.cache
def model_path(name: str) -> Path:
    if name in _PUBLISHED:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(MINILM, _PUBLISHED[name]))
    path = folder() / f"{name}.onnx"
    if not path.exists():
        _make(name, draft := path.with_name(f"draft.{path.name}"))
        draft.replace(path)
    return path


def _make(name: str, path: Path) -> None:
    """The exporters are slow to import, and a worker that finds its file needs none."""
    network, _, form = name.partition(".")
    if form:
        from benchmarks.models.forms import FORMS

        FORMS[form](model_path(network), path, SAMPLES[name].inputs())
    elif network == "resnet18":
        from huggingface_hub import hf_hub_download

        from benchmarks.models import resnet

        resnet.export(hf_hub_download(RESNET, "model.safetensors"), path)
    else:
        from benchmarks.models import exports

        exports.export(network, path)
