"""What a binding uses of its namespace's FederatedResourceQuotas, and whether they allow a change."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from escadre.api import marks
from escadre.api.binding import Binding
from escadre.api.quota import ClusterQuotaStatus, FederatedQuota, QuotaStatus, pod_resource, requested_resource
from escadre.api.room import QuotaRoom
from escadre.api.work import Work
from escadre.decisions.bindings import json_annotation, template_of, with_annotations, with_json_annotation, with_spec
from escadre.decisions.claims import EDITS_WAIT, recorded_fingerprint
from escadre.decisions.scheduling import Amounts, Unplaced
from escadre.decisions.scheduling.amounts import amount, total_of, written
from escadre.decisions.scheduling.candidates import ReplicaStrategy, is_set, is_workload, strategy_of
from escadre.decisions.scheduling.estimate import unit_of
from escadre.decisions.status import entry_for
from escadre.formats.quantities import QuantityError, parse_quantity
from escadre.kinds.conditions import is_final
from escadre.kinds.podspec import as_quantity
from escadre.objects import dig
from escadre.unreadable import why_unreadable

QUOTA_EXCEEDED = "QuotaExceeded"
EDIT_HELD_BACK = "Its latest edit is held back from the clusters."


def usage_of(binding: Binding | None) -> Amounts:
    """What is assigned to its clusters, other than those on which it has run to its end."""
    if binding is None or not binding.spec.clusters or not (is_workload(binding.spec) or is_set(binding.spec)):
        return {}
    ref, whole = template_of(binding), is_set(binding.spec)
    ended = {each.cluster_name for each in binding.status.aggregated_status if is_final(ref, each.status)}
    count = sum([1 if whole else max(each.replicas, 0) for each in binding.spec.clusters if each.name not in ended])
    try:
        return total_of([(unit_of(binding.spec, whole_set=whole).whole.amounts, count)])
    except QuantityError:
        return {}  # The scheduler gives such a binding nothing.


def increase(before: Amounts, after: Amounts) -> Amounts:
    return total_of([(after, 1), (before, -1)])


def enforced_limits(quota: FederatedQuota) -> list[tuple[str, str, int]]:
    """The keys of `overall` that the hub enforces, each with its resource and its limit."""
    keys = ((key, requested_resource(key)) for key in sorted(quota.spec.overall))
    return [(key, name, amount(name, quota.spec.overall[key], round_down=True)) for key, name in keys if name]


def assigned_room(quotas: Iterable[FederatedQuota]) -> dict[str, list[QuotaRoom]]:
    """By cluster, the most that its assignments can have left. This holds before the member has reported on them."""
    rooms: dict[str, list[QuotaRoom]] = {}
    for quota in quotas:
        for assignment in () if why_unreadable(quota) else quota.spec.static_assignments:
            left: dict[str, int] = {}
            for key, hard in assignment.hard.items():
                if name := pod_resource(key):
                    most = amount(name, hard, round_down=True)
                    left[name] = min(most, left.get(name, most))
            rooms.setdefault(assignment.cluster_name, []).append(QuotaRoom(**quota.key._asdict(), left=left))
    return rooms


def quota_refusal(
    quotas: Iterable[FederatedQuota], others: Amounts, before: Amounts, after: Amounts
) -> Unplaced | None:
    """Refuses a change that raises a resource to above its limit. `others` is what the rest of the namespace uses.

    The summary leaves out what others use, so that it stays the same while they change.
    """
    more = increase(before, after)
    for quota in sorted(quotas, key=lambda each: each.key) if more else ():
        if why := why_unreadable(quota):
            return Unplaced("Unreadable", why)
        for key, resource, limit in enforced_limits(quota):
            if resource in more and (total := others.get(resource, 0) + after[resource]) > limit:
                summary = (
                    f"The FederatedResourceQuota {quota.metadata.name} limits {key} to {written(resource, limit)}, "
                    f"and has no room for {written(resource, more[resource])} more."
                )
                return Unplaced("QuotaExceeded", summary, f"That would make {written(resource, total)} in all.")
    return None


def is_edited(stored: Binding, draft: Binding) -> bool:
    """Whether the draft stands for a later edit of the template."""
    before, after = recorded_fingerprint(stored), recorded_fingerprint(draft)
    return before is not None and after is not None and before.edits != after.edits


def usage_before(stored: Binding, draft: Binding) -> Amounts:
    """Requests that differ without an edit come from a new interpreter, and describe what runs already."""
    if is_edited(stored, draft):
        return usage_of(stored)
    clusters = stored.spec.clusters
    if not is_workload(stored.spec):  # Each cluster was sent the template's own count.
        clusters = tuple(replace(each, replicas=draft.spec.replicas) for each in clusters)
    return usage_of(with_spec(draft, clusters=clusters))


def granted_replicas(binding: Binding) -> int:
    """The count that its clusters were last given."""
    shares, placement = [each.replicas for each in binding.spec.clusters], binding.spec.placement
    divided = placement is not None and strategy_of(placement) is not ReplicaStrategy.DUPLICATED
    return sum(shares) if divided else max(shares, default=0)


class _StoredRefusal(msgspec.Struct):
    cause: str
    summary: str
    details: str


def refused_edit(binding: Binding) -> Unplaced | None:
    """Why the scheduler holds the template's latest edit back from the clusters, if it does."""
    if (stored := json_annotation(binding, marks.EDIT_REFUSED, _StoredRefusal)) is None:
        return None
    return Unplaced("QuotaExceeded" if stored.cause == QUOTA_EXCEEDED else "NoCapacity", stored.summary, stored.details)


def why_edits_wait(binding: Binding) -> str:
    """What a cluster waits for, if it needs a new manifest while the template's latest edit may not be sent."""
    if refused_edit(binding):
        return "waiting for room or quota for the template's latest edit; undo the edit, or make room for it"
    return EDITS_WAIT


def without_edit(draft: Binding, stored: Binding, refusal: Unplaced) -> Binding:
    """The draft with what the template gave the stored binding. Members then keep the manifests that they have."""
    fields = "resource", "replicas", "replica_requirements", "components", "workload_affinity_groups"
    draft = with_spec(draft, **{name: getattr(stored.spec, name) for name in fields})
    draft = with_annotations(draft, {marks.TEMPLATE_DIGEST: stored.metadata.annotations[marks.TEMPLATE_DIGEST]})
    # The details have figures that others change, and each change would cost a write.
    earlier = refused_edit(stored)
    held = replace(refusal, details=f"{refusal.details} {EDIT_HELD_BACK}".lstrip())
    held = earlier if earlier and earlier.summary == refusal.summary else held
    return with_json_annotation(draft, marks.EDIT_REFUSED, _StoredRefusal(held.cause, held.summary, held.details))


def quota_status(quota: FederatedQuota, used: Amounts, works: Mapping[str, Work]) -> QuotaStatus:
    """`works` has the Works of its static assignments, by cluster."""
    reports = []
    for name, work in sorted(works.items()):
        status = entry_for(name, work).status
        with suppress(msgspec.ValidationError):
            figures = {"clusterName": name} | {part: dig(status, part, default={}) for part in ("hard", "used")}
            reports += [msgspec.convert(figures, ClusterQuotaStatus)] if figures["hard"] else []
    overall_used: dict[str, str | int | float] = {}
    for key in quota.spec.overall:
        if resource := requested_resource(key):
            overall_used |= {key: written(resource, used[resource])} if resource in used else {}
        elif amounts := [each.used[key] for each in reports if key in each.used]:
            with suppress(QuantityError):
                overall_used[key] = as_quantity(key, sum(map(parse_quantity, amounts), parse_quantity(0)))
    return QuotaStatus(overall=quota.spec.overall, overall_used=overall_used, aggregated_status=tuple(reports))
