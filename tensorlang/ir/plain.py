"""Definitions and functions as plain, versioned data: the form of pickles, cache keys and cache entries.

The text is JSON: `{"version": 2, "variables": 2, "rows": [...], "value": ...}`. A row is the name of a class
and those of its fields that differ from their defaults. It refers only to earlier rows, so depth costs no
recursion. Arrays are not in the text, which refers to them by their place among the attachments.

Equal structures give equal text. Loading makes only the classes that are listed here or marked `storable`.
"""

from __future__ import annotations

import base64
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorlang.errors import DefinitionError
from tensorlang.ir import expr, stmt
from tensorlang.ir.arrays import frozen_copy, is_frozen
from tensorlang.ir.definition import Data, Formula, Input, Known
from tensorlang.ir.expr import Buffer, Var
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import DType
from tensorlang.target import Target

# Raise it when older releases could misread new text. Text of every earlier version must still load.
VERSION = 2

Class = TypeVar("Class", bound=type)

_ENUMS = {cls.__name__: cls for cls in (expr.Op, stmt.LoopKind)}
_classes: dict[str, type] = {}
_defaults: dict[type, dict[str, object]] = {}  # for each field, or MISSING


class Plain(NamedTuple):
    text: str
    attachments: tuple[Any, ...]


def storable(cls: Class) -> Class:
    """Let the instances of a frozen dataclass be stored. Its name and its fields' names are then for good."""
    known = _classes.setdefault(cls.__name__, cls)
    assert known is cls, f"another class is stored as {cls.__name__}"
    _defaults[cls] = {field.name: field.default for field in dataclasses.fields(cls)}
    return cls


for _cls in (*vars(expr).values(), *vars(stmt).values(), Data, DType, Formula, Input, Known, Target):
    if isinstance(_cls, type) and dataclasses.is_dataclass(_cls):
        storable(_cls)


@in_default_float_mode
def dump(value: object) -> Plain:
    """All that `value` reaches. Serials become ranks, since only their order matters."""
    records = _reachable(value, _records)
    ranks: dict[object, int] = {}
    for kind in (Var, Buffer):
        members = [record for record in records if isinstance(record, kind) and record.serial]
        order = {serial: n for n, serial in enumerate(sorted({member.serial for member in members}), 1)}
        ranks |= {member: order[member.serial] for member in members}
    return _write(value, records, ranks)


@in_default_float_mode
def dump_buffer(buffer: Buffer) -> Plain:
    """One buffer, with the variables and other buffers that it names attached, for pickle to share."""

    def owned(value: object) -> Iterator[Any]:
        return (each for each in _records(value) if each is buffer or not isinstance(each, Var | Buffer))

    return _write(buffer, _reachable(buffer, owned), {})


def identities(value: object) -> list[Var | Buffer]:
    """The variables that it reaches, oldest first, and then the buffers, producers first."""
    records = _reachable(value, _records)
    variables = sorted((each for each in records if isinstance(each, Var)), key=lambda var: var.serial)
    return [*variables, *(each for each in records if isinstance(each, Buffer))]


def _reachable(value: object, among: Callable[[object], Iterator[Any]]) -> list[Any]:
    def held(record: object) -> Iterator[Any]:
        return among(tuple([getattr(record, name) for name in _defaults[type(record)]]))

    return list(postorder(among(value), held))


def _records(value: object) -> Iterator[Any]:
    if type(value) in _defaults:
        yield value
    elif isinstance(value, tuple):
        for entry in value:
            yield from _records(entry)


def _write(value: object, records: Sequence[object], ranks: dict[object, int]) -> Plain:
    places = {record: n for n, record in enumerate(records)}
    attached: dict[int, tuple[int, object]] = {}

    def encode(value: Any) -> object:
        kind = type(value)
        if value is None or kind in (str, int, bool):
            return value
        if kind in _defaults and value in places:
            return {"row": places[value]}
        if kind in _ENUMS.values():
            return {kind.__name__: value.value}
        match value:
            case tuple():
                return [encode(entry) for entry in value]
            case str():
                return str(value)
            case int() | np.integer():
                return int(value)
            case float():
                return {"float": value.hex()}
            case complex():
                return {"complex": [value.real.hex(), value.imag.hex()]}
            case bytes():
                return {"bytes": base64.b64encode(value).decode()}
            case frozenset():
                return {"set": encode(tuple(sorted(value)))}
        assert isinstance(value, np.ndarray | Var | Buffer), f"{kind} is not storable"
        return {"attachment": attached.setdefault(id(value), (len(attached), value))[0]}

    def row(record: object) -> object:
        fields = {
            name: encode(field)
            for name, default in _defaults[type(record)].items()
            if type(field := getattr(record, name)) is not type(default) or field != default
        }
        if record in ranks:
            fields["serial"] = ranks[record]
        return type(record).__name__, fields

    variables = max((rank for record, rank in ranks.items() if isinstance(record, Var)), default=0)
    document = {
        "version": VERSION,
        "variables": variables,
        "rows": [*map(row, records)],
        "value": encode(value),
    }
    return Plain(json.dumps(document, separators=(",", ":")), tuple(each for _, each in attached.values()))


@in_default_float_mode
def load(text: str, attachments: Sequence[Any] = ()) -> Any:
    """What was dumped, with new variables and buffers. Pickles name this function, so it stays here."""
    try:
        document = json.loads(text)
        if (version := document["version"]) <= VERSION:
            return _read(document, attachments)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DefinitionError(
            f"this stored definition is damaged, or comes from a newer tensorlang ({error!r}). "
            "Store it again, or upgrade tensorlang."
        ) from None
    raise DefinitionError(
        f"this definition was stored in format version {version}, and this tensorlang reads versions up to "
        f"{VERSION}. Upgrade tensorlang to load it."
    )


def _read(document: dict[str, Any], attachments: Sequence[Any]) -> Any:
    attached = [frozen_copy(x) if isinstance(x, np.ndarray) and not is_frozen(x) else x for x in attachments]
    serials = [0, *(Var.fresh("").serial for _ in range(document["variables"]))]
    rows: list[object] = []
    tags: dict[str, Callable[[Any], object]] = {
        "row": rows.__getitem__,
        "attachment": attached.__getitem__,
        "float": float.fromhex,
        "complex": lambda parts: complex(*map(float.fromhex, parts)),
        "bytes": base64.b64decode,
        "set": lambda entries: frozenset(decode(entries)),
        **_ENUMS,
    }

    def decode(value: Any) -> Any:
        if isinstance(value, dict):
            ((tag, content),) = value.items()
            return tags[tag](content)
        return tuple(map(decode, value)) if isinstance(value, list) else value

    for name, stored in document["rows"]:
        cls, fields = _classes[name], {field: decode(value) for field, value in stored.items()}
        if unknown := fields.keys() - _defaults[cls]:
            raise KeyError(f"{name}.{min(unknown)}")
        if cls is Var:
            fields["serial"] = serials[fields["serial"]]
        rows.append(cls(**fields))
    return decode(document["value"])
