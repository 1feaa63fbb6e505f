"""Bare asyncio protocols: viewers share the cores with the server, so they parse as little as they can."""

import asyncio
import json
import re
import struct
import time
from dataclasses import dataclass
from typing import cast
from urllib.parse import quote

LINE = re.compile(rb"line (\d+);")
TEXT, PING, PONG = 1, 9, 10


@dataclass(frozen=True)
class Address:
    """A stream, the position to watch it from, and the right to do so."""

    stream: str
    cursor: str = ""
    token: str = ""
    ticket: str = ""


class Viewer(asyncio.Protocol):
    """Records the number of each line that arrives, and when."""

    transport: asyncio.Transport

    def __init__(self, address: Address) -> None:
        self.address = address
        self.numbers: list[int] = []
        self.times: list[float] = []
        self.problem = ""
        self.settled = asyncio.Event()  # Subscribed, or refused.
        self.buffer = b""
        self.in_body = False

    @property
    def last(self) -> int:
        return self.numbers[-1] if self.numbers else 0

    def request(self) -> str:
        raise NotImplementedError

    def opened(self) -> None:
        """Called once the response's headers are in."""

    def consume(self, data: bytes) -> int:
        """Returns how many bytes it used."""
        raise NotImplementedError

    def fail(self, problem: str) -> None:
        self.problem = self.problem or problem
        self.settled.set()

    def record(self, data: bytes) -> bool:
        found = LINE.findall(data)
        self.numbers += map(int, found)
        self.times += [time.monotonic()] * len(found)
        return bool(found)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.write(f"{self.request()}\r\nHost: 127.0.0.1\r\n\r\n".encode())

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(f"the connection closed ({exc})")

    def data_received(self, data: bytes) -> None:
        data = self.buffer + data
        if not self.in_body:
            if b"\r\n\r\n" not in data:
                self.buffer = data
                return
            head, _, data = data.partition(b"\r\n\r\n")
            if head[9:12] not in (b"101", b"200"):
                return self.fail(head.decode())
            self.in_body = True
            self.opened()
        self.buffer = data[self.consume(data) :]


class ServerSentEvents(Viewer):
    def consume(self, data: bytes) -> int:
        whole_lines = data.rfind(b"\n") + 1
        self.record(data[:whole_lines])
        if whole_lines:
            self.settled.set()
        return whole_lines


class EventStreamViewer(ServerSentEvents):
    def request(self) -> str:
        address = self.address
        return f"GET /eventstream/?channel={address.stream} HTTP/1.1\r\nLast-Event-ID: {address.cursor}"


class TaskStreamViewer(ServerSentEvents):
    def request(self) -> str:
        path = f"/tasks/{self.address.stream}/stream/?token={quote(self.address.token)}"
        return f"GET {path} HTTP/1.1\r\nAccept: text/event-stream\r\nLast-Event-ID: {self.address.cursor}"


class WebSocket(Viewer):
    path: str

    def request(self) -> str:
        return (
            f"GET {self.path.format(self.address.stream)} HTTP/1.1\r\n"
            "Upgrade: websocket\r\nConnection: Upgrade\r\n"
            "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="
        )

    def received(self, frame: bytes) -> None:
        raise NotImplementedError

    def send(self, frame: bytes, opcode: int = TEXT) -> None:
        size = len(frame)
        length = bytes([0x80 | size]) if size < 126 else struct.pack("!BH", 0x80 | 126, size)
        self.transport.write(bytes([0x80 | opcode]) + length + bytes(4) + frame)  # A mask of zeros.

    def consume(self, data: bytes) -> int:
        used = 0
        while len(data) >= used + 2:
            opcode, size, start = data[used] & 15, data[used + 1], used + 2
            if size >= 126:
                start += 2 if size == 126 else 8
                size = int.from_bytes(data[used + 2 : start])
            if start + size > len(data):
                break
            used = start + size
            if opcode == PING:
                self.send(data[start:used], PONG)
            elif opcode <= TEXT:
                self.received(data[start:used])
        return used


class TextbookViewer(WebSocket):
    path = "/{}/"

    def received(self, frame: bytes) -> None:
        if not self.record(frame):
            self.settled.set()


class SocketIOViewer(WebSocket):
    path = "/socket.io/?EIO=4&transport=websocket"

    def received(self, frame: bytes) -> None:
        if self.record(frame):
            return
        if frame.startswith(b"0"):
            self.send(b"40" + json.dumps({"room": self.address.stream}).encode())
        elif frame.startswith(b"40"):
            self.settled.set()
        elif frame == b"2":
            self.send(b"3")


class TaskViewer(WebSocket):
    path = "/tasks/ws/"

    def tell(self, op: str, **fields: object) -> None:
        self.send(json.dumps({"op": op, **fields}).encode())

    def subscribe(self, address: Address) -> None:
        optional = {"after": address.cursor, "token": "" if address.ticket else address.token}
        self.tell("subscribe", task=address.stream, **{key: text for key, text in optional.items() if text})

    def opened(self) -> None:
        if self.address.ticket:
            self.tell("auth", ticket=self.address.ticket)
        self.subscribe(self.address)

    def received(self, frame: bytes) -> None:
        if self.record(frame):
            return self.settled.set()
        fields = json.loads(frame)
        if fields["op"] == "heartbeat":
            self.tell("ack", n=fields["n"])
        elif fields["op"] == "error":
            self.fail(frame.decode())
        else:
            self.settled.set()
