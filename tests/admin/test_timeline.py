import json
from datetime import timedelta
from unittest import mock

import pytest
from django.utils import timezone

import taskevents
from taskevents import testing
from taskevents.admin import events, past, words
from taskevents.log.snapshots import apply
from taskevents.models import Event, Task
from tests.admin import jobs
from tests.admin.pages import LIST, finished, link, lose, parsed, seqs, story, texts, timeline

pytestmark = pytest.mark.django_db


def test_the_waterfall_has_every_attempt_with_its_steps_and_children(get, user):
    page = get(timeline(story(user)))
    lanes = [
        (int(lane["data-depth"]), lane.a.get_text(), [bar["data-tone"] for bar in lane.select("svg svg")])
        for lane in page.select(".te-lane[data-depth]")
    ]
    assert lanes == [
        (0, "Attempt 1", ["pending", "failed"]),
        (1, "Draft", ["failed"]),
        (0, "Attempt 2", ["pending", "running", "waiting"]),
        (1, "Draft", ["completed"]),
        (2, "Polish", ["completed"]),
        (0, "Attempt 3", ["pending", "running", "waiting"]),
        (1, "double", ["pending", "completed"]),
        (1, "double", ["pending", "completed"]),
        (0, "Attempt 4", ["pending", "completed"]),
    ]
    assert texts(page, ".te-lane svg svg text") == ["Send it?", "Children"]
    assert texts(page, "#metrics h2") == ["loss 0.25", "speed 3"]
    assert texts(page, "#result dl") == ["sum 6"]


def test_the_header(get, settings):
    settings.TIME_ZONE = "Asia/Kolkata"
    deadline = timezone.now() + timedelta(days=1)
    task = finished(deadline=deadline)
    created = task.created_at
    Task.objects.update(
        started_at=created + timedelta(seconds=4.5), ended_at=created + timedelta(seconds=130)
    )
    figures = texts(get(timeline(task)), ".te-figures dd")
    assert figures[:4] == ["4.5 s", "2 min 6 s", "1", task.attempts.get().worker]
    assert figures[5] == f"{timezone.localtime(deadline):%Y-%m-%d %H:%M:%S}"


def test_row_10_the_admin_has_both_answers(get, user):
    task = story(user)
    page = get(timeline(task))
    assert taskevents.snapshot(task).state["text"] == {"output": "Kept. A whole answer."}
    assert texts(page, ".te-withdrawn .te-text") == ["Half an ans"]
    assert texts(page, ".te-event:not(.te-withdrawn) .te-text") == ["Kept.", "Kept.", "A whole answer."]


@pytest.mark.every_database
def test_the_state_as_of_each_event_equals_the_replay(get, user):
    task, state = story(user), {}
    for event in taskevents.replay(task):
        apply(state, event.as_dict())
        assert past.state_at(task, event.seq) == (state, False)
    page = get(timeline(task), seq=3)
    assert page.select_one(".te-chosen")["id"] == "e3"
    assert json.loads(page.select_one("#state pre").get_text())["text"] == {"output": "Kept. "}
    assert not page.select("#state .errornote")
    lose(task, 2)
    assert "may be wrong" in texts(get(timeline(task), seq=3), "#state .errornote")[0]


def test_a_failed_task_opens_on_its_traceback(get):
    task = jobs.broken.enqueue()
    testing.run_jobs(raise_errors=False)
    assert texts(get(timeline(task)), "#failure pre")[0].endswith("KeyError: 'hunter2'")


@pytest.fixture
def long_task(monkeypatch):
    """Lines and runs in turn, on pages that are made small."""
    monkeypatch.setattr(events, "ROWS", 10)
    monkeypatch.setattr(events, "_MOST_EVENTS", 25)
    task = taskevents.create("long")
    with taskevents.claim(task.id) as run:
        for number in range(12):
            run.log(f"Line {number}")
            for step in range(number * 3):
                run.metric(step=step)
    return Task.objects.get()


@pytest.mark.parametrize(("start", "onward"), [("?after=0", "Later"), ("", "Earlier")])
@pytest.mark.parametrize("lost", [(), (1, *range(20, 90), 213)])
def test_paging_shows_each_event_once(admin_client, long_task, start, onward, lost):
    lose(long_task, *lost)
    shown, gaps, query = [], set(), start
    while query is not None:
        page = parsed(admin_client.get(timeline(long_task, query)))
        shown = shown + seqs(page) if onward == "Later" else seqs(page) + shown
        gaps.update(texts(page, ".te-mark span:last-child"))
        assert len(texts(page, "#marks li")) == (3 if lost else 0)
        query = link(page, onward)
    assert shown == [seq for seq in range(1, 214) if seq not in lost]
    missing = ("Event 1 is", "Events 20 to 89 are", "Event 213 is") if lost else ()
    assert gaps == {f"{which} missing from the database." for which in missing}


def test_a_run_is_one_row_that_opens(get):
    task = taskevents.create("chat")
    with taskevents.claim(task.id) as run:
        for number in range(5):
            run.write(f"{number} ")
            run.progress(number, 5)
            run.flush()
    page = get(timeline(task))
    assert texts(page, ".te-seq") == ["1", "2", "3\N{EN DASH}12", "13"]
    assert texts(page, "#e3 .te-text") == ["0 1 2 3 4"]
    assert link(page, "Show each event") == "?unfold=on&after=2"
    assert texts(get(timeline(task), unfold="on", after=2), ".te-seq") == [str(seq) for seq in range(3, 14)]


def test_big_events_make_short_pages(get):
    task = taskevents.create("big")
    for _ in range(12):
        taskevents.emit(task, "blob", "x" * 200_000)
    assert seqs(get(timeline(task))) == list(range(8, 14))
    assert get(timeline(task), seq=12).select(".te-chosen")


@pytest.mark.parametrize(
    ("query", "types"),
    [
        ({"kind": "metric"}, ["task.metric"] * 2),
        ({"errors_only": "on"}, ["task.step_ended", "task.retrying", "task.log"]),
        ({"q": " MÜLLER "}, ["task.log"]),
        ({"q": "ROW_saved"}, ["row_saved"]),
        ({"q": "line dropped"}, ["task.retrying"]),
        ({"q": "cursor"}, []),
        ({"q": "%"}, []),
        ({"q": "draft", "kind": "progress"}, ["task.progress"]),
    ],
)
@pytest.mark.every_database
def test_filters(get, user, query, types):
    page = get(timeline(story(user)), **query)
    assert texts(page, ".te-event summary code") == types
    assert not page.select(".te-mark")


@pytest.mark.parametrize(
    "query", [{"seq": "x"}, {"seq": 99}, {"after": -1}, {"before": 10**30}, {"q": "\0"}, {"kind": "?"}]
)
def test_a_bad_value_is_named_and_the_page_still_shows(get, query):
    page = get(timeline(finished()), **query)
    assert len(page.select("#events .errornote")) == 1
    assert seqs(page) == [1, 2, 3]


def test_a_search_that_stops_early_says_so(get, monkeypatch):
    monkeypatch.setattr(events, "_SEARCHED", 4)
    task = finished(events=9)
    page = get(timeline(task), q="line")
    assert seqs(page) == [9, 10, 11]
    assert seqs(get(timeline(task, link(page, "Earlier")))) == [5, 6, 7, 8]
    whole = get(timeline(task, link(page, "Search all of it")))
    assert seqs(whole) == list(range(3, 12)) and not whole.select(".te-partial")


def test_a_damaged_row_is_shown_as_it_is(get, user):
    task = story(user)
    Event.objects.filter(task=task, kind__in=["step", "metric", "prompt"]).update(body="garbage")
    Event.objects.filter(task=task, seq=2).update(body="[]")
    page = get(timeline(task), seq=task.head)
    assert seqs(page) == list(range(1, task.head + 1))
    assert texts(page, "#e2 .te-summary") == ["[]"]


@pytest.mark.every_database
def test_many_metrics_are_sampled_from_first_to_last(get):
    task = taskevents.create("train")
    with taskevents.claim(task.id) as run:
        run.metric(once=7, odd=float("nan"))
        for step in range(1, 1001):
            run.metric(step=step)
    page = get(timeline(task))
    assert texts(page, "#metrics h2") == ["once 7", "odd NaN", "step 1,000"]
    once, step = texts(page, "#metrics .te-range")
    assert once == "low 7, high 7 sampled" and step.endswith("high 1,000 sampled")


def test_numbers_in_links_and_charts_ignore_the_locale(get, settings):
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    task = taskevents.create("long")
    with taskevents.claim(task.id) as run:
        for _ in range(1000):
            run.log("line")
    page = get(timeline(task))
    assert page.select_one("#e1003 a")["href"] == "?seq=1003#e1003"
    assert all("," not in bar["width"] for bar in page.select(".te-lane svg svg"))


def test_a_dead_worker_is_never_shown_as_running(get):
    task = taskevents.create("dies", lease=30)
    with taskevents.claim(task.id):
        assert texts(get(timeline(task)), "h1 .te-status") == ["Running"]
        with mock.patch("taskevents.clock.offset", 31):
            assert texts(get(timeline(task)), "h1 .te-status") == ["Worker silent"]
            assert texts(get(LIST, attention="silent"), ".te-status") == ["Worker silent"]
            assert texts(get(LIST, status="running"), ".te-status") == []
        with mock.patch("taskevents.clock.offset", 60):
            assert texts(get(LIST), ".te-status") == ["Failed"]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (-1, "0 ms"),
        (0.25, "250 ms"),
        (0.9999, "1 s"),
        (59.99, "1 min"),
        (3725, "1 h 2 min"),
        (90_000, "1 d 1 h"),
    ],
)
def test_durations(seconds, text):
    assert words.duration(seconds) == text
