"""redis-py's optimistic locking: threads take numbered tickets from one counter."""

from concurrent.futures import ThreadPoolExecutor

import harness
from redis import Redis, WatchError

MOST_TRIES = 10_000
redis = Redis("127.0.0.1", harness.PORT)


def try_to_take(meanwhile=lambda: None):
    with redis.pipeline() as pipeline:
        pipeline.watch("ticket")
        ticket = int(pipeline.get("ticket"))
        meanwhile()
        pipeline.multi()
        pipeline.set("ticket", ticket + 1)
        try:
            pipeline.execute()
        except WatchError as error:
            # It reports a broken connection in the same way.
            assert "Watched variable changed" in str(error), error
            return False
    harness.complete(ticket)
    return True


def take(_job=None):
    assert any(try_to_take() for _ in range(MOST_TRIES))


redis.set("ticket", 0)
with ThreadPoolExecutor(3) as threads:
    for _, *jobs in harness.rounds():
        assert not try_to_take(meanwhile=take)
        list(threads.map(take, jobs))
harness.verify()
