"""Submit and wait over one keep-alive HTTP connection, beside `submit` and `wait` in Python."""

import json
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from typing import Any

from benchmarks.service import shop
from benchmarks.service.timing import compare, each
from benchmarks.speed import ours
from executor.web import keys


def post(connection: HTTPConnection, key: str, request: dict[str, Any]) -> None:
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    connection.request("POST", "/v1/turns", json.dumps(request | {"wait": 20}).encode(), headers)
    reply = connection.getresponse()
    answer = json.load(reply)
    if reply.status != 200 or answer["outcomes"][0]["status"] != "succeeded":
        raise AssertionError(answer)


def main() -> None:
    shop.prepare()
    _, key = keys.create(shop.app, principal="bot", role="caller", actor="benchmark")
    with shop.queue() as (client, _), shop.server() as port, closing(HTTPConnection("127.0.0.1", port)) as connection:
        sides = {"HTTP": partial(post, connection, key), "Python": partial(shop.round_trip, client)}
        compare("Submit and wait over HTTP", {side: each(call, ours.requests(600)) for side, call in sides.items()})


if __name__ == "__main__":
    main()
