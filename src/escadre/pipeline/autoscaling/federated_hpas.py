"""FederatedHPAs: in each round, one reads its clusters' samples and sets its template's count."""

from collections.abc import Hashable, Mapping
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from escadre.api import marks
from escadre.api.autoscaling import FederatedHPA
from escadre.api.meta import with_condition
from escadre.decisions.autoscaling.behavior import Moment, Step, next_step, with_change, with_proposal, within_bounds
from escadre.decisions.autoscaling.history import ScalingHistory
from escadre.decisions.autoscaling.proposal import Failure, propose
from escadre.decisions.autoscaling.summary import (
    ABLE_TO_SCALE,
    CLUSTERS_REPORTING,
    SCALING_ACTIVE,
    SCALING_DISABLED,
    SCALING_LIMITED,
    Scaler,
    complaint,
    describe,
    trouble_of,
)
from escadre.decisions.removal import manifest_of
from escadre.objects import Key, Object, dig, ref_of
from escadre.pipeline import tables
from escadre.pipeline.autoscaling.reports import MAX_REQUEST_BYTES, is_too_large
from escadre.pipeline.autoscaling.samples import Samples, answering_share, copies_per_replica, gather
from escadre.pipeline.autoscaling.targets import (
    BY_TARGET_KIND,
    ScaleTarget,
    autoscalers_moved,
    autoscalers_of,
    clusters_of,
    find_target,
)
from escadre.pipeline.reasons import Code
from escadre.pipeline.stage import Result, Signal, Stage, present
from escadre.pipeline.view import HubView
from escadre.unreadable import require_readable
from escadre.wording import listed

_ROUNDS_BETWEEN_FIGURES = 4  # A status in which only the figures have moved is written this seldom.
_REPORTED = "metrics reported"
_MESSAGES = {
    "ReadyForNewScale": "nothing holds the count back",
    "ScaleUpStabilized": "a rise waits for the stabilization window",
    "ScaleDownStabilized": "a fall waits for the stabilization window",
    "DesiredWithinRange": "the metrics ask for a count that is allowed",
    "TooFewReplicas": "the count would be lower but for minReplicas",
    "TooManyReplicas": "the count would be higher but for maxReplicas",
    "ScaleUpLimit": "the count is rising as fast as it may",
    "ScaleDownLimit": "the count is falling as fast as it may",
}


class _Choice(NamedTuple):
    step: Step
    cause: str


class _Obstacle(NamedTuple):
    """It makes a condition False, and leaves the count as it is."""

    condition: str
    failure: Failure


async def _decide(view: HubView, key: Key, out: Result) -> None:
    autoscaler = view.table(tables.FEDERATED_HPAS).get(key)
    history: ScalingHistory | None = view.in_memory[tables.SCALING_HISTORIES].get(key)
    require_readable(autoscaler)
    if autoscaler is None or autoscaler.deleting:
        return out.write(tables.SCALING_HISTORIES, history, None)
    if (target := find_target(view, autoscaler)) is None:
        return None
    if view.delays.metrics_period:
        return _Round(view, autoscaler, history, target, out).run()
    return _preview(view, autoscaler, target, out)


def _preview(view: HubView, autoscaler: FederatedHPA, target: ScaleTarget | Failure, out: Result) -> None:
    """A preview cannot know what will be measured. It applies the bounds, and repeats what the last round found."""
    if isinstance(target, Failure):
        return out.add("warning", target.reason, autoscaler, target.message)
    title, template, replicas = f"its FederatedHPA {autoscaler.metadata.name}", target.template, target.replicas
    scaler = Scaler(autoscaler.kind, autoscaler.metadata.name, describe(autoscaler, replicas))
    out.fact(Code.AUTOSCALED, template, scaler)
    if rivalry := _rivalry(view, autoscaler):
        return out.add("warning", rivalry.reason, template, f"{title} does nothing: {rivalry.message}")
    if retained := _retained(view, target):
        out.add("warning", retained.reason, template, f"{title} cannot work: {retained.message}")
    if replicas and (trouble := trouble_of(autoscaler)):
        out.add("warning", trouble.reason, template, complaint(autoscaler, trouble))
    if replicas and (bounded := within_bounds(autoscaler.spec, replicas).replicas) != replicas:
        out.write(tables.TEMPLATES, template, target.scaled(bounded))
    return None


class _Round:
    def __init__(
        self,
        view: HubView,
        autoscaler: FederatedHPA,
        stored: ScalingHistory | None,
        target: ScaleTarget | Failure,
        out: Result,
    ) -> None:
        self._view, self._autoscaler, self._stored, self._target, self._out = view, autoscaler, stored, target, out
        self._now, self._period = view.now, timedelta(seconds=view.delays.metrics_period)
        self._status = replace(autoscaler.status, observed_generation=autoscaler.metadata.generation)
        self._replicas = 0 if isinstance(target, Failure) else target.replicas
        uids = autoscaler.metadata.uid, "" if isinstance(target, Failure) else target.template["metadata"]["uid"]
        fresh = ScalingHistory(key=autoscaler.key, uids=uids, proposals=(Moment(self._now, self._replicas),))
        self._history = stored if stored and stored.uids == uids else fresh

    def run(self) -> None:
        history, target, generation = self._history, self._target, self._autoscaler.metadata.generation
        # A limit such as "at most double in a round" means nothing if every change begins another round.
        if history.last_round == (generation, self._replicas) and history.next_round and history.next_round > self._now:
            return self._out.wake_at(history.next_round)
        self._out.wake_at(self._now + self._period)
        if isinstance(target, Failure):
            self._fail(ABLE_TO_SCALE, target)
        elif isinstance(outcome := self._choose(target), _Obstacle):
            self._fail(*outcome)
        elif outcome:
            self._carry_out(target, *outcome)
        self._out.then()
        return self._report()

    def _choose(self, target: ScaleTarget) -> _Choice | _Obstacle | None:
        autoscaler, replicas = self._autoscaler, self._replicas
        self._status = replace(self._status, current_replicas=replicas, desired_replicas=replicas)
        self._set(ABLE_TO_SCALE, True, "SucceededGetScale", "the template's count was read")
        if rivalry := _rivalry(self._view, autoscaler):
            return _Obstacle(SCALING_ACTIVE, rivalry)
        if replicas == 0:
            self._set(SCALING_ACTIVE, False, SCALING_DISABLED, "the template is scaled to 0, and is left so")
            return None
        if (bounded := within_bounds(autoscaler.spec, replicas)).limited:
            return _Choice(bounded, f"{replicas} is outside its bounds")
        if is_too_large(autoscaler.request):
            message = f"its metrics and their selectors take more than {MAX_REQUEST_BYTES // 1024} KiB"
            return _Obstacle(SCALING_ACTIVE, Failure("InvalidMetricSourceType", message))
        return self._measure(target)

    def _measure(self, target: ScaleTarget) -> _Choice | _Obstacle | None:
        view, autoscaler, spec = self._view, self._autoscaler, self._autoscaler.spec
        if (binding := view.binding_for(autoscaler.target)) is None:
            return _Obstacle(ABLE_TO_SCALE, Failure("FailedGetBinding", f"no policy places the {autoscaler.target}"))
        if not (clusters := clusters_of(binding)):
            message = f"the {autoscaler.target} has no replicas on any cluster"
            return _Obstacle(ABLE_TO_SCALE, Failure("FailedGetTargetClusters", message))
        if self._history.asked != (asked := (autoscaler.request.id, clusters)):
            self._history = replace(self._history, asked=asked, asked_at=self._now)
        samples = gather(view, autoscaler.request, binding, self._history.asked_at or self._now)
        if samples.awaited:
            self._out.wait_for(_REPORTED)
            self._status = autoscaler.status
            return None
        if retained := _retained(view, target):
            self._out.event("warning", retained.reason, autoscaler, retained.message)
        if obstacle := self._unusable(samples):
            self._remember(self._replicas)  # Clusters that return have yet to get their traffic back.
            return obstacle
        copies = copies_per_replica(view, binding, target, samples)
        proposal = propose(spec, self._replicas, copies, samples.answers, share=answering_share(binding, samples))
        lacking = self._note_lacking(samples.silent, proposal.gaps)
        if proposal.replicas is None:
            assert proposal.failure
            self._out.event("warning", "FailedComputeMetricsReplicas", autoscaler, proposal.failure.message)
            return _Obstacle(SCALING_ACTIVE, proposal.failure)
        if proposal.failure:
            self._out.event("warning", proposal.failure.reason, autoscaler, proposal.failure.message)
        notes = filter(None, (lacking, proposal.failure and proposal.failure.message))
        self._set(SCALING_ACTIVE, True, "ValidMetricFound", "; ".join(("the count follows the metrics", *notes)))
        self._status = replace(self._status, current_metrics=proposal.figures)
        proposed, history = Moment(self._now, proposal.replicas), self._history
        step = next_step(spec, self._replicas, proposed, history.proposals, history.changes)
        self._remember(proposal.replicas)
        rises = step.replicas > self._replicas
        return _Choice(step, f"{proposal.cause} is above its target" if rises else "every metric is below its target")

    def _unusable(self, samples: Samples) -> _Obstacle | None:
        for cluster, (reason, message) in samples.silent.items():
            if reason == "AmbiguousSelector" or (reason == "InvalidSelector" and not samples.answers):
                return _Obstacle(SCALING_ACTIVE, Failure(reason, f"{cluster} {message}"))
        if any(each.replicas for each in samples.answers.values()):
            return None
        message = "; ".join(filter(None, ("no cluster reports replicas", self._note_lacking(samples.silent, {}))))
        self._set(SCALING_ACTIVE, False, "FailedGetScale", message)
        return _Obstacle(ABLE_TO_SCALE, Failure("FailedGetScale", message))

    def _note_lacking(self, silent: Mapping[str, Failure], gaps: Mapping[str, str]) -> str:
        causes = {name: failure.message for name, failure in silent.items()} | dict(gaps)
        if not causes:
            self._set(CLUSTERS_REPORTING, True, "AllReporting", "every cluster reports every metric")
            return ""
        message = listed([f"{name} {cause}" for name, cause in causes.items()], separator="; ")
        message += "; the count is not lowered meanwhile" * bool(silent)
        self._fail(CLUSTERS_REPORTING, Failure("ClusterSilent" if silent else "MetricsMissing", message))
        return message

    def _carry_out(self, target: ScaleTarget, step: Step, cause: str) -> None:
        autoscaler, out, count = self._autoscaler, self._out, step.replicas
        able, limit = step.stabilized or "ReadyForNewScale", step.limited or "DesiredWithinRange"
        self._set(ABLE_TO_SCALE, True, able, _MESSAGES[able])
        self._set(SCALING_LIMITED, bool(step.limited), limit, _MESSAGES[limit])
        if count != self._replicas:
            if failure := out.try_write(tables.TEMPLATES, target.template, target.scaled(count)):
                message = f"the hub refuses the count {count}: {failure}"
                self._set(ABLE_TO_SCALE, False, "FailedUpdateScale", message)
                out.event("warning", "FailedRescale", autoscaler, message)
                count = self._replicas
            else:
                change = Moment(self._now, count - self._replicas)
                self._history = replace(self._history, changes=with_change(self._history.changes, change))
                self._set(ABLE_TO_SCALE, True, "SucceededRescale", f"the count was set to {count}")
                message = f"New size: {count}; reason: {cause}"
                out.event("notice", "SuccessfulRescale", autoscaler, message)
                out.event("notice", "SuccessfulRescale", target.template, message)
        self._status = replace(self._status, desired_replicas=count)
        done = autoscaler.metadata.generation, count
        self._history = replace(self._history, last_round=done, next_round=self._now + self._period)

    def _report(self) -> None:
        autoscaler, status, history = self._autoscaler, self._status, self._history
        if history.changes:
            status = replace(status, last_scale_time=history.changes[-1].time.replace(microsecond=0))
        only_figures = replace(status, current_metrics=autoscaler.status.current_metrics) == autoscaler.status
        is_soon = history.reported_at and self._now < history.reported_at + _ROUNDS_BETWEEN_FIGURES * self._period
        if status != autoscaler.status and not (only_figures and is_soon):
            self._out.write(tables.FEDERATED_HPAS, autoscaler, replace(autoscaler, status=status), part="status")
            history = replace(history, reported_at=self._now)
        self._out.write(tables.SCALING_HISTORIES, self._stored, history)

    def _remember(self, proposal: int) -> None:
        proposals = with_proposal(self._autoscaler.spec, self._history.proposals, Moment(self._now, proposal))
        self._history = replace(self._history, proposals=proposals)

    def _set(self, kind: str, holds: bool, reason: str, message: str) -> None:
        # The stored condition tells when the answer last changed, whatever this round has set in between.
        generation = self._autoscaler.metadata.generation
        stored = [each for each in self._autoscaler.status.conditions if each.type == kind]
        conditions = {each.type: each for each in self._status.conditions}
        (conditions[kind],) = with_condition(stored, kind, holds, reason, message, generation)
        self._status = replace(self._status, conditions=tuple(conditions.values()))

    def _fail(self, kind: str, failure: Failure) -> None:
        self._set(kind, False, *failure)
        self._out.event("warning", failure.reason, self._autoscaler, failure.message)


def _rivalry(view: HubView, autoscaler: FederatedHPA) -> Failure | None:
    others = sorted({each.key.name for each in autoscalers_of(view, autoscaler.target)} - {autoscaler.key.name})
    message = f"the FederatedHPA {listed(others)} has the same target; keep one"
    return Failure("AmbiguousSelector", message) if others else None


def _retained(view: HubView, target: ScaleTarget) -> Failure | None:
    def is_retained(obj: Object) -> bool:
        return bool(dig(obj, "metadata", "labels", marks.RETAIN_REPLICAS) == "true")

    binding = view.binding_for(ref_of(target.template).identity)
    works = view.works_of(binding.key) if binding else {}
    clusters = sorted(name for name, work in works.items() if is_retained(manifest_of(work)))
    if not (clusters or is_retained(target.template)):
        return None
    return Failure(
        "ReplicasRetained",
        f"the count does not reach {listed(clusters) or 'the clusters'}, because of a propagated "
        f"HorizontalPodAutoscaler or the label {marks.RETAIN_REPLICAS}; remove that",
    )


def _autoscaler_changed(view: HubView, old: FederatedHPA | None, new: FederatedHPA | None) -> list[Hashable]:
    if old and new and old.metadata.generation == new.metadata.generation:
        return []
    versions = present(old, new)
    return [versions[0].key, *(other.key for each in versions for other in autoscalers_of(view, each.target))]


def _template_changed(view: HubView, old: Object | None, new: Object | None) -> list[Hashable]:
    return [each.key for each in autoscalers_of(view, ref_of(present(new, old)[0]).identity)]


FEDERATED_HPAS_STAGE = Stage(
    "federatedhpas",
    tables.FEDERATED_HPAS,
    _decide,
    watches={
        tables.FEDERATED_HPAS: _autoscaler_changed,
        tables.TEMPLATES: _template_changed,
        tables.BINDINGS: lambda view, old, new: [each.key for each in autoscalers_moved(view, old, new)],
        tables.KINDS: lambda view, _, kind: [
            each.key for each in view.table(tables.FEDERATED_HPAS).by(BY_TARGET_KIND, kind)
        ],
        tables.METRICS_REPORTS: lambda view, old, new: [Signal(_REPORTED)],
    },
    keys=lambda view: [each.key for each in view.table(tables.FEDERATED_HPAS).all()],
    workers=16,
)
