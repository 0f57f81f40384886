import copy
import itertools
import pickle
import random
import sys
import threading

import pytest

import ringway
from ringway import InvalidError, Node, Placement, Plan, Topology

KEYS = [f"key:{number}" for number in range(2000)]


def test_every_scheme_gives_the_owners_that_rust_pins(root):
    files = sorted((root / "crates/ringway/tests/golden").glob("*.toml"))
    assert len(files) == 20
    for file in files:
        placement = Placement.load(file)
        for line in file.with_suffix(".tsv").read_text().splitlines()[1:]:
            key, order = line.split("\t", 1)
            if "\\" not in key:
                assert placement.replicas(key) == order.split(), file.name
                assert placement.locate(key) == order.split()[0]


def test_text_and_bytes_are_one_key():
    class Text(str):
        pass

    placement, keys = Placement(list("abcdefg")), [*KEYS, "", "é", "日本"]
    owners = [placement.locate(key) for key in keys]
    assert set(owners) == set("abcdefg")
    for form in Text, str.encode, lambda k: bytearray(k.encode()), lambda k: memoryview(k.encode()):
        assert [placement.locate(form(key)) for key in keys] == owners
        assert placement.locate_many(map(form, keys)) == owners
    assert placement.locate_many(keys) == owners


def test_weights_come_from_a_dict():
    assert Placement({"a": 2, "b": 1}).shares() == pytest.approx({"a": 2 / 3, "b": 1 / 3}, abs=0.03)


def test_no_nodes_own_nothing():
    for placement in Placement(), Placement([]), Placement({"a": 0}):
        assert placement.locate("k") is None
        assert placement.locate_many(["k"]) == [None]
        assert placement.replicas("k") == []


def test_options_are_those_of_the_file():
    topology = Topology(["a"], "table", slots=1024, hash_tag="{}", tls=True, db=None)
    assert topology.options == {"slots": "1024", "hash_tag": "{}", "tls": "true"}
    assert Topology.parse(str(topology)) == topology
    assert Placement(["a"], "redis-cluster").slot("foo") == 12182


def test_a_placement_keeps_its_owners_when_its_topology_changes():
    topology = Topology(["a", "b"])
    placement = Placement(topology)
    assert topology.remove_node("a") == Node("a")
    placement.topology.remove_node("b")
    assert set(placement.locate_many(KEYS)) == {"a", "b"}
    assert topology.fingerprint() != placement.topology.fingerprint()


def test_a_plan_counts_the_keys_that_move():
    old, new = Placement(["a", "b"]), Placement(["a", "b", "c"])
    moved = sum(old.locate(key) != new.locate(key) for key in KEYS)
    plan = Plan.for_keys(old, new.topology, iter(KEYS))
    assert (plan.moved_share, plan.keys) == (moved / len(KEYS), len(KEYS))
    assert {(flow.from_node, flow.to_node) for flow in plan.flows} == {("a", "c"), ("b", "c")}
    assert Plan.between(old, new).exact


NODES = [Node("a", "h:1", 2.5, "z"), Node(address="h:2")]


@pytest.mark.parametrize(
    "value",
    [
        *NODES,
        Topology(NODES, "redis-cluster"),
        Placement(NODES, points=10),
        Placement(),
        Plan.between(Placement(["a"]), Placement(["b"])),
    ],
    ids=repr,
)
def test_values_pickle_copy_and_show_themselves(value):
    assert pickle.loads(pickle.dumps(value)) == value == copy.deepcopy(value)
    if not isinstance(value, Plan):
        assert eval(repr(value), vars(ringway)) == value


def test_a_long_repr_is_cut_short():
    assert "<992 more>" in repr(Placement(map(str, range(1000)), points=1))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_loads_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "t.toml").write_text('[[nodes]]\nname = "é"\n', encoding, newline="\r\n")
    assert Placement.load(tmp_path / "t.toml").locate("k") == "é"


def test_a_faulty_file_is_named(tmp_path):
    path = tmp_path / "t.toml"
    with pytest.raises(FileNotFoundError, match="t.toml"):
        Topology.load(path)
    for content, cause in (b"\npionts = 1", 'line 2.*"points"'), (b"# \xe9", "UTF-8"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"t.toml.*{cause}"):
            Topology.load(str(path))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Placement("pool.toml"), TypeError, "load"),
        (lambda: Placement([1]), TypeError, "not int"),
        (lambda: Placement(["a", "a"]), InvalidError, "two nodes"),
        (lambda: Placement({"a": float("nan")}), ValueError, "finite"),
        (lambda: Placement({"a": 1e9}), ValueError, "limit"),
        (lambda: Placement(map(str, itertools.count())), ValueError, "at most"),
        (lambda: Placement(["a"], "rign"), ValueError, '"ring"'),
        (lambda: Placement(Topology(), "table"), ValueError, "own scheme"),
        (lambda: Placement(["a"]).locate(1), TypeError, "str or bytes, not int"),
        (lambda: Placement(["a"]).locate("\ud800"), UnicodeEncodeError, "surrogate"),
        (lambda: Placement(["a"]).locate_many("key"), TypeError, "list"),
        (lambda: Placement(["a"]).replicas("k", -1), ValueError, "negative"),
        (lambda: Topology(["a"]).remove_node("b"), ValueError, "no node"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_no_argument_reaches_a_panic():
    """A panic is a BaseException, and so would get past this."""
    rng = random.Random(1)
    numbers = [0, -1, 1, 5, 2**31 - 1, -(2**63), 2**63 - 1, 2**200, 1e300, float("nan"), 1e-12]
    texts = ["", "a", "\0", "\ud800", b"\xff", "ketama", "table"]
    odd = [None, [], [None], ["a", "b"], [("a", "b")], object(), *numbers, *texts]
    odd += [{"a": each} for each in numbers] + [{"vnodes": n, "weight": n} for n in numbers]
    makers = [
        lambda: Topology(["a", "b"]),
        lambda: Placement(["a", "b"]),
        lambda: ringway.Store(["a", "b"]),
        lambda: ringway.HashRing(["a", "b"], vnodes=4),
        lambda: ringway.HashRing(["a", "b"], vnodes=4, hash_fn="ketama"),
        lambda: ringway.ConsistentHashing(["a", "b"]),
        ringway.Hasher,
    ]
    outcomes = set()
    for _ in range(6000):
        subject = rng.choice(makers)()
        names = [name for name in dir(subject) if name[0] != "_" and name[:5] != "print"]
        call = rng.choice([type(subject), *(getattr(subject, name) for name in names)])
        try:
            call(*rng.choices(odd, k=rng.randrange(4)))
            outcomes.add(None)
        except Exception as error:  # noqa: BLE001
            outcomes.add(type(error))
    assert {None, TypeError, InvalidError} <= outcomes


def test_locate_many_lets_other_threads_run():
    placement, keys = Placement(map(str, range(500)), "rendezvous"), KEYS * 20
    go, seen, progress = threading.Event(), [], []
    other = threading.Thread(target=lambda: go.wait() and seen.append(len(progress)))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # So that only a release of the GIL lets the other thread in.
    try:
        go.set()
        while not seen and len(progress) < 50:
            progress.append(len(placement.locate_many(keys)))
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert seen[0] < 50
