from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, NamedTuple, TypeAlias

from . import _native
from ._native import Topology

Seconds: TypeAlias = float | timedelta
OnConflict: TypeAlias = Literal["stop", "keep-source", "keep-destination"]
Progress: TypeAlias = Callable[[str, int, "int | None"], object]


class NodeAudit(NamedTuple):
    """What one node holds. A stray is another's key, and `held_twice` are on their owner too."""

    name: str
    keys: int
    bytes: int
    strays: int
    held_twice: int


@dataclass(frozen=True)
class Audit:
    """What a topology's servers hold."""

    nodes: tuple[NodeAudit, ...]
    unfinished_move: str | None
    """How to finish or reverse a move that is under way. Its copies count as strays."""

    @property
    def strays(self) -> int:
        """How many keys are on a node that does not own them."""
        return sum(node.strays for node in self.nodes)


def migrate(
    old: Topology,
    new: Topology,
    *,
    progress: Progress | None = None,
    dry_run: bool = False,
    timeout: Seconds = 10.0,
    rate: int | None = None,
    byte_rate: int | None = None,
    on_conflict: OnConflict = "stop",
    allow_big_keys: bool = False,
    allow_blocked_clients: bool = False,
    cache: bool = False,
    copy_only: bool = False,
    ignore_writers: bool = False,
    abandon: Sequence[str] = (),
    already_there: bool | None = None,
) -> int:
    """Moves the data of a pool whose writers are stopped, and returns how many keys moved.

    The keywords are the flags of `ringway migrate`, and its warnings become Python's. If it fails,
    no key is lost, and the same call goes on from there.

    `progress` is called from other threads, one call at a time, with the step ("scanning",
    "copying", "cleaning" or "verifying"), its keys so far, and its total if that is known. An
    exception from it, or Ctrl-C, is raised only once the move has ended.
    """
    settings = move_settings(
        timeout, rate, byte_rate, on_conflict, allow_big_keys, allow_blocked_clients, cache
    )
    flags = dry_run, copy_only, ignore_writers
    keys, cautions = _native.migrate((old, new), settings, flags, abandon, already_there, progress)
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)
    return keys


def audit(
    topology: Topology, *, progress: Progress | None = None, timeout: Seconds = 10.0
) -> Audit:
    """Scans every node for keys that it does not own, and changes nothing.

    `progress` is as for `migrate`.
    """
    nodes, unfinished_move = _native.audit(topology, seconds(timeout), progress)
    return Audit(tuple(map(NodeAudit._make, nodes)), unfinished_move)


def move_settings(
    timeout: Seconds,
    rate: int | None,
    byte_rate: int | None,
    on_conflict: OnConflict,
    allow_big_keys: bool,
    allow_blocked_clients: bool,
    cache: bool,
) -> dict[str, object]:
    return locals() | {"timeout": seconds(timeout)}


def seconds(time: Seconds) -> float:
    return time.total_seconds() if isinstance(time, timedelta) else time
