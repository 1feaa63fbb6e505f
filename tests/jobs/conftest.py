"""pytest may load this before Django is set up, so the fixtures import what they need."""

import pytest


@pytest.fixture(autouse=True)
def _broker_is_trusted(monkeypatch):
    """One test's outage must not hold back the next one's sends."""
    monkeypatch.setattr("taskevents.jobs.dispatch._down_until", 0.0)


@pytest.fixture
def use_queue(request, configure, managed):
    from tests.jobs.queues import Queue

    def use_queue(name, **options):
        redis = None if name == "django" else request.getfixturevalue("redis")
        configure(TASKEVENTS={"BACKEND": name, **options})
        if name == "celery":
            import tests.site.celery  # noqa: F401 (makes the site's app the default one)

            configure(SETTINGS={"IMPORTS": ["tests.site.celery"]})
        return Queue(name, managed, redis)

    return use_queue


@pytest.fixture(params=["celery", "rq", "django"])
def queue(request, use_queue):
    return use_queue(request.param, RESEND_AFTER=1)


@pytest.fixture
def celery(use_queue):
    return use_queue("celery")


@pytest.fixture
def held(monkeypatch, transactional_db):
    """Real commits and the background writer, with `run_jobs` in place of a queue."""
    monkeypatch.setattr("taskevents.jobs.dispatch.held", True)
