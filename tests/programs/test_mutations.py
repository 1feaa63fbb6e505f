"""The generated programs detect the removal of each safeguard."""

from uuid import uuid4

import pytest
from hypothesis import Phase

import taskevents
from tests.programs.checking import check_generated_programs
from tests.programs.strategies import build_cases


def assert_property_fails(owner, cases, message_pattern):
    with pytest.raises(AssertionError, match=message_pattern):
        check_generated_programs(owner, cases, max_examples=200, phases=[Phase.generate])


def test_map_results_paired_by_index_are_detected(held, user, monkeypatch):
    monkeypatch.setattr("taskevents.worker.waits.fingerprint_value", lambda item: "")
    assert_property_fails(user, build_cases("children"), "^value of the call")


def test_map_results_converted_to_json_are_detected(held, user, monkeypatch):
    monkeypatch.setattr("taskevents.worker.waits.prepare_exact_result", lambda *args: [])
    assert_property_fails(user, build_cases("children"), "^value of the call.*'price': '1.10'")


def test_a_once_result_reused_for_other_arguments_is_detected(held, user, monkeypatch):
    monkeypatch.setattr("taskevents.worker.once.fingerprint_call", lambda *args: (None, {}))
    assert_property_fails(user, build_cases("text", ambiguous=True), "^value of the call")


def test_a_suspension_that_is_an_exception_is_detected(held, user, monkeypatch):
    class CatchableSuspended(taskevents.Suspended, Exception):
        pass

    monkeypatch.setattr("taskevents.worker.run.Suspended", CatchableSuspended)
    assert_property_fails(user, build_cases("questions"), "^suppressed_errors.*CatchableSuspended")


def test_a_refusal_of_a_deterministic_program_is_detected(held, user, monkeypatch):
    monkeypatch.setattr(
        "taskevents.worker.once.fingerprint_call", lambda *args: (None, {"self": uuid4().hex})
    )
    assert_property_fails(user, build_cases("text"), "^status.*another value")
