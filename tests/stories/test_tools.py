"""Helm and kubectl treat the hub as they would one cluster."""

import asyncio
import json
from pathlib import Path

import pytest

from harness.manifests import deployment, on, policy, weighted
from harness.observing import caught_up, field, fully_applied, uids
from harness.slow import slow
from harness.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
PAIR = ("paris", "ohio")


@pytest.mark.parametrize(("placement", "each"), [("divided", 1), slow("duplicated", 2)])
async def test_helm_installs_upgrades_rolls_back_and_uninstalls(fleet, namespace, helm, tmp_path, placement, each):
    async def run(*args):
        process = await asyncio.create_subprocess_exec(
            *(helm, *args, "--kubeconfig", fleet.hub.kubeconfig, "-n", namespace, "--wait", "--timeout", "90s"),
            env={"HOME": str(tmp_path)},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output, _ = await process.communicate()
        assert process.returncode == 0, output.decode()

    async def assert_running(image):
        for cluster in PAIR:
            for kind, name in (("Deployment", "web"), ("StatefulSet", "database")):
                copy = await fleet.members[cluster].get(kind, name, namespace)
                assert copy["spec"]["template"]["spec"]["containers"][0]["image"] == image
                assert copy["status"]["observedGeneration"] == copy["metadata"]["generation"]
                assert (copy["status"]["updatedReplicas"], copy["status"]["readyReplicas"]) == (each, each)

    async def names(kind):
        return {
            obj["metadata"]["name"] for cluster in PAIR for obj in await fleet.members[cluster].list(kind, namespace)
        }

    chart = EXAMPLES / "helm" / "shop"
    await fleet.hub.kubectl("apply", "-n", namespace, "-f", str(EXAMPLES / "helm" / f"{placement}.yaml"))
    await run("install", "shop", chart)
    await assert_running("shop:1")
    assert await names("Secret") == {"password"}
    assert await names("RoleBinding") == await names("Ingress") == {"web"}

    await run("upgrade", "shop", chart, "--set", "image=shop:2,greeting=hi")
    await assert_running("shop:2")
    assert await field(fleet.members["ohio"], "ConfigMap", "settings", namespace, "data") == {"greeting": "hi"}

    await run("rollback", "shop", "1")
    await assert_running("shop:1")

    await run("uninstall", "shop")
    for kind in ("Deployment", "StatefulSet", "Service", "Ingress", "Job", "Secret", "pvc", "Role", "RoleBinding"):
        await eventually(lambda kind=kind: names(kind), equals=set())


async def test_kubectl_works_as_on_one_cluster(fleet, namespace, tmp_path):
    def kubectl(*args, **options):
        return fleet.hub.kubectl(*args, "-n", namespace, **options)

    async def rolled_out(*command):
        await kubectl(*command)
        await kubectl("rollout", "status", "deployment/web", "--timeout=30s")
        return await fleet.members["ohio"].get("Deployment", "web", namespace)

    web = deployment("web", namespace, image="app:1")
    files = {"web.json": web, "policy.json": policy("web", namespace, web, placement=weighted(paris=1, ohio=1))}
    for name, content in {**files, "kustomization.yaml": {"resources": list(files)}}.items():
        (tmp_path / name).write_text(json.dumps(content))

    assert (await rolled_out("apply", "-k", str(tmp_path)))["status"]["readyReplicas"] == 1
    assert (await kubectl("diff", "-k", str(tmp_path))).out == ""
    assert (await rolled_out("scale", "deployment/web", "--replicas=4"))["status"]["readyReplicas"] == 2
    assert "replicas: 2" in (await kubectl("diff", "-k", str(tmp_path), check=False)).out
    copy = await rolled_out("set", "image", "deployment/web", "*=app:2")
    assert copy["spec"]["template"]["spec"]["containers"][0]["image"] == "app:2"
    copy = await rolled_out("rollout", "restart", "deployment/web")
    assert "kubectl.kubernetes.io/restartedAt" in copy["spec"]["template"]["metadata"]["annotations"]

    await kubectl("delete", "deployment/web", "--cascade=foreground", "--timeout=60s")
    assert await fleet.replicas_of("web", namespace) == {}


async def test_replacing_a_template_or_its_policy_moves_nothing(fleet, namespace):
    web = deployment("web", namespace)
    first = policy("first", namespace, web, placement=on("paris"))
    await fleet.hub.apply(web, first)
    await fully_applied(fleet, "web-deployment", namespace)
    await fleet.hub.apply(policy("better", namespace, web, priority=9, placement=on("ohio")))
    before = await uids(fleet, "Deployment", "web", namespace)
    label = "metadata", "labels", "propagationpolicy.karmada.io/permanent-id"
    claim = await field(fleet.hub, "Deployment", "web", namespace, *label)

    for obj in (web, first):
        await fleet.hub.kubectl_replace("-f", "-", input=json.dumps(obj))
        await eventually(
            lambda obj=obj: field(fleet.hub, obj["kind"], obj["metadata"]["name"], namespace, *label), equals=claim
        )
    await caught_up(fleet, namespace)
    assert await uids(fleet, "Deployment", "web", namespace) == before
