"""The control plane's view of the hub, from informers, and the writes that go through them."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

import msgspec

from escadre.api.binding import Binding
from escadre.api.cluster import Cluster
from escadre.api.meta import Condition, Stored, wire
from escadre.api.policy import PropagationPolicy
from escadre.builtin import CRDS
from escadre.decisions.bindings import own_template
from escadre.decisions.dependencies import readable_dependencies
from escadre.decisions.scope import Scope
from escadre.hub.templates import WatchedTemplates
from escadre.kinds.interpreters import Interpreters
from escadre.kube.caches import Caches
from escadre.kube.errors import NotFound
from escadre.kube.informer import Informer
from escadre.objects import GroupKind, Key, Object, Resource, dig, key_of, merge_patch, ref_of
from escadre.pipeline import tables
from escadre.pipeline.autoscaling.targets import BY_TARGET_KIND, Autoscaler
from escadre.pipeline.removals import is_going
from escadre.pipeline.services.crosscluster import SERVICE
from escadre.pipeline.stage import Write
from escadre.pipeline.tables import Index, NotLoaded, TableSpec
from escadre.pipeline.view import BY_KIND, POLICY_BY_KIND, Delays, HubView, kind_named

T = TypeVar("T")

_AUTOSCALERS: tuple[TableSpec[Any], ...] = (tables.FEDERATED_HPAS, tables.CRON_FEDERATED_HPAS)


class InformerTable(Generic[T]):
    """An object whose last write may have landed unseen is read from the server before a stage gets it."""

    def __init__(self, view: "LiveView", spec: TableSpec[T]) -> None:
        self._view = view
        self._indexes: dict[Index[T], str] = {}
        self.informers: list[Informer[Any]] = [
            view.caches.of(each, spec.model)
            if spec.model
            else view.caches.raw(each, namespace=spec.namespace, labels=spec.labels)
            for each in spec.resources
        ]

    def home(self, key: Key) -> Informer[T]:
        return self.informers[0 if key.namespace else -1]

    def get(self, key: Key) -> T | None:
        informer = self.home(key)
        self._view.require_current(informer, [key])
        return informer.get(key)

    def by(self, index: Index[T], *terms: Hashable) -> list[T]:
        name, found = self._name(index), dict[int, T]()
        for informer in self.informers:
            values = [value for term in terms for value in informer.lookup(name, term)]
            self._view.require_current(informer, (key_of(v) if isinstance(v, dict) else v.key for v in values))
            found.update((id(value), value) for value in values)
        return list(found.values())

    def has(self, index: Index[T], term: Hashable) -> bool:
        return any(informer.any(self._name(index), term) for informer in self.informers)

    def all(self) -> list[T]:
        return [value for informer in self.informers for value in informer.all()]

    async def fetch(self, key: Key) -> T | None:
        return await self.home(key).fetch(key)

    def subscribe(self, handler: Callable[[T | None, T | None], object]) -> None:
        for informer in self.informers:
            informer.subscribe(handler)

    def _name(self, index: Index[T]) -> str:
        if index not in self._indexes:
            self._indexes[index] = f"pipeline {len(self._indexes)}"
            for informer in self.informers:
                informer.add_index(self._indexes[index], index.terms)
        return self._indexes[index]


class LiveView(HubView):
    templates: WatchedTemplates

    def __init__(
        self, caches: Caches, tasks: asyncio.TaskGroup, interpreters: Interpreters, scope: Scope, delays: Delays
    ) -> None:
        self.caches = caches
        self.client = caches.client
        self._tolerates_doubts = False
        self._tables: dict[TableSpec[Any], InformerTable[Any]] = {}
        self.templates = WatchedTemplates(self.client, tasks, scope, self)
        super().__init__(interpreters, scope, delays)
        for spec in tables.STORED:
            if not spec.on_demand:
                self.table(spec)
        self.cluster_informer: Informer[Cluster] = self.table(tables.CLUSTERS).informers[0]
        self.namespace_informer: Informer[Object] = self.table(tables.NAMESPACES).informers[0]

    @property
    def now(self) -> datetime:
        return datetime.now(UTC)

    def table(self, spec: TableSpec[T]) -> InformerTable[T]:
        if spec not in self._tables:
            self._tables[spec] = InformerTable(self, spec)
            if spec.on_demand:
                self._follow(spec)
        return self._tables[spec]

    async def find(self, resource: Resource, key: Key) -> Object | None:
        return await self.client.find(resource, key)

    async def find_kind(self, kind: GroupKind) -> Resource | None:
        return await self.client.discovery.preferred(*kind)

    async def is_uninstalled(self, resource: Resource) -> bool:
        return is_going(await self.find(CRDS, Key("", f"{resource.plural}.{resource.group}")))

    def is_terminating(self, namespace: str) -> bool:
        return bool(dig(self.namespace_informer.get(Key("", namespace)), "metadata", "deletionTimestamp"))

    def tolerating_doubts(self, read: Callable[[], T]) -> T:
        """Code that only picks keys to queue may read an object that is in doubt, since it decides nothing."""
        before, self._tolerates_doubts = self._tolerates_doubts, True
        try:
            return read()
        finally:
            self._tolerates_doubts = before

    def require_current(self, informer: Informer[Any], keys: Iterable[Key]) -> None:
        if not informer.synced:
            self.load_first(informer.wait_synced)
        if informer.doubts and not informer.doubts.isdisjoint(keys):
            self.load_first(informer.resolve_doubts)

    def load_first(self, load: Callable[[], Awaitable[object]]) -> None:
        if not self._tolerates_doubts:
            raise NotLoaded(load)

    async def start(self) -> None:
        """Returns once every cache is complete. From then on, `notify` hears of each change."""
        for informer in self.caches.all():
            await informer.wait_synced()
        self.table(tables.POLICIES).subscribe(self._policy_changed)
        self.table(tables.BINDINGS).subscribe(self._binding_changed)
        self.table(tables.MULTI_CLUSTER_SERVICES).subscribe(lambda old, new: self.templates.need(SERVICE))
        for spec in _AUTOSCALERS:
            self.table(spec).subscribe(self._autoscaler_changed)
        self.table(tables.CRDS).subscribe(self.templates.definition_changed)
        self.interpreters.subscribe(lambda _, kind: self.changed(tables.INTERPRETERS, None, kind))
        for spec in self._tables:
            self._follow(spec)

    def names_kind(self, kind: GroupKind, api_version: str) -> bool:
        """Whether anything selects or needs the kind in that version, or with "" in any."""
        term = (kind, api_version) if api_version else kind
        named = self.table(tables.POLICIES).has(POLICY_BY_KIND, term) or self.table(tables.BINDINGS).has(BY_KIND, term)
        named = named or any(self.table(spec).has(BY_TARGET_KIND, term) for spec in _AUTOSCALERS)
        return named or (kind == SERVICE and bool(self.table(tables.MULTI_CLUSTER_SERVICES).all()))

    async def store(self, write: Write, version: str) -> str | None:
        table, key, part, stored, wanted, _ = write
        if table in self.in_memory:
            self.changed(table, self.in_memory[table].put(key, wanted), wanted)
            return ""
        if table is not tables.TEMPLATES:
            informer = self.table(table).home(key)
        elif found := self.templates.informer(ref_of(stored).identity.group_kind, stored["apiVersion"]):
            informer, key = found, key.key
        else:
            raise NotFound(404, "NotFound", f"the hub no longer serves {ref_of(stored)}")
        if stored is None:
            return _identity(await informer.create(_to_create(wanted) if table.model else wanted))[1]
        uid, version = _identity(stored)[0], version or _identity(stored)[1]
        if wanted is None:
            await informer.delete(key, uid=uid, version=version)
            return ""
        if part == "finalize":
            reply = await self.client.update(informer.resource, wanted, subresource=part)
        elif part == "status" and table.model:
            metadata = {**wire(stored.metadata), "resourceVersion": version}
            # A worker waits for its status write, and an autoscaler's round must not wait for a burst to end.
            reply = await informer.put_status(metadata, wire(wanted.status), background=table not in _AUTOSCALERS)
        elif part == "status":
            patch = _set({"/status": wanted["status"]})
            reply = await informer.patch(key, patch, version=version, subresource=part, background=True)
        else:
            reply = await informer.patch(key, _patch(write), version=version)
        return None if _identity(reply)[1] == version else _identity(reply)[1]

    async def save_conditions(self, cluster: Cluster, conditions: Iterable[Condition]) -> None:
        """Unlike a stage's write of status, this leaves the rest of it to the member's side."""
        patch, version = {"status": {"conditions": wire(conditions)}}, cluster.metadata.resource_version
        await self.cluster_informer.patch(cluster.key, patch, version=version, subresource="status")

    def _follow(self, spec: TableSpec[Any]) -> None:
        self.table(spec).subscribe(lambda old, new: self.changed(spec, old, new))

    def _policy_changed(self, _: PropagationPolicy | None, new: PropagationPolicy | None) -> None:
        for selector in new.spec.resource_selectors if new else ():
            self.templates.need(kind_named(selector))

    def _autoscaler_changed(self, _: Autoscaler | None, new: Autoscaler | None) -> None:
        if new:
            self.templates.need(new.target.group_kind)

    def _binding_changed(self, old: Binding | None, new: Binding | None) -> None:
        if new and not (old and old.spec == new.spec and old.metadata.annotations == new.metadata.annotations):
            if template := own_template(new):
                self.templates.need(template.group_kind)
            for each in readable_dependencies(new):
                self.templates.need(kind_named(each))


def _identity(obj: Stored | Object) -> tuple[str, str]:
    """Its uid and its version."""
    if isinstance(obj, dict):
        return obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]
    return obj.metadata.uid, obj.metadata.resource_version


def _to_create(obj: Stored) -> Object:
    """Thousands of writes may wait for the hub at once, so all but the metadata waits as JSON."""
    parts = msgspec.json.decode(msgspec.json.encode(obj), type=dict[str, msgspec.Raw])
    return {"spec": {}, **parts, "metadata": msgspec.json.decode(parts["metadata"])}


def _patch(write: Write) -> Object | list[Object]:
    stored, wanted = write.stored, write.wanted
    if write.table.model is None:
        changed = [name for name in wanted if wanted[name] is not stored.get(name)]
        return merge_patch({name: stored.get(name) for name in changed}, {name: wanted[name] for name in changed})
    if write.table not in (tables.WORKS, tables.MANIFEST_WORKS) or stored.spec == wanted.spec:
        return {name: part for name, part in merge_patch(wire(stored), wire(wanted)).items() if name != "status"}
    metadata = wanted.metadata
    return _set(
        {
            "/spec": wanted.spec,
            "/metadata/labels": metadata.labels,
            "/metadata/annotations": metadata.annotations,
            "/metadata/finalizers": wire(metadata.finalizers),
            "/metadata/ownerReferences": wire(metadata.owner_references),
        }
    )


def _set(fields: Object) -> list[Object]:
    """Unlike a merge patch, this keeps the nulls in free-form content."""
    return [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
