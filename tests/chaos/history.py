"""Every version of some objects, also across restarts of their API server.

The sandbox's clusters share one etcd, so versions order events across clusters too.
"""

import asyncio
import json
from collections import defaultdict
from typing import NamedTuple

from escadre.kube.errors import KubeError


class Moment(NamedTuple):
    version: int
    obj: dict | None  # None: deleted
    after_gap: bool  # found by a list, so it may have been so for a while, and other states were missed


class History:
    def __init__(self, cluster, kind, namespace):
        self.of = defaultdict(list)
        self._cluster, self._kind, self._namespace = cluster, kind, namespace

    async def __aenter__(self):
        self._resource = await self._cluster.resource(self._kind)
        self._task = asyncio.create_task(self._record())
        return self

    async def __aexit__(self, *_):
        assert not self._task.done(), self._task.exception()
        self._task.cancel()

    def candidates_at(self, name, version):
        """What the object was at that version; None among them if a gap hides that."""
        moments = self.of[name]
        earlier = [each for each in moments if each.version <= version]
        following = moments[len(earlier) : len(earlier) + 1]
        return [each.obj or {} for each in earlier[-1:]] + [None for each in following if each.after_gap]

    def lifetimes(self, name):
        return len({each.obj and each.obj["metadata"]["uid"] for each in self.of[name]})

    async def _record(self):
        client = self._cluster.client
        while True:
            try:
                page = await anext(client.pages(self._resource, self._namespace))
                listed = {obj["metadata"]["name"]: obj for obj in page.items}
                for name in listed.keys() | {name for name, moments in self.of.items() if moments}:
                    obj = listed.get(name)
                    if not self.of[name] or self.of[name][-1].obj != obj:
                        self.of[name].append(
                            Moment(int(obj["metadata"]["resourceVersion"] if obj else page.version), obj, True)
                        )
                async with client.watch(self._resource, self._namespace, version=page.version, seconds=3600) as batches:
                    async for lines in batches:
                        for event in map(json.loads, lines):
                            if event["type"] in ("ADDED", "MODIFIED", "DELETED"):
                                metadata = event["object"]["metadata"]
                                obj = None if event["type"] == "DELETED" else event["object"]
                                self.of[metadata["name"]].append(Moment(int(metadata["resourceVersion"]), obj, False))
            except KubeError:
                await asyncio.sleep(0.05)
