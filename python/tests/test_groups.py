import copy
import itertools
import pickle
from pathlib import Path

import pytest

from ringway import Group, Hasher, InvalidError, Node, Placement, Plan, Store, Topology

MAIN = Group("main", [""], node="redis-1")
MAIL = Group("mail", ["bull:mail:", "outbox:"])
NODES = ["redis-1", "redis-2", "redis-3"]
CACHED = [f"cache:{number}" for number in range(100)]


def example():
    return Topology(NODES, groups=[MAIN, MAIL], spread=["cache:"])


def test_the_arguments_are_those_of_the_file():
    topology = Topology.load(Path(__file__).parents[2] / "examples/groups.toml")
    assert topology == example()
    assert (topology.groups, topology.spread) == ([MAIN, MAIL], ["cache:"])
    assert (MAIN.name, MAIN.prefixes, MAIN.node, MAIL.node) == ("main", [""], "redis-1", None)
    assert len({MAIN, MAIL, Group("main", iter([""]), "redis-1")}) == 2


def test_a_placement_keeps_a_group_together_and_spreads_the_rest():
    placement, plain = Placement(NODES, groups=[MAIN, MAIL], spread=["cache:"]), Placement(NODES)
    assert [placement.group(key) for key in ["x", b"outbox:1", "cache:1"]] == [MAIN, MAIL, None]
    assert placement.locate_many(["x", *CACHED]) == ["redis-1", *plain.locate_many(CACHED)]
    assert placement.replicas("outbox:1") == plain.replicas("mail")
    assert placement.locate_group("mail") == plain.locate("mail")
    assert placement.locate_group("absent") is None


def test_copies_and_edits_keep_the_groups():
    for value in [MAIN, MAIL, example(), Placement(example())]:
        assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value
        assert eval(repr(value)) == value
    topology = Topology(example())
    topology.add_node("redis-4")
    topology.set_weight("redis-1", 0)
    topology.remove_node("redis-2")
    assert (topology.groups, topology.spread) == ([MAIN, MAIL], ["cache:"])
    topology.set_groups([], [])
    assert str(topology).startswith("version = 1")


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: Group("jobs", "rq:"), TypeError, "a list of str"),
        (lambda: Group("jobs", [b"rq:"]), TypeError, "a prefix is a str"),
        (lambda: Topology(NODES, spread="cache:"), TypeError, "a list of str"),
        (lambda: Topology(NODES, groups=["jobs"]), TypeError, "a group is a Group"),
        (lambda: Topology(["a"], groups=[MAIN]), InvalidError, "no node has that name"),
        (lambda: Topology(spread=map(str, itertools.count())), InvalidError, "at most 10000"),
        (lambda: Placement(example(), groups=[MAIL]), InvalidError, "has its own"),
        (lambda: example().remove_node("redis-1"), InvalidError, "pinned"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


def test_a_plan_lists_groups_apart():
    new = example()
    new.set_groups([Group("main", [""], node="redis-2"), MAIL], new.spread)
    plan = Plan.between(example(), new)
    assert plan.moved_share == 0
    assert plan.groups[0] == ("main", "redis-1", "redis-2", True)
    assert not plan.groups[1].moves
    assert pickle.loads(pickle.dumps(plan)) == plan
    assert Plan.for_keys(example(), new, ["x", "cache:1"]).moved_share == 0.5


def test_a_store_moves_the_keys_of_a_repinned_group():
    store = Store(example())
    store.set_many((key, key) for key in ["x", "y", *CACHED])
    assert store.set_groups([Group("main", [""], node="redis-3")], ["cache:"]) == 2
    assert (store["x"], len(store), store.topology.groups[0].node) == (b"x", 102, "redis-3")


def test_a_hasher_fails_a_group_over_when_its_node_is_down():
    nodes = [Node(name, address=f"{name}:11211") for name in NODES]
    topology = Topology(nodes, groups=[MAIN], spread=["cache:"])
    hasher, order = Hasher(topology), Placement(topology).replicas("x")
    for node in nodes:
        hasher.add_node(node.address)
    assert len(set(map(hasher.get_node, CACHED))) == 3
    for name in order:
        assert set(map(hasher.get_node, "abcdefgh")) == {f"{name}:11211"}
        hasher.remove_node(f"{name}:11211")
