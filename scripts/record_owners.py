"""Records owners from real HAProxy and Envoy servers. Run it through `scripts/record-owners`.

Every backend answers with its own address, and each key goes through the proxy once.
"""

import json
import re
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

RECORDINGS = Path(__file__).parents[1] / "crates/ringway/tests/recordings"
KEYS = (RECORDINGS / "keys.txt").read_bytes().split(b"\n")[:-1]
# Envoy hashes addresses, so they are the same in every run.
FRONT = ("127.0.0.1", 21400)
ADDRESSES = [f"127.0.0.{host}:21401" for host in range(1, 61)] + ["[::1]:21401"]
UNEVEN = [1, 7, 2, 100, 33, 1, 256]


class Server(NamedTuple):
    address: str
    weight: int = 1
    id: int | None = None


Options = dict[str, str | int | bool]


class Backend(socketserver.StreamRequestHandler):
    """Speaks just enough of HTTP and of the Redis protocol."""

    def handle(self) -> None:
        host, port = self.request.getsockname()[:2]
        name = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}").encode()
        while line := self.rfile.readline():
            if line.startswith(b"*"):
                for _ in range(2 * int(line[1:])):
                    self.rfile.readline()
                self.wfile.write(b"+%b\r\n" % name)
            elif line == b"\r\n":
                self.wfile.write(
                    b"HTTP/1.1 200 OK\r\nOwner: %b\r\nContent-Length: 0\r\n\r\n" % name
                )


def start_backend(address: str) -> None:
    host, port = host_and_port(address)

    class Listener(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    threading.Thread(target=Listener((host, port), Backend).serve_forever, daemon=True).start()


def host_and_port(address: str) -> tuple[str, int]:
    host, port = address.rsplit(":", 1)
    return host.strip("[]"), int(port)


def servers(weights: list[int], ids: list[int | None] | None = None) -> list[Server]:
    numbered = zip(ADDRESSES, weights, ids or [None] * len(weights))
    return [Server(*fields) for fields in numbered]


@contextmanager
def running(command: list[str], suffix: str, configuration: str) -> Iterator[socket.socket]:
    with tempfile.NamedTemporaryFile("w", suffix=suffix) as file:
        file.write(configuration)
        file.flush()
        process = subprocess.Popen([*command, file.name])
        try:
            for _ in range(300):
                with socket.socket() as connection:
                    if connection.connect_ex(FRONT) == 0:
                        yield connection
                        return
                time.sleep(0.1)
            raise TimeoutError(f"{command[0]} did not start")
        finally:
            process.kill()
            process.wait()


def owner_by_http(connection: socket.socket, key: bytes) -> str:
    connection.sendall(b"GET / HTTP/1.1\r\nHost: a\r\nX-Key: %b\r\n\r\n" % key)
    return found(rb"(?i)owner: (\S+)", connection.recv(4096))


def owner_by_redis(connection: socket.socket, key: bytes) -> str:
    connection.sendall(b"*2\r\n$3\r\nGET\r\n$%d\r\n%b\r\n" % (len(key), key))
    return found(rb"^\+(\S+)", connection.recv(4096))


def found(pattern: bytes, text: bytes) -> str:
    match = re.search(pattern, text)
    if not match:
        raise ValueError(f"unexpected answer: {text!r}")
    return match[1].decode()


def save(
    path: str, how: str, options: Options, pool: list[Server], ask: Callable[[bytes], str]
) -> None:
    places = {server.address: place for place, server in enumerate(pool)}
    owners = "".join(f"{places[ask(key)]}\n" for key in KEYS)
    lines = [f"# Recorded from {how}", f'scheme = "{path.split("/")[0]}"']
    lines += [f"{key} = {json.dumps(value)}" for key, value in options.items()]
    for address, weight, number in pool:
        lines += ["", "[[nodes]]", f'address = "{address}"', f"weight = {weight}"]
        lines += [f"id = {number}"] if number else []
    file = RECORDINGS / f"{path}.toml"
    file.parent.mkdir(exist_ok=True)
    file.write_text("\n".join([*lines, ""]))
    file.with_suffix(".owners").write_text(owners)


def record_haproxy(case: str, hash_type: str, pool: list[Server]) -> None:
    lines = [
        "defaults\n mode http\n timeout connect 5s\n timeout client 5s\n timeout server 5s",
        "listen pool\n bind {}:{}".format(*FRONT),
        f" balance hash req.fhdr(x-key)\n hash-type consistent {hash_type}",
    ]
    for place, (address, weight, number) in enumerate(pool):
        lines.append(
            f" server s{place} {address} weight {weight} {f'id {number}' if number else ''}"
        )
    words = hash_type.split()
    options: Options = {"hash": words[0], "avalanche": len(words) > 1} if words else {}
    version = found(rb"version ([\d.]+)", subprocess.check_output(["haproxy", "-v"]))
    how = f"HAProxy {version}: `hash-type consistent {hash_type}`, with the key in a header"
    with running(["haproxy", "-db", "-f"], ".cfg", "\n".join(lines) + "\n") as connection:
        save(f"haproxy/{case}", how, options, pool, lambda key: owner_by_http(connection, key))


def socket_address(host: str, port: int) -> dict[str, Any]:
    return {"socket_address": {"address": host, "port_value": port}}


def typed(name: str, **fields: object) -> dict[str, Any]:
    config = {"@type": f"type.googleapis.com/envoy.extensions.filters.{name}", **fields}
    return {"name": name, "typed_config": config}


def record_envoy(case: str, options: Options, pool: list[Server]) -> None:
    is_redis, policy = "key_hash" in options, str(options.get("lb_policy", "ring_hash"))
    if is_redis:
        proxy = typed(
            "network.redis_proxy.v3.RedisProxy",
            stat_prefix="pool",
            settings={"op_timeout": "5s", "enable_hashtagging": "hash_tag" in options},
            prefix_routes={"catch_all_route": {"cluster": "pool"}},
        )
    else:
        target = {"cluster": "pool", "hash_policy": [{"header": {"header_name": "x-key"}}]}
        routes = [{"match": {"prefix": "/"}, "route": target}]
        proxy = typed(
            "network.http_connection_manager.v3.HttpConnectionManager",
            stat_prefix="pool",
            route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": routes}]},
            http_filters=[typed("http.router.v3.Router")],
        )
    endpoints = [
        {
            "endpoint": {"address": socket_address(*host_and_port(address))},
            "load_balancing_weight": weight,
        }
        for address, weight, _ in pool
    ]
    own = {
        key: str(value).upper()
        for key, value in options.items()
        if key.endswith(("size", "function"))
    }
    cluster = {
        "name": "pool",
        "lb_policy": policy.upper(),
        f"{policy}_lb_config": own,
        "load_assignment": {"cluster_name": "pool", "endpoints": [{"lb_endpoints": endpoints}]},
    }
    listener = {"address": socket_address(*FRONT), "filter_chains": [{"filters": [proxy]}]}
    configuration = {"static_resources": {"listeners": [listener], "clusters": [cluster]}}
    version = found(rb"/(\d+\.\d+\.\d+)", subprocess.check_output(["envoy", "--version"]))
    how = f"Envoy {version}: " + ("its Redis proxy" if is_redis else "with the key in a header")
    command = ["envoy", "--concurrency", "1", "--disable-hot-restart", "-l", "error", "-c"]
    with running(command, ".json", json.dumps(configuration)) as connection:
        ask = owner_by_redis if is_redis else owner_by_http
        save(f"envoy/{case}", how, options, pool, lambda key: ask(connection, key))


def main() -> None:
    for address in ADDRESSES:
        start_backend(address)
    record_haproxy("three-nodes", "", servers([1, 1, 1]))
    record_haproxy("60-nodes", "", servers([1, 10] * 30))
    for function in "sdbm", "djb2", "wt6", "crc32":
        record_haproxy(function, function, servers(UNEVEN))
        record_haproxy(f"{function}-avalanche", f"{function} avalanche", servers(UNEVEN[:3]))
    ids = [None, 1, 4, None, None, 2_000_000_000, None, 7, None]
    record_haproxy("ids", "", servers([3, 1, 2, 0, 2, 5, 1, 1, 4], ids))
    record_haproxy("shared-points", "", servers([2, 1, 3], [5, 5 + 2**20, 6]))

    backwards = [Server(ADDRESSES[-1], 5), *servers([3, 1, 1, 2, 9, 1, 1, 4, 1, 1, 6, 1])[::-1]]
    murmur: Options = {"key_hash": "murmur_hash_2"}
    maglev: Options = {"lb_policy": "maglev"}
    record_envoy("ring-three-nodes", {}, servers([1, 1, 1]))
    record_envoy("ring-49-nodes", {}, servers([1] * 49))
    record_envoy("ring-weighted", {"minimum_ring_size": 100}, backwards)
    record_envoy("ring-capped", {"minimum_ring_size": 10, "maximum_ring_size": 37}, servers(UNEVEN))
    record_envoy("ring-murmur", {"hash_function": "murmur_hash_2"}, servers(UNEVEN))
    record_envoy("ring-redis-tag", murmur | {"hash_tag": "{}"}, servers([1, 2, 1]))
    record_envoy("maglev-three-nodes", maglev, servers([1, 1, 1]))
    record_envoy("maglev-weighted", maglev, backwards)
    record_envoy("maglev-251-slots", maglev | {"table_size": 251}, servers(UNEVEN * 7))
    record_envoy("maglev-few-slots", maglev | {"table_size": 7}, backwards)
    record_envoy("maglev-redis", maglev | murmur | {"table_size": 1009}, servers(UNEVEN))


if __name__ == "__main__":
    main()
