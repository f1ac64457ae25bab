"""Kubernetes objects as plain JSON values: their identity, digests and differences."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypedDict

import msgspec

Object = dict[str, Any]

# Where an object has the fields of its `Ref`.
REF_PATHS = (("apiVersion",), ("kind",), ("metadata", "namespace"), ("metadata", "name"))


class Key(NamedTuple):
    """The namespace and name of an object. The namespace is empty for a cluster-scoped one."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class GroupKind(NamedTuple):
    """A kind, in any version."""

    group: str
    kind: str


class Identity(NamedTuple):
    """The group, kind, namespace and name of an object. It is the same in every API version."""

    group: str
    kind: str
    namespace: str
    name: str

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind(self.group, self.kind)

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Ref(NamedTuple):
    """The apiVersion, kind, namespace and name of an object."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    @property
    def identity(self) -> Identity:
        return Identity(group_of(self.api_version), self.kind, self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Resource(NamedTuple):
    """One version of one kind, with what is needed to build its URL."""

    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool

    @property
    def api_version(self) -> str:
        return api_version_of(self.group, self.version)


def api_version_of(group: str, version: str) -> str:
    return f"{group}/{version}" if group else version


@lru_cache(maxsize=128)  # Each Identity would otherwise keep a copy of its own.
def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def key_of(obj: Object) -> Key:
    metadata = obj["metadata"]
    return Key(metadata.get("namespace") or "", metadata["name"])


class Preconditions(TypedDict):
    """The uid and resourceVersion that an object must still have for a write to succeed."""

    uid: str
    version: str


def as_read(obj: Object) -> Preconditions:
    return {"uid": obj["metadata"]["uid"], "version": obj["metadata"]["resourceVersion"]}


def ref_of(obj: Object) -> Ref:
    return Ref(obj["apiVersion"], obj["kind"], *key_of(obj))


def written_ref(manifest: Object) -> Ref:
    """The reference of a manifest that has not been validated. A missing part is ""."""
    return Ref._make([str(dig(manifest, *path, default="")) for path in REF_PATHS])


def body_of(obj: Object) -> Object:
    return {name: value for name, value in obj.items() if name not in ("metadata", "status")}


def written_part(obj: Object) -> Object:
    """The object without the fields that a status update changes."""
    return {**obj, "status": None, "metadata": {**obj["metadata"], "resourceVersion": None, "managedFields": None}}


def labels_of(obj: Object) -> Mapping[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Object) -> Mapping[str, str]:
    return obj["metadata"].get("annotations") or {}


def dig(value: Any, *path: str, default: Any = None) -> Any:
    """The value under a path of map keys, or `default` if it is null or the path leads nowhere."""
    for step in path:
        if not isinstance(value, dict):
            return default
        value = value.get(step)
    return default if value is None else value


def digest(value: Any) -> str:
    """A short fingerprint that ignores the order of map keys. Digests are stored, so this must never change."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def merge_patch(old: Mapping[str, Any], new: Mapping[str, Any]) -> Object:
    """The JSON merge patch that turns `old` into `new`: empty when they are equal."""
    patch: Object = {key: None for key in old if key not in new}
    for key, value in new.items():
        before = old.get(key)
        if isinstance(value, dict) and isinstance(before, dict):
            if inner := merge_patch(before, value):
                patch[key] = inner
        elif value != before or isinstance(value, bool) != isinstance(before, bool):
            patch[key] = value
    return patch
