import json

from harness.manifests import config_map, deployment, on, policy
from harness.observing import binding_condition, event, field, fully_applied, works
from harness.overrides import override
from harness.waiting import eventually


def replacing(path, value):
    return {"plaintext": [{"operator": "replace", "path": path, "value": value}]}


def per_cluster(fleet, read, kind, name, namespace):
    async def values():
        found = {cluster: await member.get(kind, name, namespace) for cluster, member in fleet.members.items()}
        return {cluster: read(obj) for cluster, obj in found.items() if obj}

    return values


async def test_overrides_adapt_each_cluster_and_are_undone_when_deleted(fleet, namespace):
    web = deployment("web", namespace, replicas=1, image="nginx:1.27")
    mirror = {"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "${cluster.name}.example"}]}
    everywhere = override(namespace, "", web, overriders=mirror)
    everywhere["metadata"]["annotations"] = {"escadre.io/variables": "true"}
    everywhere["spec"]["resourceSelectors"][0]["namespace"] = namespace
    newer = {"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "1.28"}]}
    canary = override("canary", namespace, web, overriders=newer, clusters=["ohio"])
    await fleet.hub.apply(everywhere, canary, web, policy("web", namespace, web, placement=on("paris", "ohio")))

    def image(obj):
        return obj["spec"]["template"]["spec"]["containers"][0]["image"]

    images = per_cluster(fleet, image, "Deployment", "web", namespace)
    await eventually(images, equals={"paris": "paris.example/nginx:1.27", "ohio": "ohio.example/nginx:1.28"})
    noted = (await works(fleet, "web-deployment", namespace))["ohio"]["metadata"]["annotations"]
    assert json.loads(noted["policy.karmada.io/applied-overrides"]) == [{"policyName": "canary", "overriders": newer}]

    await fleet.hub.delete("cop", namespace)
    await fleet.hub.delete("op", "canary", namespace)
    await eventually(images, equals={"paris": "nginx:1.27", "ohio": "nginx:1.27"})
    noted = (await works(fleet, "web-deployment", namespace))["ohio"]["metadata"]["annotations"]
    assert "policy.karmada.io/applied-overrides" not in noted


async def test_a_failing_override_leaves_its_cluster_as_it_was_and_shows_on_the_binding(fleet, namespace):
    settings = config_map("settings", namespace, colour="red")
    await fleet.hub.apply(settings, policy("all", namespace, settings, placement=on("paris", "ohio")))
    await fully_applied(fleet, "settings-configmap", namespace)

    await fleet.hub.apply(
        override("typo", namespace, settings, overriders=replacing("/data/color", "x"), clusters=["ohio"])
    )
    await event(fleet, namespace, "ApplyOverridePolicyFailed", "typo")
    await fleet.hub.apply(config_map("settings", namespace, colour="blue"))
    colours = per_cluster(fleet, lambda obj: obj["data"]["colour"], "ConfigMap", "settings", namespace)
    await eventually(colours, equals={"paris": "blue", "ohio": "red"})
    await binding_condition(fleet, "settings-configmap", namespace, "FullyApplied", "False")
    ohio, _ = await field(fleet.hub, "rb", "settings-configmap", namespace, "status", "aggregatedStatus")
    assert not ohio.get("applied")
    assert "/data/color" in ohio["appliedMessage"]

    await fleet.hub.delete("op", "typo", namespace)
    await eventually(colours, equals={"paris": "blue", "ohio": "blue"})


async def test_a_move_whose_override_fails_keeps_the_only_copy(fleet, namespace):
    settings = config_map("settings", namespace, colour="red")
    typo = override("typo", namespace, settings, overriders=replacing("/data/color", "x"), clusters=["ohio"])
    await fleet.hub.apply(typo, settings, policy("all", namespace, settings, placement=on("paris")))
    await fully_applied(fleet, "settings-configmap", namespace)

    await fleet.hub.apply(policy("all", namespace, settings, placement=on("ohio")))
    await binding_condition(fleet, "settings-configmap", namespace, "FullyApplied", "False")
    assert await fleet.holders("ConfigMap", "settings", namespace) == {"paris"}

    await fleet.hub.delete("op", "typo", namespace)
    await eventually(lambda: fleet.holders("ConfigMap", "settings", namespace), equals={"ohio"})


async def test_relabelling_a_cluster_moves_duplicates_and_renders_them_anew(fleet, namespace):
    settings = config_map("settings", namespace, tier="none")
    tiered = override(
        "tier", namespace, settings, overriders=replacing("/data/tier", f"${{cluster.labels.{namespace}}}")
    )
    tiered["metadata"]["annotations"] = {"escadre.io/variables": "true"}
    labelled = {"clusterAffinity": {"labelSelector": {"matchExpressions": [{"key": namespace, "operator": "Exists"}]}}}
    await fleet.hub.apply(tiered, settings, policy("all", namespace, settings, placement=labelled))
    await binding_condition(fleet, "settings-configmap", namespace, "Scheduled", "False")

    tiers = per_cluster(fleet, lambda obj: obj["data"]["tier"], "ConfigMap", "settings", namespace)
    try:
        for tier in ("gold", "silver"):
            await fleet.hub.patch("Cluster", "tokyo", "", {"metadata": {"labels": {namespace: tier}}})
            await eventually(tiers, equals={"tokyo": tier})
    finally:
        await fleet.hub.patch("Cluster", "tokyo", "", {"metadata": {"labels": {namespace: None}}})


async def test_a_cluster_override_reaches_synced_namespaces(fleet, namespace):
    template = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    label = {"labelsOverrider": [{"operator": "add", "value": {"mesh": "on"}}]}
    await fleet.hub.apply(override(namespace, "", template, overriders=label, clusters=["tokyo"]))
    meshed = per_cluster(fleet, lambda obj: obj["metadata"]["labels"].get("mesh"), "Namespace", namespace, "")
    await eventually(meshed, equals={"paris": None, "tokyo": "on", "ohio": None})

    await fleet.hub.delete("cop", namespace)
    await eventually(meshed, equals={"paris": None, "tokyo": None, "ohio": None})
