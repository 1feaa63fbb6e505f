"""Loopback ports that stay ours while a server is down."""

import fcntl
import functools
import os
import random
import socket
import tempfile

# Below the range of outgoing connections, one of which could otherwise take a restarting server's port.
PORTS = range(15000, 32000)
_reserved = set()


@functools.cache
def _lock_file():
    path = os.path.join(tempfile.gettempdir(), f"taskevents-ports-{os.getuid()}")
    return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)


def free_port():
    """Reserve a port until this process exits. A lock on one byte of a file keeps other runs off it."""
    for port in random.SystemRandom().sample(PORTS, 200):
        if port in _reserved:
            continue
        try:
            fcntl.lockf(_lock_file(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            continue
        _reserved.add(port)
        return port
    raise RuntimeError("Found no free port on 127.0.0.1")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
