"""The routes, and what every request goes through: the key, the limits, the metrics and the errors."""

import asyncio
import gc
import logging
import re
import secrets
import signal
import socket
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import prometheus_client as prometheus
import pydantic
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from s2sjax.errors import UserError
from s2sjax.server import completions, libretranslate
from s2sjax.server.service import Service

LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_MOST_BYTES, _SECONDS_TO_UPLOAD, _MOST_CONNECTIONS, _WARM_LENGTH = 2**21, 60, 1024, 64
_JSON_OBJECT = pydantic.TypeAdapter(dict[str, Any])
_SECONDS = prometheus.Histogram("s2sjax_request_seconds", "How long requests took.", ["route", "status"])
_UNDER_WAY = prometheus.Gauge("s2sjax_requests_under_way", "Requests that are waiting or being decoded.")


def run(service: Service, listener: socket.socket) -> None:
    """Warms the model up, and serves it until SIGTERM or Ctrl-C. Requests that are under way are finished."""
    model, traits, (host, port, *_) = service.model, service.model.traits, listener.getsockname()
    model.warm_up(min(_WARM_LENGTH, traits.source_limit))
    for name in ("s2sjax", "python_multipart"):  # their warnings quote texts
        logging.getLogger(name).setLevel(logging.ERROR)
    aligned: dict[str, Any] = {"alignments": traits.has_attention}
    for options in ({}, aligned, aligned | service.for_alternatives(3)):  # completions, markup and the page
        list(model.records(["Hello."], **options, target_language=next(iter(traits.targets), None)))
    gc.freeze()
    gc.set_threshold(1000)  # or the cycles that requests leave behind would pile up for minutes
    print(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}", file=sys.stderr)
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again once it has drained
    settings: Any = {"http": "h11", "ws": "none", "limit_concurrency": _MOST_CONNECTIONS}
    uvicorn.Server(uvicorn.Config(create_app(service), log_level="critical", **settings)).run([listener])


def create_app(service: Service) -> Starlette:
    routes = [
        Route("/translate", _Endpoint(service, libretranslate.translate), methods=["POST"]),
        Route("/translate_file", _Endpoint(service, libretranslate.translate_file), methods=["POST"]),
        Route("/records", _Endpoint(service, libretranslate.records), methods=["POST"]),
        Route("/v1/completions", _Endpoint(service, completions.complete), methods=["POST"]),
        Route("/v1/models", _Endpoint(service, completions.models), methods=["GET"]),
        Route("/download_file/{token}/{name}", libretranslate.download_file),
        Route("/languages", lambda _: JSONResponse(service.languages)),
        Route("/health", lambda _: JSONResponse({"status": "ok"})),
        Route("/metrics", lambda _: Response(prometheus.generate_latest(), media_type="text/plain")),
        Mount("/", StaticFiles(packages=[("s2sjax.server", "page")], html=True)),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refusal})


@dataclass
class _Endpoint:
    """Gives a request a place in the queue, and runs its handler for as long as its client stays."""

    service: Service
    handler: Callable[[Service, Request, dict[str, Any]], Awaitable[Response]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, started = Request(scope, receive), time.perf_counter()
        try:
            fields = await asyncio.wait_for(_fields(request), _SECONDS_TO_UPLOAD)
            _authorize(request, fields, self.service.api_key)
            if self.service.places.locked():
                raise HTTPException(429, "the server is busy; try again soon")
            async with self.service.places:
                with _UNDER_WAY.track_inprogress():
                    answering = asyncio.ensure_future(self.handler(self.service, request, fields))
                    asyncio.ensure_future(receive()).add_done_callback(lambda _: answering.cancel())
                    response = await answering
                    await response(scope, receive, send)  # a stream watches for the client itself
        except (Exception, asyncio.CancelledError) as error:
            response = _refusal(request, error)
            await response(scope, receive, send)
        _SECONDS.labels(scope["path"], response.status_code).observe(time.perf_counter() - started)


async def _fields(request: Request) -> dict[str, Any]:
    """Reads what a client may send in any of three ways: a query string, a form or JSON."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MOST_BYTES:
            raise HTTPException(413, f"a request may have at most {_MOST_BYTES:,} bytes")
    if body and "json" in request.headers.get("content-type", ""):
        return {**request.query_params, **_JSON_OBJECT.validate_json(body)}
    again = Request(request.scope, lambda: asyncio.sleep(0, {"type": "http.request", "body": bytes(body)}))
    return {**request.query_params, **await again.form()}


def _authorize(request: Request, fields: dict[str, Any], key: str | None) -> None:
    given = fields.get("api_key") or request.headers.get("authorization", "").removeprefix("Bearer ")
    if key and not secrets.compare_digest(str(given).encode(), key.encode()):
        raise HTTPException(401 if request.url.path.startswith("/v1/") else 403, "Invalid API key")
    # A browser lets any site send to this machine, even under that site's own name.
    own = f"{request.url.scheme}://{request.url.netloc}"
    is_local = LOOPBACK.fullmatch(request.url.hostname or "") and request.headers.get("origin", own) == own
    if not (key or is_local):
        raise HTTPException(403, "without an API key, this server answers only its own machine and page")


def _refusal(request: Request, error: BaseException) -> Response:
    """Words an error in the form of the request's protocol."""
    status, message = 400, str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, pydantic.ValidationError):
        message = "; ".join(f"{(*fault['loc'], 'body')[0]}: {fault['msg']}" for fault in error.errors()[:2])
    elif isinstance(error, ClientDisconnect | TimeoutError | asyncio.CancelledError):
        status, message = 408, "the client left, or was too slow"
    elif not isinstance(error, UserError):  # its message may quote a user's text, so that is not logged
        print(*traceback.format_tb(error.__traceback__), type(error).__name__, sep="", file=sys.stderr)
        status, message = 500, "the server failed; its log says where"
    kind = {429: "rate_limit_error", 500: "server_error"}.get(status, "invalid_request_error")
    detailed = {"message": message, "type": kind, "param": None, "code": None}
    body = {"error": detailed if request.url.path.startswith("/v1/") else message}
    return JSONResponse(body, status, {"Retry-After": "1"} if status == 429 else None)
