"""Starts and stops the sandbox's Kubernetes programs. Starting what already runs does nothing."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import msgspec

from escadre.errors import EscadreError
from escadre.kube.client import Client
from escadre.kube.errors import KubeError
from escadre.kube.kubeconfig import kubeconfig_document, load_kubeconfig
from escadre.sandbox import flags
from escadre.sandbox.certificates import ensure_certificates
from escadre.sandbox.folder import LOOPBACK, Sandbox, is_free, remove_sockets
from escadre.sandbox.location import HUB, agent_process, api_server_process

ETCD = "etcd"

_PATIENCE = 120.0


def connect(sandbox: Sandbox, cluster: str) -> Client:
    return Client(load_kubeconfig([sandbox.kubeconfig(cluster)]))


def processes_of(cluster: str) -> list[str]:
    return [agent_process(cluster), f"{cluster}-scheduler", f"{cluster}-controllers", api_server_process(cluster)]


async def wait_until(sandbox: Sandbox, goal: str, reached: Callable[[], Awaitable[bool]], *needed: str) -> None:
    """Poll until `reached` is true. Fail at once if one of the `needed` processes ends."""
    deadline = time.monotonic() + _PATIENCE
    while not await reached():
        for name in needed:
            if not sandbox.processes.is_running(name):
                last = sandbox.processes.last_words(name)
                raise EscadreError(f"{name} stopped: {last}. Its log is {sandbox.processes.log(name)}.")
        if time.monotonic() > deadline:
            raise EscadreError(f"gave up waiting for {goal} after {_PATIENCE:g} s. See {sandbox.folder / 'logs'}.")
        await asyncio.sleep(0.1)


async def _comes_free(port: int) -> bool:
    """Wait briefly for a port to be free. A killed server can release its pid file a moment before its port."""
    deadline = time.monotonic() + 2
    while not (free := is_free(port)) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
    return free


class Servers:
    """Starts the etcd, API servers, controller managers and schedulers of one sandbox."""

    def __init__(self, sandbox: Sandbox, binaries: Path, member_binaries: Path | None = None) -> None:
        self._sandbox = sandbox
        self._binaries = binaries
        self._member_binaries = member_binaries or binaries

    async def start_api_servers(self, clusters: Sequence[str], *, durable: bool = True) -> None:
        sandbox = self._sandbox
        stopped = [each for each in clusters if not sandbox.processes.is_running(api_server_process(each))]
        for cluster in stopped:
            if not await _comes_free(port := sandbox.ports[cluster]):
                raise EscadreError(
                    f"port {port} on {LOOPBACK}, which the sandbox's {cluster} uses, is taken. "
                    "Stop the program that holds it, or start afresh with `escadre down --purge`."
                )
        self._write_files(stopped)
        if not sandbox.processes.is_running(ETCD):
            remove_sockets(sandbox.folder)
        self._start(HUB, ETCD, "etcd", flags.etcd(durable=durable))
        for cluster in stopped:
            self._start(cluster, api_server_process(cluster), "kube-apiserver", flags.api_server(sandbox, cluster))
        for cluster in clusters:
            await self._wait_ready(cluster)

    def start_controllers(self, cluster: str) -> None:
        sandbox = self._sandbox
        arguments = flags.controller_manager(sandbox, cluster)
        self._start(cluster, f"{cluster}-controllers", "kube-controller-manager", arguments)
        if cluster != HUB and not sandbox.bare:
            self._start(cluster, f"{cluster}-scheduler", "kube-scheduler", flags.scheduler(sandbox, cluster))

    def _start(self, cluster: str, name: str, program: str, arguments: list[str]) -> None:
        if not self._sandbox.processes.is_running(name):
            binaries = self._binaries if cluster == HUB else self._member_binaries
            # The environment is cleared, because the user's proxy settings and ETCD_* variables must not apply.
            env = {"GOGC": os.environ.get("GOGC") or "200"}
            self._sandbox.processes.start(name, [str(binaries / program), *arguments], env=env)

    def _write_files(self, clusters: Sequence[str]) -> None:
        sandbox = self._sandbox
        for path in (sandbox.kubectl, sandbox.folder / flags.EGRESS_FILE):
            path.parent.mkdir(exist_ok=True)
        sandbox.kubectl.unlink(missing_ok=True)
        sandbox.kubectl.symlink_to(self._binaries / "kubectl")
        (sandbox.folder / flags.EGRESS_FILE).write_bytes(msgspec.json.encode(flags.EGRESS))
        for cluster in clusters:
            ensure_certificates(sandbox.pki(cluster), cluster)
            self._write_kubeconfig(sandbox.kubeconfig(cluster), cluster, "admin")
        if HUB in clusters:
            self._write_kubeconfig(sandbox.control_plane_kubeconfig, HUB, "escadre")

    def _write_kubeconfig(self, path: Path, cluster: str, user: str) -> None:
        files = ("ca.crt", f"{user}.crt", f"{user}.key")
        ca, certificate, key = ((self._sandbox.pki(cluster) / name).read_text() for name in files)
        document = kubeconfig_document(cluster, self._sandbox.server(cluster), ca, certificate=certificate, key=key)
        path.touch(mode=0o600)
        path.write_bytes(msgspec.yaml.encode(document))

    async def _wait_ready(self, cluster: str) -> None:
        async with connect(self._sandbox, cluster) as client:

            async def ready() -> bool:
                try:
                    await client.request("GET", "/readyz", timeout=2)
                    await client.request("GET", "/api/v1/namespaces/default", timeout=2)
                except KubeError:
                    return False
                return True

            await wait_until(self._sandbox, f"the API server of {cluster}", ready, ETCD, api_server_process(cluster))
