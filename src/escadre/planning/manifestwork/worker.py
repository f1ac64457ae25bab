"""The program that runs CEL and jq: a line of JSON in, a line out. Its limits are the kernel's."""

import contextlib
import importlib
import os
import resource
import signal

import msgspec

from escadre.planning.manifestwork.rules import CPU_SECONDS, MAX_REPLY_BYTES, ExpressionError

_ADDRESS_SPACE = 1 << 30
_FUNCTIONS = {"cel": "evaluate", "jq": "delete"}


def main() -> None:
    os.nice(5)
    os.environ.clear()
    # Left to its default, the timer's signal ends the process wherever it is.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    for limit, amount in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, _ADDRESS_SPACE)):
        with contextlib.suppress(ValueError):  # macOS has no limit on address space.
            resource.setrlimit(limit, (amount, amount))
    # jq's `input` must not take the next request for its data, nor a library's output pass for a reply.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    for line in requests:
        replies.write(_reply(line) + b"\n")
        replies.flush()


def _reply(request: bytes) -> bytes:
    language, expression, data = msgspec.json.decode(request)
    run = getattr(importlib.import_module(f"escadre.planning.manifestwork.{language}"), _FUNCTIONS[language])
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        reply = msgspec.json.encode({"answer": run(expression, data)})
        if len(reply) > MAX_REPLY_BYTES:
            raise ExpressionError(f"the result is larger than {MAX_REPLY_BYTES >> 20} MiB")
        return reply
    except ExpressionError as error:
        return msgspec.json.encode({"error": str(error)[:1000]})
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
