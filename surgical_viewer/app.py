"""The routes: the page, its JSON, and the media."""

import contextlib
import functools
import json
import mimetypes
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from surgical_jax.errors import UserError
from surgical_jax.media.cases.case import safe_name
from surgical_jax.storage.files import WriteError, writing_to
from surgical_viewer import views
from surgical_viewer.answers import change_answers, checked_answer
from surgical_viewer.catalogue import Catalogue, ListedCase, UnknownCase
from surgical_viewer.downloads import DOWNLOADS, download
from surgical_viewer.guiding import GuidedReviews
from surgical_viewer.playback.routes import media_routes
from surgical_viewer.session import Session
from surgical_viewer.viewer import Viewer
from vidlpro_jax.inference.search import Example
from vidlpro_jax.labels.corrections import checked_lane
from vidlpro_jax.labels.folder import MODEL, StaleRevision, WouldMerge

MAX_JSON_MB = 2
_KINDS = {
    str: "text",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    float: "a number",
}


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


_STATIC = Path(__file__).with_name("static")
_SETTINGS = {"source": str, "descriptions": str, "smooth": float, "causal": bool}
# A report holds its own styles and pictures, and runs nothing.
_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; sandbox"


class _Api:
    def __init__(self, viewer: Viewer, max_upload_mb: int) -> None:
        self._viewer, self._max_upload_mb = viewer, max_upload_mb
        self._reviews = GuidedReviews(viewer)

    def _case(self, request: Request) -> ListedCase:
        return self._viewer.catalogue[request.path_params["id"]]

    def state(self, request: Request, body: Body) -> views.Json:
        since = request.query_params.get("since", "")
        return views.state_view(self._viewer, since, self._max_upload_mb)

    def case(self, request: Request, body: Body) -> views.Json:
        return views.case_view(self._viewer, self._case(request))

    def correct(self, request: Request, body: Body) -> views.Json | Response:
        viewer, listed = self._viewer, self._case(request)
        revision, reviewed = body.take("revision", str), body.take("reviewed", bool)
        segments = None if body.get("segments", ()) is None else body.take("segments", list)
        guided = None if body.get("guided") is None else body.take("guided", int)
        origin = {"guided": guided, "replaces": bool(body.get("replaces"))}
        tracks = body.take("tracks", dict) if "tracks" in body else None
        try:
            saved = viewer.correct(listed, revision, segments, reviewed, tracks, **origin)
        except StaleRevision as error:
            present = views.corrections_view(viewer, listed, viewer.labels.corrections(listed))
            return JSONResponse({"error": str(error), "corrections": present}, 409)
        return views.corrections_view(viewer, listed, saved)

    def review(self, request: Request, body: Body) -> views.Json:
        viewer, listed = self._viewer, self._case(request)
        if request.method == "PATCH":
            seconds = listed.seconds or listed.measure()
            if body.take("content", str) != listed.content():
                raise HTTPException(409, f"That answer was about other footage than {listed.name}.")
            add, remove = (
                [checked_answer(each, seconds) for each in body.take(name, list)]
                for name in ("add", "remove")
            )
            change_answers(viewer.labels, listed, add, remove)
            viewer.catalogue.touch(listed.id)
        return views.review_view(viewer, self._reviews, listed)

    def read(self, request: Request, body: Body) -> views.Json:
        readings, listed = self._viewer.readings, self._case(request)
        if request.method == "DELETE":
            readings.queue.cancel([listed.id])
        else:
            readings.open(listed)
            readings.read([listed], first=True)
        return views.row_view(self._viewer, listed)

    def read_all(self, request: Request, body: Body) -> views.Json:
        readings = self._viewer.readings
        if request.method == "DELETE":
            readings.queue.cancel()
        else:
            readings.read(self._viewer.catalogue, search=True)
        return {"waiting": len(readings.queue)}

    def download(self, name: str, request: Request, body: Body) -> Response:
        listed = self._case(request)
        text, saved_as = download(self._viewer, listed, name), f"{safe_name(listed.name)}-{name}"
        headers = {"Content-Disposition": f"attachment; filename*=utf-8''{quote(saved_as)}"}
        return Response(text, 200, headers, DOWNLOADS[name])

    def settings(self, request: Request, body: Body) -> views.Json:
        changes = {name: body.take(name, kind) for name, kind in _SETTINGS.items() if name in body}
        self._viewer.change_settings(changes)
        return views.session_view(self._viewer, self._max_upload_mb)

    def phases(self, request: Request, body: Body) -> views.Json:
        if request.method == "DELETE":
            self._viewer.remove_phase(body.take("name", str))
        else:
            self._viewer.labels.name_phases(body.take("phases", list))
        return views.session_view(self._viewer, self._max_upload_mb)

    def track(self, request: Request, body: Body) -> views.Json:
        """Nothing is stored until some of it is labelled."""
        return {"name": checked_lane(body.take("name", str))}

    def rename(self, request: Request, body: Body) -> views.Json:
        old, new = body.take("old", str), body.take("new", str)
        self._viewer.rename_phase(old, new, bool(body.get("merge")))
        return views.session_view(self._viewer, self._max_upload_mb)

    def undo_merge(self, request: Request, body: Body) -> views.Json:
        self._viewer.labels.undo_merge()
        return views.session_view(self._viewer, self._max_upload_mb)

    def search(self, request: Request, body: Body) -> views.Json:
        viewer = self._viewer
        within = None if body.get("case") is None else viewer.catalogue[body.take("case", str)]
        query: str | Example
        if body.get("like") is None:
            query = body.take("text", str)
        else:
            like = viewer.catalogue[body.take("like", str)].usable()
            query = Example(like, body.take("time", float))
        return viewer.search(query, within, bool(body.get("again")))

    def ask(self, request: Request, body: Body) -> views.Json:
        listed = self._viewer.catalogue[body.take("case", str)]
        asked = body.take("time", float), body.take("question", str)
        return self._viewer.ask(
            listed, *asked, body.take("seconds", float) if "seconds" in body else 0
        )

    def fit(self, request: Request, body: Body) -> views.Json:
        if request.method == "DELETE":
            self._viewer.fit.cancel()
        else:
            self._viewer.start_fit()
        return views.fit_view(self._viewer)

    def report(self, request: Request, body: Body) -> Response:
        if not (path := self._viewer.labels.path / MODEL / "report.html").is_file():
            raise HTTPException(404, "There is no report. Fit a model first.")
        return FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY})

    async def upload(self, request: Request) -> Response:
        listed = await receive_upload(request, self._viewer.catalogue)
        return JSONResponse(await run_in_threadpool(views.row_view, self._viewer, listed))

    async def refusal(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        if isinstance(error, UnknownCase):
            return JSONResponse({"error": "There is no such case. Reload the page."}, 404)
        if isinstance(error, WouldMerge):
            return JSONResponse({"error": str(error)}, 409)
        status = (
            507 if isinstance(error, WriteError) else 500 if isinstance(error, OSError) else 400
        )
        message = self._viewer.catalogue.without_temporary_paths(str(error))
        return JSONResponse({"error": message}, status)

    def routes(self) -> list[Route]:
        def route(methods: str, path: str, handle: Callable[[Request, Body], Any]) -> Route:
            return Route(path, in_a_thread(handle), methods=methods.split())

        return [
            route("GET", "/state", self.state),
            route("GET", "/cases/{id}", self.case),
            route("PUT", "/cases/{id}/corrections", self.correct),
            route("GET PATCH", "/cases/{id}/review", self.review),
            route("POST DELETE", "/cases/{id}/read", self.read),
            *(
                route("GET", f"/cases/{{id}}/{n}", functools.partial(self.download, n))
                for n in DOWNLOADS
            ),
            route("POST DELETE", "/read", self.read_all),
            route("PUT", "/settings", self.settings),
            route("PUT DELETE", "/phases", self.phases),
            route("POST", "/tracks", self.track),
            route("POST", "/phases/rename", self.rename),
            route("DELETE", "/phases/merge", self.undo_merge),
            route("POST", "/search", self.search),
            route("POST", "/ask", self.ask),
            route("POST DELETE", "/fit", self.fit),
            route("GET", "/fit/report.html", self.report),
            Route("/uploads", self.upload, methods=["POST"]),
        ]


def build_app(session: Session, max_upload_mb: int) -> Starlette:
    """Its background work starts and ends with the server that runs it."""
    # Some systems' tables call it plain text, which a browser will not run as a module.
    mimetypes.add_type("text/javascript", ".js")
    viewer = Viewer(session)
    api = _Api(viewer, max_upload_mb)

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        with viewer.running():
            yield

    cases = viewer.catalogue
    media = media_routes(lambda case_id: cases[case_id].usable(), cases.without_temporary_paths)
    routes = [
        Route("/", lambda request: FileResponse(_STATIC / "index.html")),
        Mount("/static", StaticFiles(directory=_STATIC)),
        Mount("/api", routes=api.routes()),
        Mount("/media", routes=media),
    ]
    refused = HTTPException, UnknownCase, UserError, OSError, ClientDisconnect
    return Starlette(
        routes=routes, exception_handlers=dict.fromkeys(refused, api.refusal), lifespan=lifespan
    )
