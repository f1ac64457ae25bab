"""Objects, reports and customizations for the tests of interpreters."""

from escadre.api.binding import AggregatedStatus
from escadre.api.config import InterpreterCustomization
from escadre.api.meta import parse
from escadre.kinds.interpreters import Rollup

VERSIONS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Widget", "Gadget"), "example.com/v1"),
    "Ingress": "networking.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "ServiceImport": "multicluster.x-k8s.io/v1alpha1",
}


def an(kind, metadata=None, **fields):
    metadata = {"name": "web", "namespace": "shop", "generation": 2, **(metadata or {})}
    return {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **fields}


def reported(*, complete=True, weakest=False, health="Healthy", **statuses):
    items = tuple(
        AggregatedStatus(cluster_name=name, status=status, applied=True, health=health)
        for name, status in statuses.items()
    )
    return Rollup(items, complete, weakest)


def customization(name="widgets", kind="Widget", api_version=None, **scripts):
    return {
        "apiVersion": "config.karmada.io/v1alpha1",
        "kind": "ResourceInterpreterCustomization",
        "metadata": {"name": name},
        "spec": {
            "target": {"apiVersion": api_version or VERSIONS.get(kind, "v1"), "kind": kind},
            "customizations": {key: {"luaScript": script} for key, script in scripts.items()},
        },
    }


def customize(interpreters, *customizations):
    interpreters.configure(customizations=[parse(found, InterpreterCustomization) for found in customizations])


def crd(kind="Widget", group="example.com", *, scale=True, schema=None):
    subresources = {"status": {}}
    if scale:
        subresources["scale"] = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}
    version = {"name": "v1", "served": True, "storage": True, "subresources": subresources}
    version["schema"] = {"openAPIV3Schema": schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


def conditions(status):
    return {found["type"]: (found["status"], found["reason"]) for found in status.get("conditions", ())}


def true(type_, **fields):
    return {"type": type_, "status": "True", **fields}


def install_plugins(folder, entry_points):
    """Lay out a package's metadata as pip does, so that `folder` on the import path has these plug-ins."""
    metadata = folder / "plugins-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugins\nVersion: 1.0\n")
    lines = [f"{name} = {target}" for name, target in entry_points]
    (metadata / "entry_points.txt").write_text("\n".join(["[escadre.interpreters]", *lines]))
