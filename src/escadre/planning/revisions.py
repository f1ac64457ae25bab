"""A revision: all that clusters would be sent, apart from the replica count and the marks of tools."""

from collections.abc import Iterable, Sequence

from escadre.api import marks
from escadre.api.meta import ObjectMeta, wire
from escadre.api.override import OverridePolicy
from escadre.api.rollout import RolloutPolicy
from escadre.dialects.objects import Object, annotations_of, digest, key_of, labels_of
from escadre.kinds.fields import drop
from escadre.kinds.interpreters import Interpreters
from escadre.kinds.stripping import strip
from escadre.planning.matching import specificity
from escadre.planning.rendering import Source

_MARKS = marks.CLAIM | {marks.DEFERRED, marks.LAST_APPLIED}


def choose_rollout_policy(template: Object, policies: Iterable[RolloutPolicy]) -> RolloutPolicy | None:
    """The one that selects it most closely (name, then labels, then kind); of equals, the first by name."""
    ranked = [
        (-rank, policy.metadata.name, policy)
        for policy in policies
        if not policy.deleting
        and policy.metadata.namespace == key_of(template).namespace
        and (rank := specificity(policy.spec.resource_selectors, template))
    ]
    return min(ranked, key=lambda each: each[:2])[2] if ranked else None


def source_of(template: Object, overrides: Sequence[OverridePolicy]) -> Source:
    """The template with just the overrides that reach it, and no more of either than rendering reads."""
    reaching = (
        OverridePolicy(
            api_version=each.api_version,
            kind=each.kind,
            metadata=ObjectMeta(
                name=each.metadata.name,
                namespace=each.metadata.namespace,
                annotations={key: value for key, value in each.metadata.annotations.items() if key == marks.VARIABLES},
            ),
            spec=each.spec,
        )
        for each in sorted(overrides, key=lambda each: each.key)
        if each.metadata.namespace in ("", key_of(template).namespace)
        and (not each.spec.resource_selectors or specificity(each.spec.resource_selectors, template))
    )
    return Source(drop(template, (), "status"), tuple(reaching))


async def revision_digest(source: Source, interpreters: Interpreters) -> str:
    template = strip(await interpreters.revise(source.template, 1))
    labels, annotations = (
        {key: value for key, value in pairs.items() if key not in _MARKS}
        for pairs in (labels_of(template), annotations_of(template))
    )
    # Whom else a policy selects changes nothing here, but how closely it selects this template orders the policies.
    overrides = [
        (
            each.metadata,
            specificity(each.spec.resource_selectors, template),
            {**wire(each.spec), "resourceSelectors": None},
        )
        for each in source.overrides
    ]
    return digest([drop(template, (), "metadata"), labels, annotations, overrides])[:16]
