"""RQ, with two workers: jobs, a job that depends on others, results and commands to workers."""

import signal
import time

import harness
from redis import Redis
from rq import Queue, Worker
from rq.command import send_shutdown_command
from rq.registry import ReadyJobRegistry

WORKER = f"-m rq.cli worker --url {harness.URL}"


def square(job):
    harness.complete(job)
    return job * job


def result_of(job):
    def fetch():
        if (result := job.latest_result(timeout=1)) is None:
            # A commit calls off a watched transaction. RQ does not retry the one that enqueues a
            # dependent job, but leaves it to this step, which its workers take every ten minutes.
            ReadyJobRegistry(job.origin, job.connection).cleanup()
        return result

    return harness.await_result(fetch).return_value


def until(condition):
    harness.await_result(lambda: condition() or time.sleep(0.01))


if __name__ == "__main__":
    redis = Redis("127.0.0.1", harness.PORT)
    queue = Queue(connection=redis)
    # On any Redis, a worker that has signed off may take another minute to exit.
    with harness.worker(WORKER, signal.SIGKILL), harness.worker(WORKER, signal.SIGKILL):
        until(lambda: len(redis.pubsub_channels("rq:pubsub:*")) == 2)
        for numbers in harness.rounds():
            jobs = [queue.enqueue("with_rq.square", number) for number in numbers[:-1]]
            jobs.append(queue.enqueue("with_rq.square", numbers[-1], depends_on=jobs[0]))
            assert [result_of(job) for job in jobs] == [number * number for number in numbers]
        until(lambda: [worker.get_state() for worker in Worker.all(redis)] == ["idle"] * 2)
        # They sign off only if their subscriptions have lasted.
        for worker in Worker.all(redis):
            send_shutdown_command(redis, worker.name)
        until(lambda: Worker.count(redis) == 0)
    assert queue.count == queue.failed_job_registry.count == 0
    harness.verify()
