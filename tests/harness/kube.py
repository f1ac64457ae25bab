"""One real cluster, as its administrator sees it. A `kind` is any name that kubectl takes."""

import asyncio
import json
from contextlib import asynccontextmanager

from escadre.kube.errors import NotFound
from escadre.objects import Key
from escadre.sandbox.servers import connect
from harness.commands import command
from harness.waiting import eventually


class Kube:
    def __init__(self, sandbox, name):
        self.name = name
        self.client = connect(sandbox, name)
        self.kubeconfig = sandbox.kubeconfig(name)
        self.server = sandbox.server(name)
        self._sandbox = sandbox

    async def resource(self, kind):
        async def discovered():
            return (await self.client.discovery.refresh()).lookup(kind)

        return self.client.discovery.apis.lookup(kind) or await eventually(discovered, timeout=10)

    async def apply(self, *objects):
        for obj in objects:
            stored = await self.client.apply(await self._resource_of(obj), obj, manager="test")
        return stored

    async def create(self, obj):
        return await self.client.create(await self._resource_of(obj), obj)

    async def get(self, kind, name, namespace=""):
        """None also if the cluster does not serve the kind."""
        resource = self.client.discovery.apis.lookup(kind) or (await self.client.discovery.refresh()).lookup(kind)
        return resource and await self.client.find(resource, Key(namespace, name))

    async def list(self, kind, namespace="", labels=""):
        return await self.client.list(await self.resource(kind), namespace, labels=labels)

    async def patch(self, kind, name, namespace, patch, subresource=""):
        return await self.client.patch(await self.resource(kind), Key(namespace, name), patch, subresource=subresource)

    async def delete(self, kind, name, namespace=""):
        await self.client.delete(await self.resource(kind), Key(namespace, name))

    async def kubectl(self, *args, **options):
        places = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._sandbox.folder / 'config/kubectl'}"
        return await command(self._sandbox.kubectl, *places, *args, **options)

    async def kubectl_replace(self, *args, **options):
        """kubectl reads the version and then writes, so a status that is written in between makes it fail."""

        async def complaint():
            result = await self.kubectl("replace", *args, check=False, **options)
            assert result.code == 0 or "(Conflict)" in result.err, result
            return result.err if result.code else ""

        await eventually(complaint, equals="")

    @asynccontextmanager
    async def recording(self, kind, namespace=""):
        """Every change from now on as (type, object), complete up to the end of the block."""
        resource, seen = await self.resource(kind), []
        version = (await anext(self.client.pages(resource, namespace))).version
        position = int(version)

        async def record():
            nonlocal position
            while True:
                async with self.client.watch(resource, namespace, version=str(position), seconds=300) as batches:
                    async for lines in batches:
                        for event in map(json.loads, lines):
                            assert event["type"] != "ERROR", event
                            position = int(event["object"]["metadata"]["resourceVersion"])
                            if event["type"] != "BOOKMARK":
                                seen.append((event["type"], event["object"]))

        recorder = asyncio.create_task(record())
        try:
            yield seen
            try:
                versions = [int(obj["metadata"]["resourceVersion"]) for obj in await self.list(kind, namespace)]
            except NotFound:
                versions = []
            await eventually(lambda: (recorder.done() and recorder.result()) or position >= max(versions, default=0))
        finally:
            recorder.cancel()

    async def _resource_of(self, obj):
        async def served():
            return (await self.client.discovery.refresh()).exact(obj["apiVersion"], obj["kind"])

        return self.client.discovery.apis.exact(obj["apiVersion"], obj["kind"]) or await eventually(served, timeout=10)
