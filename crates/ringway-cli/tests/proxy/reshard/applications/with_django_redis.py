"""django-redis in database 1: many keys at once, deleting by pattern, and a count under a lock."""

from concurrent.futures import ThreadPoolExecutor

import harness
from django.conf import settings
from django.core.cache import cache
from redis import Redis

settings.configure(
    CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": f"{harness.URL}/1"}}
)


def serve(job):
    pages = {f"page:{job}:{number}": [job, number] for number in range(20)}
    cache.set_many(pages)
    assert cache.get_many(pages) == pages
    assert cache.ttl(f"page:{job}:0") > 0
    cache.delete_pattern(f"page:{job}:*")
    assert cache.get_many(pages) == {}
    # Two holders of the lock, or a lost write, would take one ticket twice.
    with cache.lock("ticket-lock", blocking_timeout=harness.PATIENCE):
        ticket = cache.get("ticket")
        cache.set("ticket", ticket + 1, timeout=None)
    harness.complete(ticket)


cache.set("ticket", 0, timeout=None)
with ThreadPoolExecutor(2) as threads:
    for jobs in harness.rounds():
        list(threads.map(serve, jobs))
assert [Redis("127.0.0.1", harness.PORT, db).exists(":1:ticket") for db in (0, 1)] == [0, 1]
harness.verify()
