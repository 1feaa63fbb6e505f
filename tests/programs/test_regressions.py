"""Minimal counterexamples, which a short run of the generated programs may not reach."""

import pytest

from tests.programs.checking import check_program
from tests.programs.syntax import Ask, Gather, Guard, Interruption, Metric, Once, Program


def test_a_metric_from_once_replaces_an_earlier_one_after_a_wait(held, user):
    check_program(user, Program((Metric("loss"), Once((Metric("loss"),)), Ask())))


def test_a_question_may_be_repeated_after_a_checkpoint_that_was_rolled_back(held, user):
    check_program(user, Program((Guard((Ask("approve"),), rolls_back=True), Ask("approve"))))


@pytest.mark.parametrize("task_group", [False, True], ids=["gather", "task_group"])
def test_a_returned_aonce_is_stored_when_another_branch_suspends_the_job(held, user, task_group):
    # The sync function occupies the job's thread, so the other results queue behind it.
    branches = (Once((Ask(),), sync_function=True),), *[(Once(),)] * 6
    check_program(user, Program((Gather(branches, task_group),), is_async=True))


@pytest.mark.parametrize("task_group", [False, True], ids=["gather", "task_group"])
def test_a_returned_aonce_is_stored_when_another_branch_raises(held, user, task_group):
    program = Program((Gather(((Once(),), (Once(),), (Once(),)), task_group),), is_async=True)
    for after_points in range(10):
        check_program(user, program, [Interruption("exception", after_points)])


def test_a_metric_from_a_once_that_raised_is_kept_after_a_wait(held, user):
    check_program(user, Program((Once((Metric(),), raises=True), Ask())))
