import asyncio
import os
import sys
from typing import NamedTuple

ESCADRE = (sys.executable, "-m", "escadre")


class Result(NamedTuple):
    code: int
    out: str
    err: str


async def command(*args, input=None, check=True, env=None):
    """Run a program as a user would, away from any sandbox or kubeconfig that the developer has."""
    isolated = os.environ | {"KUBECONFIG": "", "ESCADRE_HOME": os.devnull, "KUBERNETES_SERVICE_HOST": ""}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*map(str, args), env=isolated | (env or {}), **pipes)
    try:
        out, err = await process.communicate((input or "").encode())
    finally:
        if process.returncode is None:
            process.kill()
    result = Result(process.returncode, out.decode(), err.decode())
    assert not check or result.code == 0, f"{args} gave {result}"
    assert "Traceback" not in result.err, result.err
    return result
