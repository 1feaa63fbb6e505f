import contextlib
import io
import json
import os
import pty
import signal
import subprocess
import sys
import uuid

import pytest
from django.core.management import CommandError, call_command, load_command_class
from django.db import connections

import taskevents
from taskevents.models import Event
from tests.support.processes import ROOT
from tests.support.waiting import TIMEOUT

pytestmark = pytest.mark.django_db

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\x00\u202e\ud800"
SHOWN = r"\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\x00\u202e\ud800"
TAIL = [sys.executable, "-m", "django", "taskevents", "tail"]


def tail(*arguments, out=None):
    """The exit code and the output."""
    out, code = out or io.StringIO(), 0
    try:
        call_command("taskevents", "tail", *map(str, arguments), stdout=out)
    except SystemExit as stop:
        code = stop.code
    out.seek(0)
    return code, out.read()


def entries(output):
    """Each line without its seq and time."""
    return [" ".join(line[17:].split()) for line in output.splitlines()[1:]]


@pytest.fixture
def task():
    return taskevents.create("import", max_attempts=2)


def test_the_timeline_of_two_attempts(task):
    with pytest.raises(ZeroDivisionError), taskevents.claim(task) as run:
        run.write("Half an ans")
        raise ZeroDivisionError("a secret")
    with taskevents.claim(task) as run:
        with run.step("read"):
            run.progress(3, 10, "Reading")
            run.log("Skipped row 7\nIt is short", level="warning")
        for token in ("One ", "line\nand ", "another"):
            run.write(token, stream="answer")
            run.flush()
        run.emit("saved", {"n": "é"})
        run.update(rows=7)
        run.metric(loss=0.5)
        run.checkpoint(private="a secret")
        run.pose("send", {"question": "Send?"})
        taskevents.answer(task, "send", True)
        run.complete({"rows": 7})

    code, output = tail(task.id)

    assert code == 0
    assert output.startswith(f"import {task.id}\n    1  ")
    assert "secret" not in output
    shown = entries(output)
    assert shown.pop(3).startswith("retrying error: ")
    assert sorted(shown[3:5]) == ["started attempt 2", "withdrawn the text and progress after 0"]
    assert shown[:3] + shown[5:] == [
        "created",
        "started attempt 1",
        "output Half an ans",
        "step read: started",
        "progress 30% 3/10 Reading",
        "warning Skipped row 7",
        "It is short",
        "step read: completed",
        "answer One line",
        "answer and another",
        'saved {"n": "é"}',
        'updated {"rows": 7}',
        'metric {"loss": 0.5}',
        "checkpoint",
        'asked send {"question": "Send?"}',
        "answered send true",
        'completed {"rows": 7}',
    ]


def test_the_exit_code_tells_the_ending(task):
    with pytest.raises(taskevents.Failure), taskevents.claim(task):
        raise taskevents.Failure("No header")
    code, output = tail(task.id)
    assert (code, entries(output)[-1]) == (1, "failed error: No header")
    assert tail(task.id, "--after", 3, "--json") == (1, "")

    taskevents.cancel(other := taskevents.create("other"), reason="Not needed")
    code, output = tail(f" {other.id.hex.upper()} ")
    assert (code, entries(output)[-1]) == (3, "cancelled Not needed")


def test_json_is_the_events_themselves_over_several_pages(task):
    with taskevents.claim(task) as run:
        for number in range(1200):
            run.log(f"{number} {HOSTILE}")
    code, output = tail(task.id, "--json", "--after", 2)
    assert code == 0
    assert output.splitlines() == [event.body for event in taskevents.replay(task, after=2)]
    assert output.replace("\n", "").isprintable()


def test_a_pipe_gets_a_line_for_each_tenth(task):
    with taskevents.claim(task) as run:
        for done in range(1, 51):
            run.progress(done, 50)
            run.flush()
    percents = [line.split()[1] for line in entries(tail(task.id)[1]) if line.startswith("progress")]
    assert percents == ["2%", *(f"{tenth}0%" for tenth in range(1, 11))]


def test_escape_codes_stay_text():
    storable = HOSTILE.replace("\0", "").replace("\ud800", "")
    task = taskevents.create(storable)
    with pytest.raises(taskevents.Failure), taskevents.claim(task) as run, run.step(storable):
        run.progress(1, 2, HOSTILE)
        run.log(f"{HOSTILE}\n    9  12:00:00  completed")
        run.write(HOSTILE, stream=storable)
        run.emit(storable, {HOSTILE: HOSTILE})
        run.pose(storable, HOSTILE)
        raise taskevents.Failure(HOSTILE)
    output = tail(task.id)[1]
    assert output.replace("\n", "").isprintable()
    assert output.count(SHOWN) == 4
    assert "\n    9  12:00:00" not in output


def test_an_ascii_terminal(task):
    taskevents.cancel(task, reason="Größe")
    assert r"Gr\xf6\xdfe" in tail(task.id, out=io.TextIOWrapper(io.BytesIO(), encoding="ascii"))[1]


def test_missing_history_is_said_and_the_state_is_shown(task):
    with taskevents.claim(task) as run:
        run.emit("lost")
        run.write("Kept")
        run.complete(7)
    Event.objects.filter(task=task, type="lost").delete()
    assert entries(tail(task.id)[1])[2:] == [
        "gap the history after 2 is missing; this is the state now",
        "output Kept",
        "completed 7",
    ]
    last = json.loads(tail(task.id, "--json")[1].splitlines()[-1])
    assert (last["op"], last["reason"], last["state"]["result"]) == ("snapshot", "missing", 7)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["42"], "is not a task id"),
        ([uuid.UUID(int=1)], "There is no task"),
        ([uuid.UUID(int=1), "--after", "x"], "is not a cursor"),
    ],
)
def test_bad_input(arguments, said):
    with pytest.raises(CommandError, match=said) as caught:
        tail(*arguments)
    assert caught.value.returncode == 2


def test_a_database_that_cannot_be_read_is_no_failed_task(manage):
    process = manage("taskevents", "tail", uuid.UUID(int=1), env={"DATABASE_URL": "sqlite://:memory:"})
    assert process.wait() == 2
    assert process.log.startswith("CommandError: The database can't be read: no such table")


@pytest.mark.parametrize(
    "typed", ["-v 2 --no-color tail 7", "tail 7 -v 2 --no-color", "-v2 tail --no-color 7"]
)
def test_djangos_options_may_come_before_or_after_the_subcommand(typed):
    parser = load_command_class("taskevents", "taskevents").create_parser("manage.py", "taskevents")
    given = parser.parse_args(typed.split())
    assert (given.verbosity, given.no_color, given.task, given.traceback) == (2, True, "7", False)


@pytest.mark.django_db(transaction=True)
def test_it_follows_through_a_database_restart_and_stops_on_ctrl_c(manage, database, task):
    following, interrupted = (manage("taskevents", "tail", task.id) for _ in range(2))
    following.wait_for_log("created")
    interrupted.wait_for_log("created")
    interrupted.signal(signal.SIGINT)
    assert interrupted.wait() == 130
    assert "Traceback" not in interrupted.log

    connections.close_all()
    database.stop()
    try:
        following.wait_for_log("does not answer")
    finally:
        database.start()
    taskevents.cancel(task, reason="Enough")
    assert following.wait() == 3
    assert following.log.endswith("Enough\n")


@contextlib.contextmanager
def started(*arguments, **streams):
    with subprocess.Popen([*TAIL, *map(str, arguments)], cwd=ROOT, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_a_terminal_gets_a_live_bar(task):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, started(task.id, stdout=theirs) as process:
        os.close(theirs)

        def read_until(expected):
            seen = b""
            while expected not in seen:
                seen += terminal.read(4096)
            return seen

        read_until(b"queued")
        with taskevents.claim(task) as run:
            run.progress(1, 4, "\x1b[2Jrows")
            run.write("unfinished \x1b[2J")
            seen = read_until(rb"running [######------------------] 25% 1/4 \x1b[2Jrows  unfinished \x1b[2J")
        seen += read_until(b"completed")
        assert process.wait(TIMEOUT) == 0
    assert b"\x1b[2J" not in seen
    assert b"progress" not in seen


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_a_closed_pipe_ends_it_quietly(task):
    with started(task.id, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["seq"] == 1
        process.stdout.close()
        taskevents.emit(task, "more")
        assert (process.wait(TIMEOUT), process.stderr.read()) == (141, b"")
