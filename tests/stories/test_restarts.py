import asyncio
import base64
import json
import re
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from aiohttp import web

from harness.manifests import config_map, deployment, on, policy, weighted
from harness.observing import EVERYWHERE, binding_condition, caught_up, event, field, fully_applied, uids, works
from harness.overrides import override
from harness.proxied import proxied_hub, proxied_members
from harness.proxy import LOOPBACK, WRITES, self_signed
from harness.slow import slow
from harness.waiting import eventually


async def test_deletions_while_the_control_plane_is_down_are_honoured_on_start(fleet, namespace):
    gone, kept = config_map("gone", namespace), config_map("kept", namespace)
    await fleet.hub.apply(gone, kept, policy("gone", namespace, gone), policy("kept", namespace, kept))
    await fully_applied(fleet, "gone-configmap", namespace)
    await fully_applied(fleet, "kept-configmap", namespace)
    before = await uids(fleet, "ConfigMap", "kept", namespace)

    await fleet.control_plane.kill()
    await fleet.hub.delete("ConfigMap", "gone", namespace)
    await fleet.hub.delete("pp", "kept", namespace)
    await fleet.control_plane.start()

    await eventually(lambda: fleet.holders("ConfigMap", "gone", namespace), equals=set())
    await eventually(lambda: fleet.hub.get("pp", "kept", namespace), equals=None)
    assert await uids(fleet, "ConfigMap", "kept", namespace) == before
    await fleet.hub.apply(policy("next", namespace, kept, placement=on("ohio")))
    await eventually(lambda: uids(fleet, "ConfigMap", "kept", namespace), equals={"ohio": before["ohio"]})


@pytest.mark.parametrize(
    "lists",
    [["resourcebindings", "deployments"], slow(["propagationpolicies", "clusters", "works", "configmaps"])],
    ids=["owners", "others"],
)
async def test_a_restart_with_a_slow_list_deletes_nothing_and_at_rest_writes_nothing(fleet, namespace, tmp_path, lists):
    app, settings = deployment("web", namespace, replicas=3), config_map("settings", namespace)
    app["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [
        {"configMapRef": {"name": name}} for name in ("settings", "missing")
    ]
    label = {"labelsOverrider": [{"operator": "add", "value": {"a": "b"}}]}
    unplaceable = config_map("unplaceable", namespace)
    await fleet.hub.apply(override("label", namespace, app, overriders=label), app, settings, unplaceable)
    await fleet.hub.apply(policy("web", namespace, app, propagateDeps=True, placement=weighted(paris=2, ohio=1)))
    await fleet.hub.apply(policy("nowhere", namespace, unplaceable, placement=on("nowhere")))
    await eventually(lambda: field(fleet.hub, "Deployment", "web", namespace, "status", "readyReplicas"), equals=3)
    await fleet.hub.kubectl("rollout", "status", "deployment/web", "-n", namespace)
    await event(fleet, namespace, "DependencyMissing")
    await event(fleet, namespace, "ScheduleBindingFailed")
    await caught_up(fleet, namespace)

    async with proxied_hub(fleet, tmp_path) as proxy, AsyncExitStack() as stack:
        recordings = [
            await stack.enter_async_context(member.recording(kind, namespace))
            for member in fleet.members.values()
            for kind in ("Deployment", "ConfigMap")
        ]
        for plural in lists:
            held = proxy.hold(method="GET", path=rf"/{plural}\?", watch=False)
            starting = asyncio.create_task(proxy.start())
            await held.reached()
            # Every other cache is complete once it is being watched.
            await eventually(lambda: len(proxy.seen(watch=True)) >= 10)
            held.release()
            await starting
            await caught_up(fleet, namespace)
            await fleet.control_plane.stop()
            ours = [each for each in proxy.seen(method=WRITES) if namespace.encode() in each.path.encode() + each.body]
            assert [each for each in ours if b"marker-" not in each.path.encode() + each.body] == [], plural
            # Earlier stories' pods and CRDs may still be going, which rightly shows in a Cluster's status.
            fleet_wide = proxy.seen(method=WRITES, path="/clusters/|/rbac|/customresourcedefinitions|/serviceaccounts")
            assert [each for each in fleet_wide if not re.search(b"resourceSummary|apiEnable", each.body)] == [], plural
            proxy.requests.clear()

    changes = [(kind, obj["metadata"]["name"]) for seen in recordings for kind, obj in seen if kind != "ADDED"]
    assert changes == []


@pytest.mark.slow
async def test_after_a_restart_an_edit_does_not_wait_for_the_settled_objects_to_be_checked(fleet, namespace):
    paris, edited, lost = fleet.members["paris"], config_map("edited", namespace), config_map("lost", namespace)
    async with proxied_members(fleet, "paris") as (proxy,):
        await fleet.hub.apply(edited, lost, policy("all", namespace, edited, lost, placement=on("paris")))
        await fully_applied(fleet, "edited-configmap", namespace)
        await fully_applied(fleet, "lost-configmap", namespace)
        await fleet.control_plane.stop()
        await paris.delete("ConfigMap", "lost", namespace)
        listing = proxy.hold(method="GET", path=r"/configmaps\?", watch=False)
        await fleet.control_plane.start()
        await listing.reached()

        await fleet.hub.apply(config_map("edited", namespace, urgent="yes"))
        await fully_applied(fleet, "edited-configmap", namespace)
        await eventually(lambda: field(paris, "ConfigMap", "edited", namespace, "data"), equals={"urgent": "yes"})
        assert await paris.get("ConfigMap", "lost", namespace) is None
        listing.release()
        await eventually(lambda: paris.get("ConfigMap", "lost", namespace))


@pytest.mark.parametrize("killed_after", [slow("/configmaps/"), slow("/resourcebindings"), "/works"])
async def test_a_kill_just_after_any_write_loses_and_leaks_nothing(fleet, namespace, tmp_path, killed_after):
    stays, goes = config_map("stays", namespace), config_map("goes", namespace)
    async with proxied_hub(fleet, tmp_path) as proxy:
        await proxy.start()
        await eventually(lambda: fleet.holders("Namespace", namespace, ""), equals=EVERYWHERE)
        unanswered = proxy.hold_reply(method=("POST", "PATCH"), path=killed_after + r"[^/]*$")
        await fleet.hub.apply(stays, goes, policy("all", namespace, stays, goes))
        await unanswered.reached(2)
        await fleet.control_plane.kill()
    await fleet.hub.delete("ConfigMap", "goes", namespace)
    await fleet.control_plane.start()

    await fully_applied(fleet, "stays-configmap", namespace)
    await eventually(lambda: fleet.hub.get("rb", "goes-configmap", namespace), equals=None)
    await eventually(lambda: fleet.holders("ConfigMap", "goes", namespace), equals=set())


@asynccontextmanager
async def suspending_webhook(fleet, namespace):
    """A real admission webhook that suspends the namespace's bindings as they are created, as a batch queue does."""

    async def review(request):
        asked = await request.json()
        patch = json.dumps([{"op": "add", "path": "/spec/suspension", "value": {"scheduling": True}}])
        response = {"uid": asked["request"]["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(patch.encode()).decode()
        return web.json_response({"apiVersion": asked["apiVersion"], "kind": asked["kind"], "response": response})

    ca, tls = self_signed()
    runner = web.ServerRunner(web.Server(review), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls).start()
    rule = {"apiGroups": ["work.karmada.io"], "apiVersions": ["*"], "resources": ["resourcebindings"]}
    webhook = {
        "name": "queue.example.com",
        "clientConfig": {
            "url": f"https://{LOOPBACK}:{runner.addresses[0][1]}/",
            "caBundle": base64.b64encode(ca.encode()).decode(),
        },
        "rules": [{**rule, "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = "MutatingWebhookConfiguration"
    configuration = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": namespace}}
    await fleet.hub.apply({**configuration, "webhooks": [webhook]})
    probe = {"apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding"}
    probe |= {"metadata": {"name": "probe"}, "spec": {"resource": {"apiVersion": "v1", "kind": "Pod", "name": "a"}}}

    async def bites():
        arguments = ("create", "-f", "-", "-n", namespace, "--dry-run=server", "-o", "json")
        return "suspension" in (await fleet.hub.kubectl(*arguments, input=json.dumps(probe))).out

    try:
        await eventually(bites)
        yield
    finally:
        await fleet.hub.delete(kind, namespace)
        await runner.cleanup()


@pytest.mark.parametrize("killed", [False, True])
async def test_a_binding_suspended_by_a_webhook_gets_no_work_and_keeps_no_clusters(fleet, namespace, tmp_path, killed):
    app = deployment("web", namespace)
    app["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]
    objects = app, policy("web", namespace, app, propagateDeps=True, placement=weighted(paris=1, ohio=1))
    await fleet.hub.apply(config_map("settings", namespace))
    async with suspending_webhook(fleet, namespace), fleet.hub.recording("works.work.karmada.io", "") as seen:
        if killed:
            async with proxied_hub(fleet, tmp_path) as proxy:
                proxy.hold_reply(method="POST", path=f"/{namespace}/resourcebindings")
                # Its watch shows it the suspension, and it would take the clusters off before it is killed.
                proxy.cut(method="PATCH", path=f"/{namespace}/resourcebindings")
                await proxy.start()
                await fleet.hub.apply(*objects)
                assert await eventually(lambda: field(fleet.hub, "rb", "web-deployment", namespace, "spec", "clusters"))
                await fleet.control_plane.kill()
            await fleet.control_plane.start()
        else:
            await fleet.hub.apply(*objects)
        await binding_condition(fleet, "web-deployment", namespace, "FullyApplied", "False")
        await binding_condition(fleet, "settings-configmap", namespace, "FullyApplied", "False")

    assert await field(fleet.hub, "rb", "web-deployment", namespace, "spec", "clusters") is None
    manifests = (manifest for _, work in seen for manifest in work["spec"]["workload"]["manifests"])
    assert [each for each in manifests if each["metadata"].get("namespace") == namespace] == []

    await fleet.hub.patch("rb", "web-deployment", namespace, {"spec": {"suspension": None}})
    await fully_applied(fleet, "web-deployment", namespace)
    assert (await works(fleet, "web-deployment", namespace)).keys() == {"paris", "ohio"}
