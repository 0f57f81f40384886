"""The Python package beside uhashring. Run it through `scripts/bench python`."""

import random
import statistics
import string
import time
from collections.abc import Callable

import uhashring

import ringway

ROUNDS = 15
KEYS = 100_000


def interleaved(*contenders: Callable[[], object]) -> list[float]:
    """Returns each contender's median time in seconds, after one round of warming up."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS + 1):
        for contender, own in zip(contenders, times):
            start = time.perf_counter()
            contender()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def each(lookup: Callable[[str], object], keys: list[str]) -> Callable[[], None]:
    def run() -> None:
        for key in keys:
            lookup(key)

    return run


def names(count: int) -> list[str]:
    return [f"10.0.{n // 250}.{n % 250 + 1}:11211" for n in range(count)]


def row(call: str, ours: float, peer: float, unit: str) -> None:
    print(f"| {call} | {ours:.0f} {unit} | {peer:.0f} {unit} | **{peer / ours:.1f}×** |")


def main() -> None:
    rng, alphabet = random.Random(1), string.ascii_letters + string.digits
    keys = ["user:" + "".join(rng.choices(alphabet, k=15)) for _ in range(KEYS)]
    nodes, many_nodes = names(100), names(1000)
    peer, ring = uhashring.HashRing(nodes), ringway.HashRing(nodes)
    placement = ringway.Placement(nodes)
    if any(ring.get_node(key) != peer.get_node(key) for key in keys):
        raise SystemExit("the two rings disagree")

    lookups = interleaved(
        each(peer.get_node, keys),
        each(ring.get_node, keys),
        each(placement.locate, keys),
        lambda: placement.locate_many(keys),
        each(dict(zip(keys, placement.locate_many(keys))).get, keys),
    )
    theirs, get_node, locate, locate_many, in_dict = (seconds * 1e9 / KEYS for seconds in lookups)
    our_build, their_build = interleaved(
        lambda: ringway.HashRing(many_nodes), lambda: uhashring.HashRing(many_nodes)
    )
    print("| Call | Ringway | uhashring | Speed-up |\n|---|---|---|---|")
    row("`HashRing.get_node`, same owners", get_node, theirs, "ns")
    row("`Placement.locate`", locate, theirs, "ns")
    row("`Placement.locate_many`, a key", locate_many, theirs, "ns")
    row("Building a `HashRing` of 1,000 nodes", our_build * 1e3, their_build * 1e3, "ms")
    print("\n| `Placement.locate` | `dict.get` of the same keys | Ratio |\n|---|---|---|")
    print(f"| {locate:.0f} ns | {in_dict:.0f} ns | **{locate / in_dict:.2f}×** |")


if __name__ == "__main__":
    main()
