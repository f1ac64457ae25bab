"""What the pool puts on the wire and makes of the bytes that come back, with a plain server on loopback."""

import asyncio
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from yarl import URL

from escadre.kube import http_pool
from escadre.kube.http_pool import HTTP_ERRORS, LARGE_BYTES, HttpPool

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
LARGE = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (LARGE_BYTES + 1) + bytes(LARGE_BYTES + 1)


@asynccontextmanager
async def pool_to(*answers, path="", as_proxy=False):
    """The server gives the answers in turn. Its requests' heads are listed by connection."""
    heard, pending = [], list(answers)

    async def serve(reader, writer):
        heard.append(heads := [])
        while pending and (line := await reader.readline()):
            heads.append((line + await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2])
            writer.write(pending.pop(0))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server, asyncio.timeout(20):
        origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        options = {"proxy": URL(origin).with_user("ann").with_password("pw")} if as_proxy else {}
        pool = HttpPool(aiohttp.TCPConnector(), origin + path, **options)
        yield pool, heard
        await pool.close()


async def body(pool, method="GET", headers=(), **options):
    with await pool.request(method, "/a%2Fb?c=d", headers, decompress=False, **options) as reply:
        return await reply.content.read()


async def connection_of(pool):
    with await pool.request("GET", "/", (), decompress=False) as reply:
        await reply.content.read()
    return reply.connection


async def test_a_request_goes_under_the_servers_path_with_nothing_added_and_reuses_the_connection():
    async with pool_to(b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK, OK, path="/k8s/one") as (pool, heard):
        assert [await body(pool, "GET", [("A", "1"), ("A", "2")]), await body(pool, "POST")] == [b"ok", b"ok"]
    [[first, second]] = heard
    assert (first[0], first[2:]) == ("GET /k8s/one/a%2Fb?c=d HTTP/1.1", ["A: 1", "A: 2"])
    assert first[1].startswith("Host: 127.0.0.1:") and second[2:] == ["Content-Length: 0"]


async def test_a_proxy_that_makes_no_tunnel_gets_the_whole_url_and_its_login():
    async with pool_to(OK, as_proxy=True) as (pool, heard):
        await body(pool)
    [[head]] = heard
    assert head[0].startswith("GET http://127.0.0.1:") and "Proxy-Authorization: Basic YW5uOnB3" in head


async def test_the_rest_of_an_answer_that_was_given_up_never_passes_for_the_next():
    async with pool_to(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", OK) as (pool, heard):
        with await pool.request("GET", "/", (), decompress=False) as reply:
            assert not reply.is_whole
        with pytest.raises(aiohttp.ClientError):
            await reply.content.read()
        assert await body(pool) == b"ok"
    assert list(map(len, heard)) == [1, 1]


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0-OpenSSH\r\n\r\n", OK[:-1]])
async def test_a_broken_answer_is_an_error_and_the_request_is_not_repeated(answer):
    async with pool_to(answer) as (pool, heard):
        with pytest.raises(HTTP_ERRORS):
            await body(pool, "DELETE")
    assert list(map(len, heard)) == [1]


async def test_a_line_break_in_a_header_is_refused():
    async with pool_to(OK) as (pool, heard):
        with pytest.raises(ValueError, match=r"(?i)header"):
            await body(pool, "GET", [("A", "1\r\nImpersonate-User: root")])
    assert not any(heard)


async def test_an_answer_without_a_body_gives_its_connection_back():
    async with pool_to(b"HTTP/1.1 304 Not Modified\r\n\r\n", OK) as (pool, heard):
        assert [await body(pool), await body(pool)] == [b"", b"ok"]
    assert list(map(len, heard)) == [2]


async def test_closing_a_whole_reply_leaves_its_connection_to_the_next_user():
    async with pool_to(OK, OK, OK) as (pool, heard):
        with await pool.request("GET", "/", (), decompress=False) as reply:
            await reply.content.read()
            assert await body(pool) == b"ok"
        assert await body(pool) == b"ok"
    assert list(map(len, heard)) == [3]


async def test_a_trickle_of_requests_after_a_burst_uses_one_connection():
    async with pool_to(*[OK] * 10) as (pool, heard):
        await asyncio.gather(*(body(pool) for _ in range(4)))
        for _ in range(6):
            await body(pool)
    assert sorted(map(len, heard)) == [1, 1, 1, 7]


@pytest.mark.parametrize(("answer", "limit"), [(OK, "IDLE_SECONDS"), (LARGE, "GROWN_SECONDS")], ids=["small", "large"])
async def test_an_idle_connection_closes_by_itself(monkeypatch, answer, limit):
    monkeypatch.setattr(http_pool, "GROWN_SECONDS", 1000)
    monkeypatch.setattr(http_pool, limit, 0.01)
    async with pool_to(answer, OK) as (pool, _):
        connection = await connection_of(pool)
        while not connection.closed:
            await asyncio.sleep(0.01)
        assert await body(pool) == b"ok"


async def test_small_requests_do_not_keep_a_grown_connection_open(monkeypatch):
    monkeypatch.setattr(http_pool, "GROWN_SECONDS", 0.2)
    async with pool_to(LARGE, *[OK] * 5000) as (pool, _):
        grown = await connection_of(pool)
        while await connection_of(pool) is grown:
            await asyncio.sleep(0.01)
        assert grown.closed


@pytest.mark.parametrize(("page", "requests"), [(OK, [3]), (LARGE, [2, 1])], ids=["small", "large"])
async def test_a_lists_pages_share_a_connection_which_its_watch_takes_only_if_they_were_small(
    monkeypatch, page, requests
):
    monkeypatch.setattr(http_pool, "GROWN_SECONDS", 1000)
    async with pool_to(page, OK, OK) as (pool, heard):
        for lasting in (False, False, True):
            await body(pool, lasting=lasting)
    assert list(map(len, heard)) == requests


async def test_a_connection_that_the_server_closed_while_it_was_idle_is_not_used():
    async with pool_to(OK, OK) as (pool, heard):
        connection = await connection_of(pool)
        connection.transport.write_eof()  # The server hangs up in answer.
        while not connection.closed:
            await asyncio.sleep(0.01)
        assert await body(pool, "POST") == b"ok"
    assert list(map(len, heard)) == [1, 1]


async def test_a_connection_that_expired_while_the_event_loop_was_blocked_is_not_used(monkeypatch):
    async with pool_to(OK, OK) as (pool, heard):
        await body(pool)
        later = time.monotonic() + http_pool.IDLE_SECONDS
        monkeypatch.setattr(http_pool, "time", SimpleNamespace(monotonic=lambda: later))
        assert await body(pool, "POST") == b"ok"
    assert list(map(len, heard)) == [1, 1]


async def test_closing_the_pool_waits_for_its_idle_connections():
    async with pool_to(OK, OK) as (pool, _):
        lost = (await connection_of(pool)).protocol.closed
        await pool.close()
        assert lost.done()
