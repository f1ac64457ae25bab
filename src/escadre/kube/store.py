"""A cache of one resource that is fed from two sides: the watch, and the replies to our own requests.

The watch is complete and in order, but late. A reply is early, but may be overtaken on its way. Versions decide:
a reply at or before the watch's position is ignored, and an entry never goes back to an older version. Where a server's
versions are not numbers they cannot be ordered, and only the watch feeds the cache.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar, cast

import structlog

from escadre.interning import POOL
from escadre.kube.errors import Unreadable
from escadre.objects import Key, Object, key_of
from escadre.unreadable import explain

log = structlog.get_logger()

T = TypeVar("T")


class _Stamp(NamedTuple):
    uid: str
    version: int


class _Absence(NamedTuple):
    """A reply showed that an object has left, and the watch has yet to say so."""

    version: int
    deleted_uid: str  # empty if the object merely left the selection, to which it may return


class _Salvaged(Unreadable, Generic[T]):
    def __init__(self, why: str, stand_in: T) -> None:
        super().__init__(why)
        self.stand_in = stand_in


class _Index(dict[Hashable, Key | dict[Key, None]]):
    """The keys that have each term, oldest first. Most terms have one, for which a dict would take 200 bytes more."""

    def keys_of(self, term: Hashable) -> Iterable[Key]:
        keys = self.get(term, {})
        return keys if isinstance(keys, dict) else (keys,)

    def add(self, term: Hashable, key: Key) -> None:
        keys = self.setdefault(term, key)
        if isinstance(keys, dict):
            keys[key] = None
        elif keys != key:
            self[term] = dict.fromkeys((keys, key))

    def discard(self, term: Hashable, key: Key) -> None:
        keys = self.get(term)
        if isinstance(keys, dict):
            keys.pop(key, None)
        if keys in (key, {}):
            del self[term]


StandIn = Callable[[Object, str], T]
Listing = dict[Key, tuple[_Stamp, T | Unreadable]]
Handler = Callable[[T | None, T | None], object]


def _ordinal(version: str) -> int:
    return int(version) if version.isdecimal() else 0


def _stamp(obj: Object) -> _Stamp:
    metadata = obj["metadata"]
    return _Stamp(metadata.get("uid", ""), _ordinal(metadata.get("resourceVersion", "")))


def _usable(value: T | Unreadable) -> T:
    if isinstance(value, _Salvaged):
        return cast(T, value.stand_in)
    if isinstance(value, Unreadable):
        raise Unreadable(str(value))
    return value


class Store(Generic[T]):
    """An informer's objects, indexes and handlers. It does no I/O."""

    def __init__(self, kind: str, parse: Callable[[Object], T], stand_in: StandIn[T] | None = None) -> None:
        self.values: dict[Key, T] = {}
        self.unreadable: dict[Key, Unreadable] = {}  # these exist; `values` has a stand-in, or their last state
        self._kind = kind
        self._parse = parse
        self._stand_in = stand_in
        self._stamps: dict[Key, _Stamp] = {}
        self._absent: dict[Key, _Absence] = {}
        self._position = 0
        self._replied_during_list: set[Key] | None = None
        self._indexes: dict[str, tuple[Callable[[T], Iterable[Hashable]], _Index]] = {}
        self._handlers: dict[tuple[str, Hashable] | None, tuple[Handler[T], ...]] = {}  # by index and term, or for all
        self._subscribed_indexes: set[str] = set()

    def uid_of(self, key: Key) -> str:
        return stamp.uid if (stamp := self._stamps.get(key)) else ""

    def add_index(self, name: str, terms: Callable[[T], Iterable[Hashable]]) -> None:
        """Adding the same function under the same name again does nothing."""
        if name in self._indexes and self._indexes[name][0] is terms:
            return
        self._indexes[name] = (terms, _Index())
        for key, value in self.values.items():
            self._reindex(name, key, None, value)

    def lookup(self, name: str, term: Hashable) -> list[T]:
        return [self.values[key] for key in self._indexes[name][1].keys_of(term)]

    def any(self, name: str, term: Hashable) -> bool:
        return term in self._indexes[name][1]

    def subscribe(self, handler: Handler[T], only: tuple[str, Hashable] | None = None) -> Callable[[], None]:
        """Call `handler(old, new)` for each cached object, then for each change. It must be quick: the watch waits.

        `only` names an index and one of its values, and limits the calls to the objects that have that value.
        """

        def unsubscribe() -> None:
            if others := tuple(other for other in self._handlers.pop(only, ()) if other is not handler):
                self._handlers[only] = others

        self._handlers[only] = (*self._handlers.get(only, ()), handler)
        if only:
            self._subscribed_indexes.add(only[0])
        for value in self.lookup(*only) if only else list(self.values.values()):
            self._call(handler, None, value)
        return unsubscribe

    def announce(self, key: Key) -> None:
        """Call the handlers as if the object had just been added, which wakes even those that compare versions."""
        if (value := self.values.get(key)) is not None:
            self._notify([(None, value)])

    # From lists

    def begin_list(self) -> None:
        self._replied_during_list = set()

    def stage(self, snapshot: Listing[T], items: Iterable[Object]) -> None:
        """Parse a page into `snapshot`, leaving the cache as it is. Unchanged objects are not parsed again."""
        for obj in items:
            key, stamp = key_of(obj), _stamp(obj)
            snapshot[key] = stamp, self._read(key, stamp, obj)

    def finish_list(self, snapshot: Listing[T], version: str) -> None:
        """Swap the snapshot in, and only then tell the handlers what differs."""
        self._notify([change for changes in self._swap(snapshot, version) for change in changes])

    def finish_list_gradually(self, snapshot: Listing[T], version: str) -> Iterator[None]:
        """The same, an object at a time. The caller may pause in between, if no reply is remembered meanwhile."""
        return map(self._notify, self._swap(snapshot, version))

    def _swap(self, snapshot: Listing[T], version: str) -> Iterator[list[tuple[T | None, T | None]]]:
        self._position = position = _ordinal(version)
        # A list overrides every reply from before it began, even a higher version: etcd may have been restored.
        recent, self._replied_during_list = self._replied_during_list or set(), None
        newer = {key for key in recent if key in self._stamps and self._stamps[key].version > position}
        self._absent = {
            key: absence
            for key, absence in self._absent.items()
            if key in recent
            and (absence.version > position or (key in snapshot and snapshot[key][0].uid == absence.deleted_uid != ""))
        }
        for key in [key for key in self._stamps if key not in snapshot and key not in newer]:
            yield self._remove(key)
        for key, (stamp, value) in snapshot.items():
            if key not in newer and key not in self._absent:
                yield self._put(key, stamp, value)

    # From the watch

    def observe(self, obj: Object, *, deleted: bool) -> None:
        key, stamp = key_of(obj), _stamp(obj)
        self._position = stamp.version
        if absence := self._absent.get(key):
            if stamp.version < absence.version:
                return
            if not deleted and (stamp.version == absence.version or stamp.uid == absence.deleted_uid != ""):
                return
            del self._absent[key]
        known = self._stamps.get(key)
        if known and stamp.version and known.version > stamp.version:
            return
        self._notify(self._remove(key) if deleted else self._put(key, stamp, self._read(key, stamp, obj)))

    def bookmark(self, version: str) -> None:
        self._position = position = _ordinal(version)
        self._absent = {key: was for key, was in self._absent.items() if was.deleted_uid or was.version > position}

    # From replies

    def remember(self, obj: Object, *, selected: bool, deleted: bool) -> T:
        key, stamp = key_of(obj), _stamp(obj)
        value = self._read(key, stamp, obj)
        if self._is_news(key, stamp):
            self._note_reply(key)
            if selected and not deleted:
                self._absent.pop(key, None)
                self._notify(self._put(key, stamp, value))
            else:
                self._absent[key] = _Absence(stamp.version, stamp.uid if selected else "")
                self._notify(self._remove(key))
        elif deleted:
            # The reply to the removal of a last finalizer carries the version from before it.
            self.forget(key, stamp.uid)
        return _usable(value)

    def parsed(self, obj: Object) -> T:
        """The value for an object. If this version of it is cached, it is not parsed again."""
        return _usable(self._read(key_of(obj), _stamp(obj), obj))

    def reparse(self, obj: Object) -> None:
        """If this version is cached, replace its value. The object has not changed, so no handler is called."""
        key = key_of(obj)
        if self._stamps.get(key) == _stamp(obj) and (old := self.values.get(key)) is not None:
            self.values[key] = new = self._parse(obj)
            for name in self._indexes:
                self._reindex(name, key, old, new)

    def forget(self, key: Key, uid: str) -> None:
        """Take note that the object with this uid no longer exists."""
        known = self._stamps.get(key)
        if known and known.version and known.uid == uid != "":
            self._note_reply(key)
            self._absent[key] = _Absence(known.version, uid)
            self._notify(self._remove(key))

    def _is_news(self, key: Key, stamp: _Stamp) -> bool:
        if stamp.version <= self._position:
            return False
        if absence := self._absent.get(key):
            return stamp.version > absence.version and stamp.uid != absence.deleted_uid
        known = self._stamps.get(key)
        return known is None or stamp.version > known.version

    def _note_reply(self, key: Key) -> None:
        if self._replied_during_list is not None:
            self._replied_during_list.add(key)

    # Entries

    def _read(self, key: Key, stamp: _Stamp, obj: Object) -> T | Unreadable:
        if stamp.version and stamp == self._stamps.get(key):
            return self.unreadable.get(key) or self.values[key]
        try:
            return self._parse(obj)
        except Exception as error:
            if self._stand_in is None:
                return Unreadable(f"Cannot read the {self._kind} {key}: {error}. Correct or delete it.")
            why = explain(self._kind, obj, error)
            return _Salvaged(why, self._stand_in(obj, why))

    def _put(self, key: Key, stamp: _Stamp, value: T | Unreadable) -> list[tuple[T | None, T | None]]:
        known = self._stamps.get(key)
        if stamp.version and stamp == known:
            return []
        changes = self._remove(key) if known and known.uid != stamp.uid else []
        if key not in self._stamps:
            key = Key(POOL.text(key.namespace), POOL.known(key.name))
        self._stamps[key] = stamp
        was_unreadable = key in self.unreadable
        if isinstance(value, Unreadable):
            if str(self.unreadable.get(key)) != str(value):
                log.warning("object is unreadable", error=str(value))
            self.unreadable[key] = value
            if not isinstance(value, _Salvaged):
                return changes
            value = cast(T, value.stand_in)
        else:
            self.unreadable.pop(key, None)
        old = self.values.get(key)
        self.values[key] = value
        for name in self._indexes:
            self._reindex(name, key, old, value)
        changes.append((old, value))
        if self._stand_in and old is not None and was_unreadable != (key in self.unreadable):
            # The two versions may differ in nothing that a handler compares, so announce an addition too.
            changes.append((None, value))
        return changes

    def _remove(self, key: Key) -> list[tuple[T | None, T | None]]:
        self._stamps.pop(key, None)
        self.unreadable.pop(key, None)
        if (old := self.values.pop(key, None)) is None:
            return []
        for name in self._indexes:
            self._reindex(name, key, old, None)
        return [(old, None)]

    def _reindex(self, name: str, key: Key, old: T | None, new: T | None) -> None:
        terms, index = self._indexes[name]
        before, after = self._terms(terms, old), self._terms(terms, new)
        for term in before - after:
            index.discard(term, key)
        for term in after - before:
            index.add(term, key)

    def _terms(self, terms: Callable[[T], Iterable[Hashable]], value: T | None) -> set[Hashable]:
        try:
            return set() if value is None else set(terms(value))
        except Exception:
            log.exception("index failed", kind=self._kind)
            return set()

    def _notify(self, changes: list[tuple[T | None, T | None]]) -> None:
        for old, new in changes:
            topics: list[tuple[str, Hashable] | None] = [None]
            for name in self._subscribed_indexes:
                terms = self._indexes[name][0]
                topics += [(name, term) for term in self._terms(terms, old) | self._terms(terms, new)]
            for topic in topics:
                for handler in self._handlers.get(topic, ()):
                    self._call(handler, old, new)

    def _call(self, handler: Handler[T], old: T | None, new: T | None) -> None:
        try:
            handler(old, new)
        except Exception:
            log.exception("handler failed", kind=self._kind)
