"""Throwaway servers on loopback. Each keeps its port and its data across restarts, until `close()`."""

import atexit
import contextlib
import os
import pwd
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import psycopg
import pymysql
import redis

from tests.support.ports import free_port, is_listening
from tests.support.processes import Process, run
from tests.support.programs import MissingProgram, find_program


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self, port=None):
        self.port = port or free_port()
        self.process = None
        self._earlier_log = ""
        self.directory = Path(tempfile.mkdtemp(prefix=f"taskevents-{type(self).__name__.lower()}-"))
        atexit.register(self.close)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.close()

    @property
    def log(self):
        return self._earlier_log + (self.process.log if self.process else "")

    def launch(self):
        raise NotImplementedError

    def is_ready(self):
        return is_listening(self.port)

    def start(self):
        """Return once the server answers."""
        if not (self.process and self.process.running):
            self.kill()
            self._earlier_log, self.process = self.log, self.launch()
            self.process.wait_until(self.is_ready, timeout=60)
        return self

    def stop(self):
        if self.process:
            self.process.stop(self.stop_signal)

    def kill(self):
        if self.process:
            self.process.kill()

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
        atexit.unregister(self.close)


class DatabaseServer(Server):
    """`durable=False` skips fsync. `options` are further command-line arguments of the server."""

    def __init__(self, port=None, *, durable=True, options=()):
        super().__init__(port)
        self.durable = durable
        self.options = options
        self.data = self.directory / "data"
        self.process_options = {"cwd": self.directory}
        if os.geteuid() == 0:  # Databases refuse to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self.process_options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def create_database(self, name):
        """Add an empty database, and return its URL."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name}")
        return f"{self.url.rpartition('/')[0]}/{name}"


class PostgreSQL(DatabaseServer):
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.

    @property
    def url(self):
        return f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def launch(self):
        if not self.data.exists():
            initdb = find_program("initdb", package="postgresql")
            arguments = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
            run(initdb, *arguments, self.data, **self.process_options)
        return Process(
            find_program("postgres", package="postgresql"),
            *("-D", self.data, "-h", "127.0.0.1", "-p", self.port, "-k", self.directory),
            *([] if self.durable else ["--fsync=off", "--full_page_writes=off"]),
            *self.options,
            **self.process_options,
        )

    def is_ready(self):
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def close(self):
        if self.process:  # SIGKILL would leave shared memory behind.
            self.process.stop(signal.SIGQUIT)
        super().close()


class MariaDB(DatabaseServer):
    @property
    def url(self):
        return f"mysql://root@127.0.0.1:{self.port}/test"

    def connect(self):
        return pymysql.connect(host="127.0.0.1", port=self.port, user="root", autocommit=True)

    def launch(self):
        arguments = [
            "--no-defaults",
            f"--datadir={self.data}",
            f"--tmpdir={self.directory}",
            "--character-set-server=utf8mb4",
            "--innodb-log-file-size=16M",
            *([] if self.durable else ["--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]),
        ]
        if not self.data.exists():
            install = find_program("mariadb-install-db", package="mariadb-server")
            run(install, *arguments, "--auth-root-authentication-method=normal", **self.process_options)
        return Process(
            find_program("mariadbd", package="mariadb-server"),
            *arguments,
            *("--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.directory}/socket"),
            *self.options,
            **self.process_options,
        )

    def is_ready(self):
        return "ready for connections" in self.process.log


class MySQL(MariaDB):
    """Debian's `mysqld` is MariaDB, so the variable MYSQLD names the program."""

    def launch(self):
        if not (program := os.environ.get("MYSQLD")):
            raise MissingProgram("Set MYSQLD to the path of MySQL's mysqld; conda-forge has mysql-server.")
        arguments = [
            "--no-defaults",
            f"--datadir={self.data}",
            f"--tmpdir={self.directory}",
            "--skip-log-bin",
            "--performance-schema=OFF",
            *([] if self.durable else ["--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF"]),
        ]
        if not self.data.exists():
            run(program, *arguments, "--initialize-insecure", **self.process_options)
        init_file = self.directory / "init.sql"
        init_file.write_text("CREATE DATABASE IF NOT EXISTS test;")
        return Process(
            program,
            *arguments,
            *("--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.directory}/socket"),
            *("--mysqlx=OFF", f"--init-file={init_file}"),
            *self.options,
            **self.process_options,
        )


class SQLite(Server):
    """A database file with the interface of a server."""

    def __init__(self, *, durable=True):
        super().__init__()
        self.url = self.create_database("site")

    def create_database(self, name):
        return f"sqlite:///{self.directory}/{name}.sqlite3"

    def start(self):
        return self


DATABASES = {"postgresql": PostgreSQL, "mysql": MySQL, "mariadb": MariaDB, "sqlite": SQLite}


class Redis(Server):
    """Saves nothing, so a restart loses every key."""

    def __init__(self, port=None, *, options=()):
        super().__init__(port)
        self.options = options
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def connect(self):
        return redis.Redis.from_url(self.url)

    def launch(self):
        program = find_program("redis-server", package="redis-server")
        arguments = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", *self.options]
        return Process(program, *arguments, cwd=self.directory)


@contextlib.contextmanager
def web_on_redis(env):
    """daphne with a Redis of its own, and the variables by which other processes reach that layer."""
    with Redis() as redis:
        layer = {"LAYER": "core", "REDIS_URL": redis.url}
        with Web(env=env | layer) as server:
            yield server, layer


class Web(Server):
    """daphne or uvicorn; by default it serves the test site."""

    def __init__(
        self, server="daphne", *, app="tests.site.asgi:application", env=None, port=None, options=()
    ):
        super().__init__(port)
        self.env = env
        self.url = f"http://127.0.0.1:{self.port}"
        self.ws_url = f"ws://127.0.0.1:{self.port}/tasks/ws/"
        arguments = {
            "daphne": ["--bind", "127.0.0.1"],
            "uvicorn": ["--host", "127.0.0.1", "--timeout-graceful-shutdown", "1"],
        }[server]
        self.argv = [sys.executable, "-m", server, *arguments, "--port", self.port, *options, app]

    def launch(self):
        return Process(*self.argv, env=self.env)
