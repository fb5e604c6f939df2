"""Published models, downloaded by name on first use, and real inputs for them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import platformdirs

from benchmarks.harness.job import Array
from benchmarks.workloads import Workload

MINILM, RESNET = "Xenova/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
TOLERANCE = 1e-4  # of the largest output

SENTENCES = (
    "The ferry leaves the harbour at seven, unless the fog is too thick.",
    "Knead the dough for ten minutes, then let it rise somewhere warm.",
    "A compiler turns a description of a computation into machine code.",
    "She won.",
    "Glaciers carved these valleys, and left boulders the size of houses scattered across the fields.",
)


@functools.cache
def model_path(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if name == MINILM:
        return Path(hf_hub_download(name, "onnx/model.onnx"))
    path = platformdirs.user_cache_path("tensorlang-benchmarks", ensure_exists=True) / "resnet18.onnx"
    if not path.exists():
        from benchmarks.models.resnet import export

        export(hf_hub_download(name, "model.safetensors"), draft := path.with_suffix(".draft"))
        draft.replace(path)
    return path


def tokens(texts: Sequence[str], most: int = 512) -> list[Array]:
    """MiniLM's inputs, padded to the longest text."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    rows = tokenizer.encode_batch(list(texts), padding=Padding(), truncation=Truncation(most))
    fields = ("ids", "attention_mask", "type_ids")
    return [np.array([getattr(row, field) for row in rows], np.int64) for field in fields]


def passages(count: int, length: int) -> list[Array]:
    """Different texts of exactly that many tokens."""
    texts = (" ".join(itertools.islice(itertools.cycle(SENTENCES), n, n + length)) for n in range(count))
    return tokens(list(texts), length)


def photograph() -> list[Array]:
    """ResNet's input: the middle of a picture of a cat, scaled as ImageNet's pictures are."""
    from PIL import Image, ImageOps
    from skimage import data

    pixels = np.asarray(ImageOps.fit(Image.fromarray(data.chelsea()), (224, 224))) / 255
    scaled = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return [np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], np.float32)]


def inputs_of(workload: Workload) -> list[Array]:
    return photograph() if workload.options["model"] == RESNET else passages(*workload.operands[0].shape)


def relative_error(found: Array, expected: Array) -> float:
    return float(np.abs(found - expected).max() / np.abs(expected).max())
