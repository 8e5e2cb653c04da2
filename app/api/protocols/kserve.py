"""Answers the Open Inference Protocol's requests."""

from typing import Annotated, Any, NamedTuple

import msgspec

from app.api.protocols.inputs import feature_tensors, read_cells
from app.api.protocols.outputs import chosen, outputs
from app.api.protocols.payload import read_payload
from app.api.protocols.tensors import DATATYPES, Array, Tensor, as_bytes, binary_parts
from app.core.errors import InvalidInputError, quoted
from app.scoring.predictor import Predictor
from app.scoring.rows import Warnings
from app.scoring.scorer import INLINE_BYTES, Scorer, parse, run

TEXT_COST = 30  # reading a text takes about as long as scoring this many cells
INPUT_DATATYPES = {"number": "FP64", "boolean": "BOOL", "category": "BYTES", "datetime": "BYTES"}
_REMEDY = (
    'Send {"inputs": [{"name", "shape", "datatype", "data"}]}. '
    "If binary tensors follow, give the JSON's length in the header Inference-Header-Content-Length."
)


class _OutputParameters(msgspec.Struct):
    binary_data: bool | None = None
    classification: int = 0
    shared_memory_region: str = ""


class _Output(msgspec.Struct):
    name: str
    parameters: _OutputParameters | None = None


class _Parameters(msgspec.Struct):
    binary_data_output: bool = False


class _Request(msgspec.Struct):
    inputs: Annotated[list[Tensor], msgspec.Meta(min_length=1)]
    outputs: list[_Output] | None = None
    id: str | None = None
    parameters: _Parameters | None = None


class Inferred(NamedTuple):
    body: bytes
    json_length: int | None  # if binary tensors follow the JSON
    rows: int


async def infer(scorer: Scorer, body: bytes, json_length: bytes | None) -> Inferred:
    """`json_length` is the header Inference-Header-Content-Length."""
    request, binary = await parse(len(body) <= INLINE_BYTES, _read_request, scorer, body, json_length)
    work = sum(tensor.size * (TEXT_COST if tensor.datatype == "BYTES" else 1) for tensor in request.inputs)
    return await run(len(body) <= INLINE_BYTES and work <= scorer.inline_cells, _answer, scorer, request, binary)


async def signature(scorer: Scorer) -> dict[str, Any]:
    """The model's `inputs` and `outputs`, as its metadata lists them."""
    predictor, row = scorer.predictor, scorer.predictor.typical_cells[None]
    example = await run(row.size <= scorer.inline_cells, outputs, predictor, row)
    return {
        "inputs": [
            {"name": feature.name, "datatype": INPUT_DATATYPES[feature.type], "shape": [-1]}
            for feature in predictor.schema.features
        ],
        "outputs": [
            _description(predictor, name, array) | {"shape": [-1, *array.shape[1:]]} for name, array in example.items()
        ],
    }


def _read_request(scorer: Scorer, body: bytes, json_length: bytes | None) -> tuple[_Request, dict[str, memoryview]]:
    """The request, with only the inputs that the model reads, and each one's bytes."""
    end = len(body)
    if json_length is not None:
        if not (json_length.isdigit() and len(json_length) < 20 and 0 < int(json_length) <= end):
            raise InvalidInputError(
                f"Inference-Header-Content-Length is {quoted(json_length.decode('latin-1'))}. "
                f"It must be the length of the JSON that the body's {end:,} bytes start with."
            )
        end = int(json_length)
    request = read_payload(body[:end], _Request, _REMEDY)
    binary = binary_parts(request.inputs, memoryview(body)[end:])
    request.inputs = feature_tensors(scorer.predictor.schema, request.inputs)
    scorer.reader.check_count(request.inputs[0].shape[0], "A tensor's shape starts with their number.")
    return request, binary


def _answer(scorer: Scorer, request: _Request, binary: dict[str, memoryview]) -> Inferred:
    predictor = scorer.predictor
    warnings: Warnings = []
    cells = read_cells(predictor.schema, request.inputs, binary, warnings)
    arrays = outputs(predictor, cells)
    wanted = {output.name: output for output in request.outputs or map(_Output, arrays)}
    tensors, parts = [], []
    for name, output in wanted.items():
        array = chosen(arrays, name)
        tensors.append(tensor := _description(predictor, name, array))
        if _is_binary(output, request):
            parts.append(as_bytes(array))
            tensor.setdefault("parameters", {})["binary_data_size"] = len(parts[-1])
        else:
            tensor["data"] = array.ravel().tolist()

    answer: dict[str, Any] = {"model_name": scorer.entry.name, "model_version": str(scorer.entry.version)}
    if request.id is not None:
        answer["id"] = request.id
    if warnings:
        answer["parameters"] = {"warnings": " ".join(warning["message"] for warning in warnings)}
    text = msgspec.json.encode(answer | {"outputs": tensors})
    return Inferred(b"".join([text, *parts]), len(text) if parts else None, len(cells))


def _description(predictor: Predictor, name: str, array: Array) -> dict[str, Any]:
    tensor: dict[str, Any] = {"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape}
    if name == "predict_proba" and predictor.task == "classification":
        tensor["parameters"] = {"classes": msgspec.json.encode(predictor.labels).decode()}  # a parameter is no array
    return tensor


def _is_binary(output: _Output, request: _Request) -> bool:
    own = output.parameters or _OutputParameters()
    if own.classification or own.shared_memory_region:
        raise InvalidInputError(
            f"The output {quoted(output.name)} asks for Triton's classification or shared memory extension. "
            "Only binary tensors are supported."
        )
    return (request.parameters or _Parameters()).binary_data_output if own.binary_data is None else own.binary_data
