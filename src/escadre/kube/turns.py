"""Spreads routine work over passes of the event loop, so that whatever is urgent runs in between."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal
from weakref import WeakKeyDictionary

_GIVE_WAY = 4  # While anything urgent is under way, costly routine work gets a fifth of the time.
_LONGEST_PAUSE_SECONDS = 1.0
CROWD = 128  # More requests at once than these only wait for the event loop, and each holds a connection.
WORKERS_IN_A_CROWD = 2


class Crowd:
    """The queues that do one job for different members. While they run `CROWD` keys together, each uses few workers."""

    def __init__(self) -> None:
        self._running = 0
        self._held_back: dict[Hashable, Callable[[], None]] = {}

    def holds_back(self, who: Hashable, running: int, resume: Callable[[], None]) -> bool:
        """Whether one that runs this many keys must start no other. If so, `resume` is called once there is room."""
        if held := running >= WORKERS_IN_A_CROWD and self._running >= CROWD:
            self._held_back[who] = resume
        return held

    def enter(self) -> None:
        self._running += 1

    def leave(self) -> None:
        self._running -= 1
        while self._held_back and self._running < CROWD:
            self._held_back.popitem()[1]()


class _Turns:
    def __init__(self) -> None:
        self.lines = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self.crowds = defaultdict[str, Crowd](Crowd)
        self.owed = 0.0
        self.urgent = 0
        self.calm = asyncio.Event()


_OF_LOOP: WeakKeyDictionary[asyncio.AbstractEventLoop, _Turns] = WeakKeyDictionary()


def _turns() -> _Turns:
    loop = asyncio.get_running_loop()
    return _OF_LOOP.get(loop) or _OF_LOOP.setdefault(loop, _Turns())


def crowd(job: str) -> Crowd:
    return _turns().crowds[job]


@contextmanager
def urgent() -> Iterator[None]:
    """Surrounds work that somebody is waiting for."""
    turns = _turns()
    turns.urgent += 1
    turns.calm.clear()
    try:
        yield
    finally:
        turns.urgent -= 1
        if not turns.urgent:
            turns.calm.set()


async def give_way(spent: float) -> None:
    """After routine work that took `spent` seconds, pause in proportion, but only while something urgent runs."""
    if spent and (turns := _turns()).urgent:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(spent * _GIVE_WAY, _LONGEST_PAUSE_SECONDS)):
                await turns.calm.wait()


def charge(spent: float) -> None:
    """A routine key has held the event loop for these seconds, so the next one gives way first."""
    _turns().owed += spent


async def routine_turn() -> None:
    """After a restart, hundreds of workers would otherwise each check a settled object on every pass of the event
    loop, and probes and urgent edits, which need many passes, would crawl.
    """
    turns = _turns()
    async with turns.lines["routine"]:
        await take_turn("keys")
        spent, turns.owed = turns.owed, 0
        await give_way(spent)


async def take_turn(line: Literal["keys", "lists"]) -> None:
    """Of the tasks that wait in one line, at most one goes on in each pass of the event loop."""
    async with _turns().lines[line]:
        await asyncio.sleep(0)


def until_tick(interval: float) -> float:
    """The seconds until the next multiple of `interval`. Periodic tasks that wake together need far less CPU."""
    return interval - asyncio.get_running_loop().time() % interval
