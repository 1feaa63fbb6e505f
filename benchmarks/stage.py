"""The processes that a scenario starts. The runner passes the database and Redis in the environment."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import django

from tests.support.servers import Web

T = TypeVar("T")

# Both get a listen queue deep enough for a storm of connections, and no access log.
SERVERS = {
    "daphne": "-e tcp:{}:interface=127.0.0.1:backlog=4096 --verbosity 0 --websocket_connect_timeout 120",
    "uvicorn": "--port {} --host 127.0.0.1 --backlog 4096 --no-access-log --lifespan off",
}


def scaled[T](full: T, quick: T) -> T:
    return quick if os.environ.get("BENCH_QUICK") else full


def database_url(name: str) -> str:
    return f"{os.environ['DATABASE_URL'].rpartition('/')[0]}/{name}"


@contextmanager
def web(system: str = "taskevents", server: str = "daphne", **env: str) -> Iterator[Any]:
    site = Web(server, env=env | {"BENCH_SERVING": system, "PGAPPNAME": "web"})
    options = SERVERS[server].format(site.port).split()
    site.argv = [sys.executable, "-m", server, *options, "benchmarks.site.asgi:application"]
    with site:
        try:
            yield site
        except Exception as error:
            error.add_note(f"The end of {server}'s log:\n{site.log[-3000:]}")
            raise


def set_up_worker(env: dict[str, str]) -> None:
    os.environ.update(env)
    django.setup()


@contextmanager
def worker(**env: str) -> Iterator[ProcessPoolExecutor]:
    """One other process, with Django set up."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), set_up_worker, (env,)) as process:
        process.submit(os.getpid)  # Starts it now, while the caller starts its servers.
        yield process
