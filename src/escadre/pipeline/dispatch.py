"""One pass over a binding's Works: write those that differ, and remove those that are no longer wanted."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from escadre.api import marks
from escadre.api.binding import Binding
from escadre.api.cluster import Cluster
from escadre.api.meta import with_metadata
from escadre.api.names import cluster_of, first_free
from escadre.api.work import Work
from escadre.builtin import HPAS
from escadre.decisions.applied_message import override_failed, waiting_for
from escadre.decisions.bindings import (
    expected_clusters,
    id_label,
    interpreters_for,
    own_template,
    purges_first,
    target_clusters,
    template_of,
)
from escadre.decisions.claims import has_waiting_edits, is_held_back
from escadre.decisions.dependencies import attached_parents
from escadre.decisions.drift import with_member_options
from escadre.decisions.overrides import Overridden, OverrideFailure
from escadre.decisions.quota import why_edits_wait
from escadre.decisions.removal import KeepReason, RemovalMode, manifest_of, staying, still_runs, taken_up, why_it_stays
from escadre.decisions.render import (
    WORK_MARKS,
    RenderInput,
    autoscaler_target,
    binding_of,
    member_scales,
    render_share,
    rendered_from,
    work_for,
    work_spec,
)
from escadre.decisions.volumes import CONTAINERS_OF_DATA, deletes_volumes, kind_of, takes_data_along
from escadre.errors import EscadreError
from escadre.kinds.bundled.serving import SCALED_OBJECT, scale_target
from escadre.objects import GroupKind, Identity, Key, Object, labels_of, ref_of
from escadre.pipeline import tables
from escadre.pipeline.dependencies import dependency_waits
from escadre.pipeline.reasons import Code
from escadre.pipeline.rollouts import Staging
from escadre.pipeline.stage import Result
from escadre.pipeline.tables import Index
from escadre.pipeline.view import HubView, work_keys
from escadre.pipeline.works import delete_work, let_go, updated, work_id
from escadre.unreadable import why_unreadable

AUTOSCALERS = (GroupKind(HPAS.group, HPAS.kind), SCALED_OBJECT)


class Dispatch:
    """Afterwards, `problems` and `waits` say by cluster why its Work is not as it should be."""

    def __init__(self, view: HubView, binding: Binding, out: Result) -> None:
        self._view = view
        self._binding = binding
        self._out = out
        self._held = why_edits_wait(binding)
        self.problems: dict[str, str] = {}
        self.waits: dict[str, str] = {}
        self.staged = ""  # why its rollout has not brought this generation everywhere

    def fail(self, cluster: str, problem: str, *, lasting: bool = False) -> None:
        """A `lasting` problem is one that only a change can mend."""
        out = self._out
        self.problems[cluster] = problem
        out.add("problem", Code.NOT_SENT, self._binding, problem, cluster=cluster)
        out.blocked, out.retry = (problem, out.retry) if lasting else (out.blocked, problem)

    async def run(self, template: Object | None, staging: Staging | None, present: Collection[str]) -> None:
        """`present` has the clusters that were not away when the binding was last scheduled."""
        binding, works = self._binding, self._view.works_of(self._binding.key, left_behind=True)
        purged = {task.from_cluster for task in binding.spec.graceful_eviction_tasks if purges_first(task)}
        targets, written = sorted(target_clusters(binding.spec)), {}
        if lingering := sorted(name for name in (purged & works.keys()) - {*targets} if still_runs(works[name])):
            self.waits = dict.fromkeys(targets, waiting_for(f"the copy on {', '.join(lingering)} to be removed first"))
        else:
            written = await self._write(template, staging, works)
        placed = {
            name: work
            for name, work in (works | written).items()
            if name in targets and not (work.deleting or work.left_behind)
        }
        if staging:
            # If a waiting edit replaced the template first, this generation has no revision and cannot be sent.
            missed = any(_rendered_from(work) != rendered_from(binding, name) for name, work in placed.items())
            self.staged = staging.unfinished or (f"The rollout is {self._held}." if missed and not staging.live else "")
        unwanted = works.keys() - expected_clusters(binding.spec)
        if (targets and not placed) or self._held in self.waits.values():
            # No replacement could be made, or not yet, so the old copies are the only ones.
            unwanted &= purged
        self._out.then()
        for name in sorted(unwanted):
            self._withdraw(name, works[name], present)
        self._out.event_if_failed("CleanupWorkFailed", binding)

    def remove(self, work: Work, consent: RemovalMode) -> None:
        """For a binding that is being deleted."""
        if self._returned_to_sync(work):
            return
        holds_data = consent is RemovalMode.KEEP_DATA and kind_of(manifest_of(work)) in CONTAINERS_OF_DATA
        if holds_data and not (work.deleting or self._preserves()):
            # The template's next binding finds the Work by its name.
            self._out.write(tables.WORKS, work, staying(work, KeepReason.DATA))
        else:
            delete_work(self._out, work, consent, preserve=self._preserves())

    def _withdraw(self, name: str, work: Work, present: Collection[str]) -> None:
        """For a cluster that the binding no longer wants. One that leaves the fleet takes its Works along itself."""
        binding, out, cluster, manifest = self._binding, self._out, self._view.cluster(name), manifest_of(work)
        if work.deleting or (cluster and cluster.deleting) or why_unreadable(work, cluster):
            return
        if self._returned_to_sync(work):
            return
        away = name not in present or (work.left_behind == KeepReason.NOT_READY and self._parent_is_on(name))
        preserve = self._preserves()
        if why := why_it_stays(binding, manifest, name, away=away, before=work.left_behind):
            out.fact(Code.COPY_STAYS, binding, why, cluster=name)
            kept = staying(work, why)
            stated = preserve or binding.spec.preserve_resources_on_deletion
            out.write(tables.WORKS, work, replace(kept, spec=replace(kept.spec, preserve_resources_on_deletion=stated)))
        elif deletes_volumes(binding):
            if takes_data_along(manifest) and not preserve:
                message = f"leaving {name} deletes data there, as {marks.VOLUMES} asks"
                out.event("warning", "DeletingData", binding, message, cluster=name)
            delete_work(out, work, RemovalMode.DELETE_DATA, preserve=preserve)
        else:
            delete_work(out, work, preserve=preserve)

    def _parent_is_on(self, cluster: str) -> bool:
        """A workload may be about to take its copy on a returning cluster up again, and then needs this one too."""
        works = (self._view.works_of(key, left_behind=True).get(cluster) for key in attached_parents(self._binding))
        return any(work and not work.deleting and work.left_behind != KeepReason.DATA for work in works)

    def _preserves(self) -> bool:
        """The policy is asked too, since its latest edit may not have reached the binding."""
        policy = self._view.policy_of(self._binding)
        just_asked = policy is not None and policy.spec.preserve_resources_on_deletion
        return bool(self._binding.spec.preserve_resources_on_deletion or just_asked)

    def _returned_to_sync(self, work: Work) -> bool:
        """Every cluster gets a synced Namespace anyway, so its Work goes back to that and nothing is deleted."""
        template = self._view.template_for(self._binding)
        if not (template and _is_namespace(template) and self._view.scope.syncs(template)) or work.deleting:
            return False
        metadata = taken_up(work).metadata
        labels = {key: value for key, value in metadata.labels.items() if key not in WORK_MARKS}
        annotations = {key: value for key, value in metadata.annotations.items() if key not in WORK_MARKS}
        metadata = replace(metadata, labels=labels | {marks.NAMESPACE_SYNC: "true"}, annotations=annotations)
        self._out.write(tables.WORKS, work, replace(work, metadata=metadata))
        return True

    async def _write(self, template: Object | None, staging: Staging | None, works: dict[str, Work]) -> dict[str, Work]:
        """Gives the Works that are written, by cluster."""
        view, binding, out = self._view, self._binding, self._out
        source = RenderInput(template, view.overrides_for(ref_of(template).identity)) if template else None
        held_back = template is None or is_held_back(binding, template)
        edits_wait = held_back and template is not None and has_waiting_edits(binding, template)
        changes: dict[str, tuple[Work | None, Work]] = {}
        for name in sorted(target_clusters(binding.spec)):
            cluster, stored = view.cluster(name), works.get(name) or self._synced_namespace(template, name)
            unchanged = held_back and _rendered_from(stored) == rendered_from(binding, name)
            if cluster is None or cluster.deleting:
                self.fail(name, f"the cluster {name} is {'leaving' if cluster else 'not in'} the fleet", lasting=True)
            elif why := why_unreadable(stored, cluster):
                self.fail(name, why)
            elif stored is not None and stored.deleting:
                self.waits[name] = waiting_for("the previous copy to be removed")
                if stored.metadata.labels.get(id_label(binding)) == binding.metadata.labels.get(id_label(binding)):
                    # The cluster is chosen again, so a removal that the member has not carried out is called off.
                    let_go(out, stored)
            elif staging is None and edits_wait and not unchanged:
                self.waits[name] = self._held
            else:
                try:
                    if staging is None:
                        wanted = await self._wanted(source, cluster, stored, unchanged=unchanged)
                    else:
                        wanted = await self._staged(source, cluster, stored, staging)
                except EscadreError as error:
                    self.fail(name, str(error), lasting=isinstance(error, RenderRefused))
                    continue
                if wanted != stored:
                    changes[name] = stored, wanted
        # A write that suspends a Work does not wait for dependencies.
        sending = [name for name, (_, wanted) in changes.items() if not wanted.spec.suspend_dispatching]
        self.waits |= dependency_waits(view, binding, sending, out)
        written = {}
        for name in sorted(changes.keys() - self.waits.keys()):
            if failure := out.try_write(tables.WORKS, *changes[name]):
                self.fail(name, f"the Work for {name} could not be stored: {failure}")
            else:
                written[name] = changes[name][1]
                out.event("routine", "SyncWorkSucceed", binding, f"the Work for {name} is up to date")
        return written

    async def _staged(
        self, newest: RenderInput | None, cluster: Cluster, stored: Work | None, staging: Staging
    ) -> Work:
        binding, name = self._binding, cluster.metadata.name
        digest, share = staging.digests[name], rendered_from(binding, name).rpartition("/")[2]
        older = digest in staging.older
        holding = stored if stored and stored.metadata.annotations.get(marks.REVISION) == digest else None
        unchanged = older and holding is not None and _rendered_from(holding).rpartition("/")[2] == share
        if unchanged and holding and self._is_autoscaled(name):
            unchanged = all(marks.RETAIN_REPLICAS in labels_of(each) for each in holding.spec.workload.manifests)
        source = staging.older.get(digest, newest)
        if older and not unchanged:
            if source is None and not self._view.knows(tables.REVISIONS):
                source = RenderInput(manifest_of(holding)) if holding else newest
            if source is None:
                raise EscadreError(f"the Secret that held its revision {digest} is gone; finish or delete the Rollout")
            # Rendering sets no count for a binding of 0 replicas, so the old revision's count is zeroed here.
            if not (binding.spec.replicas or binding.spec.components):
                interpreters = interpreters_for(binding, self._view.interpreters)
                source = replace(source, template=await interpreters.revise(source.template, 0))
        work = await self._wanted(source, cluster, stored, unchanged=unchanged)
        noted = {marks.REVISION: digest}
        if older and not unchanged:
            noted[marks.RENDERED_FROM] = f"{digest}/{share}"
        return with_metadata(work, annotations=work.metadata.annotations | noted)

    async def _wanted(
        self, source: RenderInput | None, cluster: Cluster, stored: Work | None, *, unchanged: bool
    ) -> Work:
        view, binding, name = self._view, self._binding, cluster.metadata.name
        if unchanged and stored:
            # The template is gone, or has edits that this cluster may not have yet: the manifest stays as it is.
            kept = replace(taken_up(stored), spec=work_spec(stored.spec.workload, binding, name))
            return with_member_options(kept, [binding])
        if source is None:
            raise EscadreError(self._why_no_template())
        key = stored.key if stored else first_free(work_keys(template_of(binding), name), view.works.get)
        outcome = await render_share(source, binding, cluster, view.interpreters, autoscaled=self._is_autoscaled(name))
        rendered = report_rendering(outcome, source.template, name, self._out)
        wanted = updated(stored, work_for(rendered, source.template, binding, name, key, work_id(stored)))
        if rendered.annotations and wanted != stored:
            self._out.event("routine", "ApplyOverridePolicySucceed", source.template, f"overridden for {name}")
        return wanted

    def _is_autoscaled(self, cluster: str) -> bool:
        return bool(self._view.works.by(_AUTOSCALES, (cluster, template_of(self._binding).identity)))

    def _synced_namespace(self, template: Object | None, cluster: str) -> Work | None:
        """A Namespace that a policy selects takes over the Work that syncing made, so the two never compete."""
        if template is None or not _is_namespace(template):
            return None
        works = filter(None, map(self._view.works.get, work_keys(ref_of(template), cluster)))
        return next((w for w in works if marks.NAMESPACE_SYNC in w.metadata.labels and not binding_of(w)), None)

    def _why_no_template(self) -> str:
        ref = template_of(self._binding)
        if own_template(self._binding) is None:
            return f"spec.resource names {ref}, and a binding reaches only objects of its own namespace"
        fault = self._view.scope.refusal(ref) or self._view.templates.fault(ref.identity.group_kind, ref.api_version)
        return fault or f"the template {ref} is not on the hub"


class RenderRefused(EscadreError):
    """The same template, overrides and cluster would fail again."""


def report_rendering(outcome: Overridden | OverrideFailure, template: Object, cluster: str, out: Result) -> Overridden:
    """Raises RenderRefused for a failure."""
    if isinstance(outcome, OverrideFailure):
        message = override_failed(str(outcome.policy), cluster, outcome.message)
        event = "ApplyOverridePolicyFailed"
        out.add("problem", Code.OVERRIDE_FAILED, template, message, event=event, cluster=cluster, facts=outcome)
        raise RenderRefused(message)
    out.fact(Code.RENDERED, template, outcome, cluster=cluster)
    for warning in outcome.warnings:
        out.event("warning", "OverrideHadNoEffect", template, warning)
    return outcome


def autoscaled_by(work: Work) -> list[tuple[str, Identity]]:
    """The cluster and the workload, if the Work carries an autoscaler."""
    manifests = work.spec.workload.manifests if binding_of(work) and not work.deleting else ()
    return [(cluster_of(work.metadata.namespace), target) for target in map(member_scales, manifests) if target]


def _autoscaler_works(view: HubView, term: tuple[str, Identity]) -> Iterator[Key]:
    cluster, workload = term
    for kind in AUTOSCALERS if workload.namespace else ():
        for each in view.templates.select(kind, workload.namespace):
            if (autoscaler_target(each) or scale_target(each)) == workload:
                yield from work_keys(ref_of(each), cluster)


_AUTOSCALES = Index(autoscaled_by, keys=_autoscaler_works)


def _rendered_from(work: Work | None) -> str:
    return work.metadata.annotations.get(marks.RENDERED_FROM, "") if work else ""


def _is_namespace(template: Object) -> bool:
    return ref_of(template)[:2] == ("v1", "Namespace") and not template["metadata"].get("deletionTimestamp")
