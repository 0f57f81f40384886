"""Celery, with Redis as broker and result backend: single tasks, chords and remote control."""

import harness
from celery import Celery, chord

app = Celery("with_celery", broker=harness.URL, backend=harness.URL)


@app.task(name="square")
def square(job):
    harness.complete(job)
    return job * job


@app.task(name="total")
def total(squares, job):
    harness.complete(job)
    return sum(squares)


if __name__ == "__main__":
    with harness.worker("-m celery --app with_celery worker --concurrency 2"):
        for single, *parts, last in harness.rounds():
            squared = square.delay(single)
            summed = chord(square.s(job) for job in parts)(total.s(last))
            assert squared.get(harness.PATIENCE) == single * single
            assert summed.get(harness.PATIENCE) == sum(job * job for job in parts)
            # This reaches the worker by its pattern subscription.
            assert len(app.control.ping(limit=1, timeout=harness.PATIENCE)) == 1
    harness.verify()
