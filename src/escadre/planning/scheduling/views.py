"""A Cluster cut down to what decisions read, so that it is parsed once per change."""

from escadre.api.cluster import Cluster
from escadre.api.meta import Taint
from escadre.planning.affinity import Site, site_of
from escadre.planning.scheduling.capacity import Capacity, capacity_of


class ClusterView(Site, frozen=True, kw_only=True):
    """Two views of a cluster are equal when no decision could tell them apart."""

    deleting: bool
    taints: tuple[Taint, ...]
    apis: frozenset[tuple[str, str]]
    capacity: Capacity

    def serves(self, api_version: str, kind: str) -> bool:
        return (api_version, kind) in self.apis


def view(cluster: Cluster) -> ClusterView:
    site = site_of(cluster)
    barring = sorted(
        (taint.key, taint.value, taint.effect) for taint in cluster.spec.taints if taint.effect != "PreferNoSchedule"
    )
    return ClusterView(
        name=site.name,
        labels=site.labels,
        fields=site.fields,
        deleting=cluster.deleting,
        taints=tuple(Taint(key=key, value=value, effect=effect) for key, value, effect in barring),
        apis=frozenset(
            (enabled.group_version, resource.kind)
            for enabled in cluster.status.api_enablements
            for resource in enabled.resources
        ),
        capacity=capacity_of(cluster),
    )
