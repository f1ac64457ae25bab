"""What becomes of objects on a member. Most stories run for a push and for a pull member."""

import base64
import json

import pytest

from harness.definitions import define, definition, instance
from harness.manifests import config_map, deployment, named, on, policy
from harness.observing import binding_condition, caught_up, condition, event, field, fully_applied, works
from harness.slow import slow_by_pull
from harness.waiting import eventually


def hand_written(member, name, *manifests, **spec):
    spec = {"workload": {"manifests": list(manifests)}, **spec}
    return named("work.karmada.io/v1alpha1", "Work", name, f"karmada-es-{member.name}", spec=spec)


async def test_an_object_is_created_edited_repaired_put_back_and_deleted(fleet, namespace, member):
    def data():
        return field(member, "ConfigMap", "settings", namespace, "data")

    settings = config_map("settings", namespace, colour="red", size="big")
    await fleet.hub.apply(settings, policy("all", namespace, settings, placement=on(member.name)))
    await eventually(data, equals={"colour": "red", "size": "big"})

    await member.patch("ConfigMap", "settings", namespace, {"data": {"colour": "green", "theirs": "stays"}})
    await eventually(data, equals={"colour": "red", "size": "big", "theirs": "stays"})
    await fleet.hub.apply(config_map("settings", namespace, colour="blue"))
    await eventually(data, equals={"colour": "blue", "theirs": "stays"})
    await member.delete("ConfigMap", "settings", namespace)
    await eventually(data, equals={"colour": "blue"})
    await fleet.hub.delete("ConfigMap", "settings", namespace)
    await eventually(data, equals=None)


async def test_a_strangers_object_is_neither_overwritten_nor_deleted_until_the_policy_says_so(fleet, namespace, member):
    await eventually(lambda: member.get("Namespace", namespace))
    theirs = await member.apply(config_map("settings", namespace, owner="them"))
    ours = config_map("settings", namespace, owner="us")
    await fleet.hub.apply(ours, policy("all", namespace, ours, placement=on(member.name)))
    await event(fleet, f"karmada-es-{member.name}", "SyncFailed", f"{namespace}/settings: it already exists")
    await binding_condition(fleet, "settings-configmap", namespace, "FullyApplied", "False")
    (work,) = (await works(fleet, "settings-configmap", namespace)).values()
    await fleet.hub.delete("ConfigMap", "settings", namespace)
    await eventually(lambda: fleet.hub.get("wk", work["metadata"]["name"], work["metadata"]["namespace"]), equals=None)
    assert await member.get("ConfigMap", "settings", namespace) == theirs

    await fleet.hub.apply(
        policy("all", namespace, ours, placement=on(member.name), conflictResolution="Overwrite"), ours
    )
    await eventually(lambda: field(member, "ConfigMap", "settings", namespace, "data"), equals={"owner": "us"})
    assert await field(member, "ConfigMap", "settings", namespace, "metadata", "uid") == theirs["metadata"]["uid"]


async def test_a_bound_claim_keeps_its_volume_and_class_when_it_is_labelled_and_grown(fleet, namespace, member):
    def claim(size, **labels):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
        obj = named("v1", "PersistentVolumeClaim", "data", namespace, spec=spec)
        obj["metadata"]["labels"] = labels
        return obj

    await fleet.hub.apply(claim("1Gi"), policy("data", namespace, claim(""), placement=on(member.name)))
    await eventually(lambda: field(member, "pvc", "data", namespace, "status", "phase"), equals="Bound")
    before = await field(member, "pvc", "data", namespace, "spec")
    await eventually(lambda: field(fleet.hub, "pvc", "data", namespace, "status", "phase"), equals="Bound")

    await fleet.hub.apply(claim("2Gi", tier="gold"))
    await eventually(lambda: field(member, "pvc", "data", namespace, "metadata", "labels", "tier"), equals="gold")
    assert before["storageClassName"] == "standard"
    assert await field(member, "pvc", "data", namespace, "spec") == before | {
        "resources": {"requests": {"storage": "2Gi"}}
    }


async def test_a_member_fills_in_its_own_token_and_the_writes_stop(fleet, namespace, member):
    account = named("v1", "ServiceAccount", "robot", namespace)
    secret = named("v1", "Secret", "robot", namespace, type="kubernetes.io/service-account-token")
    secret["metadata"]["annotations"] = {"kubernetes.io/service-account.name": "robot"}
    await fleet.hub.apply(account, secret)
    ours = await eventually(lambda: field(fleet.hub, "Secret", "robot", namespace, "data", "token"))
    await fleet.hub.apply(policy("robot", namespace, account, secret, placement=on(member.name)))
    theirs = await eventually(lambda: field(member, "Secret", "robot", namespace, "data", "token"))
    assert theirs != ours
    assert ours not in json.dumps(await works(fleet, "robot-secret", namespace))

    await fleet.hub.patch("Secret", "robot", namespace, {"metadata": {"labels": {"edited": "yes"}}})
    await eventually(lambda: field(member, "Secret", "robot", namespace, "metadata", "labels", "edited"))
    async with member.recording("Secret", namespace) as seen:
        await caught_up(fleet, namespace)
    assert seen == []
    assert await field(member, "Secret", "robot", namespace, "data", "token") == theirs


@pytest.mark.slow
async def test_a_preserved_object_outlives_its_template_and_its_namespace(fleet, namespace):
    member = fleet.members["ohio"]
    settings = config_map("settings", namespace, colour="red")
    await fleet.hub.apply(
        settings, policy("all", namespace, settings, placement=on(member.name), preserveResourcesOnDeletion=True)
    )
    await fully_applied(fleet, "settings-configmap", namespace)
    await fleet.hub.delete("ConfigMap", "settings", namespace)
    await eventually(lambda: field(member, "ConfigMap", "settings", namespace, "metadata", "labels"), equals=None)

    await fleet.hub.delete("Namespace", namespace)
    await eventually(lambda: fleet.holders("Namespace", namespace, ""), equals={member.name}, timeout=60)
    assert await field(member, "ConfigMap", "settings", namespace, "data") == {"colour": "red"}
    await member.delete("Namespace", namespace)


async def test_a_hand_written_work_obeys_the_old_label_and_removes_what_it_drops(fleet, namespace, member):
    await eventually(lambda: member.get("Namespace", namespace))
    home, one, two = f"karmada-es-{member.name}", config_map("one", namespace), config_map("two", namespace)
    work = hand_written(member, namespace, one, two)
    work["metadata"]["labels"] = {"propagation.karmada.io/instruction": "suppressed"}
    await fleet.hub.apply(work)

    async def dispatching():
        return (condition(await fleet.hub.get("wk", namespace, home), "Dispatching") or {}).get("status")

    await eventually(dispatching, equals="False")
    assert await member.get("ConfigMap", "one", namespace) is None
    await fleet.hub.apply(hand_written(member, namespace, one, two))
    await eventually(lambda: member.get("ConfigMap", "two", namespace))
    await fleet.hub.apply(hand_written(member, namespace, one))
    await eventually(lambda: member.get("ConfigMap", "two", namespace), equals=None)
    await fleet.hub.delete("wk", namespace, home)
    await eventually(lambda: member.get("ConfigMap", "one", namespace), equals=None)


async def test_a_copy_stays_while_its_replacement_waits_for_an_earlier_work_to_go(fleet, namespace):
    async def place(cluster):
        await fleet.hub.apply(policy("all", namespace, settings, placement=on(cluster)))

    async def set_finalizers(*names):
        await fleet.hub.patch("wk", work["name"], work["namespace"], {"metadata": {"finalizers": names}})

    settings = await fleet.hub.apply(config_map("settings", namespace))
    await place("paris")
    await fully_applied(fleet, "settings-configmap", namespace)
    work = (await works(fleet, "settings-configmap", namespace))["paris"]["metadata"]
    await set_finalizers(*work["finalizers"], "example.com/slow")
    await place("tokyo")
    await eventually(lambda: fleet.holders("ConfigMap", "settings", namespace), equals={"tokyo"})

    await place("paris")
    await caught_up(fleet, namespace)
    assert await fleet.holders("ConfigMap", "settings", namespace) == {"tokyo"}
    await set_finalizers()
    await eventually(lambda: fleet.holders("ConfigMap", "settings", namespace), equals={"paris"})


async def test_an_object_whose_work_is_merely_missing_stays_and_is_reported(fleet, namespace, member):
    await caught_up(fleet, namespace)
    stray = config_map("stray", namespace)
    stray["metadata"]["labels"] = {"karmada.io/managed": "true"}
    stray["metadata"]["annotations"] = {
        "work.karmada.io/namespace": f"karmada-es-{member.name}",
        "work.karmada.io/name": "gone",
    }
    await member.apply(stray)
    await event(fleet, f"karmada-es-{member.name}", "OrphanedObject", f"{namespace}/stray")
    assert await member.get("ConfigMap", "stray", namespace)


async def test_a_refused_secret_shows_no_value(fleet, namespace, member):
    value = base64.b64encode(b"hunter2").decode()
    await eventually(lambda: member.get("Namespace", namespace))
    secret = named(
        "v1", "Secret", "pull", namespace, type="kubernetes.io/dockerconfigjson", data={".dockerconfigjson": value}
    )
    await fleet.hub.apply(hand_written(member, namespace, secret))
    message = await event(fleet, f"karmada-es-{member.name}", "SyncFailed", f"{namespace}/pull")
    assert "dockerconfigjson" in message
    assert "hunter2" not in message and value not in message
    await fleet.hub.delete("wk", namespace, f"karmada-es-{member.name}")


@slow_by_pull("member")
async def test_adopting_keeps_uids_and_pods_and_hands_control_to_the_hub(fleet, namespace, member):
    home = f"{namespace}-legacy"
    web = deployment("web", home)
    pod = web["spec"]["template"]["spec"]
    pod["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]
    pod["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    claim = named("v1", "PersistentVolumeClaim", "data", home)
    claim["spec"] = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    objects = named("v1", "Namespace", home), config_map("settings", home, colour="red"), claim, web
    await member.kubectl("apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    await member.kubectl("rollout", "status", "deploy/web", "-n", home)

    async def identities():
        kinds = ("Deployment", "Pod", "pvc", "ReplicaSet")
        return {obj["metadata"]["uid"] for kind in kinds for obj in await member.list(kind, home)}

    before = await identities()
    adopt = ["adopt", "deploy/web", "-n", home, "--cluster", member.name, "--with-dependencies"]
    if member.name in fleet.agents:
        assert "--cluster-kubeconfig" in (await fleet.escadre(*adopt, check=False)).err
        adopt += ["--cluster-kubeconfig", member.kubeconfig]
    assert f"ConfigMap {home}/settings would be created" in (await fleet.escadre(*adopt, "--dry-run")).out
    assert await fleet.hub.get("Namespace", home) is None

    await fleet.escadre(*adopt)
    for binding in ("web-deployment", "settings-configmap", "data-persistentvolumeclaim"):
        await fully_applied(fleet, binding, home)
    await fleet.hub.kubectl("rollout", "status", "deploy/web", "-n", home)
    assert await identities() == before
    assert await fleet.holders("Deployment", "web", home) == {member.name}
    assert "already has" in (await fleet.escadre(*adopt, check=False)).err

    await fleet.hub.patch("ConfigMap", "settings", home, {"data": {"colour": None, "size": "big"}})
    await eventually(lambda: field(member, "ConfigMap", "settings", home, "data"), equals={"size": "big"})
    for cluster in (fleet.hub, member):
        await cluster.delete("Namespace", home)


async def test_a_dependency_stays_while_a_held_back_copy_needs_it(fleet, namespace, member):
    def web(needs):
        obj = deployment("web", namespace)
        obj["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": needs}}]
        return obj

    def placing(**spec):
        return policy("web", namespace, web(""), placement=on(member.name), propagateDeps=True, **spec)

    await fleet.hub.apply(config_map("old", namespace), config_map("new", namespace), web("old"), placing())
    await fully_applied(fleet, "web-deployment", namespace)
    await fleet.hub.apply(placing(suspension={"dispatching": True}))
    await eventually(lambda: field(fleet.hub, "rb", "web-deployment", namespace, "spec", "suspension"))
    await fleet.hub.apply(web("new"))
    await eventually(lambda: member.get("ConfigMap", "new", namespace))
    await caught_up(fleet, namespace)
    assert await member.get("ConfigMap", "old", namespace)
    await fleet.hub.apply(placing())
    await eventually(lambda: member.get("ConfigMap", "old", namespace), equals=None)


async def test_a_definition_is_not_deleted_from_under_its_objects(fleet, namespace):
    paris, crd = fleet.members["paris"], definition(f"{namespace}.example.com")
    name, ours = crd["metadata"]["name"], instance(crd, "ours", namespace)
    await define(fleet.hub, crd)
    await fleet.hub.apply(
        policy(namespace, "", crd, placement=on("paris")), ours, policy("all", namespace, ours, placement=on("paris"))
    )
    await fully_applied(fleet, "ours-widget", namespace)
    await paris.apply(instance(crd, "theirs", namespace))

    await fleet.hub.apply(policy(namespace, "", crd, placement=on("tokyo")))
    await event(fleet, "karmada-es-paris", "SyncFailed", f"{name} could not be removed")
    await fleet.hub.delete("crd", name)
    await eventually(lambda: field(paris, "crd", name, "", "metadata", "labels"), equals=None)
    assert [obj["metadata"]["name"] for obj in await paris.list(name, namespace)] == ["theirs"]
    await paris.delete("crd", name)
    await fleet.hub.delete("cpp", namespace)
