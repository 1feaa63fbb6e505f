from __future__ import annotations

import threading
import time
from typing import Any

_FULL = 4_000_000  # Characters; a report counts as at least _REPORT_WEIGHT of them.
_REPORT_WEIGHT = 800


class Buffer:
    """A run's numbered reports. They stay until they are known to be committed, so a rollback loses none.

    A report that nobody has read may still be replaced or extended. Reading seals it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reports: list[Any] = []
        self._trimmed = 0
        self._open_kind: str | None = None
        self._weight = 0

    def __len__(self) -> int:
        return len(self._reports)

    @property
    def full(self) -> bool:
        return self._weight > _FULL

    def add(self, kind: str, *values: Any, size: int = 0) -> bool:
        """Like `add_text`, returns whether the buffer is now full."""
        with self._lock:
            self._reports.append((kind, time.time(), *values))
            self._open_kind = kind
            self._weight += size + _REPORT_WEIGHT
            return self._weight > _FULL

    def add_progress(self, current: float, total: float | None, message: str) -> None:
        report = ("progress", time.time(), current, total, message)
        with self._lock:
            if self._open_kind == "progress":
                self._reports[-1] = report
            else:
                self._reports.append(report)
                self._open_kind = "progress"

    def add_text(self, stream: str, text: str) -> bool:
        with self._lock:
            if self._open_kind == "text" and (last := self._reports[-1])[2] == stream:
                last[3].append(text)
            else:
                self._reports.append(("text", time.time(), stream, [text]))
                self._open_kind = "text"
            self._weight += len(text)
            return self._weight > _FULL

    def after(self, written: int) -> list[Any]:
        with self._lock:
            self._open_kind, self._weight = None, 0
            return self._reports[max(written - self._trimmed, 0) :]

    def trim(self, committed: int) -> None:
        with self._lock:
            if committed > self._trimmed:
                del self._reports[: committed - self._trimmed]
                self._trimmed = committed
