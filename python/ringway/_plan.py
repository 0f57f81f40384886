from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ._native import Placement, Topology, plan


class Flow(NamedTuple):
    """The share of all keys that moves from one node to another."""

    from_node: str
    to_node: str
    share: float


class PlannedGroup(NamedTuple):
    """Where a group is before and after: `None` on a side that lacks it.

    `moves` says whether any key that is in it, before or after, may change owner.
    """

    name: str
    from_node: str | None
    to_node: str | None
    moves: bool


@dataclass(frozen=True)
class Plan:
    """What moves between two placements or topologies. Nodes are matched by name.

    >>> plan = Plan.between(Placement(["a", "b", "c"]), Placement(["a", "b", "c", "d"]))
    >>> f"{plan.moved_share:.0%}", f"{plan.minimum_share:.0%}", {f.to_node for f in plan.flows}
    ('26%', '25%', {'d'})
    """

    moved_share: float
    """The share of the keys that change owner, from 0 to 1."""
    minimum_share: float
    """The least that must move for each node to get its new share of the weight."""
    exact: bool
    """False if the shares were estimated from a sample, which is the same on every run."""
    keys: int | None
    """How many keys were given or sampled, or None if every hash was counted."""
    flows: tuple[Flow, ...] = field(repr=False)
    """The largest first."""
    groups: tuple[PlannedGroup, ...] = field(default=(), repr=False)
    """The new topology's groups, and then those that it drops."""

    @classmethod
    def between(cls, old: Placement | Topology, new: Placement | Topology) -> Plan:
        """Compares the two over all possible keys that are spread in both."""
        return cls._count(old, new, None)

    @classmethod
    def for_keys(
        cls, old: Placement | Topology, new: Placement | Topology, keys: Iterable[str | bytes]
    ) -> Plan:
        """Compares the two on the keys given, each counted as often as it occurs."""
        return cls._count(old, new, keys)

    @classmethod
    def _count(
        cls,
        old: Placement | Topology,
        new: Placement | Topology,
        keys: Iterable[str | bytes] | None,
    ) -> Plan:
        old, new = (each if isinstance(each, Placement) else Placement(each) for each in (old, new))
        moved, minimum, exact, count, flows, groups = plan(old, new, keys)
        planned = tuple(map(PlannedGroup._make, groups))
        return cls(moved, minimum, exact, count, tuple(map(Flow._make, flows)), planned)
