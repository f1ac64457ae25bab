"""Existing scripts spell the fields of requirements, dependencies and pod templates in any case."""

from typing import Any

_USER_KEYED = ("resourceRequest", "requests", "limits", "overhead", "nodeSelector", "matchLabels")
_FIELDS = """
    apiVersion kind namespace name labelSelector matchExpressions matchFields key operator values value effect
    nodeClaim priorityClassName tolerations tolerationSeconds hardNodeAffinity nodeSelectorTerms
    spec containers initContainers ephemeralContainers resources restartPolicy affinity nodeAffinity
    requiredDuringSchedulingIgnoredDuringExecution serviceAccountName serviceAccount imagePullSecrets
    env envFrom valueFrom configMapRef configMapKeyRef secretRef secretKeyRef volumes projected sources
    configMap secret secretName persistentVolumeClaim claimName csi nodePublishSecretRef azureFile
    cephfs cinder flexVolume iscsi rbd scaleIO storageos
"""
_KNOWN_CASE = {name.lower(): name for name in (*_USER_KEYED, *_FIELDS.split())}


def with_known_case(value: Any) -> Any:
    """Requirements, dependencies or a pod template with the case of their field names put right."""
    if isinstance(value, list):
        return [with_known_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = ((_KNOWN_CASE.get(key.lower(), key), item) for key, item in value.items())
    return {key: item if key in _USER_KEYED else with_known_case(item) for key, item in fields}
