"""The autoscalers' stages with no server, on a clock that the test moves."""

from datetime import UTC, datetime, timedelta

import pytest
from kinds.hubs import RestingHub
from msgspec.structs import replace
from pipeline.test_stages import STAGE, cluster, gone

from escadre.api import marks
from escadre.api.meta import wire
from escadre.api.metrics_report import MetricSample, MetricsReportStatus, PodSums, WorkloadSample
from escadre.objects import Key, dig
from escadre.operations.explain.evidence import examine
from escadre.operations.explain.why import tell
from escadre.pipeline import tables
from harness.autoscalers import AT_ONCE, autoscaler, cron, external, of_resource
from harness.manifests import config_map, deployment, on, policy, weighted
from harness.overrides import override

WEB, KEY = deployment("web", "shop", replicas=4), Key("shop", "web")
HALF = of_resource(utilization=50)


class ClockedHub(RestingHub):
    async def change(self, *objects):
        self.apply(*objects)
        await self.simulation.run_to_rest(waits=False)

    async def later(self, seconds=15, queue=None, **clusters):
        """Each cluster that is named reports (replicas, percent of CPU). Gives the count after the next round."""
        self.view.time += timedelta(seconds=seconds)
        for report in self.reports():
            if measured := clusters.get(report.metadata.namespace.removeprefix("karmada-es-")):
                pods, percent = measured
                metric = MetricSample(counted=PodSums(pods=pods, usage=pods * percent, requests=pods * 100))
                metric = metric if queue is None else MetricSample(value=queue * 1000)
                sample = WorkloadSample(id="", replicas=pods, status_replicas=pods, metrics=(metric,))
                samples = [replace(sample, id=request.id) for request in report.spec.requests]
                status = MetricsReportStatus(measured_at=self.view.stamp, samples=tuple(samples))
                self.view.write(tables.METRICS_REPORTS, report.key, replace(report, status=status))
        for stage in (STAGE["cronfederatedhpas"], STAGE["federatedhpas"]):
            for key in stage.keys(self.view):
                await self.simulation.run(stage, key)
        await self.change()
        return self.count

    @property
    def count(self):
        return self.view.templates.get(gone(WEB))["spec"]["replicas"]

    def reports(self):
        return self.view.table(tables.METRICS_REPORTS).all()

    def status(self, table=tables.FEDERATED_HPAS, name="web"):
        return wire(self.view.table(table).get(Key("shop", name)).status)

    def condition(self, kind, name="web"):
        return next(each for each in self.status(name=name)["conditions"] if each["type"] == kind)

    def runs(self):
        return {each["ruleName"]: each for each in self.status(tables.CRON_FEDERATED_HPAS)["executionHistories"]}

    def events(self):
        return [each.event for each in self.simulation.history if each.event]


@pytest.fixture
async def hub():
    hub = ClockedHub()
    hub.view.time, hub.view.delays.metrics_period = datetime(2030, 1, 1, 12, tzinfo=UTC), 15
    await hub.change(cluster("paris"), cluster("tokyo"), WEB, placed(weighted(paris=1, tokyo=1)))
    yield hub
    await hub.view.interpreters.close()


def placed(placement, **spec):
    return policy("web", "shop", WEB, placement=placement, **spec)


def scaler(**spec):
    return autoscaler(WEB, HALF, **{"behavior": AT_ONCE, **spec})


async def test_clusters_are_asked_only_while_an_autoscaler_names_their_workload(hub):
    assert hub.reports() == []
    await hub.change(scaler())
    assert sorted(each.metadata.namespace for each in hub.reports()) == ["karmada-es-paris", "karmada-es-tokyo"]
    await hub.change(placed(on("tokyo")))
    assert [each.metadata.namespace for each in hub.reports()] == ["karmada-es-tokyo"]
    assert await hub.later(tokyo=(4, 100)) == 8
    await hub.change(gone(scaler()))
    assert (hub.reports(), hub.count, hub.view.in_memory[tables.SCALING_HISTORIES].all()) == ([], 8, [])


async def test_large_requests_fill_further_reports_and_stay_where_they_are(hub):
    def pages():
        found = (each for each in hub.reports() if "paris" in each.metadata.namespace)
        return {request.autoscaler: each.metadata.name for each in found for request in each.spec.requests}

    many = [autoscaler(WEB, *[HALF] * 32, name=f"n{number:02}") for number in range(30)]
    await hub.change(*many)
    before = pages()
    assert (len(before), set(before.values())) == (30, {"autoscaling-1", "autoscaling-2"})
    assert hub.condition("ScalingActive", "n00")["reason"] == "AmbiguousSelector"
    await hub.change(gone(many[0]))
    assert pages().items() < before.items()


@pytest.mark.parametrize(
    ("placement", "running", "expected"), [(weighted(paris=1, tokyo=1), 2, 8), (on("paris", "tokyo"), 4, 8)]
)
async def test_a_count_that_has_yet_to_arrive_is_not_asked_for_again(hub, placement, running, expected):
    await hub.change(placed(placement), scaler())
    assert [await hub.later(paris=(running, 100), tokyo=(running, 100)) for _ in range(3)] == [expected] * 3


async def test_nor_is_it_asked_for_again_beside_a_silent_cluster(hub):
    await hub.change(cluster("tokyo", ready=False), scaler())
    assert [await hub.later(paris=(2, 100)) for _ in range(3)] == [8] * 3


@pytest.mark.parametrize("silent", [False, True])
@pytest.mark.parametrize(
    ("placement", "running", "queue", "expected"),
    [
        (on("paris", "tokyo"), (4, 4), 80, 4),
        (on("paris", "tokyo"), (4, 4), 100, 5),
        (weighted(paris=1, tokyo=1), (2, 2), 40, 4),
        (weighted(paris=1, tokyo=3), (1, 3), 60, 6),
    ],
)
async def test_a_silent_cluster_is_taken_to_work_on_its_share_of_a_queue(
    hub, placement, running, queue, expected, silent
):
    follower = autoscaler(WEB, external("queue", average=10), behavior=AT_ONCE)
    await hub.change(placed(placement))
    await hub.change(cluster("tokyo", ready=not silent), follower)
    assert await hub.later(queue=queue, paris=(running[0], 0), tokyo=(running[1], 0)) == expected


async def test_a_count_that_an_override_fixes_is_allowed_for(hub):
    fixed = {"plaintext": [{"operator": "replace", "path": "/spec/replicas", "value": 6}]}
    await hub.change(override("six", "shop", WEB, overriders=fixed), scaler())
    assert await hub.later(paris=(6, 75), tokyo=(6, 75)) == 6


async def test_a_change_begins_no_further_round(hub):
    await hub.change(scaler(behavior=None))
    assert await hub.later(paris=(2, 1000), tokyo=(2, 1000)) == 8
    assert [await hub.later(seconds) for seconds in (1, 14)] == [8, 16]


async def test_an_agent_that_reports_nothing_or_stops_is_silent(hub):
    await hub.change(scaler())
    assert await hub.later(paris=(2, 100)) == 4  # The first round waits for a cluster that was only just asked.
    assert await hub.later(paris=(2, 10)) == 4
    assert "tokyo reports no metrics (its agent may be older" in hub.condition("ScalingActive")["message"]
    assert await hub.later(paris=(2, 50), tokyo=(2, 50)) == 4
    assert hub.condition("ClustersReporting")["status"] == "True"
    assert await hub.later(60, paris=(2, 0)) == 4
    assert "tokyo has stopped reporting" in hub.condition("ClustersReporting")["message"]
    assert await hub.later(paris=(2, 100)) == 8
    assert await hub.later(60) == 8
    assert hub.condition("AbleToScale")["reason"] == "FailedGetScale"
    assert "ClusterSilent" in hub.events()


async def test_after_a_restart_old_samples_and_a_lost_window_lower_nothing(hub):
    await hub.change(cluster("paris", syncMode="Push"), placed(on("paris")), scaler(behavior=None))
    assert await hub.later(paris=(4, 10)) == 4
    hub.view.in_memory[tables.SCALING_HISTORIES].put(KEY, None)
    assert [await hub.later(seconds) for seconds in (3600, 30, 260, 15)] == [4, 4, 4, 1]


async def test_figures_alone_are_written_once_a_minute(hub):
    await hub.change(scaler())
    shown = []
    for percent in (50, 51, 52, 53, 54):
        await hub.later(paris=(2, percent), tokyo=(2, percent))
        shown.append(dig(hub.status()["currentMetrics"][0], "resource", "current", "averageUtilization"))
    assert shown == [50, 50, 50, 50, 54]


async def test_bounds_need_no_metrics_and_zero_is_left_alone(hub):
    await hub.change(cluster("paris", ready=False), cluster("tokyo", ready=False), scaler(maxReplicas=3))
    assert (hub.count, hub.condition("ScalingLimited")["reason"]) == (3, "TooManyReplicas")
    await hub.change(deployment("web", "shop", replicas=0))
    assert (hub.count, hub.condition("ScalingActive")["reason"]) == (0, "ScalingDisabled")


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([autoscaler(deployment("absent", "shop"), name="web")], "FailedGetScaleTargetRef"),
        ([config_map("web", "shop"), autoscaler(config_map("web", "shop"))], "FailedGetScale"),
        ([other := deployment("other", "shop"), autoscaler(other, name="web")], "FailedGetBinding"),
        (
            [other, policy("other", "shop", other, placement=on("oslo")), autoscaler(other, name="web")],
            "FailedGetTargetClusters",
        ),
    ],
)
async def test_an_autoscaler_says_why_it_cannot_scale(hub, objects, reason):
    await hub.change(*objects)
    await hub.later()
    assert (hub.condition("AbleToScale")["reason"], reason in hub.events()) == (reason, True)


def rule(name, schedule, **values):
    return {"name": name, "schedule": schedule, **values}


async def test_a_rule_writes_once_at_its_time_and_keeps_its_history(hub):
    rules = [
        rule("stop", "1 * * * *", targetReplicas=0, successfulHistoryLimit=1),
        rule("lost", "@hourly", timeZone="Europe/Pariss", targetReplicas=9),
        rule("first", "2 * * * *", targetReplicas=5),
        rule("second", "2 * * * *", targetReplicas=3),
    ]
    await hub.change(cron(WEB, *rules))
    assert hub.runs()["stop"] == {"ruleName": "stop", "nextExecutionTime": "2030-01-01T12:01:00Z"}
    assert (hub.runs()["lost"], "StartRuleFailed" in hub.events()) == ({"ruleName": "lost"}, True)
    assert [await hub.later(seconds) for seconds in (59, 2, 60)] == [4, 0, 3]
    await hub.change(WEB)
    assert [await hub.later(seconds) for seconds in (60, 3480)] == [4, 0]
    run = {"scheduleTime": "2030-01-01T13:01:00Z", "executionTime": "2030-01-01T13:01:01Z", "appliedReplicas": 0}
    assert hub.runs()["stop"]["successfulExecutions"] == [run]

    await hub.change(cron(WEB, rules[0] | {"suspend": True}))
    await hub.change(WEB)
    assert await hub.later(7200) == 4
    assert hub.runs() == {"stop": {"ruleName": "stop", "successfulExecutions": [run]}}


async def test_after_an_outage_each_rule_runs_once_and_the_latest_last(hub):
    await hub.change(cron(WEB, rule("day", "0 8 * * *", targetReplicas=9), rule("night", "@daily", targetReplicas=1)))
    assert await hub.later(3 * 86400) == 9
    assert [len(each["successfulExecutions"]) for each in hub.runs().values()] == [1, 1]


@pytest.mark.parametrize("names", ["ab", "ba"])
async def test_the_rules_of_several_objects_catch_up_in_one_order(hub, names):
    outer = rule("first", "0 1 * * *", targetMinReplicas=2), rule("last", "0 3 * * *", targetMaxReplicas=7)
    inner = rule("between", "0 2 * * *", targetMinReplicas=3, targetMaxReplicas=9)
    await hub.change(scaler(), cron(scaler(), *outer, name=names[0]), cron(scaler(), inner, name=names[1]))
    await hub.later(86400)
    spec = hub.view.table(tables.FEDERATED_HPAS).get(KEY).spec
    assert (spec.min_replicas, spec.max_replicas) == (3, 7)
    histories = (each for name in names for each in hub.status(tables.CRON_FEDERATED_HPAS, name)["executionHistories"])
    assert [len(each["successfulExecutions"]) for each in histories] == [1, 1, 1]


async def test_rules_move_an_autoscalers_bounds_unless_they_would_cross(hub):
    rules = [
        rule("raise", "1 * * * *", targetMinReplicas=6),
        rule("cross", "2 * * * *", targetMaxReplicas=5),
        rule("unlisted", "2 * * * *", targetMaxReplicas=5, failedHistoryLimit=0),
    ]
    await hub.change(scaler(), cron(scaler(), *rules))
    assert [await hub.later(60), await hub.later(60), await hub.later(1)] == [6, 6, 6]
    [failed] = hub.runs()["cross"]["failedExecutions"]
    assert failed["message"] == "the minimum 6 would be above the maximum 5"
    assert ("failedExecutions" in hub.runs()["unlisted"], "ScaleFailed" in hub.events()) == (False, True)


async def test_why_repeats_the_last_round_and_names_what_keeps_a_count_from_a_cluster(hub):
    label = {"labelsOverrider": [{"operator": "add", "value": {marks.RETAIN_REPLICAS: "true"}}]}
    evening = cron(scaler(), rule("evening", "0 19 * * *", timeZone="Europe/Paris", targetMaxReplicas=5))
    await hub.change(override("keep", "shop", WEB, overriders=label), scaler(maxReplicas=9), evening)
    await hub.later(30, paris=(2, 50))
    hub.view.delays.metrics_period = 0
    story = tell(await examine(hub.view, hub.view.templates.get(gone(WEB))))
    assert [each.message for each in story.autoscalers] == [
        "next sets the maximum to 5 at 2030-01-01 18:00 UTC (rule evening)",
        "keeps the count between 1 and 9, by cpu (now 50%, target 50%)",
    ]
    assert {each.cause for each in story.findings if each.level == "warning"} == {"ReplicasRetained", "ClusterSilent"}
