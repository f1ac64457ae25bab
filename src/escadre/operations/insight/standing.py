"""How one object stands on each of its clusters. Pure, and needs no more than the binding, which a tenant may read."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from escadre.api import marks
from escadre.api.binding import AggregatedStatus, Binding
from escadre.api.meta import Condition, find_condition
from escadre.dialects.objects import Object, Ref, annotations_of, dig, ref_of
from escadre.planning.affinity import listed
from escadre.planning.bindings import expected_clusters, holds_dispatch, target_clusters, template_of
from escadre.planning.claims import fingerprint, holder, recorded_fingerprint
from escadre.planning.failover import reports
from escadre.planning.placing import scheduling_suspended, why_not_ours
from escadre.planning.scheduling.candidates import is_workload
from escadre.planning.status import is_complete

State = Literal["Failing", "Unclaimed", "Suspended", "Progressing", "Healthy"]
CellState = Literal["failed", "unreachable", "degraded", "suspended", "pending", "unready", "leaving", "healthy"]

STATES: tuple[State, ...] = ("Failing", "Unclaimed", "Suspended", "Progressing", "Healthy")
CELL_STATES: dict[CellState, State] = {
    "failed": "Failing",
    "unreachable": "Failing",
    "degraded": "Failing",
    "suspended": "Suspended",
    "pending": "Progressing",
    "unready": "Progressing",
    "leaving": "Progressing",
    "healthy": "Healthy",
}
"""The worst first, each with what it makes of the whole object."""

STRANGER = "already has an object of this name, which is not managed from this hub and is left alone"

# A binding's report has one field for what went wrong and for what is merely awaited; only the words differ.
_AWAITED = ("waiting for ", "the cluster has not reported")
_FAULTS = {("Progressing", "False"), ("ReplicaFailure", "True"), ("Failed", "True"), ("Stalled", "True")}


class Outline(NamedTuple):
    """All that is kept of a template, so that no Secret's value stays in memory."""

    ref: Ref
    uid: str
    edits: str
    claimed: bool


class Cell(msgspec.Struct, frozen=True, rename="camel"):
    """One cluster's copy. `message` reads on from the cluster's name. The counts are None if it has no replicas."""

    cluster: str
    state: CellState
    message: str = ""
    applied: bool = False
    ready: int | None = None
    wanted: int | None = None


class Row(msgspec.Struct, frozen=True, rename="camel"):
    """One entry of `escadre status -o json`: fields may be added, never changed."""

    api_version: str
    kind: str
    namespace: str
    name: str
    state: State
    message: str = ""
    policy: str = ""
    ready: int | None = None
    wanted: int | None = None
    clusters: tuple[Cell, ...] = ()

    @property
    def ref(self) -> Ref:
        return Ref(self.api_version, self.kind, self.namespace, self.name)


def outline(template: Object) -> Outline:
    claimed = holder(annotations_of(template)) is not None
    return Outline(ref_of(template), template["metadata"].get("uid", ""), fingerprint(template).edits, claimed)


def problems_first(row: Row) -> tuple[int, str, str, str]:
    return STATES.index(row.state), row.namespace, row.name, row.kind


def unbound_row(template: Outline) -> Row:
    if template.claimed:
        return Row(*template.ref, "Progressing", "a policy has claimed it, but has not placed it")
    return Row(*template.ref, "Unclaimed", "no policy claims it")


def bound_row(binding: Binding, template: Outline | None, down: Mapping[str, str]) -> Row:
    """`template` is None if it cannot be read. `down` says of each cluster that is not ready why."""
    behind = template is not None and lags(binding, template)
    cells = cells_of(binding, {} if behind else reports(binding), down)
    state, message = _summary(binding, cells, behind)
    policy = holder(binding.metadata.annotations)
    return Row(*template_of(binding), state, message, str(policy or ""), *totals(binding, cells), cells)


def lags(binding: Binding, template: Outline) -> bool:
    """Whether the template has been edited, or made anew, since the binding was refreshed from it."""
    recorded = recorded_fingerprint(binding)
    return recorded is not None and (recorded.edits, binding.spec.resource.uid) != (template.edits, template.uid)


def is_released(binding: Binding) -> bool:
    """Whether its policy has let go of it, which leaves the copies as they are."""
    kept = binding.spec.required_by or marks.BINDING_MANAGED_BY in binding.metadata.labels
    return not (kept or holder(binding.metadata.annotations)) and recorded_fingerprint(binding) is not None


def scheduling_failure(binding: Binding) -> Condition | None:
    found = find_condition(binding.status.conditions, "Scheduled")
    current = found is not None and found.observed_generation == binding.metadata.generation
    return found if found and current and found.status == "False" else None


def totals(binding: Binding | None, cells: tuple[Cell, ...]) -> tuple[int | None, int | None]:
    counted = [cell for cell in cells if cell.wanted is not None and cell.state != "leaving"]
    if binding is None or not (counted or is_workload(binding.spec)):
        return None, None
    wanted = sum(cell.wanted or 0 for cell in counted)
    if not counted or scheduling_failure(binding):
        wanted = max(wanted, binding.spec.replicas)
    return sum(cell.ready or 0 for cell in counted), wanted


def cells_of(binding: Binding, current: Mapping[str, AggregatedStatus], down: Mapping[str, str]) -> tuple[Cell, ...]:
    """`current` has the reports that speak of the newest revision. Older ones give figures, and prove nothing."""
    spec, targets = binding.spec, target_clusters(binding.spec)
    latest = {entry.cluster_name: entry for entry in binding.status.aggregated_status}
    shares = {each.name: each.replicas for each in spec.clusters} if is_workload(spec) else {}
    evictions = {task.from_cluster: task for task in spec.graceful_eviction_tasks}
    cells = []
    for name in sorted(expected_clusters(spec) | latest.keys()):
        entry = current.get(name) or AggregatedStatus(cluster_name=name, status=_status(latest.get(name)))
        if name in targets:
            cells.append(cell_for(entry, shares.get(name), down, suspended=bool(holds_dispatch(spec, name))))
        elif task := evictions.get(name):
            until = "until suppressDeletion is lifted" if task.suppress_deletion else "until its replacement is healthy"
            cells.append(
                Cell(name, "leaving", f"is being left ({task.message or task.reason}); its copy stays {until}")
            )
        else:
            cells.append(Cell(name, "leaving", "is no longer chosen, and still has its copy"))
    return tuple(cells)


def cell_for(entry: AggregatedStatus, share: int | None, down: Mapping[str, str], *, suspended: bool = False) -> Cell:
    name, said = entry.cluster_name, entry.applied_message
    ready, wanted = _counts(entry, share)
    state: CellState
    if name in down:
        state, message, ready = "unreachable", f"is not ready: {down[name]}", None if wanted is None else 0
    elif suspended:
        state, message = "suspended", "gets no changes, as dispatching is suspended"
    elif entry.applied:
        state, message = _health(entry, ready, wanted)
    elif said.startswith(_AWAITED[0]):
        state, message = "pending", f"is {said}"
    elif not said or said.startswith(_AWAITED):
        state, message = "pending", "has not confirmed the current revision yet"
    elif "is not managed from this hub" in said:
        state, message = "failed", STRANGER
    else:
        state, message = "failed", f"does not have the current revision: {said.rpartition(' manifests applied. ')[2]}"
    return Cell(name, state, message, entry.applied, ready, wanted)


def alike(cells: tuple[Cell, ...], first: Cell) -> list[str]:
    return [cell.cluster for cell in cells if (cell.state, cell.message) == (first.state, first.message)]


def sentence(clusters: list[str], message: str) -> str:
    """One message for all the clusters that it is true of."""
    also = f" (likewise {listed(clusters[1:], limit=3)})" if clusters[1:] else ""
    return f"{clusters[0]} {message.rstrip('.')}{also}"


def _summary(binding: Binding, cells: tuple[Cell, ...], behind: bool) -> tuple[State, str]:
    if binding.deleting:
        return "Progressing", "it is being deleted"
    if is_released(binding):
        return "Unclaimed", "no policy claims it any more; its copies stay, and edits do not reach them"
    if behind:
        return "Progressing", "its latest edit has not been picked up"
    if failure := scheduling_failure(binding):
        if failure.reason == "WaitingForDefinition":
            return "Progressing", failure.message
        return "Failing", f"it cannot be placed: {_gist(failure.message)}"
    if not cells and binding.spec.placement and (cause := why_not_ours(binding)):
        return "Suspended" if scheduling_suspended(binding) else "Progressing", cause
    worst = min(cells, key=lambda cell: list(CELL_STATES).index(cell.state), default=None)
    if worst and worst.state != "healthy":
        return CELL_STATES[worst.state], sentence(alike(cells, worst), worst.message)
    if not cells and binding.spec.required_by:
        return "Progressing", "the workloads that need it are on no cluster"
    return ("Healthy", "") if is_complete(binding) else ("Progressing", "it is being placed")


def _gist(failure: str) -> str:
    """The scheduler's first sentence, without the policy field that closes it."""
    first, *clusters = failure.rstrip(".").split(". ")
    if clusters and first.endswith("cluster affinity constraint") and "," not in first:
        return f"no cluster fits the policy's affinity; {clusters[0]}"
    first = re.sub(r" \(placement\.\S+\)$", "", first)
    return first[:1].lower() + first[1:]


def _status(entry: AggregatedStatus | None) -> Object | None:
    return entry.status if entry else None


def _number(status: Object | None, *fields: str) -> int | None:
    """A custom kind's status can hold anything."""
    return next((value for field in fields if type(value := dig(status, field)) is int), None)


def _counts(entry: AggregatedStatus, share: int | None) -> tuple[int | None, int | None]:
    # An override or an autoscaler may have changed the count, which the copy itself knows best.
    own = _number(entry.status, "desiredReplicas", "desiredNumberScheduled")
    wanted = own if own is not None and (entry.applied or share is None) else share
    if wanted is None:
        return None, None
    ready = _number(entry.status, "readyReplicas", "numberReady")
    return (wanted if entry.applied and entry.health == "Healthy" else 0) if ready is None else ready, wanted


def _health(entry: AggregatedStatus, ready: int | None, wanted: int | None) -> tuple[CellState, str]:
    if entry.health == "Healthy":
        return "healthy", ""
    updated = _number(entry.status, "updatedReplicas", "updatedNumberScheduled")
    if wanted is not None and (ready or 0) < wanted:
        message = f"has {ready} of {wanted} replicas ready"
    elif wanted is not None and updated is not None:
        message = (
            f"is still rolling out: {updated} of {wanted} replicas are updated, and older ones may be the ready ones"
        )
    else:
        message = "has it, but it is not healthy" if entry.health == "Unhealthy" else "has it; its health is unknown"
    if stuck := _number(entry.status, marks.UNSCHEDULABLE_REPLICAS):
        return "degraded", f"{message}: no node takes {stuck} of them"
    conditions = dig(entry.status, "conditions")
    for found in conditions if isinstance(conditions, list) else ():
        if (str(dig(found, "type")), str(dig(found, "status"))) in _FAULTS:
            return "degraded", f"{message}: {dig(found, 'message') or dig(found, 'reason') or found['type']}"
    return "unready", message
