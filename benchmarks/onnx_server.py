"""The peer: an ONNX model behind FastAPI, written the ordinary way, tuned, and on raw floats. None checks a key."""

import sys

import numpy as np
import onnxruntime
import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel


class Rows(BaseModel):
    rows: list[list[float]]


def create_app(model_path):
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])
    width = session.get_inputs()[0].shape[1]
    app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})

    def probabilities(rows):
        return session.run(["probabilities"], {"X": np.asarray(rows, np.float32)})[0]

    @app.post("/ordinary")
    async def ordinary(body: Rows):
        return {"probabilities": probabilities(body.rows).tolist()}

    @app.post("/tuned")
    async def tuned(request: Request):
        answer = {"probabilities": probabilities(orjson.loads(await request.body())["rows"])}
        return Response(orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")

    @app.post("/raw")
    async def raw(request: Request):
        rows = np.frombuffer(await request.body(), np.float32).reshape(-1, width)
        return Response(probabilities(rows).tobytes(), media_type="application/octet-stream")

    return app


if __name__ == "__main__":
    uvicorn.run(
        create_app(sys.argv[1]),
        host="127.0.0.1",
        port=int(sys.argv[2]),
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
