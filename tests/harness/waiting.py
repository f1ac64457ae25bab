import asyncio
import inspect
import time

_TRUTHY = object()


async def eventually(question, *, equals=_TRUTHY, timeout=30):
    """Ask until the answer is truthy, or equals the given value, and return it. A timeout shows the last answer."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while True:
        answer = question()
        if inspect.isawaitable(answer):
            answer = await answer
        if answer if equals is _TRUTHY else answer == equals:
            return answer
        if time.monotonic() > deadline:
            wanted = "anything true" if equals is _TRUTHY else repr(equals)
            raise AssertionError(f"after {timeout} s the answer is still {answer!r:.2000}, not {wanted}")
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.2)
