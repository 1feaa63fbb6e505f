import random
import threading
import uuid
from contextlib import suppress
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

import taskevents
from taskevents.log import retention, snapshots
from taskevents.models import Event, Incident, Task
from tests.core.reading import events, in_threads, state, types
from tests.site.models import Row

pytestmark = [pytest.mark.every_database, pytest.mark.django_db(transaction=True)]


class Undo(Exception):
    pass


def append_500(task_id, process):
    """Returns the ids that this process saw committed as new."""
    chance, made = random.Random(process), []
    for n in range(500):
        if chance.random() < 0.1:
            with suppress(Undo), transaction.atomic():
                taskevents.emit(task_id, "undone", id=f"undone-{process}-{n}")
                raise Undo
        shared = chance.random() < 0.2
        for event_id in [f"{process}-{n}"] + [f"shared-{n}"] * shared:
            if taskevents.emit(task_id, "row", id=event_id).is_new:
                made.append(event_id)
    return made


def test_four_processes_leave_exactly_one_to_n(task, spawn):
    writers = [spawn(append_500, task.id, process) for process in range(4)]
    made = [event_id for writer in writers for event_id in writer.result(170)]
    stored = list(Event.objects.filter(task=task).order_by("seq"))
    assert len(made) == len(set(made)) > 2000
    assert [event.seq for event in stored] == list(range(1, len(made) + 2))
    assert sorted(event.id for event in stored[1:]) == sorted(made)
    assert Task.objects.get().head == len(stored)


@pytest.mark.parametrize("force", [False, True])
def test_cancel_racing_complete_leaves_one_ending(force):
    def race(task):
        start = threading.Barrier(2)

        def work():
            with taskevents.claim(task.id) as run:
                start.wait()
                with suppress(taskevents.Finished):
                    run.complete("done")

        in_threads(work, lambda: (start.wait(), taskevents.cancel(task.id, force=force)))

    for _ in range(15):
        race(task := taskevents.create("race"))
        endings = [type for type in types(task) if type in ("completed", "cancelled", "failed")]
        assert endings == types(task)[-1:] == [state(task)["status"]]


def test_the_first_event_sets_every_key(task):
    assert set(events(task)[0].as_dict()["set"]) == {
        *("status", "attempt", "progress", "steps", "data", "metrics", "text", "prompts", "children"),
        *("retries", "retry_at", "cancel_requested", "result", "error"),
    }
    assert state(task)["status"] == "pending"


def test_a_rollback_uses_no_number(task):
    with transaction.atomic():
        taskevents.emit(task, "kept")
        with suppress(Undo), transaction.atomic():
            taskevents.emit(task, "undone", id="a")
            raise Undo
        assert taskevents.emit(task, "other", id="a").seq == 3
    assert types(task) == ["created", "kept", "other"]


def test_three_attempts_and_two_threads_emit_one_id():
    task = taskevents.create("work", max_attempts=3)
    results = []
    for _ in range(3):
        with suppress(Undo), taskevents.claim(task) as run:
            results += in_threads(*[lambda: run.emit("saved", {"n": 7}, id="row-7")] * 2)
            raise Undo
    assert sum(event.is_new for event in results) == 1
    assert {event.seq for event in results} == {3}
    assert types(task) == [
        *("created", "started", "saved", "retrying", "started", "retrying", "started", "failed")
    ]
    assert sum(Incident.objects.filter(kind="duplicate").values_list("count", flat=True)) == 5


def test_an_id_with_other_data_is_a_conflict(task):
    taskevents.emit(task, "saved", {"a": 1, "b": 2}, id="x")
    assert not taskevents.emit(task, "saved", {"b": 2, "a": 1}, id="x").is_new
    for type, data in [("saved", {"a": 2}), ("other", {"a": 1, "b": 2})]:
        with pytest.raises(taskevents.Conflict, match="Event 2"):
            taskevents.emit(task, type, data, id="x")


def test_ids_differ_by_case_accent_and_space(task):
    assert all(taskevents.emit(task, "x", id=id).is_new for id in ["abc", "ABC", "ábc", "abc "])


def test_an_ending_is_final_but_a_repeated_id_is_still_answered(task):
    first = taskevents.emit(task, "saved", id="x")
    assert taskevents.cancel(task) is True
    assert taskevents.cancel(task, force=True) is False
    assert taskevents.emit(task, "saved", id="x").seq == first.seq
    with pytest.raises(taskevents.Finished, match="cancelled"):
        taskevents.emit(task, "late")
    with pytest.raises(taskevents.Finished), taskevents.claim(task):
        pass
    assert types(task) == ["created", "saved", "cancelled"]
    assert Incident.objects.filter(kind="refused").exists()


def test_a_refusal_leaves_the_callers_transaction_usable(task):
    taskevents.cancel(task)
    with transaction.atomic():
        Row.objects.create()
        for target in (task, uuid.uuid4()):
            with pytest.raises(taskevents.TaskError):
                taskevents.emit(target, "late")
        Row.objects.create()
    assert Row.objects.count() == 2


def test_an_id_may_be_spelled_as_it_was_pasted(task):
    for spelled in (task.id.hex, f" {str(task.id).upper()}\n", f"{{{task.id}}}", task):
        assert taskevents.snapshot(spelled).task == task.id
    with pytest.raises(taskevents.NotFound, match="an id is a UUID"):
        taskevents.snapshot("42")


def test_replay_reads_across_pages_and_from_a_cursor(task):
    with taskevents.claim(task) as run:
        for n in range(2500):
            run.log(n)
    log = events(task)
    assert [event.data["message"] for event in log[2:-1]] == [str(n) for n in range(2500)]
    for after in (log[1200].cursor, 1201, " 1201 "):
        assert [event.seq for event in taskevents.replay(task, after)] == list(range(1202, 2504))
    with pytest.raises(taskevents.InvalidPayload, match="not a cursor"):
        taskevents.replay(task, -1)


@pytest.mark.parametrize("lost", [1, 3, 5])
def test_replay_stops_at_a_missing_row(task, lost):
    for _ in range(4):
        taskevents.emit(task, "x")
    Event.objects.filter(seq=lost).delete()
    seen = []
    with pytest.raises(taskevents.Gap) as gap:
        for event in taskevents.replay(task):
            seen.append(event.seq)
    assert seen == list(range(1, lost))
    assert (gap.value.snapshot.reason, gap.value.snapshot.seq) == ("missing", 5)


@pytest.mark.parametrize("after", ["1-000000", "2-000000", 3])
def test_a_cursor_from_another_history_is_forked(task, after):
    taskevents.emit(task, "x")
    with pytest.raises(taskevents.Gap, match="forked"):
        list(taskevents.replay(task, after))


def test_a_snapshot_says_when_text_is_missing(task):
    with taskevents.claim(task) as run:
        for word in "abc":
            run.write(word)
            run.flush()
    assert not taskevents.snapshot(task).incomplete
    Event.objects.filter(seq=4).delete()
    snapshot = taskevents.snapshot(task)
    assert (snapshot.state["text"], snapshot.as_dict()["incomplete"]) == ({"output": "ac"}, True)


def test_follow_runs_until_the_ending(task):
    caught_up = threading.Event()

    def work():
        caught_up.wait()
        with taskevents.claim(task) as run:
            run.emit("x")

    seen, _ = in_threads(lambda: [(event.seq, caught_up.set())[0] for event in taskevents.follow(task)], work)
    assert seen == [1, 2, 3, 4]


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_snapshot_that_races_a_deletion_is_not_found(task, monkeypatch, is_pruned):
    with taskevents.claim(task) as run:
        run.write("The whole text.")
    if is_pruned:
        list(retention.prune(timezone.now() + timedelta(days=1)))
    read_text = snapshots.read_text

    def delete_then_read(*args):
        Task.objects.all().delete()
        return read_text(*args)

    monkeypatch.setattr(snapshots, "read_text", delete_then_read)
    with pytest.raises(taskevents.NotFound):
        taskevents.snapshot(task)
