"""The sockets to one server under one TLS identity: trust, proxies and keepalive."""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from escadre.kube.credentials import ClientIdentity
from escadre.kube.endpoint import Endpoint
from escadre.kube.errors import KubeError, Unreachable, Untrusted
from escadre.kube.http_pool import CONNECT_TIMEOUT, HTTP_ERRORS, HttpPool, Reply, keep_last_bytes
from escadre.outbound import ClientContext, environment_proxy, tls_context

_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}  # names differ by system


class _WholeResponse(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        keep_last_bytes(connection)
        return await super().start(connection)


class Connections:
    """The connection pools to one server. Watches share the pool of requests, but a probe has its own."""

    def __init__(self, endpoint: Endpoint, identity: ClientIdentity) -> None:
        self.endpoint = endpoint
        self.identity = identity
        server = _url(endpoint.server, "server address", ("https", "http"))
        self.base = str(server.with_user(None).with_query(None)).rstrip("/")
        self.options: dict[str, Any] = {}  # how to dial, for a request of a `session`
        self.errors: tuple[type[Exception], ...] = HTTP_ERRORS
        for name, value in (*endpoint.proxy_headers.items(), *endpoint.impersonation):
            if not (name + value).isprintable():
                raise KubeError(f"The header {name!r} for {self.base} holds a control character. Remove it.")
        self._tls = _tls_context(endpoint, identity)
        self._proxy = None
        if endpoint.tls_server_name and server.scheme == "https":
            self.options["server_hostname"] = endpoint.tls_server_name
        if proxy := endpoint.proxy_url or environment_proxy(self.base):
            self._proxy = _url(proxy.replace("socks5h://", "socks5://"), "proxy address", ("http", "https", "socks5"))
            if self._proxy.scheme == "socks5":
                self._tls.server_name = endpoint.tls_server_name  # The SOCKS connector ignores `server_hostname`.
            else:
                self.options |= {"proxy": self._proxy, "proxy_headers": endpoint.proxy_headers}
        self.requests = self._pool()
        self.probes = self._pool()
        self.open_watches: WeakSet[Reply] = WeakSet()
        self.retired = False

    def session(self, **settings: Any) -> aiohttp.ClientSession:
        """A session on the same connections, which a WebSocket needs. Closing it leaves them open."""
        return aiohttp.ClientSession(
            connector=self.requests.connector,
            connector_owner=False,
            response_class=_WholeResponse,
            timeout=CONNECT_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            **settings,
        )

    def end_watches(self) -> None:
        self.retired = True
        for response in list(self.open_watches):
            response.close()

    async def disconnect_probe(self) -> None:
        used, self.probes = self.probes, self._pool()
        await used.close()

    async def close(self) -> None:
        self.end_watches()
        await self.probes.close()
        await self.requests.close()

    def unreachable(self, error: Exception) -> Unreachable:
        """Say in plain words why no answer came."""
        where = self.base + (f" through the proxy {self._proxy.origin()}" if self._proxy else "")
        cause = error.certificate_error if isinstance(error, aiohttp.ClientConnectorCertificateError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Untrusted(
                f"The server at {where} is not trusted: {cause.verify_message.rstrip('.')}. "
                "Check that the address and the certificate authority belong to the same cluster."
            )
        if isinstance(error, TimeoutError):
            why = "it did not answer in time"
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            why = f"the proxy answered with HTTP {error.status}"
        elif isinstance(error, aiohttp.ClientConnectorDNSError):
            why = "the host name is unknown"
        elif isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
            why = "the TLS handshake failed"
        elif isinstance(error, aiohttp.ClientResponseError | HttpProcessingError):
            why = "its answer is not HTTP"
        elif isinstance(error, OSError) and error.errno and error.errno > 1:
            why = os.strerror(error.errno).lower()
        elif isinstance(error, aiohttp.ClientConnectorError):
            why = "no connection could be made"
        else:
            why = "the connection broke"
        return Unreachable(f"Cannot reach {where}: {why}. Check the address, and that the cluster is running.")

    def _pool(self) -> HttpPool:
        settings: dict[str, Any] = {"ssl": self._tls, "limit": 0}
        connector: aiohttp.TCPConnector
        if self._proxy and self._proxy.scheme == "socks5":
            from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError

            self.errors = (*HTTP_ERRORS, ProxyError, ProxyConnectionError, ProxyTimeoutError)
            connector = ProxyConnector.from_url(str(self._proxy.with_port(self._proxy.port or 1080)), **settings)
        else:
            connector = aiohttp.TCPConnector(socket_factory=_keepalive_socket, **settings)
        return HttpPool(connector, self.base, **self.options)


def _url(text: str, what: str, schemes: tuple[str, ...]) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in schemes or not url.raw_host:
        shown = text.rpartition("@")[2]  # The part before the @ may hold a password.
        raise KubeError(f'The {what} "{shown}" is not valid. Write it as {schemes[0]}://HOST:PORT.')
    return url


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    return with_keepalive(socket.socket(*address[:3]))


def with_keepalive(sock: socket.socket) -> socket.socket:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


def _tls_context(endpoint: Endpoint, identity: ClientIdentity) -> ClientContext:
    try:
        context = tls_context(endpoint.ca, insecure=endpoint.insecure)
    except ValueError:
        raise KubeError(
            f"The certificate authority for {endpoint.server} is not a PEM certificate. Get it from the cluster again."
        ) from None
    if identity.certificate:
        try:
            with _piped(identity.certificate) as certificate, _piped(identity.key) as key:
                context.load_cert_chain(certificate, key, password="")
        except OSError:
            raise KubeError(
                f"The client certificate and key for {endpoint.server} are not a matching, unencrypted PEM pair. "
                "Get new ones from the cluster."
            ) from None
    return context


@contextmanager
def _piped(pem: str) -> Iterator[str]:
    """A path from which text can be read once. OpenSSL wants a file, and a key must not touch the disk."""
    reader, writer = os.pipe()
    try:
        with os.fdopen(writer, "wb", buffering=0) as pipe:
            os.set_blocking(writer, False)
            pipe.write(pem.encode())
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
