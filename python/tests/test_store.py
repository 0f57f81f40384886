import multiprocessing
import pickle
import signal
import threading
import time
from collections.abc import MutableMapping
from datetime import timedelta

import pytest

from ringway import Node, Placement, Store, Topology, UnreachableError

PAIRS = {f"key:{number}": f"value {number}".encode() for number in range(1500)}


@pytest.fixture(params=[None, "redis", "memcached"])
def protocol(request):
    return request.param


@pytest.fixture
def node(protocol, start):
    return lambda name: Node(name, protocol and start(protocol).address)


@pytest.fixture
def store(protocol, node):
    return Store(Topology([node("a"), node("b")], protocol=protocol))


def test_it_is_a_mutable_mapping(store):
    assert isinstance(store, MutableMapping)
    assert not store and len(store) == 0
    store["k"], store[b"\xff"], store["empty"] = "é", b"\0", b""
    assert store and store == {"k": "é".encode(), b"\xff": b"\0", "empty": b""}
    assert store[b"k"] == "é".encode() and "empty" in store and b"\0" in store.values()
    assert store.get("absent", 7) == 7 and store.pop("empty") == b""
    del store["k"]
    for call in store.__getitem__, store.__delitem__:
        with pytest.raises(KeyError):
            call("k")
    store.update(PAIRS, more=b"1")
    assert len(store) == len(list(store.values())) == len(PAIRS) + 2
    store.clear()
    assert list(store) == []


def test_batches_keep_their_order(store):
    store.set_many(PAIRS)
    assert store.get_many([*PAIRS, "absent"]) == [*PAIRS.values(), None]
    assert store.delete_many([*PAIRS, "absent"]) == len(PAIRS)


def test_a_bad_batch_stores_nothing(store):
    with pytest.raises(TypeError, match="not int"):
        store.set_many([("a", "1"), ("b", 2)])
    for ttl in 0, -1, float("nan"), float("inf"), timedelta.max:
        with pytest.raises(ValueError, match="ttl"):
            store.set("a", "1", ttl)
    assert not store


def test_values_expire(store):
    store.set("brief", "1", ttl=0.05)
    store.set("long", "2", ttl=timedelta(days=40))
    for _ in range(600):
        if "brief" not in store:
            break
        time.sleep(0.02)
    assert dict(store.items()) == {"long": b"2"}


def test_node_changes_move_the_data(store, node):
    store.update(PAIRS)
    for change in (
        lambda: store.add_node(node("c")),
        lambda: store.set_weight("a", 3),
        lambda: store.remove_node("b"),
    ):
        before = Placement(store.topology).locate_many(PAIRS)
        moved = change()
        after = Placement(store.topology).locate_many(PAIRS)
        assert moved == sum(old != new for old, new in zip(before, after)) > 0
        assert store == PAIRS


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_it_works_in_forked_children_while_the_parent_uses_it(store):
    store.update(PAIRS)
    is_forking, faults = True, []

    def check():
        for key in list(PAIRS)[:200]:
            assert store[key] == PAIRS[key]

    def keep_checking():
        while is_forking:
            faults.append(store.get_many(PAIRS) != list(PAIRS.values()))

    thread = threading.Thread(target=keep_checking)
    thread.start()
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=check, daemon=True) for _ in range(4)]
    try:
        for child in children:
            child.start()
        check()
        for child in children:
            child.join(60)
    finally:
        is_forking = False
        thread.join()
    assert [child.exitcode for child in children] == [0] * 4
    assert faults and not any(faults)


@pytest.mark.parametrize("protocol", ["redis", "memcached"])
def test_other_threads_run_while_it_waits(protocol, start):
    server = start(protocol)
    store = Store(Topology([Node("a", server.address)], protocol=protocol))
    store["k"] = "v"
    server.process.send_signal(signal.SIGSTOP)
    threading.Timer(0.2, server.process.send_signal, [signal.SIGCONT]).start()
    assert store["k"] == b"v"


def test_a_dead_node_is_named_and_can_be_abandoned(start):
    a, b = start("redis"), start("redis")
    store = Store(Topology([Node("a", a.address), Node("b", b.address)], protocol="redis"))
    store.update(PAIRS)
    placement = Placement(store.topology)
    b.kill()
    with pytest.raises(ConnectionError, match='"b"') as raised:
        store.get_many(PAIRS)
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, UnreachableError) and error.node == "b"
    assert store.abandon("b") == 0
    assert set(store) == {key for key in PAIRS if placement.locate(key) == "a"}


def test_strays_and_other_pools_are_not_its_keys(start):
    nodes = [Node(name, start("redis").address) for name in "ab"]
    Store(Topology(nodes[:1], protocol="redis")).update(PAIRS, other=b"1")
    store = Store(Topology(nodes, protocol="redis", key_prefix="key:"))
    placement = Placement(store.topology)
    assert set(store) == {key for key in PAIRS if placement.locate(key) == "a"}
