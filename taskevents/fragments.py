"""A task as HTML: the first paint of `<task-progress>`, and the fragments that htmx swaps in.

The markup is `card.html` and the words are `labels()`. card.js fills the same parts with the same
words as the state changes; a browser test holds the two to one result.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterable
from typing import Any

from django.template.loader import render_to_string
from django.utils.formats import number_format
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from taskevents.log.prompts import get_choices, get_input_type
from taskevents.models import ENDINGS, Status

TEXT_TAIL = 10_000  # A running task is rendered again and again, so only the end of its text is.

_LINK = re.compile(r"https?://|/(?![/\\\s])", re.IGNORECASE)


def render_fragment(snapshot: dict[str, Any]) -> str:
    """A read-only card. It needs no request and no database."""
    return render("taskevents/card.html", {"card": card(snapshot)})


def render_closed_fragment(prompts: Iterable[dict[str, Any]]) -> str:
    return render("taskevents/card.html", {"card": build_closed_card(prompts)})


def render(template: str, context: dict[str, Any]) -> SafeString:
    html = render_to_string(template, context)
    # A lone surrogate can't be sent as UTF-8, and a carriage return would end a line of SSE.
    return SafeString(html.encode(errors="replace").decode().replace("\r\n", "\n").replace("\r", "\n"))


def labels() -> dict[str, str]:
    return {
        **{status.value: str(status.label) for status in Status},
        "retrying": _("Waiting to retry"),
        "cancelling": _("Cancelling"),
        "attempt": _("Attempt {number}"),
        "amount": _("{current} of {total}"),
        "percent": _("{number}%"),
        "time_left": _("Time left: {time}"),
        "retry_in": _("Next attempt in {time}"),
        "approve": _("Approve"),
        "reject": _("Reject"),
        "send": _("Send"),
        "closed": _("Closed"),
        "answered_by_me": _("You answered: {answer}."),
        "answered_by_other": _("Someone else answered."),
        "request_expired": _("The request expired."),
        "request_withdrawn": _("The request was withdrawn."),
        "request_closed": _("The request is closed."),
        "incomplete": _("Part of the text was lost."),
        "log_cut": _("Earlier lines are not shown."),
        "reconnecting": _("Reconnecting… What you see may be out of date."),
        "not_found": _("This task does not exist, or you may not see it."),
        "unauthenticated": _("Updates have stopped. Sign in to see more."),
        "token_expired": _("Updates have stopped. Reload the page to see more."),
        "too_late": _("Your answer came too late, and was not used."),
        "refused": _("That was not allowed. Reload the page and try again."),
        "not_sent": _("The server could not be reached. Try again."),
    }


def card(
    snapshot: dict[str, Any], *, title: str = "", cancel: bool = False, answer: Collection[str] = ()
) -> dict[str, Any]:
    """What `card.html` shows. `cancel` and `answer` are the viewer's rights."""
    state, words = snapshot["state"], labels()
    ended = state["status"] in ENDINGS
    fraction = _fraction(state)
    percent = int((fraction or 0) * 100 + 1e-9)  # 0.29 * 100 is just under 29.
    result = state["result"]
    link = result.get("url") if isinstance(result, dict) else None
    link = link if isinstance(link, str) and _LINK.match(link) else ""
    progress = state["progress"] or {}
    attempt = min(
        state["attempt"], state["retries"] + 1
    )  # Neither a resume nor a retry that is yet to start.
    return {
        "title": title or snapshot["name"],
        "status": state["status"],
        "status_label": words[_phase(state)],
        "attempt": words["attempt"].format(number=attempt) if attempt > 1 else "",
        "bar": "" if fraction is None else str(fraction),
        "percent": words["percent"].format(number=percent) if progress.get("total") else "",
        "amount": _amount(progress, state["status"], words),
        "message": progress.get("message") or "",
        "steps": _step_paths(state["steps"]),
        "children": [
            f"{words[status]}: {_number(state['children'][status])}"
            for status in Status.values
            if status in state["children"]
        ],
        "streams": [
            (name, text if ended or len(text) <= TEXT_TAIL else "…" + text[-TEXT_TAIL:])
            for name, text in state.get("text", {}).items()
        ],
        "incomplete": words["incomplete"] if snapshot.get("incomplete") else "",
        "prompts": [_prompt(key, prompt, key in answer, words) for key, prompt in state["prompts"].items()],
        "result": "" if result is None or isinstance(result, dict) else _text(result),
        "fields": _fields(result, omit=["url"] if link else []),
        "link": link,
        "error": state["error"]["message"] if state["error"] else "",
        "cancel": cancel and not ended and not state["cancel_requested"],
    }


def build_closed_card(prompts: Iterable[dict[str, Any]], *, title: str = "") -> dict[str, Any]:
    """What `card.html` shows to a user whose access ended with `prompts`, from `PromptClosed.prompts`."""
    words = labels()
    return {
        "title": title,
        "status": "closed",
        "status_label": words["closed"],
        "closed_prompts": [(prompt["name"], _describe_outcome(prompt, words)) for prompt in prompts],
    }


def _describe_outcome(prompt: dict[str, Any], words: dict[str, str]) -> str:
    if prompt["status"] != "answered":
        return words["request_expired" if prompt["status"] == "expired" else "request_withdrawn"]
    if not prompt["by_me"]:
        return words["answered_by_other"]
    value = prompt["value"]
    answer = words["approve" if value else "reject"] if isinstance(value, bool) else _text(value)
    return words["answered_by_me"].format(answer=answer)


def _phase(state: dict[str, Any]) -> str:
    if state["cancel_requested"] and state["status"] not in ENDINGS:
        return "cancelling"
    return "retrying" if state["status"] == "pending" and state["retry_at"] else str(state["status"])


def _fraction(state: dict[str, Any]) -> float | None:
    """How full the bar is. None makes it indeterminate, which only work in hand deserves."""
    progress = state["progress"] or {}
    if state["status"] == "completed":
        return 1
    if progress.get("total"):
        fraction = float(progress["current"]) / float(progress["total"])
        return 0 if math.isnan(fraction) else min(1, max(0, fraction))
    return None if state["status"] == "running" else 0


def _amount(progress: dict[str, Any], status: str, words: dict[str, str]) -> str:
    if progress.get("total"):
        if status == "completed" and float(progress["current"]) < float(progress["total"]):
            return ""  # "3 of 10" would contradict the full bar.
        return words["amount"].format(current=_number(progress["current"]), total=_number(progress["total"]))
    return _number(progress["current"]) if progress.get("current") else ""


def _number(value: float | str) -> str:
    if isinstance(value, str):
        return value
    rounded = round(value, 2)
    return number_format(int(rounded) if rounded == int(rounded) else rounded, force_grouping=True)


def _step_paths(steps: list[dict[str, Any]]) -> list[str]:
    """One line for each innermost step. A step is listed after its parent."""
    paths: dict[str, str] = {}
    for step in steps:
        paths[step["id"]] = " \u203a ".join(filter(None, [paths.get(step["parent"]), step["name"]]))
    parents = {step["parent"] for step in steps}
    return [path for key, path in paths.items() if key not in parents]


def _prompt(key: str, prompt: dict[str, Any], may_answer: bool, words: dict[str, str]) -> dict[str, Any]:
    data = prompt["data"] if isinstance(prompt["data"], dict) else {"question": prompt["data"]}
    input_type = get_input_type(data)
    typed = input_type == "text"
    if typed:
        buttons = [(words["send"], "")]
    elif choices := get_choices(data):
        buttons = [(_text(choice), json.dumps(choice, separators=(",", ":"))) for choice in choices]
    elif input_type == "json":
        buttons = []  # The site's own UI answers it.
    else:
        buttons = [(words["approve"], "true"), (words["reject"], "false")]
    return {
        "id": key,
        "question": _text(data.get("question") or prompt["name"]),
        "fields": _fields(data, omit=["question", "choices", *(["input"] if input_type else [])]),
        "typed": typed,
        "buttons": buttons,
        "may_answer": may_answer,
    }


def _fields(value: Any, omit: list[str]) -> list[tuple[str, str]]:
    if not isinstance(value, dict):
        return []
    return [(key, _text(item)) for key, item in value.items() if key not in omit]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
