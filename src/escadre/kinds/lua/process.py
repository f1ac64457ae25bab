"""The process in which one kind's scripts run. It starts when needed and ends when idle."""

import asyncio
import contextlib
import signal
import sys
from typing import Any

import msgspec

from escadre.kinds.rules import MAX_ANSWER_BYTES, InterpreterError, OverLimit

_IDLE_SECONDS = 60
# The process counts its own CPU time. This only ends one that gets none.
_STUCK_SECONDS = 30


class Process:
    def __init__(self) -> None:
        self._child: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._idle: asyncio.TimerHandle | None = None
        self._ending: set[asyncio.Task[object]] = set()

    async def call(self, script: str, function: str, arguments: list[Any]) -> Any:
        request = msgspec.json.encode([script, function, arguments]) + b"\n"
        async with self._turn:
            if self._idle:
                self._idle.cancel()
            try:
                async with asyncio.timeout(_STUCK_SECONDS):
                    reply = await self._exchange(request)
            except BaseException as error:
                # Also when cancelled: the reply on its way would be taken for the next caller's.
                self._stop()
                if isinstance(error, TimeoutError):
                    raise OverLimit(f"the script's process gave no answer within {_STUCK_SECONDS} s") from None
                if isinstance(error, OSError | RuntimeError):  # The second is uvloop's word for a closed pipe.
                    raise InterpreterError(f"the script's process could not be run: {error}") from None
                raise
            self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._stop)
        if "error" in reply:
            raise InterpreterError(reply["error"])
        return reply["answer"]

    async def close(self) -> None:
        self._stop()
        await asyncio.gather(*self._ending)

    async def _exchange(self, request: bytes) -> Any:
        if self._child is None or self._child.returncode is not None:
            self._child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "escadre.kinds.lua.worker"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                limit=2 * MAX_ANSWER_BYTES,
                start_new_session=True,
            )
        child = self._child
        assert child.stdin and child.stdout
        child.stdin.write(request)
        line = await child.stdout.readline()
        if line.endswith(b"\n"):
            return msgspec.json.decode(line)
        if (code := await child.wait()) == -signal.SIGPROF:
            raise OverLimit("the script ran over its time limit of 1 s")
        raise OverLimit(f"the script's process ended with status {code}; the script may use too much memory or stack")

    def _stop(self) -> None:
        child, self._child = self._child, None
        if self._idle:
            self._idle.cancel()
        if child:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            ending: asyncio.Task[object] = asyncio.create_task(child.wait())
            self._ending.add(ending)
            ending.add_done_callback(self._ending.discard)
