"""The base of the JSON shapes on the hot paths, where pydantic would be too slow.

msgspec reads and writes each shape, and the OpenAPI document describes it from the same declaration.
"""

from functools import cache, partial
from operator import eq
from typing import Annotated, Any, get_args, get_origin

import msgspec
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, create_model
from pydantic_core import CoreSchema

encode_json = msgspec.json.Encoder(enc_hook=vars).encode  # the hook writes a `Notice`, which is a pydantic model


class WireStruct(msgspec.Struct, omit_defaults=True, gc=False):
    """A field that holds its default is left out of the JSON. Describe a field with `msgspec.Meta`.

    FastAPI takes such a class wherever it takes a pydantic model.
    """

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        return handler.generate_schema(as_model(cls))


@cache
def as_model(struct: type[WireStruct]) -> type[BaseModel]:
    """A pydantic model with the struct's name, docstring and fields. It validates an instance of the struct too."""
    fields: dict[str, Any] = {field.name: (field.type, _as_field(field)) for field in msgspec.structs.fields(struct)}
    is_strict = struct.__struct_config__.forbid_unknown_fields
    config = ConfigDict(extra="forbid" if is_strict else "ignore", from_attributes=True)
    return create_model(struct.__name__, __doc__=struct.__doc__, __config__=config, **fields)


def _as_field(field: msgspec.structs.FieldInfo) -> Any:
    options: dict[str, Any] = {}
    if field.default is not msgspec.NODEFAULT:
        options["default"] = field.default
        options["exclude_if"] = partial(eq, field.default)  # as msgspec does
    if field.default_factory is not msgspec.NODEFAULT:
        options["default_factory"] = field.default_factory
    if get_origin(field.type) is Annotated and isinstance(meta := get_args(field.type)[-1], msgspec.Meta):
        options["description"] = meta.description
        options["min_length"] = meta.min_length
        options["json_schema_extra"] = meta.extra_json_schema
    return Field(**options)
