"""The HTTP routes, and who may use them.

On loopback with no token, the browser's same-origin rule is the guard: no CORS header is ever sent, the Host must be
a loopback name, so that DNS rebinding fails, and a request that another site started is refused.
"""

import asyncio
import contextlib
import hmac
from collections.abc import AsyncIterator
from importlib.resources import files
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fpstream.config.schema import is_loopback
from fpstream.model.errors import BadMessageError, ConfigError, StoreError
from fpstream.service.daemon import Daemon
from fpstream.service.logs import log
from fpstream.service.web import feed, layers
from fpstream.service.web.metrics import registry_of
from fpstream.storage import samples
from fpstream.storage.secrets import token_of
from fpstream.wire.survey import Ack, parse_mark

MAX_PLACES = 20_000
PAGE = {"/": "index.html", "/page.css": "page.css", "/page.js": "page.js", "/draw.js": "draw.js"}  # these hold no data
TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


class Routes:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._token = daemon, token_of(daemon.config)
        self._feed, self._registry = feed.Feed(daemon), registry_of(daemon)

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = self._refusal(request) or await handler(request)
        except (ValueError, LookupError):
            response = _json({"error": "the request is malformed"}, 400)
        response.headers.update(HEADERS)
        return response

    def _refusal(self, request: web.Request) -> web.Response | None:
        if not self._token and not is_loopback(request.url.host or ""):
            return _json({"error": "use a loopback address, or set [http] token_file"}, 403)
        if request.path in PAGE:
            return None
        foreign = request.headers.get("Origin", request.host).rpartition("//")[2] != request.host
        if foreign or request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return _json({"error": "requests from other sites are refused"}, 403)
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if self._token and not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
            return _json({"error": "a token is needed: send Authorization: Bearer <token>"}, 401)
        return None

    async def page(self, request: web.Request) -> web.Response:
        name = PAGE[request.path]
        body = (files(__package__) / "page" / name).read_bytes()
        return web.Response(body=body, content_type=TYPES[name.rpartition(".")[2]], charset="utf-8")

    async def health(self, _request: web.Request) -> web.Response:
        daemon = self._daemon
        body = msgspec.to_builtins(daemon.status()) | {"connected": daemon.connected}
        if daemon.connected:
            return _json(body)
        return _json(body | {"state": "offline", "error": daemon.control.error or daemon.readings.error}, 503)

    async def metrics(self, _request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def site(self, _request: web.Request) -> web.Response:
        places = []
        if store := self._daemon.store:
            with contextlib.suppress(StoreError):
                places = await store.run(lambda sql: samples.places(sql, MAX_PLACES))
        return _json(self._feed.site() | {"places": places})

    async def live(self, request: web.Request) -> web.Response:
        return _json(self._feed.live(request.query.get("device", "")))

    async def layer(self, request: web.Request) -> web.Response:
        pipeline, query = self._daemon.pipeline, request.query
        which = request.match_info["name"], int(query["floor"]), pipeline.site.ap_ids.index(query["ap"])
        return _json(await asyncio.to_thread(layers.layer, pipeline.map, *which) if pipeline.map else None)

    async def plan(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(Path(self._daemon.config.plans[int(request.match_info["number"])].image))

    async def mark(self, request: web.Request) -> web.Response:
        if request.content_type != "application/json":  # a form on another site cannot send this type
            return _json(Ack(None, False, "send application/json"), 415)
        if not (desk := self._daemon.desk):
            return _json(Ack(None, False, "only worker 0 takes marks"), 409)
        try:
            mark = parse_mark(await request.read())
        except BadMessageError as error:
            return _json(Ack(None, False, str(error)), 400)
        if self._daemon.config.workers:  # the device may be another worker's
            self._daemon.control.publish(f"{self._daemon.config.mqtt.prefix}/survey/mark", msgspec.json.encode(mark), 1)
        return _json(await asyncio.shield(desk.mark(mark)))


@contextlib.asynccontextmanager
async def listen(daemon: Daemon) -> AsyncIterator[None]:
    """Each further worker listens one port higher."""
    routes, (host, port) = Routes(daemon), daemon.config.http.address
    app = web.Application(middlewares=[routes.guard], client_max_size=1 << 16)
    gets = {"/healthz": routes.health, "/metrics": routes.metrics, "/api/site": routes.site, "/api/live": routes.live}
    gets |= {f"/api/layer/{{name:{'|'.join(layers.NAMES)}}}": routes.layer} | dict.fromkeys(PAGE, routes.page)
    app.add_routes([web.get(path, handler) for path, handler in gets.items()])
    app.add_routes([web.get(r"/api/plan/{number:\d+}", routes.plan), web.post("/api/mark", routes.mark)])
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
