"""Answers the Open Inference Protocol's requests."""

from typing import NamedTuple

from app.api.protocols.inputs import feature_tensors, read_cells
from app.api.protocols.kserve_wire import (
    InferenceRequest,
    InferenceResponse,
    InferenceResponseParameters,
    ModelMetadata,
    OutputParameters,
    OutputTensor,
    RequestedOutput,
    TensorMetadata,
)
from app.api.protocols.outputs import output_arrays, select_output
from app.api.protocols.payload import read_payload
from app.api.protocols.tensors import DATATYPES, split_binary, to_bytes
from app.core.errors import InvalidInputError, quoted
from app.scoring.predictor import Predictor
from app.scoring.scorer import Scorer
from app.scoring.threads import MAX_INLINE_BYTES, run, run_parser
from app.scoring.wire import encode_json
from app.tables.profile import FeatureType, Notice

CELLS_PER_TEXT = 30  # reading a text takes about as long as scoring this many cells
MAX_LENGTH_DIGITS = 19  # of a 64-bit length; `int` refuses a text of thousands
INPUT_DATATYPES: dict[FeatureType, str] = {
    "number": "FP64",
    "boolean": "BOOL",
    "category": "BYTES",
    "text": "BYTES",
    "datetime": "BYTES",
}
_REMEDY = (
    'Send {"inputs": [{"name", "shape", "datatype", "data"}]}. '
    "If binary tensors follow, give the JSON's length in the header Inference-Header-Content-Length."
)


class InferResult(NamedTuple):
    body: bytes
    json_length: int | None  # if binary tensors follow the JSON
    rows: int


async def infer(scorer: Scorer, body: bytes, json_length: bytes | None) -> InferResult:
    """`body` is an `InferenceRequest` and any binary tensors. `json_length` is Inference-Header-Content-Length."""
    is_small = len(body) <= MAX_INLINE_BYTES
    request, binary = await run_parser(_read_request, scorer, body, json_length, inline=is_small)
    cells = sum(tensor.size * (CELLS_PER_TEXT if tensor.datatype == "BYTES" else 1) for tensor in request.inputs)
    return await run(_answer, scorer, request, binary, inline=is_small and cells <= scorer.max_inline_cells)


async def model_metadata(scorer: Scorer, versions: list[int]) -> ModelMetadata:
    """Scores the model's example row to learn its outputs' types and shapes."""
    predictor = scorer.predictor
    cells = predictor.typical_cells[None]
    arrays = await run(output_arrays, predictor, cells, inline=cells.size <= scorer.max_inline_cells)
    return ModelMetadata(
        name=scorer.key.name,
        versions=list(map(str, versions)),
        platform="oddsmith",
        inputs=[TensorMetadata(f.name, INPUT_DATATYPES[f.type], [-1]) for f in predictor.inputs.features],
        outputs=[
            TensorMetadata(name, DATATYPES[array.dtype], [-1, *array.shape[1:]], _output_parameters(predictor, name))
            for name, array in arrays.items()
        ],
    )


def _read_request(
    scorer: Scorer, body: bytes, json_length: bytes | None
) -> tuple[InferenceRequest, dict[str, memoryview]]:
    """The request, with only the inputs that the model reads, and each input's bytes by its name."""
    end = len(body) if json_length is None else _read_json_length(json_length, len(body))
    request = read_payload(body[:end], InferenceRequest, _REMEDY)
    binary = split_binary(request.inputs, memoryview(body)[end:])
    request.inputs = feature_tensors(scorer.predictor.inputs, request.inputs)
    scorer.reader.check_count(request.inputs[0].shape[0], "A tensor's shape starts with their number.")
    return request, binary


def _read_json_length(header: bytes, body_length: int) -> int:
    if not (header.isdigit() and len(header) <= MAX_LENGTH_DIGITS and 0 < int(header) <= body_length):
        raise InvalidInputError(
            f"Inference-Header-Content-Length is {quoted(header.decode('latin-1'))}. "
            f"It must be the length of the JSON that the body's {body_length:,} bytes start with."
        )
    return int(header)


def _answer(scorer: Scorer, request: InferenceRequest, binary: dict[str, memoryview]) -> InferResult:
    predictor = scorer.predictor
    warnings: list[Notice] = []
    cells = scorer.with_history(read_cells(predictor.inputs, request.inputs, binary, warnings))
    warnings += predictor.range_warnings(cells)
    arrays = output_arrays(predictor, cells)
    requested = {output.name: output for output in request.outputs or map(RequestedOutput, arrays)}

    tensors: list[OutputTensor] = []
    binary_parts: list[bytes] = []
    for name, output in requested.items():
        array = select_output(arrays, name, field="outputs")
        tensor = OutputTensor(name, DATATYPES[array.dtype], list(array.shape), _output_parameters(predictor, name))
        if _is_binary(output, request):
            binary_parts.append(to_bytes(array))
            tensor.parameters = tensor.parameters or OutputParameters()
            tensor.parameters.binary_data_size = len(binary_parts[-1])
        else:
            tensor.data = array.ravel().tolist()
        tensors.append(tensor)

    response = InferenceResponse(
        model_name=scorer.key.name, model_version=str(scorer.key.version), id=request.id, outputs=tensors
    )
    if warnings:
        response.parameters = InferenceResponseParameters(" ".join(warning.message for warning in warnings))
    json_part = encode_json(response)
    return InferResult(b"".join([json_part, *binary_parts]), len(json_part) if binary_parts else None, len(cells))


def _output_parameters(predictor: Predictor, name: str) -> OutputParameters | None:
    if name == "predict_proba" and predictor.task == "classification":
        return OutputParameters(classes=encode_json(predictor.labels).decode())  # a parameter cannot be an array
    return None


def _is_binary(output: RequestedOutput, request: InferenceRequest) -> bool:
    if parameters := output.parameters:
        if parameters.classification or parameters.shared_memory_region:
            raise InvalidInputError(
                f"The output {quoted(output.name)} asks for Triton's classification or shared memory extension. "
                "Only binary tensors are supported."
            )
        if parameters.binary_data is not None:
            return parameters.binary_data
    return request.parameters is not None and request.parameters.binary_data_output
