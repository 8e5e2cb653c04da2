"""The Open Inference Protocol's tensors, as JSON and as bytes, to and from arrays."""

import math
import struct
from functools import cache
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Raw
from pydantic import GetPydanticSchema

from app.core.errors import InvalidInputError, did_you_mean, quoted
from app.scoring.predictions import Array
from app.scoring.rows import Scalar
from app.scoring.wire import WireStruct

DTYPES: dict[str, np.dtype[Any]] = {
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (64, 32, 16)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (64, 32, 16, 8)},
    "BOOL": np.dtype(bool),
    "BYTES": np.dtype(object),
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (64, 32, 16, 8)},
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}
# By NumPy's `dtype.kind`.
_JSON_TYPES: dict[str, Any] = {"f": float | None, "i": int | None, "u": int | None, "b": bool | None, "O": Scalar}
_TEXT_LENGTH = struct.Struct("<I")  # leads each element of a binary BYTES tensor

_NO_DATA = (Raw(), Raw(b"null"))

Size = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Datatype = Annotated[str, Meta(extra_json_schema={"enum": list(DTYPES)})]
RawData = Annotated[
    Raw,
    GetPydanticSchema(lambda _, handler: handler.generate_schema(list[Scalar | list[Scalar]] | None)),
    Meta(description="Row after row, flat or nested. Absent if the tensor is binary."),
]


class InputParameters(WireStruct):
    binary_data_size: Annotated[Size | None, Meta(description="The bytes of a binary tensor.")] = None


class InputTensor(WireStruct):
    """The values of one feature, or of all."""

    name: str
    shape: list[Size]
    datatype: Datatype
    parameters: InputParameters | None = None
    data: RawData = msgspec.field(default_factory=Raw)  # parsed only once the shape has been checked

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.datatype not in DTYPES:
            raise self.error(f"has the unknown datatype {quoted(self.datatype)}. {did_you_mean(self.datatype, DTYPES)}")
        return DTYPES[self.datatype]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None

    def error(self, predicate: str) -> InvalidInputError:
        return InvalidInputError(f"The input {quoted(self.name)} {predicate}")

    def array(self, binary: memoryview) -> Array:
        """The values, shaped (rows, columns). `binary` is this tensor's part of the body."""
        has_data = self.data not in _NO_DATA
        if has_data == (self.binary_size is not None):
            raise self.error("needs either `data` or the parameter `binary_data_size`.")
        if has_data:
            flat = self._read_json()
        elif self.datatype == "BYTES":
            flat = self._read_binary_texts(binary)
        else:
            flat = self._read_binary_numbers(binary)
        return flat.reshape(self.shape[0], -1)

    def _read_json(self) -> Array:
        try:
            values = _json_decoder(self.dtype.kind).decode(self.data)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self.error(f"has `data` that does not fit the datatype {self.datatype}: {error}.") from None
        if list in set(map(type, values)):
            if any(type(row) is not list or [len(values), len(row)] != self.shape for row in values):
                raise self.error(f"has `data` that is not nested like its shape, {self.shape}.")
            values = list(chain.from_iterable(values))
        if len(values) != self.size:
            raise self.error(f"has {len(values):,} values, but its shape {self.shape} needs {self.size:,}.")
        # Numbers keep every digit that they were written with, as they do in `predict`.
        return np.array(values, float if self.dtype.kind == "f" else object)

    def _read_binary_numbers(self, binary: memoryview) -> Array:
        needed = self.size * self.dtype.itemsize
        if len(binary) != needed:
            raise self.error(f"has {len(binary):,} bytes, but {self.shape} of {self.datatype} takes {needed:,}.")
        if self.datatype == "BOOL" and np.frombuffer(binary, np.uint8).max() > 1:
            raise self.error("is BOOL, so each of its bytes must be 0 or 1.")
        return np.frombuffer(binary, self.dtype)

    def _read_binary_texts(self, binary: memoryview) -> Array:
        texts: list[str] = []
        end = 0
        try:
            for _ in range(self.size):
                start = end + _TEXT_LENGTH.size
                end = start + _TEXT_LENGTH.unpack_from(binary, end)[0]
                texts.append(str(binary[start:end], "utf-8"))
        except UnicodeError:
            raise self.error(f"is not UTF-8 text in element {len(texts):,}.") from None
        except struct.error:  # the bytes ran out, which is reported below
            pass
        if len(texts) != self.size or end != len(binary):
            raise self.error(f"must hold exactly {self.size:,} texts, each led by its length in 4 little-endian bytes.")
        return np.array(texts, object)


def split_binary(tensors: list[InputTensor], binary: memoryview) -> dict[str, memoryview]:
    """Each tensor's part of the bytes that follow the JSON, by its name."""
    parts: dict[str, memoryview] = {}
    end = 0
    for tensor in tensors:
        if tensor.name in parts:
            raise tensor.error("is there twice.")
        start = end
        end += tensor.binary_size or 0
        parts[tensor.name] = binary[start:end]
    if end != len(binary):
        raise InvalidInputError(
            f"The inputs' `binary_data_size` adds up to {end:,} bytes, but {len(binary):,} follow the JSON. "
            "The header Inference-Header-Content-Length must give the JSON's length."
        )
    return parts


def to_bytes(array: Array) -> bytes:
    """An output as a binary tensor."""
    if array.dtype != object:
        return array.tobytes()
    texts = array.tolist()
    packed = {text: _TEXT_LENGTH.pack(len(text.encode())) + text.encode() for text in set(texts)}
    return b"".join(map(packed.__getitem__, texts))


@cache
def _json_decoder(kind: str) -> msgspec.json.Decoder[list[Any]]:
    """Decodes a tensor's `data`, flat or as rows."""
    element = _JSON_TYPES[kind]
    return msgspec.json.Decoder(list.__class_getitem__(element | list.__class_getitem__(element)))
