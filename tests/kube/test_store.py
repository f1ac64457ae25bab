import pytest
from hypothesis import given
from hypothesis import strategies as st

from escadre.kube.store import Store
from escadre.kube.watch_filter import selection
from escadre.objects import Key

KEY = Key("", "a")


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


def state(uid, version):
    return {"metadata": {"name": "a", "uid": str(uid), "resourceVersion": str(version)}}


def relist(store, items, version):
    snapshot = {}
    store.begin_list()
    store.stage(snapshot, items)
    store.finish_list(snapshot, str(version))


@given(st.lists(st.sampled_from(["write", "move", "delete", "finalize"]), max_size=10), st.randoms())
def test_replies_in_any_order_never_take_the_cache_back_and_it_ends_true(actions, random):
    store, seen, events, replies = Store("Thing", version_of), [], [], []
    relist(store, [], 1)
    store.subscribe(lambda old, new: new and seen.append(new))
    current, uid, selected = None, 0, True
    for version, action in enumerate(actions, start=2):
        if current is None or action in ("write", "move"):
            was_in = current is not None and selected
            uid += current is None
            current, selected = state(uid, version), selected != (action == "move")
            if selected or was_in:
                events.append((current, not selected))
            replies.append(lambda obj=current, inside=selected: store.remember(obj, selected=inside, deleted=False))
            continue
        if selected:
            events.append((state(uid, version), True))
        if action == "delete":
            replies.append(lambda uid=uid: store.forget(KEY, str(uid)))
        else:
            replies.append(lambda obj=current, inside=selected: store.remember(obj, selected=inside, deleted=True))
        current = None

    random.shuffle(replies)
    while events or replies:
        if replies and (not events or random.random() < 0.5):
            replies.pop()()
        else:
            obj, deleted = events.pop(0)
            store.observe(obj, deleted=deleted)
    assert seen == sorted(set(seen))
    assert store.values == ({KEY: version_of(current)} if current and selected else {})


def test_a_list_wins_even_if_a_restore_took_versions_back():
    store = Store("Thing", version_of)
    relist(store, [], 90)
    store.remember(state(1, 100), selected=True, deleted=False)
    relist(store, [state(1, 5)], 7)
    assert store.values == {KEY: 5}


@pytest.mark.parametrize(
    ("labels", "fields", "selected"),
    [
        ("", "", True),
        ("a.io/team=x,size==3", "", True),
        ("a.io/team!=x", "", False),
        ("other!=x,!other,size", "", True),
        ("!size", "", False),
        ("a.io/team in (w, x),size notin (1,2)", "", True),
        ("other in (x)", "", False),
        ("size>2,size<4", "", True),
        ("size>3", "", False),
        ("", "metadata.name=a,status.phase!=Failed,spec.nodeName=,spec.unschedulable=false", True),
        ("", "spec.nodeName!=", False),
        ("size", "metadata.name==b", False),
    ],
)
def test_selectors_in_query_form(labels, fields, selected):
    obj = {"metadata": {"name": "a", "labels": {"a.io/team": "x", "size": "3"}}}
    assert selection(labels, fields)(obj) is selected


def test_a_subscriber_to_one_value_of_an_index_hears_what_enters_it_and_what_leaves():
    store, heard = Store("Thing", version_of), []
    store.add_index("parity", lambda version: [version % 2])
    relist(store, [state(1, 3)], 3)
    unsubscribe = store.subscribe(lambda old, new: heard.append((old, new)), ("parity", 1))
    for version in (4, 6, 7):
        store.observe(state(1, version), deleted=False)
    unsubscribe()
    store.observe(state(1, 9), deleted=False)
    assert heard == [(None, 3), (3, 4), (6, 7)]


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.none() | st.integers(0, 2))))
def test_an_index_gives_exactly_the_objects_that_have_a_term_in_the_order_in_which_they_got_it(changes):
    store, expected = Store("Thing", lambda obj: (obj["metadata"]["name"], obj["term"])), {}
    store.add_index("term", lambda value: [value[1]])
    for version, (name, term) in enumerate(changes, start=1):
        store.observe({"metadata": {"name": name, "resourceVersion": str(version)}, "term": term}, deleted=term is None)
        if expected.get(name) != term:
            expected.pop(name, None)
            expected |= {} if term is None else {name: term}
        for each in range(3):
            assert store.lookup("term", each) == [pair for pair in expected.items() if pair[1] == each]
            assert store.any("term", each) == (each in expected.values())
