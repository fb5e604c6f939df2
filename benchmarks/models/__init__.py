"""ONNX models as people deploy them, and real inputs for those that are published."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from benchmarks.harness.job import Array

MINILM, RESNET = "Xenova/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"

SENTENCES = (
    "The ferry leaves the harbour at seven, unless the fog is too thick.",
    "Knead the dough for ten minutes, then let it rise somewhere warm.",
    "A compiler turns a description of a computation into machine code.",
    "She won.",
    "Glaciers carved these valleys, and left boulders the size of houses scattered across the fields.",
)


def tokens(texts: Sequence[str], most: int = 512) -> list[Array]:
    """MiniLM's inputs, padded to the longest text."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(most)
    rows = tokenizer.encode_batch(list(texts))
    fields = ("ids", "attention_mask", "type_ids")
    return [np.array([getattr(row, field) for row in rows], np.int64) for field in fields]


def passages(count: int, length: int) -> list[Array]:
    """Different texts of exactly that many tokens."""
    texts = (" ".join(itertools.islice(itertools.cycle(SENTENCES), n, n + length)) for n in range(count))
    return tokens(list(texts), length)


def photograph(side: int = 224) -> list[Array]:
    """The middle of a picture of a cat, scaled as ImageNet's pictures are."""
    from PIL import Image, ImageOps
    from skimage import data

    pixels = np.asarray(ImageOps.fit(Image.fromarray(data.chelsea()), (side, side))) / 255
    scaled = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return [np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], np.float32)]


def relative_error(found: Array, expected: Array) -> float:
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return np.inf
    error = np.nan_to_num(np.abs(found.astype(np.float64) - expected), nan=np.inf)
    return float(error.max() / np.abs(expected).max())
