"""One routine that takes any fitted model apart into JSON values and arrays, and puts it together again."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Stored:
    """A frozen dataclass of arrays, plain values, tuples and other `Stored` objects.

    Class and field names are part of the model file format. Loading builds no other class.
    """

    kinds: ClassVar[dict[str, type["Stored"]]] = {}

    def __init_subclass__(cls) -> None:
        if Stored.kinds.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"Two stored classes are named {cls.__name__}.")


def pack(value: object, arrays: dict[str, NDArray[Any]]) -> Any:
    """The JSON form of `value`. Its arrays are added to `arrays`, and named in their place."""
    match value:
        case Stored():
            parts = {field.name: pack(getattr(value, field.name), arrays) for field in fields(value)}
            return {"kind": type(value).__name__, "fields": parts}
        case np.ndarray():
            name = f"array{len(arrays)}"
            arrays[name] = value
            return {"array": name}
        case tuple():
            return [pack(item, arrays) for item in value]
        case None | bool() | int() | float() | str():
            return value
    raise TypeError(f"A {type(value).__name__} cannot be stored.")


def unpack(packed: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
    match packed:
        case {"kind": kind, "fields": parts}:
            return Stored.kinds[kind](**{name: unpack(part, arrays) for name, part in parts.items()})
        case {"array": name}:
            return arrays[name]
        case list():
            return tuple(unpack(item, arrays) for item in packed)
    return packed
