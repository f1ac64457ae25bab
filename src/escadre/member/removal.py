"""Takes a Work's objects off its member, or releases those that are to stay."""

from collections.abc import Iterable
from contextlib import suppress

from escadre.api import marks
from escadre.api.work import Work
from escadre.dialects.objects import Object, Ref
from escadre.errors import EscadreError
from escadre.kube.builtin import CRDS
from escadre.kube.controller import Retry
from escadre.kube.errors import Conflict, NotFound
from escadre.kube.informer import Informer
from escadre.member import manifests
from escadre.member.engine import Engine, Occupied, Owner
from escadre.member.indexes import BY_NAMESPACE
from escadre.member.link import Link
from escadre.member.manifests import refs_of
from escadre.member.preserved import holds_preserved, holds_unmanaged, note_preserved
from escadre.member.watches import Live
from escadre.member.work_status import subject
from escadre.planning.endpoints import only_carries


async def let_go(works: Informer[Work], work: Work) -> None:
    """Drop our finalizer, and with it any duty to the member."""
    if marks.WORK_FINALIZER in work.metadata.finalizers:
        rest = [name for name in work.metadata.finalizers if name != marks.WORK_FINALIZER]
        with suppress(NotFound):
            await works.patch(work.key, {"metadata": {"finalizers": rest}}, version=work.metadata.resource_version)


class Removal:
    def __init__(self, link: Link, engine: Engine) -> None:
        self._link = link
        self._engine = engine

    async def clean_up(self, work: Work) -> None:
        if marks.WORK_FINALIZER not in work.metadata.finalizers:
            return
        if only_carries(work):
            pass
        elif self._link.ready:
            await self._link.confirm_cluster()
            if stuck := await self.remove(work, {*refs_of(work), *manifests.ever_applied(work)}):
                for ref, error in stuck:
                    if not isinstance(error, Conflict):
                        self._link.recorder.warn(subject(work), "SyncFailed", f"{ref} could not be removed: {error}")
                raise Retry(stuck[0][1])
        elif not self._link.cluster.deleting:
            return
        await let_go(self._link.works, work)

    async def remove(self, work: Work, refs: Iterable[Ref]) -> list[tuple[Ref, EscadreError]]:
        """Delete or release the objects, and give those for which that failed."""
        stuck = []
        for ref in sorted(refs):
            try:
                live = await self._engine.owned(ref, owner_of(work)) if ref.name else None
                if live is None:
                    continue
                if await self._keeps(work, live):
                    if live.ref.namespace:
                        await note_preserved(self._engine.client, live.ref)
                    await self._engine.release(live)
                else:
                    await self._engine.delete(live)
            except EscadreError as error:
                stuck.append((ref, error))
        return stuck

    async def _keeps(self, work: Work, live: Live) -> bool:
        cluster = self._link.cluster
        if work.spec.preserve_resources_on_deletion:
            return True
        if cluster.deleting and (
            marks.KEEP_WORKLOADS in cluster.metadata.annotations or marks.NAMESPACE_SYNC in work.metadata.labels
        ):
            return True
        if (live.ref.group, live.ref.kind) == (CRDS.group, CRDS.kind):
            return await self._has_instances(work, live.decode())
        if (live.ref.group, live.ref.kind) != ("", "Namespace"):
            return False
        # In this order, because a preserving Work leaves its note on the Namespace before it goes. A note that is
        # newer than `live` fails the delete, which is guarded by its version.
        return any(
            other.spec.preserve_resources_on_deletion and any(ref.namespace == live.ref.name for ref in refs_of(other))
            for other in self._neighbours(work)
        ) or await holds_preserved(self._engine.client, live.decode())

    async def _has_instances(self, work: Work, definition: Object) -> bool:
        """Deleting a CRD deletes all of its kind. Ours go first, and anybody else's keep it there."""
        kind = definition["spec"]["group"], definition["spec"]["names"]["kind"]
        for other in self._neighbours(work):
            if other.key != work.key and any((ref.group, ref.kind) == kind for ref in refs_of(other)):
                raise Occupied(f"the Work {other.metadata.name} still holds an object of its kind")
        return await holds_unmanaged(self._engine.client, *kind, unknown=False)

    def _neighbours(self, work: Work) -> list[Work]:
        return self._link.works.lookup(BY_NAMESPACE, work.metadata.namespace)


def owner_of(work: Work) -> Owner:
    return Owner(work.key, work.metadata.labels.get(marks.WORK_ID) or work.metadata.uid)
