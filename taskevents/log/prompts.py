"""Questions that a task puts to people."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn
from uuid import UUID

from django.contrib.auth import get_user_model

from taskevents import payloads
from taskevents.clock import as_datetime, as_iso
from taskevents.exceptions import Conflict, InvalidPayload, NotFound
from taskevents.log import lifecycle
from taskevents.log.append import Log
from taskevents.models import Assignee, Prompt


@dataclass(frozen=True)
class Question:
    name: str
    data: Any
    users: Iterable[Any]
    permission: str | None
    timeout: float | None
    default: Any


@dataclass(frozen=True)
class Reply:
    value: Any
    by: Any  # The user who answered, if one was recorded.
    expired: bool

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A Reply has no truth value, or a rejection would count as approval. Test reply.value."
        )

    @classmethod
    def to(cls, prompt: Prompt) -> Reply:
        user_id = prompt.answered_by_id
        by = None if user_id is None else get_user_model()._default_manager.filter(pk=user_id).first()
        return cls(json.loads(prompt.value_json), by, prompt.status == "expired")


def get_choices(data: Any) -> list[Any]:
    choices = data.get("choices") if isinstance(data, dict) else None
    return choices if isinstance(choices, list) else []


def get_input_type(data: Any) -> str | None:
    """Any other value of "input", such as the arguments of a tool call, is ordinary data."""
    input_type = data.get("input") if isinstance(data, dict) else None
    return input_type if input_type in ("text", "json") else None


def check_choices(data: Any) -> None:
    """With no usable choices a prompt would offer Approve, and the job would take True for a choice."""
    if not isinstance(data, dict) or data.get("choices") is None or get_input_type(data):
        return
    if not get_choices(data):
        raise InvalidPayload(
            f'data["choices"] must be a list of one or more values, not {data["choices"]!r:.60}.'
        )


def find_value(candidates: list[Any], value: Any) -> int | None:
    """The index of the first candidate that is the same JSON: 1 matches 1.0, but not true."""
    return next((index for index, each in enumerate(candidates) if _is_same_json(each, value)), None)


def _is_same_json(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_same_json, first, second, strict=True))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same_json(first[key], second[key]) for key in first)
    return isinstance(first, bool) == isinstance(second, bool) and first == second


def check_answer(data: Any, value: Any) -> None:
    """Refuse an answer that the prompt with this data does not offer."""
    input_type, choices = get_input_type(data), get_choices(data)
    if input_type == "json" or find_value(choices, value) is not None:
        return
    if input_type:
        fits, expected = isinstance(value, str), "a string"
    elif choices:
        fits, expected = False, f"one of {payloads.encode(choices):.200}"
    else:
        fits, expected = isinstance(value, bool), "true or false"
    if not fits:
        raise InvalidPayload(f"value must be {expected} for this prompt, not {payloads.encode(value):.60}.")


def ask(log: Log, question: Question, digest: str) -> Prompt:
    """The prompt for this question, opened now unless an earlier attempt did that."""
    stored = Prompt.objects.using(log.db.alias)
    if prompt := stored.filter(task=log.id, question=digest).first():
        return prompt
    prompt = stored.create(
        task_id=log.id,
        name=question.name,
        question=digest,
        value_json=payloads.encode(question.default),
        asked_at=as_datetime(log.now),
    )
    assignees = [Assignee(task_id=log.id, prompt=prompt, user_id=user) for user in question.users]
    if question.permission:
        assignees.append(Assignee(task_id=log.id, prompt=prompt, permission=question.permission))
    Assignee.objects.using(log.db.alias).bulk_create(assignees)
    prompt_id, expires_at = str(prompt.id), None
    if question.timeout:
        log.ledger.timers[prompt_id] = log.now + question.timeout
        expires_at = as_iso(log.now + question.timeout)
    opened = log.state["prompts"] | {
        prompt_id: {"name": question.name, "data": question.data, "expires_at": expires_at}
    }
    if len(payloads.encode([opened, question.default])) > payloads.MAX_PAYLOAD_BYTES // 2:
        raise InvalidPayload("The open prompts and their defaults would take more than 124 KiB together.")
    log.append("prompt", "task.asked", {"id": prompt_id, "name": question.name}, set={"prompts": opened})
    return prompt


def find_open(task_id: UUID, opened: dict[str, Any], wanted: Any, alias: str) -> str:
    """The id of the open prompt that has this id or name."""
    name = spelled = payloads.name(wanted, "prompt")
    with suppress(ValueError):
        spelled = str(UUID(name.strip()))
    matches = [key for key, prompt in opened.items() if key == spelled or prompt["name"] == name]
    if len(matches) > 1:
        raise InvalidPayload(f"{len(matches)} open prompts are named {name!r}; answer one by its id.")
    if matches:
        return matches[0]
    for prompt in Prompt.objects.using(alias).filter(task=task_id).order_by("-asked_at"):
        if str(prompt.id) == spelled or prompt.name == name:
            raise Conflict(f"The prompt {prompt.name!r} is closed: it is already {prompt.status}.")
    raise NotFound(f"Task {task_id} has no prompt {name!r}.")


def answer(log: Log, wanted: Any, value: Any, by: Any, note: str | None) -> None:
    prompt_id = find_open(log.id, log.state["prompts"], wanted, log.db.alias)
    row = Prompt.objects.using(log.db.alias).filter(pk=prompt_id)
    row.update(status="answered", value_json=payloads.encode(value), answered_by=by)
    _close(log, prompt_id, "task.answered", value, by=by, diagnostics=note)


def expire(log: Log, prompt_id: str) -> None:
    row = Prompt.objects.using(log.db.alias).filter(pk=prompt_id)
    row.update(status="expired")
    _close(log, prompt_id, "task.prompt_expired", json.loads(row.get().value_json))


def _close(log: Log, prompt_id: str, type: str, value: Any, **private: Any) -> None:
    still_open = dict(log.state["prompts"])
    data = {"id": prompt_id, "name": still_open.pop(prompt_id)["name"], "value": value}
    log.append("prompt", type, data, set={"prompts": still_open}, **private)
    log.ledger.timers.pop(prompt_id, None)
    lifecycle.resume(log, prompt_id)
