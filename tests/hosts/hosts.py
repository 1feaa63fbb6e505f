"""Three sites that differ in everything that `site/mysite/base.py` does not make hard for all of them."""

import json
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import dj_database_url

from tests.hosts.proxies import Nginx, PgBouncer
from tests.packaging.documents import deployment_block, named_blocks
from tests.packaging.installing import Project, build_wheel, install
from tests.support.ports import free_port, is_listening
from tests.support.servers import Redis

OTHER_PACKAGES = ["django-tasks-db", "gunicorn", "psycopg[binary]", "uvicorn[standard]"]


@dataclass
class Host:
    directory: Path
    managed: object
    url: str = ""
    pushes: bool = True
    has_admin: bool = True
    has_consumers: bool = False
    shares_within_organisation: bool = False
    processes: list = field(default_factory=list)
    ports: list = field(default_factory=list)

    def __post_init__(self):
        python = install(self.directory / "venv", build_wheel(self.directory).as_uri(), OTHER_PACKAGES)
        root = shutil.copytree(Path(__file__).parent / "site", self.directory / "site")
        self.static = root / "static"
        self.project = Project(python, root, {"DJANGO_SETTINGS_MODULE": "mysite.settings"})
        self.project.append("mysite/asgi.py", named_blocks("README.md")["asgi.py"])
        self.configure("from mysite.base import *")

    def configure(self, *lines, **settings):
        assignments = [f"{name} = {value!r}" for name, value in settings.items()]
        self.project.append("mysite/settings.py", "\n".join([*lines, *assignments]))

    def use_redis(self):
        port = self.managed(Redis()).port
        self.configure(deployment_block("settings.py: Redis", {"6379": port}))

    def manage(self, *argv):
        return self.project.run("-m", "django", *argv)

    def prepare(self):
        self.api_tokens = json.loads(self.manage("prepare").splitlines()[-1])

    def start(self, *argv):
        self.processes.append(self.managed(self.project.start("-m", *argv)))
        return self.processes[-1]

    def serve(self, *commands):
        """Each command has 8001 for its port."""
        self.ports = [free_port() for _ in commands]
        servers = {
            port: self.start(*shlex.split(command.replace("8001", str(port))))
            for port, command in zip(self.ports, commands, strict=True)
        }
        for port, server in servers.items():
            server.wait_until(lambda port=port: is_listening(port), timeout=90)


def alias(url, **more):
    return dict(dj_database_url.parse(url)) | {"ATOMIC_REQUESTS": True} | more


def on_wsgi(host, postgresql):
    """gunicorn and SQLite, with USE_TZ off, no admin, and users who have no permissions."""
    host.pushes = host.has_admin = False
    options = {"transaction_mode": "IMMEDIATE", "timeout": 30}
    database = alias(f"sqlite:///{host.directory}/site.sqlite3", OPTIONS=options)
    host.configure(DATABASES={"default": database}, USE_TZ=False)
    host.prepare()
    host.serve("gunicorn --bind 127.0.0.1:8001 --workers 2 --no-control-socket mysite.wsgi")
    host.url = f"http://127.0.0.1:{host.ports[0]}/"


def at_a_sub_path(host, postgresql):
    """uvicorn behind nginx, PgBouncer, a lagging replica, an AdminSite and a policy of its own."""
    host.shares_within_organisation = True
    direct = postgresql.create_database("primary_site")
    bouncer = host.managed(PgBouncer(postgresql))
    pooled = direct.replace(str(postgresql.port), str(bouncer.port))
    host.use_redis()
    host.configure(
        deployment_block("settings.py: at a sub-path"),
        'INSTALLED_APPS += ["django.contrib.admin.apps.SimpleAdminConfig"]',
        DATABASES={"default": alias(direct)},
        TASKEVENTS={"POLICY": "office.policy.OrganisationPolicy"},
    )
    host.prepare()
    with postgresql.connect() as connection:  # The replica stops here, so no read from it is ever lucky.
        connection.execute("CREATE DATABASE replica_site TEMPLATE primary_site")
        connection.execute("ALTER DATABASE replica_site SET default_transaction_read_only = on")
    replica = alias(pooled.replace("primary_site", "replica_site"), ATOMIC_REQUESTS=False)
    host.configure(
        DATABASES={"default": alias(pooled), "replica": replica}, DATABASE_ROUTERS=["mysite.routers.Replica"]
    )
    host.serve(deployment_block("uvicorn"))
    host.url = host.managed(Nginx(host.ports, host.static, {"location / ": "location /app/ "})).url + "/app/"


def with_channels(host, postgresql):
    """Two daphnes behind nginx, its own consumers, the stock admin, and tasks on another alias."""
    host.has_consumers = True
    host.use_redis()
    host.configure(
        'INSTALLED_APPS += ["django.contrib.admin"]',
        DATABASES={name: alias(postgresql.create_database(f"{name}_site")) for name in ("default", "events")},
        DATABASE_ROUTERS=["mysite.routers.Apart"],
        ASGI_APPLICATION="mysite.asgi.application",
        HAS_CONSUMERS=True,
        USE_TZ=False,
    )
    host.prepare()
    host.serve(*[deployment_block("daphne")] * 2)
    host.url = host.managed(Nginx(host.ports, host.static)).url + "/"
