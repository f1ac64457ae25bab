"""Kills, restarts, missing works and departing clusters."""

from contextlib import asynccontextmanager

import pytest

from harness import manifestworks
from harness.manifests import config_map, deployment, named
from harness.manifestworks import Site, cel, option, paths, strategy
from harness.observing import event, field, readiness
from harness.proxied import proxied_members
from harness.proxy import WRITES, FaultProxy
from harness.slow import slow_by_pull
from harness.waiting import eventually

site = manifestworks.site


def process_for(site):
    return site.fleet.agents.get(site.cluster, site.fleet.control_plane)


@asynccontextmanager
async def proxied(site, folder):
    """A proxy in front of the member; `await proxy.start()` starts what serves the member again, through it."""
    process = process_for(site)
    if process is site.fleet.control_plane:
        async with proxied_members(site.fleet, site.cluster) as [proxy]:
            proxy.start = process.start
            yield proxy
        return
    async with FaultProxy(site.member.client.endpoint) as proxy:
        place = f"--cluster-kubeconfig={proxy.kubeconfig(folder / 'member.kubeconfig')}"
        proxy.start = lambda: process.start(place)
        await process.restart(place)
        yield proxy
        await process.restart()


@slow_by_pull("site")
async def test_a_manifest_dropped_before_the_first_status_goes_and_a_deleted_work_stays_deleted(site, tmp_path):
    x, y = (config_map(name, site.namespace) for name in "xy")
    async with proxied(site, tmp_path) as proxy, site.member.recording("ConfigMap", site.namespace) as seen:
        unanswered = proxy.hold_reply(method="POST", path=f"/{site.namespace}/configmaps")
        await site.send(x, y)
        await eventually(lambda: site.get("ConfigMap", "x"))
        await process_for(site).kill()
        unanswered.release()
        assert "status" not in await site.work() and "status" not in await site.record()

        await site.send(y)
        await proxy.start()
        await site.reaches("Applied")
        assert await site.names("ConfigMap") == {"y"}

        await site.withdraw()
        await site.deliver(config_map("marker", site.namespace), work="marker")
    added = [obj["metadata"]["name"] for change, obj in seen if change == "ADDED"]
    assert [name for name in added if name in "xy"] == ["x", "y"]
    assert (await site.names("ConfigMap"), await site.record()) == ({"marker"}, None)


async def test_a_kill_while_an_object_is_made_anew_leaks_nothing(site, tmp_path):
    async with proxied(site, tmp_path) as proxy:
        await site.deliver(
            config_map("x", site.namespace), options=[option("configmaps", **strategy("ServerSideApply"))]
        )
        unanswered = proxy.hold_reply(method="PATCH", path=f"/{site.namespace}/configmaps/x")
        await site.member.delete("ConfigMap", "x", site.namespace)
        await eventually(lambda: site.get("ConfigMap", "x"))
        await process_for(site).kill()
        unanswered.release()
        await site.close()
        await proxy.start()
        await eventually(site.work, equals=None)
    assert (await site.names("ConfigMap"), await site.record()) == (set(), None)


@slow_by_pull("site")
async def test_a_restart_at_rest_writes_nothing(site, tmp_path):
    here = site.namespace
    ignoring = strategy("ServerSideApply", ignoreFields=[{"condition": "OnSpokePresent", "jsonPaths": [".data.a"]}])
    options = [
        option("deployments.apps", "applied", **strategy("ServerSideApply")),
        option(
            "deployments.apps", **paths(seen=".status.observedGeneration"), **cel(Seen="has(object.status.conditions)")
        ),
        option("configmaps", "ignoring", **ignoring),
        option("configmaps", "seed", **strategy("CreateOnly")),
        option("configmaps", "read", **strategy("ReadOnly")),
    ]
    manifests = (
        named("v1", "Namespace", here),
        *(deployment(name, here, replicas=0) for name in ("updated", "applied")),
        *(config_map(name, here, a="1") for name in ("ignoring", "seed", "read")),
        named("v1", "Service", "web", here, spec={"type": "NodePort", "ports": [{"port": 80}]}),
        named("v1", "Secret", "key", here, stringData={"a": "1"}),
    )
    async with proxied(site, tmp_path) as proxy:
        await site.deliver(*manifests, options=options)
        await site.reaches("Seen")
        for name in ("updated", "applied"):
            await eventually(lambda name=name: site.state(name, "values"), equals={"seen": 1})
        await process_for(site).kill()
        proxy.requests.clear()
        async with site.fleet.hub.recording("ManifestWork", site.cluster) as seen:
            await proxy.start()
            await eventually(lambda: proxy.seen(watch=True, path=f"/{here}/configmaps"))
            # Only a pass over the whole work can report this, so the first one is over by then.
            await site.member.create(config_map("read", here))
            await site.reaches("Available")
        ours = [each for each in proxy.seen(method=WRITES) if here in each.path]
    assert [each.path.endswith(f"{site.name()}/status") for each in ours] == [True]  # the newcomer's uid
    assert len([obj for _, obj in seen if obj["metadata"]["name"] == site.name()]) == 1


async def test_a_work_that_is_merely_missing_deletes_nothing_until_its_record_is_deleted(site):
    await site.deliver(config_map("returns", site.namespace), work="returns")
    await site.deliver(config_map("lost", site.namespace), work="lost")
    uid = await site.get("ConfigMap", "returns", "metadata", "uid")
    await site.fleet.control_plane.kill()
    for work in ("returns", "lost"):
        await site.fleet.hub.patch("ManifestWork", site.name(work), site.cluster, {"metadata": {"finalizers": None}})
        await site.withdraw(work)
    await site.fleet.control_plane.start()
    for work in ("returns", "lost"):
        await event(site.fleet, site.cluster, "AppliedManifestWorkOrphaned", site.name(work))
    assert await site.names("ConfigMap") == {"returns", "lost"}

    await site.deliver(config_map("returns", site.namespace), work="returns")
    assert "escadre.io/orphaned-since" not in (await site.record("returns"))["metadata"]["annotations"]
    await site.member.delete("AppliedManifestWork", (await site.record("lost"))["metadata"]["name"])
    await eventually(lambda: site.record("lost"), equals=None)
    assert await site.names("ConfigMap") == {"returns"}
    assert await site.get("ConfigMap", "returns", "metadata", "uid") == uid


@pytest.mark.parametrize("leaving", ["cleanly", "keeping", "without credentials", "without rights"])
@pytest.mark.slow
async def test_a_cluster_takes_its_works_and_their_namespace_along(fleet, spare, namespace, leaving):
    name, hub = f"c{namespace}", fleet.hub
    await fleet.escadre("join", name, "--cluster-kubeconfig", spare.kubeconfig)
    site = Site(fleet, name, namespace, spare)
    await eventually(lambda: hub.get("Namespace", name))
    await site.deliver(config_map(name, "default"))
    assert await fleet.holders("Namespace", name, "") == set()

    if leaving == "keeping":
        await hub.patch("Cluster", name, "", {"metadata": {"annotations": {"escadre.io/keep-workloads": "true"}}})
    elif leaving == "without credentials":
        await hub.delete("Secret", name, "karmada-cluster")
        await readiness(fleet, name, "False")
    elif leaving == "without rights":
        await spare.delete("ClusterRoleBinding", f"karmada-controller-manager:karmada-{name}")
        await hub.patch("Cluster", name, "", {"metadata": {"annotations": {"escadre.io/abandoned": "true"}}})
    await hub.delete("Cluster", name)
    await eventually(site.work, equals=None)
    await eventually(lambda: hub.get("Cluster", name), equals=None)

    assert await hub.get("Namespace", name) is None
    left = await field(spare, "ConfigMap", name, "default", "metadata")
    assert (left is None, "ownerReferences" in (left or {})) == (leaving == "cleanly", leaving.startswith("without"))
    assert (await site.record() is not None) == leaving.startswith("without")
