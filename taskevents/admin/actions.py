"""What an operator can do to a task. The event that it causes records who did it, and why."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from django import forms
from django.utils.translation import gettext_lazy as _

from taskevents.exceptions import TaskError
from taskevents.jobs.definition import retry
from taskevents.log import commands
from taskevents.models import ACTIVE, ENDINGS, Task

MOST_AT_ONCE = 500  # The confirmation posts each id, and Django takes 1,000 fields by default.


class ReasonForm(forms.Form):
    reason = forms.CharField(
        label=_("Reason"), max_length=commands.MAX_REASON, widget=forms.TextInput({"autofocus": True})
    )


class AnswerForm(ReasonForm):
    def __init__(self, data: Any, prompt: dict[str, Any]) -> None:
        super().__init__(data)
        if prompt["typed"]:
            self.fields["value"] = forms.CharField(label=_("Answer"))
        elif not prompt["buttons"]:
            self.fields["value"] = forms.JSONField(label=_("Answer"))
        else:
            choices = [(value, label) for label, value in prompt["buttons"]]
            self.fields["value"] = forms.TypedChoiceField(
                label=_("Answer"), choices=choices, coerce=json.loads, widget=forms.RadioSelect
            )
        self.order_fields(["value"])


class Outcome(NamedTuple):
    done: list[Task]
    left: Counter[str]  # By the reason.


@dataclass(frozen=True)
class Action:
    name: str
    label: Any
    explanation: Any
    unfit: Any  # Why a task is left alone.
    fits: Callable[[Task], bool]
    do: Callable[
        [Task, Any, str], Task | None
    ]  # Gives the task to look at next, or None if it came too late.

    def apply(self, tasks: list[Task], by: Any, reason: str) -> Outcome:
        outcome = Outcome([], Counter())
        for task in tasks:
            try:
                if self.fits(task) and (result := self.do(task, by, reason)):
                    outcome.done.append(result)
                else:
                    outcome.left[str(self.unfit)] += 1
            except TaskError as error:
                outcome.left[str(error)] += 1
        return outcome


def _cancel(task: Task, by: Any, reason: str, force: bool = False) -> Task | None:
    return task if commands.cancel(task, by=by, reason=reason, force=force) else None


CANCEL = Action(
    "cancel",
    _("Cancel"),
    _("The worker is asked to stop, and may finish first. Children stop too. Viewers see the reason."),
    _("It has already ended, or is being cancelled."),
    lambda task: task.status in ACTIVE and not task.cancel_requested,
    _cancel,
)
FORCE_CANCEL = Action(
    "force_cancel",
    _("Force cancel"),
    _("The task ends now. Its worker may go on, but its writes are refused. Viewers see the reason."),
    _("It has already ended."),
    lambda task: task.status in ACTIVE,
    lambda task, by, reason: _cancel(task, by, reason, force=True),
)
AGAIN = Action(
    "again",
    _("Run again"),
    _("A new task starts from the beginning, with the same arguments. Only operators see the reason."),
    _("Only a job that has ended can be run again."),
    lambda task: task.status in ENDINGS and bool(task.job),
    lambda task, by, reason: retry(task, by=by, reason=reason),
)
ACTIONS = (CANCEL, FORCE_CANCEL, AGAIN)
