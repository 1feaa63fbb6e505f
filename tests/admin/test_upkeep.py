"""audit, prune, and the Prometheus collector."""

import io
import json
from datetime import timedelta
from unittest import mock

import pytest
from django.core.management import CommandError, call_command
from prometheus_client import CollectorRegistry

import taskevents
from taskevents import testing
from taskevents.log import audit, incidents, retention
from taskevents.models import Event, Incident, Task
from taskevents.prometheus import TaskCollector
from tests.admin.pages import LIST, finished, ids, listed, lose, story

pytestmark = [pytest.mark.django_db, pytest.mark.every_database]


def command(*arguments, **streams):
    out = io.StringIO()
    call_command("taskevents", *arguments, stdout=out, **streams)
    return out.getvalue().strip()


def faults(*arguments):
    out = io.StringIO()
    with pytest.raises(CommandError, match="Found faults in 1 of"):
        call_command("taskevents", "audit", *arguments, stdout=out)
    return [line.partition(": ")[2] for line in out.getvalue().splitlines()]


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    for module, name in ((audit, "_TASKS_PER_BATCH"), (retention, "TASKS_PER_BATCH")):
        monkeypatch.setattr(module, name, 2)
    monkeypatch.setattr(audit, "_EVENTS_PER_PAGE", 3)
    monkeypatch.setattr(retention, "EVENTS_PER_BATCH", 7)


def test_sound_logs_pass(user):
    finished()
    command("prune", "--older-than", "0s")
    story(user)
    taskevents.create("queued")
    assert command("audit") == "Checked 5 tasks and found no fault."


def test_gaps_feed_the_filter_until_they_are_mended(get):
    task, _ = finished(events=9), finished()
    rows = list(Event.objects.filter(task=task, seq__in=[1, 5, 6, 12]))
    lose(task, 1, 5, 6, 12)
    assert faults() == ["Event 1 is missing.", "Events 5 to 6 are missing.", "Event 12 is missing."]
    assert listed(get(LIST, attention="gaps")) == ids(task)
    Event.objects.bulk_create(rows)
    assert command("audit", f" {task.id} ".upper()) == "Checked 1 task and found no fault."
    assert listed(get(LIST, attention="gaps")) == []


def test_other_faults():
    task = finished(events=1)
    fact, row = Event.objects.get(seq=3), Task.objects.filter(pk=task.pk)
    row.update(state_json=json.dumps(task.state | {"result": 1}))
    assert faults() == ["The stored state differs from what the events give, in: result."]
    Event.objects.filter(seq=3).update(body="{")
    assert faults() == ["Event 3 is damaged: its row does not hold that event's JSON."]
    Event.objects.filter(seq=3).update(body=fact.body)
    fact.seq, fact.body = 5, fact.body.replace('"seq":3', '"seq":5')
    fact.save(force_insert=True)
    row.update(head=5)
    assert faults() == ["Event 5 comes after the ending, which is event 4."]


def test_an_unknown_id_is_an_error():
    with pytest.raises(CommandError, match="not a task id"):
        command("audit", "seven")


def test_incidents_are_bounded_for_each_task():
    task = finished(events=40)
    for seq in range(1, 41):
        with pytest.raises(taskevents.Gap):
            list(taskevents.replay(task, f"{seq}-abcdef"))
        incidents.flush()
    counts = list(Incident.objects.filter(task=task).values_list("count", flat=True))
    assert (len(counts), sum(counts)) == (incidents.MAX_ROWS, 40)


def test_prune_drops_only_the_events_of_old_ended_tasks(user):
    old, queued = story(user), taskevents.create("queued")
    before, count = taskevents.snapshot(old), Event.objects.exclude(task=queued).count()
    with testing.move_clock(timedelta(days=31)):
        recent = finished()
        assert (
            command("prune", "--older-than", "30d", "--dry-run") == f"Would delete {count} events of 3 tasks."
        )
        assert Event.objects.count() == count + 4
        assert command("prune", "--older-than", " 30 Days ") == f"Deleted {count} events of 3 tasks."
        assert command("prune", "--older-than", "30d") == "Deleted 0 events of 0 tasks."
    assert set(Event.objects.values_list("task", flat=True)) == {queued.id, recent.id}
    assert taskevents.snapshot(old) == before


def test_deleting_tasks_spares_a_family_with_an_unfinished_member(user):
    story(user)
    parent = taskevents.create("parent")
    family = {parent, finished(parent=parent), taskevents.create("child", parent=parent)}
    with taskevents.claim(parent.id):
        pass
    assert command("prune", "--older-than", "0s", "--tasks", "--dry-run").endswith("and 3 tasks.")
    assert Task.objects.count() == 6
    assert command("prune", "--older-than", "0s", "--tasks").endswith("and 3 tasks.")
    assert set(Task.objects.all()) == family
    assert set(Event.objects.values_list("task", flat=True)) == {task.id for task in family}


def test_an_interrupted_prune_is_no_gap_and_is_finished_by_the_next():
    finished(events=20)
    real, deletions = retention.delete_rows, iter([True, True, False])

    def delete_rows(rows):
        if not next(deletions):
            raise KeyboardInterrupt
        return real(rows)

    with mock.patch.object(retention, "delete_rows", delete_rows), pytest.raises(KeyboardInterrupt):
        command("prune", "--older-than", "0s")
    assert "no fault" in command("audit")
    assert command("prune", "--older-than", "0s") == "Deleted 16 events of 1 task."


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "--older-than"),
        (("--older-than", "30"), "number with a unit"),
        (("--older-than=-1d",), "number with a unit"),
        (("--older-than", "6m"), "minutes or months"),
        (("--older-than", "99y"), "limit of 10 years"),
    ],
)
def test_nothing_is_deleted_without_a_clear_age(arguments, cause):
    finished()
    with pytest.raises(CommandError, match=cause):
        command("prune", *arguments)
    assert Event.objects.count() == 3


@pytest.mark.parametrize("terminal", [True, False])
def test_the_bar_is_drawn_only_on_a_terminal(terminal):
    for _ in range(3):
        finished()
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    command("prune", "--older-than", "0s", stderr=stream)
    assert ("2 of 3 tasks" in stream.getvalue()) is terminal


def test_row_18_history_is_pruned_during_a_replay(transactional_db, admin_client, monkeypatch):
    monkeypatch.setattr(retention, "EVENTS_PER_BATCH", 1000)
    task, tokens = taskevents.create("chat"), [f"token{number} " for number in range(40_000)]
    with taskevents.claim(task.id) as run:
        for token in tokens:
            run.write(token)
    assert Event.objects.count() < len(tokens) / 40
    events = f"/tasks/{task.id}/events/"
    first = admin_client.get(events, {"after": 0, "limit": 3}).json()
    assert first["more"]
    export = admin_client.get(f"{LIST}{task.id}/export/").streaming_content
    begun = next(export) + next(export)

    command("prune", "--older-than", "0s")

    response = admin_client.get(events, {"after": first["events"][-1]["cursor"]})
    assert (response.status_code, response.json()["reason"]) == (410, "pruned")
    snapshot = response.json()["snapshot"]
    assert snapshot["state"]["text"] == {"output": "".join(tokens)} and "incomplete" not in snapshot
    lines = [json.loads(line) for line in (begun + b"".join(export)).splitlines()]
    assert lines[4] == {"gap": "pruned", "first": 4, "last": snapshot["seq"]}


def test_prometheus(django_assert_num_queries):
    registry = CollectorRegistry(auto_describe=True)
    with django_assert_num_queries(0):
        registry.register(TaskCollector())
    finished("long ago")
    taskevents.create('say "hi"')
    with testing.move_clock(600):
        done = finished()
        Task.objects.filter(pk=done.pk).update(started_at=done.ended_at - timedelta(seconds=8))
        taskevents.cancel(taskevents.create("import"))
        values = {
            (sample.name.removeprefix("taskevents_"), *sample.labels.values()): sample.value
            for family in registry.collect()
            for sample in family.samples
        }
    assert values["tasks", 'say "hi"', "pending"] == values["attention_tasks", "unclaimed"] == 1
    assert values["oldest_queued_seconds", 'say "hi"'] >= 599
    assert [
        values["recently_ended_tasks", "import", end] for end in ("completed", "failed", "cancelled")
    ] == [1, 0, 1]
    assert values["recent_run_seconds", "import", "mean"] == 8
    assert not any("long ago" in key for key in values)
