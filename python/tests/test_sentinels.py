import contextlib
import pickle
import time

import pytest
import redis

from ringway import Node, Store, Topology, UnreachableError


def client_of(server):
    return redis.Redis.from_url(f"redis://{server.address}")


def eventually(attempt):
    for _ in range(6000):
        with contextlib.suppress(redis.ResponseError, UnreachableError):
            if attempt():
                return
        time.sleep(0.01)
    pytest.fail("it never came to hold")


def test_a_node_may_have_a_sentinel_name_in_place_of_an_address():
    node = Node("a", sentinel_name="orders")
    assert (node.sentinel_name, node.address) == ("orders", None)
    assert repr(node) == "Node('a', sentinel_name='orders')"
    topology = Topology([node], sentinels=["s1:26379", "s2:26379"])
    assert 'sentinels = ["s1:26379", "s2:26379"]' in str(topology)
    assert pickle.loads(pickle.dumps(node)) == node
    assert Topology([node], **topology.options) == topology
    with pytest.raises(ValueError, match="no Sentinels to ask"):
        Topology([node])
    with pytest.raises(ValueError, match="takes no address"):
        Node("a", "h:1", sentinel_name="orders")
    with pytest.raises(TypeError, match="a list of str"):
        Topology([node], sentinels=[("s1", 26379)])


def test_a_store_follows_a_failover(start):
    primary = start("redis", settings="repl-diskless-sync-delay 0")
    where = primary.address.replace(":", " ")
    replica = start("redis", settings=f"replicaof {where}")
    eventually(lambda: client_of(replica).info()["master_link_status"] == "up")
    sentinel = start("sentinel", settings=f"sentinel monitor orders {where} 1")
    nodes = [Node("a", sentinel_name="orders")]
    store = Store(Topology(nodes, protocol="redis", sentinels=[sentinel.address]))
    store["kept"] = "old"
    eventually(lambda: client_of(replica).get("kept"))
    eventually(lambda: client_of(sentinel).execute_command("SENTINEL", "FAILOVER", "orders"))
    eventually(lambda: client_of(replica).info()["role"] == "master")

    def writes_to_the_new_primary():
        store["later"] = "new"
        return client_of(replica).get("later")

    eventually(writes_to_the_new_primary)
    assert store["kept"] == b"old"
