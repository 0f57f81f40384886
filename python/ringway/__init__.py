"""Consistent hashing: which node owns a key, what moves when the nodes change, and moving it.

>>> Placement(["cache-a", "cache-b", "cache-c"]).locate("user:42")
'cache-b'
"""

from ._consistent_hashing import ConsistentHashing
from ._errors import ConflictError, Error, FailedError, InvalidError, UnreachableError
from ._hash_ring import HashRing
from ._hasher import Hasher
from ._native import Group, Node, Placement, Topology
from ._plan import Flow, Plan, PlannedGroup
from ._store import Store

__all__ = [
    "ConflictError",
    "ConsistentHashing",
    "Error",
    "FailedError",
    "Flow",
    "Group",
    "HashRing",
    "Hasher",
    "InvalidError",
    "Node",
    "Placement",
    "Plan",
    "PlannedGroup",
    "Store",
    "Topology",
    "UnreachableError",
]
