"""Each test breaks hops for real, and expects the doctor to name those and no others."""

import io
import re
from datetime import timedelta
from types import ModuleType

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.core.management import CommandError, call_command
from django.http import HttpResponseRedirect
from django.urls import include, path
from django.utils import timezone

import taskevents
from taskevents.management.doctor.site import Site, parse_address
from taskevents.models import Event, Task
from tests.hosts.proxies import Nginx
from tests.support.ports import free_port
from tests.support.processes import ROOT
from tests.support.servers import Redis

STATIC = ROOT / "taskevents/static"
WORKING = {"database": "ok", "queue": "ok", "layer": "off", "http": "ok", "sse": "ok", "socket": "ok"}


def login_wall(get_response):
    return lambda request: HttpResponseRedirect("/login/?next=/")


@pytest.fixture
def doctor(manage):
    def doctor(*arguments, **options):
        process = manage("taskevents", "doctor", *arguments, **options)
        code = process.wait(120)
        verdicts = dict(re.findall(r"^(\w+) +(ok|off|warning|broken) ", process.log, re.MULTILINE))
        assert code == ("broken" in verdicts.values()), process.log
        assert "Traceback" not in process.log
        assert not Task.objects.filter(name="taskevents.doctor").exists()
        assert not Event.objects.filter(type="doctor.probe").exists()
        return verdicts, process.log

    return doctor


def test_with_no_url_it_serves_a_production_site_itself(doctor, redis, configure):
    production = {"ALLOWED_HOSTS": [".example.test"], "SECURE_SSL_REDIRECT": True}
    configure(SETTINGS=production | {"WSGI_APPLICATION": "tests.site.wsgi.application"})
    verdicts, log = doctor()
    assert verdicts.pop("push") in ("ok", "warning")  # A warning says that the machine is busy.
    assert verdicts == WORKING | {"layer": "ok"}
    assert re.findall(r"^(\w+) +ok +[\d.]+ ms", log, re.M) == ["database", "layer", "http", "sse", "socket"]


def test_redis_down_no_worker_and_no_wrapper(doctor, configure):
    configure(LAYER="pubsub", SETTINGS={"ASGI_APPLICATION": "tests.diagnosis.unwrapped.application"})
    stuck = [taskevents.create("import").id for _ in range(3)]
    Task.objects.filter(pk__in=stuck).update(job="some.job", queue="imports")
    Task.objects.filter(pk__in=stuck[:2]).update(created_at=timezone.now() - timedelta(minutes=2))
    verdicts, log = doctor()
    warnings = {"check": "warning", "queue": "warning"}
    assert verdicts == WORKING | warnings | {"layer": "broken", "sse": "off", "socket": "off"}
    for said in ("W010", "2 in 'imports'", "db_worker", "CHANNEL_LAYERS['default']", "with_taskevents()"):
        assert said in log
    assert "Broken: layer.\n" in log


def test_a_proxy_that_drops_the_upgrade_buffers_streams_and_has_no_scripts(doctor, web, managed, tmp_path):
    faults = {"proxy_set_header Upgrade $http_upgrade;": "proxy_ignore_headers X-Accel-Buffering;"}
    faults["proxy_http_version 1.1;"] = "proxy_http_version 1.0;"
    nginx = managed(Nginx([web().port], tmp_path, faults))
    verdicts, log = doctor("--url", nginx.url, "--timeout", "5")
    assert verdicts == WORKING | {"sse": "broken", "socket": "broken", "scripts": "broken"}
    for said in ("X-Accel-Buffering", "Upgrade and Connection", "collectstatic"):
        assert said in log


def test_a_web_process_on_another_redis_and_scripts_without_cors(doctor, redis, web, managed):
    server = web(env={"REDIS_URL": managed(Redis()).url})
    elsewhere = managed(Nginx([server.port], STATIC))
    verdicts, log = doctor("--url", server.url, env={"SETTINGS": {"STATIC_URL": f"{elsewhere.url}/static/"}})
    assert verdicts == WORKING | {"layer": "ok", "push": "broken", "scripts": "broken"}
    assert "same CHANNEL_LAYERS" in log
    assert f"Access-Control-Allow-Origin: {server.url}" in log


def run_here(*arguments):
    with pytest.raises(CommandError, match=r"Broken: http\."):
        call_command("taskevents", "doctor", *arguments, stdout=(out := io.StringIO()))
    return out.getvalue()


@pytest.mark.parametrize(
    ("settings_there", "sub_path", "said"),
    [
        ({"SECRET_KEY": "another"}, "", "another SECRET_KEY"),
        ({"ALLOWED_HOSTS": ["example.test"]}, "", "ALLOWED_HOSTS"),
        ({"MIDDLEWARE": [f"{__name__}.login_wall"]}, "", "redirects to /login/."),
        ({}, "/elsewhere", "sub-path"),
    ],
)
def test_a_site_that_does_not_let_it_in(web, settings_there, sub_path, said):
    assert said in run_here("--url", web("uvicorn", env={"SETTINGS": settings_there}).url + sub_path)


@pytest.mark.slow
def test_nothing_to_reach(transactional_db, settings):
    assert "Connection refused" in run_here("--url", f"127.0.0.1:{free_port()}")
    assert "Set ASGI_APPLICATION, or pass --url" in run_here()
    settings.WSGI_APPLICATION = "tests.diagnosis.wsgi.application"
    assert "No module named 'tests.diagnosis.asgi'" in run_here()


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("sqlite:///{directory}/new.sqlite3", "migrate --database default"),
        ("sqlite://:memory:", "in memory"),
        ("postgresql://postgres@127.0.0.1:{port}/postgres", "that its server runs"),
    ],
)
def test_a_broken_database_ends_the_examination(doctor, tmp_path, url, said):
    verdicts, log = doctor(env={"DATABASE_URL": url.format(directory=tmp_path, port=free_port())})
    assert verdicts == {"database": "broken"}
    assert said in log


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" Example.test ", "https://Example.test/tasks/"),
        ("localhost:8000", "http://localhost:8000/tasks/"),
        ("HTTP://example.test/app", "http://example.test/app/tasks/"),
        ("https://example.test/app/tasks?page=2#top", "https://example.test/app/tasks/"),
        ("https://example.test/mytasks/", "https://example.test/mytasks/tasks/"),
    ],
)
def test_addresses_as_people_type_them(typed, meant):
    assert Site.at(parse_address(typed), 1).url == meant


def test_an_address_in_another_language(settings):
    settings.ROOT_URLCONF = urls = ModuleType("translated_urls")
    urls.urlpatterns = i18n_patterns(path("tasks/", include("taskevents.urls")))
    assert Site.at(parse_address("example.test/de"), 1).url == "https://example.test/de/tasks/"


@pytest.mark.parametrize(
    "typed", ["", "ftp://example.test", "http://", "a b", "x:port", "me:pw@example.test"]
)
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(ValueError, match=r"(?i)should look like|port|user name"):
        parse_address(typed)
