"""django-import-export turns every `Exception` from a row hook into a row error, and continues."""

from pathlib import Path

import pytest
import tablib
from import_export.resources import ModelResource

import taskevents
from taskevents.testing import move_clock, run_jobs
from tests.core.reading import events, in_threads, state
from tests.integrations.journal import append_entry, read_entries
from tests.jobs.gates import arrive, await_arrival
from tests.jobs.queues import watch_to_end
from tests.site.models import Row
from tests.support.waiting import wait_for

pytestmark = pytest.mark.integration
with_and_without_transactions = pytest.mark.parametrize(
    "use_transactions", [True, False], ids=["transactions", "autocommit"]
)

ROW_COUNT, STOP_ROW = 600, 50


class RowResource(ModelResource):
    class Meta:
        model = Row
        fields = import_id_fields = ["number"]

    def __init__(self, run, directory, needs_approval):
        super().__init__()
        self.run, self.directory, self.needs_approval = run, directory, needs_approval

    def before_import_row(self, row, row_number, **kwargs):
        append_entry(self.directory, "started_rows", row_number)
        self.run.progress(row_number, ROW_COUNT)
        if row_number != STOP_ROW:
            return
        if self.needs_approval:
            if not self.run.ask("continue", {"question": f"Import row {row_number}?"}).value:
                raise taskevents.Failure("The import was declined.")
        else:
            arrive(Path(self.directory, "stop_row"))
            # `progress` returns None, so this repeats it until it raises.
            wait_for(lambda: self.run.progress(row_number, ROW_COUNT), message="run.progress to raise")

    def import_row(self, *args, **kwargs):
        result = super().import_row(*args, **kwargs)
        for row_error in result.errors:
            append_entry(self.directory, "row_errors", repr(row_error.error))
        return result


@taskevents.job
def import_rows(run, directory, use_transactions, needs_approval=False):
    dataset = tablib.Dataset(*([number] for number in range(1, ROW_COUNT + 1)), headers=["number"])
    resource = RowResource(run, directory, needs_approval)
    result = resource.import_data(dataset, use_transactions=use_transactions)
    return {"imported": result.totals["new"] + result.totals["update"]}


def get_imported_numbers():
    return sorted(Row.objects.values_list("number", flat=True))


def assert_stopped_at_stop_row(directory, use_transactions):
    assert len(read_entries(directory, "row_errors")) == 0
    assert read_entries(directory, "started_rows") == [str(number) for number in range(1, STOP_ROW + 1)]
    assert get_imported_numbers() == ([] if use_transactions else list(range(1, STOP_ROW)))


@with_and_without_transactions
def test_a_cancel_stops_the_import_at_the_current_row(held, tmp_path, use_transactions):
    task = import_rows.enqueue(str(tmp_path), use_transactions)

    def cancel_at_stop_row():
        await_arrival(tmp_path / "stop_row")
        taskevents.cancel(task)

    in_threads(run_jobs, cancel_at_stop_row)
    assert_stopped_at_stop_row(tmp_path, use_transactions)
    final = state(task)
    assert (final["status"], final["progress"]["current"]) == ("cancelled", STOP_ROW)


@with_and_without_transactions
def test_a_passed_deadline_stops_the_import_at_the_current_row(held, tmp_path, use_transactions):
    task = import_rows.using(deadline=600, lease=3600).enqueue(str(tmp_path), use_transactions)

    def pass_deadline_at_stop_row():
        await_arrival(tmp_path / "stop_row")
        with move_clock(601):
            watch_to_end(task)

    in_threads(run_jobs, pass_deadline_at_stop_row)
    assert_stopped_at_stop_row(tmp_path, use_transactions)
    final = state(task)
    assert (final["status"], final["error"]["code"]) == ("failed", "deadline_exceeded")


@with_and_without_transactions
def test_an_ask_in_a_row_hook_suspends_the_import_until_the_answer(held, user, tmp_path, use_transactions):
    task = import_rows.using(owner=user).enqueue(str(tmp_path), use_transactions, needs_approval=True)
    run_jobs()
    assert_stopped_at_stop_row(tmp_path, use_transactions)
    assert state(task)["status"] == "waiting"

    taskevents.answer(task, "continue", True, by=user)
    run_jobs()
    final = state(task)
    assert (final["status"], final["result"]) == ("completed", {"imported": ROW_COUNT})
    assert get_imported_numbers() == list(range(1, ROW_COUNT + 1))
    assert read_entries(tmp_path, "row_errors") == []
    assert len(events(task, "task.asked")) == 1


@with_and_without_transactions
def test_a_cancel_stops_the_import_on_a_queue_worker(queue, tmp_path, use_transactions):
    queue.worker()
    task = import_rows.enqueue(str(tmp_path), use_transactions)
    await_arrival(tmp_path / "stop_row")
    taskevents.cancel(task)
    assert watch_to_end(task)["status"] == "cancelled"
    assert_stopped_at_stop_row(tmp_path, use_transactions)
