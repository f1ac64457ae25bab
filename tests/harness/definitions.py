"""Custom kinds for stories, each in a group of its own so that no story sees another's."""


def definition(group, kind="Widget", *, scope="Namespaced", **version):
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema, **version}],
        },
    }


def instance(crd, name, namespace, **spec):
    return {
        "apiVersion": f"{crd['spec']['group']}/v1",
        "kind": crd["spec"]["names"]["kind"],
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }


async def define(cluster, crd):
    await cluster.apply(crd)
    await cluster.kubectl("wait", "--for=condition=Established", f"crd/{crd['metadata']['name']}")
