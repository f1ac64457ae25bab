"""The names of the objects that the control plane makes. Karmada's clients compute the same ones."""

import re

from escadre.dialects.objects import Key, Ref, digest

SYSTEM_NAMESPACE = "karmada-system"
CLUSTER_NAMESPACE = "karmada-cluster"
EXECUTION_PREFIX = "karmada-es-"

_MAX_NAME = 253
_SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_VOWEL_FREE = str.maketrans("0123456789", "456789bcdf")


def fnv32(text: str) -> int:
    """The 32-bit FNV-1a hash."""
    value = 2166136261
    for byte in text.encode():
        value = ((value ^ byte) * 16777619) & 0xFFFFFFFF
    return value


def short_hash(text: str) -> str:
    return str(fnv32(text)).translate(_VOWEL_FREE)


def execution_namespace(cluster: str) -> str:
    return EXECUTION_PREFIX + cluster


def cluster_of(namespace: str) -> str:
    """The cluster whose Works this namespace holds, or "" for any other namespace."""
    return namespace.removeprefix(EXECUTION_PREFIX) if namespace.startswith(EXECUTION_PREFIX) else ""


def binding_names(template: Ref) -> tuple[str, ...]:
    """The names that a template's binding may take, best first. The last is unique to the template."""
    return _candidates(f"{_plain(template.name)}-{template.kind.lower()}", template)


def work_names(template: Ref) -> tuple[str, ...]:
    """The names that a template's Works may take, best first. The last is unique to the template."""
    name = _plain(template.name)
    identity = "-".join(filter(None, (template.namespace, name, template.kind.lower())))
    return _candidates(f"{name}-{short_hash(identity)}", template)


def depended_by_label(parent: Key) -> str:
    return f"resourcebinding.karmada.io/depended-by-{short_hash(f'{parent.namespace}/{parent.name}')}"


def _plain(name: str) -> str:
    return name.lower().replace(":", ".")


def _candidates(usual: str, template: Ref) -> tuple[str, ...]:
    stem = re.sub(r"[^a-z0-9]+", "-", usual)[:200].strip("-")
    unique = f"{stem}-{digest([template.group, *template[1:]])[:16]}".lstrip("-")
    return (usual, unique) if len(usual) <= _MAX_NAME and _SUBDOMAIN.fullmatch(usual) else (unique,)
