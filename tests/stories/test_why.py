"""Typical mistakes, made on real servers: `why` must lead with the cause, and say what to do."""

import asyncio
import json

import pytest

from harness.definitions import define, definition, instance
from harness.insight import in_state, leading, story, tenant_kubeconfig
from harness.manifests import config_map, deployment, named, on, policy, weighted
from harness.overrides import override
from harness.waiting import eventually

MIRROR = {"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "asia.example"}]}


def by_labels(name, namespace, **labels):
    selector = {"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": {"matchLabels": labels}}
    return policy(name, namespace, resourceSelectors=[selector])


def needing(workload, config):
    workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": config}}]
    return workload


async def test_the_whole_story_of_a_healthy_workload(fleet, namespace):
    web = needing(deployment("web", namespace, replicas=3), "settings")
    await fleet.hub.apply(
        config_map("settings", namespace),
        override("mirror", namespace, web, overriders=MIRROR, clusters=["tokyo"]),
        policy("web", namespace, web, placement=weighted(paris=2, tokyo=1), propagateDeps=True, priority=5),
        policy("fallback", namespace, web),
        web,
    )
    await in_state(fleet, "deploy/web", namespace, "Healthy")

    said = (await fleet.escadre("why", "deploy/web", "-n", namespace)).out
    assert said.replace(namespace, "shop") == (
        "Deployment shop/web: Healthy, 3/3 ready\n"
        "\n"
        "✓ It is applied and healthy on paris, tokyo.\n"
        "\n"
        "Policy\n"
        "  ✓ PropagationPolicy shop/web selects it by name\n"
        "  · PropagationPolicy shop/fallback also selects it, but its priority 0 is below 5\n"
        "\n"
        "Clusters\n"
        "  Divided 3 replicas by static weight among 2 clusters."
        "  [placement.replicaScheduling.weightPreference.staticWeightList]\n"
        "  ✓ paris  2/2  has weight 2 of 3, and gets 2 of 3 replicas\n"
        "  ✓ tokyo  1/1  has weight 1 of 3, and gets 1 of 3 replicas\n"
        '                replace /spec/template/spec/containers/0/image: "asia.example/nginx:1.27"'
        "  [override shop/mirror, rule 0]\n"
        "  · ohio        is not among the clusters named: paris, tokyo  [placement.clusterAffinity.clusterNames]\n"
        "\n"
        "Dependencies\n"
        "  ✓ ConfigMap settings is on paris, tokyo\n"
    )
    asked = await fleet.escadre("why", "deployment", "web", "-n", namespace, "--cluster", "ohio", "-o", "json")
    ohio = json.loads(asked.out)
    assert [line["name"] for line in ohio["clusters"]] == ["ohio"]
    assert ohio["findings"][0]["message"].startswith("It is not sent to ohio, which is not among the clusters named")

    settings = await in_state(fleet, "cm/settings", namespace, "Healthy")
    assert (settings["requiredBy"], settings["healthRule"]) == (["Deployment web"], False)
    assert "has no health rule" in settings["summary"]
    synced = await in_state(fleet, f"ns/{namespace}", "", "Healthy")
    assert {line["name"] for line in synced["clusters"] if line["copy"]["applied"]} == set(fleet.members)


async def test_a_misspelt_label(fleet, namespace):
    web = deployment("web", namespace)
    web["metadata"]["labels"] = {"tier": "frontend"}
    await fleet.hub.apply(web, by_labels("front", namespace, teir="frontend"), by_labels("db", namespace, tier="db"))
    found = await leading(fleet, "deploy/web", namespace, "WrongLabel")
    assert f"{namespace}/front wants the label teir=frontend, but the object has tier=frontend" in found["message"]


async def test_a_policy_in_the_wrong_namespace(fleet, namespace):
    web = deployment(f"web-{namespace}", namespace)
    await fleet.hub.apply(web, policy(namespace, "default", web))
    try:
        found = await leading(fleet, f"deploy/web-{namespace}", namespace, "WrongNamespace")
    finally:
        await fleet.hub.delete("PropagationPolicy", namespace, "default")
    assert "reaches only its own namespace default" in found["message"]
    assert f"Apply the policy in the namespace {namespace}" in found["remedy"]


async def test_a_wrong_api_version(fleet, namespace):
    web = deployment("web", namespace)
    await fleet.hub.apply(web, policy("web", namespace, web | {"apiVersion": "apps/v1beta1"}))
    found = await leading(fleet, "deploy/web", namespace, "WrongApiVersion")
    assert "selects Deployment in apps/v1beta1" in found["message"]
    assert found["remedy"] == "Set spec.resourceSelectors[0].apiVersion to apps/v1."


async def test_a_crd_that_the_members_lack(fleet, namespace):
    crd = definition(f"{namespace}.example.com")
    await define(fleet.hub, crd)
    try:
        widget = instance(crd, "blue", namespace)
        await fleet.hub.apply(widget, policy("blue", namespace, widget))
        found = await leading(fleet, f"{crd['metadata']['name']}/blue", namespace, "MissingApi")
    finally:
        await fleet.hub.delete("crd", crd["metadata"]["name"])
    assert f"does not serve Widget in {namespace}.example.com/v1" in found["message"]
    assert "Install the CRD" in found["remedy"]


async def test_a_taint(fleet, namespace):
    web = deployment("web", namespace)
    await fleet.hub.patch("Cluster", "tokyo", "", {"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}})
    try:
        await fleet.hub.apply(web, policy("web", namespace, web, placement=on("tokyo")))
        found = await leading(fleet, "deploy/web", namespace, "Tainted")
    finally:
        await fleet.hub.patch("Cluster", "tokyo", "", {"spec": {"taints": None}})
    assert "tokyo is tainted repair:NoSchedule" in found["message"]
    assert "placement.clusterTolerations" in found["remedy"]


async def test_no_capacity(fleet, namespace):
    web = deployment("web", namespace, replicas=5000, requests={"cpu": "4"})
    packed = {"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}}
    await fleet.hub.apply(web, policy("web", namespace, web, placement=packed))
    assert "5000" in (await leading(fleet, "deploy/web", namespace, "NoCapacity"))["message"]
    lines = (await story(fleet, "deploy/web", namespace))["clusters"]
    assert [line["name"] for line in lines if "(cpu: " in line["reason"]] == sorted(fleet.members)


async def test_a_strangers_object(fleet, namespace):
    web, paris = deployment("web", namespace), fleet.members["paris"]
    await eventually(lambda: paris.get("Namespace", namespace))
    await paris.create(web)
    await fleet.hub.apply(web, policy("web", namespace, web, placement=on("paris", "tokyo")))
    found = await leading(fleet, "deploy/web", namespace, "NotOurs")
    assert found["clusters"] == ["paris"]
    assert "not managed from this hub" in found["message"]
    assert "conflictResolution: Overwrite" in found["remedy"]


async def test_a_broken_override(fleet, namespace):
    web, broken = deployment("web", namespace), {"plaintext": [{"path": "/spec/nowhere/x", "operator": "remove"}]}
    await fleet.hub.apply(
        override("tweak", namespace, web, overriders=broken, clusters=["tokyo"]), web, policy("web", namespace, web)
    )
    found = await leading(fleet, "deploy/web", namespace, "OverrideFailed")
    assert found["clusters"] == ["tokyo"]
    assert f"OverridePolicy {namespace}/tweak: spec.overrideRules[0].overriders.plaintext[0]" in found["message"]


@pytest.mark.parametrize(("on_hub", "cause"), [(False, "MissingDependency"), (True, "DependencyNotSent")])
async def test_a_dependency_that_does_not_arrive(fleet, namespace, on_hub, cause):
    # The sandbox's pods start without their ConfigMap; this image fails as a real one would.
    web = needing(deployment("web", namespace, image="nginx:broken"), "settings")
    extra = [config_map("settings", namespace)] if on_hub else []
    await fleet.hub.apply(*extra, web, policy("web", namespace, web, placement=on("paris"), propagateDeps=not on_hub))
    found = await leading(fleet, "deploy/web", namespace, cause)
    assert "It needs the ConfigMap settings" in found["message"]
    assert ("propagateDeps: true" if on_hub else "Create it on the hub") in found["remedy"]


async def test_a_suspension(fleet, namespace):
    web, held = deployment("web", namespace), {"dispatchingOnClusters": {"clusterNames": ["tokyo"]}}
    await fleet.hub.apply(web, policy("web", namespace, web, suspension=held))
    found = await leading(fleet, "deploy/web", namespace, "Suspended")
    assert found["clusters"] == ["tokyo"]
    assert found["remedy"] == f"Remove spec.suspension.dispatchingOnClusters from the policy {namespace}/web."


@pytest.mark.parametrize(
    ("spec", "cause", "words"),
    [
        ({"placement": on("pariss")}, "UnknownCluster", "Did you mean paris?"),
        ({"dependentOverrides": ["mirror"]}, "MissingOverride", "do not exist: mirror"),
        ({"placement": {"spreadConstraints": [{"minGroups": 9, "maxGroups": 9}]}}, "SpreadNotMet", "spreadConstraints"),
    ],
)
async def test_other_mistakes_in_a_policy(fleet, namespace, spec, cause, words):
    web = deployment("web", namespace)
    await fleet.hub.apply(web, policy("web", namespace, web, **spec))
    found = await leading(fleet, "deploy/web", namespace, cause)
    assert words in found["message"] + found["remedy"]


@pytest.mark.slow
async def test_a_name_that_is_not_there_gets_a_suggestion(fleet, namespace):
    name = f"web-{namespace}"
    await fleet.hub.apply(deployment(name, namespace))
    slips = [
        ([f"deploy/{name}"], f"add -n {namespace}"),
        ([f"deploy/wbe-{namespace}", "-n", namespace], f"Did you mean {name}?"),
        (["deplyoment/web"], "Did you mean deployment/web?"),
        ([f"deploy/{name}", "-n", namespace, "--cluster", "tokio"], "Did you mean tokyo?"),
    ]
    results = await asyncio.gather(*(fleet.escadre("why", *args, check=False) for args, _ in slips))
    for result, (_, words) in zip(results, slips, strict=True):
        assert (result.code, result.out) == (1, "")
        assert words in result.err


async def test_a_secrets_values_never_show(fleet, namespace):
    secret = named("v1", "Secret", "key", namespace, data={"token": "aHVudGVyMg=="})
    swap = {"plaintext": [{"path": "/data/token", "operator": "replace", "value": "c3dvcmRmaXNo"}]}
    await fleet.hub.apply(
        override("swap", namespace, secret, overriders=swap), secret, policy("key", namespace, secret)
    )
    told = json.dumps(await in_state(fleet, "secret/key", namespace, "Healthy"))
    assert '"path": "/data/token", "value": "(hidden)"' in told
    assert not any(value in told for value in ("aHVudGVyMg", "hunter2", "c3dvcmRmaXNo", "swordfish"))


@pytest.mark.slow
async def test_a_tenant_gets_an_answer_and_the_rights_that_would_add_to_it(fleet, namespace, tmp_path):
    web = deployment("web", namespace)
    await fleet.hub.apply(web, policy("web", namespace, web, placement=on("paris")))
    tenant = f"--kubeconfig={await tenant_kubeconfig(fleet, namespace, tmp_path)}"
    await in_state(fleet, "deploy/web", namespace, "Healthy")

    said = (await fleet.escadre("why", "deploy/web", tenant)).out
    assert "Healthy, 2/2 ready" in said
    assert "list clusters.cluster.karmada.io" in said
    assert (await fleet.escadre("status", tenant)).out.splitlines()[1].split() == [
        "deployment/web",
        "Healthy",
        "2/2",
        "2/2",
    ]
    refused = await fleet.escadre("status", "-A", tenant, check=False)
    assert refused.code == 1
    assert "list resourcebindings.work.karmada.io" in refused.err
