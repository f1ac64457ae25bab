"""Applying, reporting and deleting."""

import base64
import hashlib
import json
from pathlib import Path

import pytest
import yaml

from escadre.kube.errors import ApiError
from harness import manifestworks
from harness.definitions import definition, instance
from harness.manifests import config_map, deployment, named
from harness.manifestworks import both_modes, cel, option, paths, states, strategy
from harness.observing import condition
from harness.waiting import eventually

site = manifestworks.site

EXAMPLES = Path(__file__).parents[2] / "examples/manifestwork"
WELL_KNOWN = {"feedbackRules": [{"type": "WellKnownStatus"}]}
UNTIL_COMPLETE = {"conditionRules": [{"condition": "Complete", "type": "WellKnownConditions"}]}


def job(name, namespace, **spec):
    """No controller runs it: `finish` does."""
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "task"}]}}
    return named("batch/v1", "Job", name, namespace, spec={"managedBy": "example.com/test", "template": pod, **spec})


async def finish(site, name):
    time = "2020-01-01T00:00:00Z"
    conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
    status = {"startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions}
    await site.edit("Job", name, {"status": status}, "status")


@both_modes
async def test_a_work_is_applied_reported_repaired_pruned_and_deleted(site):
    web, settings = deployment("web", site.namespace), config_map("settings", site.namespace, a="1")
    options = [option("deployments.apps", **WELL_KNOWN)]
    work = await site.deliver(web, settings, options=options)

    assert work["metadata"]["finalizers"] == ["cluster.open-cluster-management.io/manifest-work-cleanup"]
    assert condition(work, "Available")["reason"] == "ResourcesAvailable"
    assert work["status"]["resourceStatus"]["manifests"][0]["resourceMeta"] == {
        "ordinal": 0,
        "group": "apps",
        "version": "v1",
        "kind": "Deployment",
        "resource": "deployments",
        **web["metadata"],
    }
    assert states(work)["settings"]["StatusFeedbackSynced"]["reason"] == "NoStatusFeedbackSynced"
    assert "observedGeneration" not in states(work)["settings"]["Available"]
    ready = {"ReadyReplicas": 2, "Replicas": 2, "AvailableReplicas": 2}
    await eventually(lambda: site.state("web", "values"), equals=ready, timeout=10)

    record, live = await site.record(), await site.get("Deployment", "web")
    assert record["metadata"]["name"] == f"{hashlib.sha256(site.fleet.hub.server.encode()).hexdigest()}-{site.name()}"
    assert [each["name"] for each in record["status"]["appliedResources"]] == ["settings", "web"]
    assert record["status"]["appliedResources"][1]["uid"] == live["metadata"]["uid"]
    assert live["metadata"]["ownerReferences"] == [
        {key: record[key] for key in ("apiVersion", "kind")} | {key: record["metadata"][key] for key in ("name", "uid")}
    ]

    await site.edit("ConfigMap", "settings", {"data": {"a": "2", "b": "3"}})
    await eventually(lambda: site.get("ConfigMap", "settings", "data"), equals={"a": "1"}, timeout=10)
    await site.member.delete("ConfigMap", "settings", site.namespace)
    await eventually(lambda: site.get("ConfigMap", "settings"), timeout=10)

    await site.deliver(deployment("web", site.namespace, replicas=1), options=options)
    assert await site.get("Deployment", "web", "spec", "replicas") == 1
    assert await site.names("ConfigMap") == set()
    await site.withdraw()
    assert (await site.names("Deployment"), await site.record()) == (set(), None)


async def test_what_an_object_needs_comes_first_and_a_bad_manifest_stops_only_itself(site):
    own, crd = f"{site.namespace}-own", definition(f"{site.namespace}.example.com")
    widget, inside = instance(crd, "widget", own, size=1), config_map("inside", own)
    good = widget, inside, crd, named("v1", "Namespace", own, "ignored")
    unknown, homeless = named("nowhere.example.com/v1", "Ghost", "ghost", own), config_map("homeless", "")
    mistyped = config_map("mistyped", own)
    mistyped["metadata"]["labels"] = {"a": 1}
    await site.deliver(*good, unknown, homeless, mistyped, config_map("dropped", own), applied="False")
    await eventually(lambda: site.state("widget", "Applied", "status"), equals="True")

    work = await site.deliver(*good, unknown, homeless, mistyped, applied="False")
    assert list(states(work))[:2] == ["widget", "inside"]
    assert "does not serve Ghost" in states(work)["ghost"]["Applied"]["message"]
    assert states(work)["ghost"]["Available"]["reason"] == "IncompleteResourceMeta"
    assert "needs metadata.namespace" in states(work)["homeless"]["Applied"]["message"]
    assert "labels" in states(work)["mistyped"]["Applied"]["message"]
    assert await site.member.get("ConfigMap", "dropped", own) is None

    await site.deliver(widget, inside | {"apiVersion": "slip/v1"}, *good[2:], applied="False")
    assert await site.member.get("ConfigMap", "inside", own)


async def test_update_merges_metadata_replaces_the_rest_and_keeps_what_the_member_allocated(site):
    here = site.namespace
    stranger = config_map("settings", here, old="1")
    stranger["metadata"] |= {"labels": {"theirs": "1", "unwanted": "1"}}
    await site.member.create(stranger)

    def manifests(version, **secret):
        settings = config_map("settings", here, version=str(version))
        settings["metadata"] |= {"uid": "ignored", "labels": {f"v{version}": "1", "unwanted-": ""}}
        ports = [{"name": "http", "port": 80, "targetPort": 8000 + version}]
        pod = {"containers": [{"name": "main", "image": f"task:{version}"}], "serviceAccountName": "robot"}
        return (
            settings,
            named("v1", "Service", "web", here, spec={"type": "NodePort", "ports": ports}),
            named("v1", "Secret", "key", here, stringData={"key": str(version)}, **secret),
            named("v1", "ServiceAccount", "robot", here, imagePullSecrets=[{"name": f"pull{version}"}]),
            named("v1", "Pod", "pod", here, spec=pod),
            job("task", here, activeDeadlineSeconds=1000 * version),
        )

    await site.deliver(*manifests(1, immutable=True))
    before = await site.get("Service", "web", "spec")
    await site.deliver(*manifests(2, type="example.com/key"))

    assert await site.get("ConfigMap", "settings", "data") == {"version": "2"}
    assert await site.get("ConfigMap", "settings", "metadata", "labels") == {"theirs": "1", "v1": "1", "v2": "1"}
    assert await site.get("Service", "web", "spec") == before | {"ports": [before["ports"][0] | {"targetPort": 8002}]}
    assert await site.get("Secret", "key", "data") == {"key": base64.b64encode(b"2").decode()}
    assert await site.get("ServiceAccount", "robot", "imagePullSecrets") == [{"name": "pull2"}]
    assert (await site.get("Pod", "pod", "spec", "containers"))[0]["image"] == "task:1"
    assert await site.get("Job", "task", "spec", "activeDeadlineSeconds") == 2000

    uid = await site.get("Secret", "key", "metadata", "uid")
    await site.deliver(*manifests(2, type="kubernetes.io/tls"), applied="False")
    assert await site.get("Secret", "key", "metadata", "uid") == uid
    await site.withdraw()
    assert await site.names("ConfigMap") | await site.names("Secret") == set()


@both_modes
async def test_create_only_and_read_only_leave_content_to_the_member(site):
    await site.member.apply(*(config_map(name, site.namespace, by="member") for name in ("seed-old", "read-old")))
    manifests = [
        config_map(name, site.namespace, by="hub") for name in ("seed-old", "seed-new", "read-old", "read-new")
    ]
    options = [
        option("configmaps", "seed-*", **strategy("CreateOnly")),
        option("configmaps", **strategy("ReadOnly"), **paths(by=".data.by")),
    ]
    work = await site.deliver(*manifests, options=options)
    authors = {name: state["values"].get("by") for name, state in states(work).items()}
    assert authors == {"seed-old": "member", "seed-new": "hub", "read-old": "member", "read-new": None}
    assert condition(work, "Available")["reason"] == "ResourcesNotAvailable"

    await site.member.create(config_map("read-new", site.namespace, by="late"))
    await eventually(lambda: site.state("read-new", "values"), equals={"by": "late"}, timeout=5)
    await site.member.delete("ConfigMap", "read-new", site.namespace)
    assert states(await site.reaches("Available", "False"))["read-new"]["values"] == {"by": "late"}
    await site.withdraw()
    assert await site.names("ConfigMap") == {"read-old"}


async def test_server_side_apply_shares_an_object_and_takes_a_field_only_by_force(site):
    def applying(**settings):
        return [option("configmaps", **strategy("ServerSideApply", **settings))]

    await site.member.apply(config_map("shared", site.namespace, theirs="1", contested="member"))
    ours = config_map("shared", site.namespace, ours="1", contested="hub")
    work = await site.deliver(ours, options=applying(), applied="False")
    assert "conflict" in states(work)["shared"]["Applied"]["message"]
    assert await site.get("ConfigMap", "shared", "metadata", "ownerReferences") is None

    forced = applying(force=True, fieldManager="work-agent-a")
    await site.deliver(ours, config_map("new", site.namespace, a="1"), options=forced)
    assert await site.get("ConfigMap", "shared", "data") == {"theirs": "1", "ours": "1", "contested": "hub"}
    await site.edit("ConfigMap", "new", {"data": {"a": "2", "b": "2"}})
    await eventually(lambda: site.get("ConfigMap", "new", "data"), equals={"a": "1", "b": "2"})

    await site.deliver(config_map("shared", site.namespace, ours="2"), options=forced)
    assert await site.get("ConfigMap", "shared", "data") == {"theirs": "1", "ours": "2"}
    await site.withdraw()
    assert await site.names("ConfigMap") == set()


async def test_ignored_fields_are_sent_once_and_a_members_edit_lasts_until_the_manifest_changes(site):
    present = {"condition": "OnSpokePresent", "jsonPaths": [".data.a"], "jsonPointers": ["/data/b"]}
    present["jqPathExpressions"] = [".data.c"]
    options = [
        option(
            "configmaps", name, **strategy("ServerSideApply", force=True, ignoreFields=[entry]), **paths(d=".data.d")
        )
        for name, entry in (("present", present), ("change", {"condition": "OnSpokeChange", "jsonPaths": [".data.a"]}))
    ]
    names, theirs = ("present", "change"), dict.fromkeys("abcd", "member")
    await site.deliver(
        *(config_map(name, site.namespace, **dict.fromkeys("abcd", "1")) for name in names), options=options
    )
    assert await site.get("ConfigMap", "present", "data") == dict.fromkeys("abcd", "1")
    for name in names:
        await site.edit("ConfigMap", name, {"data": theirs})
        await eventually(lambda name=name: site.state(name, "values"), equals={"d": "member"})

    await site.deliver(
        *(config_map(name, site.namespace, **dict.fromkeys("abcd", "2")) for name in names), options=options
    )
    assert await site.get("ConfigMap", "present", "data") == theirs | {"d": "2"}
    assert await site.get("ConfigMap", "change", "data") == dict.fromkeys("abcd", "2")


async def test_a_runaway_expression_fails_only_its_own_manifest(site):
    endless = {"condition": "OnSpokePresent", "jqPathExpressions": ["until(false; .)"]}
    doubling = "['aaaaaaaaaa']" + ".map(s, s.replace('a', 'aaaaaaaaaa'))" * 12 + ".size() == 1"
    options = [
        option("configmaps", "jq", **strategy("ServerSideApply", ignoreFields=[endless])),
        option("configmaps", "cel", **cel(Fine=doubling)),
        option("configmaps", **cel(Fine="object.data.a == '1'")),
    ]
    manifests = (config_map(name, site.namespace, a="1") for name in ("jq", "cel", "good"))
    found = states(await site.deliver(*manifests, options=options, applied="False"))
    assert found["jq"]["Applied"]["reason"] == "AppliedManifestSSAIgnoreFieldError"
    assert "time limit" in found["jq"]["Applied"]["message"]
    assert (found["cel"]["Fine"]["status"], found["cel"]["Fine"]["reason"]) == ("False", "ConditionRuleExpressionError")
    assert found["good"]["Applied"]["status"] == found["good"]["Fine"]["status"] == "True"


@both_modes
async def test_rule_conditions_follow_the_member_and_go_with_their_rule(site):
    manifests = [config_map(name, site.namespace, phase="new") for name in "ab"]
    seeding = option("configmaps", **strategy("CreateOnly"))
    rules = option("configmaps", **cel(Ready="object.data.phase == 'up'", Progressing="object.data.phase == 'new'"))
    await site.deliver(*manifests, options=[seeding, rules])
    await site.edit("ConfigMap", "a", {"data": {"phase": "up"}})
    await eventually(lambda: site.state("a", "Ready", "status"), equals="True")
    work = await site.work()
    assert [condition(work, kind)["status"] for kind in ("Ready", "Progressing")] == ["False", "True"]
    await site.edit("ConfigMap", "b", {"data": {"phase": "up"}})
    assert condition(await site.reaches("Ready"), "Progressing")["status"] == "False"

    work = await site.deliver(*manifests, options=[seeding])
    assert {each["type"] for each in work["status"]["conditions"]} == {"Applied", "Available"}
    assert "Ready" not in states(work)["a"]


@both_modes
async def test_a_finished_job_never_runs_again_and_its_work_expires(site):
    manifests, options = [job(name, site.namespace) for name in "ab"], [option("jobs.batch", **UNTIL_COMPLETE)]
    await site.deliver(*manifests, options=options)
    async with site.member.recording("Job", site.namespace) as seen:
        await finish(site, "a")
        await site.member.delete("Job", "a", site.namespace)
        work = await site.reaches("Available", "False")
        assert (states(work)["a"]["Complete"]["status"], condition(work, "Complete")["status"]) == ("True", "False")
        await finish(site, "b")
        await site.reaches("Complete")

        await site.send(job("c", site.namespace), options=options)
        assert condition(await site.reaches("Complete"), "Applied") is None
        assert await site.names("Job") == {"b"}
        await site.send(job("c", site.namespace), options=options, deleteOption={"ttlSecondsAfterFinished": 1})
        await eventually(site.work, equals=None)
    assert "ADDED" not in {change for change, _ in seen}
    assert await site.names("Job") == set()


async def test_a_work_that_is_too_large_or_reports_too_much_says_so(site):
    large = config_map("large", site.namespace, text="x" * 300_000)
    work = await site.deliver(large, config_map("more", site.namespace, text="x" * 300_000), applied="False")
    assert "the limit is 512,000" in condition(work, "Applied")["message"]
    assert await site.names("ConfigMap") == set()

    work = await site.deliver(large, options=[option("configmaps", **paths(**dict.fromkeys("abcdefgh", ".data.text")))])
    assert "more than the hub can store" in states(work)["large"]["StatusFeedbackSynced"]["message"]


async def test_the_hub_refuses_a_malformed_work(site):
    one = config_map("one", site.namespace)
    cases = {
        "at least one manifest": site.manifest_work(),
        "needs a metadata.name": site.manifest_work(one | {"metadata": {}}),
        "generateName": site.manifest_work(one | {"metadata": {"name": "a", "generateName": "a"}}),
        "keep one": site.manifest_work(one, one | {"apiVersion": "v2"}),
        "kind": site.manifest_work({"metadata": {"name": "a"}}),
        "work-agent": site.manifest_work(one, options=[option("a", **strategy("ServerSideApply", fieldManager="me"))]),
        "name its condition": site.manifest_work(one, options=[option("a", **cel(**{"": "true"}))]),
    }
    for message, work in cases.items():
        with pytest.raises(ApiError, match=message):
            await site.fleet.hub.create(work)


async def test_the_example_runs(site):
    text = (EXAMPLES / "shop.yaml").read_text().replace("namespace: market", f"namespace: {site.namespace}")
    spec = yaml.safe_load(text.replace("name: market", f"name: {site.namespace}"))["spec"]
    await site.deliver(*spec["workload"]["manifests"], options=spec["manifestConfigs"])
    found = states(await site.reaches("Ready"))
    assert [found[name]["values"]["ReadyReplicas"] for name in ("web-front", "web-admin")] == [2, 1], json.dumps(found)
