"""All that a plan is made from, wherever it was read."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from escadre.api.binding import Binding
from escadre.api.cluster import Cluster
from escadre.api.override import OverridePolicy
from escadre.api.policy import PropagationPolicy
from escadre.dialects.objects import GroupKind, Object
from escadre.kinds.interpreters import Interpreters
from escadre.planning.scope import Scope


@dataclass(frozen=True, kw_only=True)
class World:
    """Objects are as a hub would store them: valid, and in their namespace. Their order does not matter."""

    interpreters: Interpreters
    clusters: Sequence[Cluster] = ()
    policies: Sequence[PropagationPolicy] = ()
    overrides: Sequence[OverridePolicy] = ()
    templates: Sequence[Object] = ()
    bindings: Sequence[Binding] = ()
    """What is placed already. One whose template is not given stays as it is, and still counts as a peer."""
    priorities: Mapping[str, int] = field(default_factory=dict)
    """The value of each PriorityClass."""
    cluster_scoped: Set[GroupKind] = frozenset()
    scope: Scope = field(default_factory=Scope)
