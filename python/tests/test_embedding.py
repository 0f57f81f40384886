import dataclasses
import pickle
import subprocess
import sys

import pytest

import ringway
from ringway import BoundedLoads, InvalidError, Node, Placement, Plan, Store, Topology

KEYS = [f"key:{number}" for number in range(1500)]


def test_loads_are_bounded_and_carry_over_to_other_nodes():
    loads = BoundedLoads(Placement(["a", "b"]), 1.0)
    guards = [loads.acquire("hot") for _ in range(6)]
    grown = loads.with_placement(Placement(["a", "b", "c"]))
    assert grown.loads() == {"a": 3, "b": 3, "c": 0}
    with pytest.raises(KeyError), grown.acquire("hot") as guard:
        assert guard.node == "c"
        raise KeyError
    for guard in guards + guards:
        guard.release()
    assert grown.loads() == {"a": 0, "b": 0, "c": 0}
    for call in (
        lambda: BoundedLoads(Placement(["a"]), 0.5),
        lambda: BoundedLoads(Placement([])).acquire("k"),
    ):
        with pytest.raises(InvalidError):
            call()


def test_a_plan_says_which_keys_and_ranges_move():
    old, new = Placement(["a", "b"]), Placement(["a", "b", "c"])
    plan = pickle.loads(pickle.dumps(Plan.between(old, new)))
    ranges = plan.ranges()
    for key in KEYS[:200]:
        owners = old.locate(key), new.locate(key)
        expected = [owners] if owners[0] != owners[1] else []
        assert [it[2:] for it in ranges if it.first <= old.position(key) <= it.last] == expected
        assert plan.moves(key) == next(iter(expected), None)
    assert len(dataclasses.asdict(plan)) == 6
    assert Plan.between(old, Placement(["a"], "jump-back")).ranges() is None


def test_a_topology_finds_a_node_and_changes_its_address():
    topology = Topology([Node("a", "a.test:1", id=7), "b"], "haproxy")
    before = topology.fingerprint()
    topology.set_address("a", "new.test:1")
    assert (
        repr(pickle.loads(pickle.dumps(topology.node("a"))))
        == "Node('a', address='new.test:1', id=7)"
    )
    assert (topology.node("c"), topology.fingerprint()) == (None, before)


@pytest.fixture
def pools(start):
    nodes = [Node(name, start("redis").address) for name in "abc"]
    return Topology(nodes[:2], protocol="redis"), Topology(nodes, protocol="redis")


def test_a_store_counts_claims_runs_commands_and_closes(pools):
    with Store(pools[0]) as store:
        assert [store.increment("n"), store.increment("n", -3)] == [1, -2]
        assert [store.set_if_absent("lock", "me", 60) for _ in range(2)] == [True, False]
        assert store.expire("lock", None) and not store.expire("absent", 1)
        assert store.command("lock", "TTL", "lock") == -1
        assert store.command("z", "ZADD", "z", 1.5, b"m") == 1
        assert store.command("z", "ZMSCORE", "z", "m", "absent") == [b"1.5", None]
        with pytest.raises(TypeError):
            store.command("k", "SET", "k", True)
    with pytest.raises(ValueError):
        Store(["a"], rate=0)
    store.close()
    with pytest.raises(InvalidError, match="closed"):
        store.get("n")


def test_migrate_and_audit_report_their_progress(pools):
    old, new = pools
    Store(old).set_many(dict.fromkeys(KEYS, "v"))
    moving = round(Plan.for_keys(old, new, KEYS).moved_share * len(KEYS))
    assert ringway.migrate(old, new, dry_run=True) == ringway.audit(new).strays == moving
    calls = []
    assert ringway.migrate(old, new, progress=lambda *call: calls.append(call)) == moving
    assert {"scanning", "copying", "cleaning", "verifying"} == {call[0] for call in calls}
    assert ("copying", moving, moving) in calls
    calls.clear()
    audit = ringway.audit(new, progress=lambda *call: calls.append(call))
    assert (audit.strays, audit.unfinished_move, audit.nodes[2][:2]) == (0, None, ("c", moving))
    assert ("scanning", len(KEYS), None) in calls


def test_an_exception_in_progress_is_raised_once_the_move_has_ended(pools):
    old, new = pools
    Store(old).set_many(dict.fromkeys(KEYS, "v"))
    with pytest.raises(ZeroDivisionError):
        ringway.migrate(old, new, progress=lambda *_: 1 / 0)
    assert len(Store(new)) == len(KEYS) and ringway.audit(new).unfinished_move is None


def test_the_asyncio_example_runs(pools, root, tmp_path):
    (tmp_path / "pool.toml").write_text(str(pools[1]))
    command = [sys.executable, root / "examples/redis_asyncio.py", tmp_path / "pool.toml"]
    assert subprocess.check_output(command, text=True) == "Read back 50 of 50 keys.\n"
    audit = ringway.audit(pools[1])
    assert audit.strays == 0 and all(node.keys for node in audit.nodes)
