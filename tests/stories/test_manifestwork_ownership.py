"""Who owns what: delete policies, shared objects, Works, and the executor."""

import pytest

from escadre.kube.errors import ApiError
from harness import manifestworks
from harness.manifests import config_map, named, on, policy
from harness.manifestworks import both_modes, option, paths, states, strategy
from harness.observing import binding_condition, condition, field, fully_applied, works
from harness.waiting import eventually

site = manifestworks.site

RBAC = "rbac.authorization.k8s.io/v1"
ORPHAN = {"propagationPolicy": "Orphan"}


@both_modes
async def test_orphans_survive_pruning_and_deletion_and_their_rules_have_no_wildcards(site):
    kept, pruned, other = (config_map(name, site.namespace) for name in ("kept", "pruned", "other"))
    rules = [{"resource": "configmaps", "namespace": site.namespace, "name": name} for name in ("kept", "pruned", "*")]
    selective = {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": rules}}
    await site.deliver(kept, pruned, other)
    await site.deliver(kept, other, deleteOption=selective)
    assert await site.get("ConfigMap", "kept", "metadata", "ownerReferences") is None
    await site.withdraw()
    assert await site.names("ConfigMap") == {"kept", "pruned"}
    for name in ("kept", "pruned"):
        assert not {"ownerReferences", "annotations"} & (await site.get("ConfigMap", name, "metadata")).keys()


async def test_a_work_waits_for_its_objects_and_heeds_the_latest_policy(site):
    slow = config_map("slow", site.namespace)
    slow["metadata"]["finalizers"] = ["example.com/hold"]
    await site.deliver(slow)
    await site.close()
    await eventually(
        lambda: deleting_message(site), equals=f"Waiting for the member to delete ConfigMap {site.namespace}/slow"
    )
    assert [each["name"] for each in (await site.record())["status"]["appliedResources"]] == ["slow"]
    await site.edit("ConfigMap", "slow", {"metadata": {"finalizers": None}})
    await eventually(site.work, equals=None, timeout=10)

    await site.deliver(config_map("kept", site.namespace))
    await site.send(config_map("kept", site.namespace), deleteOption=ORPHAN)
    await site.withdraw()
    assert "ownerReferences" not in await site.get("ConfigMap", "kept", "metadata")


async def deleting_message(site):
    return (condition(await site.work(), "Deleting") or {}).get("message")


@pytest.mark.parametrize("how", ["Update", "ServerSideApply"])
async def test_the_last_of_two_works_deletes_what_they_share_and_they_do_not_take_turns(site, how):
    options = [option("configmaps", **strategy(how), **paths(by=".data.by"))]
    async with site.member.recording("ConfigMap", site.namespace) as seen:
        for work in "ab":
            await site.deliver(config_map("shared", site.namespace, by=work), work=work, options=options)
        await eventually(lambda: site.state("shared", "values", work="a"), equals={"by": "b"})
    authors = [obj["data"]["by"] for _, obj in seen if obj["metadata"]["name"] == "shared"]
    assert authors == sorted(authors)
    assert len(await site.get("ConfigMap", "shared", "metadata", "ownerReferences")) == 2

    await site.withdraw("b")
    await eventually(lambda: site.get("ConfigMap", "shared", "data"), equals={"by": "a"})
    await site.withdraw("a")
    assert await site.names("ConfigMap") == set()


async def test_a_record_deleted_on_the_member_is_made_again_and_its_objects_stay(site):
    await site.deliver(config_map("settings", site.namespace))
    old, uid = await site.record(), await site.get("ConfigMap", "settings", "metadata", "uid")
    await site.member.delete("AppliedManifestWork", old["metadata"]["name"])

    async def owned_anew():
        owners = await site.get("ConfigMap", "settings", "metadata", "ownerReferences")
        return owners and owners[0]["uid"] != old["metadata"]["uid"]

    await eventually(owned_anew)
    assert await site.get("ConfigMap", "settings", "metadata", "uid") == uid


@both_modes
async def test_a_manifest_work_that_comes_second_yields_to_the_work(site):
    template = config_map("wanted", site.namespace, by="policy")
    await site.fleet.hub.apply(template, policy("wanted", site.namespace, template, placement=on(site.cluster)))
    await fully_applied(site.fleet, "wanted-configmap", site.namespace)
    before = await site.get("ConfigMap", "wanted")

    work = await site.deliver(config_map("wanted", site.namespace, by="manifest"), applied="False")
    assert "belongs to the Work" in states(work)["wanted"]["Applied"]["message"]
    await site.withdraw()
    assert await site.get("ConfigMap", "wanted") == before

    await site.deliver(config_map("wanted", site.namespace, by="manifest"), applied="False")
    await site.fleet.hub.delete("ConfigMap", "wanted", site.namespace)
    await site.reaches("Applied")
    assert await site.get("ConfigMap", "wanted", "data") == {"by": "manifest"}


@both_modes
@pytest.mark.parametrize("deleting", [{}, ORPHAN], ids=["owned", "orphaned"])
async def test_a_work_that_comes_second_yields_even_if_told_to_overwrite(site, deleting):
    await site.deliver(config_map("wanted", site.namespace, by="manifest"), deleteOption=deleting)
    before = await site.get("ConfigMap", "wanted")
    template = config_map("wanted", site.namespace, by="policy")
    forceful = policy("wanted", site.namespace, template, placement=on(site.cluster), conflictResolution="Overwrite")
    await site.fleet.hub.apply(template, forceful)
    await eventually(lambda: site.fleet.hub.get("rb", "wanted-configmap", site.namespace))
    await binding_condition(site.fleet, "wanted-configmap", site.namespace, "FullyApplied", "False")

    async def refusal():
        work = (await works(site.fleet, "wanted-configmap", site.namespace)).get(site.cluster)
        return work and condition(work, "Applied")

    assert f"belongs to the ManifestWork {site.name()}" in (await eventually(refusal))["message"]
    assert await site.get("ConfigMap", "wanted") == before
    await site.withdraw()
    await eventually(lambda: site.get("ConfigMap", "wanted", "data"), equals={"by": "policy"})


@both_modes
@pytest.mark.parametrize("first", ["sync", "manifest"])
async def test_a_synced_namespace_is_no_clash_and_outlives_the_manifest_work(site, first):
    name, hub = f"{site.namespace}-shared", site.fleet.hub

    def labelled(**labels):
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}

    async def labels():
        found = await field(site.member, "Namespace", name, "", "metadata", "labels") or {}
        return {key: found.get(key) for key in ("both", "extra")}

    manifests = labelled(both="manifest", extra="manifest"), config_map("ours", name)
    if first == "manifest":
        await site.deliver(*manifests)
    await hub.apply(labelled(both="hub"))
    await eventually(lambda: field(site.member, "Namespace", name, "", "metadata", "labels", "both"), equals="hub")
    await site.deliver(*manifests)
    await site.member.create(config_map("theirs", name))
    await eventually(labels, equals={"both": "hub", "extra": "manifest"})

    await site.withdraw()
    assert not {"deletionTimestamp", "ownerReferences"} & (await site.member.get("Namespace", name))["metadata"].keys()
    assert await site.member.get("ConfigMap", "theirs", name)
    assert await site.member.get("ConfigMap", "ours", name) is None
    await hub.delete("Namespace", name)


def grant(namespace, subject, *rules):
    role = named(RBAC, "Role", subject["name"], namespace, rules=list(rules))
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": subject["name"]}
    return role, named(RBAC, "RoleBinding", subject["name"], namespace, roleRef=reference, subjects=[subject])


def rule(resource, verbs, group="", **more):
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs.split(), **more}


def executor(namespace):
    return {"subject": {"type": "ServiceAccount", "serviceAccount": {"namespace": namespace, "name": "robot"}}}


@both_modes
async def test_an_executor_limits_what_is_written_granted_and_read(site):
    here, robot = site.namespace, {"kind": "ServiceAccount", "namespace": site.namespace, "name": "robot"}
    rights = rule("services", "get"), rule("roles", "get create update patch delete", "rbac.authorization.k8s.io")
    await site.member.apply(*grant(here, robot, *rights, rule("configmaps", "get create update patch")))
    await site.member.create(named("v1", "Secret", "private", here, stringData={"key": "value"}))
    manifests = (
        *(config_map(name, here) for name in ("orphan", "owned")),
        named(RBAC, "Role", "modest", here, rules=[rule("services", "get")]),
        named(RBAC, "Role", "greedy", here, rules=[rule("secrets", "get")]),
        named("v1", "Service", "watched", here),
        named("v1", "Secret", "private", here),
    )
    options = [option(kind, **strategy("ReadOnly"), **paths(key=".data.key")) for kind in ("services", "secrets")]
    orphans = {"orphaningRules": [{"resource": "configmaps", "namespace": here, "name": "orphan"}]}
    deleting = {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": orphans}
    await site.send(*manifests, options=options, deleteOption=deleting, executor=executor(here))

    async def applied():
        return {name for name, state in states(await site.work()).items() if state["Applied"]["status"] == "True"}

    await eventually(applied, equals={"orphan", "modest", "watched"})
    found = states(await site.work())
    assert "may not delete it" in found["owned"]["Applied"]["message"]
    assert "may not grant" in found["greedy"]["Applied"]["message"]
    assert (found["private"]["values"], found["private"]["StatusFeedbackSynced"]["status"]) == ({}, "False")
    assert await site.names("ConfigMap") | await site.names("Role") == {"orphan", "modest", "robot"}

    await site.member.apply(*grant(here, robot, *rights, rule("configmaps", "*"), rule("secrets", "get")))
    assert states(await site.reaches("Applied"))["private"]["values"] == {"key": "dmFsdWU="}


async def test_naming_an_executor_takes_the_right_to_execute_as_it(site):
    hub, user = site.fleet.hub, {"kind": "User", "name": site.namespace, "apiGroup": "rbac.authorization.k8s.io"}
    group, account = "work.open-cluster-management.io", f"system:serviceaccount:{site.namespace}:robot"
    rights = rule("manifestworks", "create", group), rule("manifestworks", "execute-as", group, resourceNames=[account])
    await hub.apply(*grant(site.cluster, user, *rights))

    async def answer(namespace):
        work = site.manifest_work(config_map("one", site.namespace), executor=executor(namespace))
        path, acting = f"/apis/{group}/v1/namespaces/{site.cluster}/manifestworks", {"Impersonate-User": user["name"]}
        try:
            await hub.client.request("POST", path, params={"dryRun": "All"}, body=work, headers=acting)
        except ApiError as error:
            return str(error)
        return "accepted"

    await eventually(lambda: answer(site.namespace), equals="accepted")
    assert "execute-as" in await answer("kube-system")
    for kind in ("Role", "RoleBinding"):
        await hub.delete(kind, user["name"], site.cluster)
