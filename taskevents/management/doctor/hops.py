"""The hops from a worker to a viewer. Each method tries one, and returns a `Finding` or raises `Broken`."""

from __future__ import annotations

import asyncio
import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urljoin, urlsplit

from channels.layers import channel_layers
from django.conf import settings
from django.db import DatabaseError, connections
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Count
from django.templatetags.static import static
from django.urls import NoReverseMatch
from django.utils import timezone

from taskevents import tokens
from taskevents.conf import options
from taskevents.live import doorbell
from taskevents.log.creation import create
from taskevents.log.deletion import delete_tasks
from taskevents.log.heads import heads
from taskevents.management.doctor import websocket
from taskevents.management.doctor.sender import Sender
from taskevents.management.doctor.site import Site, asgi_application, local_site
from taskevents.models import Incident, Task, database
from taskevents.publisher import shared_layer_alias

_SCRIPTS = Path(__file__).parents[2] / "static/taskevents"
_SAMPLES = 3
_PUSHED_WITHIN = 0.1  # The hub's timer is never this quick.
_INCIDENT_PATIENCE = 5
_LONG_QUEUED = timedelta(minutes=1)
_WORKERS = {"django": "manage.py db_worker", "celery": "celery worker", "rq": "manage.py rqworker"}
_WRAP = "For push, wrap the application in asgi.py in with_taskevents(), and serve it with daphne or uvicorn."
_SAME_SETTINGS = "Run the doctor with the settings and the environment of the site at that address."
_SEE_LOG = "Look in the logs of the web process and of any proxy in front of it."


class Finding(NamedTuple):
    verdict: str  # ok; off, if viewers do without it; warning; or broken.
    detail: str
    fix: str = ""
    seconds: float | None = None


class Broken(Exception):
    """Takes what was seen, and what to change."""


class Hops:
    def __init__(self, stack: ExitStack, address: SplitResult | None, timeout: float) -> None:
        self.stack, self.address, self.timeout = stack, address, timeout
        self.layer_works = False
        self.wrapped: bool | None = None
        self.delays: list[float] = []  # Of each transport that stayed open.

    def database(self) -> Finding:
        db: Any = connections[database()]
        if db.vendor == "sqlite" and db.is_in_memory_db():
            raise Broken(
                "The database is in memory, where no other process sees it.", "Use a file or a server."
            )
        try:
            executor = MigrationExecutor(db)
            if executor.migration_plan(executor.loader.graph.leaf_nodes("taskevents")):
                raise Broken("Migrations are not applied.", f"Run manage.py migrate --database {db.alias}.")
            # If the doctor is killed, the deadline ends the task.
            self.task = create("taskevents.doctor", deadline=timedelta(hours=1)).id
            self.stack.callback(delete_tasks, [self.task])
            self.sender = self.stack.enter_context(closing(Sender(self.task)))
            seconds = self._measure(self._await_row)
        except (DatabaseError, ChildProcessError) as error:
            raise Broken(str(error), f"Check DATABASES[{db.alias!r}], and that its server runs.") from error
        return Finding("ok", f"{db.display_name}, as {db.alias!r}", seconds=seconds)

    def _await_row(self, seq: int) -> None:
        if heads([self.task])[self.task].seq < seq:
            raise Broken(
                "An event that another process committed can't be read here.",
                f"Point DATABASES[{database()!r}] at the primary, not at anything that reads a replica.",
            )

    def queue(self) -> Finding:
        waiting = Task.objects.using(database()).filter(
            status="pending", attempt=0, created_at__lt=timezone.now() - _LONG_QUEUED
        )
        queues = waiting.exclude(job="").values_list("queue").annotate(Count("pk")).order_by("queue")
        if not (counts := ", ".join(f"{count:,} in {queue or 'default'!r}" for queue, count in queues)):
            return Finding("ok", "No job has waited a minute for its first worker.")
        return Finding(
            "warning",
            f"Jobs have waited over a minute for their first worker: {counts}.",
            f"Start a worker for each of those queues ({_WORKERS[options().BACKEND]}), or add more.",
        )

    def layer(self) -> Finding:
        if not (alias := shared_layer_alias()):
            return Finding(
                "off",
                "No channel layer crosses processes, so the web process looks for events on a timer.",
                "For faster pushes, put Redis in CHANNEL_LAYERS.",
            )
        try:
            seconds = asyncio.run(asyncio.wait_for(self._hear_rings(alias), self.timeout))
        except Exception as error:
            raise Broken(
                f"No push came through: {_reason(error)}. Viewers still get every event, on a timer.",
                f"Check the hosts of CHANNEL_LAYERS[{alias!r}], and that Redis runs there.",
            ) from error
        self.layer_works = True
        backend = str(settings.CHANNEL_LAYERS[alias]["BACKEND"])
        return Finding("ok", backend.rpartition(".")[2], seconds=seconds)

    async def _hear_rings(self, alias: str) -> float:
        # The doorbell outlives any error and tells nobody, so the layer is first asked directly.
        await channel_layers.make_backend(alias).group_send("taskevents.doctor", {"type": "ping"})
        rings: asyncio.Queue[int] = asyncio.Queue()
        listening = asyncio.create_task(
            doorbell.listen(alias, lambda task, head: rings.put_nowait(head) if task == self.task else None)
        )
        try:
            while rings.empty():  # Until both ends have connected.
                self.sender.emit()
                await asyncio.sleep(0.1)
            delays = []
            for _ in range(_SAMPLES):
                seq, started = self.sender.emit()
                while await rings.get() < seq:
                    pass
                delays.append(time.perf_counter() - started)
                await asyncio.sleep(0.02)
            return statistics.median(delays)
        finally:
            listening.cancel()
            await asyncio.wait([listening])

    def http(self) -> Finding:
        self.token = tokens.token(self.task)
        try:
            if self.address:
                self.site = Site.at(self.address, self.timeout)
                place = self.site.url
            elif application := asgi_application():
                self.site = self.stack.enter_context(local_site(application, self.timeout))
                place = f"{application}, on a daphne started here"
            else:
                raise Broken("There is no application to try.", "Set ASGI_APPLICATION, or pass --url.")
        except NoReverseMatch:
            raise Broken(
                "The URLconf does not include taskevents.urls.",
                "Add path('tasks/', include('taskevents.urls')) to urlpatterns.",
            ) from None
        except ChildProcessError as error:
            raise Broken(str(error), "Correct that, or pass --url to try a running site.") from None
        with _network("Check the address, and that the site runs there."):
            return Finding("ok", place, seconds=self._measure(self._poll))

    def _poll(self, seq: int) -> None:
        body = json.dumps({"tasks": {str(self.task): {"token": self.token}}})
        with self.site.request("poll/", {"Content-Type": "application/json"}, body) as (response, _):
            self._expect(response, "poll/", "application/json")
            try:
                frame = json.loads(response.read())["frames"][0]
            except ValueError, LookupError, TypeError:
                raise Broken(f"What answers at {self.site.url} is not taskevents.", _SAME_SETTINGS) from None
        if frame.get("seq", 0) < seq:
            raise Broken(
                "The site does not know the doctor's task: it has another database or another SECRET_KEY.",
                _SAME_SETTINGS,
            )

    def _expect(self, response: HTTPResponse, path: str, content_type: str) -> None:
        given = response.headers.get_content_type()
        if response.status == 200 and given == content_type:
            return
        seen = f"{urljoin(self.site.url, path)} answered {response.status} with {given}."
        if location := response.getheader("Location"):
            raise Broken(
                f"{seen} It redirects to {location.partition('?')[0]}.",
                "Pass the final address. If that is a login page, exempt these URLs from the middleware "
                "that sends visitors there: they check rights themselves.",
            )
        fixes = {
            400: "Add this host name to ALLOWED_HOSTS, and have any proxy pass the Host header on.",
            401: "Let these URLs past whatever asks for a login: they check rights themselves.",
            403: "Let these URLs past whatever refuses them: they check rights themselves.",
            404: "Pass the address with any sub-path, and deploy the urls.py that includes taskevents.urls.",
        }
        raise Broken(seen, fixes.get(response.status, _SEE_LOG))

    def sse(self) -> Finding:
        path, headers = f"{self.task}/stream/", {"Accept": "text/event-stream", "Accept-Encoding": "gzip"}
        buffering = (
            "Something holds the stream back. Turn the proxy's buffering and compression off for "
            "text/event-stream, or let it obey X-Accel-Buffering."
        )
        with _network(buffering), self.site.request(f"{path}?token={self.token}", headers) as (response, _):
            self._expect(response, path, "text/event-stream")
            if response.getheader("Content-Encoding", "identity") != "identity":
                raise Broken("The stream is compressed on its way.", buffering)
            seqs = (json.loads(line[5:])["seq"] for line in response if line.startswith(b"data: {"))
            if next(seqs, None) is None:
                raise Broken("The stream ended with nothing in it.", _SEE_LOG)
            try:
                self.delays.append(self._measure(lambda seq: _await_seq(seqs, seq)))
            except EOFError:
                self.wrapped = False
                return Finding("off", "Each response ends after its backlog, so EventSource polls.", _WRAP)
        self.wrapped = True
        return Finding("ok", "The stream stays open.", seconds=self.delays[-1])

    def socket(self) -> Finding:
        address = urlsplit(self.site.url)
        origin = f"{address.scheme}://{self.site.headers.get('Host', address.netloc)}"
        headers = websocket.upgrade_headers() | {"Origin": origin}
        with _network(_SEE_LOG), self.site.request("ws/", headers) as (response, wire):
            if response.status != 101:
                return self._refused_upgrade(response.status)
            websocket.send(wire, {"op": "subscribe", "task": str(self.task), "token": self.token})
            seqs = _socket_seqs(websocket.receive(response))
            _await_seq(seqs, 1)
            self.delays.append(self._measure(lambda seq: _await_seq(seqs, seq)))
        return Finding("ok", "The upgrade is accepted.", seconds=self.delays[-1])

    def _refused_upgrade(self, status: int) -> Finding:
        seen = f"The upgrade was answered with {status}, so browsers poll."
        if self.wrapped is False:
            return Finding("off", seen, _WRAP)
        if status == 426:  # Our own view, which only a plain request reaches.
            raise Broken(
                seen,
                "Have the proxy speak HTTP/1.1 and pass the Upgrade and Connection headers on. "
                "uvicorn needs pip install 'uvicorn[standard]'.",
            )
        raise Broken(
            seen, "Let WebSockets through the proxy, and make with_taskevents() the outermost wrapper."
        )

    def push(self) -> Finding | None:
        """The layer may work here and not in the web process, whose timer then hides the fault."""
        if not (self.layer_works and self.delays):
            return None
        if min(self.delays) < _PUSHED_WITHIN:
            return Finding("ok", "The web process hears the layer.")
        fix = "Give the web process the same CHANNEL_LAYERS as the workers, and check that it reaches Redis."
        missed = Incident.objects.using(database()).filter(task=self.task, kind=Incident.Kind.UNPUSHED)
        give_up = time.monotonic() + _INCIDENT_PATIENCE
        while time.monotonic() < give_up:
            if missed.exists():
                raise Broken("The web process got no push, and found the events on its timer.", fix)
            time.sleep(0.1)
        return Finding("warning", "Events are slow: the site is far away or busy, or has no layer.", fix)

    def scripts(self) -> Finding | None:
        if not (self.address and settings.STATIC_URL):
            return None
        fix = "Run manage.py collectstatic, and serve STATIC_ROOT at STATIC_URL with .js as text/javascript."
        for script in sorted(_SCRIPTS.glob("*.js")):
            try:
                url = urljoin(self.site.url, static(f"taskevents/{script.name}"))
            except ValueError as error:  # It is not in the manifest.
                raise Broken(str(error), fix) from None
            origin = urljoin(self.site.url, "/").rstrip("/")
            with _network(fix), self.site.request(url, {"Origin": origin}) as (response, _):
                given = response.headers.get_content_type()
                allowed = response.getheader("Access-Control-Allow-Origin")
            if response.status != 200 or not given.endswith("javascript"):
                raise Broken(f"{url} answered {response.status} with {given}, so no bar would move.", fix)
            if not url.startswith(f"{origin}/") and allowed not in ("*", origin):
                raise Broken(
                    f"{url} is on another origin, and a browser will refuse it as a module.",
                    f"Have that server send Access-Control-Allow-Origin: {origin}",
                )
        return Finding("ok", urljoin(url, "."))

    def _measure(self, await_event: Callable[[int], None]) -> float:
        """The median time from `emit` to an event's arrival. The first one only warms the path up."""
        delays = []
        for _ in range(1 + _SAMPLES):
            seq, started = self.sender.emit()
            await_event(seq)
            delays.append(time.perf_counter() - started)
            time.sleep(0.02)  # The publisher rests between rings.
        return statistics.median(delays[1:])


def _await_seq(seqs: Iterator[int], wanted: int) -> None:
    if not any(seq >= wanted for seq in seqs):
        raise EOFError("it closed before the event came")


def _socket_seqs(frames: Iterator[dict[str, Any]]) -> Iterator[int]:
    for frame in frames:
        if frame.get("op") == "error":
            raise Broken(f"The socket refused: {frame['detail']}", _SAME_SETTINGS)
        with suppress(LookupError):
            yield frame["seq"] if frame["op"] == "snapshot" else frame["events"][-1]["seq"]


@contextmanager
def _network(fix: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException, EOFError) as error:
        raise Broken(f"The connection failed: {_reason(error)}.", fix) from error


def _reason(error: Exception) -> str:
    return (
        "nothing came in time" if isinstance(error, TimeoutError) else str(error).rstrip(".") or repr(error)
    )
