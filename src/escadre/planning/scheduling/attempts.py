"""One complete try at placing a binding within one affinity: filter, rank, select, divide."""

from collections.abc import Mapping, Sequence

import msgspec

from escadre.api.placement import AffinityTerm, ClusterAffinity
from escadre.planning.affinity import Rule, affinity_rules, passing
from escadre.planning.scheduling.candidates import Candidate, Task, rank
from escadre.planning.scheduling.decision import Refusal
from escadre.planning.scheduling.division import Division, divide
from escadre.planning.scheduling.spread import select
from escadre.planning.scheduling.views import ClusterView


class Group(msgspec.Struct, frozen=True):
    """The policy's one affinity, or an entry of its ordered list. The first tier is the group's own affinity."""

    name: str
    path: str
    tiers: Sequence[Sequence[Rule[ClusterView]]]


class Attempt(msgspec.Struct, frozen=True):
    """What each stage made of the fleet, kept so that the outcome can be explained later."""

    group: Group
    ranked: Sequence[Candidate]
    selected: Sequence[Candidate] | None
    outcome: Division | Refusal


def group_at(task: Task, index: int) -> Group:
    if not task.placement.cluster_affinities:
        path = "placement.clusterAffinity"
        return Group("", path, [_rules(task.placement.cluster_affinity, path)])
    term: AffinityTerm = task.placement.cluster_affinities[index]
    path = f"placement.clusterAffinities[{index}]"
    overflow = term.overflow_affinities if task.workload and task.strategy.needs_room else ()
    later = [_rules(affinity, f"{path}.overflowAffinities[{tier}]") for tier, affinity in enumerate(overflow)]
    return Group(term.affinity_name, path, [_rules(term, path), *later])


def attempt(task: Task, group: Group, eligible: Mapping[str, ClusterView]) -> Attempt:
    """`eligible` has passed every filter but the affinity."""
    tiers, rest = [], dict(eligible)
    for rules in group.tiers:
        tiers.append([rest.pop(cluster.name) for cluster in passing(rules, rest.values())])
    ranked = rank(task, tiers)
    if not ranked:
        return Attempt(group, ranked, None, Refusal("NoClusterFit", group.path, "no cluster is eligible"))
    # A cluster without a weight would get no replica, so it must not count towards a spread.
    selected = select(task, [candidate for candidate in ranked if candidate.weight] if task.workload else ranked)
    if isinstance(selected, Refusal):
        return Attempt(group, ranked, None, selected)
    return Attempt(group, ranked, selected, divide(task, selected))


def _rules(affinity: ClusterAffinity | None, path: str) -> list[Rule[ClusterView]]:
    return list(affinity_rules(affinity, path))
