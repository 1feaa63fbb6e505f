"""Keys, job paths and scopes identify one thing each."""

import importlib
import sys
import uuid

import pytest
from django.contrib.auth.models import AnonymousUser
from django.db import connection
from django.db.models import F
from django.db.models.expressions import RawSQL

import taskevents
from taskevents.log import attempts
from taskevents.models import Attempt, Task
from taskevents.testing import run_jobs
from tests.core.reading import state
from tests.jobs.inline import job

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("held")]


@taskevents.job
def export(run, value=None):
    return value


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_module(source, name=None):
        name = name or f"jobs_{uuid.uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(f"import functools, taskevents\n{source}")
        importlib.invalidate_caches()
        return name

    return write_module


def test_a_key_with_an_anonymous_owner_is_refused():
    with pytest.raises(taskevents.InvalidPayload, match="anonymous owner"):
        export.using(owner=AnonymousUser(), key="report").enqueue()
    assert export.using(owner=AnonymousUser()).enqueue().owner is None
    assert export.using(owner=None, key="report").enqueue() == export.using(key="report").enqueue()


def test_jobs_with_one_name_do_not_share_a_key(user):
    @job(name="export")
    def other_export(run): ...

    first = export.using(owner=user, key="report").enqueue()
    assert other_export.using(owner=user, key="report").enqueue() != first
    assert export.using(owner=user, key="report").enqueue() == first


def test_children_of_different_parents_do_not_share_a_key_and_nor_do_their_reruns():
    parents = [taskevents.create("parent") for _ in range(2)]
    first, second, repeat = (
        export.using(parent=each, key="part").enqueue() for each in [*parents, parents[0]]
    )
    assert first != second
    assert first == repeat
    run_jobs()
    assert [taskevents.retry(child).retry_of for child in (first, second)] == [first, second]


def start_and_abandon(task, silent_seconds):
    attempts.begin(task.id, "dead worker")
    Attempt.objects.update(
        renewed_at=F("renewed_at") - silent_seconds, lease_until=F("lease_until") - silent_seconds
    )


def test_a_long_dead_task_gives_up_its_key():
    dead = export.using(key="report").enqueue("old")
    start_and_abandon(dead, 3600)
    new = export.using(key="report").enqueue("new")
    run_jobs()
    assert (state(dead)["error"]["code"], state(new)["result"]) == ("worker_lost", "new")


def test_a_long_dead_task_can_be_run_again():
    dead = export.enqueue("old")
    start_and_abandon(dead, 3600)
    assert taskevents.retry(dead).retry_of == dead


def test_a_live_worker_keeps_its_key_after_an_outage():
    task = taskevents.create("work", key="report", lease=1.5)
    with taskevents.claim(task):
        Attempt.objects.update(renewed_at=F("renewed_at") - 3600, lease_until=F("lease_until") - 3600)
        assert taskevents.create("work", key="report") == task
    assert state(task)["status"] == "completed"


WRAPPED_JOBS = """
def export(run): ...
def make_job(result):
    @taskevents.job
    @functools.wraps(export)
    def wrapper(run):
        return result
    return wrapper
first = make_job(1)
"""


def test_two_jobs_cannot_have_one_path(write_module):
    with pytest.raises(TypeError, match=r"path .*export already"):
        importlib.import_module(write_module(f"{WRAPPED_JOBS}second = make_job(2)"))
    first = write_module(WRAPPED_JOBS)
    with pytest.raises(TypeError, match=r"path .*export already"):
        importlib.import_module(write_module(f"import {first}\nsecond = {first}.make_job(2)"))


def test_a_reloaded_module_defines_its_jobs_again(write_module):
    module = importlib.import_module(name := write_module(WRAPPED_JOBS))
    write_module(WRAPPED_JOBS.replace("make_job(1)", "make_job(2)"), name)
    task = importlib.reload(module).first.enqueue()
    run_jobs()
    assert state(task)["result"] == 2


def test_a_moved_job_runs_under_its_old_path(write_module):
    old_module = write_module(f"from {__name__} import export as old_export")
    task = export.enqueue(7)
    Task.objects.update(job=f"{old_module}.old_export")
    run_jobs()
    assert state(task)["result"] == 7


VARIANTS = ["acme", "Acme", "acmé", "acme ", "🙂", "🙃"]


@pytest.mark.parametrize("column", ["scope", "key", "subject_id"])
def test_identifiers_compare_exactly(column):
    for value in VARIANTS:
        Task.objects.filter(pk=taskevents.create("work").pk).update(**{column: value})
    for value in VARIANTS:
        assert [getattr(task, column) for task in Task.objects.filter(**{column: value})] == [value]


@pytest.mark.skipif(connection.vendor != "mysql", reason="Only these databases refuse to mix collations.")
@pytest.mark.parametrize("collation", ["utf8mb4_bin", "utf8mb4_unicode_ci", "utf8mb4_general_ci"])
def test_a_scope_compares_with_a_column_of_any_collation(collation):
    for scope in VARIANTS:
        taskevents.create("work", scope=scope)
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE TEMPORARY TABLE tenant (slug varchar(20) COLLATE {collation})")
        try:
            cursor.execute("INSERT INTO tenant VALUES ('acme')")
            found = Task.objects.filter(scope__in=RawSQL("SELECT slug FROM tenant", ()))
            assert list(found.values_list("scope", flat=True)) == ["acme"]
        finally:
            cursor.execute("DROP TEMPORARY TABLE tenant")
