from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from ._errors import InvalidError
from ._names import warn
from ._native import Group, Node, Placement, Topology


class Hasher:
    """Places keys for pymemcache: `HashClient(servers, hasher=Hasher)` keeps its own owners.

    pymemcache calls its hasher with no arguments, so `Hasher.using` binds them. With a scheme's
    name, each server is an unnamed node of weight 1. With a `Topology`, each server is the node
    at its address.

    >>> hasher = Hasher.using("libmemcached")()
    >>> hasher.add_node("10.0.0.1:11211")
    >>> hasher.get_node("user:42")
    '10.0.0.1:11211'
    """

    def __init__(self, scheme: str | Topology = "pymemcache", **options: Any) -> None:
        self._is_listed = isinstance(scheme, Topology)
        if isinstance(scheme, Topology):
            self._topology = Topology(scheme, **options)
        else:
            self._topology = Topology([], scheme, **options)
        self._hashes_repr = self._topology.scheme == "pymemcache"
        # A server keeps its place while it is down, since under some schemes order matters.
        self._nodes = {_server_of(node): node for node in self._topology.nodes}
        self._is_up: dict[str, bool] = {}
        self._lock = threading.Lock()
        self._placed: tuple[Placement, dict[str | None, str]] | None = None

    @classmethod
    def using(cls, scheme: str | Topology, **options: Any) -> Callable[[], Hasher]:
        """Returns what to pass as `hasher`, for a scheme and its options or for a topology."""
        cls(scheme, **options)  # A mistake shows here, not at the first request.
        return functools.partial(cls, scheme, **options)

    def add_node(self, node: str) -> None:
        """Puts a server, given as `host:port` or a socket's path, into use."""
        with self._lock:
            if node not in self._nodes and self._is_listed:
                raise InvalidError(f"the topology has no node at {node}; add one with that address")
            self._nodes.setdefault(node, Node(address=node))
            self._is_up[node], self._placed = True, None

    def remove_node(self, node: str) -> None:
        """Takes a server out of use."""
        with self._lock:
            if not self._is_up.get(node):
                raise InvalidError(f"{node} is not in use, so it cannot be removed")
            self._is_up[node], self._placed = False, None

    def get_node(self, key: str | bytes) -> str | None:
        """Returns the key's server, or None if there is none."""
        placement, servers = self._placed or self._place()
        return servers.get(placement.locate(f"{key!s}" if self._hashes_repr else key))

    def _place(self) -> tuple[Placement, dict[str | None, str]]:
        with self._lock:
            options: dict[str, Any] = self._topology.options
            topology = Topology(self._nodes.values(), self._topology.scheme, **options)
            for server, node in self._nodes.items():
                if server not in self._is_up and node.weight:
                    warn(f"{server} is in the topology but not among the client's servers; add it")
                if not self._is_up.get(server):
                    topology.remove_node(node.name)
            # While its pinned node is down, a group goes where the key of its name does.
            up = {node.name for node in topology.nodes}
            groups = [
                group if group.node in up else Group(group.name, group.prefixes)
                for group in self._topology.groups
            ]
            topology.set_groups(groups, self._topology.spread)
            servers: dict[str | None, str] = {n.name: server for server, n in self._nodes.items()}
            self._placed = placed = Placement(topology), servers
            return placed


def _server_of(node: Node) -> str:
    """Spells an address as pymemcache does."""
    address = (node.address or node.name).removeprefix("unix:")
    if not address.startswith("/") and (":" not in address or address.endswith("]")):
        address += ":11211"
    return address if address.startswith("/") else address.replace("[", "").replace("]", "")
