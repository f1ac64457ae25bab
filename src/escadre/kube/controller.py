"""The loop that turns keys into calls of a reconciler, and owns retries and their logging."""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import structlog

from escadre.errors import EscadreError
from escadre.kube.errors import AlreadyExists, Conflict, Forbidden, NotFound
from escadre.kube.metrics import QUEUES, RECONCILE_ERRORS

log = structlog.get_logger()

K = TypeVar("K", bound=Hashable)

_FIRST_DELAY = 0.005
_MAX_DELAY = 30.0
_RETRIES_PER_SECOND = 10
_RETRY_BURST = 100
_QUIET_RACES = 11  # a conflict that outlasts this many tries is no race

_ROUTINE_TURNS: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


class Retry(Exception):
    """A failure that already shows on the object: back off and try again, without logging it."""

    def __init__(self, cause: object = "") -> None:
        super().__init__(cause)
        self.cause = cause


def spawn(tasks: asyncio.TaskGroup, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Start a task from a reconciler, which may still be running when the group has begun to shut down."""
    try:
        return tasks.create_task(work)
    except RuntimeError as error:
        work.close()
        raise Retry(error) from None


def raise_first(outcomes: Iterable[object]) -> None:
    """Of `gather(..., return_exceptions=True)`, which leaves no write in flight when the key is tried again."""
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome


async def _routine_turn() -> None:
    """Keys of negative priority start one at a time across all controllers.

    After a restart, hundreds of workers would otherwise each check a settled object on every pass of the event loop,
    and probes and urgent edits, which need many passes, would crawl.
    """
    async with _ROUTINE_TURNS.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        await asyncio.sleep(0)


def _is_race(error: BaseException) -> bool:
    """Whether the cache was merely behind: the object has changed or gone, or its namespace is going."""
    if isinstance(error, Forbidden):
        return error.caused_by("NamespaceTerminating")
    return isinstance(error, Conflict | AlreadyExists | NotFound)


class _Failing(NamedTuple):
    attempts: int
    logged: str


class Controller(Generic[K]):
    """A key waits in the queue at most once, and is never worked on twice at once.

    A key added while it is being worked on runs once more afterwards.
    """

    def __init__(self, name: str, reconcile: Callable[[K], Awaitable[None]], *, workers: int = 4) -> None:
        self.name = name
        self._reconcile = reconcile
        self._workers = workers
        self._due: dict[K, tuple[int, int]] = {}  # (-priority, turn); in the heap too, unless the key is running
        self._heap: list[tuple[tuple[int, int], K]] = []  # entries that disagree with `_due` are obsolete
        self._turns = itertools.count()
        self._since: dict[K, float] = {}  # when each due key was first added, oldest first
        self._running: set[K] = set()
        self._wake = asyncio.Semaphore(0)  # counts the heap's entries
        self._timers: dict[K, tuple[float, asyncio.TimerHandle]] = {}
        self._failing: dict[K, _Failing] = {}
        self._retry_clock = -math.inf  # when the retries granted so far would be done at the shared rate

    @property
    def depth(self) -> int:
        """Keys that wait for a worker."""
        return len(self._due)

    @property
    def longest_wait(self) -> float:
        now = time.monotonic()
        return now - next(iter(self._since.values()), now)

    def add(self, key: K, *, priority: int = 0) -> None:
        """Higher priorities go first, then the order of arrival. Adding again can only raise a key's priority."""
        place = self._due.get(key)
        if place is None or -priority < place[0]:
            self._due[key] = (-priority, next(self._turns))
            self._since.setdefault(key, time.monotonic())
            if key not in self._running:
                self._push(key)

    def add_after(self, key: K, seconds: float, *, priority: int = 0) -> None:
        """A key has one timer, and the earliest wins: a reconciler that still needs a later one sets it again."""
        loop = asyncio.get_running_loop()
        when = loop.time() + seconds
        if pending := self._timers.get(key):
            if pending[0] <= when:
                return
            pending[1].cancel()
        self._timers[key] = when, loop.call_later(max(seconds, 0), self._ring, key, priority)

    async def run(self) -> None:
        QUEUES.add(self)
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._workers):
                    tasks.create_task(self._work(), name=self.name)
        finally:
            QUEUES.discard(self)
            for _, timer in self._timers.values():
                timer.cancel()
            self._timers.clear()

    def _push(self, key: K) -> None:
        heapq.heappush(self._heap, (self._due[key], key))
        self._wake.release()

    def _ring(self, key: K, priority: int) -> None:
        del self._timers[key]
        self.add(key, priority=priority)

    async def _work(self) -> None:
        worker = asyncio.current_task()
        assert worker is not None
        while True:
            await self._wake.acquire()
            place, key = heapq.heappop(self._heap)
            if self._due.get(key) != place:
                continue
            del self._due[key], self._since[key]
            self._running.add(key)
            try:
                if place[0] > 0:
                    await _routine_turn()
                await self._reconcile(key)
                self._failing.pop(key, None)
            except (Exception, asyncio.CancelledError) as error:
                # A reconciler that awaited another's cancelled task has failed; only our own cancellation ends us.
                if worker.cancelling():
                    raise asyncio.CancelledError from error
                self.add_after(key, self._note_failure(key, error), priority=-place[0])
            finally:
                self._running.discard(key)
                if key in self._due:
                    self._push(key)
            # A run of keys with nothing to write must not keep watches and replies waiting.
            await asyncio.sleep(0)

    def _note_failure(self, key: K, error: BaseException) -> float:
        """Log the failure if it is news, and give the delay before the next attempt."""
        attempts, logged = self._failing.get(key, (0, ""))
        race = _is_race(error) and attempts < _QUIET_RACES
        if not race:
            RECONCILE_ERRORS.labels(self.name).inc()
        if not race and not isinstance(error, Retry) and (message := str(error) or type(error).__name__) != logged:
            logged = message
            if isinstance(error, EscadreError):
                log.warning("reconcile failed", controller=self.name, key=str(key), error=message)
            else:
                log.error("reconcile crashed", controller=self.name, key=str(key), exc_info=error)
        self._failing[key] = _Failing(attempts + 1, logged)
        delay = _FIRST_DELAY * 2.0 ** min(attempts, 20)
        return min(delay if race else max(delay, self._shared_delay()), _MAX_DELAY)

    def _shared_delay(self) -> float:
        now = asyncio.get_running_loop().time()
        earliest = now - _RETRY_BURST / _RETRIES_PER_SECOND
        self._retry_clock = min(max(self._retry_clock, earliest) + 1 / _RETRIES_PER_SECOND, now + _MAX_DELAY)
        return self._retry_clock - now
