"""HTTP requests on aiohttp's connections and parser, without its session.

A session would send a PUT or DELETE again when a connection breaks. Its cookies, redirects and tracing are not wanted
either, and cost CPU on every request. The connector only dials: it would use its idle connections in turn, so that a
trickle of requests would keep all those of a burst open.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, Self, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

CONNECT_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
MAX_HEADER_BYTES = 64 << 10  # A token from single sign-on may list hundreds of groups.
HTTP_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError, EOFError)
# Well below the idle limits of API servers (90 s) and load balancers (60 s and up), so that we hang up first
# and a write, which cannot be replayed, does not meet a connection that is being closed.
IDLE_SECONDS = 25.0
# TLS buffers grow by hundreds of KiB and never shrink, so a connection is kept only briefly after a large exchange.
LARGE_BYTES = 64 << 10
GROWN_SECONDS = 3.0


class Reply:
    """An answer whose body is still to be read. Its connection is used again once all of that has come."""

    def __init__(
        self,
        head: RawResponseMessage,
        content: aiohttp.StreamReader,
        connection: Connection,
        release: Callable[[], None],
    ) -> None:
        self.status = head.code
        self.headers = head.headers
        self.content = content
        self.connection = connection
        self._release = release
        self._released = False
        if head.code != 101:
            content.on_eof(self._ended)

    @property
    def is_whole(self) -> bool:
        """Whether all of it has come already."""
        return self.status != 101 and self.content.is_eof()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._released:
            self.connection.close()
        if not self.content.is_eof():  # Its reader would otherwise wait for ever.
            self.content.set_exception(aiohttp.ClientConnectionError("the connection was closed"))

    def _ended(self) -> None:
        self._released = True
        self._release()


class _Idle(NamedTuple):
    closing: asyncio.TimerHandle
    until: float  # The timer is late if the event loop was blocked, as it is at a prompt.
    grown: bool


class HttpPool:
    """The connections to one URL. `options` are those of an aiohttp request that say how to dial, such as a proxy."""

    def __init__(self, connector: aiohttp.BaseConnector, url: str, **options: Any) -> None:
        self.connector = connector
        self._idle: dict[Connection, _Idle] = {}  # the most recently used last
        self._dial = aiohttp.ClientRequest(
            "GET", URL(url, encoded=True), skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"), **options
        )
        # A proxy that makes no tunnel is told the whole URL.
        self._root = url if self._dial.proxy and not self._dial.is_ssl() else self._dial.url.raw_path.rstrip("/")

    async def request(
        self,
        method: str,
        target: str,
        headers: Iterable[tuple[str, str]],
        body: bytes = b"",
        *,
        decompress: bool,
        lasting: bool = False,
    ) -> Reply:
        """Send it once, with no header added but for the host and the length. `target` is an escaped path and query.

        A `lasting` request, such as a watch, gets no connection whose buffers have grown.
        """
        connection, grown_until = self._take_idle(lasting)
        connection = connection or await self.connector.connect(self._dial, [], CONNECT_TIMEOUT)
        try:
            protocol = cast(ResponseHandler, connection.protocol)
            keep_last_bytes(connection)
            protocol.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                auto_decompress=decompress,
                max_field_size=MAX_HEADER_BYTES,
            )
            sent = CIMultiDict(self._dial.headers)
            sent.extend(headers)
            if body or method not in ("GET", "HEAD"):
                sent["Content-Length"] = str(len(body))
            writer = StreamWriter(protocol, asyncio.get_running_loop())
            await writer.write_headers(f"{method} {self._root}{target} HTTP/1.1", sent)
            await writer.write(body, drain=False)  # A server may refuse before it has read the body.
            writer.set_eof()
            while True:
                head, content = await protocol.read()
                if head.code >= 200 or head.code == 101:
                    release = partial(self._release, connection, grown_until, len(body), content)
                    return Reply(head, content, connection, release)
        except BaseException:
            connection.close()
            raise

    async def close(self) -> None:
        try:
            await self.connector.close()  # This waits only for the connections that are still open.
        finally:
            for connection in list(self._idle):
                self._close_idle(connection)

    def _take_idle(self, lasting: bool) -> tuple[Connection | None, float | None]:
        """The newest one, and its deadline if its buffers have grown."""
        while found := next((c for c in reversed(self._idle) if not (lasting and self._idle[c].grown)), None):
            closing, until, grown = self._idle.pop(found)
            closing.cancel()
            if time.monotonic() < until and _is_usable(found):
                return found, until if grown else None
            found.close()
        return None, None

    def _release(
        self, connection: Connection, grown_until: float | None, sent: int, content: aiohttp.StreamReader
    ) -> None:
        now = time.monotonic()
        if max(sent, content.total_bytes) > LARGE_BYTES:
            grown_until = now + GROWN_SECONDS
        until = grown_until or now + IDLE_SECONDS
        if now < until and _is_usable(connection):
            closing = asyncio.get_running_loop().call_later(until - now, self._close_idle, connection)
            self._idle[connection] = _Idle(closing, until, grown=bool(grown_until))
        else:
            connection.close()

    def _close_idle(self, connection: Connection) -> None:
        self._idle.pop(connection).closing.cancel()
        connection.close()


def _is_usable(connection: Connection) -> bool:
    return not (connection.closed or cast(ResponseHandler, connection.protocol).should_close)


def is_broken(error: Exception) -> bool:
    """Whether a connection was made and then lost, as an idle one may have been long before."""
    lost = aiohttp.ServerDisconnectedError | aiohttp.ClientOSError | aiohttp.ClientPayloadError
    return isinstance(error, lost) and not isinstance(error, aiohttp.ClientConnectorError)


def keep_last_bytes(connection: Connection) -> None:
    """When a server hangs up, uvloop drops the TLS bytes that a paused reader has yet to take, such as the end of an
    exec's output. With this limit it stops reading the socket too, and so sees the hang-up only after those bytes.
    """
    if set_limits := getattr(connection.transport, "set_read_buffer_limits", None):
        set_limits(high=1, low=0)
