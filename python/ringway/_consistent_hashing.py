from __future__ import annotations

import hashlib
import operator
import threading
from collections.abc import Hashable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

from ._errors import InvalidError
from ._names import name_of
from ._native import Placement

Key: TypeAlias = str | bytes | int


class ConsistentHashing:
    """The tutorials' ring, with data that follows its key. It places keys by `md5-tutorial`.

    A node is any hashable object, placed by its text. A key is `str`, `bytes`, or an `int`, which
    is placed by its digits. Threads may share one, and a change that fails loses nothing.

    >>> ring = ConsistentHashing(["node1", "node2"])
    >>> ring.store_data("user:42", {"name": "Ada"})
    >>> ring.remove_node(ring.get_node("user:42"))
    >>> ring.get_data("user:42")
    {'name': 'Ada'}
    """

    def __init__(self, nodes: Iterable[Hashable] | None = None, replica_count: int = 100) -> None:
        if isinstance(nodes, (str, bytes)):
            raise TypeError(f"nodes go in a list, even if there is only one: [{nodes!r}]")
        if operator.index(replica_count) < 1:
            raise InvalidError(f"replica_count is {replica_count}; a node needs at least 1 point")
        self._replica_count = operator.index(replica_count)
        self._lock = threading.RLock()
        self._held: dict[Any, dict[Key, Any]] = {}
        self._ring: tuple[object, Mapping[str, Any]] | None = None
        self._switch([(name_of(node), node) for node in (() if nodes is None else nodes)], ())

    @property
    def nodes(self) -> list[Any]:
        """A copy of the nodes, in the order in which they joined."""
        return list(self._placed[1].values())

    @property
    def replica_count(self) -> int:
        """How many points each node has."""
        return self._replica_count

    @property
    def ring(self) -> Mapping[str, Any]:
        """The points as they are now, read-only: from hex digest to node."""
        with self._lock:
            if self._ring is None or self._ring[0] is not self._placed:
                points = {
                    self.get_replica_key(name, index): node
                    for name, node in self._placed[1].items()
                    for index in range(self._replica_count)
                }
                self._ring = self._placed, MappingProxyType(points)
            return self._ring[1]

    @property
    def data(self) -> Mapping[Any, Mapping[Key, Any]]:
        """What each node holds now, read-only."""
        with self._lock:
            held = {node: MappingProxyType(dict(data)) for node, data in self._held.items()}
        return MappingProxyType(held)

    def get_replica_key(self, node: Hashable, i: int) -> str:
        """Returns the MD5 hex digest of the node's name followed by the number."""
        return hashlib.md5(f"{node}{i}".encode(), usedforsecurity=False).hexdigest()

    def get_node(self, key: Key) -> Any:
        """Returns the key's owner, or None if there are no nodes."""
        placement, nodes = self._placed
        name = placement.locate(_text(key))
        return None if name is None else nodes[name]

    def add_node(self, node: Hashable) -> None:
        """Adds a node, and moves to it the data that it now owns."""
        with self._lock:
            self._switch([*self._placed[1].items(), (name_of(node), node)], list(self._held))

    def remove_node(self, node: Hashable) -> None:
        """Removes a node, and moves its data to the others."""
        with self._lock:
            if node not in self._held:
                raise InvalidError(f"{node!r} is not a node of this ring; see its `nodes`")
            if len(self._held) == 1 and self._held[node]:
                raise InvalidError(
                    f"{node!r} is the last node, and holds data; add another, or delete the data"
                )
            others = [pair for pair in self._placed[1].items() if pair[1] not in (node,)]
            self._switch(others, [node])
            del self._held[node]

    def store_data(self, key: Key, data: Any) -> None:
        """Keeps any object on the key's owner."""
        with self._lock:
            if not self._held:
                raise InvalidError("there are no nodes to store data on; add one first")
            self._held[self.get_node(key)][key] = data

    def get_data(self, key: Key, default: Any = None) -> Any:
        """Returns the key's data, or else `default`."""
        with self._lock:
            return self._held.get(self.get_node(key), {}).get(key, default)

    def delete_data(self, key: Key) -> bool:
        """Deletes the key's data, and returns whether there was any."""
        with self._lock:
            return self._held.get(self.get_node(key), {}).pop(key, self) is not self

    def _switch(self, named: list[tuple[str, Any]], sources: Iterable[Any]) -> None:
        """Takes up the `named` nodes, and moves what the `sources` no longer own."""
        names = [name for name, _ in named]
        placement = Placement(names, scheme="md5-tutorial", points=self._replica_count)
        nodes: dict[Any, Any] = dict(named)
        held: dict[Any, dict[Key, Any]] = {node: {} for _, node in named}
        if len(held) < len(named):
            raise InvalidError("two nodes are equal, although their names differ; remove one")
        self._held = held = held | self._held
        for source in sources:
            data = held[source]
            keys = list(data)
            for key, name in zip(keys, placement.locate_many(map(_text, keys))):
                if held[nodes[name]] is not data:
                    held[nodes[name]][key] = data.pop(key)
        self._placed: tuple[Placement, dict[str, Any]] = placement, nodes

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            held = {node: dict(data) for node, data in self._held.items()}
            return vars(self) | {"_held": held, "_lock": None, "_ring": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.nodes!r}, replica_count={self._replica_count})"


def _text(key: Key) -> str | bytes:
    return str(int(key)) if isinstance(key, int) else key
