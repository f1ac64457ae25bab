"""The ValidatingAdmissionPolicies that cover what a CRD cannot see."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from escadre.api import marks
from escadre.api.catalog import INSTALLED, Served
from escadre.api.cluster import CLUSTERS
from escadre.api.rules.rule import Rule
from escadre.api.rules.unhonoured import UNHONOURED
from escadre.api.schema import Route, sites
from escadre.dialects.objects import Object, Resource

# A write that touches only finalizers or owners always passes, so an object from before a rule can still be deleted.
_CONTENT_CHANGED = (
    "oldObject == null || object.?spec != oldObject.?spec || object.metadata.?labels != oldObject.metadata.?labels"
    " || object.metadata.?annotations != oldObject.metadata.?annotations"
)


class Guard(NamedTuple):
    """A ValidatingAdmissionPolicy, and the binding that turns it on."""

    policy: Object
    binding: Object


def guards() -> Iterator[Guard]:
    for kind in INSTALLED:
        yield from _kind_guards(kind)
    yield _deletion_protection()
    yield _unique_cluster_id()


def guard(name: str, spec: Object, *, action: str = "Deny", params: Object | None = None) -> Guard:
    name = f"{name}.escadre.io"

    def named(kind: str, spec: Object) -> Object:
        return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}

    binding: Object = {"policyName": name, "validationActions": [action]}
    if params:
        binding["paramRef"] = params
    return Guard(named("ValidatingAdmissionPolicy", spec), named("ValidatingAdmissionPolicyBinding", binding))


def _writes_of(resource: Resource) -> Object:
    rule = {
        "apiGroups": [resource.group],
        "apiVersions": [resource.version],
        "resources": [resource.plural],
        "operations": ["CREATE", "UPDATE"],
    }
    return {"resourceRules": [rule]}


def _kind_guards(kind: Served) -> Iterator[Guard]:
    name = f"{kind.resource.plural}.{kind.resource.group.partition('.')[0]}"
    match = _writes_of(kind.resource)
    if refusals := [_validation(rule, route) for rule, route in sites(kind.model, kind.rules) if rule.as_policy]:
        changed = [{"name": "content-changed", "expression": _CONTENT_CHANGED}]
        yield guard(name, {"matchConstraints": match, "matchConditions": changed, "validations": refusals})
    if warnings := [_validation(rule, route) for rule, route in sites(kind.model, UNHONOURED)]:
        # Turning a write away at a match condition costs the API server less than passing it through validations.
        any_set = " || ".join(f"!({warning['expression']})" for warning in warnings)
        spec = {
            "matchConstraints": match,
            "matchConditions": [{"name": "sets-an-unhonoured-field", "expression": any_set}],
            "validations": warnings,
            "failurePolicy": "Ignore",
        }
        yield guard(f"warnings.{name}", spec, action="Warn")


def _validation(rule: Rule[Any], route: Route) -> Object:
    path = [f"{step.name}[*]" if step.each else step.name for step in route]
    field = ".".join(filter(None, [*path, rule.field]))
    return {"expression": _everywhere("object", route, rule.cel), "message": f"{field}: {rule.message}"}


def _everywhere(value: str, route: Route, cel: str) -> str:
    """CEL that is true if `cel` is, for each `self` that the route leads to from `value`."""
    if not route:
        return f"[{value}].all(self, {cel})"
    step, rest = route[0], route[1:]
    field = f"{value}.{step.name}"
    if step.each:
        entry = f"entry{len(rest)}"
        return f"!has({field}) || {field}.all({entry}, {_everywhere(entry, rest, cel)})"
    return f"!has({field}) || {_everywhere(field, rest, cel)}"


def _deletion_protection() -> Guard:
    everything = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["DELETE"]}
    # The selector does the judging, so that deleting an object without the label runs no CEL.
    protected = {"matchLabels": {marks.DELETION_PROTECTED: "Always"}}
    message = f"This resource is protected; remove its label {marks.DELETION_PROTECTED} to delete it"
    return guard(
        "deletion-protection",
        {
            "matchConstraints": {"resourceRules": [everything], "objectSelector": protected},
            "validations": [{"expression": "false", "message": message, "reason": "Forbidden"}],
        },
    )


def _unique_cluster_id() -> Guard:
    """Judged against each stored Cluster in turn, from the API server's cache: two creates at one instant can pass."""
    new_id = "object.spec.?id.orValue('') != '' && (oldObject == null || object.spec.?id != oldObject.spec.?id)"
    return guard(
        "unique-cluster-id",
        {
            "paramKind": {"apiVersion": CLUSTERS.api_version, "kind": CLUSTERS.kind},
            # Failing closed would refuse every write of a Cluster until a starting API server has found that kind.
            "failurePolicy": "Ignore",
            "matchConstraints": _writes_of(CLUSTERS),
            "matchConditions": [{"name": "new-id", "expression": new_id}],
            "validations": [
                {
                    "expression": "params == null || params.metadata.name == object.metadata.name"
                    " || params.spec.?id != object.spec.?id",
                    "messageExpression": "'spec.id: this cluster has already joined as ' + params.metadata.name"
                    " + '; use that name, or unjoin it first'",
                }
            ],
        },
        params={"selector": {}, "parameterNotFoundAction": "Allow"},
    )
