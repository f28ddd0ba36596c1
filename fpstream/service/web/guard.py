"""Who may use the HTTP routes, and how a refusal is told.

On loopback with no token, the browser's same-origin rule is the guard: no CORS header is ever sent, the Host must be
a loopback name, so that DNS rebinding fails, and a request that another site started is refused.
"""

import hmac
from collections.abc import Container
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from fpstream.config.schema import is_loopback
from fpstream.model.errors import FpstreamError, StoreError
from fpstream.model.wording import in_plain_words

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

T = TypeVar("T")


class Failure(msgspec.Struct):
    """Why a request has no answer."""

    error: str


class RefusalError(FpstreamError):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def as_json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def query_of(request: web.Request, record: type[T]) -> T:
    """With the parameters in its path."""
    try:
        return msgspec.convert({**request.query, **request.match_info}, record, strict=False)
    except msgspec.ValidationError as error:
        raise RefusalError(400, in_plain_words(str(error)).removesuffix(", not text in quotes")) from None


class Guard:
    def __init__(self, token: str | None, open_paths: Container[str]) -> None:
        self._token, self._open_paths = token, open_paths

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._check(request)
            response = await handler(request)
        except RefusalError as error:
            response = as_json(Failure(str(error)), error.status)
        except FpstreamError as error:
            response = as_json(Failure(str(error)), 503 if isinstance(error, StoreError) else 400)
        except web.HTTPNotFound:
            response = as_json(Failure("there is no such path. /api/v1/openapi.json lists those of the API"), 404)
        except (ValueError, LookupError):
            response = as_json(Failure("the request is malformed"), 400)
        response.headers.update(HEADERS)
        return response

    def _check(self, request: web.Request) -> None:
        if not self._token and not is_loopback(request.url.host or ""):
            raise RefusalError(403, "use a loopback address, or set [http] token_file")
        if request.path in self._open_paths:
            return
        is_foreign = request.headers.get("Origin", request.host).rpartition("//")[2] != request.host
        if is_foreign or request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            raise RefusalError(403, "requests from other sites are refused")
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if self._token and not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
            raise RefusalError(401, "a token is needed: send Authorization: Bearer <token>")
        if request.method == "POST" and request.content_type != "application/json":
            raise RefusalError(415, "send application/json")  # which a form on another site cannot
