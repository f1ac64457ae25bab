"""What an autoscaler's clusters have reported, and which of them are silent."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction

from escadre.api.binding import Binding
from escadre.api.metrics_report import MetricsRequest, WorkloadSample
from escadre.api.placement import Placement
from escadre.decisions.autoscaling.proposal import Failure
from escadre.decisions.removal import manifest_of
from escadre.decisions.scheduling.candidates import ReplicaStrategy, strategy_of
from escadre.pipeline import tables
from escadre.pipeline.autoscaling.reports import REPORTS_OF
from escadre.pipeline.autoscaling.targets import ScaleTarget, clusters_of
from escadre.pipeline.view import HubView
from escadre.unreadable import why_unreadable

_SLACK = timedelta(seconds=5)


@dataclass
class Samples:
    answers: dict[str, WorkloadSample] = field(default_factory=dict)
    silent: dict[str, Failure] = field(default_factory=dict)  # each message reads on from the cluster's name
    awaited: bool = False  # whether a cluster that was only just asked has yet to answer


def gather(view: HubView, request: MetricsRequest, binding: Binding, asked_at: datetime) -> Samples:
    found, patience = Samples(), timedelta(seconds=view.delays.metrics_period) + _SLACK
    is_new = view.now < asked_at + patience
    for name in sorted(clusters_of(binding)):
        cluster = view.cluster(name)
        if cluster is None or not cluster.ready:
            found.silent[name] = Failure("FailedGetScale", "is not Ready")
            continue
        pull = cluster.spec.sync_mode == "Pull"
        sample, measured_at = _sample(view, name, request)
        is_old = measured_at is None or abs(view.now - measured_at) > 2 * patience
        # An agent reports in every round, which shows that it is alive. The control plane reports only changes, so an
        # old sample of a push member holds, once the control plane has had the time to take it again.
        if sample is None or (is_old and (pull or is_new)):
            found.awaited |= is_new
            found.silent[name] = Failure("FailedGetScale", _why_silent(pull=pull, has_reported=sample is not None))
        elif sample.reason:
            found.silent[name] = Failure(sample.reason, sample.message)
        else:
            found.answers[name] = sample
    return found


def copies_per_replica(view: HubView, binding: Binding, target: ScaleTarget, samples: Samples) -> Fraction:
    """How many replicas the answering clusters run for each one of the template.

    While a count is on its way, or is held up, the samples still show an earlier one. Dividing them by the new count
    would make the same load ask for more in every round, so the placement has to tell.
    """
    shares, works = [each.replicas for each in binding.spec.clusters], view.works_of(binding.key)
    running = sum(each.replicas for each in samples.answers.values())
    duplicated = strategy_of(binding.spec.placement or Placement()) is ReplicaStrategy.DUPLICATED
    placed = max(shares) if duplicated else sum(shares)
    arrived = view.delivery_of(binding) and all(
        name in works and target.count_in(manifest_of(works[name])) == sample.replicas
        for name, sample in samples.answers.items()
    )
    if arrived:
        return Fraction(running, placed)  # This also holds where an override sets a cluster's count.
    return Fraction(len(samples.answers)) if duplicated else answering_share(binding, samples)


def answering_share(binding: Binding, samples: Samples) -> Fraction:
    """The part of all placed replicas that is on the answering clusters."""
    answering = sum(each.replicas for each in binding.spec.clusters if each.name in samples.answers)
    return Fraction(answering, sum(each.replicas for each in binding.spec.clusters))


def _sample(view: HubView, cluster: str, request: MetricsRequest) -> tuple[WorkloadSample | None, datetime | None]:
    for report in view.table(tables.METRICS_REPORTS).by(REPORTS_OF, cluster):
        sample = None if why_unreadable(report) else report.status.by_id.get(request.id)
        if sample and (sample.reason or len(sample.metrics) == len(request.metrics)):
            return sample, report.status.measured_at
    return None, None


def _why_silent(*, pull: bool, has_reported: bool) -> str:
    if not pull:
        return "has not been measured"
    if has_reported:
        return "has stopped reporting metrics (check its agent, and that agent's clock)"
    return "reports no metrics (its agent may be older than the control plane)"
