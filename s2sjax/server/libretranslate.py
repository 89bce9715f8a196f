"""LibreTranslate's API, and the records that the page shows."""

import asyncio
import secrets
from typing import Any, Literal
from urllib.parse import quote

import cachetools
import pydantic
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from s2sjax.documents.formats.document import Document
from s2sjax.errors import UserError
from s2sjax.server.service import MOST_BEAMS, Service

_FILES: Any = cachetools.TTLCache(maxsize=2**26, ttl=30 * 60, getsizeof=len)  # in bytes and seconds


class _Query(pydantic.BaseModel):
    q: str | list[str]
    source: str
    target: str
    format: Literal["text", "html", "", None] = None
    alternatives: int = pydantic.Field(0, ge=0, lt=MOST_BEAMS)


async def translate(service: Service, request: Request, fields: dict[str, Any]) -> Response:
    query, model = _Query.model_validate(fields), service.model
    texts, options = service.checked(query.q), service.direction(query.source, query.target)
    answer: dict[str, list[Any]] = {"alternatives": [[]] * len(texts)} if query.alternatives else {}
    if query.format == "html":
        pages = await asyncio.to_thread(lambda: [Document("q.html", text.encode(), None) for text in texts])
        segments = service.checked([segment for page in pages for segment in page.segments])
        outputs = iter(await model.generate_async(segments, **options, keep_markup=True))
        answer["translatedText"] = await asyncio.to_thread(lambda: [page.text(outputs) for page in pages])
    elif query.alternatives:
        found = await model.records_async(texts, **options, **service.for_alternatives(query.alternatives))
        distinct = [list(dict.fromkeys(each["text"] for each in record["hypotheses"])) for record in found]
        answer["translatedText"] = [record["text"] for record in found]
        answer["alternatives"] = [each[1 : 1 + query.alternatives] for each in distinct]
    else:
        answer["translatedText"] = await model.generate_async(texts, **options)
    if query.source == "auto" and model.traits.sources:
        detected = {"confidence": 100, "language": service.languages[0]["code"]}
        answer["detectedLanguage"] = [detected] * len(texts)
    return JSONResponse({key: each[0] if isinstance(query.q, str) else each for key, each in answer.items()})


async def translate_file(service: Service, request: Request, fields: dict[str, Any]) -> Response:
    query = _Query.model_validate(fields | {"q": []})
    options, token = service.direction(query.source, query.target), secrets.token_urlsafe()
    if not (isinstance(file := fields.get("file"), UploadFile) and file.filename):
        raise UserError("file: send it with its name, as a part of a multipart form")
    document = await asyncio.to_thread(Document, file.filename, await file.read(), query.target)
    segments, name = service.checked(document.segments), quote(file.filename.rpartition("/")[2])
    outputs = await service.model.generate_async(segments, **options, keep_markup=True)
    _FILES[token] = await asyncio.to_thread(document.content, outputs)
    return JSONResponse({"translatedFileUrl": f"{request.base_url}download_file/{token}/{name}"})


async def download_file(request: Request) -> Response:
    """Sends a translated file as an attachment, so that no page among them runs as one of this server's."""
    if (content := _FILES.get(request.path_params["token"])) is None:
        raise HTTPException(404, "there is no such file, or it has expired")
    return Response(content, 200, {"Content-Disposition": "attachment"}, "application/octet-stream")


async def records(service: Service, request: Request, fields: dict[str, Any]) -> Response:
    """Answers as `generate --alignments` does, for a model of any task."""
    query = _Query.model_validate({"source": "auto", "target": ""} | fields)
    options = service.for_alternatives(query.alternatives)
    options |= service.direction(query.source, query.target) if query.target else {}
    options["alignments"] = service.model.traits.has_attention
    return JSONResponse(await service.model.records_async(service.checked(query.q), **options))
