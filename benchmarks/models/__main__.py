"""Check that published models give ONNX Runtime's answers, on real text and a real photograph."""

from __future__ import annotations

import os
import sys

from benchmarks.models import (
    MINILM,
    RESNET,
    SENTENCES,
    TOLERANCE,
    passages,
    photograph,
    relative_error,
    tokens,
)
from benchmarks.models.runtimes import RUNTIMES, loaded


def main() -> int:
    texts = [
        tokens(SENTENCES),
        tokens([""]),
        passages(1, 16),
        passages(3, 37),
        passages(8, 128),
        passages(1, 512),
    ]
    errors = []
    for model, samples in ((MINILM, texts), (RESNET, [photograph()])):
        runners = [loaded(library, model, os.cpu_count() or 1) for library in RUNTIMES]
        for inputs in samples:
            errors.append(relative_error(*(run(*inputs) for run in runners)))
            shape = "×".join(map(str, inputs[0].shape))
            print(f"{model} at {shape}: differs by {errors[-1]:.1e} of the largest output")
    agrees = all(error <= TOLERANCE for error in errors)
    print(f"{'All are' if agrees else 'FAILED: not all are'} within {TOLERANCE:.0e}.")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
