from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from typing import Any, TypeAlias

from . import _native
from ._moving import OnConflict, Seconds, move_settings, seconds
from ._native import Group, Node, Topology

Key: TypeAlias = str | bytes
Value: TypeAlias = str | bytes

_KEYS_A_BATCH = 1000


class Store(MutableMapping[Key, bytes]):
    """Values on a topology's nodes: in memory, or on the servers that its `protocol` names.

    Text is stored as UTF-8, and values come back as `bytes`. Threads may share a store, and it
    works after `fork`. `len` and iteration scan every node.

    A change to the nodes moves the data, and returns how many keys moved. Meanwhile this store's
    writes wait; other processes must stop writing, and then take up the new `topology`.

    >>> store = Store(["a", "b"])
    >>> store["user:42"] = "Ada"
    >>> store.remove_node(Placement(store.topology).locate("user:42"))
    1
    >>> dict(store)
    {'user:42': b'Ada'}
    """

    def __init__(
        self,
        nodes: Topology | Iterable[str | Node] | Mapping[str, float],
        *,
        in_memory: bool = False,
        timeout: Seconds = 10.0,
        rate: int | None = None,
        byte_rate: int | None = None,
        on_conflict: OnConflict = "stop",
        allow_big_keys: bool = False,
        allow_blocked_clients: bool = False,
        cache: bool = False,
    ) -> None:
        """`in_memory` ignores the topology's servers. The last six are as for `ringway migrate`."""
        settings = move_settings(
            timeout, rate, byte_rate, on_conflict, allow_big_keys, allow_blocked_clients, cache
        )
        self._store = _native.Store(nodes, in_memory, settings)

    def close(self) -> None:
        """Closes the connections, and drops any values in memory. Later calls raise."""
        self._store.close()

    def __enter__(self) -> Store:  # noqa: PYI034 - Python 3.10 has no Self
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def topology(self) -> Topology:
        """A copy of the topology that is in force."""
        return self._store.topology()

    def set(self, key: Key, value: Value, ttl: Seconds | None = None) -> None:
        """Stores a value, for ever or for `ttl`, which memcached rounds up to whole seconds."""
        self.set_many([(key, value)], ttl)

    def get_many(self, keys: Iterable[Key]) -> list[bytes | None]:
        """Returns each key's value or None, in order, with one round trip to each node."""
        return self._store.get_many(keys)

    def set_many(
        self, pairs: Mapping[Any, Value] | Iterable[tuple[Key, Value]], ttl: Seconds | None = None
    ) -> None:
        """Stores values. After a server's error, some of them may have been stored."""
        self._store.set_many(
            pairs.items() if isinstance(pairs, Mapping) else pairs,
            _ttl(ttl),
        )

    def set_if_absent(self, key: Key, value: Value, ttl: Seconds | None = None) -> bool:
        """Stores a value only if the key is absent, in one step, and returns whether it did."""
        return self._store.set_if_absent(key, value, _ttl(ttl))

    def increment(self, key: Key, amount: int = 1) -> int:
        """Adds to a counter, which starts at 0, and returns it. On memcached it stops at 0."""
        return self._store.increment(key, amount)

    def expire(self, key: Key, ttl: Seconds | None) -> bool:
        """Has a key expire after `ttl`, or never, and returns whether it is there."""
        return self._store.expire(key, _ttl(ttl))

    def command(self, key: Key, *words: Value | float) -> Any:
        """Runs a Redis command on the key's owner, as in `command("k", "HSET", "k", "f", 1)`.

        It returns None, an int, bytes, or a list of those. Other keys must share the owner.
        """
        return self._store.command(key, map(_spelled, words))

    def delete_many(self, keys: Iterable[Key]) -> int:
        """Deletes keys, and returns how many were there."""
        return self._store.delete_many(keys)

    def add_node(self, node: str | Node) -> int:
        """Adds a node, and moves its keys to it."""
        return self._store.add_node(node)

    def remove_node(self, name: str) -> int:
        """Moves a node's keys to the others, and removes it."""
        return self._store.remove_node(name)

    def set_weight(self, name: str, weight: float) -> int:
        """Changes a node's weight, and moves the keys whose owner changes."""
        return self._store.set_weight(name, weight)

    def set_groups(self, groups: Iterable[Group], spread: Iterable[str]) -> int:
        """Replaces the groups and the spread prefixes, and moves the keys whose owner changes."""
        return self._store.set_groups(groups, spread)

    def abandon(self, *names: str) -> int:
        """Removes dead nodes without contacting them, and gives up their keys."""
        return self._store.abandon(names)

    def __getitem__(self, key: Key) -> bytes:
        [value] = self._store.get_many([key])
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Key, value: Value) -> None:
        self.set(key, value)

    def __delitem__(self, key: Key) -> None:
        if not self.delete_many([key]):
            raise KeyError(key)

    def __iter__(self) -> Iterator[Key]:
        """Yields the keys that are there now: as `str`, unless one is not UTF-8."""
        return iter(self._store.keys())

    def __len__(self) -> int:
        return len(self._store.keys())

    def __bool__(self) -> bool:
        return not self._store.is_empty()

    def items(self) -> ItemsView[Key, bytes]:
        """Iterating reads in batches, and leaves out a key that goes meanwhile."""
        return _Items(self)

    def values(self) -> ValuesView[bytes]:
        """Iterating reads in batches, and leaves out a key that goes meanwhile."""
        return _Values(self)

    def update(self, other: Any = (), /, **pairs: Value) -> None:
        """Stores values in one batch."""
        self.set_many(dict(other, **pairs))

    def clear(self) -> None:
        """Deletes every key of the pool: all on its servers, unless it has a `key_prefix`."""
        for keys in _batches(self):
            self.delete_many(keys)

    def __repr__(self) -> str:
        return f"Store({self.topology!r})"


class _Items(ItemsView[Key, bytes]):
    _mapping: Store

    def __iter__(self) -> Iterator[tuple[Key, bytes]]:
        for keys in _batches(self._mapping):
            for key, value in zip(keys, self._mapping.get_many(keys)):
                if value is not None:
                    yield key, value


class _Values(ValuesView[bytes]):
    _mapping: Store

    def __iter__(self) -> Iterator[bytes]:
        return (value for _, value in self._mapping.items())

    def __contains__(self, value: object) -> bool:
        return any(held == value for held in self)


def _batches(store: Store) -> Iterator[list[Key]]:
    keys = list(iter(store))
    return (keys[start : start + _KEYS_A_BATCH] for start in range(0, len(keys), _KEYS_A_BATCH))


def _spelled(word: Value | float) -> Value:
    if isinstance(word, bool):
        raise TypeError("a word of a command is str, bytes or a number, not bool")
    if isinstance(word, int):
        return int.__repr__(word)
    return float.__repr__(word) if isinstance(word, float) else word


def _ttl(ttl: Seconds | None) -> float | None:
    return None if ttl is None else seconds(ttl)
