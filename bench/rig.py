"""What the benchmarks share: a bare fleet of real API servers, a load, and ways to watch and count."""

import asyncio
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import psutil

from escadre.api.policy import PROPAGATION_POLICIES
from escadre.builtin import DEPLOYMENTS, NAMESPACES
from escadre.kube.client import Client
from escadre.kube.errors import KubeError
from escadre.kube.informer import Informer
from escadre.kube.kubeconfig import load_kubeconfig
from escadre.sandbox import folder
from escadre.sandbox.lifecycle import CONTROL_PLANE, start_control_plane

ROOT = Path(__file__).parents[1]
PATIENCE = 600
AT_ONCE = 16


@dataclass
class Rig:
    sandbox: folder.Sandbox
    hub: Client
    members: dict[str, Client]

    def process(self, name="control-plane"):
        return psutil.Process(self.sandbox.processes.pid(name))

    def memory_mib(self, name="control-plane"):
        """The peak resident size so far, where the system tells; else the present one."""
        process = self.process(name)
        status = Path(f"/proc/{process.pid}/status")
        if status.exists():
            return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1024
        return process.memory_info().rss / 2**20

    def cpu_seconds(self, name="control-plane"):
        return sum(self.process(name).cpu_times()[:2])

    def cpu_by_part(self):
        """The CPU seconds so far of each part of a bare fleet, and of this process."""
        others = [f"{name}-controllers" for name in ("hub", *self.members)]
        return Counter(
            {
                "the hub": self.cpu_seconds("hub-apiserver"),
                "the members": sum(self.cpu_seconds(f"{name}-apiserver") for name in self.members),
                "etcd": self.cpu_seconds("etcd"),
                "Escadre": self.cpu_seconds(),
                "the rest": time.process_time() + sum(map(self.cpu_seconds, others)),
            }
        )


def escadre(*args):
    subprocess.run([sys.executable, "-m", "escadre", *map(str, args)], check=True, stdout=subprocess.DEVNULL)


def bare_fleet(*up_flags):
    """Its members have no workload controllers."""
    return fleet("--bare", *up_flags)


@asynccontextmanager
async def fleet(*up_flags):
    """A hub and members, in a folder that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="escadre-bench-") as parent:
        home = Path(parent) / "fleet"
        escadre("up", "--dir", home, *up_flags)
        try:
            sandbox = folder.load(home)
            async with AsyncExitStack() as stack:
                clients = {
                    name: await stack.enter_async_context(Client(load_kubeconfig([sandbox.kubeconfig(name)])))
                    for name in sandbox.clusters
                }
                yield Rig(sandbox, clients.pop("hub"), clients)
        finally:
            escadre("down", "--purge", "--dir", home)


@contextmanager
def source_at(commit):
    """The source of an earlier commit, from git history."""
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.run(["git", "-C", ROOT, "archive", commit, "src"], check=True, capture_output=True)
        subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)
        yield Path(old) / "src"


async def run_from(rig, source):
    """Replace the control plane by the one in a source folder."""
    rig.sandbox.processes.stop([CONTROL_PLANE], grace=10)
    with patch.dict(os.environ, PYTHONPATH=str(source)):
        await start_control_plane(rig.sandbox, ())


async def restart_api_server(rig, cluster, env):
    """Start a cluster's API server again, with this environment."""
    name, client = f"{cluster}-apiserver", rig.members.get(cluster, rig.hub)
    command = rig.process(name).cmdline()
    rig.sandbox.processes.stop([name], grace=10)
    rig.sandbox.processes.start(name, command, env=env)

    async def is_ready():
        with suppress(KubeError):
            return await client.request("GET", "/readyz")

    await eventually(is_ready)


async def new_namespace(*clients):
    name = f"bench-{secrets.token_hex(3)}"
    for client in clients:
        await client.create(NAMESPACES, {"metadata": {"name": name}})
    return name


def deployment(name, namespace, **container):
    labels = {"app": name}
    requests = {"cpu": "10m", "memory": "16Mi"}
    app = {"name": "app", "image": "nginx:1.27", "ports": [{"containerPort": 80}], "resources": {"requests": requests}}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [app | container]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {"replicas": 6, "selector": {"matchLabels": labels}, "template": pod},
    }


async def divide_deployments(hub, namespace, *, name="all", only=None, clusters=None, **spec):
    selector = {"apiVersion": "apps/v1", "kind": "Deployment"} | ({"name": only} if only else {})
    placement = {"replicaScheduling": {}} | ({"clusterAffinity": {"clusterNames": clusters}} if clusters else {})
    policy = {"apiVersion": PROPAGATION_POLICIES.api_version, "kind": PROPAGATION_POLICIES.kind}
    policy["metadata"] = {"name": name, "namespace": namespace}
    policy["spec"] = {"resourceSelectors": [selector], "placement": placement, **spec}
    await hub.create(PROPAGATION_POLICIES, policy)


async def for_each(items, action):
    """Run `action` over the items, a few at a time."""
    pending = iter(items)

    async def worker():
        for item in pending:
            await action(item)

    await asyncio.gather(*(worker() for _ in range(AT_ONCE)))


class Sightings:
    """When each mark was first seen on each of some clusters. An object's mark is its name, or what `mark` gives."""

    def __init__(
        self, clients, resource=DEPLOYMENTS, namespace="", mark=lambda obj: obj["metadata"]["name"], fields=""
    ):
        self._logs = [{} for _ in clients]

        def noting(log):
            return lambda obj: log.setdefault(mark(obj), time.monotonic())

        self._informers = [
            Informer(client, resource, noting(log), namespace=namespace, fields=fields)
            for client, log in zip(clients, self._logs, strict=True)
        ]

    async def __aenter__(self):
        self._tasks = [asyncio.create_task(informer.run()) for informer in self._informers]
        for informer in self._informers:
            await informer.wait_synced()
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()

    async def everywhere(self, marks):
        """Wait for the marks, and give the time at which the last cluster showed each."""
        wanted = set(marks)
        async with asyncio.timeout(PATIENCE):
            while not all(wanted <= log.keys() for log in self._logs):
                await asyncio.sleep(0.05)
        return {mark: max(log[mark] for log in self._logs) for mark in wanted}


async def eventually(question, pause=0.2):
    async with asyncio.timeout(PATIENCE):
        while not await question():
            await asyncio.sleep(pause)


async def writes(server, clusters=False):
    """Its successful writes so far, by resource, from its own metrics. Leases are left out, and usually Clusters."""
    counts = Counter()
    for line in (await server.request("GET", "/metrics", headers={"Accept": "text/plain"})).splitlines():
        if line.startswith("apiserver_request_total{"):
            labels = dict(re.findall(r'(\w+)="([^"]*)"', line))
            resource = labels["resource"]
            wrote = labels["code"].startswith("2") and labels["verb"] in ("POST", "PUT", "PATCH", "APPLY", "DELETE")
            if (
                wrote
                and resource != "leases"
                and not resource.endswith("reviews")
                and (clusters or resource != "clusters")
            ):
                counts[f"{resource}/{labels['subresource']}".rstrip("/")] += int(float(line.split()[-1]))
    return counts


async def writes_once_quiet(hub, quiet=3):
    async with asyncio.timeout(PATIENCE):
        before, after = None, await writes(hub)
        while before != after:
            await asyncio.sleep(quiet)
            before, after = after, await writes(hub)
    return after


def verdict(rows):
    """Print (what, value, limit) rows. The result is the exit code: 1 if any value is over its limit."""
    for what, value, limit in rows:
        print(f"{what:<58}{value:>9.2f}   {'ok' if value <= limit else 'MISSED'} (at most {limit:g})")
    return int(any(value > limit for _, value, limit in rows))
