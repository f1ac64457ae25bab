"""Runs CEL and jq in a process that can be killed. All members share it; it starts when needed and ends when idle."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec

from escadre.dialects.objects import Object
from escadre.planning.manifestwork.rules import CPU_SECONDS, MAX_REPLY_BYTES, EvaluatorError, ExpressionError

_IDLE_SECONDS = 30
# The process counts its own CPU time. This only ends one that gets none.
_STUCK_SECONDS = 30


class Runaway(ExpressionError):
    """An expression took its process down with it."""


class Evaluator:
    def __init__(self) -> None:
        self._child: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._idle: asyncio.TimerHandle | None = None
        self._ending: set[asyncio.Task[int]] = set()
        self._users = 0

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """The last user to leave ends the process."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._stop()
                await asyncio.gather(*self._ending)

    async def run(self, language: str, expression: str, data: Object) -> Any:
        request = msgspec.json.encode([language, expression, data]) + b"\n"
        async with self._turn:
            if self._idle:
                self._idle.cancel()
            try:
                async with asyncio.timeout(_STUCK_SECONDS):
                    reply = await self._exchange(request)
            except BaseException as error:
                # Also when cancelled: the reply on its way would be taken for the next caller's.
                self._stop()
                if isinstance(error, OSError | RuntimeError):  # The second is uvloop's word for a closed pipe.
                    raise EvaluatorError(f"the process for expressions does not answer: {error!r}") from None
                raise
            self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._stop)
        if "error" in reply:
            raise ExpressionError(reply["error"])
        return reply["answer"]

    async def _exchange(self, request: bytes) -> Any:
        if self._child is None or self._child.returncode is not None:
            self._child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "escadre.planning.manifestwork.worker"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                limit=2 * MAX_REPLY_BYTES,
                start_new_session=True,
            )
        child = self._child
        assert child.stdin and child.stdout
        child.stdin.write(request)
        line = await child.stdout.readline()
        if line.endswith(b"\n"):
            return msgspec.json.decode(line)
        if (code := await child.wait()) == -signal.SIGPROF:
            raise Runaway(f"the expression ran over its time limit of {CPU_SECONDS} s")
        raise Runaway(f"the expression's process ended with status {code}; it may use too much memory or stack")

    def _stop(self) -> None:
        child, self._child = self._child, None
        if self._idle:
            self._idle.cancel()
        if child:
            with suppress(ProcessLookupError):
                child.kill()
            ending = asyncio.create_task(child.wait())
            self._ending.add(ending)
            ending.add_done_callback(self._ending.discard)


EVALUATOR = Evaluator()


class Expressions:
    """Those of one manifest. One that ran away fails at once from then on, so that it holds up nobody again."""

    __slots__ = ("_runaways",)

    def __init__(self) -> None:
        self._runaways: dict[str, str] = {}

    async def cel(self, expression: str, variables: Object) -> Any:
        return await self._run("cel", expression, variables)

    async def jq(self, expression: str, obj: Object) -> Object:
        result: Object = await self._run("jq", expression, obj)
        return result

    async def _run(self, language: str, expression: str, data: Object) -> Any:
        if expression in self._runaways:
            raise Runaway(self._runaways[expression])
        try:
            return await EVALUATOR.run(language, expression, data)
        except Runaway as error:
            self._runaways[expression] = str(error)
            raise
