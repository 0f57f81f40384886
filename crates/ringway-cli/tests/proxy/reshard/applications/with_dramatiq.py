"""Dramatiq, with Redis as broker and result backend."""

from contextlib import suppress
from functools import partial

import dramatiq
import harness
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results, ResultTimeout
from dramatiq.results.backends import RedisBackend

broker = RedisBroker(url=harness.URL)
broker.add_middleware(Results(backend=RedisBackend(url=harness.URL)))
dramatiq.set_broker(broker)


@dramatiq.actor(store_results=True)
def square(job):
    harness.complete(job)
    return job * job


def fetch(message):
    with suppress(ResultTimeout):
        return message.get_result(block=True, timeout=1000)


if __name__ == "__main__":
    with harness.worker("-m dramatiq with_dramatiq --processes 2"):
        for jobs in harness.rounds():
            messages = [square.send(job) for job in jobs]
            results = [harness.await_result(partial(fetch, message)) for message in messages]
            assert results == [job * job for job in jobs]
        broker.join("default", timeout=harness.PATIENCE * 1000)
    harness.verify()
