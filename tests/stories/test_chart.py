"""No container runs here. The chart is installed on a real API server, and its commands are run as processes."""

import base64
import json
import re
from pathlib import Path

import pytest
import yaml

from escadre.sandbox.binaries import kubernetes_binaries
from escadre.sandbox.folder import spare_port
from escadre.sandbox.processes import Processes
from harness.commands import ESCADRE, command
from harness.manifests import config_map, named, on, policy
from harness.observing import caught_up, field, fully_applied
from harness.waiting import eventually

CHART = Path(__file__).parents[2] / "charts" / "escadre"
VALUES = (
    "--set=image=escadre:test,hub.registry=mirror,existingHub.kubeconfigSecret=a,existingHub.adminKubeconfigSecret=b"
)


@pytest.fixture
async def helm_on(helm, tmp_path, namespace):
    async def run(cluster, *args):
        await cluster.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
        where = f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}"
        return await command(helm, *args, *where, env={"HOME": str(tmp_path)})

    return run


@pytest.mark.parametrize("mode", ["hub", "controlPlane", "agent"])
@pytest.mark.slow
async def test_the_chart_lints_and_its_pods_are_admitted_as_restricted(fleet, namespace, helm_on, mode):
    tokyo = fleet.members["tokyo"]
    await eventually(lambda: tokyo.get("Namespace", namespace))
    await helm_on(tokyo, "lint", "--strict", CHART, VALUES, f"--set=mode={mode}")
    await helm_on(tokyo, "install", "escadre", CHART, VALUES, f"--set=mode={mode}", "--wait=legacy", "--timeout=60s")
    before = await field(tokyo, "Secret", "escadre-admin", namespace, "data")
    await helm_on(tokyo, "upgrade", "escadre", CHART, VALUES, f"--set=mode={mode}")
    assert await field(tokyo, "Secret", "escadre-admin", namespace, "data") == before
    assert await field(tokyo, "Deployment", "escadre", namespace, "status", "readyReplicas") == 2
    await helm_on(tokyo, "uninstall", "escadre")


async def rendered(helm, mode, namespace):
    text = (await command(helm, "template", "escadre", CHART, VALUES, f"--set=mode={mode}", "-n", namespace)).out
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(text)}


def containers(workload):
    return workload["spec"]["template"]["spec"]["containers"]


@pytest.mark.slow
async def test_the_charts_hub_and_control_plane_run_with_its_keys_and_arguments(helm, tmp_path):
    objects, ports = await rendered(helm, "hub", "host"), set()
    local = {
        "escadre-hub.host.svc": "127.0.0.1",
        "$(POD_IP)": "127.0.0.1",
        "0.0.0.0": "127.0.0.1",
        "$(POD_NAME)": "pod",
    }
    for port in ("2379", "2380", "2381", "6443", "8080"):
        ports.add(taken := spare_port(ports))
        local[port] = str(taken)
    mounts = {"/etc/hub": "escadre-hub", "/etc/escadre": "escadre-control-plane", "/etc/admin": "escadre-admin"}
    local |= {path: f"{tmp_path}{path}" for path in (*mounts, "/var/lib/hub")}

    def localized(text):
        return re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], text)

    for path, secret in mounts.items():
        Path(local[path]).mkdir(parents=True)
        for key, value in objects["Secret", secret]["data"].items():
            text = base64.b64decode(value).decode()
            if key.endswith("kubeconfig"):
                text = re.sub(r'"https://[^"]*"', f'"https://127.0.0.1:{local["6443"]}"', text)
            Path(local[path], key).write_text(text)

    def escadre(workload):
        return [*ESCADRE, *map(localized, containers(workload)[0]["args"])]

    processes, binaries = Processes(tmp_path), await kubernetes_binaries(print)
    try:
        for container in containers(objects["StatefulSet", "escadre-hub"]):
            program, *arguments = map(localized, container["command"])
            processes.start(program, [str(binaries / program), *arguments], env={})

        async def installed():
            return (await command(*escadre(objects["Job", "escadre-install-1"]), check=False)).code == 0

        await eventually(installed, timeout=60)
        processes.start("escadre", escadre(objects["Deployment", "escadre"]))
        await eventually(lambda: b"control plane running" in processes.log("escadre").read_bytes())
        admin = f"--kubeconfig={local['/etc/admin']}/kubeconfig"
        words = (await command(*ESCADRE, "token", "create", admin, "--cluster-name=itself")).out.split()
        await command(*ESCADRE, *words[1:-1], admin.partition("=")[2])
        assert "itself" in (await command(*ESCADRE, "clusters", admin)).out
        assert len(processes.running()) == 4
    finally:
        processes.stop(processes.running(), grace=0)


async def test_an_agent_serves_with_the_charts_rights(fleet, namespace, helm, tmp_path):
    ohio, agent = fleet.members["ohio"], fleet.agents["ohio"]
    await eventually(lambda: ohio.get("Namespace", namespace))
    objects = await rendered(helm, "agent", namespace)
    rights = json.dumps(
        {"apiVersion": "v1", "kind": "List", "items": [obj for obj in objects.values() if "spec" not in obj]}
    )
    await ohio.kubectl("apply", "-n", namespace, "-f", "-", input=rights)
    kubeconfig = yaml.safe_load(ohio.kubeconfig.read_text())
    kubeconfig["users"][0]["user"] = {
        "token": (await ohio.kubectl("create", "token", "escadre", "-n", namespace)).out.strip()
    }
    (tmp_path / "pod").write_text(json.dumps(kubeconfig))
    verb, *flags = containers(objects["Deployment", "escadre"])[0]["args"]
    flags = [flag.replace("$(POD_IP):8080", f"127.0.0.1:{spare_port(set())}") for flag in flags]

    assert verb == "agent"
    await agent.restart(*flags, f"--cluster-kubeconfig={tmp_path / 'pod'}")
    role = named(
        "rbac.authorization.k8s.io/v1",
        "Role",
        "all",
        namespace,
        rules=[{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}],
    )
    templates = role, config_map("settings", namespace)
    await fleet.hub.apply(*templates, policy("all", namespace, *templates, placement=on("ohio")))
    await fully_applied(fleet, "all-role", namespace)
    await fleet.hub.delete("Role", "all", namespace)
    await eventually(lambda: ohio.get("Role", "all", namespace), equals=None)
    await caught_up(fleet, namespace)
    await agent.stop()
    await ohio.kubectl("delete", "-n", namespace, "-f", "-", input=rights)
