import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext_lazy
from hypothesis import given, settings
from hypothesis import strategies as st

import taskevents
from taskevents import conf, exact, payloads
from tests.core.reading import events, state, types

pytestmark = pytest.mark.every_database

AWKWARD = 'nul \0, lone \ud800, pair 🎉, quote " %s \\ \u2028 </script>'


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def test_awkward_text_is_kept_everywhere(task):
    with pytest.raises(ValueError, match="nul"), taskevents.claim(task) as run:
        run.emit("x", {AWKWARD: AWKWARD})
        run.log(AWKWARD)
        run.write(AWKWARD)
        run.progress(1, 2, AWKWARD)
        run.checkpoint(value=AWKWARD)
        assert run.saved == {"value": AWKWARD}
        raise ValueError(AWKWARD)
    assert events(task, "x")[0].data == {AWKWARD: AWKWARD}
    final = state(task)
    assert final["text"]["output"] == final["progress"]["message"] == AWKWARD
    assert final["status"] == "failed"


def test_what_a_browser_would_misread_becomes_a_string(task):
    data = [float("nan"), float("inf"), -float("inf"), 2**53, 2**53 + 1, Decimal("1.10"), date(2027, 1, 2)]
    assert taskevents.emit(task, "x", [*data, gettext_lazy("Zz"), {1: (2,)}]).data == [
        *("NaN", "Infinity", "-Infinity", 2**53, "9007199254740993", "1.10", "2027-01-02", "Zz", {"1": [2]})
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"rows": [1, {"when": object()}]}, r"data\['rows'\]\[1\]\['when'\] is of type object"),
        ({"a": b"bytes"}, "type bytes"),
        ({(1, 2): 3}, "key of type tuple"),
        ({1: "a", "1": "b"}, "same JSON key"),
        ("x" * 300_000, "too big"),
        ("é" * 100_000, "too big"),
        ([[0] * 10_000] * 10**5, "too big"),
        (nested(65), "64 levels"),
    ],
    ids=lambda value: "",
)
def test_a_bad_payload_is_refused_and_uses_no_number(task, data, cause):
    with pytest.raises(taskevents.InvalidPayload, match=cause):
        taskevents.emit(task, "x", data)
    assert taskevents.emit(task, "x", nested(64)).seq == 2


@pytest.mark.parametrize("type", ["task.completed", " Task.x", "", None])
def test_a_reserved_or_empty_type_is_refused(task, type):
    with pytest.raises(taskevents.InvalidPayload):
        taskevents.emit(task, type)


def test_long_text_is_split_to_fit(task):
    with taskevents.claim(task) as run:
        run.write("🎉" * 100_000)
        run.log("é" * 100_000)
    assert state(task)["text"]["output"] == "🎉" * 100_000
    assert "".join(event.data["message"] for event in events(task, "task.log")) == "é" * 100_000
    assert max(len(event.body) for event in events(task)) <= 256 * 1024


def test_data_that_outgrows_an_event_is_refused_and_the_run_goes_on(task):
    with taskevents.claim(task) as run:
        run.update(a="x" * 200_000)
        run.log("kept")
        with pytest.raises(taskevents.InvalidPayload, match="256 KiB"):
            run.update(b="x" * 200_000)
    assert types(task) == ["created", "started", "updated", "log", "completed"]
    assert list(state(task)["data"]) == ["a"]


def test_an_ending_never_fails_on_its_payload(task):
    with pytest.raises(taskevents.Failure), taskevents.claim(task):
        raise taskevents.Failure(AWKWARD * 100_000)
    assert state(task)["error"]["message"].startswith(AWKWARD)


private_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters())
    | st.binary()
    | st.decimals(allow_nan=False)
    | st.uuids()
    | st.dates()
    | st.timedeltas(),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers() | st.sampled_from("a\0v"), inner)
    ),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(private_values)
def test_private_values_come_back_exactly(value):
    assert repr(exact.loads(exact.dumps(value, "value"))) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        datetime(2027, 1, 1, tzinfo=UTC),
        time(1, 2, 3, 4),
        {timedelta(1)},
        UUID(int=1),
    ],
    ids=repr,
)
def test_moments_keep_their_zone(value):
    assert repr(exact.loads(exact.dumps(value, "value"))) == repr(value)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.text(st.characters()) | st.floats() | st.integers() | st.dictionaries(st.text(), st.floats()))
def test_a_cleaned_value_is_strict_ascii_json(value):
    encoded = payloads.encode(payloads.clean(value, "value"))
    assert encoded.isascii()
    json.loads(encoded, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"BACKNED": "rq"}, "nearest is 'BACKEND'"),
        ({"BACKEND": "huey"}, "'celery', 'rq', not 'huey'"),
        ({"HEARTBEAT": "15"}, "positive number"),
        ([], "must be a dict"),
    ],
)
def test_a_bad_setting_is_named(settings, given, cause):
    settings.TASKEVENTS = given
    with pytest.raises(ImproperlyConfigured, match=cause):
        conf.options()
