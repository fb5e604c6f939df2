"""Element types as users spell them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlang.errors import DefinitionError
from tensorlang.ir.types import ELEMENT_TYPES, INDEX, INT64, DType

DTypeLike = Any  # a name, a NumPy dtype or scalar type, or a quantized type


def as_dtype(spelled: DTypeLike) -> DType:
    if isinstance(spelled, DType):
        return spelled
    if isinstance(spelled, str) and spelled in ELEMENT_TYPES:
        return ELEMENT_TYPES[spelled]
    try:
        name = "None" if spelled is None else np.dtype(spelled).name
    except (TypeError, ValueError):
        name = "an array (one to fill goes as out=)" if isinstance(spelled, np.ndarray) else repr(spelled)
    if name not in ELEMENT_TYPES:
        is_unfinished = getattr(spelled, "__name__", "") in ("qint8", "quint8")
        name = f"tl.{spelled.__name__} without a scale" if is_unfinished else name
        order = "The shape comes first, in one tuple, then the dtype, then the name. "
        raise DefinitionError(
            f"{name} is not an element type. {order * isinstance(spelled, int | tuple | list | str)}Use "
            f"one of {', '.join(ELEMENT_TYPES)}, "
            "or tl.qint8(scale, zero_point) or tl.quint8(scale, zero_point)."
        )
    return ELEMENT_TYPES[name]


def public_dtype(dtype: DType) -> np.dtype[Any] | DType:
    """What `.dtype` gives: NumPy's own dtype wherever it has one."""
    return dtype if dtype.is_quantized else (INT64 if dtype == INDEX else dtype).numpy
