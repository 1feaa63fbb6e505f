"""The processes of one run. All are on loopback, and all end with it."""

import contextlib
import json
import re
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import httpx

from tests.chaos.scenarios import LEASE
from tests.support.ports import free_port
from tests.support.processes import ROOT, Process
from tests.support.programs import MissingProgram, find_program
from tests.support.servers import PostgreSQL, Redis, Server, Web

POOL = 4
START_TIMEOUT = 120


class Program(Server):
    """Ready once its log has `ready` in it."""

    def __init__(self, *argv, env, ready):
        super().__init__()
        self.argv, self.env, self.ready = argv, env, ready

    def launch(self):
        return Process(*self.argv, env=self.env)

    def is_ready(self):
        return self.ready in self.process.log


class NodeProgram(Server):
    def __init__(self, script, config):
        super().__init__()
        self.script, self.config = Path(__file__).parent / "node" / script, config
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=120, trust_env=False)

    def launch(self):
        if not (ROOT / "node_modules/ws").exists():
            raise MissingProgram("The ws package is not installed: make node_modules")
        config = {**self.config, "control": self.port}
        return Process(find_program("node", package="npm"), self.script, env={"CHAOS": config})

    def order(self, name, **body):
        try:
            return self.http.post(f"/{name}", json=body, headers={"Connection": "close"}).json()
        except httpx.TransportError as error:
            raise AssertionError(f"{self.script.name} did not answer:\n{self.log}") from error

    def close(self):
        super().close()
        self.http.close()


def call(function):
    """The command that sets Django up, calls a function of the chaos site and prints its result."""
    module, _, name = f"tests.chaos.site.{function}".rpartition(".")
    return (
        sys.executable,
        "-c",
        f"import django; django.setup(); from {module} import {name}; print({name}())",
    )


def is_celerys_crash(log):
    _, announced, rest = log.partition("Unrecoverable error")
    traceback = re.split(r"\n\[\d{4}-", rest)[0]  # Later records, of pool processes too, have their own.
    return bool(announced) and not re.search(r'File ".*/taskevents/(?!.*site-packages)', traceback)


class Cluster(contextlib.ExitStack):
    def __init__(self, scenario, seed):
        super().__init__()
        self.scenario, self.seed = scenario, seed
        self.webs, self.workers = scenario.webs, scenario.workers
        self.servers = {}
        self.celery_crashes = 0

    def add(self, name, server):
        self.servers[name] = server
        self.callback(server.close)
        return server

    def start(self):
        scenario = self.scenario
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="taskevents-chaos-")))
        for name in ("armed", "busy"):
            (self.directory / name).mkdir()
        self.config = {
            "directory": str(self.directory),
            "seed": self.seed,
            "lease": LEASE,
        } | asdict(scenario)
        options = ["--track_commit_timestamp=on", "--max_connections=300"]
        self.database = self.add("database", PostgreSQL(options=options)).start()
        self.redis = self.add("redis", Redis()).start()
        self.routes = {node: free_port() for node in (*self.webs, *self.workers, "outsiders")}

        for node in self.webs:
            app = "tests.chaos.site.asgi:application"
            self.add(node, Web(app=app, env=self.environment(node), options=["--verbosity=0"]))
        for node in self.workers:
            celery = [sys.executable, "-m", "celery", "--app=tests.site.celery", "worker", "--loglevel=INFO"]
            options = [f"--concurrency={POOL}", f"--hostname={node}", "--without-heartbeat"]
            self.add(node, Program(*celery, *options, env=self.environment(node), ready=" ready."))
        self.config |= {"port": free_port(), "upstreams": [self.servers[node].port for node in self.webs]}
        proxied = {"database": self.database.port, "routes": self.routes}
        self.proxy = self.add("proxy", NodeProgram("proxy.js", self.config | proxied)).start()

        outside = self.environment("outsiders")
        with Process(*call("outsiders.prepare"), env=outside) as preparing:
            slow = [self.servers[node] for node in (*self.webs, *self.workers)]
            for server in slow:
                server.process = server.launch()
            cookie = preparing.check(START_TIMEOUT).splitlines()[-1]
        self.viewers = self.add(
            "viewers", NodeProgram("viewers.js", self.config | {"cookie": cookie})
        ).start()
        for server in slow:
            server.process.wait_until(server.is_ready, START_TIMEOUT)
        main = call("broadcasters.main" if scenario.peers else "outsiders.main")
        self.outsiders = self.add("outsiders", Program(*main, env=outside, ready="acting")).start()

    def start_sweep(self):
        environment = self.environment("outsiders")
        self.add("sweep", Program(*call("outsiders.run_sweep"), env=environment, ready="sweeping")).start()

    def record_fault(self, effect, started_at, **target):
        """Journal a `history.Fault` that ends now. `target` is its `node` or `pid`."""
        fault = {"effect": effect, "start": started_at, "end": time.time(), **target}
        with (self.directory / "journal").open("ab", buffering=0) as journal:
            journal.write(f"{json.dumps({'is': 'fault', 'fault': fault})}\n".encode())

    def environment(self, node):
        inherited = ["SETTINGS", "TASKEVENTS", "URLCONF", "DATABASE_SETTINGS"]
        return dict.fromkeys(inherited) | {
            "DJANGO_SETTINGS_MODULE": "tests.chaos.site.settings",
            "DATABASE_URL": f"postgresql://postgres@127.0.0.1:{self.routes[node]}/postgres",
            "REDIS_URL": self.redis.url,
            "LAYER": "core",
            "CHAOS": {**self.config, "node": node},
        }

    def supervise(self):
        """Restart a worker that died in Celery's own code, as one can after a Redis restart."""
        for worker in (self.servers[node] for node in self.workers):
            if not worker.process.running and is_celerys_crash(worker.process.log):
                self.celery_crashes += 1
                worker.start()

    def busy_pool_processes(self):
        workers = [self.servers[node].process for node in self.workers]
        children = [child for worker in workers for child in worker.descendants()]
        return [child for child in children if (self.directory / "busy" / str(child.pid)).exists()]
