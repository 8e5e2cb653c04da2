"""The JSON of the Open Inference Protocol's metadata and `infer` calls. `tensors.py` has the input tensor."""

from typing import Annotated

from msgspec import Meta

from app.api.protocols.tensors import Datatype, InputTensor
from app.scoring.wire import WireStruct
from app.tables.profile import Value


class RequestedOutputParameters(WireStruct):
    binary_data: Annotated[bool | None, Meta(description="Whether to answer with a binary tensor.")] = None
    classification: Annotated[int, Meta(description="Triton's extension, which is refused.")] = 0
    shared_memory_region: Annotated[str, Meta(description="Triton's extension, which is refused.")] = ""


class RequestedOutput(WireStruct):
    name: str
    parameters: RequestedOutputParameters | None = None


class InferenceRequestParameters(WireStruct):
    binary_data_output: Annotated[bool, Meta(description="The default of each output's `binary_data`.")] = False


class InferenceRequest(WireStruct):
    """Tensors to score."""

    inputs: Annotated[
        list[InputTensor], Meta(min_length=1, description="One `[rows, features]` tensor, or one for each feature.")
    ]
    outputs: Annotated[list[RequestedOutput] | None, Meta(description="All of them by default.")] = None
    id: Annotated[str | None, Meta(description="Yours. The answer repeats it.")] = None
    parameters: InferenceRequestParameters | None = None


class OutputParameters(WireStruct):
    classes: Annotated[str | None, Meta(description="On `predict_proba`: its columns' labels, as JSON.")] = None
    binary_data_size: Annotated[int | None, Meta(description="The bytes of a binary tensor.")] = None


class TensorMetadata(WireStruct):
    name: str
    datatype: Datatype
    shape: Annotated[list[int], Meta(description="In metadata, -1 stands for the number of rows.")]
    parameters: OutputParameters | None = None


class OutputTensor(TensorMetadata):
    data: Annotated[list[Value | None] | None, Meta(description="Row after row. Absent if it is binary.")] = None


class InferenceResponseParameters(WireStruct):
    warnings: Annotated[str, Meta(description="Their messages, as one text.")]


class InferenceResponse(WireStruct, kw_only=True):
    """The predictions as tensors."""

    model_name: str
    model_version: str
    id: Annotated[str | None, Meta(description="The request's.")] = None
    parameters: Annotated[InferenceResponseParameters | None, Meta(description="Only if there are warnings.")] = None
    outputs: list[OutputTensor]


class ModelMetadata(WireStruct):
    """The tensors that a model takes and answers."""

    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
