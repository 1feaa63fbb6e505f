"""Faults in the log that a review found."""

import pytest

import taskevents
from taskevents import clock
from taskevents.log import pages
from taskevents.log.cursors import Cursor
from taskevents.models import Task
from tests.live.workers import emit_bulk

pytestmark = [pytest.mark.every_database, pytest.mark.django_db]


def test_a_page_is_no_bigger_for_being_read_with_others(task):
    emit_bulk(task, 30, size=1000)
    places = [(task.id, Cursor(seq)) for seq in range(0, 30, 2)]
    together = pages.read_many(places, page_bytes=3000)
    assert together == {place: pages.read_many([place], page_bytes=3000)[place] for place in places}
    assert len(together[places[0]].bodies) < 5


def test_a_cancel_after_the_deadline_is_too_late_though_nobody_has_looked(monkeypatch):
    task = taskevents.create("import", deadline=60)
    monkeypatch.setattr(clock, "offset", 61)
    assert not taskevents.cancel(task)
    assert Task.objects.get().state["error"]["code"] == "deadline_exceeded"


def test_a_sweep_logs_a_damaged_task_and_settles_the_rest(monkeypatch, caplog):
    damaged, *others = (taskevents.create("import", deadline=60) for _ in range(4))
    Task.objects.filter(pk=damaged.pk).update(ledger_json='{"unknown": 1}')
    monkeypatch.setattr(clock, "offset", 61)
    taskevents.sweep()
    assert set(Task.objects.filter(status="failed")) == set(others)
    assert str(damaged.id) in caplog.text
