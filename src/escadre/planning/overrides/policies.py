"""Which rules of which policies reach a manifest in a cluster, and in what order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from escadre.api import marks
from escadre.api.cluster import Cluster
from escadre.api.override import OverridePolicy, Overriders
from escadre.dialects.objects import Object
from escadre.planning.affinity import admits
from escadre.planning.matching import BY_KIND, BY_NAME, specificity
from escadre.planning.overrides.overriders import Draft, OverrideError, is_secret
from escadre.planning.overrides.variables import expand

HIDDEN = "(hidden)"


class Change(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """One field that a rule changed. Safe to show: for a Secret, the value is `HIDDEN`."""

    policy: str
    """A ClusterOverridePolicy has no namespace here."""
    rule: int
    overrider: str
    operator: str
    path: str
    value: Any
    sub_path: str | None = None
    """For a fieldOverrider, the place within the text at `path`."""


class Overridden(msgspec.Struct, frozen=True):
    manifest: Object
    annotations: dict[str, str] = {}
    """For the Work: the rules that fitted."""
    changes: tuple[Change, ...] = ()
    warnings: tuple[str, ...] = ()


class OverrideFailure(msgspec.Struct, frozen=True):
    policy: str
    message: str
    """Stands alone: it names the policy, the rule and the path."""


@dataclass
class _Record:
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def apply_overrides(
    manifest: Object, policies: Sequence[OverridePolicy], cluster: Cluster
) -> Overridden | OverrideFailure:
    """The manifest as `cluster` should get it. All or nothing: one failing entry fails the lot."""
    if not policies:
        return Overridden(manifest)
    scopes = [("", marks.APPLIED_CLUSTER_OVERRIDES)]
    if namespace := manifest["metadata"].get("namespace"):
        scopes.append((namespace, marks.APPLIED_OVERRIDES))
    annotations: dict[str, str] = {}
    record = _Record()
    for scope, annotation in scopes:
        fitted: list[dict[str, Any]] = []
        for rank, policy in _selecting(manifest, policies, scope):
            rules = list(_fitting_rules(policy, cluster))
            try:
                manifest = _apply_rules(manifest, policy, rules, cluster, record, by_name=rank == BY_NAME)
            except OverrideError as error:
                return OverrideFailure(str(policy.key), f"{_title(policy)}: {error}")
            fitted += [{"policyName": policy.metadata.name, "overriders": overriders} for _, overriders in rules]
        if fitted:
            fitted.sort(key=lambda entry: entry["policyName"])
            annotations[annotation] = msgspec.json.encode(fitted, order="deterministic").decode()
    return Overridden(manifest, annotations, tuple(record.changes), tuple(dict.fromkeys(record.warnings)))


def _selecting(manifest: Object, policies: Sequence[OverridePolicy], scope: str) -> list[tuple[int, OverridePolicy]]:
    """The least specific comes first, so that the most specific has the last word."""
    ranked = [
        (specificity(selectors, manifest) if (selectors := policy.spec.resource_selectors) else BY_KIND, policy)
        for policy in policies
        if policy.metadata.namespace == scope
    ]
    return sorted((pair for pair in ranked if pair[0]), key=lambda pair: (pair[0], pair[1].metadata.name))


def _fitting_rules(policy: OverridePolicy, cluster: Cluster) -> Iterator[tuple[int, Overriders]]:
    spec = policy.spec
    for index, rule in enumerate(spec.override_rules):
        if admits(rule.target_cluster, cluster):
            yield index, rule.overriders
    if not spec.override_rules and spec.overriders is not None and admits(spec.target_cluster, cluster):
        yield 0, spec.overriders


def _apply_rules(
    manifest: Object,
    policy: OverridePolicy,
    rules: Sequence[tuple[int, Overriders]],
    cluster: Cluster,
    record: _Record,
    *,
    by_name: bool,
) -> Object:
    fill = _filler(policy, cluster, manifest)
    warnings: list[str] = []
    reached_image = False
    for index, overriders in rules:
        draft = Draft(manifest, fill)
        try:
            draft.apply(overriders)
        except OverrideError as error:
            place = f"overrideRules[{index}].overriders" if policy.spec.override_rules else "overriders"
            raise OverrideError(f"spec.{place}.{error}") from None
        manifest = draft.manifest
        reached_image |= draft.reached_image
        record.changes += [
            Change(str(policy.key), index, *(edit._replace(value=HIDDEN) if is_secret(manifest) else edit))
            for edit in draft.edits
        ]
        warnings += draft.warnings
        # A broad policy is expected to pass over most objects; one that names this object is not.
        if by_name:
            warnings += [
                f"it finds no container {name!r} in this {manifest['kind']}; "
                "use plaintext for init containers and other kinds"
                for name in draft.missed_containers
            ]
    if by_name and not reached_image and any(overriders.image_overrider for _, overriders in rules):
        warnings.append(
            f"its imageOverrider finds no image in this {manifest['kind']}; point at one with predicate.path"
        )
    record.warnings += [f"{_title(policy)}: {warning}" for warning in warnings]
    return manifest


def _filler(policy: OverridePolicy, cluster: Cluster, manifest: Object) -> Callable[[Any], Any]:
    if policy.metadata.annotations.get(marks.VARIABLES) == "true":
        return partial(expand, cluster=cluster, secret=is_secret(manifest))
    return lambda value: value


def _title(policy: OverridePolicy) -> str:
    return f"{'' if policy.metadata.namespace else 'Cluster'}OverridePolicy {policy.key}"
