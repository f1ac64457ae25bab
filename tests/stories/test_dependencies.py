import json

import pytest

from harness.definitions import define, definition, instance
from harness.manifests import config_map, deployment, on, policy, weighted
from harness.observing import caught_up, event, field, fully_applied, uids
from harness.waiting import eventually

LIST = "resourcebinding.karmada.io/dependencies"


def using(name, namespace, *config_maps, **settings):
    workload = deployment(name, namespace, **{"replicas": 1, **settings})
    sources = [{"configMapRef": {"name": each}} for each in config_maps]
    workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] = sources
    return workload


def carried(workload, placement, **spec):
    metadata = workload["metadata"]
    return workload, policy(
        metadata["name"], metadata["namespace"], workload, propagateDeps=True, placement=placement, **spec
    )


def holders(fleet, name, namespace):
    return lambda: fleet.holders("ConfigMap", name, namespace)


def labelled(name, namespace, **labels):
    obj = config_map(name, namespace)
    obj["metadata"]["labels"] = labels
    return obj


@pytest.fixture(scope="module")
async def declaring(servers):
    """A kind whose objects list their own dependencies."""
    crd = definition("declaring.example.com", "Declarer")
    script = "function GetDependencies(obj) return obj.spec.needs end"
    customization = {
        "apiVersion": "config.karmada.io/v1alpha1",
        "kind": "ResourceInterpreterCustomization",
        "metadata": {"name": "declaring"},
        "spec": {
            "target": {"apiVersion": "declaring.example.com/v1", "kind": "Declarer"},
            "customizations": {"dependencyInterpretation": {"luaScript": script}},
        },
    }
    for cluster in (servers.hub, servers.members["paris"]):
        await define(cluster, crd)
    await servers.hub.apply(customization)
    yield lambda namespace, *needs: instance(crd, "app", namespace, needs=list(needs))
    await servers.hub.delete("ric", "declaring")
    for cluster in (servers.hub, servers.members["paris"]):
        await cluster.delete("crd", crd["metadata"]["name"])


def named(name, **more):
    return {"apiVersion": "v1", "kind": "ConfigMap", "name": name, **more}


def selected(**selector):
    return {"apiVersion": "v1", "kind": "ConfigMap", "labelSelector": selector}


async def test_dependencies_arrive_first_follow_their_workload_and_leave_with_it(fleet, namespace):
    web = using("web", namespace, "a", "b")
    await fleet.hub.apply(config_map("a", namespace), config_map("b", namespace), *carried(web, on("ohio")))
    await fully_applied(fleet, "web-deployment", namespace)
    ohio = fleet.members["ohio"]
    arrivals = [
        int(await field(ohio, kind, name, namespace, "metadata", "resourceVersion"))
        for kind, name in (("ConfigMap", "a"), ("ConfigMap", "b"))
    ]
    assert max(arrivals) < min(int(each["metadata"]["resourceVersion"]) for each in await ohio.list("rs", namespace))
    assert await field(fleet.hub, "ConfigMap", "a", namespace, "metadata", "labels") is None

    await fleet.hub.apply(*carried(using("web", namespace, "b"), on("tokyo")))
    await eventually(holders(fleet, "a", namespace), equals=set())
    await eventually(holders(fleet, "b", namespace), equals={"tokyo"})

    await fleet.hub.delete("Deployment", "web", namespace)
    await eventually(holders(fleet, "b", namespace), equals=set())
    await eventually(lambda: fleet.hub.get("rb", "web-deployment", namespace), equals=None)


async def test_a_workload_is_held_while_its_dependency_is_on_the_way(fleet, namespace):
    async with fleet.hub.recording("works.work.karmada.io", "karmada-es-ohio") as seen:
        await fleet.hub.apply(config_map("a", namespace), *carried(using("web", namespace, "a"), on("ohio")))
        await fully_applied(fleet, "web-deployment", namespace)
    steps = [
        (manifest["kind"], "status" in work)
        for _, work in seen
        for manifest in work["spec"]["workload"]["manifests"]
        if manifest["metadata"].get("namespace") == namespace
    ]
    assert steps.index(("ConfigMap", True)) < steps.index(("Deployment", False))


async def test_every_entry_of_the_list_counts(fleet, namespace, declaring):
    app = declaring(namespace, named("a"), named("b"), selected(matchLabels={"app": "x"}))
    await fleet.hub.apply(config_map("a", namespace), config_map("b", namespace, v="1"), *carried(app, on("paris")))
    await fully_applied(fleet, "app-declarer", namespace)

    await fleet.hub.apply(config_map("b", namespace, v="2"), labelled("c", namespace, app="x"))
    await eventually(lambda: field(fleet.members["paris"], "ConfigMap", "b", namespace, "data", "v"), equals="2")
    await eventually(holders(fleet, "c", namespace), equals={"paris"})

    await fleet.hub.apply(labelled("c", namespace, app="y"))
    await eventually(holders(fleet, "c", namespace), equals=set())
    await fleet.hub.apply(labelled("c", namespace, app="x"))
    await eventually(holders(fleet, "c", namespace), equals={"paris"})


async def test_an_invalid_answer_is_rejected_whole_and_detaches_nothing(fleet, namespace, declaring):
    await fleet.hub.apply(config_map("a", namespace), config_map("b", namespace))
    await fleet.hub.apply(*carried(declaring(namespace, named("a")), on("paris")))
    await eventually(holders(fleet, "a", namespace), equals={"paris"})

    await fleet.hub.apply(declaring(namespace, named("b"), selected(matchLabels={"bad key!": "x"})))
    assert "labelSelector" in await event(fleet, namespace, "GetDependenciesFailed")
    await fully_applied(fleet, "app-declarer", namespace)
    await caught_up(fleet, namespace)
    assert await holders(fleet, "a", namespace)() == {"paris"}
    assert await holders(fleet, "b", namespace)() == set()


async def test_a_stored_selector_that_cannot_be_parsed_is_shown_and_hides_no_later_entry(fleet, namespace, declaring):
    # The interpreter's answer is invalid too, so nothing rewrites the stored list.
    await fleet.hub.apply(*carried(declaring(namespace, named("")), on("paris")))
    await fully_applied(fleet, "app-declarer", namespace)
    stored = [selected(matchExpressions=[{"key": "app", "operator": "Near"}]), named("later")]
    await fleet.hub.patch("rb", "app-declarer", namespace, {"metadata": {"annotations": {LIST: json.dumps(stored)}}})

    await fleet.hub.apply(config_map("later", namespace), config_map("other", namespace))
    await eventually(holders(fleet, "later", namespace), equals={"paris"})
    assert "Near" in await event(fleet, namespace, "SyncScheduleResultToDependenciesFailed", "other")


async def test_a_namespaced_policy_carries_nothing_from_outside_its_namespace(fleet, namespace, declaring):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": namespace}}
    needs_role = {"apiVersion": role["apiVersion"], "kind": "ClusterRole", "name": namespace}
    app = declaring(namespace, named(namespace, namespace="default"), needs_role, named("own"))
    await fleet.hub.apply(
        role, config_map(namespace, "default"), config_map("own", namespace), *carried(app, on("paris"))
    )
    await event(fleet, namespace, "SyncScheduleResultToDependenciesFailed", "namespace default")
    await event(fleet, namespace, "SyncScheduleResultToDependenciesFailed", "cluster-scoped")
    await eventually(holders(fleet, "own", namespace), equals={"paris"})
    assert await fleet.holders("ConfigMap", namespace, "default") == set()
    assert await fleet.holders("ClusterRole", namespace, "") == set()

    fleet_wide = policy(namespace, "", app, propagateDeps=True, placement=on("paris"))
    fleet_wide["spec"]["resourceSelectors"][0]["namespace"] = namespace
    await fleet.hub.apply(fleet_wide)
    await fleet.hub.delete("pp", "app", namespace)
    await eventually(lambda: fleet.holders("ClusterRole", namespace, ""), equals={"paris"})
    for kind, home in (("cpp", ""), ("ClusterRole", ""), ("ConfigMap", "default")):
        await fleet.hub.delete(kind, namespace, home)


async def test_a_shared_dependency_serves_every_parent_and_its_own_policy(fleet, namespace):
    shared = config_map("shared", namespace)
    await fleet.hub.apply(
        shared,
        *carried(using("one", namespace, "shared"), on("paris"), conflictResolution="Overwrite"),
        *carried(using("two", namespace, "shared"), on("tokyo")),
    )
    await eventually(holders(fleet, "shared", namespace), equals={"paris", "tokyo"})
    await event(fleet, namespace, "DependencyPolicyConflict", "ConflictResolution conflicted (Overwrite vs Abort)")

    await fleet.hub.apply(policy("own", namespace, shared, placement=on("ohio")))
    await eventually(holders(fleet, "shared", namespace), equals={"paris", "tokyo", "ohio"})

    await fleet.hub.apply(policy("one", namespace, using("one", namespace), placement=on("paris")))
    await eventually(holders(fleet, "shared", namespace), equals={"tokyo", "ohio"})
    await eventually(
        lambda: field(fleet.hub, "rb", "one-deployment", namespace, "metadata", "finalizers"),
        equals=["karmada.io/binding-controller"],
    )
    assert await field(fleet.hub, "rb", "one-deployment", namespace, "metadata", "annotations", LIST) is None


async def test_a_missing_or_failing_dependency_is_reported_and_does_not_block(fleet, namespace):
    await eventually(lambda: fleet.members["ohio"].get("Namespace", namespace))
    await fleet.members["ohio"].apply(config_map("taken", namespace))
    await fleet.hub.apply(
        config_map("taken", namespace), *carried(using("web", namespace, "late", "taken"), on("ohio"))
    )
    await fully_applied(fleet, "web-deployment", namespace)
    await event(fleet, namespace, "DependencyMissing", "late")
    await event(fleet, namespace, "DependencyNotApplied", "taken")

    await fleet.hub.apply(config_map("late", namespace))
    await eventually(holders(fleet, "late", namespace), equals={"ohio"})


async def test_scaling_to_zero_keeps_the_dependencies(fleet, namespace):
    def web(replicas):
        return using("web", namespace, "state", replicas=replicas, requests={"cpu": "10m"})

    await fleet.hub.apply(config_map("state", namespace), *carried(web(2), weighted(paris=1, ohio=1)))
    await fully_applied(fleet, "web-deployment", namespace)
    before = await uids(fleet, "ConfigMap", "state", namespace)

    await fleet.hub.apply(web(0))
    await eventually(lambda: fleet.replicas_of("web", namespace), equals={})
    await caught_up(fleet, namespace)
    assert await uids(fleet, "ConfigMap", "state", namespace) == before
    assert before.keys() == {"paris", "ohio"}
