"""Runs in KServe's own environment: scores the rows on stdin with its REST client, and prints what it got."""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


def column(name, values):
    datatype, dtype = {float: ("FP64", float), bool: ("BOOL", bool)}.get(type(values[0]), ("BYTES", object))
    tensor = InferInput(name, [len(values)], datatype)
    tensor.set_data_from_numpy(np.array(values, dtype))
    return tensor


async def main(url, model, rows):
    columns = [column(name, [row[name] for row in rows]) for name in rows[0]]
    table = InferInput("input-0", [len(rows), len(rows[0])], "BYTES", [list(row.values()) for row in rows])
    requests = [
        InferRequest(model, columns),
        InferRequest(model, columns, parameters={"binary_data_output": True}),
        InferRequest(model, [table]),
    ]
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        health = [client.is_server_live(url), client.is_server_ready(url), client.is_model_ready(url, model)]
        answers = [await client.infer(url, request, model) for request in requests]
        try:
            await client.infer(url, InferRequest(model, columns[1:]), model)
        except httpx.HTTPStatusError as refusal:
            error = str(refusal)
        return {
            "health": await asyncio.gather(*health),
            "probabilities": [answer.get_output_by_name("predict_proba").as_numpy().tolist() for answer in answers],
            "error": error,
        }


if __name__ == "__main__":
    json.dump(asyncio.run(main(*json.load(sys.stdin))), sys.stdout)
