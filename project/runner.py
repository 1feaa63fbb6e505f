"""`make demo`: runs daphne and the workers, replaces killed workers, and stops them all on Ctrl-C."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import django
from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connections

HOST = "127.0.0.1"
WORKERS = 2
WORKER = ["django", "db_worker", "--no-reload", "--no-startup-delay", "--interval=0.1", "--verbosity=0"]
GRACE = 2


class Demo:
    def __init__(self, port: int) -> None:
        self.port = port
        self.stopping = False
        self.workers: list[subprocess.Popen[bytes]] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self.request_stop)
        signal.signal(signal.SIGUSR1, self.kill_workers)
        self.web = start("daphne", "-v0", f"--bind={HOST}", f"--port={port}", "project.asgi:application")

    def run(self, greeting: str) -> None:
        try:
            while not self.stopping:
                if self.web.poll() is not None:
                    sys.exit("The web server stopped. Its messages are above.")
                self.workers = [worker for worker in self.workers if worker.poll() is None]
                if len(self.workers) < WORKERS:
                    self.workers.append(start(*WORKER))
                elif greeting and is_listening(self.port):
                    print(greeting, flush=True)
                    greeting = ""
                time.sleep(0.2)
        finally:
            self.stop()

    def request_stop(self, *_: object) -> None:
        self.stopping = True

    def kill_workers(self, *_: object) -> None:
        for worker in self.workers:
            worker.kill()
        print("Killed the workers with SIGKILL. Starting new ones.", flush=True)

    def stop(self) -> None:
        children = [self.web, *self.workers]
        for child in children:
            child.terminate()
        deadline = time.monotonic() + GRACE
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(deadline - time.monotonic())
            child.kill()  # An unfinished job carries on at the next start.
            child.wait()


def start(*arguments: str) -> subprocess.Popen[bytes]:
    # In a session of its own, Ctrl-C reaches a child only through `stop`.
    environment = os.environ | {"DEMO_RUNNER": str(os.getpid())}
    command = [sys.executable, "-m", *arguments]
    return subprocess.Popen(command, env=environment, cwd=settings.BASE_DIR, start_new_session=True)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def chosen_port() -> int:
    given = os.environ.get("PORT", "").strip() or "8000"
    if not (given.isdecimal() and 0 < int(given) < 65536):
        sys.exit(f"PORT must be a number from 1 to 65535, not {given!r}.")
    try:
        socket.create_server((HOST, int(given))).close()
    except OSError as error:
        sys.exit(f"Port {given} is not free ({os.strerror(error.errno or 0)}). Try: PORT=8123 make demo")
    return int(given)


def main() -> None:
    port = chosen_port()
    os.environ["DJANGO_SETTINGS_MODULE"] = "project.settings"
    django.setup()
    from project import seed  # It imports models, which need the setup.

    try:
        call_command("migrate", verbosity=0)
    except OperationalError as error:
        sys.exit(f"The database can't be used. Check DATABASE_URL, or unset it for SQLite.\n{error}")
    seed.seed()
    connections.close_all()
    Demo(port).run(
        f"\n  Demo   http://{HOST}:{port}/"
        f"\n  Admin  http://{HOST}:{port}/admin/  (user {seed.ADMIN}, password {seed.admin_password()})"
        "\n\n  Ctrl-C stops everything.\n"
    )


if __name__ == "__main__":
    main()
