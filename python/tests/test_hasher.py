import pytest
from django.conf import settings
from django.core.cache import caches
from pymemcache import Client, HashClient
from pymemcache.client.rendezvous import RendezvousHash

from ringway import Hasher, Node, Placement, Topology

# The number comes first, because twemproxy's hash barely spreads keys that differ at the end.
KEYS = [f"{number}:key" for number in range(200)]


@pytest.fixture
def servers(start):
    return [start("memcached").address for _ in range(3)]


def holders(servers, keys):
    found = {key: server for server in servers for key in Client(server).get_many(keys)}
    return [found.get(key) for key in keys]


def test_by_default_it_has_the_owners_of_pymemcache():
    hashers = ours, theirs = Hasher(), RendezvousHash()
    keys = [*KEYS, *map(str.encode, KEYS), "é日本", "é".encode(), b"\xff'"]
    assert ours.get_node("k") is None
    for change, node in [
        *(("add_node", node) for node in ["a:1", "b:11211", "::1:5", "/run/mc", "a:1"]),
        ("remove_node", "b:11211"),
        ("add_node", "b:11211"),
    ]:
        for hasher in hashers:
            getattr(hasher, change)(node)
        assert list(map(ours.get_node, keys)) == list(map(theirs.get_node, keys))
    with pytest.raises(ValueError):
        ours.remove_node("c:1")


def test_it_finds_what_a_plain_client_stored(servers):
    pairs = dict.fromkeys([*KEYS, b"bytes:1", b"bytes:2", b"bytes:3"], b"1")
    HashClient(servers).set_many(pairs, noreply=False)
    assert HashClient(servers, hasher=Hasher).get_many(pairs) == pairs


@pytest.mark.parametrize("scheme", ["ring", "libmemcached", "twemproxy", "jump", "redis-cluster"])
def test_any_scheme_places_the_keys_and_a_server_comes_back_to_its_own(servers, scheme):
    client = HashClient(servers, hasher=Hasher.using(scheme))
    client.hasher.remove_node(servers[0])
    assert set(map(client.hasher.get_node, KEYS)) == set(servers[1:])
    client.hasher.add_node(servers[0])
    client.set_many({key.encode(): 1 for key in KEYS}, noreply=False)
    placement = Placement([Node(address=server) for server in servers], scheme)
    assert holders(servers, KEYS) == placement.locate_many(KEYS)


def test_a_topology_and_the_servers_must_agree():
    hasher = Hasher(Topology([Node("a", "host-a"), Node("b", "[::1]:5")]))
    with pytest.raises(ValueError, match="no node at host-c:1"):
        hasher.add_node("host-c:1")
    hasher.add_node("host-a:11211")
    with pytest.warns(UserWarning, match="::1:5"):
        assert hasher.get_node("k") == "host-a:11211"
    with pytest.raises(ValueError, match="unknown scheme"):
        Hasher.using("nonsense")


def test_django_takes_it_as_a_cache_option(servers):
    topology = Topology(Node(f"n{n}", server, weight=n + 1) for n, server in enumerate(servers))
    backend = "django.core.cache.backends.memcached.PyMemcacheCache"
    options = {"default": {}, "same": {"hasher": Hasher}, "own": {"hasher": Hasher.using(topology)}}
    settings.configure(
        CACHES={
            name: {"BACKEND": backend, "LOCATION": servers, "OPTIONS": options[name]}
            for name in options
        }
    )
    caches["default"].set_many(dict.fromkeys(KEYS, 1))
    assert len(caches["same"].get_many(KEYS)) == len(KEYS)
    caches["own"].set_many(dict.fromkeys(KEYS, 2), version=2)
    stored = [f":2:{key}" for key in KEYS]
    owners = Placement(topology).locate_many(stored)
    assert holders(servers, stored) == [servers[int(owner[1])] for owner in owners]
