import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATH = os.pathsep.join([str(ROOT / "target/tools/usr/bin"), os.environ["PATH"]])


class Server:
    def __init__(self, protocol, host, folder, settings):
        with socket.socket() as probe:
            probe.bind((host, 0))
            port = probe.getsockname()[1]
        file = folder / f"{port}.conf"
        file.write_text(f"bind {host}\nport {port}\n{settings}")
        program, *arguments = {
            "redis": ["redis-server", file, "--save", ""],
            "sentinel": ["redis-server", file, "--sentinel"],
            "memcached": ["memcached", "-l", host, "-p", str(port), "-U", "0", "-u", "nobody"],
        }[protocol]
        path = shutil.which(program, path=PATH)
        assert path, f"{program} is missing; scripts/test installs it"
        self.process = subprocess.Popen([path, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
        self.address = f"{host}:{port}"
        for _ in range(3000):
            with socket.socket() as probe:
                if probe.connect_ex((host, port)) == 0:
                    return
            time.sleep(0.01)
        self.kill()
        pytest.fail(f"{program} did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def start(tmp_path):
    """Starts real servers on loopback, and ends them after the test."""
    servers = []

    def start(protocol, host="127.0.0.1", settings=""):
        servers.append(Server(protocol, host, tmp_path, settings))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def under_changes():
    """Runs `look` in two threads while this one runs `change`, and raises what they raise."""

    def run(look, change, changes=60):
        is_changing = True

        def keep_looking():
            while is_changing:
                look()

        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(2) as pool:
            lookers = [pool.submit(keep_looking) for _ in range(2)]
            try:
                for _ in range(changes):
                    change()
            finally:
                is_changing = False
                sys.setswitchinterval(interval)
        for looker in lookers:
            looker.result()

    return run
