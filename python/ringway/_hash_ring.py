from __future__ import annotations

import builtins
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterator, KeysView
from typing import Any, NamedTuple, TypeAlias

from ._names import name_of
from ._native import Continuum, RingBase

Conf: TypeAlias = dict[str, Any]
Member: TypeAlias = tuple[Any, str, int, int]


class _Snapshot(NamedTuple):
    """All that a lookup reads, so that a change is published in one step."""

    continuum: Continuum
    confs: dict[Any, Conf]
    members: dict[Any, Member]
    """What the points were made from, in the order that settles who keeps a shared one."""


class HashRing(RingBase):
    """A drop-in for `uhashring.HashRing` 2.5, with the same owner for every key.

    `nodes` is a name, a list, or a dict from node to its weight or to a dict of `hostname`,
    `instance`, `port`, `vnodes` and `weight`. `hash_fn` is `"ketama"` or a callable; `replicas`
    counts the points of a ketama label; and `weight_fn` takes a node's settings as keywords.

    >>> ring = HashRing(["node1", "node2", "node3"])
    >>> ring.get_node("coconut")
    'node2'
    """

    def __init__(
        self,
        nodes: str | list[Any] | dict[Any, Any] = [],  # noqa: B006 - never changed
        *,
        hash_fn: Callable[[Any], Any] | str | None = None,
        vnodes: int | None = None,
        weight_fn: Callable[..., int] | None = None,
        replicas: int = 4,
        **ignored: object,
    ) -> None:
        is_ketama = hash_fn == "ketama"
        for name, function in ("hash_fn", not is_ketama and hash_fn), ("weight_fn", weight_fn):
            if function and not callable(function):
                raise TypeError(f"{name} should be a callable function")
        if not isinstance(nodes, (str, list, dict)):
            raise ValueError(f"nodes are a list or a dict, not {type(nodes)}")  # noqa: TRY004
        self._hash_fn = hash_fn if callable(hash_fn) else None
        self._replicas = replicas if is_ketama else None
        self._vnodes = (40 if is_ketama else 160) if vnodes is None else vnodes
        self._weight_fn = weight_fn
        self._lock = threading.RLock()
        self._nodes: dict[Any, Conf] = {}
        self._points: tuple[Continuum, dict[Any, Any]] | None = None
        if not isinstance(nodes, dict):
            nodes = dict.fromkeys([nodes] if isinstance(nodes, str) else nodes, 1)
        self._rebuild({node: self._conf(node, given) for node, given in nodes.items()})

    def add_node(self, nodename: Any, conf: int | Conf = {"weight": 1}) -> None:  # noqa: B006
        """Adds a node, or replaces the settings of one that is there."""
        with self._lock:
            old, new = self._nodes.get(nodename), self._conf(nodename, conf)
            confs, members = self._nodes | {nodename: new}, dict(self._now.members)
            # A `vnodes` that is left out keeps its old points for now, as it does in uhashring.
            given = conf if isinstance(conf, dict) else {}
            if (
                old
                and old["weight"] == new["weight"]
                and all(old[k] == given[k] for k in ("nodename", "vnodes", "weight") if k in given)
            ):
                self._publish(self._now._replace(confs=confs))
            elif self._replicas is not None:
                self._rebuild(confs)
            else:
                members.pop(nodename, None)
                members[nodename] = _member(nodename, new)
                self._rebuild(confs, members)

    def remove_node(self, nodename: Any) -> None:
        """Removes a node, or raises `KeyError`."""
        with self._lock:
            if nodename not in self._nodes:
                raise KeyError(
                    f"node '{nodename}' not found, available nodes: {self._nodes.keys()}"
                )
            confs, members = dict(self._nodes), dict(self._now.members)
            del confs[nodename]
            members.pop(nodename, None)
            self._rebuild(confs, members if self._replicas is None else None)

    def regenerate(self) -> None:
        """Builds the ring again from `conf`, and asks `weight_fn` again."""
        with self._lock:
            self._rebuild({node: self._conf(node, conf) for node, conf in self._nodes.items()})

    def get(self, key: object) -> Conf | None:
        """Returns the owner's settings."""
        continuum, confs, _ = self._now
        return confs[continuum.owner(key)] if continuum else None

    def get_node_hostname(self, key: object) -> Any:
        """Returns the owner's `hostname`."""
        return self._setting(key, "hostname")

    def get_node_port(self, key: object) -> Any:
        """Returns the owner's `port`."""
        return self._setting(key, "port")

    def get_node_weight(self, key: object) -> Any:
        """Returns the owner's `weight`."""
        return self._setting(key, "weight")

    def get_node_instance(self, key: object) -> Any:
        """Returns the owner's `instance`."""
        return self._setting(key, "instance")

    def get_node_pos(self, key: object) -> int | None:
        """Returns the index of the key's point in `get_points()`."""
        return self._continuum.place(key)

    def get_server(self, key: object) -> tuple[Any, Any] | None:
        """Returns the key's point and its owner."""
        continuum = self._continuum
        place = continuum.place(key)
        return None if place is None else continuum[place]

    def hashi(self, key: object, replica: int = 0) -> Any:
        """Returns the key's hash. Under ketama, `replica` picks one of its four."""
        return self._continuum.hash(key, replica)

    def get_key(self, key: object) -> Any:
        """Returns the key's hash."""
        return self.hashi(key)

    def range(self, key: object, size: int | None = None, unique: bool = True) -> Iterator[Conf]:
        """Yields the settings of at most `size` nodes, going once round from the key."""
        continuum, confs, _ = self._now
        start, seen, count = continuum.place(key) or 0, set(), 0
        for place in itertools.chain(builtins.range(start, len(continuum)), builtins.range(start)):
            node = continuum[place][1]
            if not (unique and node in seen):
                seen.add(node)
                yield confs[node]
                count += 1
                if count == size or (unique and count == len(confs)):
                    return

    def iterate_nodes(self, key: object, distinct: bool = True) -> Iterator[Any]:
        """Yields each `nodename`, going once round from the key; or one None on an empty ring."""
        if not self._continuum:
            yield None
        for conf in self.range(key, unique=distinct):
            yield conf["nodename"]

    def get_nodes(self) -> KeysView[Any]:
        """Returns a live view of the nodes."""
        return self._nodes.keys()

    def get_instances(self) -> list[Any]:
        """Returns the `instance` of each node that has one."""
        return [conf["instance"] for conf in self._now.confs.values() if conf["instance"]]

    def get_points(self) -> list[tuple[Any, Any]]:
        """Returns every point and its owner, in order."""
        return _points_of(self._continuum)

    def print_continuum(self) -> None:
        """Prints every point, as libketama does."""
        points = self.get_points()
        print(f"Numpoints in continuum: {len(points)}" if points else "Continuum empty")
        for point, node in points:
            print(f"{node} ({point})")

    @property
    def conf(self) -> dict[Any, Conf]:
        """Each node's settings. After changing them, call `regenerate`."""
        return self._nodes

    @property
    def distribution(self) -> Counter[Any]:
        """How many points each node made."""
        continuum, _, members = self._now
        return +Counter(dict(zip(members, continuum.counts)))

    @property
    def ring(self) -> dict[Any, Any]:
        """The owner of each point, as it is now."""
        continuum, points = self._continuum, self._points
        if points is None or points[0] is not continuum:
            points = self._points = continuum, dict(_points_of(continuum))
        return points[1]

    @property
    def size(self) -> int:
        """How many distinct points there are."""
        return len(self.ring)

    nodes = conf
    continuum = ring
    __getitem__ = get_node_instance
    __setitem__ = add_node
    __delitem__ = remove_node

    def _setting(self, key: object, name: str) -> Any:
        conf = self.get(key)
        return None if conf is None else conf[name]

    def _conf(self, node: Any, given: object) -> Conf:
        if isinstance(given, int):
            given = {"weight": given}
        if not isinstance(given, dict):
            raise ValueError(f"a node takes an int or a dict, not {type(given)}")  # noqa: TRY004
        defaults = {
            "hostname": node,
            "instance": None,
            "nodename": node,
            "port": None,
            "vnodes": self._vnodes,
            "weight": 1,
        }
        conf = {name: given.get(name, default) for name, default in defaults.items()}
        if self._weight_fn:
            conf["weight"] = self._weight_fn(**conf)
        return conf

    def _rebuild(self, confs: dict[Any, Conf], members: dict[Any, Member] | None = None) -> None:
        """Without `members`, every node's points are made anew from `confs`."""
        previous = None if members is None else self._continuum
        if members is None:
            members = {node: _member(node, conf) for node, conf in confs.items()}
        continuum = Continuum(list(members.values()), self._hash_fn, self._replicas, previous)
        self._publish(_Snapshot(continuum, confs, members))

    def _publish(self, now: _Snapshot) -> None:
        self._now = now
        self._continuum: Continuum = now.continuum
        self._look_up_in(now.continuum)
        self._nodes.update(now.confs)
        for node in self._nodes.keys() - now.confs.keys():
            del self._nodes[node]

    def __reduce__(self) -> tuple[Any, ...]:
        return _empty, (type(self),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = vars(self) | {"_nodes": dict(self._nodes), "_now": self._now.members}
        return state | {"_continuum": None, "_lock": None, "_points": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())
        self._rebuild(dict(self._nodes), state["_now"])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self._now.confs)!r})"


def _empty(kind: type[HashRing]) -> HashRing:
    return RingBase.__new__(kind)


def _member(node: Any, conf: Conf) -> Member:
    return node, name_of(node), conf["vnodes"], conf["weight"]


def _points_of(continuum: Continuum) -> list[tuple[Any, Any]]:
    return [continuum[place] for place in range(len(continuum))]
