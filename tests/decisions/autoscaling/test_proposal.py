"""From pods to sums, and from sums to a proposal."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from escadre.api.autoscaling import FederatedHPA
from escadre.api.meta import parse, wire
from escadre.api.metrics_report import MetricQuery, MetricSample, PodSums, WorkloadSample
from escadre.decisions.autoscaling.pod_sums import Reading, pod_of, sum_pods
from escadre.decisions.autoscaling.proposal import propose
from harness.autoscalers import autoscaler, external, of_container, of_object, of_pods, of_resource
from harness.manifests import deployment

WEB, NOW = deployment("web", "shop"), datetime(2030, 1, 1, tzinfo=UTC)
HALF = of_resource(utilization=50)


def pods(count, percent=0, *, missing=0, unready=0, **more):
    """Each pod requests 100m."""

    def sums(number, each=0):
        return PodSums(pods=number, usage=number * each, requests=number * 100)

    return MetricSample(counted=sums(count, percent), missing=sums(missing), unready=sums(unready), **more)


def value(amount):
    return MetricSample(error="no adapter") if amount is None else MetricSample(value=amount * 1000)


def proposal(metrics, current, clusters, *, silent=False, **spec):
    """`clusters` gives each one's replicas, and then its samples."""
    spec = parse(autoscaler(WEB, *metrics, **spec), FederatedHPA).spec
    samples = {
        f"c{index}": WorkloadSample(id="", replicas=n, status_replicas=n, ready_pods=n, metrics=tuple(each))
        for index, (n, *each) in enumerate(clusters)
    }
    return propose(
        spec,
        current,
        Fraction(sum(each[0] for each in clusters), current),
        samples,
        share=Fraction(1, 2 if silent else 1),
    )


CPU_CASES = {
    "divided, all at 100%": (4, [(2, pods(2, 100))] * 2, False, 8),
    "duplicated, all at 75%": (3, [(3, pods(3, 75))] * 2, False, 5),
    "low, beside a cluster without metrics": (10, [(5, pods(5, 20)), (5, pods(0, missing=5))], False, 10),
    "high, beside a cluster without metrics": (10, [(5, pods(5, 150)), (5, pods(0, missing=5))], False, 15),
    "high, beside a silent cluster": (10, [(5, pods(5, 100))], True, 20),
    "low, beside a silent cluster": (10, [(5, pods(5, 20))], True, 10),
    "low, with every cluster heard": (10, [(5, pods(5, 20))] * 2, False, 4),
    "exactly on target, with pods that have no sample": (10, [(10, pods(2, 50, missing=8))], False, 10),
    "at the edge of the tolerance": (10, [(10, pods(10, 55))], False, 10),
    "just past it": (10, [(10, pods(10, 56))], False, 12),
    "unready pods count as idle against a rise": (10, [(10, pods(5, 100, unready=5))], False, 10),
    "unready pods stay out of a fall": (10, [(10, pods(5, 20, unready=5))], False, 2),
    "one missing pod damps a fall": (10, [(10, pods(9, 10, missing=1))], False, 4),
    "stand-ins never turn a rise into a fall": (10, [(10, pods(3, 100, missing=1))], False, 10),
    "no counted pod": (10, [(10, pods(0, missing=10))], False, None),
    "a container without the request": (10, [(10, pods(10, 100, lacks_request="proxy"))], False, None),
}


@pytest.mark.parametrize(("current", "clusters", "silent", "expected"), CPU_CASES.values(), ids=CPU_CASES)
def test_utilization(current, clusters, silent, expected):
    assert proposal([HALF], current, clusters, silent=silent).replicas == expected


HITS, HITS_EACH = of_object(WEB, "hits", value=100), of_object(WEB, "hits", average=10)
OTHER_CASES = {
    "an average needs no request": ([of_resource(average="50m")], 4, [(4, pods(4, 100, lacks_request="app"))], 8),
    "a missing pod uses the target average": ([of_pods("a", average="100m")], 4, [(4, pods(3, 10, missing=1))], 2),
    "a sample without the container": ([of_container("a", average=1)], 4, [(4, pods(4, lacks_container=True))], None),
    "objects' values are added": ([HITS], 4, [(2, value(100)), (2, value(200))], 12),
    "an average is divided by the copies once": ([HITS_EACH], 2, [(2, value(60))] * 2, 6),
    "a sum that lacks a cluster does not lower": ([HITS_EACH], 4, [(2, value(10)), (2, value(None))], 4),
    "but it raises": ([HITS_EACH], 4, [(2, value(70)), (2, value(None))], 7),
    "the largest external value counts": ([external("q", average=10)], 4, [(2, value(90)), (2, value(80))], 9),
    "an empty queue": ([external("q", value=10)], 4, [(4, value(0))], 0),
    "the largest proposal wins": ([HALF, HITS_EACH], 4, [(4, pods(4, 75), value(90))], 9),
    "with one metric failing, another raises": ([HALF, HITS], 4, [(4, pods(4, 75), value(None))], 6),
    "but does not lower": ([HALF, HITS], 4, [(4, pods(4, 10), value(None))], None),
}


@pytest.mark.parametrize(("metrics", "current", "clusters", "expected"), OTHER_CASES.values(), ids=OTHER_CASES)
def test_other_metrics(metrics, current, clusters, expected):
    assert proposal(metrics, current, clusters).replicas == expected


def test_each_direction_has_its_tolerance():
    behavior = {"scaleUp": {"tolerance": "0.01"}, "scaleDown": {"tolerance": "500m"}}
    counts = [proposal([HALF], 10, [(10, pods(10, each))], behavior=behavior).replicas for each in (52, 25, 24)]
    assert counts == [11, 10, 5]


def test_the_status_shows_what_was_measured_and_a_failure_names_the_cluster():
    found = proposal([HALF, HITS], 10, [(10, pods(5, 150, missing=5), value(None))])
    current = {"averageUtilization": 150, "averageValue": "150m"}
    assert wire(found.figures) == [{"type": "Resource", "resource": {"name": "cpu", "current": current}}, {"type": ""}]
    assert found.failure.reason == "FailedGetObjectMetric"
    assert found.failure.message.endswith("c0 says: no adapter")


amounts, counts = st.integers(-(2**62), 2**62), st.integers(0, 2**31 - 1)
any_sums = st.builds(PodSums, pods=counts, usage=amounts, requests=st.integers(0, 2**62))
any_sample = st.builds(MetricSample, counted=any_sums, missing=any_sums, unready=any_sums, value=st.none() | amounts)


@given(
    st.sampled_from([HALF, HITS, HITS_EACH, of_pods("a", average="1n"), external("q", value="1E")]),
    st.integers(1, 1000),
    st.lists(st.tuples(st.integers(1, 1000), any_sample), min_size=1, max_size=3),
)
def test_whatever_the_others_report_a_silent_cluster_is_not_shrunk(metric, current, clusters):
    replicas = proposal([metric], current, clusters, silent=True).replicas
    assert replicas is None or replicas >= current


def group_of(*, phase="Running", age=600, ready=True, changed=None, window=60, name="cpu", deleting=False):
    """`age`, `changed` and `window` are seconds before now."""

    def ago(seconds):
        return (NOW - timedelta(seconds=seconds)).isoformat()

    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": ago(age if changed is None else changed)}
    status = {"phase": phase, "startTime": ago(age), "conditions": [] if ready is None else [condition]}
    metadata = {"name": "a"} | ({"deletionTimestamp": ago(0)} if deleting else {})
    pod = pod_of({"metadata": metadata, "spec": {"containers": [{"name": "app"}]}, "status": status})
    readings = {"a": Reading(1, NOW - timedelta(seconds=window))} if window else {}
    sample = sum_pods(MetricQuery(type="Resource", name=name), [pod], readings, NOW)
    return next((group for group in ("counted", "missing", "unready") if getattr(sample, group).pods), "ignored")


@pytest.mark.parametrize(
    ("pod", "group"),
    [
        ({}, "counted"),
        ({"deleting": True}, "ignored"),
        ({"phase": "Failed"}, "ignored"),
        ({"phase": "Pending", "window": 0}, "unready"),
        ({"window": 0}, "missing"),
        ({"ready": None}, "unready"),
        ({"age": 100, "ready": False}, "unready"),
        ({"age": 100, "ready": False, "name": "memory"}, "counted"),
        ({"age": 100, "changed": 30}, "unready"),
        ({"age": 100, "changed": 90}, "counted"),
        ({"ready": False, "changed": 590}, "unready"),
        ({"ready": False, "changed": 100}, "counted"),
    ],
)
def test_a_pod_is_sorted_by_the_first_rule_that_fits(pod, group):
    assert group_of(**pod) == group


def test_requests_are_those_of_the_containers_in_question():
    asking = {"resources": {"requests": {"cpu": "250m"}}}
    spec = {"containers": [{"name": "app", **asking}, {"name": "proxy"}], "initContainers": [{"name": "i", **asking}]}
    pod = pod_of({"metadata": {"name": "a"}, "spec": spec})
    whole = sum_pods(MetricQuery(type="Resource", name="cpu"), [pod], {}, NOW)
    one = sum_pods(MetricQuery(type="ContainerResource", name="cpu", container="app"), [pod], {}, NOW)
    assert (whole.lacks_request, one.lacks_request, one.missing.requests) == ("proxy", "", 250)


@pytest.mark.parametrize(
    ("own", "container", "expected"),
    [({}, "", 300), ({}, "proxy", 100), ({"cpu": 1}, "", 1000), ({"cpu": 1}, "app", 200)],
)
def test_sidecars_and_a_pods_own_requests_count(own, container, expected):
    def asking(name, cpu, **more):
        return {"name": name, "resources": {"requests": {"cpu": cpu} if cpu else {}}, **more}

    sidecars = [asking("proxy", "100m", restartPolicy="Always"), asking("logs", "", restartPolicy="Always")]
    spec = {"containers": [asking("app", "200m")], "initContainers": [asking("setup", "4"), *sidecars]}
    pod = pod_of({"metadata": {"name": "a"}, "spec": spec | {"resources": {"requests": own}}})
    query = MetricQuery(type="ContainerResource" if container else "Resource", name="cpu", container=container)
    sample = sum_pods(query, [pod], {}, NOW)
    assert (sample.missing.requests, sample.lacks_request) == (expected, "")


def test_a_metrics_selector_is_sent_as_a_query():
    terms = [{"key": "a", "operator": "NotIn", "values": ["x", "y"]}, {"key": "b", "operator": "DoesNotExist"}]
    metric = of_pods("hits", {"matchLabels": {"verb": "GET"}, "matchExpressions": terms}, average=1)
    assert parse(autoscaler(WEB, metric), FederatedHPA).request.metrics[0].selector == "verb=GET,a notin (x,y),!b"
