"""Spreads keys over Redis servers with `redis.asyncio`: python redis_asyncio.py TOPOLOGY."""

import asyncio
import sys
from collections import defaultdict

from redis.asyncio import Redis

from ringway import Placement


class Pool:
    """A lookup takes a fraction of a microsecond and does no I/O, so it needs no `await`."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        nodes = placement.topology.nodes
        self._clients = {node.name: Redis.from_url(f"redis://{node.address}") for node in nodes}

    def owner(self, key: str) -> Redis:
        return self._client(self._placement.locate(key))

    async def get_many(self, keys: list[str]) -> dict[str, bytes | str | None]:
        """Asks each node once, and all at the same time."""
        shares: dict[str | None, list[str]] = defaultdict(list)
        for key, owner in zip(keys, self._placement.locate_many(keys)):
            shares[owner].append(key)
        asked = (self._client(owner).mget(share) for owner, share in shares.items())
        replies = zip(shares.values(), await asyncio.gather(*asked))
        return {key: value for share, values in replies for key, value in zip(share, values)}

    async def close(self) -> None:
        await asyncio.gather(*(client.aclose() for client in self._clients.values()))

    def _client(self, name: str | None) -> Redis:
        if name is None:
            raise LookupError("every node is drained")
        return self._clients[name]


async def main(path: str) -> None:
    pool = Pool(Placement.load(path))
    keys = [f"example:{number}" for number in range(50)]
    try:
        await asyncio.gather(*(pool.owner(key).set(key, key, ex=60) for key in keys))
        values = await pool.get_many(keys)
        print(f"Read back {sum(values[key] == key.encode() for key in keys)} of {len(keys)} keys.")
    finally:
        await pool.close()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
