"""A tenant may read one namespace, and write nothing."""

from dataclasses import replace

import pytest

from escadre.kube.client import Client
from harness.manifests import deployment, named, policy, weighted
from harness.overrides import override
from harness.planning import Planner, actions, diff
from harness.waiting import eventually

RBAC = "rbac.authorization.k8s.io"
IMAGE = "spec.template.spec.containers[app].image"


def may_read(user, namespace, *resources):
    scope = "" if namespace else "Cluster"
    rules = [{"apiGroups": ["*"], "resources": list(resources), "verbs": ["get", "list"]}]
    role = {"apiGroup": RBAC, "kind": f"{scope}Role", "name": user}
    subjects = [{"apiGroup": RBAC, "kind": "User", "name": user}]
    return (
        named(f"{RBAC}/v1", f"{scope}Role", user, namespace, rules=rules),
        named(f"{RBAC}/v1", f"{scope}RoleBinding", user, namespace, roleRef=role, subjects=subjects),
    )


@pytest.fixture
async def tenant(fleet, namespace):
    await fleet.hub.apply(*may_read(namespace, namespace, "*"))
    async with Client(replace(fleet.hub.client.endpoint, impersonation=(("Impersonate-User", namespace),))) as client:
        yield client
    for kind in ("ClusterRoleBinding", "ClusterRole", "cpp", "cop"):
        await fleet.hub.delete(kind, namespace)


async def test_a_tenant_is_told_the_missing_right_and_with_it_gets_the_plan(fleet, namespace, tenant, tmp_path):
    planner, web = Planner(fleet, namespace, tmp_path), deployment("web", namespace, replicas=3)
    label = {"labelsOverrider": [{"operator": "add", "value": {"from": "the-admin"}}]}
    admins = (
        policy(namespace, "", web, placement=weighted(paris=2, ohio=1)),
        override(namespace, "", web, overriders=label),
    )
    for each in admins:
        each["spec"]["resourceSelectors"][0]["namespace"] = namespace
    await planner.apply(*admins, web)
    newer = deployment("web", namespace, replicas=3, image="nginx:1.28")

    plan = await planner(newer, client=tenant)
    assert not plan["complete"]
    assert "the right to list clusters.cluster.karmada.io" in plan["errors"][0]["message"]
    [on_hub] = plan["hub"]
    assert on_hub["diff"] == [{"path": IMAGE, "before": "nginx:1.27", "after": "nginx:1.28"}]
    assert on_hub["runsOn"] == ["ohio", "paris"]

    await fleet.hub.apply(*may_read(namespace, "", "clusters"))

    async def errors():
        return (await planner(newer, client=tenant))["errors"]

    await eventually(errors, equals=[])
    plan = await planner(newer, client=tenant)
    assert actions(plan) == actions(await planner(newer))
    assert diff(plan, "ohio", "web") == {IMAGE: ("nginx:1.27", "nginx:1.28")}
    warnings = " ".join(each["message"] for each in plan["warnings"])
    assert f"the right to patch deployments.apps in the namespace {namespace}" in warnings
    assert "list clusterpropagationpolicies.policy.karmada.io" in warnings
    unchanged = await planner(web, client=tenant)
    assert (unchanged["hub"], unchanged["changes"]) == ([], [])

    [elsewhere, *_] = (await planner(deployment("web", "default"), client=tenant))["errors"]
    assert "you lack the right to get deployments.apps in the namespace default" in elsewhere["message"]
