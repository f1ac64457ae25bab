"""Objects as a user would write them."""


def named(api_version, kind, name, namespace="", **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def deployment(name, namespace, replicas=2, image="nginx:1.27", requests=None):
    container = {"name": "app", "image": image} | ({"resources": {"requests": requests}} if requests else {})
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod}
    return named("apps/v1", "Deployment", name, namespace, spec=spec)


def config_map(name, namespace, **data):
    return named("v1", "ConfigMap", name, namespace, data=data)


def selectors(*templates):
    return [
        {"apiVersion": each["apiVersion"], "kind": each["kind"], "name": each["metadata"]["name"]} for each in templates
    ]


def policy(name, namespace, *templates, **spec):
    """Selects the templates by name. Namespace "" gives a ClusterPropagationPolicy."""
    kind = "PropagationPolicy" if namespace else "ClusterPropagationPolicy"
    spec = {"resourceSelectors": selectors(*templates), "placement": {}, **spec}
    return named("policy.karmada.io/v1alpha1", kind, name, namespace, spec=spec)


def on(*clusters):
    return {"clusterAffinity": {"clusterNames": list(clusters)}}


def weighted(**weights):
    entries = [{"targetCluster": {"clusterNames": [name]}, "weight": weight} for name, weight in weights.items()]
    division = {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"}
    return on(*weights) | {"replicaScheduling": {**division, "weightPreference": {"staticWeightList": entries}}}
