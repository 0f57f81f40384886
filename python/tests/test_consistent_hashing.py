import copy
import hashlib
import itertools
import pickle
import random

import pytest

from ringway import ConsistentHashing

KEYS = [f"key:{number}" for number in range(300)]


def digest(text):
    return hashlib.md5(text.encode()).hexdigest()


def check(ring, data):
    """Compares with the plain way: sort the digests, and take the first at or after the key's."""
    points = {digest(f"{n}{i}"): n for n in ring.nodes for i in range(ring.replica_count)}
    assert ring.ring == points
    ordered = sorted(points)
    held = {node: {} for node in ring.nodes}
    for key, value in data.items():
        hashed = digest(key)
        owner = points[next((point for point in ordered if point >= hashed), ordered[0])]
        held[owner][key] = value
        assert ring.get_node(key) == owner
        assert ring.get_data(key) is value
    assert ring.data == held


def filled(nodes, replica_count=100):
    ring, data = ConsistentHashing(nodes, replica_count), {key: object() for key in KEYS}
    for key, value in data.items():
        ring.store_data(key, value)
    return ring, data


@pytest.mark.parametrize("seed", range(5))
def test_data_follows_its_key_through_any_changes(seed):
    rng = random.Random(seed)
    ring, data = filled(["first"], 25)
    for _ in range(25):
        node = rng.choice(["node1", "node11", "node12", "node2", 1, 11, ("host", 1)])
        (ring.remove_node if node in ring.nodes else ring.add_node)(node)
        check(ring, data)


@pytest.mark.parametrize("added", list(itertools.permutations(["node1", "node11"])))
@pytest.mark.parametrize("removed", ["node1", "node11"])
def test_colliding_labels_leave_a_whole_ring(added, removed):
    ring, data = filled(added)
    ring.remove_node(removed)
    assert len(ring.ring) == 100
    check(ring, data)


def test_mistakes_lose_nothing():
    ring, data = filled(["a"])
    for call, node, message in [
        (ring.add_node, "a", "two nodes"),
        (ring.add_node, "", "empty"),
        (ring.remove_node, "b", "not a node"),
        (ring.remove_node, "a", "holds data"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(node)
    with pytest.raises(TypeError):
        ring.add_node(["unhashable"])
    with pytest.raises(TypeError):
        ring.ring["0"] = "a"
    ring.nodes.clear()
    check(ring, data)


def test_an_empty_ring():
    ring = ConsistentHashing(["a"])
    ring.store_data(42, None)
    assert ring.get_data(42, "absent") is None
    assert ring.delete_data(42) and not ring.delete_data(42)
    ring.remove_node("a")
    assert (ring.get_node("k"), ring.get_data("k"), ring.nodes, ring.ring) == (None, None, [], {})
    with pytest.raises(ValueError, match="no nodes"):
        ring.store_data("k", 1)


def test_a_copy_has_data_of_its_own():
    ring = ConsistentHashing(["a", "b"])
    ring.store_data("k", [1])
    for twin in pickle.loads(pickle.dumps(ring)), copy.copy(ring):
        assert twin.get_data("k") == [1] and twin.delete_data("k")
    assert ring.get_data("k") == [1]


def test_lookups_are_safe_while_the_nodes_change(under_changes):
    ring, data = filled(["a", "b"])

    def look():
        for key in KEYS[:20]:
            assert ring.get_data(key) is data[key] and ring.get_node(key) in "abc"

    under_changes(look, lambda: (ring.add_node("c"), ring.remove_node("c")))
