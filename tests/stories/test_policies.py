from harness.manifests import config_map, deployment, on, policy, weighted
from harness.observing import binding_condition, caught_up, event, field, fully_applied, uids, works
from harness.overrides import override
from harness.waiting import eventually


def holders(fleet, namespace, name="settings"):
    return lambda: fleet.holders("ConfigMap", name, namespace)


async def test_a_higher_priority_preempts_only_when_it_asks_to(fleet, namespace):
    settings = config_map("settings", namespace)
    await fleet.hub.apply(settings, policy("first", namespace, settings, priority=5, placement=on("paris")))
    await fully_applied(fleet, "settings-configmap", namespace)
    binding = await field(fleet.hub, "rb", "settings-configmap", namespace, "metadata", "uid")

    await fleet.hub.apply(policy("equal", namespace, settings, priority=5, preemption="Always", placement=on("tokyo")))
    await caught_up(fleet, namespace)
    assert await holders(fleet, namespace)() == {"paris"}

    await fleet.hub.apply(policy("first", namespace, settings, priority=4, placement=on("paris")))
    await eventually(holders(fleet, namespace), equals={"tokyo"})
    await event(fleet, namespace, "PreemptPolicySucceed", "equal")
    assert await field(fleet.hub, "rb", "settings-configmap", namespace, "metadata", "uid") == binding


async def test_a_lazy_policy_waits_for_the_next_edit_even_across_a_restart(fleet, namespace):
    old, new = config_map("old", namespace), config_map("new", namespace)
    await fleet.hub.apply(old)
    await fleet.hub.apply(policy("lazy", namespace, old, new, activationPreference="Lazy", placement=on("paris")))
    await eventually(lambda: field(fleet.hub, "ConfigMap", "old", namespace, "metadata", "labels"))
    await fleet.hub.apply(new)
    await eventually(holders(fleet, namespace, "new"), equals={"paris"})

    await fleet.hub.apply(policy("lazy", namespace, old, new, activationPreference="Lazy", placement=on("tokyo")))
    await fleet.control_plane.restart()
    await fleet.hub.patch("ConfigMap", "new", namespace, {"metadata": {"labels": {"x.karmada.io/note": "no-edit"}}})
    await caught_up(fleet, namespace)
    assert await holders(fleet, namespace, "old")() == set()
    assert await holders(fleet, namespace, "new")() == {"paris"}

    await fleet.hub.apply(config_map("old", namespace, edited="yes"), config_map("new", namespace, edited="yes"))
    await eventually(holders(fleet, namespace, "old"), equals={"tokyo"})
    await eventually(holders(fleet, namespace, "new"), equals={"tokyo"})


async def test_nothing_is_sent_before_a_dependent_override_exists(fleet, namespace):
    settings = config_map("settings", namespace, colour="red")
    await fleet.hub.apply(
        settings, policy("all", namespace, settings, dependentOverrides=["paint"], placement=on("ohio"))
    )
    await event(fleet, namespace, "ApplyPolicyFailed", "paint")
    assert await fleet.hub.get("rb", "settings-configmap", namespace) is None

    async with fleet.members["ohio"].recording("ConfigMap", namespace) as seen:
        paint = {"plaintext": [{"operator": "replace", "path": "/data/colour", "value": "blue"}]}
        await fleet.hub.apply(override("paint", namespace, settings, overriders=paint))
        copies = await eventually(lambda: [obj for _, obj in seen if obj["metadata"]["name"] == "settings"])
    assert copies[0]["data"] == {"colour": "blue"}


async def test_an_edit_that_waits_for_its_override_reaches_no_cluster_by_another_road(fleet, namespace):
    async def colours():
        copies = await fleet.copies("ConfigMap", "settings", namespace)
        return {cluster: obj["data"]["colour"] for cluster, obj in copies.items()}

    settings, pair = config_map("settings", namespace, colour="red"), on("paris", "tokyo")
    await fleet.hub.apply(settings, policy("all", namespace, settings, placement=pair))
    await fully_applied(fleet, "settings-configmap", namespace)
    await fleet.hub.apply(policy("all", namespace, settings, placement=pair, dependentOverrides=["paint"]))
    await event(fleet, namespace, "ApplyPolicyFailed", "paint")
    await fleet.hub.apply(config_map("settings", namespace, colour="unpainted"))
    await caught_up(fleet, namespace)

    moved = [{"name": "paris"}, {"name": "ohio"}]
    await fleet.hub.patch("rb", "settings-configmap", namespace, {"spec": {"clusters": moved}})
    await binding_condition(fleet, "settings-configmap", namespace, "FullyApplied", "False")
    entries = await field(fleet.hub, "rb", "settings-configmap", namespace, "status", "aggregatedStatus")
    assert "let the template's edits through" in entries[0]["appliedMessage"]
    assert await colours() == {"paris": "red", "tokyo": "red"}

    paint = {"plaintext": [{"operator": "replace", "path": "/data/colour", "value": "blue"}]}
    await fleet.hub.apply(override("paint", namespace, settings, overriders=paint))
    await eventually(colours, equals={"paris": "blue", "tokyo": "blue"})


async def test_another_scheduler_chooses_the_clusters(fleet, namespace):
    web = deployment("web", namespace, replicas=3)
    await fleet.hub.apply(web, policy("web", namespace, web, schedulerName="mine", placement=weighted(paris=1)))
    await binding_condition(fleet, "web-deployment", namespace, "FullyApplied", "False")
    assert await field(fleet.hub, "rb", "web-deployment", namespace, "spec", "clusters") is None

    await fleet.hub.patch("rb", "web-deployment", namespace, {"spec": {"clusters": [{"name": "ohio", "replicas": 3}]}})
    await eventually(lambda: fleet.replicas_of("web", namespace), equals={"ohio": 3})


async def test_suspended_scheduling_keeps_what_runs_until_it_is_lifted(fleet, namespace):
    settings = config_map("settings", namespace)
    await fleet.hub.apply(settings, policy("all", namespace, settings, placement=on("paris")))
    await fully_applied(fleet, "settings-configmap", namespace)

    await fleet.hub.patch("rb", "settings-configmap", namespace, {"spec": {"suspension": {"scheduling": True}}})
    await fleet.hub.apply(policy("all", namespace, settings, placement=on("tokyo")))
    await caught_up(fleet, namespace)
    assert await holders(fleet, namespace)() == {"paris"}

    await fleet.hub.patch("rb", "settings-configmap", namespace, {"spec": {"suspension": {"scheduling": False}}})
    await eventually(holders(fleet, namespace), equals={"tokyo"})


async def test_a_priority_class_must_exist_and_lends_its_value(fleet, namespace):
    settings = config_map("settings", namespace)
    priority = {"priorityClassSource": "KubePriorityClass", "priorityClassName": namespace}
    await fleet.hub.apply(settings, policy("all", namespace, settings, schedulePriority=priority))
    await event(fleet, namespace, "ApplyPolicyFailed", f"PriorityClass {namespace}")

    await fleet.hub.apply(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": namespace}, "value": 7}
    )
    await fully_applied(fleet, "settings-configmap", namespace)
    assert await field(fleet.hub, "rb", "settings-configmap", namespace, "spec", "schedulePriority") == {"priority": 7}
    await fleet.hub.delete("PriorityClass", namespace)


async def test_suspension_holds_back_some_clusters_or_all_but_never_a_deletion(fleet, namespace):
    def colour(cluster):
        return lambda: field(fleet.members[cluster], "ConfigMap", "settings", namespace, "data", "colour")

    async def switches():
        found = await works(fleet, "settings-configmap", namespace)
        assert not any("propagation.karmada.io/instruction" in work["metadata"]["labels"] for work in found.values())
        return {
            name: (work["spec"].get("suspendDispatching"), each["status"])
            for name, work in found.items()
            for each in work["status"]["conditions"]
            if each["type"] == "Dispatching"
        }

    settings, pair = config_map("settings", namespace, colour="red"), on("paris", "ohio")
    await fleet.hub.apply(settings, policy("all", namespace, settings, placement=pair))
    await fully_applied(fleet, "settings-configmap", namespace)

    some = {"dispatchingOnClusters": {"clusterNames": ["ohio"]}}
    await fleet.hub.apply(policy("all", namespace, settings, placement=pair, suspension=some))
    await eventually(switches, equals={"paris": (False, "True"), "ohio": (True, "False")})
    await fleet.hub.apply(config_map("settings", namespace, colour="blue"))
    await eventually(colour("paris"), equals="blue")
    assert (
        "ohio" in (await binding_condition(fleet, "settings-configmap", namespace, "FullyApplied", "False"))["message"]
    )
    assert await colour("ohio")() == "red"

    await fleet.hub.apply(policy("all", namespace, settings, placement=pair))
    await eventually(colour("ohio"), equals="blue")

    await fleet.hub.apply(policy("all", namespace, settings, placement=pair, suspension={"dispatching": True}))
    await eventually(switches, equals={"paris": (True, "False"), "ohio": (True, "False")})
    await fleet.hub.delete("ConfigMap", "settings", namespace)
    await eventually(holders(fleet, namespace), equals=set())


async def test_preserving_counts_even_when_the_delete_follows_at_once(fleet, namespace):
    settings = config_map("settings", namespace)
    await fleet.hub.apply(settings, policy("all", namespace, settings))
    await fully_applied(fleet, "settings-configmap", namespace)
    before = await uids(fleet, "ConfigMap", "settings", namespace)

    await fleet.control_plane.stop()
    await fleet.hub.apply(policy("all", namespace, settings, preserveResourcesOnDeletion=True))
    await fleet.hub.delete("ConfigMap", "settings", namespace)
    await fleet.control_plane.start()

    for member in fleet.members.values():
        await eventually(
            lambda m=member: field(m, "ConfigMap", "settings", namespace, "metadata", "labels"), equals=None
        )
    assert await uids(fleet, "ConfigMap", "settings", namespace) == before
