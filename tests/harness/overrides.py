from harness.manifests import named, selectors


def override(name, namespace, *templates, overriders, clusters=None):
    """An override policy with one rule, selecting the templates by name. Namespace "" gives a cluster-wide one."""
    rule = {"overriders": overriders} | ({"targetCluster": {"clusterNames": clusters}} if clusters else {})
    kind = "OverridePolicy" if namespace else "ClusterOverridePolicy"
    spec = {"resourceSelectors": selectors(*templates), "overrideRules": [rule]}
    return named("policy.karmada.io/v1alpha1", kind, name, namespace, spec=spec)
