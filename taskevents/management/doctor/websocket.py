"""As much of a WebSocket client (RFC 6455) as one subscription needs. No dependency has a blocking one."""

from __future__ import annotations

import base64
import json
import os
import socket
import struct
from collections.abc import Iterator
from http.client import HTTPResponse
from itertools import cycle
from typing import Any

_FINAL, _MASKED = 0x80, 0x80
_CONTINUATION, _TEXT, _CLOSE = 0, 1, 8


def upgrade_headers() -> dict[str, str]:
    key = base64.b64encode(os.urandom(16)).decode()
    return {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": key,
    }


def send(wire: socket.socket, frame: dict[str, Any]) -> None:
    payload, mask = json.dumps(frame).encode(), os.urandom(4)
    size = len(payload)
    length = bytes([_MASKED | size]) if size < 126 else struct.pack("!BH", _MASKED | 126, size)
    wire.sendall(bytes([_FINAL | _TEXT]) + length + mask + bytes(a ^ b for a, b in zip(payload, cycle(mask))))


def receive(upgraded: HTTPResponse) -> Iterator[dict[str, Any]]:
    """Each frame, until the socket closes."""
    read, message = upgraded.fp.read, b""
    while len(header := read(2)) == 2 and (opcode := header[0] & 0x0F) != _CLOSE:
        size = header[1] if header[1] < 126 else int.from_bytes(read(2 if header[1] == 126 else 8))
        payload = read(size)
        if opcode in (_TEXT, _CONTINUATION):
            message += payload
            if header[0] & _FINAL:
                yield json.loads(message)
                message = b""
