"""What a hub would hold after `kubectl apply` of some files, and what it would refuse or warn about."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import msgspec

from escadre.api import validation
from escadre.api.catalog import SERVED, served
from escadre.api.conformance import Path, Problem
from escadre.dialects.objects import GroupKind, Identity, Object, Ref, dig, group_of, ref_of
from escadre.operations.plan.builtin import CLUSTER_SCOPED, is_builtin, stored_template, template_problems
from escadre.operations.plan.files import Written
from escadre.operations.plan.outcome import Notice, ResourcePlan

DEFINITION = GroupKind("apiextensions.k8s.io", "CustomResourceDefinition")

_MAX_OBJECT_BYTES = 3 * 2**20
_SERVED_KINDS = {GroupKind(each.resource.group, each.resource.kind): each.resource for each in SERVED}
_NOT_PLANNED = {
    "Work": "is left out: a plan shows where templates go, and a Work already names its cluster",
    "ResourceInterpreterWebhookConfiguration": "is not called offline, so a hub may read its kinds otherwise",
}


@dataclass
class Loaded:
    objects: dict[Identity, Written] = field(default_factory=dict)
    refused: list[ResourcePlan] = field(default_factory=list)
    """The invalid templates, of those that at least have a name."""
    cluster_scoped: set[GroupKind] = field(default_factory=lambda: set(CLUSTER_SCOPED))
    errors: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def load(files: Sequence[Written], namespace: str) -> Loaded:
    """`namespace` is for namespaced objects that name none."""
    loaded = Loaded()
    scopes = {kind: resource.namespaced for kind, resource in _SERVED_KINDS.items()}
    scopes |= dict.fromkeys(CLUSTER_SCOPED, False) | defined_scopes(files)
    for written in files:
        kind = kind_of(written.obj)
        if kind.group.endswith(".karmada.io") and kind not in _SERVED_KINDS:
            report_unserved(written, loaded.errors, loaded.warnings)
            continue
        namespaced = scopes[kind] if kind in scopes else _guess_scope(written, kind, loaded)
        if not namespaced:
            loaded.cluster_scoped.add(kind)
        _admit(replace(written, obj=in_namespace(written.obj, namespace if namespaced else None)), loaded)
    known = [each.name for each in loaded.objects if each.group_kind == ("cluster.karmada.io", "Cluster")]
    loaded.warnings += unknown_clusters(loaded.objects.values(), known, "among the files")
    return loaded


def defined_kind(definition: Object) -> GroupKind:
    return GroupKind(definition["spec"]["group"], definition["spec"]["names"]["kind"])


def defined_scopes(files: Sequence[Written]) -> dict[GroupKind, bool]:
    """For each kind whose CRD is among the files, whether it is namespaced."""
    definitions = (each.obj for each in files if kind_of(each.obj) == DEFINITION and not template_problems(each.obj))
    return {defined_kind(obj): obj["spec"]["scope"] == "Namespaced" for obj in definitions}


def refusal(written: Written, found: Sequence[Problem]) -> tuple[list[Notice], ResourcePlan | None]:
    """The errors, and for a template that at least has a name, its entry in the plan."""
    ref, kind = ref_if_named(written.obj), kind_of(written.obj)
    notices = [written.notice(f"{ref or kind.kind or 'this object'}: {problem}", *problem.path) for problem in found]
    is_template = kind not in _SERVED_KINDS
    return notices, ResourcePlan(*ref, errors=[str(each) for each in notices]) if ref and is_template else None


def given_twice(written: Written, earlier: Written) -> Notice:
    place = f"{earlier.file}:{earlier.node.line}"
    return written.notice(f"{ref_of(written.obj)} is given twice, first at {place}; the later one counts")


def kind_of(obj: Object) -> GroupKind:
    return GroupKind(group_of(str(obj.get("apiVersion", ""))), str(obj.get("kind", "")))


def report_unserved(written: Written, errors: list[Notice], warnings: list[Notice]) -> None:
    """A misspelt kind is an error: a plan that lacks that policy or Cluster would look sound, and be wrong."""
    kind, known = kind_of(written.obj), {each.kind.lower(): each for each in _SERVED_KINDS.values()}
    close = get_close_matches(unicodedata.normalize("NFKC", kind.kind[:100]).lower().strip(), known, n=1, cutoff=0.88)
    hint = "".join(f"; did you mean {known[name].api_version} {known[name].kind}?" for name in close)
    message = f"Escadre does not serve {kind.kind} of {kind.group}, so it is left out{hint}"
    (errors if close else warnings).append(written.notice(message, "kind"))


def _guess_scope(written: Written, kind: GroupKind, loaded: Loaded) -> bool:
    if is_builtin(kind.group) or dig(written.obj, "metadata", "namespace"):
        return True
    namespaced = not kind.kind.startswith("Cluster")
    guess = "namespaced" if namespaced else "cluster-scoped"
    loaded.warnings.append(written.notice(f"{kind.kind} is taken to be {guess}; add its CRD to the files", "kind"))
    return namespaced


def in_namespace(obj: Object, default: str | None) -> Object:
    if not isinstance(obj.get("metadata"), dict):
        return obj
    metadata = dict(obj["metadata"])
    if default is None:
        metadata.pop("namespace", None)
    elif metadata.get("namespace") in (None, ""):
        metadata["namespace"] = default
    return {**obj, "metadata": metadata}


def _admit(written: Written, loaded: Loaded) -> None:
    obj = written.obj
    ours = kind_of(obj) in _SERVED_KINDS
    if found := problems(obj):
        notices, entry = refusal(written, found)
        loaded.errors += notices
        loaded.refused += [entry] if entry else []
        return
    title = ref_of(obj)
    if ours and obj["kind"] in _NOT_PLANNED:
        loaded.warnings.append(written.notice(f"{title} {_NOT_PLANNED[obj['kind']]}"))
        return
    loaded.warnings += [written.notice(f"{title}: {warning}") for warning in validation.warnings(obj)]
    identity = ref_of(obj).identity
    if earlier := loaded.objects.get(identity):
        loaded.warnings.append(given_twice(written, earlier))
    loaded.objects[identity] = replace(written, obj=validation.as_stored(obj) if ours else stored_template(obj))


def ref_if_named(obj: Object) -> Ref | None:
    parts = (
        obj.get("apiVersion"),
        obj.get("kind"),
        dig(obj, "metadata", "namespace", default=""),
        dig(obj, "metadata", "name"),
    )
    return Ref(*map(str, parts)) if all(isinstance(part, str) for part in parts) else None


def problems(obj: Object) -> list[Problem]:
    if kind_of(obj).group == "kustomize.config.k8s.io":
        return [Problem((), "is not a manifest; pipe `kubectl kustomize FOLDER` into `-f -`")]
    if len(msgspec.json.encode(obj)) > _MAX_OBJECT_BYTES:
        return [Problem((), f"is larger than the {_MAX_OBJECT_BYTES // 2**20} MiB that an API server accepts")]
    resource = _SERVED_KINDS.get(kind_of(obj))
    if resource and not served(obj["apiVersion"], obj["kind"]):
        return [Problem(("apiVersion",), f"this version is not served; use {resource.api_version}")]
    found = validation.problems(obj) if resource else template_problems(obj)
    required = (("apiVersion",), ("kind",), ("metadata", "name"))
    return found or [Problem(path, "is required; add it") for path in required if not dig(obj, *path)]


def unknown_clusters(files: Iterable[Written], known: Sequence[str], where: str) -> Iterator[Notice]:
    for written in files:
        if (identity := ref_of(written.obj).identity).group == "policy.karmada.io":
            for path, name in _cluster_names(written.obj.get("spec"), ("spec",)):
                if name not in known:
                    hint = "".join(
                        f"; did you mean {close}?" for close in get_close_matches(name, known, n=1, cutoff=0.75)
                    )
                    yield written.notice(f"{identity} names the cluster {name}, which is not {where}{hint}", *path)


def _cluster_names(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, list):
        for index, entry in enumerate(value):
            if path[-1] in ("clusterNames", "exclude"):
                yield (*path, index), entry
            else:
                yield from _cluster_names(entry, (*path, index))
    elif isinstance(value, dict):
        for key, child in value.items():
            if key != "overriders":
                yield from _cluster_names(child, (*path, key))
