import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from escadre.operations.install import install
from harness.manifests import config_map, deployment, named, on, policy, selectors, weighted
from harness.observing import binding_condition, caught_up, event, field, fully_applied, images
from harness.overrides import override
from harness.proxied import proxied_hub
from harness.slow import slow_by_pull
from harness.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "rollout"
EVENLY = weighted(paris=1, tokyo=1, ohio=1)


def web(namespace, image, replicas=3, needs=None):
    obj = deployment("web", namespace, replicas=replicas, image=image)
    if needs:
        obj["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": needs}}]
    return obj


def staging(template, *stages, **spec):
    spec = {"resourceSelectors": selectors(template), "stages": list(stages), **spec}
    return named("escadre.io/v1alpha1", "RolloutPolicy", "web", template["metadata"]["namespace"], spec=spec)


def canary(cluster, **stage):
    return {"name": "canary", "clusters": {"clusterNames": [cluster]}, **stage}


async def reaches(fleet, namespace, phase, revision, name="web-deployment"):
    async def standing():
        status = await field(fleet.hub, "rollouts.escadre.io", name, namespace, "status") or {}
        return status.get("phase"), status.get("revision")

    await eventually(standing, equals=(phase, revision))
    return await field(fleet.hub, "rollouts.escadre.io", name, namespace, "status")


async def staged(fleet, namespace, *stages, placement=EVENLY, needs=None, **spec):
    first = web(namespace, "app:1", needs=needs)
    await fleet.hub.apply(
        staging(first, *stages, **spec), first, policy("web", namespace, first, placement=placement, propagateDeps=True)
    )
    await reaches(fleet, namespace, "Complete", 1)
    await fleet.hub.kubectl("rollout", "status", "deploy/web", "-n", namespace)


def rollout(fleet, namespace, *args, **options):
    return fleet.escadre("rollout", *args, "deploy/web", "-n", namespace, **options)


@slow_by_pull("member")
async def test_a_broken_image_stops_at_the_canary_and_is_rolled_back(fleet, namespace, member):
    await staged(fleet, namespace, canary(member.name), progressDeadlineSeconds=2, onFailure="Rollback")
    async with (
        fleet.members["tokyo"].recording("Deployment", namespace) as untouched,
        member.recording("Deployment", namespace) as tried,
    ):
        await fleet.hub.apply(web(namespace, "app:broken"))
        assert member.name in (await reaches(fleet, namespace, "RolledBack", 2))["message"]
        await eventually(lambda: images(fleet, "web", namespace), equals=dict.fromkeys(fleet.members, "app:1"))
    assert untouched == [] and "app:broken" in json.dumps(tried)
    assert "app:broken" in json.dumps(await fleet.hub.get("Deployment", "web", namespace))
    await binding_condition(fleet, "web-deployment", namespace, "FullyApplied", "False")
    await event(fleet, namespace, "RolloutRolledBack")
    assert (await rollout(fleet, namespace, "status", check=False)).code == 1


async def test_the_example_soaks_across_a_kill_waits_for_approval_and_goes_one_at_a_time(fleet, namespace):
    await staged(fleet, namespace, canary("tokyo"))
    await fleet.hub.kubectl_replace("-n", namespace, "-f", EXAMPLE)
    async with fleet.hub.recording("rollouts.escadre.io", namespace) as seen:
        await fleet.hub.apply(web(namespace, "app:2"))
        (soaking,) = (await reaches(fleet, namespace, "Soaking", 2))["clusters"]
        await fleet.control_plane.kill()
        await fleet.control_plane.start()
        (soaked,) = (await reaches(fleet, namespace, "AwaitingApproval", 2))["clusters"]
        since = datetime.fromisoformat(soaking["healthySince"])
        assert soaked["healthySince"] == soaking["healthySince"]
        assert datetime.now(since.tzinfo) >= since + timedelta(seconds=5)
        assert await images(fleet, "web", namespace) == {"tokyo": "app:2", "paris": "app:1", "ohio": "app:1"}
        waiting = await fleet.hub.kubectl("rollout", "status", "deploy/web", "-n", namespace, "--watch=false")
        assert "Waiting" in waiting.out

        await rollout(fleet, namespace, "approve")
        await fleet.hub.kubectl("rollout", "status", "deploy/web", "-n", namespace, "--timeout=30s")
        assert set((await images(fleet, "web", namespace)).values()) == {"app:2"}
    in_flight = [sum("healthySince" not in each for each in obj["status"].get("clusters", ())) for _, obj in seen]
    assert max(in_flight) == 1

    await rollout(fleet, namespace, "undo")
    await eventually(lambda: images(fleet, "web", namespace), equals=dict.fromkeys(fleet.members, "app:1"))
    history = json.loads((await rollout(fleet, namespace, "history", "-o", "json")).out)["revisions"]
    assert [each["outcome"] for each in history] == ["Complete", "Undone"]


@pytest.mark.slow
async def test_an_edit_that_never_became_a_revision_is_never_called_applied(fleet, namespace, tmp_path):
    await staged(fleet, namespace, canary("paris"))
    async with proxied_hub(fleet, tmp_path) as proxy:
        storing = proxy.cut(method="POST", path="/karmada-system/secrets")
        await proxy.start()
        await fleet.hub.apply(web(namespace, "app:2", replicas=6))
        await storing.reached()
    await fleet.hub.delete("pp", "web", namespace)
    await fleet.hub.apply(web(namespace, "app:3"))
    await fleet.control_plane.start()

    async def verdict():
        return (await binding_condition(fleet, "web-deployment", namespace, "FullyApplied", "False"))["message"]

    await eventually(verdict, equals="The rollout is waiting for a policy to let the template's edits through.")
    assert await images(fleet, "web", namespace) == dict.fromkeys(fleet.members, "app:1")


async def test_scaling_and_failover_do_not_wait_and_bring_the_last_good_revision(fleet, namespace):
    await fleet.hub.apply(config_map("old", namespace), config_map("new", namespace))
    two = EVENLY | {"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 2, "maxGroups": 2}]}
    await staged(fleet, namespace, canary("ohio"), {"name": "rest", "approval": "Manual"}, placement=two, needs="old")
    (other,) = await fleet.holders("Deployment", "web", namespace) - {"ohio"}
    (unused,) = fleet.members.keys() - {"ohio", other}
    await fleet.hub.apply(web(namespace, "app:2", needs="new"))
    await reaches(fleet, namespace, "AwaitingApproval", 2)

    await fleet.hub.apply(web(namespace, "app:2", replicas=8, needs="new"))
    await eventually(lambda: fleet.replicas_of("web", namespace), equals={"ohio": 4, other: 4})
    assert await images(fleet, "web", namespace) == {"ohio": "app:2", other: "app:1"}

    await fleet.hub.patch("Cluster", other, "", {"spec": {"taints": [{"key": "down", "effect": "NoExecute"}]}})
    try:
        await eventually(lambda: images(fleet, "web", namespace), equals={"ohio": "app:2", unused: "app:1"})
    finally:
        await fleet.hub.patch("Cluster", other, "", {"spec": {"taints": None}})
    assert unused in await fleet.holders("ConfigMap", "old", namespace)

    await reaches(fleet, namespace, "AwaitingApproval", 2)
    await rollout(fleet, namespace, "approve", "--revision=2")
    await fully_applied(fleet, "web-deployment", namespace)
    await eventually(lambda: fleet.holders("ConfigMap", "old", namespace), equals=set())


async def test_an_override_is_staged_a_pause_holds_and_deleting_the_policy_lets_through(fleet, namespace):
    await staged(fleet, namespace, canary("paris"), {"name": "rest", "approval": "Manual"})
    await rollout(fleet, namespace, "pause")
    retag = {"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "2"}]}
    await fleet.hub.apply(override("retag", namespace, web(namespace, ""), overriders=retag))
    await reaches(fleet, namespace, "Paused", 2)
    await caught_up(fleet, namespace)
    assert set((await images(fleet, "web", namespace)).values()) == {"app:1"}

    await rollout(fleet, namespace, "resume")
    await reaches(fleet, namespace, "AwaitingApproval", 2)
    assert await images(fleet, "web", namespace) == {"paris": "app:2", "tokyo": "app:1", "ohio": "app:1"}
    await fleet.hub.delete("rop", "web", namespace)
    await eventually(lambda: images(fleet, "web", namespace), equals=dict.fromkeys(fleet.members, "app:2"))
    assert await fleet.hub.list("rollouts.escadre.io", namespace) == []
    assert f'"{namespace}/' not in json.dumps(await fleet.hub.list("Secret", "karmada-system"))


async def test_a_suspended_canary_is_named_and_a_secrets_revisions_stay_out_of_its_namespace(fleet, namespace):
    def secret(value):
        return named("v1", "Secret", "password", namespace, stringData={"value": value})

    first = secret("first")
    await fleet.hub.apply(
        staging(first, canary("paris")), first, policy("all", namespace, first, placement=on("paris", "ohio"))
    )
    await fully_applied(fleet, "password-secret", namespace)
    await fleet.hub.patch(
        "pp", "all", namespace, {"spec": {"suspension": {"dispatchingOnClusters": {"clusterNames": ["paris"]}}}}
    )
    await eventually(lambda: field(fleet.hub, "rb", "password-secret", namespace, "spec", "suspension"))
    await fleet.hub.apply(secret("second"))
    assert (
        "paris, which is suspended" in (await reaches(fleet, namespace, "Progressing", 2, "password-secret"))["message"]
    )
    assert await field(fleet.members["ohio"], "Secret", "password", namespace, "data", "value") == "Zmlyc3Q="
    assert len(await fleet.hub.list("Secret", namespace)) == 1
    assert "Zmlyc3Q=" not in json.dumps(await fleet.hub.list("rollouts.escadre.io", namespace))


async def test_scaling_to_zero_mid_rollout_stops_every_revision_and_proves_none(fleet, namespace):
    await staged(fleet, namespace, canary("paris"))
    await fleet.hub.apply(web(namespace, "app:broken"))
    await reaches(fleet, namespace, "Progressing", 2)
    await fleet.hub.apply(web(namespace, "app:broken", replicas=0))
    await eventually(lambda: fleet.replicas_of("web", namespace), equals=dict.fromkeys(fleet.members, 0))
    await caught_up(fleet, namespace)
    assert (await reaches(fleet, namespace, "Progressing", 2))["stableRevision"] == 1


@pytest.mark.slow
async def test_a_rollout_outlives_a_binding_that_goes_with_its_crd(fleet, namespace):
    await staged(fleet, namespace, canary("paris"), {"name": "rest", "approval": "Manual"})
    await fleet.hub.apply(web(namespace, "app:2"))
    await reaches(fleet, namespace, "AwaitingApproval", 2)
    crd = "resourcebindings.work.karmada.io"
    await fleet.hub.kubectl("label", "crd", crd, "escadre.io/installed-")
    await fleet.hub.kubectl("delete", "crd", crd, "--timeout=90s")
    await install(fleet.hub.client)
    await fleet.hub.apply(web(namespace, "app:3"))
    await reaches(fleet, namespace, "AwaitingApproval", 3)
    assert await images(fleet, "web", namespace) == {"paris": "app:3", "tokyo": "app:1", "ohio": "app:1"}
