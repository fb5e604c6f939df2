"""Models as PyTorch's two exporters and ONNX Runtime's model builder save them, with random weights."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx
import tokenizers
import torch
import transformers
from torch import nn

from benchmarks.models import networks

_LLAMA = {  # the layers of SmolLM2-135M, but fewer
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 8,
    "vocab_size": 16384,
}


def _settled(network: nn.Module, *inputs: torch.Tensor) -> nn.Module:
    """Batch norms learn their statistics, or the activations of a random network would die away."""
    norms = [each for each in network.modules() if isinstance(each, nn.BatchNorm2d)]
    for each in norms:
        each.momentum, each.eps = 1.0, 1e-5
        nn.init.uniform_(each.weight, 0.5, 1), nn.init.uniform_(each.bias, 0, 1)
    if norms:
        with torch.no_grad():
            network.train()(*map(torch.randn_like, inputs))
    return network.eval()


def _traced(network: nn.Module, path: Path, *inputs: torch.Tensor, **options: Any) -> None:
    torch.onnx.export(_settled(network, *inputs), inputs, path, opset_version=17, dynamo=False, **options)


def _exported(network: nn.Module, path: Path, *inputs: Any, **options: Any) -> None:
    torch.onnx.export(_settled(network, *inputs), inputs, path, external_data=False, verbose=False, **options)


def _image(side: int) -> torch.Tensor:
    return torch.zeros(1, 3, side, side)


def _tokens(*shape: int) -> torch.Tensor:
    return torch.ones(shape, dtype=torch.int64)


def distilbert(path: Path) -> None:
    network = transformers.DistilBertModel(transformers.DistilBertConfig(vocab_size=8192))
    _exported(network, path, _tokens(2, 16), _tokens(2, 16), dynamic_shapes=[{0: "batch", 1: "length"}] * 2)


def _decoder(model: Any, path: Path, heads: int) -> None:
    past = [torch.zeros(1, heads, 5, 64) for _ in range(2 * model.config.num_hidden_layers)]
    shapes = [{1: "length"}, {1: "total"}, [{2: "past"}] * len(past)]
    _exported(networks.Decoder(model), path, _tokens(1, 3), _tokens(1, 8), past, dynamic_shapes=shapes)


def gpt2(path: Path) -> None:
    _decoder(transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=4, vocab_size=16384)), path, 12)


def llama(path: Path) -> None:
    _decoder(transformers.LlamaForCausalLM(transformers.LlamaConfig(**_LLAMA)), path, 3)


def llama_built(path: Path) -> None:
    """In int4, with GroupQueryAttention."""
    with tempfile.TemporaryDirectory() as folder:
        transformers.LlamaForCausalLM(transformers.LlamaConfig(**_LLAMA)).save_pretrained(folder)
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1, "c": 2}, "a"))
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="c").save_pretrained(folder)
        options = ["-i", folder, "-o", f"{folder}/built", "-c", f"{folder}/cache", "-p", "int4", "-e", "cpu"]
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", *options]
        subprocess.run([*builder, "--extra_options", "hf_token=false"], check=True, stdout=sys.stderr)
        onnx.save(onnx.load(f"{folder}/built/model.onnx"), path)


def _whisper() -> Any:
    heads = {"encoder_attention_heads": 6, "decoder_attention_heads": 6}
    return transformers.WhisperModel(transformers.WhisperConfig(**heads))  # whisper-tiny


def whisper_encoder(path: Path) -> None:
    _exported(_whisper().encoder, path, torch.zeros(1, 80, 3000))


def whisper_decoder(path: Path) -> None:
    decoder = _whisper().decoder
    named = {"input_ids": _tokens(1, 16), "encoder_hidden_states": torch.zeros(1, 1500, 384)}
    _exported(decoder, path, kwargs=named | {"use_cache": False})


def vit(path: Path) -> None:
    sizes = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768}  # DeiT-tiny
    network = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes, num_labels=1000))
    _exported(network, path, _image(224))


def mobilenet(path: Path) -> None:
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    _exported(transformers.MobileNetV2ForImageClassification(config), path, _image(224))


def convnext(path: Path) -> None:
    sizes = {"hidden_sizes": [40, 80, 160, 320], "depths": [2, 2, 6, 2]}  # ConvNeXt-atto
    config = transformers.ConvNextConfig(**sizes, num_labels=1000, layer_scale_init_value=0.5)
    _exported(transformers.ConvNextForImageClassification(config), path, _image(224))


def unet(path: Path) -> None:
    _traced(networks.UNet(), path, _image(256))


def detector(path: Path) -> None:
    _traced(networks.Detector(), path, _image(320))


def _tagger(network: nn.Module, path: Path) -> None:
    _traced(network, path, _tokens(1, 8), input_names=["tokens"], dynamic_axes={"tokens": {1: "length"}})


def lstm(path: Path) -> None:
    _tagger(networks.Tagger(nn.LSTM, True), path)


def gru(path: Path) -> None:
    _tagger(networks.Tagger(nn.GRU, False), path)


def export(name: str, path: Path) -> None:
    torch.manual_seed(0)
    globals()[name](path)
