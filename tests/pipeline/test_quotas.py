"""FederatedResourceQuota through all the stages, with no server."""

import os
import random
from datetime import timedelta

import pytest
from kinds.hubs import RestingHub
from kinds.samples import customization
from msgspec.structs import replace
from pipeline.test_stages import DOWN, gone

from escadre.api.binding import AggregatedStatus, TargetCluster
from escadre.api.meta import wire
from escadre.decisions.bindings import with_spec
from escadre.decisions.quota import usage_of
from escadre.decisions.quota_usage import RESERVATION_SECONDS
from escadre.formats.quantities import parse_quantity
from escadre.objects import Key, dig
from escadre.operations.snapshot.simulation import Simulation
from escadre.pipeline import tables
from escadre.pipeline.claims import CLAIMS_STAGE
from escadre.pipeline.stage import WriteFailed
from harness.capacity import DYNAMIC, federated_quota, member_quota, node, published
from harness.manifests import deployment, named, on, policy, weighted
from harness.placing import spread

BOTH, HALVES = on("paris", "tokyo"), weighted(paris=1, tokyo=1)
PARTS = """function GetComponents(widget)
  return {{name = 'all', replicas = widget.spec.size, replicaRequirements = {resourceRequest = {cpu = 1}}}}
end"""
COUNT = "function GetReplicas(widget) return widget.spec.size, {resourceRequest = {cpu = 1}} end"


def member(name, cpu=64, **options):
    return published(name, [node("n", cpu)], **options)


def web(replicas, cpu="1", name="web", image="app:1"):
    return deployment(name, "shop", replicas, image, {"cpu": cpu})


def widget(size):
    return named("example.com/v1", "Widget", "w", "shop", spec={"size": size})


def placed(template, placement, **spec):
    return template, policy(template["metadata"]["name"], "shop", template, placement=placement, **spec)


def quota(cpu, **more):
    return federated_quota("shop", {"cpu": cpu}, **more)


class QuotaHub(RestingHub):
    def running(self, template):
        """By cluster, the replicas that it is sent and the CPUs of each."""
        requests = "spec", "template", "spec", "containers"
        return {
            name: (copy["spec"]["replicas"], dig(copy, *requests)[0]["resources"]["requests"]["cpu"])
            for name, copy in self.copies(template).items()
        }

    def failure(self, template):
        failure = self.view.deliveries.get(self.binding(template).key).failure
        return failure and f"{failure.reason}: {failure.message}"

    async def used(self):
        [write] = (await self.decide("quota-status", Key("shop", "team"))).writes
        return write.wanted.status.overall_used


@pytest.fixture
async def hub():
    hub = QuotaHub()
    await hub.change(member("paris"), member("tokyo"), member("ohio"))
    yield hub
    await hub.view.interpreters.close()


@pytest.mark.parametrize(
    ("placement", "overall", "used"),
    [
        (HALVES, {"cpu": 9, "memory": "1Gi"}, {"cpu": "1500m"}),
        (BOTH, {"requests.cpu": 3, "pods": 6, "limits.cpu": 1}, {"requests.cpu": "3", "pods": "6"}),
        (BOTH, {"count/pods": 6, "gpu.deviceclass.resource.k8s.io/devices": 1}, {"count/pods": "6"}),
        (BOTH, {"requests.cpu": "2999m"}, {}),
        (BOTH, {"pods": 5}, {}),
    ],
)
async def test_usage_is_what_is_assigned_and_may_equal_the_limit(hub, placement, overall, used):
    await hub.change(federated_quota("shop", overall), *placed(web(3, "500m"), placement))
    assert await hub.used() == used
    assert bool(hub.copies(web(3))) == bool(used) == (hub.failure(web(3)) is None)


@pytest.mark.parametrize(
    ("placement", "before", "after"), [(HALVES, 4, 6), (BOTH, 2, 3)], ids=["divided", "duplicated"]
)
async def test_no_part_of_a_refused_scale_up_is_granted_and_other_edits_go_on(hub, placement, before, after):
    await hub.change(quota(5), *placed(web(before), placement))
    await hub.change(web(after, image="app:2"))
    assert hub.running(web(0)) == {"paris": (2, "1"), "tokyo": (2, "1")}
    assert "app:2" in str(hub.copies(web(0))["paris"])
    assert hub.failure(web(0)) == (
        "QuotaExceeded: The FederatedResourceQuota team limits cpu to 5, and has no room for 2 more. "
        "That would make 6 in all."
    )
    await hub.change(quota(6))
    assert (hub.running(web(0)), hub.failure(web(0))) == ({"paris": (3, "1"), "tokyo": (3, "1")}, None)


@pytest.mark.parametrize(
    "release", [quota(8), gone(quota(0)), web(4), web(2, "2")], ids=["raised", "gone", "undone", "fewer"]
)
async def test_larger_requests_are_held_back_whatever_rebuilds_the_works(hub, release):
    await hub.change(quota(5), *placed(web(4), HALVES))
    await hub.change(web(4, "2"))
    await hub.change(placed(web(4), HALVES, preserveResourcesOnDeletion=True)[1])
    assert hub.running(web(0)) == {"paris": (2, "1"), "tokyo": (2, "1")}
    assert all(each.spec.preserve_resources_on_deletion for each in hub.view.works_of(hub.binding(web(0)).key).values())
    assert "no room for 4 more. That would make 8 in all. Its latest edit is held back" in hub.failure(web(0))
    await hub.change(release)
    template = hub.view.template_for(hub.binding(web(0)))["spec"]
    share = template["replicas"] // 2, template["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"]
    assert (hub.running(web(0)), hub.failure(web(0))) == ({"paris": share, "tokyo": share}, None)
    assert "escadre.io/edit-refused" not in hub.binding(web(0)).metadata.annotations


@pytest.mark.parametrize(("release", "cpu"), [(quota(8), "4"), (web(2, "1"), "1")], ids=["raised", "undone"])
async def test_a_cluster_that_missed_the_edit_before_a_refused_one_waits_and_catches_up(hub, release, cpu):
    await hub.change(quota(5), *placed(web(2, "2"), HALVES))
    key, store = hub.binding(web(0)).key, hub.simulation.store

    async def unless_for_tokyo(write, version):
        if write.table is tables.WORKS and write.wanted.metadata.namespace == "karmada-es-tokyo":
            raise WriteFailed("the connection broke")
        return await store(write, version)

    hub.simulation.store = unless_for_tokyo
    await hub.change(web(2, "1"))
    hub.simulation.store = store
    await hub.change(web(2, "4"))
    assert hub.running(web(0)) == {"paris": (1, "1"), "tokyo": (1, "2")}
    assert hub.view.deliveries.get(key).waits == {
        "tokyo": "waiting for room or quota for the template's latest edit; undo the edit, or make room for it"
    }
    await hub.change(release)
    assert (hub.running(web(0)), hub.failure(web(0))) == ({"paris": (1, cpu), "tokyo": (1, cpu)}, None)


@pytest.mark.parametrize("rules", [{"componentResource": PARTS}, {"replicaResource": COUNT}], ids=["set", "no revise"])
async def test_a_count_that_cannot_be_revised_does_not_slip_through(hub, rules):
    await hub.change(wire(customization(**rules)), quota(5), *placed(widget(2), BOTH))
    assert await hub.used() == {"cpu": "4"}
    await hub.change(widget(3))
    assert [each["spec"]["size"] for each in hub.copies(widget(0)).values()] == [2, 2]
    assert hub.failure(widget(0)).startswith("QuotaExceeded")


@pytest.mark.parametrize("rules", [{"componentResource": PARTS}, {"replicaResource": COUNT}], ids=["set", "count"])
async def test_a_new_interpreter_is_counted_and_holds_nothing_back(hub, rules):
    await hub.change(quota(1), *placed(widget(2), BOTH))
    await hub.change(wire(customization(**rules)))
    assert (await hub.used(), list(hub.copies(widget(0))), hub.failure(widget(0))) == (
        {"cpu": "4"},
        ["paris", "tokyo"],
        None,
    )


async def test_a_set_that_outgrows_its_cluster_stays_there_as_it_was(hub):
    one = on("paris", "tokyo") | DYNAMIC | spread(cluster=(1, 1))
    await hub.change(member("tokyo", 1), member("paris", 4), wire(customization(componentResource=PARTS)))
    await hub.change(*placed(widget(2), one))
    hub.view.capacity.forget(hub.binding(widget(0)).key)
    await hub.change(member("paris", 2), member("tokyo", 64), widget(5))
    assert {name: each["spec"] for name, each in hub.copies(widget(0)).items()} == {"paris": {"size": 2}}
    assert hub.failure(widget(0)).startswith("Unschedulable: The cluster paris has no room for its components to grow")
    await hub.change(member("paris", 3))
    assert {name: each["spec"] for name, each in hub.copies(widget(0)).items()} == {"paris": {"size": 5}}


async def test_a_divided_set_without_a_spread_is_warned_about(hub):
    await hub.change(wire(customization(componentResource=PARTS)), *placed(widget(2), HALVES))
    [warning] = [each for each in hub.simulation.history if each.event == "SetNotDivided"]
    assert "runs on each of 2 clusters" in warning.message


@pytest.mark.parametrize("wanted", [4, 9], ids=["at the limit", "with a refused scale-up"])
async def test_failover_works_at_the_limit(hub, wanted):
    hub.simulation.awaits_evictions = True
    await hub.change(quota(4), *placed(web(4), HALVES))
    await hub.change(web(wanted))
    tainted = member("paris")
    tainted["spec"]["taints"] = [DOWN]
    began = hub.view.time
    await hub.change(tainted)
    assert hub.binding(web(0)).spec.clusters == (TargetCluster(name="tokyo", replicas=4),)
    assert (hub.binding(web(0)).spec.replicas, bool(hub.failure(web(0)))) == (wanted, wanted > 4)
    assert hub.running(web(0)) == {"tokyo": (4, "1")}
    assert hub.view.time - began < timedelta(minutes=1), "the old copy must not have to wait out its grace period"


async def test_a_lowered_quota_evicts_nothing_and_refuses_only_increases(hub):
    await hub.change(*placed(web(3), BOTH))
    await hub.change(quota(1))
    assert "has 6 of cpu, and the limit is 1" in (await hub.decide("quotas", Key("shop", "team"))).reasons[-1].message
    await hub.change(web(2))
    assert (hub.running(web(0)), hub.failure(web(0))) == ({"paris": (2, "1"), "tokyo": (2, "1")}, None)
    await hub.change(placed(web(2), {})[1])
    assert (list(hub.running(web(0))), hub.failure(web(0))[:13]) == (["paris", "tokyo"], "QuotaExceeded")


async def test_those_that_wait_get_in_by_priority_and_one_that_does_not_fit_blocks_none(hub):
    urgent = {"schedulePriority": {"priorityClassSource": "KubePriorityClass", "priorityClassName": "high"}}
    await hub.change(named("scheduling.k8s.io/v1", "PriorityClass", "high", value=9), quota(2), *placed(web(2), HALVES))
    waiting = {"a": (2, {}), "huge": (3, urgent), "z": (2, urgent)}
    for name, (replicas, spec) in waiting.items():
        await hub.change(*placed(web(replicas, name=name), HALVES, **spec))
    await hub.change(gone(web(0)))
    assert [name for name in waiting if hub.copies(web(0, name=name))] == ["z"]


async def test_a_finished_job_stops_counting(hub):
    job = named("batch/v1", "Job", "once", "shop", spec={"parallelism": 2, "template": web(0)["spec"]["template"]})
    await hub.change(quota(4), *placed(job, BOTH))
    await hub.change(*placed(web(2), HALVES))
    binding, done = hub.binding(job), {"conditions": [{"type": "Complete", "status": "True"}]}
    assert (usage_of(binding)["cpu"], hub.copies(web(0))) == (4000, {})
    reports = (AggregatedStatus(cluster_name="paris", status=done),)
    hub.view.write(
        tables.BINDINGS, binding.key, replace(binding, status=replace(binding.status, aggregated_status=reports))
    )
    await hub.change()
    assert len(hub.copies(web(0))) == 2


async def test_a_binding_that_another_scheduler_places_is_counted(hub):
    await hub.change(quota(4), *placed(web(9), HALVES, schedulerName="mine"))
    theirs = with_spec(hub.binding(web(0)), clusters=(TargetCluster(name="paris", replicas=9),))
    hub.view.write(tables.BINDINGS, theirs.key, theirs)
    await hub.change(*placed(web(1, name="late"), HALVES))
    assert (await hub.used(), hub.running(web(0)), hub.copies(web(0, name="late"))) == (
        {"cpu": "9"},
        {"paris": (9, "1")},
        {},
    )


async def test_a_write_whose_reply_is_lost_counts_until_it_can_no_longer_land(hub):
    def loses_reply(write):
        if write.table is tables.BINDINGS:
            raise ConnectionError
        return True

    lost, other = web(2, name="lost"), web(2, name="other")
    await hub.change(quota(2), placed(lost, HALVES)[1])
    notify, runner = hub.view.notify, Simulation(hub.view, stores=loses_reply)
    hub.apply(lost)
    with pytest.raises(ConnectionError):
        await runner.run(CLAIMS_STAGE, gone(lost))
    hub.view.notify = notify
    await hub.change(*placed(other, HALVES))
    assert hub.failure(other).startswith("QuotaExceeded")
    assert hub.view.quota_usage.expire(hub.view.now.timestamp() + RESERVATION_SECONDS)
    assert (await hub.decide("bindings", hub.binding(other).key)).writes[0].wanted.spec.clusters


async def test_a_burst_is_counted_against_the_limits_of_a_members_quota(hub):
    await hub.change(member("paris", quotas=[member_quota("shop", {"limits.cpu": 9}, {"limits.cpu": 0})]))
    burst = [web(1, name=f"w{index}") for index in range(4)]
    for each in burst:
        each["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {"cpu": "4"}
    await hub.change(*burst, policy("all", "shop", *burst, placement=on("paris") | DYNAMIC))
    assert [bool(hub.copies(each)) for each in burst] == [True, True, False, False]
    assert "limits.cpu in its ResourceQuota team: 9 left, 8 just promised, 4 a replica" in hub.failure(burst[3])


async def test_an_assignment_bounds_free_room_before_its_member_has_reported(hub):
    limited = web(8)
    limited["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {"cpu": "2"}
    assignments = {"paris": {"requests.cpu": 1}, "tokyo": {"limits.cpu": 12}}
    await hub.change(federated_quota("shop", {"requests.cpu": 99, "limits.cpu": 99}, **assignments))
    await hub.change(*placed(limited, BOTH | DYNAMIC))
    assert "paris has room for 1 (cpu in its ResourceQuota team: 1 left" in hub.failure(limited)
    assert "tokyo has room for 6 (limits.cpu in its ResourceQuota team: 12 left" in hub.failure(limited)
    assignments["paris"] = {"requests.cpu": 2}
    await hub.change(federated_quota("shop", {"requests.cpu": 99, "limits.cpu": 99}, **assignments))
    assert hub.running(limited) == {"paris": (2, "1"), "tokyo": (6, "1")}


async def test_only_listed_clusters_get_a_resource_quota_also_when_they_join_later(hub):
    def assigned():
        works = (work for work in hub.view.works.all() if not work.deleting)
        manifests = ((work.key.namespace[11:], work.spec.workload.manifests[0]) for work in works)
        return {name: each["spec"]["hard"] for name, each in manifests if each["kind"] == "ResourceQuota"}

    await hub.change(quota(9, paris={"cpu": 1}, oslo={"cpu": 2}))
    assert assigned() == {"paris": {"cpu": 1}}
    await hub.change(member("oslo"))
    assert assigned() == {"paris": {"cpu": 1}, "oslo": {"cpu": 2}}
    await hub.change(quota(9, oslo={"cpu": 3}))
    assert assigned() == {"oslo": {"cpu": 3}}
    await hub.change(gone(quota(0)), federated_quota("kube-system", {"pods": 0}, paris={"pods": 0}))
    assert assigned() == {}


@pytest.mark.parametrize("seed", range(int(os.environ.get("QUOTA_SEEDS", "6"))))
async def test_usage_never_passes_a_quota_through_our_own_decisions(hub, seed):
    """What members are sent is added up from the Works, so an edit that slipped past its binding would show."""
    dice, names, limit, refusals = random.Random(seed), "abcd", 6, 0
    hub.simulation.awaits_evictions = True

    def sent():
        templates = [web(0, name=name) for name in names]
        shares = (
            hub.running(each).get(target.name, (0, 0))
            for each in templates
            if (binding := hub.binding(each))
            for target in binding.spec.clusters
        )
        return sum(replicas * parse_quantity(cpu) for replicas, cpu in shares)

    def change():
        template = web(dice.randint(0, 5), dice.choice(["500m", "1", "2"]), dice.choice(names))
        where = on(*dice.sample(["paris", "tokyo", "ohio"], dice.randint(1, 3)))
        placement = where | dice.choice([{}, {"replicaScheduling": {}}, DYNAMIC, spread(cluster=(1, 2))])
        cluster = member(dice.choice(["paris", "tokyo"]), dice.choice([4, 64]))
        cluster["spec"]["taints"] = dice.choice([[], [DOWN]])
        return dice.choice([template] * 4 + [placed(template, placement)[1]] * 3 + [gone(template), cluster])

    await hub.change(quota(limit), *(placed(web(0, name=name), HALVES)[1] for name in names))
    for _ in range(25):
        before = sent()
        if dice.random() < 0.15:
            await hub.change(quota(limit := dice.randint(2, 12)))
        await hub.change(*(change() for _ in range(dice.randint(1, 4))))
        assert sent() <= max(limit, before)
        assert sum(usage_of(each).get("cpu", 0) for each in hub.view.bindings.all()) == sent() * 1000
        refusals += any(each.failure and each.failure.reason == "QuotaExceeded" for each in hub.view.deliveries.all())
    assert refusals
