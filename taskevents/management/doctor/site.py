"""The site as a viewer reaches it: at a given address, or on a daphne that is started for the purpose."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from django.conf import settings
from django.urls import get_script_prefix, reverse
from django.utils import translation

_START_PATIENCE = 60


def parse_address(given: str) -> SplitResult:
    """A site's address as people type it. Without a scheme it is https, except on this machine."""
    text = given.strip()
    address = urlsplit(text if "://" in text else f"//{text}")
    is_local = address.hostname in ("localhost", "127.0.0.1", "::1")
    address = address._replace(scheme=address.scheme or ("http" if is_local else "https"))
    if address.scheme not in ("http", "https") or not address.hostname or address.port == 0 or " " in text:
        raise ValueError("it should look like https://example.com")
    if address.username:
        raise ValueError("it can't hold a user name")
    return address._replace(path=quote(address.path, safe="/%"), query="", fragment="")


@dataclass
class Site:
    url: str  # Of the place where taskevents.urls is included.
    timeout: float
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def at(cls, address: SplitResult, timeout: float) -> Site:
        """The address may be the site's, that of the included URLs, or one on the way to them."""
        prefix = get_script_prefix()
        path = f"{address.path.rstrip('/')}/" if address.path.strip("/") else prefix
        language = translation.get_language_from_path("/" + path.removeprefix(prefix).lstrip("/"))
        with translation.override(language or settings.LANGUAGE_CODE):
            included = reverse("taskevents:list")
        if included.startswith(path):
            path = included
        elif not path.endswith(f"/{included.removeprefix(prefix)}"):  # Only the proxy knows the sub-path.
            path += included.removeprefix(prefix)
        return cls(address._replace(path=path).geturl(), timeout)

    @contextmanager
    def request(
        self, path: str, headers: dict[str, str] | None = None, body: str | None = None
    ) -> Iterator[tuple[HTTPResponse, socket.socket]]:
        """No redirect is followed: a browser's socket would not follow one either."""
        address = urlsplit(urljoin(self.url, path))
        kind = HTTPSConnection if address.scheme == "https" else HTTPConnection
        with ExitStack() as stack:
            stack.callback((connection := kind(address.netloc, timeout=self.timeout)).close)
            target = address._replace(scheme="", netloc="").geturl()
            sent = {"User-Agent": "taskevents-doctor"} | self.headers | (headers or {})
            connection.request("GET" if body is None else "POST", target, body, sent)
            wire = connection.sock
            yield stack.enter_context(connection.getresponse()), wire


def asgi_application() -> str | None:
    """The setting, or else the asgi.py that `startproject` puts beside wsgi.py."""
    if path := getattr(settings, "ASGI_APPLICATION", None):
        return ":".join(path.rsplit(".", 1))
    package, found, _ = (settings.WSGI_APPLICATION or "").rpartition(".wsgi.")
    return f"{package}.asgi:application" if found else None


@contextmanager
def local_site(application: str, timeout: float) -> Iterator[Site]:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            arguments = ["--fd", str(listener.fileno()), "--proxy-headers", application]
            address = parse_address(f"127.0.0.1:{listener.getsockname()[1]}")
            server = subprocess.Popen(
                [sys.executable, "-m", "daphne", *arguments],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[listener.fileno()],
                stdout=log,
                stderr=log,
            )
        try:
            site = Site(Site.at(address, timeout).url, _START_PATIENCE, _proxy_headers())
            try:
                with site.request("ws/"):  # The socket was listening already, so this waits for the start.
                    site.timeout = timeout
            except OSError:
                log.seek(0)
                last = (log.read().strip().splitlines() or ["it did not answer"])[-1]
                raise ChildProcessError(f"daphne could not serve {application}: {last}") from None
            yield site
        finally:
            server.kill()
            server.wait()


def _proxy_headers() -> dict[str, str]:
    """What the site's own proxy would send, to get past ALLOWED_HOSTS and SECURE_SSL_REDIRECT."""
    hosts = [host.lstrip(".") for host in settings.ALLOWED_HOSTS if host != "*"]
    headers = {"Host": hosts[0] if hosts else "localhost"}
    if settings.SECURE_SSL_REDIRECT:
        headers |= {"X-Forwarded-For": "127.0.0.1", "X-Forwarded-Proto": "https"}
    return headers
