"""Work, which holds the manifests for one member and the status that the member reports."""

from typing import Annotated, Literal, Self

from msgspec.structs import replace

from escadre.api import marks
from escadre.api.fields import AGE, Column, Model, condition_column, doc
from escadre.api.meta import Condition, Stored
from escadre.interning import POOL, interned
from escadre.objects import Object, Resource

WORKS = Resource("work.karmada.io", "v1alpha1", "works", "Work", True)
HEALTHY = "Healthy"  # This condition exists only while it is False, and tells since when.

Health = Literal["Healthy", "Unhealthy", "Unknown"]

Manifest = Annotated[
    Object,
    doc(
        "A whole Kubernetes object.",
        required=["kind"],
        properties={"kind": {"type": "string", "minLength": 1, "description": "The object's kind."}},
    ),
]


class Workload(Model, frozen=True, kw_only=True):
    manifests: Annotated[tuple[Manifest, ...], doc("The objects, as the member is to get them.")] = ()


class WorkSpec(Model, frozen=True, kw_only=True):
    workload: Annotated[Workload, doc("What to apply to the member.")] = Workload()
    suspend_dispatching: Annotated[
        bool | None, doc("Hold back changes from the member; status is still collected.")
    ] = None
    preserve_resources_on_deletion: Annotated[
        bool | None, doc("Leave the objects on the member when this Work is deleted.")
    ] = None


class ManifestIdentifier(Model, frozen=True, kw_only=True):
    ordinal: Annotated[int, doc("The manifest's position in the Work, from 0.")]
    group: Annotated[str, doc("The object's API group; empty for the core group.")] = ""
    version: Annotated[str, doc("The object's API version.")]
    kind: Annotated[str, doc("The object's kind.")]
    resource: Annotated[str, doc("The kind's plural name.")]
    namespace: Annotated[str, doc("The object's namespace, if it has one.")] = ""
    name: Annotated[str, doc("The object's name.")]


class ManifestStatus(Model, frozen=True, kw_only=True):
    identifier: Annotated[ManifestIdentifier, doc("The object that this is about.")]
    status: Annotated[Object | None, doc("The part of its status that is reported to the hub.")] = None
    health: Annotated[Literal["", Health], doc("Whether it is doing its job.")] = ""


class WorkStatus(Model, frozen=True, kw_only=True):
    conditions: Annotated[tuple[Condition, ...], doc("Applied says whether the member took every manifest.")] = ()
    manifest_statuses: Annotated[tuple[ManifestStatus, ...], doc("How each object is doing on the member.")] = ()


class Work(Stored, frozen=True, kw_only=True):
    """Objects for one member to hold. A Work in the namespace karmada-es-NAME is for the cluster NAME."""

    columns = (
        Column("Workload-Kind", ".spec.workload.manifests[*].kind"),
        condition_column("Applied", "Applied"),
        AGE,
    )

    spec: Annotated[WorkSpec, doc("What the member is to hold.")]
    status: Annotated[WorkStatus, doc("What became of it.")] = WorkStatus()

    @property
    def left_behind(self) -> str:
        """Why the Work stays on a cluster that its binding no longer wants, or ""."""
        return self.metadata.annotations.get(marks.LEFT_BEHIND, "")

    def compacted(self) -> Self:
        workload = Workload(manifests=tuple(map(interned, self.spec.workload.manifests)))
        status = WorkStatus(
            conditions=tuple(map(POOL.value, self.status.conditions)),
            manifest_statuses=POOL.value(self.status.manifest_statuses),
        )
        work = super().compacted()
        metadata = replace(work.metadata, annotations=POOL.value(work.metadata.annotations))  # a binding's Works agree
        return replace(work, metadata=metadata, spec=replace(self.spec, workload=workload), status=status)
