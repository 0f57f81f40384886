from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from . import _native
from ._errors import InvalidError
from ._native import Placement, Topology


class Flow(NamedTuple):
    """The share of all keys that moves from one node to another."""

    from_node: str
    to_node: str
    share: float


class MovedRange(NamedTuple):
    """The keys whose `Placement.position` is from `first` to `last`, both included."""

    first: int
    last: int
    from_node: str
    to_node: str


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
        moved, minimum, exact, count, flows, groups = _native.Plan(old, new, keys).fields()
        planned = tuple(map(PlannedGroup._make, groups))
        plan = cls(moved, minimum, exact, count, tuple(map(Flow._make, flows)), planned)
        # Not a field, so that `asdict` and `==` go by the figures alone.
        vars(plan)["_placements"] = old, new
        return plan

    def moves(self, key: str | bytes) -> tuple[str, str] | None:
        """Returns the key's old owner and its new one, or None if it stays or lacks either."""
        old, new = (placement.locate(key) for placement in self._sides())
        return (old, new) if old and new and old != new else None

    def ranges(self) -> list[MovedRange] | None:
        """Returns the ranges of positions whose spread keys move, in rising order.

        It is None unless both sides have positions, and give each key the same one.
        """
        ranges = _native.Plan(*self._sides(), ()).ranges()
        return None if ranges is None else list(map(MovedRange._make, ranges))

    def _sides(self) -> tuple[Placement, Placement]:
        if "_placements" not in vars(self):
            raise InvalidError("this plan has only figures; make one with Plan.between")
        old, new = vars(self)["_placements"]
        return old, new
