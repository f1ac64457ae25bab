"""Which propagation policy gets a template, and why the others do not."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from escadre.api.policy import PropagationPolicy, ResourceSelector
from escadre.dialects.objects import Key, Object, key_of, labels_of

NO_MATCH, BY_KIND, BY_LABELS, BY_NAME = range(4)


class Loss(msgspec.Struct, frozen=True):
    """A policy that matches the template and does not get it."""

    policy: PropagationPolicy
    why: str


class Choice(msgspec.Struct, frozen=True):
    winner: PropagationPolicy | None
    how: Literal["best", "holds", "preempts"] = "best"
    losses: tuple[Loss, ...] = ()


def specificity(selectors: Iterable[ResourceSelector], obj: Object) -> int:
    """How closely the best of the selectors names the object."""
    return max((_specificity(selector, obj) for selector in selectors), default=NO_MATCH)


def matches(policy: PropagationPolicy, template: Object) -> bool:
    return _reach(policy, template) > NO_MATCH


def choose_policy(template: Object, policies: Iterable[PropagationPolicy], holder: Key | None = None) -> Choice:
    """Pick the policy for a template. `holder` has the claim now, and keeps it unless it is preempted."""
    ranked = sorted((p for p in policies if matches(p, template)), key=lambda p: _rank(p, template))
    if not ranked:
        return Choice(None)
    holding = next((policy for policy in ranked if policy.key == holder), None)
    if holding is None:
        choice = Choice(ranked[0])
    elif challenger := next((policy for policy in ranked if _preempts(policy, holding)), None):
        choice = Choice(challenger, "preempts")
    else:
        choice = Choice(holding, "holds")
    winner = choice.winner
    assert winner is not None
    losses = tuple(Loss(policy, _why_lost(policy, winner, template)) for policy in ranked if policy is not winner)
    return Choice(winner, choice.how, losses)


def _specificity(selector: ResourceSelector, obj: Object) -> int:
    if selector.kind != obj["kind"] or selector.api_version != obj["apiVersion"]:
        return NO_MATCH
    key = key_of(obj)
    if selector.namespace and selector.namespace != key.namespace:
        return NO_MATCH
    if selector.name:
        return BY_NAME if selector.name == key.name else NO_MATCH
    if selector.label_selector is not None:
        return BY_LABELS if selector.label_selector.matches(labels_of(obj)) else NO_MATCH
    return BY_KIND


def _reach(policy: PropagationPolicy, template: Object) -> int:
    if policy.deleting or policy.metadata.namespace not in ("", key_of(template).namespace):
        return NO_MATCH
    return specificity(policy.spec.resource_selectors, template)


def _rank(policy: PropagationPolicy, template: Object) -> tuple[bool, int, int, str]:
    """Sorts the better policy first."""
    return not policy.metadata.namespace, -policy.spec.priority, -_reach(policy, template), policy.metadata.name


def _preempts(challenger: PropagationPolicy, holder: PropagationPolicy) -> bool:
    if challenger.spec.preemption != "Always":
        return False
    if bool(challenger.metadata.namespace) != bool(holder.metadata.namespace):
        return bool(challenger.metadata.namespace)
    return challenger.spec.priority > holder.spec.priority


def _why_lost(policy: PropagationPolicy, winner: PropagationPolicy, template: Object) -> str:
    ours, theirs = _rank(policy, template), _rank(winner, template)
    if ours < theirs:
        return f"{winner.key} holds the claim, and only a higher priority with preemption: Always takes one over"
    if ours[0] != theirs[0]:
        return "a PropagationPolicy beats every ClusterPropagationPolicy"
    if ours[1] != theirs[1]:
        return f"its priority {policy.spec.priority} is below {winner.spec.priority}"
    if ours[2] != theirs[2]:
        return f"{winner.key} selects the object more closely (name, then labels, then kind)"
    return f"the priorities are equal, and {winner.metadata.name} sorts first"
