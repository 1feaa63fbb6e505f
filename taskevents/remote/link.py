"""Requests to the site, and what its answers mean."""

from __future__ import annotations

import json
import logging
import random
import secrets
import ssl
import time
from collections.abc import Callable
from http.client import HTTPException
from typing import Any, TypeVar, cast
from urllib import request
from urllib.parse import urlsplit

from taskevents import payloads
from taskevents.exceptions import (
    Busy,
    CallError,
    Conflict,
    Finished,
    InvalidPayload,
    NotFound,
    Superseded,
    TaskError,
)

T = TypeVar("T")

logger = logging.getLogger("taskevents")

_ERRORS: dict[str, type[TaskError]] = {
    "busy": Busy,
    "conflict": Conflict,
    "finished": Finished,
    "invalid": InvalidPayload,
    "not_found": NotFound,
    "out_of_order": Superseded,  # We send in order, so the database has lost what it had accepted.
    "superseded": Superseded,
}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Unreachable(CallError):
    """The site did not answer in time. The request may or may not have been applied."""


class Refused(CallError):
    """The token is wrong or has expired, or the address is not a task's."""


class Link:
    def __init__(self, url: str, token: str, patience: float) -> None:
        parts = urlsplit(payloads.text(url, "url").strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
            raise InvalidPayload("url must be like https://example.com/tasks/<id>/, with no query or login.")
        path = parts.path.rstrip("/")
        self.task_id = payloads.task_id(path.rpartition("/")[2])
        self.url = f"{parts.scheme}://{parts.netloc}{path}/"
        self.token = payloads.text(token, "token").strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise InvalidPayload("token has characters that no worker token has.")
        self.patience = patience
        self.lease = 30.0  # Until the claim tells.
        self.failing = False
        self._known_good = False
        self._run = secrets.token_hex(16)
        # No redirects, which would carry the token to another address.
        self._opener = request.OpenerDirector()
        secure = parts.scheme == "https"
        self._opener.add_handler(request.ProxyHandler())
        self._opener.add_handler(request.HTTPHandler())
        self._opener.add_handler(
            request.HTTPSHandler(context=ssl.create_default_context() if secure else None)
        )

    def post(self, action: str, **body: Any) -> dict[str, Any]:
        """Try once. A refusal has the problem's members, such as `retry_after`, as attributes."""
        url = f"{self.url}worker/{action}/"
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "User-Agent": "taskevents",
        }
        sent = request.Request(url, payloads.encode({"run": self._run, **body}).encode(), headers)
        try:
            with self._opener.open(sent, timeout=max(self.lease / 3, 5)) as response:
                status, answer = response.status, _parse(response.read())
        except (OSError, HTTPException) as error:
            if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
                raise Refused(f"{url} has a certificate that is not trusted: {error}") from error
            raise self._outage(f"{url} did not answer: {error}") from error
        if status == 200 and "reported" in answer:
            self.failing, self._known_good, self.lease = False, True, answer["lease"]
            return answer
        if status < 500 and {"code", "detail"} <= answer.keys():
            self.failing = False
            refusal = _ERRORS.get(answer["code"], Refused)(answer["detail"])
            vars(refusal).update(
                {key: answer[key] for key in answer.keys() & {"retry_after", "index", "ended"}}
            )
            raise refusal
        # A proxy may say anything while the site behind it restarts.
        if status >= 500 or status in (408, 429) or (self._known_good and status != 413):
            raise self._outage(f"{url} answered {status}")
        raise Refused(f"{url} answered {status}, and not as taskevents does. Redirects are not followed.")

    def _outage(self, message: str) -> Unreachable:
        if not self.failing:
            self.failing = True
            logger.warning("%s. Trying again.", message)
        return Unreachable(f"{message}.")

    def pause(self, failures: int) -> float:
        """Short enough that a renewal arrives in time once the site is back."""
        longest = min(_LONGEST_PAUSE, self.lease / 10)
        return min(_FIRST_PAUSE * 2.0 ** min(failures, 10), longest) * random.uniform(0.5, 1)

    def patiently(self, attempt: Callable[[], T]) -> T:
        give_up, failures = time.monotonic() + self.patience, 0
        while True:
            try:
                return attempt()
            except Unreachable:
                if time.monotonic() >= give_up:
                    raise
            time.sleep(self.pause(failures := failures + 1))


def _parse(raw: bytes) -> dict[str, Any]:
    try:
        answer = json.loads(raw)
    except ValueError:
        return {}
    return cast("dict[str, Any]", answer) if isinstance(answer, dict) else {}
