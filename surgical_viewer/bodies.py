"""Reading what the page sends: JSON, or a video file."""

import json
import shutil
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from surgical_jax.errors import UserError
from surgical_jax.files import writing_to
from surgical_viewer.catalogue import Catalogue, ListedCase

MAX_JSON_MB = 2
_KINDS = {str: "text", bool: "true or false", list: "a list", float: "a number"}


class Body(dict[str, Any]):
    def take(self, name: str, kind: type) -> Any:
        value = self.get(name)
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise UserError(f"The request needs {name}, as {_KINDS[kind]}.")
        return value


async def _body(request: Request) -> Body:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_JSON_MB * 2**20:
            raise HTTPException(413, f"The request is over the limit of {MAX_JSON_MB} MB.")
    try:
        found = json.loads(data or b"{}")
        json.dumps(found, ensure_ascii=False, allow_nan=False).encode()  # No NaN, no half letters.
    except (ValueError, RecursionError) as error:
        raise UserError("The request is not valid JSON.") from error
    if not isinstance(found, dict):
        raise UserError("The request must be a JSON object.")
    return Body(found)


def in_a_thread(handle: Callable[[Request, Body], Any]) -> Callable[[Request], Awaitable[Response]]:
    """An endpoint from a function that may be slow, and that returns JSON or a response."""

    def respond(request: Request, body: Body) -> Response:
        result = handle(request, body)
        return result if isinstance(result, Response) else JSONResponse(result)

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(respond, request, await _body(request))

    return endpoint


async def receive_upload(request: Request, catalogue: Catalogue) -> ListedCase:
    """The body goes straight to the disk. Nothing is left of one that is refused or broken off."""
    path = catalogue.place_for_upload(request.query_params.get("name") or "video")
    try:
        with writing_to(path.name):
            async with await anyio.open_file(path, "wb") as file:
                async for chunk in request.stream():
                    await file.write(chunk)
        return await run_in_threadpool(catalogue.add_upload, path)
    except BaseException:
        shutil.rmtree(path.parent, ignore_errors=True)
        raise
