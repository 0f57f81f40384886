"""Makes python-memcached place keys on a `HashRing`, as `uhashring.monkey` does."""

import functools
import importlib
from typing import Any

from ._hash_ring import HashRing
from ._names import warn

__all__ = ["patch_memcache"]


def patch_memcache() -> None:
    """Patches `memcache.Client`, for the clients made from now on. A second call does nothing."""
    client_class = importlib.import_module("memcache").Client
    if getattr(client_class, "_is_patched_by_ringway", False):
        return
    construct, pick_by_modulo = client_class.__init__, client_class._get_server

    @functools.wraps(construct)
    def construct_with_ring(client: Any, *args: Any, **kwargs: Any) -> None:
        construct(client, *args, **kwargs)
        client.uhashring = _ring_of(client.servers)

    def pick_by_ring(client: Any, key: Any) -> Any:
        if isinstance(key, tuple) or not hasattr(client, "uhashring"):
            return pick_by_modulo(client, key)
        for _ in range(client._SERVER_RETRIES):
            for conf in client.uhashring.range(key):
                if conf["instance"].connect():
                    return conf["instance"], key
        return None, None

    client_class.__init__ = construct_with_ring
    client_class._get_server = pick_by_ring
    client_class._is_patched_by_ringway = True


def _ring_of(servers: list[Any]) -> HashRing:
    confs = {
        getattr(server, "ip", server.address): {
            "instance": server,
            "port": getattr(server, "port", None),
            "weight": server.weight,
        }
        for server in servers
    }
    if len(confs) < len(servers):
        warn(
            "uhashring's patch tells servers apart by host alone, so of those on one host only "
            "the last gets keys; give each its own host name or address"
        )
    return HashRing(confs)
