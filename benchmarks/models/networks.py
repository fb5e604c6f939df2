"""Networks in plain PyTorch, for the kinds that `transformers` lacks."""

from __future__ import annotations

import itertools
from typing import Any

import torch
from torch import Tensor, nn


def _unit(before: int, after: int, stride: int = 1, activation: type[nn.Module] = nn.ReLU) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), activation())


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256)) -> None:
        super().__init__()

        def twice(before: int, after: int) -> nn.Module:
            return nn.Sequential(_unit(before, after), _unit(after, after))

        rising = list(itertools.pairwise(widths[::-1]))
        self.down = nn.ModuleList(twice(*pair) for pair in itertools.pairwise((3, *widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, 2) for pair in rising)
        self.up = nn.ModuleList(twice(*pair) for pair in rising)
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for stage in self.down[1:]:
            skips.append(stage(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for enlarge, stage in zip(self.enlarge, self.up, strict=True):
            x = stage(torch.cat([skips.pop(), enlarge(x)], 1))
        return self.head(x)


class _Suppression(torch.autograd.Function):
    """It exports as one operator, as in the detectors that are published with their post-processing."""

    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor) -> Tensor:
        return torch.zeros(5, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(g: Any, boxes: Any, scores: Any) -> Any:
        settings = (g.op("Constant", value_t=torch.tensor([x])) for x in (100, 0.45, 0.25))
        return g.op("NonMaxSuppression", boxes, scores, *settings, center_point_box_i=1)


class Detector(nn.Module):
    """One stage, as YOLO is: a pyramid of features, a box for each cell, and the best that do not overlap."""

    def __init__(self, classes: int = 20) -> None:
        super().__init__()
        widths = (3, 16, 32, 64, 128, 256)
        self.stages = nn.ModuleList(
            nn.Sequential(_unit(before, after, 2, nn.SiLU), _unit(after, after, 1, nn.SiLU))
            for before, after in itertools.pairwise(widths)
        )
        self.merges = nn.ModuleList(
            nn.Sequential(nn.Conv2d(3 * width, width, 1), nn.SiLU(), _unit(width, width, 1, nn.SiLU))
            for width in (128, 64)
        )
        self.heads = nn.ModuleList(nn.Conv2d(width, 4 + classes, 1) for width in (256, 128, 64))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        features = list(itertools.accumulate(self.stages, lambda x, stage: stage(x), initial=image))
        pyramid = [features.pop()]
        for merge in self.merges:
            enlarged = nn.functional.interpolate(pyramid[-1], scale_factor=2)
            pyramid.append(merge(torch.cat([enlarged, features.pop()], 1)))
        cells = []
        for head, x, stride in zip(self.heads, pyramid, (32, 16, 8), strict=True):
            raw = head(x).sigmoid().permute(0, 2, 3, 1)
            grid = torch.stack(torch.meshgrid(*map(torch.arange, raw.shape[1:3]), indexing="ij"), -1)
            parts = (raw[..., :2] + grid) * stride, raw[..., 2:4] * (8 * stride), raw[..., 4:]
            cells.append(torch.cat(parts, -1).flatten(0, 2))
        every = torch.cat(cells)
        scores, labels = every[:, 4:].max(1)
        scores, best = scores.topk(300)
        boxes = every[best, :4]
        kept = _Suppression.apply(boxes[None], scores[None, None])[:, 2]
        return scores[kept], boxes[kept], labels[best][kept]


class Tagger(nn.Module):
    def __init__(self, cell: type[nn.RNNBase], is_bidirectional: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(10_000, 128)
        self.cells = cell(128, 256, 2, batch_first=True, bidirectional=is_bidirectional)
        self.head = nn.Linear(256 * (1 + is_bidirectional), 32)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.cells(self.embedding(tokens))[0])


class Decoder(nn.Module):
    """A language model of `transformers`, whose cache is a flat list of keys and values."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, mask: Tensor, past: list[Tensor]) -> tuple[Tensor, ...]:
        from transformers import DynamicCache

        cache = DynamicCache(config=self.model.config)
        for n, layer in enumerate(cache.layers):
            layer.lazy_initialization(past[2 * n], past[2 * n + 1])
            layer.keys, layer.values = past[2 * n : 2 * n + 2]
        logits = self.model(tokens, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))
