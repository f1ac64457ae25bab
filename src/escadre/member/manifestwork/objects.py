"""The writes that ManifestWorks make to a member's objects. Each is guarded by the version that it was decided on."""

from contextlib import suppress

from escadre.api.manifestwork import ServerSideApply
from escadre.api.manifestwork_marks import claiming_records
from escadre.dialects.objects import Object, body_of, dig, merge_patch, ref_of
from escadre.kube.builtin import SECRETS
from escadre.kube.client import Client
from escadre.kube.errors import AlreadyExists, Conflict, Invalid, NotFound
from escadre.member.engine import RACES, locate
from escadre.member.link import Link
from escadre.member.manifestwork.records import Entry, Record
from escadre.member.manifestwork.rivals import is_synced_namespace, managing_work
from escadre.member.manifestwork.sightings import Place, Sightings
from escadre.member.manifestwork.strategies import Write
from escadre.member.preserved import note_preserved
from escadre.planning.manifestwork.claims import Claim, owns, with_claim, with_claims_of


class Objects:
    def __init__(self, link: Link, client: Client, sightings: Sightings) -> None:
        self.link = link
        self.client = client
        self.sightings = sightings

    async def write(self, place: Place, write: Write, settings: ServerSideApply, record: Record) -> Object:
        try:
            with self.sightings.writing(place):
                match write.verb:
                    case "create":
                        reply = await self.client.create(place.resource, write.obj)
                    case "update":
                        reply = await self.client.update(place.resource, write.obj)
                    case "apply":
                        manager, force = settings.field_manager, settings.force
                        reply = await self.client.apply(place.resource, write.obj, manager=manager, force=force)
        except Invalid as error:
            causes = error.details.get("causes") or ()
            if any(cause.get("field") == "metadata.uid" for cause in causes):
                raise Conflict(409, "Conflict", "the object was replaced while it was being updated") from None
            fixed = any(each.get("field") == "type" or "immutable" in each.get("message", "") for each in causes)
            if not (fixed and place.resource == SECRETS and write.verb == "update"):
                raise
            reply = await self._recreate(place, write.obj, record)
        return self.sightings.remember(place, reply)

    async def set_metadata(self, place: Place, live: Object, wanted: Object) -> Object:
        if not (patch := merge_patch(live["metadata"], wanted["metadata"])):
            return live
        patch["resourceVersion"] = live["metadata"]["resourceVersion"]
        return self.sightings.remember(place, await self.client.patch(*place, {"metadata": patch}))

    async def place_of(self, entry: Entry) -> Place | None:
        """None if the member serves the kind no more, and so has no such object."""
        resource = await locate(self.client, entry.ref)
        return Place(resource, entry.ref.key) if resource else None

    async def release(self, place: Place, record: Record, *, keep: bool) -> bool:
        """Give up the record's claim, deleting the object if that was its last. False while it is still going."""
        await self.sightings.version(place)  # Only a watch that has seen the object will tell of its end.
        races = 0
        while live := await self.sightings.fetch(place):
            try:
                return await self._release(place, live, record, keep, record.uids.get(place.address))
            except (Conflict, NotFound):
                if (races := races + 1) == RACES:
                    raise
        return True

    async def _release(self, place: Place, live: Object, record: Record, keep: bool, uid: str | None) -> bool:
        metadata, unclaimed = live["metadata"], with_claim(live, record.stored, Claim.NONE)
        if (
            keep
            or not owns(record.stored, live)
            or uid not in (None, metadata["uid"])
            or claiming_records(unclaimed)
            or managing_work(self.link, live)
            or is_synced_namespace(self.link, place.identity)
        ):
            if keep and unclaimed is not live and place.key.namespace:
                await note_preserved(self.client, ref_of(live))
            await self.set_metadata(place, live, unclaimed)
            return True
        if "deletionTimestamp" in metadata:
            return False
        reply = await self.client.delete(*place, uid=metadata["uid"], version=metadata["resourceVersion"])
        return not dig(reply, "metadata", "deletionTimestamp") or await self.sightings.fetch(place) is None

    async def _recreate(self, place: Place, secret: Object, record: Record) -> Object:
        """For what cannot change in place. The old Secret goes only once the member would take the new one."""
        old = secret["metadata"]
        metadata = {name: old[name] for name in ("namespace", "name", "labels", "annotations") if name in old}
        fresh = with_claims_of(body_of(secret) | {"metadata": metadata}, secret)
        with suppress(AlreadyExists):
            await self.client.create(SECRETS, fresh, dry_run=True)
        await record.forget_uid(place.address)
        await self.client.delete(*place, uid=old["uid"], version=old["resourceVersion"])
        return await self.client.create(SECRETS, fresh)
