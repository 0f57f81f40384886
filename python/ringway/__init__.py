"""Consistent hashing: which node owns a key, what moves when the nodes change, and moving it.

>>> Placement(["cache-a", "cache-b", "cache-c"]).locate("user:42")
'cache-b'
"""

from ._consistent_hashing import ConsistentHashing
from ._errors import ConflictError, Error, FailedError, InvalidError, UnreachableError
from ._hash_ring import HashRing
from ._hasher import Hasher
from ._moving import Audit, NodeAudit, audit, migrate
from ._native import BoundedLoads, Group, LoadGuard, Node, Placement, Topology
from ._plan import Flow, MovedRange, Plan, PlannedGroup
from ._store import Store

__all__ = [
    "Audit",
    "BoundedLoads",
    "ConflictError",
    "ConsistentHashing",
    "Error",
    "FailedError",
    "Flow",
    "Group",
    "HashRing",
    "Hasher",
    "InvalidError",
    "LoadGuard",
    "MovedRange",
    "Node",
    "NodeAudit",
    "Placement",
    "Plan",
    "PlannedGroup",
    "Store",
    "Topology",
    "UnreachableError",
    "audit",
    "migrate",
]
