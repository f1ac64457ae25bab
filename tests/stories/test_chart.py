"""No container runs here. The chart is installed on a real API server, and its commands are run as processes."""

import base64
import json
import os
import re
import secrets
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from escadre.kube.kubeconfig import kubeconfig_document, load_kubeconfig
from escadre.operations.gateway_info import published_gateway
from escadre.operations.hub_secrets import completed, gateway_keys, hub_kubeconfig
from escadre.sandbox.binaries import kubernetes_binaries
from escadre.sandbox.folder import spare_port
from escadre.sandbox.processes import Processes
from harness.commands import ESCADRE, command
from harness.manifests import config_map, named, on, policy
from harness.observing import caught_up, field, fully_applied
from harness.waiting import eventually

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "escadre"
RELEASE = "279ca24"
VALUES = (
    "--set=image=escadre:test,hub.registry=mirror,existingHub.kubeconfigSecret=a,existingHub.adminKubeconfigSecret=b"
)
GATEWAY = "--set=gateway.enabled=true,gateway.publicURL=https://localhost:8443"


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
    gateway = [GATEWAY] if mode == "hub" else []
    await helm_on(tokyo, "lint", "--strict", CHART, VALUES, f"--set=mode={mode}")
    await helm_on(
        tokyo, "install", "escadre", CHART, VALUES, f"--set=mode={mode}", *gateway, "--wait=legacy", "--timeout=60s"
    )
    await helm_on(tokyo, "upgrade", "escadre", CHART, VALUES, f"--set=mode={mode}")
    assert await field(tokyo, "Deployment", "escadre", namespace, "status", "readyReplicas") == 2
    await helm_on(tokyo, "uninstall", "escadre")


async def rendered(helm, mode, namespace, *flags):
    """By kind and name. A Job is listed without the hash that ends its name."""
    text = (
        await command(helm, "template", "escadre", CHART, VALUES, f"--set=mode={mode}", "-n", namespace, *flags)
    ).out
    return {
        (obj["kind"], obj["metadata"]["name"][: -9 if obj["kind"] == "Job" else None]): obj
        for obj in yaml.safe_load_all(text)
    }


def pods(objects):
    return [obj["spec"]["template"]["spec"] for obj in objects.values() if "template" in obj.get("spec", ())]


def containers(workload):
    return workload["spec"]["template"]["spec"]["containers"]


@pytest.mark.parametrize("mode", ["hub", "controlPlane", "agent"])
async def test_rendering_twice_changes_nothing(helm, mode):
    assert await rendered(helm, mode, "host") == await rendered(helm, mode, "host")


async def test_a_job_that_changes_gets_a_new_name(helm):
    before = await rendered(helm, "hub", "host")
    for flag, changed in [
        ("--set=image=escadre:next", {"escadre-install", "escadre-secrets"}),
        ("--set=hub.dnsNames={hub.example}", {"escadre-secrets"}),
        ("--set=replicas=3", set()),
    ]:
        after = await rendered(helm, "hub", "host", flag)
        jobs = {name: (before[kind, name], job) for (kind, name), job in after.items() if kind == "Job"}
        for part in ("metadata", "spec"):
            assert {name for name, (old, new) in jobs.items() if old[part] != new[part]} == changed


async def test_only_the_api_server_is_tuned_and_only_on_request(helm):
    async def tuned(*flags):
        hub = (await rendered(helm, "hub", "host", *flags))["StatefulSet", "escadre-hub"]
        variables = [(each["name"], one) for each in containers(hub) for one in each.get("env", ())]
        assert [name for name, one in variables if one["name"] == "POD_IP"] == ["etcd", "api-server"]
        return {name: one["value"] for name, one in variables if one["name"] == "GOGC"}

    assert await tuned() == {}
    assert await tuned("--set=hub.apiServerGOGC=200") == {"api-server": "200"}


async def test_ones_own_secrets_are_only_mounted(helm):
    own = await rendered(
        helm, "hub", "host", '--set-json=hub.existingSecrets={"hub":"x","admin":"y","controlPlane":"z"}'
    )
    assert not {"Secret", "Role", "ServiceAccount"} & {kind for kind, _ in own}
    mounted = [volume["secret"]["secretName"] for pod in pods(own) for volume in pod["volumes"] if "secret" in volume]
    assert sorted(mounted) == ["x", "y", "z"]
    partly = await command(helm, "template", CHART, VALUES, "--set=hub.existingSecrets.hub=x", check=False)
    assert "set hub.existingSecrets." in partly.err


@pytest.mark.parametrize("mode", ["hub", "agent"])
async def test_the_platforms_values_reach_every_pod(helm, servers, tmp_path, mode):
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    placing = {
        "imagePullSecrets": [{"name": "mirror"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
    }
    proxy = {"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}}
    rest = {"platformAssignsUser": True, "podSecurityContext": {"supplementalGroups": [7]}, "env": [proxy]}
    (tmp_path / "values").write_text(json.dumps(placing | rest | {"hub": {"ipFamily": "IPv6"}}))
    objects = await rendered(helm, mode, "default", f"--values={tmp_path / 'values'}")
    for pod in pods(objects):
        assert placing.items() <= pod.items()
        assert set(pod["securityContext"]) == {"runAsNonRoot", "seccompProfile", "supplementalGroups"}
        assert all(proxy in each["env"] for each in pod["containers"] if each["image"] == "escadre:test")
    text = yaml.safe_dump_all(objects.values())
    await servers.members["tokyo"].kubectl("create", "--dry-run=server", "-f", "-", input=text)


@pytest.mark.slow
async def test_an_upgrade_and_a_rollback_keep_the_ca_and_the_tokens(spare, helm, tmp_path):
    namespace = f"t{secrets.token_hex(4)}"
    kept = ("ca.crt", "ca.key", "tokens.key", "users.csv", "admin.token", "control-plane.token")
    archived = await command(
        "git", "-C", ROOT, "archive", f"--output={tmp_path}/old.tar", RELEASE, "charts", check=False
    )
    if archived.code:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"git has no release {RELEASE} here: {archived.err}")
    shutil.unpack_archive(tmp_path / "old.tar", tmp_path / "old")

    async def run(*args):
        await command(helm, *args, f"--kubeconfig={spare.kubeconfig}", "-n", namespace, env={"HOME": str(tmp_path)})

    async def run_job():
        [job] = [each for each in await spare.list("Job", namespace) if "-secrets-" in each["metadata"]["name"]]
        token = (await spare.kubectl("create", "token", "escadre-secrets", "-n", namespace)).out.strip()
        document = kubeconfig_document("pod", spare.server, spare.client.endpoint.ca, token=token)
        (tmp_path / "pod").write_text(json.dumps(document))
        return (await command(*ESCADRE, *containers(job)[0]["args"], f"--cluster-kubeconfig={tmp_path}/pod")).out

    def data(name):
        return field(spare, "Secret", f"escadre-{name}", namespace, "data")

    async def state():
        keys, logins = await data("hub"), []
        for user in ("admin", "control-plane"):
            (tmp_path / user).write_bytes(base64.b64decode((await data(user))["kubeconfig"]))
            logins.append(load_kubeconfig([tmp_path / user]))
        return (
            [keys[name] for name in kept],
            logins,
            await field(spare, "StatefulSet", "escadre-hub", namespace, "spec"),
        )

    await run("install", "escadre", tmp_path / "old/charts/escadre", VALUES, "--create-namespace")
    before = await state()
    await run("upgrade", "escadre", CHART, "--reuse-values")
    assert await state() == before
    assert await run_job() == ""

    await run("upgrade", "escadre", CHART, VALUES, "--set=hub.dnsNames={hub.example}")
    assert await run_job() == f"Secret {namespace}/escadre-hub written\n"
    await run("rollback", "escadre", "2")
    assert await state() == before
    await run("upgrade", "escadre", CHART, "--reuse-values", GATEWAY)
    assert await run_job() == f"Secret {namespace}/escadre-gateway written\n"
    assert (await run_job(), await state()) == ("", before)
    await run("uninstall", "escadre")
    assert [(await data("hub"))[name] for name in kept] == before[0]

    # A first install, as Argo CD makes it.
    await spare.delete("Secret", "escadre-hub", namespace)
    manifests = yaml.safe_dump_all((await rendered(helm, "hub", namespace)).values())
    await spare.kubectl("apply", "-n", namespace, "-f", "-", input=manifests)
    await run_job()
    first = await state()
    await spare.kubectl("apply", "-n", namespace, "-f", "-", input=manifests)
    assert (await run_job(), await state()) == ("", first)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "address"), [("IPv4", "127.0.0.1"), ("IPv6", "::1")])
async def test_the_charts_hub_and_control_plane_run_with_its_keys_and_arguments(helm, tmp_path, family, address):
    objects, ports = await rendered(helm, "hub", "host", f"--set=hub.ipFamily={family}", GATEWAY), set()
    host = f"[{address}]" if family == "IPv6" else address
    keys = completed({}, [address])
    contents = {
        "/etc/hub": keys,
        "/etc/escadre": {"kubeconfig": hub_kubeconfig(host, keys, "control-plane")},
        "/etc/admin": {"kubeconfig": hub_kubeconfig(host, keys, "admin")},
    }
    contents["/etc/gateway-user"] = contents["/etc/gateway-tls"] = gateway_keys({}, keys, host, [address])
    local = {
        "$(POD_IP)": address,
        "0.0.0.0": address,
        "--bind-address=::": f"--bind-address={address}",
        "$(POD_NAME)": "pod",
        "localhost": host,
    }
    for port in ("2379", "2380", "2381", "6443", "8080", "8443"):
        ports.add(taken := spare_port(ports))
        local[port] = str(taken)
    local |= {path: f"{tmp_path}{path}" for path in (*contents, "/var/lib/hub")}

    def localized(text):
        return re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], text)

    for path, files in contents.items():
        Path(local[path]).mkdir(parents=True)
        for key, text in files.items():
            if key.endswith("kubeconfig"):
                text = re.sub(r'"https://[^"]*"', f'"https://{host}:{local["6443"]}"', text)
            Path(local[path], key).write_text(text)

    def escadre(workload):
        return [*ESCADRE, *map(localized, containers(workload)[0]["args"])]

    processes, binaries = Processes(tmp_path), await kubernetes_binaries(print)
    try:
        for container in containers(objects["StatefulSet", "escadre-hub"]):
            program, *arguments = map(localized, container["command"])
            processes.start(program, [str(binaries / program), *arguments], env={})

        async def installed():
            return (await command(*escadre(objects["Job", "escadre-install"]), check=False)).code == 0

        await eventually(installed, timeout=60)
        processes.start("escadre", escadre(objects["Deployment", "escadre"]))
        processes.start("gateway", [*escadre(objects["Deployment", "escadre-gateway"]), "--metrics-listen="])
        await eventually(lambda: b"control plane running" in processes.log("escadre").read_bytes())
        admin = f"--kubeconfig={local['/etc/admin']}/kubeconfig"
        words = shlex.split((await command(*ESCADRE, "token", "create", admin, "--cluster-name=itself")).out)
        await command(*ESCADRE, *words[1:-1], admin.partition("=")[2])
        await eventually(lambda: b"gateway running" in processes.log("gateway").read_bytes())
        (tmp_path / "through").write_text((await command(*ESCADRE, "kubeconfig", admin)).out)
        assert "itself" in (await command(*ESCADRE, "clusters", f"--kubeconfig={tmp_path}/through")).out
        assert len(processes.running()) == 5
    finally:
        processes.stop(processes.running(), grace=0)


async def test_an_agent_serves_with_the_charts_rights(fleet, namespace, helm, tmp_path):
    ohio, agent = fleet.members["ohio"], fleet.agents["ohio"]
    await eventually(lambda: ohio.get("Namespace", namespace))
    objects = await rendered(helm, "agent", namespace, "--set=gateway.tunnel=true")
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
    through_gateway = (await published_gateway(fleet.hub.client)).url("ohio")
    assert "admin" in (await fleet.hub.kubectl(f"--server={through_gateway}", "auth", "whoami")).out
    await agent.stop()
    await ohio.kubectl("delete", "-n", namespace, "-f", "-", input=rights)
