"""Serialises any fitted model as JSON values and named arrays, without pickle."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Stored:
    """A frozen dataclass of arrays, plain values, tuples and other `Stored` objects.

    A model file names each object by its class's tag, as in `class TreeModel(Model, tag="tree")`, so classes can be
    renamed and moved. Tags and field names are the format: to change one, add a step to `registry/storage/upgrade.py`.
    Loading builds no class but these.
    """

    TAG: ClassVar[str | None] = None  # an abstract class has none
    BY_TAG: ClassVar[dict[str, type["Stored"]]] = {}

    def __init_subclass__(cls, tag: str | None = None) -> None:
        cls.TAG = tag
        if tag and Stored.BY_TAG.setdefault(tag, cls) is not cls:
            raise TypeError(f"Two stored classes have the tag {tag!r}.")


class UnknownClassError(Exception):
    """A tag or a field that this release does not have."""


def pack(value: object, arrays: dict[str, NDArray[Any]]) -> Any:
    """The JSON form of `value`. Each array in it is added to `arrays`, and replaced by its name there."""
    match value:
        case Stored() if value.TAG:
            parts = {field.name: pack(getattr(value, field.name), arrays) for field in fields(value)}
            return {"tag": value.TAG, "fields": parts}
        case np.ndarray():
            name = f"array{len(arrays)}"
            arrays[name] = value
            return {"array": name}
        case tuple():
            return [pack(item, arrays) for item in value]
        case None | bool() | int() | float() | str():
            return value
    raise TypeError(f"A {type(value).__name__} cannot be stored: it is no array, plain value or tagged class.")


def unpack(packed: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
    """The inverse of `pack`."""
    match packed:
        case {"tag": tag, "fields": parts}:
            kind = Stored.BY_TAG.get(tag)
            if kind is None or parts.keys() - {field.name for field in fields(kind)}:
                raise UnknownClassError(tag)
            return kind(**{name: unpack(part, arrays) for name, part in parts.items()})
        case {"array": name}:
            return arrays[name]
        case list():
            return tuple(unpack(item, arrays) for item in packed)
    return packed
