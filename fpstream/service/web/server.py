"""The HTTP server: the page, what it asks for, the public API, health and metrics."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from importlib.resources import files
from pathlib import Path

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fpstream.model.errors import ConfigError
from fpstream.service.daemon import Daemon
from fpstream.service.logs import log
from fpstream.service.web import api, layers, openapi
from fpstream.service.web.feed import Feed
from fpstream.service.web.guard import Guard, as_json, query_of
from fpstream.service.web.last_known import LastKnown
from fpstream.service.web.metrics import registry_of
from fpstream.service.web.site import site_of
from fpstream.service.web.surveying import Surveying
from fpstream.storage.secrets import token_of

PAGE = {f"/{file.name}".removesuffix("index.html"): file for file in (files(__package__) / "page").iterdir()}
TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


class Routes:
    def __init__(self, daemon: Daemon) -> None:
        known = LastKnown(daemon.config.limits.devices)
        daemon.on_overview.append(known.note)
        if daemon.team and daemon.worker:
            daemon.team.on_released.append(known.forget)
        self._daemon, self._registry = daemon, registry_of(daemon)
        self._feed, self._api = Feed(daemon, known), api.Api(daemon, known)

    def all(self) -> list[web.RouteDef]:
        return [
            *(web.get(path, self._page) for path in PAGE),
            web.get("/healthz", self._health),
            web.get("/metrics", self._metrics),
            web.get("/api/site", self._site),
            web.get("/api/live", self._live),
            web.get(f"/api/layer/{{name:{'|'.join(layers.NAMES)}}}", self._layer),
            web.get(r"/api/plan/{number:\d+}", self._plan),
            *Surveying(self._daemon).routes(),
            web.get(f"{api.ROOT}/openapi.json", self._description),
            *(self._answering(path, answer) for path, answer in api.ANSWERS.items()),
        ]

    def _answering(self, path: str, answer: api.Answer) -> web.RouteDef:
        query_type, _ = openapi.types_of(answer)

        async def handle(request: web.Request) -> web.Response:
            return as_json(await answer(self._api, query_of(request, query_type)))

        return web.get(api.ROOT + path, handle)

    async def _description(self, _request: web.Request) -> web.Response:
        return as_json(openapi.description())

    async def _page(self, request: web.Request) -> web.Response:
        file = PAGE[request.path]
        return web.Response(body=file.read_bytes(), content_type=TYPES[file.name.rpartition(".")[2]], charset="utf-8")

    async def _health(self, _request: web.Request) -> web.Response:
        daemon = self._daemon
        body = msgspec.to_builtins(daemon.status()) | {"connected": daemon.connected}
        if daemon.connected:
            return as_json(body)
        return as_json(body | {"state": "offline", "error": daemon.control.error or daemon.readings.error}, 503)

    async def _metrics(self, _request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _site(self, _request: web.Request) -> web.Response:
        return as_json(site_of(self._daemon.config, self._daemon.pipeline.map))

    async def _live(self, request: web.Request) -> web.Response:
        return as_json(self._feed.live(request.query.get("device", ""), request.query.get("search", "")))

    async def _layer(self, request: web.Request) -> web.Response:
        pipeline, query = self._daemon.pipeline, request.query
        which = request.match_info["name"], int(query["floor"]), pipeline.site.ap_ids.index(query["ap"])
        return as_json(await asyncio.to_thread(layers.layer, pipeline.map, *which) if pipeline.map else None)

    async def _plan(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(Path(self._daemon.config.plans[int(request.match_info["number"])].image))


@contextlib.asynccontextmanager
async def listen(daemon: Daemon) -> AsyncIterator[None]:
    """Each further worker listens one port higher. The page's own files hold no data, and need no token."""
    host, port = daemon.config.http.address
    app = web.Application(middlewares=[Guard(token_of(daemon.config), PAGE).middleware], client_max_size=1 << 16)
    app.add_routes(Routes(daemon).all())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port + daemon.worker).start()
        except OSError as error:
            raise ConfigError(f"http listen: {error.strerror}. Choose another address or port.") from None
        log.info("serving HTTP", host=host, port=port + daemon.worker)
        yield
    finally:
        await runner.cleanup()
