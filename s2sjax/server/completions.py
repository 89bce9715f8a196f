"""OpenAI's API for completions."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from s2sjax.server.service import MOST_BEAMS, MOST_TOKENS, Service


class _Query(BaseModel, extra="forbid"):
    model: str
    prompt: str | list[str]
    max_tokens: int | None = Field(None, ge=1, le=MOST_TOKENS)
    n: int = Field(1, ge=1, le=MOST_BEAMS)
    best_of: int = Field(1, ge=1, le=MOST_BEAMS)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float = 1
    seed: int = Field(default_factory=lambda: secrets.randbits(32))
    stop: str | list[str] = Field([], max_length=100)
    stream: bool = False
    stream_options: dict[str, bool] = {}
    user: str = ""

    def search(self, service: Service) -> dict[str, Any]:
        """Gives the options that differ from the server's own."""
        traits, options = service.model.traits, {"n_best": self.n}
        options |= {"max_length": self.max_tokens} if self.max_tokens else {}
        if self.temperature or (self.temperature is None and self.top_p != 1):
            options |= {"samples": self.n, "seed": self.seed % 2**32}
            return options | {"temperature": self.temperature or 1, "top_p": self.top_p}
        if max(self.n, self.best_of) > 1 or (self.temperature == 0 and traits.strategy == "sample"):
            options["beam_size"] = max(self.n, self.best_of if self.best_of > 1 else traits.beams)
        return options


async def models(service: Service, request: Request, fields: dict[str, Any]) -> Response:
    model = {"id": service.name, "object": "model", "created": 0, "owned_by": "s2sjax"}
    return JSONResponse({"object": "list", "data": [model]})


async def complete(service: Service, request: Request, fields: dict[str, Any]) -> Response:
    # Clients send what we lack, such as `logit_bias`, with an empty value that asks for nothing.
    asked = {key: value for key, value in fields.items() if value or key in _Query.model_fields}
    query = _Query.model_validate({key: value for key, value in asked.items() if value is not None})
    if query.model != service.name:
        raise HTTPException(404, f"this server's model is {service.name!r}")
    head = {"id": secrets.token_hex(12), "object": "text_completion", "created": int(time.time())}
    chunks = (head | {"model": service.name} | chunk async for chunk in _chunks(service, query))
    first = await anext(chunks)  # so that a refusal still has its own status

    async def events() -> AsyncIterator[str]:
        yield f"data: {json.dumps(first)}\n\n"
        async for chunk in chunks:
            yield f"data: {json.dumps(chunk)}\n\n"
        yield "data: [DONE]\n\n"

    stream = StreamingResponse(events(), media_type="text/event-stream")
    return stream if query.stream else JSONResponse(first)


async def _chunks(service: Service, query: _Query) -> AsyncIterator[dict[str, Any]]:
    """Yields words as they are written, if they are to be streamed, and then the rest of every choice."""
    prompts, loop, updates = service.checked(query.prompt), asyncio.get_running_loop(), asyncio.Queue[Any]()
    options, sent = query.search(service), [0] * len(prompts) * query.n
    if query.stream and not query.stop:
        options["on_text"] = lambda *update: loop.call_soon_threadsafe(updates.put_nowait, update)
    work = asyncio.create_task(service.model.records_async(prompts, **options))
    work.add_done_callback(lambda _: updates.put_nowait(None))
    try:
        while update := await updates.get():
            index, text = update
            if new := " ".join(text.split(" ")[:-2])[sent[index] :]:  # the last two words may still change
                sent[index] += len(new)
                yield {"choices": [{"index": index, "text": new, "finish_reason": None}]}
    finally:
        work.cancel()
    choices, written, stops = [], 0, [query.stop] if isinstance(query.stop, str) else query.stop
    for place, record in enumerate(work.result()):
        outputs: list[Any] = record["hypotheses"] or [{"text": "", "tokens": []}]  # a blank prompt has none
        for index, output in enumerate(outputs, place * query.n):
            text = min([output["text"], *(output["text"].split(stop)[0] for stop in stops if stop)], key=len)
            reason = "stop" if output.get("complete", True) or text != output["text"] else "length"
            choices.append({"index": index, "text": text[sent[index] :], "finish_reason": reason})
            written += len(output["tokens"])
    sources = await asyncio.to_thread(service.model.tokenize, prompts, truncate=True)
    read = int(np.count_nonzero(sources.segments))
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    yield {"choices": choices, "usage": usage}
