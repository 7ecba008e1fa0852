"""The addresses under /media, which player.js and the page's pictures use."""

import asyncio
import functools
import math
import threading
from collections.abc import Awaitable, Callable

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.media.images import encode_jpeg
from surgical_jax.media.video import Recording
from surgical_jax.tables.quantities import MAX_SECONDS
from surgical_viewer.playback.encoding import CODECS
from surgical_viewer.playback.open_readers import Thumbnails
from surgical_viewer.playback.playable import (
    PlayableCase,
    opening_of,
    playable_at_once,
    playable_case,
)
from surgical_viewer.playback.segments import (
    SEGMENT_MS,
    AbandonedError,
    Segments,
    segment_count,
)

# Pictures of patients stay out of the browser's cache on disk.
_PRIVATE = {"Cache-Control": "no-store"}
# Each route has threads of its own, so that a strip of thumbnails never holds up the video.
_THREADS_PER_ROUTE = 2
_CLIENT_LEFT = 499

# It runs in a thread. The event is set once the browser no longer wants the answer.
_Handler = Callable[[Case, Request, threading.Event], Response]


def _milliseconds(request: Request, name: str, default: str = "") -> float:
    try:
        seconds = float(request.query_params.get(name, default))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= MAX_SECONDS:
        raise HTTPException(400, f"{name} must be from 0 to {MAX_SECONDS} seconds.")
    return 1000 * seconds


def _plan(
    find_playable: Callable[[Case], PlayableCase],
    case: Case,
    request: Request,
    abandoned: threading.Event,
) -> Response:
    playable = find_playable(case)
    codecs = [
        {"name": name, "type": each.media_type(playable.has_sound)} for name, each in CODECS.items()
    ]
    return JSONResponse(
        {
            "duration": playable.duration_ms / 1000 if playable.is_whole else None,
            "frame_rate": playable.frame_rate,
            "has_sound": playable.has_sound,
            "native": playable.native,
            "segment_seconds": SEGMENT_MS / 1000,
            "segments": segment_count(playable),
            "codecs": codecs,
        }
    )


def _file(case: Case, request: Request, abandoned: threading.Event) -> Response:
    playable = playable_case(case)
    if playable.native is None:
        raise HTTPException(404, "This case plays only when converted.")
    return FileResponse(
        playable.parts[0].path, media_type=playable.native["type"].partition(";")[0]
    )


def _segment(
    segments: Segments, case: Case, request: Request, abandoned: threading.Event
) -> Response:
    playable = opening_of(case) if "opening" in request.query_params else playable_case(case)
    number = request.path_params["number"]
    codecs = CODECS.get(request.query_params.get("codecs", ""))
    if codecs is None:
        raise HTTPException(400, f"codecs must be one of {', '.join(CODECS)}.")
    if number >= segment_count(playable):
        raise HTTPException(404, "The case ends before this segment.")
    data, first_ms = segments.convert(playable, number, codecs, abandoned)
    return Response(data, 200, {"First-Picture-Time": repr(first_ms / 1000)}, "video/mp4")


def _thumbnail(
    thumbnails: Thumbnails, case: Case, request: Request, abandoned: threading.Event
) -> Response:
    time_ms, within_ms = _milliseconds(request, "time"), _milliseconds(request, "within", "0")
    return Response(
        thumbnails.jpeg(playable_case(case), time_ms, within_ms), media_type="image/jpeg"
    )


def _frame(case: Case, request: Request, abandoned: threading.Event) -> Response:
    frame = Recording(case).frame_at(_milliseconds(request, "time"))
    return Response(encode_jpeg(frame), media_type="image/jpeg")


async def _notice_leaving(request: Request, abandoned: threading.Event) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    abandoned.set()


def _endpoint(
    find_case: Callable[[str], Case], handler: _Handler, reword: Callable[[str], str]
) -> Callable[[Request], Awaitable[Response]]:
    limiter = anyio.CapacityLimiter(_THREADS_PER_ROUTE)

    def respond(request: Request, abandoned: threading.Event) -> Response:
        if abandoned.is_set():  # The browser left while this waited for its turn.
            raise AbandonedError
        try:
            case = find_case(request.path_params["case"])
        except KeyError:
            raise HTTPException(404, "There is no such case. Reload the page.") from None
        return handler(case, request, abandoned)

    async def endpoint(request: Request) -> Response:
        abandoned = threading.Event()
        watcher = asyncio.create_task(_notice_leaving(request, abandoned))
        try:
            response = await anyio.to_thread.run_sync(respond, request, abandoned, limiter=limiter)
        except AbandonedError:
            response = Response(status_code=_CLIENT_LEFT)
        except HTTPException as error:
            response = JSONResponse({"error": error.detail}, error.status_code)
        except UserError as error:
            # A file's name need not be text.
            message = reword(str(error)).encode(errors="replace").decode()
            response = JSONResponse({"error": message}, 422)
        finally:
            watcher.cancel()
        response.headers.update(_PRIVATE)
        return response

    return endpoint


def media_routes(
    find_case: Callable[[str], Case], reword: Callable[[str], str] = str
) -> list[Route]:
    """To be mounted at /media. `find_case` gives the case of an id, or raises KeyError.

    A message about a file passes through `reword`.
    """
    handlers: dict[str, _Handler] = {
        "plan": functools.partial(_plan, playable_at_once),
        "whole-plan": functools.partial(_plan, playable_case),
        "file": _file,
        "segments/{number:int}": functools.partial(_segment, Segments()),
        "thumbnail": functools.partial(_thumbnail, Thumbnails()),
        "frame": _frame,
    }
    return [
        Route(f"/{{case}}/{path}", _endpoint(find_case, handler, reword))
        for path, handler in handlers.items()
    ]
