"""Follows the hub's Secrets that hold the credentials of push members."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from escadre.api.names import CLUSTER_NAMESPACE
from escadre.builtin import SECRETS
from escadre.kube.client import Client
from escadre.kube.controller import spawn
from escadre.kube.informer import Informer
from escadre.objects import Key, Object, key_of


class _Watch(NamedTuple):
    informer: Informer[Object]
    task: asyncio.Task[None]


def _scope(key: Key) -> Key:
    """One watch covers the namespace that `join` uses. Any other may hold Secrets that are none of our business."""
    return Key(key.namespace, "") if key.namespace == CLUSTER_NAMESPACE else key


class CredentialSecrets:
    """Calls `changed` with a cluster's name when its Secret changes."""

    def __init__(self, hub: Client, tasks: asyncio.TaskGroup, changed: Callable[[str], None]) -> None:
        self._hub = hub
        self._tasks = tasks
        self._changed = changed
        self._keys: dict[str, Key] = {}  # by cluster
        self._watches: dict[Key, _Watch] = {}  # by scope

    def follow(self, cluster: str, key: Key) -> Informer[Object]:
        """Gives the informer that has the Secret."""
        if self._keys.get(cluster) != key:
            self.forget(cluster)
            self._keys[cluster] = key
        if (scope := _scope(key)) not in self._watches:
            fields = scope.name and f"metadata.name={scope.name}"
            informer = Informer(self._hub, SECRETS, lambda secret: secret, namespace=scope.namespace, fields=fields)
            informer.subscribe(self._secret_changed)
            self._watches[scope] = _Watch(informer, spawn(self._tasks, informer.run()))
        return self._watches[scope].informer

    def forget(self, cluster: str) -> None:
        key = self._keys.pop(cluster, None)
        if key and _scope(key) not in map(_scope, self._keys.values()) and _scope(key) in self._watches:
            self._watches.pop(_scope(key)).task.cancel()

    def of(self, cluster: str) -> Object | None:
        key = self._keys.get(cluster)
        return self._watches[_scope(key)].informer.get(key) if key else None

    def _secret_changed(self, old: Object | None, new: Object | None) -> None:
        if secret := new or old:
            changed = key_of(secret)
            for cluster in [cluster for cluster, key in self._keys.items() if key == changed]:
                self._changed(cluster)
