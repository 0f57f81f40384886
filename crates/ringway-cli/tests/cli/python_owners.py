"""Prints the owner of each key, as the installed uhashring or pymemcache picks it.

Standard input has one JSON object: `client`, `nodes` (name to weight) and `keys` (in hex).
"""

import json
import sys

from pymemcache import HashClient
from uhashring import HashRing


def as_python_key(hex_key):
    key = bytes.fromhex(hex_key)
    try:
        return key.decode()
    except UnicodeDecodeError:
        return key


def main():
    case = json.load(sys.stdin)
    if case["client"] == "pymemcache":
        # The client connects only when it is asked for a value.
        ring = HashClient(list(case["nodes"])).hasher
    else:
        ring = HashRing(case["nodes"], hash_fn="ketama" if case["client"] == "ketama" else None)
    for key in case["keys"]:
        print(ring.get_node(as_python_key(key)))


main()
