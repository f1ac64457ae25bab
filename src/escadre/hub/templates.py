"""The users' own objects on the hub, watched only for the kinds that something names."""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from escadre.dialects.objects import (
    GroupKind,
    Identity,
    Key,
    Object,
    Ref,
    Resource,
    annotations_of,
    dig,
    key_of,
    labels_of,
    merge_patch,
    ref_of,
    written_part,
)
from escadre.kube.client import Client
from escadre.kube.controller import Controller, spawn
from escadre.kube.errors import KubeError, NotFound
from escadre.kube.informer import Informer
from escadre.planning.claims import Marks, holder
from escadre.planning.scope import Scope

_RECHECK_SECONDS = 30.0
_LAGGING_DISCOVERY_SECONDS = 0.5

Handler = Callable[[Object | None, Object | None], None]


@dataclass
class _Watch:
    resource: Resource
    informer: Informer[Object]
    task: asyncio.Task[None]
    live: bool = False


class Templates:
    """Each kind is read in the hub's preferred version. A kind that cannot be read is unknown, never empty."""

    def __init__(
        self, client: Client, tasks: asyncio.TaskGroup, scope: Scope, is_needed: Callable[[GroupKind], bool]
    ) -> None:
        self._client = client
        self._tasks = tasks
        self._scope = scope
        self._is_needed = is_needed
        self._watches: dict[GroupKind, _Watch] = {}
        self._faults: dict[GroupKind, str] = {}
        self._expected: dict[GroupKind, int] = {}
        self._handlers: list[Handler] = []
        self._kind_handlers: list[Callable[[GroupKind], None]] = []
        self.replaying = False
        self.controller = Controller("kinds", self._reconcile, workers=2)

    def need(self, kind: GroupKind) -> None:
        if kind not in self._watches and kind not in self._faults:
            self.controller.add(kind)

    def definition_changed(self, old: Object | None, new: Object | None) -> None:
        definition = new or old
        kind = GroupKind(dig(definition, "spec", "group"), dig(definition, "spec", "names", "kind"))
        # Discovery can trail the definition, so an unknown kind is asked about a few more times.
        self._expected[kind] = 20 if new else 0
        self.controller.add(kind)

    def resource(self, kind: GroupKind) -> Resource | None:
        """Where the kind is served, once its cache is complete."""
        watch = self._watches.get(kind)
        return watch.resource if watch and watch.live else None

    def fault(self, kind: GroupKind) -> str:
        """Why the kind cannot be read, or "" if it can or has yet to be tried."""
        return self._faults.get(kind, "")

    def pending(self, kind: GroupKind) -> bool:
        return self.resource(kind) is None and not self.fault(kind)

    def informer(self, kind: GroupKind) -> Informer[Object] | None:
        watch = self._watches.get(kind)
        return watch.informer if watch and watch.live else None

    def get(self, template: Identity) -> Object | None:
        informer = self.informer(template.group_kind)
        return informer.get(template.key) if informer is not None else None

    def select(self, kind: GroupKind, namespace: str = "", name: str = "") -> list[Object]:
        """The objects of a kind, narrowed by whichever of namespace and name is given."""
        informer = self.informer(kind)
        if informer is None:
            return []
        if name:
            return [obj for obj in informer.lookup("by", ("name", name)) if namespace in ("", key_of(obj).namespace)]
        return informer.lookup("by", ("namespace", namespace)) if namespace else list(informer.all())

    def claimed_by(self, policy: Key) -> list[Object]:
        watches = (watch for watch in self._watches.values() if watch.live)
        return [obj for watch in watches for obj in watch.informer.lookup("by", ("policy", policy))]

    async def mark(self, template: Object, wanted: Marks) -> Object:
        """Store these labels and annotations in place of the template's. Guarded by its version."""
        patch = merge_patch({"labels": labels_of(template), "annotations": annotations_of(template)}, wanted._asdict())
        informer = self.informer(ref_of(template).identity.group_kind)
        if not patch or informer is None:
            return template
        version = template["metadata"]["resourceVersion"]
        return await informer.patch(key_of(template), {"metadata": patch}, version=version)

    def subscribe(self, handler: Handler) -> None:
        """Hear of additions, deletions, and edits that go beyond status."""
        self._handlers.append(handler)

    def subscribe_kinds(self, handler: Callable[[GroupKind], None]) -> None:
        """Hear when a kind becomes readable or stops being so."""
        self._kind_handlers.append(handler)

    async def _reconcile(self, kind: GroupKind) -> None:
        if not self._is_needed(kind):
            self._stop(kind)
            self._faults.pop(kind, None)
            self._expected.pop(kind, None)
            return
        self.controller.add_after(kind, _RECHECK_SECONDS)
        watch = self._watches.get(kind)
        if watch and watch.live and watch.informer.error is None and kind not in self._expected:
            return
        resource = (await self._client.discovery.refresh()).preferred(*kind)
        tries = self._expected.pop(kind, 0)
        if resource is None:
            self._stop(kind)
            self._announce(kind, f"the hub does not serve the kind {kind.kind} in the group {kind.group or 'core'}")
            if tries:
                self._expected[kind] = tries - 1
                self.controller.add_after(kind, _LAGGING_DISCOVERY_SECONDS)
        elif refusal := self._scope.refusal(Ref(resource.api_version, resource.kind, "", "")):
            self._announce(kind, refusal)
        elif watch is None or watch.resource != resource:
            self._stop(kind)
            # Only a Service's managedFields are read: they tell the node ports that a user chose.
            informer = Informer(self._client, resource, lambda obj: obj, keep_managed_fields=kind == ("", "Service"))
            informer.add_index("by", _index_values)
            self._watches[kind] = _Watch(resource, informer, spawn(self._tasks, self._follow(kind, informer)))

    async def _follow(self, kind: GroupKind, informer: Informer[Object]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(informer.run())
            while not informer.synced:
                try:
                    async with asyncio.timeout(2):
                        await informer.wait_synced()
                except TimeoutError:
                    self._report(kind, informer.error)
            self._watches[kind].live = True
            self.replaying = True
            try:
                informer.subscribe(self._changed)
                self._announce(kind, "")
            finally:
                self.replaying = False

    def _report(self, kind: GroupKind, error: Exception | None) -> None:
        if isinstance(error, KubeError) and not self.fault(kind):
            self._announce(kind, f"{kind.kind} objects cannot be read on the hub: {error}")
        if isinstance(error, NotFound):
            self.controller.add(kind)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if old is None or new is None or written_part(old) != written_part(new):
            for handler in self._handlers:
                handler(old, new)

    def _announce(self, kind: GroupKind, fault: str) -> None:
        if not fault:
            self._faults.pop(kind, None)
        elif self._faults.get(kind) == fault:
            return
        else:
            self._faults[kind] = fault
        for handler in self._kind_handlers:
            handler(kind)

    def _stop(self, kind: GroupKind) -> None:
        if watch := self._watches.pop(kind, None):
            watch.task.cancel()


def _index_values(obj: Object) -> list[Hashable]:
    key = key_of(obj)
    return [("namespace", key.namespace), ("name", key.name), ("policy", holder(annotations_of(obj)))]
