"""The sandbox from the command line. Each fleet here is gone before the shared one starts."""

import asyncio
import contextlib
import json
import signal
import socket
from pathlib import Path

import psutil
import pytest

from harness.commands import ESCADRE, command
from harness.waiting import eventually


def processes_in(folder):
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


@pytest.fixture
async def home(tmp_path):
    folder = tmp_path / "my sandbox"
    yield folder
    await command(*ESCADRE, "down", "--purge", "--dir", folder)


def escadre(home, *args, **options):
    return command(*ESCADRE, *args, env={"ESCADRE_HOME": str(home)}, **options)


def kubectl(home, cluster, *args):
    return command(home / "bin/kubectl", "--kubeconfig", home / f"{cluster}.kubeconfig", "--cache-dir=", *args)


async def test_a_newcomer_runs_the_demo_stops_resumes_fails_over_and_purges(home):
    demo = await escadre(home, "demo")
    shown = [line.split() for line in demo.out.splitlines() if "/" in line[-3:]]
    assert shown == [["paris", "3/3"], ["tokyo", "1/1"], ["ohio", "2/2"]]
    export = next(line for line in demo.out.splitlines() if "export " in line)
    totals = await command("bash", "-c", f"{export}; kubectl get deploy -n shop --no-headers --cache-dir=")
    assert totals.out.split()[:2] == ["web", "6/6"]

    uid = "get", "deploy/web", "-n", "shop", "-o", "jsonpath={.metadata.uid}"
    before = await kubectl(home, "paris", *uid)
    await escadre(home, "down")
    assert processes_in(home) == []
    assert "escadre up" in (await escadre(home, "clusters", check=False)).err

    port = json.loads((home / "escadre-sandbox.json").read_text())["ports"]["tokyo"]
    with socket.create_server(("127.0.0.1", port)):
        refused = await escadre(home, "up", check=False)
    assert (refused.code, processes_in(home)) == (1, [])
    assert f"port {port}" in refused.err

    with socket.socket(socket.AF_UNIX) as left_by_a_crash, contextlib.chdir(home):
        left_by_a_crash.bind("etcd.sock:0")
    await escadre(home, "up")
    assert (await kubectl(home, "paris", *uid)).out == before.out
    clusters = json.loads((await escadre(home, "clusters", "-o", "json")).out)["clusters"]
    assert {each["name"]: each["readyNodes"] for each in clusters if each["ready"]} == {
        "ohio": 4,
        "paris": 3,
        "tokyo": 2,
    }

    async def shares():
        binding = await kubectl(home, "hub", "get", "rb/web-deployment", "-n", "shop", "-o", "json")
        return {each["name"]: each["replicas"] for each in json.loads(binding.out)["spec"]["clusters"]}

    await kubectl(home, "hub", "apply", "-f", Path(__file__).parents[2] / "examples/failover")
    await escadre(home, "down", "--member", "paris")
    await eventually(shares, equals={"tokyo": 2, "ohio": 4})
    await escadre(home, "up")
    await escadre(home, "rebalance", "deploy/web", "-n", "shop")
    assert await shares() == {"paris": 3, "tokyo": 1, "ohio": 2}

    await escadre(home, "down", "--purge")
    assert (home.exists(), processes_in(home)) == (False, [])


async def test_ctrl_c_leaves_no_process(home):
    starting = await asyncio.create_subprocess_exec(*ESCADRE, "up", "--members=1", "--dir", home)
    await eventually(lambda: len(processes_in(home)) >= 3, timeout=120)
    starting.send_signal(signal.SIGINT)
    assert await starting.wait() == 130
    assert processes_in(home) == []


def up_with_a_failing_etcd(home, programs, last_words, **env):
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"):
        (programs / name).write_text(
            "#!/bin/sh\n" + (f"echo {last_words}; exit 1" if name == "etcd" else "exec /bin/sleep 60")
        )
        (programs / name).chmod(0o755)
    return command(*ESCADRE, "up", "--dir", home, env={"ESCADRE_KUBE_BIN": str(programs), **env}, check=False)


async def test_a_program_that_fails_to_start_is_named_and_leaves_no_process(home, tmp_path):
    failed = await up_with_a_failing_etcd(home, tmp_path, "no disk")
    assert (failed.code, processes_in(home)) == (1, [])
    assert "etcd stopped: no disk" in failed.err


@pytest.mark.parametrize(("given", "used"), [("", "200"), ("100", "100")])
async def test_the_servers_get_the_users_gogc_and_no_other_variable(home, tmp_path, given, used):
    failed = await up_with_a_failing_etcd(home, tmp_path, "got $GOGC,$ETCD_NAME,", GOGC=given, ETCD_NAME="mine")
    assert f"etcd stopped: got {used},," in failed.err


async def test_a_folder_with_other_files_is_neither_used_nor_purged(home):
    home.mkdir()
    (home / "thesis.txt").write_text("mine")
    assert "is not a sandbox" in (await escadre(home, "up", check=False)).err
    await escadre(home, "down", "--purge")
    assert [path.name for path in home.iterdir()] == ["thesis.txt"]
