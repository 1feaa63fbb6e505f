"""The current code reads and finishes the tasks that release 0.1.0 stored."""

import hashlib
import time
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest
from django.contrib.auth.models import Permission, User
from django.contrib.sessions.models import Session
from django.db import connection
from django.db.migrations.loader import MigrationLoader

import taskevents
from taskevents.models import Prompt, Task
from taskevents.testing import assert_timeline, hold_jobs, lose_worker, move_clock, run_jobs
from tests.core.reading import state as get_verified_state
from tests.formats import jobs, reads, recordings
from tests.formats.upgrade import INITIAL_MIGRATION, upgrade_tables
from tests.site.models import Row

pytestmark = pytest.mark.every_database

SCOPE, KEY, SUBJECT_ID = "Ächme 漢", "Schlüssel-Ab😀", "Größe-Ä漢😀"


@pytest.fixture(scope="module")
def recording(pytestconfig):
    return recordings.read_recording(pytestconfig.getoption("database"))


@pytest.fixture(scope="module")
def upgraded_tables():
    """The rows after the migrations. DDL is slow, so only the first test migrates and the others copy."""
    return {}


@pytest.fixture(autouse=True)
def _load_recording(transactional_db, recording, upgraded_tables, monkeypatch):
    if upgraded_tables:
        recordings.insert_tables(upgraded_tables)
    else:
        upgrade_tables(recording["tables"])
        upgraded_tables |= recordings.dump_tables([recordings.USER_TABLE, *recordings.list_app_tables()])
    # Leases and timers are absolute times, so each test starts at the time of the recording.
    monkeypatch.setattr("taskevents.clock.offset", recording["recorded_at"] - time.time())
    with hold_jobs():
        yield


@pytest.fixture
def owner():
    return User.objects.get(username="owner")


@pytest.fixture
def approver():
    """Permission ids differ between databases, so the grant is not recorded."""
    user = User.objects.get(username="approver")
    user.user_permissions.add(Permission.objects.get(codename=jobs.PERMISSION.partition(".")[2]))
    return user


def get_task(name):
    return Task.objects.get(name=name, retry_of=None)


def get_state(name):
    return get_verified_state(get_task(name))


def get_calls(*prefixes):
    """The calls of `jobs.record_call` since the upgrade that start with one of `prefixes`."""
    return sorted(row.batch for row in Row.objects.all() if row.batch.startswith(prefixes))


def run_due_jobs():
    run_jobs(raise_errors=False)  # The task "failing" raises in every attempt.


def patch_token_clock(recording, **elapsed):
    """Tokens expire by `time.time()`, not by the database's clock."""
    return mock.patch(
        "time.time", return_value=recording["recorded_at"] + timedelta(**elapsed).total_seconds()
    )


def post_json(client, task, action, body, **options):
    return client.post(f"/tasks/{task.id}/{action}/", body, content_type="application/json", **options)


def test_initial_migration_is_unchanged(recording):
    source = Path(import_module("taskevents.migrations.0001_initial").__file__).read_text()
    assert (
        hashlib.sha256(source.encode()).hexdigest()
        == "05a2e68fd3332f5d4a4d306f063fa210e739e3bd193a1f08be82f3c4b78f5da2"
    )
    # The migration imports `taskevents.fields`, so a change there would also change its schema.
    initial_apps = MigrationLoader(connection).project_state(INITIAL_MIGRATION).apps
    assert recordings.get_column_types(initial_apps) == recording["column_types"]


def test_reads_equal_those_of_the_release(recording):
    assert reads.run_audit() == recording["incidents"]
    assert {incident[1] for incident in recording["incidents"]} == {"duplicate", "missing", "refused"}
    assert {task_id: reads.read_task(task_id) for task_id in recording["reads"]} == recording["reads"]


def test_pending_jobs_run_with_their_arguments_and_end_hooks():
    run_due_jobs()
    assert get_state("pending")["result"] == ascii((((1,),), {"größe": {2}}))
    assert get_calls("on_end") == ["on_end cancelled cancelled", "on_end end_hook completed"]


def test_backoff_and_failure_count_are_kept():
    run_due_jobs()
    assert get_state("backoff")["status"] == "pending"
    assert (get_state("failing")["status"], get_state("failing")["attempt"]) == ("failed", 3)
    with move_clock(601):
        run_due_jobs()
    assert get_state("backoff")["result"] == 2


def test_job_of_a_dead_worker_resumes_from_its_checkpoint():
    lose_worker(get_task("dead_worker"))
    run_due_jobs()
    state, values = get_state("dead_worker"), ascii(jobs.EXACT_VALUES)
    assert state["result"] == {
        "arguments": values,
        "checkpoint": values,
        "first": "(1, 'one')",
        "second": values,
    }
    assert get_calls("first", "second", "checkpoint") == []
    assert state["text"] == {
        "output": "first once 😀\nbefore the checkpoint 漢\nsecond once 😀\nend",
        "notes": "kept",
    }
    assert state["metrics"] == {"accuracy": 0.75, "loss": 0.125}
    assert state["progress"] == {"current": 1, "total": 3, "message": "Checkpoint"}


@pytest.mark.parametrize("name", ["cancel_requested", "cancel_on_attempt"])
def test_cancel_request_ends_the_task(name, owner):
    if name == "cancel_on_attempt" and connection.vendor == "sqlite":
        pytest.skip("On SQLite, a cancel is never stored on the attempt row.")
    task = get_task(name)
    assert (get_state(name)["status"], get_state(name)["cancel_requested"]) == ("running", True)
    assert task.events.get(type="task.cancel_requested").by == owner
    with move_clock(1801):
        assert_timeline(
            task, ("task.cancel_requested", {"reason": "Größe"}), ("task.cancelled", {"reason": "Größe"})
        )


def test_timers_fall_due():
    with move_clock(1200):
        statuses = [get_state(name)["status"] for name in ("deadline", "timeout", "prompt_expiring")]
        assert statuses == ["pending", "running", "waiting"]
    with move_clock(1801):
        run_due_jobs()
        assert get_state("deadline")["error"]["code"] == "deadline_exceeded"
        assert get_state("timeout")["error"]["code"] == "timeout"
        assert get_state("prompt_expiring")["result"] == [["default", None, True]]
    with move_clock(timedelta(hours=23)):
        assert get_state("abandoned")["status"] == "pending"
    with move_clock(timedelta(hours=25)):
        assert get_state("abandoned")["error"]["code"] == "error"


def test_closed_prompts_are_not_asked_again():
    prompt_count = Prompt.objects.count()
    run_due_jobs()
    assert get_state("prompt_answered")["result"] == [[True, "approver", False]]
    assert get_state("prompt_expired")["result"] == [["default", None, True]]
    assert Prompt.objects.count() == prompt_count


def test_assignees_answer_open_prompts(client, owner, approver):
    prompt_count = Prompt.objects.count()
    assigned_names = {
        approver: {"prompt_user", "prompt_permission"},
        owner: {"prompt_owner", "prompt_expiring", "prompt_repeated"},
    }
    for user, names in assigned_names.items():
        assert {task.name for task in Task.objects.waiting_for(user)} == names
        client.force_login(user)
        for name in names:
            assert (
                post_json(client, get_task(name), "answer", {"prompt": "approve", "value": True}).status_code
                == 200
            )
    run_due_jobs()
    for user, names in assigned_names.items():
        for name in names - {"prompt_repeated"}:
            assert get_state(name)["result"] == [[True, user.username, False]]
    assert get_state("prompt_repeated")["result"] == [[False, "owner", False], [True, "owner", False]]
    assert Prompt.objects.count() == prompt_count


@pytest.mark.parametrize("items", [jobs.ITEMS, jobs.ITEMS[::-1]], ids=["same_order", "reversed"])
def test_maps_pair_items_with_results(items, monkeypatch):
    monkeypatch.setattr(jobs, "ITEMS", items)
    run_due_jobs()
    for name in ("map_unfinished", "map_finished"):
        assert get_state(name)["result"] == {item: f"price of {item}" for item in jobs.ITEMS}
        assert get_state(name)["children"] == {"completed": 3}
    assert get_calls("map_") == ["map_unfinished_child apple", "map_unfinished_child plum"]


def test_parent_counts_its_children():
    run_due_jobs()
    assert get_state("parent")["children"] == {"completed": 2}


def test_cancel_reaches_children():
    taskevents.cancel(get_task("parent"))
    assert [get_state(name)["status"] for name in ("key_child", "child_completed")] == [
        "cancelled",
        "completed",
    ]


def test_keys_deduplicate(owner):
    task_count = Task.objects.count()
    for scope in (SCOPE, SCOPE.lower()):
        assert taskevents.create("key_bare", owner=owner, scope=scope, key=KEY).scope == scope
    job_options = {
        "key_job": {"owner": owner, "scope": SCOPE},
        "key_no_owner": {},
        "key_child": {"parent": get_task("parent")},
    }
    for name, options in job_options.items():
        assert jobs.echo_arguments.using(name=name, key=KEY, **options).enqueue() == get_task(name)
    assert taskevents.retry(get_task("failed")).retry_of == get_task("failed")
    assert Task.objects.count() == task_count

    assert taskevents.create("key_bare", owner=owner, scope=SCOPE, key=KEY.lower()).is_new
    assert taskevents.create("completed", owner=owner, scope=SCOPE, key=KEY).is_new
    assert jobs.run_with_end_hook.using(name="key_no_owner", key=KEY).enqueue().is_new


def test_event_ids_deduplicate():
    event = taskevents.emit(get_task("deadline"), "webhook", {"number": 1}, id="Ünique")
    assert (event.seq, event.is_new) == (2, False)


def test_filters_match_exactly():
    tasks = Task.objects.about(Session(pk=SUBJECT_ID)).filter(key=KEY, scope=SCOPE)
    assert sorted(task.name for task in tasks) == ["completed", "key_bare", "key_job"]
    assert [task.name for task in Task.objects.filter(scope=SCOPE.lower())] == ["key_bare"]
    assert not Task.objects.filter(key=KEY.lower()).exists()
    assert not Task.objects.about(Session(pk=SUBJECT_ID.lower())).exists()


def test_task_token_works_until_it_expires(client, recording):
    url, query = f"/tasks/{get_task('completed').id}/", {"token": recording["task_token"]}
    with patch_token_clock(recording, minutes=59):
        assert client.get(url, query).json()["state"]["result"] == {"url": "/größe/"}
        assert client.get(f"/tasks/{get_task('pending').id}/", query).status_code == 404
    with patch_token_clock(recording, minutes=61):
        assert client.get(url, query).json()["code"] == "token_expired"


def test_remote_worker_continues_its_attempt(client, recording):
    def call_site(action, **body):
        headers = {"Authorization": f"Bearer {recording['worker_token']}"}
        return post_json(
            client, get_task("remote"), f"worker/{action}", {"run": "Rün-1"} | body, headers=headers
        ).json()

    with patch_token_clock(recording, days=8):
        assert call_site("renew")["code"] == "token_expired"
    with patch_token_clock(recording, days=6):
        claimed = call_site("claim")
        assert (claimed["attempt"], claimed["reported"], claimed["saved"]) == (1, 2, {"epoch": 1})
        # The release has applied the first two calls, so only the third is new.
        calls = [
            {"call": "write", "text": "one "},
            {"call": "checkpoint", "values": {"epoch": 1}},
            {"call": "write", "text": "two"},
        ]
        assert (
            call_site("finish", after=0, calls=calls, outcome="completed", result=7)["status"] == "completed"
        )
    assert (get_state("remote")["text"], get_state("remote")["result"]) == ({"output": "one two"}, 7)


def test_every_task_ends_with_a_consistent_log(recording):
    for task in Task.objects.filter(status="waiting", name__startswith="prompt_"):
        taskevents.answer(task, "approve", True)
    run_due_jobs()
    # The first sweep marks an expired lease as suspect, and the second fails its attempt.
    with move_clock(timedelta(hours=2)), move_clock(timedelta(hours=1)):
        run_due_jobs()
        for task in Task.objects.active().filter(job=""):
            with taskevents.claim(task):
                pass
    unsuccessful = {task.name: task.status for task in Task.objects.exclude(status="completed")}
    assert unsuccessful == {
        **dict.fromkeys(["deadline", "failed", "failing", "timeout"], "failed"),
        **dict.fromkeys(["cancelled", "cancel_requested"], "cancelled"),
        **({} if connection.vendor == "sqlite" else {"cancel_on_attempt": "cancelled"}),
    }
    assert get_verified_state(get_task("failed").retries.get())["result"] == 1
    assert reads.run_audit() == recording["incidents"]
