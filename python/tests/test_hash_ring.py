import copy
import gc
import hashlib
import pickle
import random
import subprocess
import sys
import weakref
import zlib

import pytest
import uhashring

from ringway import HashRing, Placement

KEYS = ["", "é", b"bytes", 7, 1.5, None, ("a", 1), "a-0", "b-1", *(f"k{n}" for n in range(20))]
LOOKUPS = ["get", "get_node", "get_server", "get_key", "hashi", "__getitem__"]
LOOKUPS += [f"get_node_{part}" for part in ["hostname", "port", "weight", "instance", "pos"]]
HASHES = {
    "default": None,
    "ketama": "ketama",
    "negative": lambda key: zlib.crc32(repr(key).encode()) - 2**31,
    "wide": lambda key: int(hashlib.sha256(str(key).encode()).hexdigest(), 16),
    "text": lambda key: hashlib.sha1(str(key).encode()).hexdigest(),
}


def observe(ring):
    seen = [getattr(ring, name) for name in ["conf", "nodes", "distribution", "ring", "continuum"]]
    seen += [ring.size, ring.get_nodes(), ring.get_instances(), ring.get_points()]
    for key in KEYS:
        seen += [getattr(ring, lookup)(key) for lookup in LOOKUPS]
    for key in KEYS[:4]:
        for unique in True, False:
            seen += [list(ring.range(key, size, unique)) for size in (None, 0, 1, 3, 99)]
            seen.append(list(ring.iterate_nodes(key, unique)))
    return [(type(each), each) for each in seen]


def random_conf(rng):
    if rng.random() < 0.3:
        return rng.randint(1, 3)
    conf = {
        "hostname": "h",
        "instance": object(),
        "nodename": "alias",
        "port": rng.randrange(9),
        "unknown": 1,
        "vnodes": rng.randint(1, 9),
        "weight": rng.randint(1, 3),
    }
    return {name: value for name, value in conf.items() if rng.random() < 0.4}


@pytest.mark.parametrize("hash_name", HASHES)
@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_uhashring_through_random_changes(hash_name, seed, capsys):
    rng = random.Random(seed)
    names, bonus = ["a", "b", "c", "é", 5, ("h", 1), ""], [0]
    options = {"hash_fn": HASHES[hash_name], "vnodes": rng.choice([None, 3, 10, 10])}
    options |= rng.choice([{}, {"replicas": rng.randint(1, 4)}])
    options |= rng.choice([{}, {"weight_fn": lambda **conf: len(str(conf["hostname"])) % 2 + 1}])
    options |= rng.choice([{}, {}, {"weight_fn": lambda **conf: 1 + bonus[0]}])
    chosen = rng.sample(names, rng.randrange(4))
    nodes = rng.choice(["a", chosen, {name: random_conf(rng) for name in chosen}])
    rings = ours, theirs = HashRing(nodes, **options), uhashring.HashRing(nodes, **options)
    for _ in range(15):
        assert observe(ours) == observe(theirs)
        name, conf, bonus[0] = rng.choice(names), random_conf(rng), rng.randrange(2)
        changes = [("add_node", name), ("add_node", name, conf), ("__setitem__", name, conf)]
        changes += [("regenerate",)]
        if name in theirs.nodes:
            changes += [("remove_node", name), ("__delitem__", name)]
        method, *arguments = rng.choice(changes)
        for ring in rings:
            assert getattr(ring, method)(*arguments) is None
    printed = [ring.print_continuum() or capsys.readouterr().out for ring in rings]
    assert printed[0] == printed[1]


@pytest.mark.parametrize(
    "hash_fn", [None, "ketama", lambda key: zlib.crc32(str(key).encode()) % 64]
)
def test_shared_points_go_to_the_same_node(hash_fn):
    nodes = [1, "1", "a"]
    assert observe(HashRing(nodes, hash_fn=hash_fn, vnodes=20)) == observe(
        uhashring.HashRing(nodes, hash_fn=hash_fn, vnodes=20)
    )


@pytest.mark.parametrize("mode", ["md5", "ketama"])
def test_it_agrees_with_the_uhashring_scheme(mode):
    weights, keys = {f"n{n}": n % 3 + 1 for n in range(30)}, [f"k{n}" for n in range(5000)]
    ring = HashRing(weights, hash_fn="ketama" if mode == "ketama" else None)
    owners = Placement(weights, "uhashring", hash=mode).locate_many(keys)
    assert [ring.get_node(key) for key in keys] == owners


@pytest.mark.parametrize(
    "mistake",
    [
        lambda ring: ring(None),
        lambda ring: ring(("a",)),
        lambda ring: ring({"a": "heavy"}),
        lambda ring: ring({"a": 1.5}),
        lambda ring: ring({"a": {"weight": 1.5}}),
        lambda ring: ring({"a": 0}, hash_fn="ketama"),
        lambda ring: ring("a", hash_fn="ketama", replicas=5),
        lambda ring: ring("a", hash_fn="md5"),
        lambda ring: ring("a", weight_fn=1),
        lambda ring: ring("a").remove_node("b"),
        lambda ring: ring("a").add_node("b", None),
        lambda ring: ring("a").get_node("\ud800"),
    ],
)
def test_it_raises_what_uhashring_raises(mistake):
    with pytest.raises((ValueError, TypeError, LookupError, ArithmeticError)) as theirs:
        mistake(uhashring.HashRing)
    with pytest.raises(theirs.type):
        mistake(HashRing)


def test_removing_a_node_gives_back_the_points_that_it_shared():
    ours, theirs = HashRing([1, "1"]), uhashring.HashRing([1, "1"])
    del ours["1"], theirs["1"]
    assert (ours.size, theirs.size) == (160, 0)


def test_a_node_of_weight_zero_can_be_removed():
    ring = HashRing({"a": 1, "b": 0})
    ring.remove_node("b")
    assert observe(ring) == observe(HashRing("a"))


def test_a_change_that_fails_changes_nothing():
    ring = HashRing(["a"])
    for conf in {"weight": 1.5}, {"weight": 10**9}:
        with pytest.raises((TypeError, ValueError)):
            ring.add_node("b", conf)
    assert observe(ring) == observe(HashRing(["a"]))


def test_conf_is_live():
    ring = HashRing(["a"])
    nodes = ring.get_nodes()
    ring.add_node("b")
    ring.conf["a"]["weight"] = 2
    ring.regenerate()
    assert list(nodes) == ["a", "b"] and ring.distribution == {"a": 320, "b": 160}


def test_a_default_repr_gets_a_warning():
    with pytest.warns(UserWarning, match="every process") as warned:
        HashRing([object()])
    assert warned[0].filename == __file__


def test_it_pickles_and_copies():
    ring = HashRing({"a": 2, "b": 1}, hash_fn="ketama", vnodes=5)
    for twin in pickle.loads(pickle.dumps(ring)), copy.deepcopy(ring):
        assert observe(twin) == observe(ring)


def test_a_ring_in_a_cycle_is_collected():
    class Owner:
        def hash(self, key):
            return hash(key)

    owner = Owner()
    owner.ring, watch = HashRing("a", hash_fn=owner.hash), weakref.ref(owner)
    del owner
    gc.collect()
    assert watch() is None


def test_lookups_are_safe_while_the_nodes_change(under_changes):
    ring = HashRing(["a"], vnodes=20)

    def look():
        for key in KEYS:
            assert ring.get(key)["nodename"] in "ab" and ring.get_server(key)[1] in "ab"
            assert "a" in ring.iterate_nodes(key)

    under_changes(look, lambda: (ring.add_node("b"), ring.remove_node("b")))


def test_patched_clients_find_what_uhashring_stored(start):
    servers = [start("memcached", f"127.0.0.{n}").address for n in (1, 2, 3)]

    def run(package, statement):
        program = (
            f"import memcache; from {package} import monkey; monkey.patch_memcache()\n"
            f"keys = [f'k{{n}}' for n in range(200)]; servers = {servers}\n{statement}"
        )
        return subprocess.check_output([sys.executable, "-c", program], text=True)

    run("uhashring", "memcache.Client(servers).set_multi(dict.fromkeys(keys, 1))")
    found = "monkey.patch_memcache(); print(len(memcache.Client(servers).get_multi(keys)))"
    assert run("ringway", found) == "200\n"
    assert 0 < int(run("ringway", f"servers = servers[:1]; {found}")) < 200
