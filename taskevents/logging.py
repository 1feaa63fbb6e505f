"""Ordinary log records on a task's timeline. This module needs no Django settings."""

from __future__ import annotations

import logging
from typing import Any

from taskevents.exceptions import is_time_limit
from taskevents.worker.reporter import current_run

_DEFAULT_FORMAT = logging.Formatter("%(levelname)s %(name)s: %(message)s")
# Writing a record logs to these, so filing theirs would feed on itself.
_OWN_LOGGERS = ("taskevents", "django.db.backends")


class Handler(logging.Handler):
    """Files each record that is logged inside a `claim` block or a job on that task, for operators only."""

    def __init__(self, level: int | str = logging.NOTSET) -> None:
        super().__init__(level)
        self.setFormatter(_DEFAULT_FORMAT)

    def filter(self, record: logging.LogRecord) -> Any:
        # Before the handler's lock, which the background writer must never wait for.
        return current_run.get() is not None and record.name not in _OWN_LOGGERS and super().filter(record)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if run := current_run.get():
                run.diagnose(self.format(record), record.levelno)
        except Exception as error:
            if is_time_limit(error):
                raise
            self.handleError(record)
