"""The routes, on Starlette, and Uvicorn to run them."""

import json
import os
import socket
from collections.abc import Mapping
from typing import Any

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from hpsearch.base.errors import InputError, quoted
from hpsearch.models.server.versions import Version

_SECONDS_TO_FINISH = 10


def create_app(name: str, versions: Mapping[int, Version], most_bytes: int) -> Starlette:
    # More at once would only hold more parsed bodies in memory. Two, so that a large one blocks nobody.
    threads = anyio.CapacityLimiter(max(2, min(os.cpu_count() or 1, 8)))

    def not_served(request: Request) -> HTTPException:
        calls = f"POST /v1/models/{name}:predict, GET /v1/models/{name} and GET /v1/models/{name}/metadata"
        return HTTPException(404, f"{request.method} {quoted(request.url.path)} is not served. Use {calls}.")

    def version_of(request: Request) -> int:
        """The one that is asked for, or else the latest."""
        if any(":" in word for word in request.path_params.values()):
            raise not_served(request)
        if (asked := request.path_params["name"]) != name:
            raise HTTPException(404, f"There is no model {quoted(asked)}. This server has {quoted(name)}.")
        by_text = {str(number): number for number in sorted(versions)}
        if (version := request.path_params.get("version", str(max(versions)))) not in by_text:
            raise HTTPException(
                404, f"There is no version {quoted(version)}. There are: {', '.join(by_text)}."
            )
        return by_text[version]

    async def status(request: Request) -> Response:
        number = version_of(request)
        listed = [number] if "version" in request.path_params else sorted(versions, reverse=True)
        state = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        return _json({"model_version_status": [{"version": str(each), **state} for each in listed]})

    async def metadata(request: Request) -> Response:
        spec = {"name": name, "signature_name": "", "version": str(number := version_of(request))}
        return _json({"model_spec": spec, "metadata": {"signature_def": versions[number].signature}})

    async def predict(request: Request) -> Response:
        version, body = versions[version_of(request)], await _body(request, most_bytes)
        return await anyio.to_thread.run_sync(lambda: _json(version.predict(body)), limiter=threads)

    async def unknown(request: Request) -> Response:
        raise not_served(request)

    routes = []
    for model in ("/v1/models/{name}", "/v1/models/{name}/versions/{version}"):
        routes += [Route(f"{model}:predict", predict, methods=["POST"]), Route(f"{model}/metadata", metadata)]
        routes.append(Route(model, status))
    routes.append(Route("/{rest:path}", unknown, methods=["GET", "POST", "PUT", "PATCH", "DELETE"]))
    handlers = dict.fromkeys([HTTPException, InputError, Exception], _error)
    return Starlette(routes=routes, exception_handlers=handlers)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from None
    # Connections inherit it. Without it, each answer's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def server_for(app: Starlette) -> uvicorn.Server:
    """Its `run([listener])` ends on Ctrl-C or SIGTERM, once the requests under way are answered."""
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
    return uvicorn.Server(config)


async def _body(request: Request, most_bytes: int) -> bytes:
    """Starlette's own limit answers in plain text, and clients of this protocol expect JSON."""
    problem = f"The body is larger than {most_bytes:,} bytes. Send fewer rows, or raise --max-request-mb."
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "The body is compressed. Send it as it is.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise HTTPException(413, problem)
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > most_bytes:
                raise HTTPException(413, problem)
    except ClientDisconnect:
        raise HTTPException(400, "The body ended early.") from None
    return bytes(body)


def _json(content: Any, status: int = 200) -> Response:
    """As in TensorFlow Serving, a number that is not finite is a bare NaN or Infinity."""
    return Response(json.dumps(content), status, media_type="application/json")


async def _error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    if isinstance(error, InputError):
        return _json({"error": str(error)}, 400)
    return _json({"error": f"The server failed with {type(error).__name__}. Its log has the details."}, 500)
