"""The program that runs scripts: a line of JSON in, a line out.

Its limits are the kernel's, so neither `pcall` nor a long call into C can outlast them.
"""

import contextlib
import math
import os
import resource
import signal
import sys
from pathlib import Path
from typing import Any

import msgspec

from escadre.kinds.lua import kube
from escadre.kinds.lua.compiler import MAX_MEMORY, ScriptError, compile_script
from escadre.kinds.lua.values import MAX_BYTES, Values, with_known_case

_SCRIPT_SECONDS = 1
_CONVERSION_SECONDS = 5
_ADDRESS_SPACE = 512 << 20
_SANDBOX = Path(__file__).with_name("sandbox.lua").read_bytes()
_OUT_OF_MEMORY = f"the script ran over its memory limit of {MAX_MEMORY >> 20} MiB"


def main() -> None:
    os.nice(5)
    os.environ.clear()
    # Left to its default, the timer's signal ends the process wherever it is.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    sys.dont_write_bytecode = True
    for limit, amount in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_FSIZE, 0), (resource.RLIMIT_AS, _ADDRESS_SPACE)):
        with contextlib.suppress(ValueError):  # macOS has no limit on address space; Lua's own still holds.
            resource.setrlimit(limit, (amount, amount))
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(_reply(line) + b"\n")
        sys.stdout.buffer.flush()


def _reply(request: bytes) -> bytes:
    try:
        reply = msgspec.json.encode({"answer": _run(*msgspec.json.decode(request))})
        if len(reply) > MAX_BYTES:
            raise ScriptError(f"the result is larger than {MAX_BYTES >> 20} MiB")
        return reply
    except ScriptError as error:
        return msgspec.json.encode({"error": str(error)[:1000]})
    except MemoryError:
        return msgspec.json.encode({"error": _OUT_OF_MEMORY})


def _run(text: str, function: str, arguments: list[Any]) -> Any:
    signal.setitimer(signal.ITIMER_PROF, _CONVERSION_SECONDS)
    lua, script = compile_script(text)
    values = Values(lua)
    inputs = [values.to_lua(argument) for argument in arguments]
    call = lua.execute(_SANDBOX, kube.functions(lua), name="=sandbox")

    signal.setitimer(signal.ITIMER_PROF, _SCRIPT_SECONDS)
    succeeded, first, second = call(script, function.encode(), *inputs)
    signal.setitimer(signal.ITIMER_PROF, _CONVERSION_SECONDS)

    if not succeeded:
        raise ScriptError(_OUT_OF_MEMORY if first == b"not enough memory" else first.decode(errors="replace"))
    match function:
        case "GetReplicas":
            count = math.trunc(first) if isinstance(first, float) and math.isfinite(first) else first
            return [values.from_lua(count), with_known_case(values.from_lua(second))]
        case "GetDependencies":
            entries = with_known_case(values.from_lua(first, keep_entries=True))
            return [] if entries == {} else entries
    return values.from_lua(first, like_inputs=function in ("Retain", "ReviseReplica"))


if __name__ == "__main__":
    main()
