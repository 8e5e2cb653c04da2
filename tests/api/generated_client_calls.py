"""Runs in the generator's environment, beside the package that it made. The argument is the service's URL."""

import io
import socket
import sys
import time
from urllib.parse import urlsplit

from generated import Client, models
from generated.api.data_sets import upload_dataset
from generated.api.decisions import decide
from generated.api.reports import get_report
from generated.api.training import train_model
from generated.types import File

client = Client(sys.argv[1])
payment = models.DecideRequest.from_dict({"event_id": "t-1", "row": [500, 1]})

table = "z,a,y\n" + "".join(f"{row * 7 % 50},{row % 3},{row % 2}\n" for row in range(60))
dataset = upload_dataset.sync(client=client, name="d", body=File(io.BytesIO(table.encode())))
assert dataset.rows == 60, dataset
request = models.TrainingRequest.from_dict({"name": "m", "dataset": "d", "target": "y", "algorithm": "logistic"})
assert train_model.sync(client=client, body=request, wait=300).status == "succeeded"
assert get_report.sync("m", client=client).rows == 60

problem = decide.sync("m", client=client, body=payment)
assert isinstance(problem, models.Problem), problem
assert (problem.status, problem.code) == (409, "no_policy"), problem

problem = decide.sync("no such name", client=client, body=payment)
assert [error.field for error in problem.errors] == ["ref"], problem

address = urlsplit(sys.argv[1])
with socket.create_connection((address.hostname, address.port)) as unfinished:  # takes the only place
    unfinished.sendall(b"POST /v1/models/m/decide HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
    time.sleep(1)
    problem = decide.sync("m", client=client, body=payment)
assert isinstance(problem, models.Problem), problem
assert (problem.status, problem.code) == (503, "overloaded"), problem
