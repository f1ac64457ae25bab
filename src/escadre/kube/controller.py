"""The loop that turns keys into calls of a reconciler, and owns retries and their logging."""

import asyncio
import heapq
import itertools
import math
import time
import types
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Generator, Hashable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakSet

import structlog
from prometheus_client import REGISTRY, Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from escadre.errors import EscadreError
from escadre.kube import turns
from escadre.kube.errors import AlreadyExists, Conflict, Forbidden, NotFound

log = structlog.get_logger()

K = TypeVar("K", bound=Hashable)

_FIRST_DELAY = 0.005
_MAX_DELAY = 30.0
_RETRIES_PER_SECOND = 10
_RETRY_BURST = 100
_QUIET_RACES = 11  # A conflict that outlasts this many tries is logged as a failure.
# A namespace whose reconciles hold the event loop for this long at a stretch gets only a share of its time.
_STALL_SECONDS = 0.01
_STALL_SHARE = 0.2
_LONG_STALL_SECONDS = 0.1  # Such a stall outlasts a whole edit of another namespace, so it gets a smaller share.
_LONG_STALL_SHARE = 0.08
_STALL_SHARE_ALONE = 0.8  # This applies once no other namespace has used the queue for _ALONE_SECONDS.
_ALONE_SECONDS = 10.0
_FREE_REST_SECONDS = 1.0  # This much rest is waived, for an occasional stall such as a garbage collection.
_MAX_REST_SECONDS = 5.0

_RECONCILE_ERRORS = Counter("escadre_reconcile_errors", "Failed reconciliations, other than lost races.", ["queue"])
_RUNNING: WeakSet["Controller[Any]"] = WeakSet()


class Retry(Exception):
    """A failure that already shows on the object: back off and try again, without logging it."""


class Blocked(Retry):
    """A failure that shows on the object and that only a change can mend. It is not retried until the key is added."""


def spawn(tasks: asyncio.TaskGroup, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Start a task from a reconciler, which may still be running when the group has begun to shut down."""
    try:
        return tasks.create_task(work)
    except RuntimeError as error:
        work.close()
        raise Retry(error) from None


def is_race(error: BaseException) -> bool:
    """Whether the cache was merely behind: the object has changed or gone, or its namespace is going."""
    if isinstance(error, Forbidden):
        return error.caused_by("NamespaceTerminating")
    return isinstance(error, Conflict | AlreadyExists | NotFound)


@types.coroutine
def _timed(work: Awaitable[None], stalled: Callable[[float], None]) -> Generator[Any, Any, None]:
    """Await `work`, and report the CPU seconds of each stretch in which it holds the event loop too long."""
    steps = work.__await__()
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        began = time.thread_time()
        try:
            awaited = resume(value)
        except StopIteration:
            return
        finally:
            value = None
            if (seconds := time.thread_time() - began) >= _STALL_SECONDS:
                stalled(seconds)
        try:
            resume, value = steps.send, (yield awaited)
        except BaseException as error:
            resume, value = steps.throw, error


class _Failing(NamedTuple):
    attempts: int
    logged: str


_Place = tuple[int, int]  # (-priority, turn)


@dataclass(slots=True, eq=False)
class _Tenant(Generic[K]):
    """One namespace's part of a queue. Keys that have no namespace share one."""

    namespace: str
    heap: list[tuple[_Place, K]] = field(default_factory=list)  # entries that disagree with `_due` are obsolete
    place: _Place | None = None  # among the tenants that wait for a worker
    running: int = 0
    running_urgent: int = 0
    retry_clock: float = -math.inf  # when the retries granted so far would be done at the shared rate
    stall_clock: float = -math.inf  # when its stalls so far would be within its share
    rest: asyncio.TimerHandle | None = None


class Controller(Generic[K]):
    """A work queue with its workers. A key waits in it at most once, and is never worked on twice at once.

    A key added while it is being worked on runs once more afterwards. Namespaces take turns, and neither the backlog,
    the failures nor the slow keys of one hold up another: each may use `workers`, and a quarter as many are spare.
    Queues that have one name form a `turns.Crowd`.
    """

    def __init__(self, name: str, reconcile: Callable[[K], Awaitable[None]], *, workers: int = 4) -> None:
        self.name = name
        self._reconcile = reconcile
        self._workers = workers
        self._due: dict[K, _Place] = {}  # in its tenant's heap too, unless the key is running
        self._tenants: dict[str, _Tenant[K]] = {}
        self._ready: list[tuple[_Place, _Tenant[K]]] = []  # entries that disagree with the tenant's place are obsolete
        self._turns = itertools.count()
        self._since: dict[K, float] = {}  # when each due key was first added, oldest first
        self._running: set[K] = set()
        self._wake = asyncio.Semaphore(0)  # counts the entries of `_ready` that a worker may take
        self._routine = asyncio.Semaphore(0)  # counts those that have yet to get a turn
        self._timers: dict[K, tuple[float, asyncio.TimerHandle]] = {}
        self._failing: dict[K, _Failing] = {}
        self._crowd = turns.Crowd()  # the shared one once it runs
        self._last_namespace: str | None = None
        self._shared_at = -math.inf  # when a key last followed one of another namespace

    @property
    def depth(self) -> int:
        """Keys that wait for a worker."""
        return len(self._due)

    @property
    def longest_wait(self) -> float:
        now = time.monotonic()
        return now - next(iter(self._since.values()), now)

    def add(self, key: K, *, priority: int = 0) -> None:
        """Higher priorities go first, then a namespace's keys by arrival. Adding again can only raise a priority."""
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
        _RUNNING.add(self)
        self._crowd = turns.crowd(self.name)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._admit_routine(), name=self.name)
                for _ in range(self._workers + max(self._workers // 4, self._workers > 1)):
                    tasks.create_task(self._work(), name=self.name)
        finally:
            _RUNNING.discard(self)
            for _, timer in self._timers.values():
                timer.cancel()
            self._timers.clear()

    def _push(self, key: K) -> None:
        namespace = getattr(key, "namespace", "")
        if self._last_namespace not in (None, namespace):
            self._shared_at = time.monotonic()
        self._last_namespace = namespace
        tenant = self._tenants.get(namespace) or self._tenants.setdefault(namespace, _Tenant(namespace))
        heapq.heappush(tenant.heap, (self._due[key], key))
        self._offer(tenant)

    def _offer(self, tenant: _Tenant[K]) -> None:
        """Put the tenant in line for a worker, if it has a key that may start."""
        heap = tenant.heap
        while heap and self._due.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        if not heap or tenant.rest or self._is_full(tenant):
            tenant.place = None
        elif tenant.place is None or heap[0][0][0] < tenant.place[0]:
            tenant.place = heap[0][0][0], next(self._turns)
            heapq.heappush(self._ready, (tenant.place, tenant))
            (self._routine if tenant.place[0] > 0 else self._wake).release()

    def _is_full(self, tenant: _Tenant[K]) -> bool:
        if tenant.running >= self._workers:
            return True
        # Retries may hang for a long time, so an edit does not count them.
        running = tenant.running if tenant.heap[0][0][0] > 0 else tenant.running_urgent
        return self._crowd.holds_back(tenant, running, partial(self._offer, tenant))

    async def _admit_routine(self) -> None:
        """A key below priority 0 waits for its turn without a worker, which an urgent key may need meanwhile."""
        while True:
            await self._routine.acquire()
            await turns.routine_turn()
            self._wake.release()

    def _ring(self, key: K, priority: int) -> None:
        del self._timers[key]
        self.add(key, priority=priority)

    async def _work(self) -> None:
        while True:
            await self._wake.acquire()
            place, tenant = heapq.heappop(self._ready)
            if tenant.place != place:
                continue
            _, key = heapq.heappop(tenant.heap)
            del self._due[key], self._since[key]
            self._running.add(key)
            tenant.place = None
            priority = -place[0]
            tenant.running += 1
            tenant.running_urgent += priority >= 0
            self._crowd.enter()
            self._offer(tenant)
            try:
                await self._attempt(tenant, key, priority)
            finally:
                self._running.discard(key)
                tenant.running -= 1
                tenant.running_urgent -= priority >= 0
                if key in self._due:
                    self._push(key)
                self._crowd.leave()
                self._offer(tenant)
                self._forget_if_idle(tenant)
            # A run of keys with nothing to write must not keep watches and replies waiting.
            await asyncio.sleep(0)

    async def _attempt(self, tenant: _Tenant[K], key: K, priority: int) -> None:
        worker = asyncio.current_task()
        assert worker is not None
        routine = priority < 0
        try:
            if not routine and len(tenant.heap) > self._workers and self._is_shared():
                await turns.take_turn("keys")  # One namespace's backlog must not fill each pass of the event loop.
            with nullcontext() if routine else turns.urgent():
                await _timed(self._reconcile(key), partial(self._stalled, tenant, routine))
            self._failing.pop(key, None)
        except (Exception, asyncio.CancelledError) as error:
            # Only the worker's own cancellation stops it. A CancelledError from an awaited task is a failure.
            if worker.cancelling():
                raise asyncio.CancelledError from error
            if isinstance(error, Blocked):
                _RECONCILE_ERRORS.labels(self.name).inc()
                self._failing.pop(key, None)
            else:
                self.add_after(key, self._note_failure(tenant, key, error), priority=priority)

    def _is_shared(self) -> bool:
        return time.monotonic() - self._shared_at < _ALONE_SECONDS

    def _stalled(self, tenant: _Tenant[K], routine: bool, seconds: float) -> None:
        """Start no key of this tenant until the others have had their share of the event loop."""
        if routine:
            turns.charge(seconds)
        loop = asyncio.get_running_loop()
        now = loop.time()
        share = _STALL_SHARE if seconds < _LONG_STALL_SECONDS else _LONG_STALL_SHARE
        if not self._is_shared():
            share = _STALL_SHARE_ALONE
        earliest = now - _FREE_REST_SECONDS
        tenant.stall_clock = min(max(tenant.stall_clock, earliest) + seconds / share, now + _MAX_REST_SECONDS)
        if tenant.stall_clock > now:
            if tenant.rest:
                tenant.rest.cancel()
            tenant.rest, tenant.place = loop.call_later(tenant.stall_clock - now, self._rested, tenant), None

    def _rested(self, tenant: _Tenant[K]) -> None:
        tenant.rest = None
        self._offer(tenant)

    def _forget_if_idle(self, tenant: _Tenant[K]) -> None:
        if not (tenant.heap or tenant.running or tenant.rest):
            long_ago = asyncio.get_running_loop().time() - _RETRY_BURST / _RETRIES_PER_SECOND
            if max(tenant.retry_clock, tenant.stall_clock) < long_ago:
                del self._tenants[tenant.namespace]

    def _note_failure(self, tenant: _Tenant[K], key: K, error: BaseException) -> float:
        """Log the failure unless it repeats the last one, and give the delay before the next attempt."""
        attempts, logged = self._failing.get(key, (0, ""))
        race = is_race(error) and attempts < _QUIET_RACES
        if not race:
            _RECONCILE_ERRORS.labels(self.name).inc()
        if not race and not isinstance(error, Retry) and (message := str(error) or type(error).__name__) != logged:
            logged = message
            if isinstance(error, EscadreError):
                log.warning("reconcile failed", controller=self.name, key=str(key), error=message)
            else:
                log.error("reconcile crashed", controller=self.name, key=str(key), exc_info=error)
        self._failing[key] = _Failing(attempts + 1, logged)
        delay = _FIRST_DELAY * 2.0 ** min(attempts, 20)
        # A first retry never waits behind older failures, and a key at the longest delay takes no turn from the others.
        if not race and attempts and delay < _MAX_DELAY:
            delay = max(delay, _shared_delay(tenant))
        return min(delay, _MAX_DELAY)


def _shared_delay(tenant: _Tenant[K]) -> float:
    now = asyncio.get_running_loop().time()
    earliest = now - _RETRY_BURST / _RETRIES_PER_SECOND
    tenant.retry_clock = min(max(tenant.retry_clock, earliest) + 1 / _RETRIES_PER_SECOND, now + _MAX_DELAY)
    return tenant.retry_clock - now


class _QueueMetrics(Collector):
    """Each member has queues of its own; those of one name are reported together."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        named = defaultdict(list)
        for queue in _RUNNING:
            named[queue.name].append(queue)
        depth = GaugeMetricFamily("escadre_queue_depth", "Keys that wait for a worker.", labels=["queue"])
        age = GaugeMetricFamily("escadre_queue_age_seconds", "How long the oldest key has waited.", labels=["queue"])
        for name, queues in sorted(named.items()):
            depth.add_metric([name], sum(queue.depth for queue in queues))
            age.add_metric([name], max(queue.longest_wait for queue in queues))
        yield from (depth, age)


REGISTRY.register(_QueueMetrics())
