"""HTTP to one API server: credentials, deadlines, and the few retries that are safe."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar

import aiohttp
from yarl import URL

from escadre import __version__
from escadre.kube.connections import Connections
from escadre.kube.credentials import ClientIdentity
from escadre.kube.endpoint import Endpoint
from escadre.kube.errors import KubeError, refusal
from escadre.kube.http_pool import Reply, is_broken

_REQUEST_SECONDS = 70  # a server gives up after 60
_MAX_RETRIES = 10
_MAX_RETRY_AFTER = 60
_MAX_READ_REPLAYS = 5  # Several idle connections may have died together.
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')

_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


@contextmanager
def server_warnings() -> Iterator[list[str]]:
    """Collect the warnings that servers attach to the requests made inside this block, each once."""
    collected: list[str] = []
    token = _warnings.set(collected)
    try:
        yield collected
    finally:
        _warnings.reset(token)


class Transport:
    """Sends requests to one endpoint, and replaces its connections when the endpoint or the certificate changes."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._connections: Connections | None = None
        self._identity: ClientIdentity | None = None
        self._headers: list[tuple[str, str]] = []
        self._retiring: dict[asyncio.Task[None], Connections] = {}
        self._moved = asyncio.Event()
        self._closed = False

    def set_endpoint(self, endpoint: Endpoint) -> None:
        if endpoint != self.endpoint:
            self.endpoint = endpoint
            self._retire()
            self._moved.set()
            self._moved = asyncio.Event()

    async def pause(self, seconds: float) -> None:
        """Sleep before another attempt, but no longer than the endpoint stays the same."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._moved.wait()

    async def close(self) -> None:
        self._closed = True
        self._retire()
        for task, connections in list(self._retiring.items()):
            task.cancel()
            await connections.close()

    async def disconnect_probe(self) -> None:
        if self._connections is not None:
            await self._connections.disconnect_probe()

    async def send(
        self,
        method: str,
        target: str,
        body: bytes | None,
        headers: Mapping[str, str],
        *,
        watch: bool = False,
        probe: bool = False,
    ) -> tuple[Reply, bytes]:
        """A successful reply and its body; a watch's is left to read and close. `target` is an escaped path and query.

        A write is sent again only after the server has said that it did not carry it out.
        """
        retries = replays = 0
        renewed = False
        while True:
            connections, identity = await self._connect()
            pool = connections.probes if probe else connections.requests
            try:
                async with asyncio.timeout(_REQUEST_SECONDS):
                    sent = *self._headers, *{"Accept-Encoding": "gzip", **headers}.items()
                    response = await pool.request(method, target, sent, body or b"", decompress=True, lasting=watch)
                    if watch and response.status == 200:
                        if connections.retired:  # The connections were replaced just as the answer came.
                            response.close()
                        connections.open_watches.add(response)
                        return response, b""
                    with response:
                        content = await response.content.read()
            except connections.errors as error:
                if method == "GET" and is_broken(error) and replays < _MAX_READ_REPLAYS:
                    replays += 1
                    continue
                raise connections.unreachable(error) from None
            if "Warning" in response.headers:
                _collect_warnings(response)
            code = response.status
            if code < 300 or code == 304:
                return response, content
            if code == 401 and not renewed:
                renewed = True
                connections.endpoint.credentials.rejected(identity)
                if await self.endpoint.credentials.current() != identity:
                    continue
            wait = response.headers.get("Retry-After", "")
            if (code == 429 or code >= 500) and wait.isdecimal() and retries < _MAX_RETRIES:
                retries += 1
                await self.pause(min(int(wait), _MAX_RETRY_AFTER))
                continue
            raise refusal(connections.base, code, content)

    @asynccontextmanager
    async def stream(
        self, target: str, headers: Mapping[str, str], seconds: float
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """The lines of a watch, in batches as they arrive. Unreachable if it has not ended within `seconds`."""
        connections, _ = await self._connect()
        try:
            async with asyncio.timeout(seconds):
                response, _ = await self.send("GET", target, None, headers, watch=True)
                with response:
                    yield _Lines(response.content)
        except connections.errors as error:
            raise connections.unreachable(error) from None

    async def download(self, target: str, seconds: float | None) -> AsyncGenerator[bytes]:
        """A body of any length, as it arrives. Unreachable if nothing does for `seconds`."""
        connections, _ = await self._connect()
        try:
            async with asyncio.timeout(seconds):
                response, _ = await self.send("GET", target, None, {}, watch=True)
            with response:
                while True:
                    async with asyncio.timeout(seconds):
                        if not (chunk := await response.content.readany()):
                            return
                    yield chunk
        except connections.errors as error:
            raise connections.unreachable(error) from None

    @asynccontextmanager
    async def websocket(self, target: str, protocols: Sequence[str]) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        connections, _ = await self._connect()

        async def only_upgrades(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            """aiohttp would follow a redirect, and drop the text of a refusal."""
            if (response := await send(request)).status != 101:
                raise refusal(connections.base, response.status, await response.read())
            return response

        url = URL(connections.base + target, encoded=True)
        async with connections.session(middlewares=[only_upgrades]) as session:
            try:
                async with asyncio.timeout(_REQUEST_SECONDS):
                    socket = await session.ws_connect(
                        url, protocols=protocols, headers=self._headers, **connections.options
                    )
            except connections.errors as error:
                raise connections.unreachable(error) from None
            async with socket:
                yield socket

    async def _connect(self) -> tuple[Connections, ClientIdentity]:
        endpoint = None
        while endpoint is not self.endpoint:
            endpoint = self.endpoint
            identity = await endpoint.credentials.current()
        if self._closed:
            raise KubeError(f"The client for {endpoint.server} is closed.")
        connections = self._connections
        if connections is not None and identity is self._identity:
            return connections, identity
        if not (identity.token.isascii() and identity.token.isprintable()):
            raise KubeError(f"The token for {endpoint.server} holds characters that no token has. Get a new one.")
        # A certificate is presented at the handshake, so a new one needs new connections.
        if connections is None or connections.identity.certificate != identity.certificate:
            try:
                connections = Connections(endpoint, identity)
            except KubeError:
                endpoint.credentials.rejected(identity)  # The files may have been read in the middle of a rotation.
                raise
            self._retire()
            self._connections = connections
        self._identity = identity
        self._headers = [("User-Agent", f"escadre/{__version__}"), *endpoint.impersonation]
        if identity.token:
            self._headers.append(("Authorization", f"Bearer {identity.token}"))
        return connections, identity

    def _retire(self) -> None:
        if self._connections is not None:
            task = asyncio.create_task(_drain(self._connections))
            self._retiring[task] = self._connections
            task.add_done_callback(self._retiring.pop)
            self._connections = None


async def _drain(connections: Connections) -> None:
    """End the watches, which will reconnect, but let requests in flight finish."""
    connections.end_watches()
    await asyncio.sleep(_REQUEST_SECONDS)
    await connections.close()


def _collect_warnings(response: Reply) -> None:
    if (collected := _warnings.get()) is not None:
        for quoted in _WARNING.findall(",".join(response.headers.getall("Warning"))):
            if (text := re.sub(r"\\(.)", r"\1", quoted)) not in collected:
                collected.append(text)


class _Lines:
    """Whole lines of any length. An unfinished last line is dropped."""

    def __init__(self, content: aiohttp.StreamReader) -> None:
        self._content = content
        self._unfinished: list[bytes] = []

    def __aiter__(self) -> "_Lines":
        return self

    async def __anext__(self) -> list[bytes]:
        while chunk := await self._content.readany():
            *lines, rest = chunk.split(b"\n")
            if lines and self._unfinished:
                lines[0] = b"".join([*self._unfinished, lines[0]])
                self._unfinished.clear()
            if rest:
                self._unfinished.append(rest)
            if lines:
                return lines
        raise StopAsyncIteration
