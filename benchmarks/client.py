"""A logged-in HTTP client."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

from django.contrib.auth.models import User
from django.test import Client

from benchmarks.measuring import WrongResult


def log_in(username: str) -> str:
    """Returns a session key."""
    client = Client()
    client.force_login(User.objects.get(username=username))
    return client.cookies["sessionid"].value


class Session:
    def __init__(self, port: int, key: str) -> None:
        self.port = port
        self.waited = 0.0  # Seconds in requests, without the time to parse the answers.
        self.headers = {"Cookie": f"sessionid={key}", "Content-Type": "application/json", "Accept": "*/*"}

    def fetch(self, path: str, body: object = None) -> bytes:
        """GETs, or POSTs if there is a body."""
        start = time.perf_counter()
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            if body is None:
                connection.request("GET", path, headers=self.headers)
            else:
                connection.request("POST", path, json.dumps(body).encode(), self.headers)
            response = connection.getresponse()
            content = response.read()
        self.waited += time.perf_counter() - start
        if response.status != 200:
            raise WrongResult(f"{path} gave {response.status}: {content[:500]!r}")
        return content

    def json(self, path: str, body: object = None) -> Any:
        return json.loads(self.fetch(path, body))
