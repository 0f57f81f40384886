"""Writes through the proxy and through redis-py's Sentinel client at once, across one failover.

Arguments: the seconds to go on for, the proxy's port, and the Sentinels' ports. For each client it prints
the milliseconds from the first announcement to its first write on the new primary, how many writes were
acknowledged, and how many of those are lost.
"""

import contextlib
import sys
import threading
import time

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import Sentinel

HOST = "127.0.0.1"


def write(client: redis.Redis, key: str, until: float, acknowledged: dict[int, float]) -> None:
    number = 0
    while time.monotonic() < until:
        number += 1
        with contextlib.suppress(redis.RedisError):
            client.sadd(key, number)
            acknowledged[number] = time.monotonic()
        time.sleep(0.001)


def listen(port: int, announcements: list[float]) -> None:
    subscriber = redis.Redis(HOST, port).pubsub(ignore_subscribe_messages=True)
    subscriber.subscribe("+promoted-slave", "+switch-master")
    next(subscriber.listen())
    announcements.append(time.monotonic())


def main(seconds: int, proxy: int, *sentinels: int) -> None:
    # With no back-off, the peer finds the new primary as soon as it can.
    eager = {"retry": Retry(NoBackoff(), 0), "socket_timeout": 2}
    watch = Sentinel([(HOST, port) for port in sentinels], **eager)
    clients = {"proxy": redis.Redis(HOST, proxy, **eager), "peer": watch.master_for("a", **eager)}
    announcements: list[float] = []
    for port in sentinels:
        threading.Thread(target=listen, args=(port, announcements), daemon=True).start()
    until = time.monotonic() + 1 + seconds
    acknowledged: dict[str, dict[int, float]] = {key: {} for key in clients}
    writers = [
        threading.Thread(target=write, args=(client, key, until, acknowledged[key]))
        for key, client in clients.items()
    ]
    for writer in writers:
        writer.start()
    time.sleep(1)
    print("writing", flush=True)
    for writer in writers:
        writer.join()

    primary, announced = redis.Redis(*watch.discover_master("a")), min(announcements)
    for key, times in acknowledged.items():
        kept = {int(member) for member in primary.smembers(key)}
        first = min(at for number, at in times.items() if at > announced and number in kept)
        print((first - announced) * 1e3, len(times), len(times.keys() - kept))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
