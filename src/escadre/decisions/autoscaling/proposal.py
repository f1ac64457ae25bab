"""The count that an autoscaler's metrics propose, from the sums that its members report. Amounts are thousandths."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from escadre.api.autoscaling import AutoscalerSpec, Behavior, Metric, MetricStatus, MetricTarget, MetricValue
from escadre.api.metrics_report import MetricSample, PodSums, WorkloadSample
from escadre.decisions.autoscaling.pod_sums import thousandths
from escadre.formats.quantities import format_quantity, parse_quantity

_DEFAULT_TOLERANCE = Fraction(1, 10)
_INT32_MAX = 2**31 - 1


class Failure(NamedTuple):
    """A condition's reason and message."""

    reason: str
    message: str


class Proposal(NamedTuple):
    """`replicas` is None if the count must stay as it is, because of `failure`."""

    replicas: int | None
    cause: str  # the metric that proposed most
    figures: tuple[MetricStatus, ...]
    failure: Failure | None  # of the first metric that failed
    gaps: Mapping[str, str]  # by cluster, a metric that it could not give, and why


class _Basis(NamedTuple):
    current: int
    copies: Fraction
    share: Fraction
    lowest: Fraction  # the ratios between which nothing changes
    highest: Fraction

    def tolerates(self, ratio: Fraction) -> bool:
        return self.lowest <= ratio <= self.highest

    def count_for(self, pods: Fraction) -> int:
        return max(0, math.ceil(pods / self.copies))


def propose(
    spec: AutoscalerSpec,
    current: int,
    copies: Fraction,
    samples: Mapping[str, WorkloadSample],
    *,
    share: Fraction = Fraction(1),
) -> Proposal:
    """`copies` is how many replicas the clusters in `samples` run for each one of the template.

    `share` is their part of all its replicas. If that is below 1, the proposal is never below the `current` count.
    """
    behavior = spec.behavior or Behavior()
    down, up = (_tolerance(each.tolerance) for each in (behavior.scale_down, behavior.scale_up))
    basis = _Basis(current, copies, share, 1 - down, 1 + up)
    complete = share == 1
    counts: list[tuple[int, str]] = []
    figures, failures, gaps = [], [], dict[str, str]()
    for index, metric in enumerate(spec.effective_metrics):
        title, answers = title_of(metric), {cluster: each.metrics[index] for cluster, each in samples.items()}
        errors = {cluster: each.error for cluster, each in answers.items() if each.error}
        gaps = {cluster: f"gives no {title} ({error})" for cluster, error in errors.items()} | gaps
        if metric.type in ("Object", "External"):
            outcome = _by_value(metric, basis, answers.values(), list(samples.values()))
            complete &= not errors
        else:
            outcome = _by_pods(metric, basis, list(answers.values()))
        if isinstance(outcome, str):
            cause = next((f"{outcome}; {cluster} says: {error}" for cluster, error in errors.items()), outcome)
            failures.append(Failure(f"FailedGet{metric.type}Metric", f"cannot get {title}: {cause}"))
            figures.append(MetricStatus(type=""))
        else:
            counts.append((outcome[0], title))
            figures.append(metric.status(outcome[1]))
    count, cause = max(counts, key=lambda each: each[0], default=(-1, ""))
    replicas = None if failures and count < current else count if complete else max(count, current)
    return Proposal(replicas, cause, tuple(figures), next(iter(failures), None), gaps)


def title_of(metric: Metric) -> str:
    query = metric.query
    if query.described_object:
        return f"{query.name} of the {query.described_object.kind} {query.described_object.name}"
    return f"{query.name} of the container {query.container}" if query.container else query.name


def _by_value(
    metric: Metric, basis: _Basis, answers: Iterable[MetricSample], samples: list[WorkloadSample]
) -> tuple[int, MetricValue] | str:
    if not (values := [each.value for each in answers if each.value is not None]):
        return "no cluster has a value"
    # Every cluster may be watching the same queue, so an external value is not added up.
    value, target = max(values) if metric.type == "External" else sum(values), metric.source.target
    if target.value is not None:
        if not (ready := sum(each.ready_pods for each in samples)):
            return "no pod is Ready"
        ratio = Fraction(value, thousandths(target.value))
        count = basis.current if basis.tolerates(ratio) else basis.count_for(ratio * ready)
        return count, MetricValue(value=_quantity(value))
    if metric.type == "External":  # The silent clusters' pods are taken to do their part of it.
        value = math.floor(value * basis.share)
    needed = Fraction(value, thousandths(target.average_value or 1))
    running = sum(each.status_replicas for each in samples)
    count = basis.current if running and basis.tolerates(needed / running) else basis.count_for(needed)
    return count, MetricValue(average_value=_quantity(-(-value // max(running, 1))))


def _by_pods(metric: Metric, basis: _Basis, answers: list[MetricSample]) -> tuple[int, MetricValue] | str:
    target = metric.source.target
    counted = _total(*(each.counted for each in answers))
    missing = _total(*(each.missing for each in answers))
    unready = _total(*(each.unready for each in answers))
    if any(each.lacks_container for each in answers):
        return "a pod has no such container"
    if target.average_utilization and (lacking := [each.lacks_request for each in answers if each.lacks_request]):
        return f"the container {lacking[0]} does not request it, so there is no utilization"
    if not counted.pods:
        return "no Ready pod has a value"
    if target.average_utilization and not counted.requests:
        return "the pods request none of it, so there is no utilization"
    figure = MetricValue(
        average_utilization=max(0, min(_utilization(counted), _INT32_MAX)) if target.average_utilization else None,
        average_value=_quantity(counted.usage // counted.pods, binary=metric.query.name == "memory"),
    )
    ratio = _ratio(counted, target)
    if not (missing.pods or (unready.pods and ratio > 1)):
        return basis.current if basis.tolerates(ratio) else basis.count_for(ratio * counted.pods), figure
    # The pods without a value are taken to speak against the change, so that they can only damp it.
    included = _total(counted, missing, unready) if ratio > 1 else _total(counted, _busy(missing, target))
    again = _ratio(included, target)
    count = basis.count_for(again * included.pods)
    agrees = (ratio - 1) * (again - 1) > 0 and (again - 1) * (count - basis.current) > 0
    return count if agrees and not basis.tolerates(again) else basis.current, figure


def _busy(sums: PodSums, target: MetricTarget) -> PodSums:
    if target.average_utilization:
        usage = sums.requests * max(100, target.average_utilization) // 100
    else:
        usage = sums.pods * thousandths(target.average_value or 1)
    return PodSums(pods=sums.pods, usage=usage, requests=sums.requests)


def _ratio(sums: PodSums, target: MetricTarget) -> Fraction:
    if target.average_utilization:
        return Fraction(_utilization(sums), target.average_utilization)
    return Fraction(sums.usage // sums.pods, thousandths(target.average_value or 1))


def _utilization(sums: PodSums) -> int:
    return 100 * sums.usage // sums.requests


def _total(*parts: PodSums) -> PodSums:
    return PodSums(
        pods=sum(each.pods for each in parts),
        usage=sum(each.usage for each in parts),
        requests=sum(each.requests for each in parts),
    )


def _tolerance(given: str | int | float | None) -> Fraction:
    return _DEFAULT_TOLERANCE if given is None else parse_quantity(given)


def _quantity(amount: int, *, binary: bool = False) -> str:
    """Memory is shown in whole bytes."""
    return format_quantity(Fraction(amount // 1000) if binary else Fraction(amount, 1000), binary=binary)
