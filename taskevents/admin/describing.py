"""An event in a few words."""

from __future__ import annotations

from typing import Any

from django.utils.translation import gettext as _

from taskevents.admin import words
from taskevents.admin.events import Entry
from taskevents.models import Status

_TONES = {
    "task.started": "running",
    "task.resumed": "running",
    "task.waiting": "waiting",
    "task.asked": "waiting",
    "task.cancel_requested": "waiting",
    "task.withdrawn": "waiting",
    "task.retrying": "failed",
    "task.failed": "failed",
    "task.completed": "completed",
    "task.cancelled": "cancelled",
    "task.created": "pending",
}


def tone(entry: Entry) -> str:
    if entry.kind == "error" or (entry.type == "task.step_ended" and entry.data["outcome"] == "failed"):
        return "failed"
    if entry.type == "task.log" and entry.data["level"] == "warning":
        return "waiting"
    if entry.type == "task.retrying" and not entry.data["error"]:
        return "waiting"
    return _TONES.get(entry.type, "")


def summary(entry: Entry) -> str:
    data, effect = entry.data, entry.set
    match entry.type:
        case "task.created":
            return _("Queued")
        case "task.started":
            return _("Attempt {number}").format(number=entry.attempt)
        case "task.log":
            return str(data["message"])
        case "task.progress":
            return _progress(effect["progress"])
        case "task.text":
            return "".join(entry.json["append"].values())
        case "task.metric":
            return _pairs(data)
        case "task.updated":
            return _pairs(effect["data"])
        case "task.children" if "children" in effect:
            return _pairs({Status(status).label: count for status, count in effect["children"].items()})
        case "task.step_started":
            return str(data["name"])
        case "task.step_ended":
            outcomes = {"completed": _("Completed"), "failed": _("Failed"), "stopped": _("Stopped")}
            return f"{data['name']} · {outcomes[data['outcome']]}"
        case "task.asked":
            return question(effect["prompts"][data["id"]])
        case "task.answered" | "task.prompt_expired":
            return _pairs({data["name"]: data["value"]})
        case "task.retrying" | "task.failed":
            error = effect.get("error") or data["error"]
            return f"{error['message']} ({error['code']})" if error else ""
        case "task.withdrawn":
            if not data["after"]:
                return _("Viewers no longer see the output of earlier attempts.")
            return _("Viewers no longer see the output since event {seq}.").format(seq=data["after"])
        case "task.cancel_requested" | "task.cancelled":
            return str(data["reason"])
        case "task.completed":
            data = effect["result"]
    return "" if data is None else _pairs(data) if isinstance(data, dict) else words.text(data)


def question(prompt: dict[str, Any]) -> str:
    data = prompt["data"]
    return words.text((data.get("question") if isinstance(data, dict) else data) or prompt["name"])


def _progress(progress: dict[str, Any]) -> str:
    amount = words.number(progress["current"])
    if progress["total"]:
        amount = _("{current} of {total}").format(current=amount, total=words.number(progress["total"]))
    return " · ".join(filter(None, [amount, progress["message"]]))


def _pairs(values: dict[Any, Any]) -> str:
    return " · ".join(f"{key}: {words.text(value)}" for key, value in values.items())
