"""Everything that is done for one member, whether it runs at the hub or in the member."""

import asyncio

from escadre.api.cluster import CLUSTERS, Cluster
from escadre.api.names import execution_namespace
from escadre.api.work import Work
from escadre.kinds.interpreters import Interpreters
from escadre.kube.caches import Caches
from escadre.kube.client import Client
from escadre.kube.events import Recorder
from escadre.kube.informer import Informer
from escadre.member.cluster_status import ClusterMonitor
from escadre.member.settings import MemberSettings
from escadre.member.works import WorkSync


class Member:
    """`works` must have been through `index_works`, and `client` come from `member_client`."""

    def __init__(
        self,
        cluster: Cluster,
        hub: Caches,
        works: Informer[Work],
        client: Client,
        interpreters: Interpreters,
        recorder: Recorder,
        settings: MemberSettings,
    ) -> None:
        self.client = client
        self._cluster = cluster
        self._clusters = hub.of(CLUSTERS, Cluster)
        self._works = works
        self._interpreters = interpreters
        self._recorder = recorder
        self._sync: WorkSync | None = None
        self._monitor = ClusterMonitor(
            cluster.metadata.name,
            self._clusters,
            client,
            settings,
            readiness_changed=self._revisit,
            apis_changed=self._apis_changed,
        )

    def credentials_changed(self) -> None:
        self._monitor.probe_now()
        if self._sync:
            self._sync.retry_failed()

    async def run(self) -> None:
        subscriptions = [self._clusters.subscribe(self._cluster_changed), self._interpreters.subscribe(self._revisit)]
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._monitor.run())
                await self._works.wait_synced()
                await self._monitor.probed.wait()
                self._sync = WorkSync(
                    execution_namespace(self._cluster.metadata.name),
                    self._works,
                    self.client,
                    tasks,
                    self._interpreters,
                    self._recorder,
                    cluster=lambda: self._cluster,
                    ready=lambda: self._monitor.ready,
                )
                await self._sync.run()
        finally:
            for unsubscribe in subscriptions:
                unsubscribe()

    def _cluster_changed(self, _old: Cluster | None, new: Cluster | None) -> None:
        before = self._cluster
        if new is None or new.metadata.uid != before.metadata.uid:
            return
        self._cluster = new
        if new.metadata.generation != before.metadata.generation:
            self._monitor.probe_now()
        if new.deleting and not before.deleting:
            self._revisit()

    def _revisit(self, api_version: str = "", kind: str = "") -> None:
        if self._sync:
            self._sync.revisit(api_version, kind)

    def _apis_changed(self) -> None:
        if self._sync:
            self._sync.apis_changed()
