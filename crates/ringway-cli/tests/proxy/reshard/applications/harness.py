"""What the programs here share. Each uses the Redis on REDIS_PORT, and files in its working folder.

It does rounds of numbered jobs until a file named `stop` appears, and adds a byte to `rounds` after
each. A job that is done notes its number in `completions`, where no fault of Redis can change it.
"""

import itertools
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

PORT = int(os.environ["REDIS_PORT"])
URL = f"redis://127.0.0.1:{PORT}"
PATIENCE = 60
JOBS_A_ROUND = 4
LONGEST_RUN = 600


def append(name, text):
    with open(name, "a") as file:
        file.write(text)


def rounds():
    give_up = time.monotonic() + LONGEST_RUN
    for first in itertools.count(step=JOBS_A_ROUND):
        yield range(first, first + JOBS_A_ROUND)
        append("rounds", ".")
        if Path("stop").exists():
            return
        assert time.monotonic() < give_up, "it was never told to stop"


def complete(job):
    append("completions", f"{job}\n")


def await_result(fetch):
    """Calls `fetch`, which blocks for a short time, until it gives something."""
    give_up = time.monotonic() + PATIENCE
    while (result := fetch()) is None:
        assert time.monotonic() < give_up, "no result came"
    return result


@contextmanager
def worker(arguments, last_signal=signal.SIGTERM):
    """Runs Python with these arguments."""
    with open("workers-log", "a") as log:
        process = subprocess.Popen([sys.executable, *arguments.split()], stdout=log, stderr=log)
    try:
        yield
    finally:
        process.send_signal(last_signal)
        process.wait(PATIENCE)


def verify():
    expected = Counter(range(Path("rounds").stat().st_size * JOBS_A_ROUND))
    done = Counter(map(int, Path("completions").read_text().split()))
    assert done == expected, f"lost {list(expected - done)}, and repeated {list(done - expected)}"
    # Workers log an error and carry on.
    if (log := Path("workers-log")).exists():
        trouble = r"(?m)^.*(?:ERROR|CRITICAL|Error|Traceback|[Rr]etry|[Rr]econnect|\blost\b).*$"
        assert not (lines := re.findall(trouble, log.read_text())), lines
    print(f"{len(done)} jobs were each done once")
