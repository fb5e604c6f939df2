"""What each element function costs, for the automatic scheduler."""

from __future__ import annotations

from tensorlang.ir.types import DType


def cost(name: str, dtype: DType) -> int:
    """Roughly how many vector instructions one Call takes."""
    return {"sqrt": 5, "fmod": 200}.get(name, 1)
