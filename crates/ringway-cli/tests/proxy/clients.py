"""Uses the proxies on three ports: Redis, Redis with a password, and memcached."""

import sys

import redis
from pymemcache.client.base import Client

open_port, locked_port, memcached_port = map(int, sys.argv[1:])
values = {f"k{number}": b"%d" % number for number in range(100)}

for client in (
    redis.Redis("127.0.0.1", open_port),
    redis.Redis("127.0.0.1", open_port, protocol=2, client_name="me"),
    redis.Redis("127.0.0.1", open_port, protocol=3),
    redis.Redis("127.0.0.1", locked_port, password="s3cret"),
):
    assert client.ping()
    assert client.info()["role"] == "master"
    client.mset(values)
    assert client.mget(list(values)) == list(values.values())
    assert {key.decode() for key in client.scan_iter("k*")} == set(values)
    client.hset("h", mapping={"f": "v"})
    assert client.hgetall("h") == {b"f": b"v"}
    assert client.pipeline().set("{t}a", 1).incr("{t}a").execute() == [True, 2]
    assert client.register_script("return redis.call('get', KEYS[1])")(["k7"]) == b"7"
    with client.lock("lock", timeout=30):
        assert client.exists("lock", *values) == 101
    # It writes a whole pipeline before it reads any reply.
    pipeline = client.pipeline(transaction=False)
    client.set("big", "x" * 10_000)
    for _ in range(2000):
        pipeline.getset("big", "x" * 10_000)
    assert len(pipeline.execute()) == 2000

cache = Client(("127.0.0.1", memcached_port))
assert cache.set_many(values) == []
assert cache.get_many(list(values)) == values
assert cache.incr("k5", 2) == 7
value, token = cache.gets("k1")
assert cache.cas("k1", "new", token) is True
assert cache.cas("k1", "newer", token) is False
assert cache.touch("k1", 100, noreply=False)
assert cache.delete_many(["k1", "k2"])
assert cache.get("k1") is None
assert cache.version().startswith(b"1.6")
assert cache.stats()[b"curr_connections"] == 1
assert cache.flush_all(noreply=False)
assert cache.get_many(list(values)) == {}
print("done")
