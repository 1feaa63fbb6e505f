"""What each endpoint takes and answers. The generator adds the paths and the site's authentication."""

from __future__ import annotations

from taskevents.api import listing, stream, views, workers
from taskevents.log import pages
from taskevents.openapi import schemas as s
from taskevents.openapi.schemas import Schema, ref
from taskevents.worker.remote_attempts import OUTCOMES

TOKEN_SCHEMES = {
    "taskToken": {"type": "apiKey", "in": "query", "name": "token", "description": "`taskevents.token()`"},
    "taskTokenHeader": {
        "type": "apiKey",
        "in": "header",
        "name": "X-Task-Token",
        "description": "`taskevents.token()`",
    },
    "workerToken": {"type": "http", "scheme": "bearer", "description": "`taskevents.worker_token()`"},
}

_REFUSALS = {
    400: "`invalid`",
    401: "`unauthenticated`",
    403: "`unauthenticated`, `token_expired`, `prompt_closed` or `forbidden`",
    404: "`not_found`: no such task or prompt, or no right to see it",
    409: "`finished` or `conflict`; for a worker also `busy`, `superseded` or `out_of_order`",
    411: "`length_required`",
    413: "`too_large`",
}
_TASK = {"name": "task", "in": "path", "required": True, "schema": s.ID}
_BY_TOKEN: Schema = {"security": [{"taskTokenHeader": []}, {"taskToken": []}]}


def _content(description: str, schema: Schema, kind: str = "application/json") -> Schema:
    return {"description": description, "content": {kind: {"schema": schema}}}


def _problem(description: str, name: str) -> Schema:
    return _content(description, ref(name), "application/problem+json")


def _query(name: str, schema: Schema, description: str) -> Schema:
    return {"name": name, "in": "query", "schema": schema, "description": description}


def _limit(default: int, most: int) -> Schema:
    return _query("limit", s.COUNT | {"minimum": 1, "maximum": most, "default": default}, "The page's size.")


def _operation(
    name: str,
    summary: str,
    answer: Schema,
    *parameters: Schema,
    body: Schema | None = None,
    conflicts: bool = False,
    problem: str = "Problem",
    responses: Schema | None = None,
) -> Schema:
    applies = {404: _TASK in parameters, 409: conflicts, 411: bool(body), 413: bool(body)}
    refusals = {
        str(code): _problem(text, problem) for code, text in _REFUSALS.items() if applies.get(code, True)
    }
    operation = {
        "operationId": name,
        "summary": summary,
        "tags": ["workers" if name.startswith("worker") else "viewers"],
        "parameters": list(parameters),
        "responses": {"200": _content("OK", answer)} | refusals | (responses or {}),
    }
    if body:
        operation["requestBody"] = _content("JSON", body) | {"required": bool(body.get("required", True))}
    return operation


def _for_workers(name: str, summary: str, answer: Schema, required: Schema, **optional: Schema) -> Schema:
    run = s.NAME | {"description": "Invented by the worker, and the same throughout one attempt."}
    body = s.closed({"run": run} | required, **optional)
    operation = _operation(name, summary, answer, _TASK, body=body, conflicts=True, problem="WorkerProblem")
    return operation | {"security": [{"workerToken": []}]}


_SENT = {"after": s.COUNT | {"description": "How many calls this run sent before these."}}

OPERATIONS: dict[type, Schema] = {
    listing.ListView: _operation(
        "listTasks",
        "The tasks that the caller may see, newest first",
        s.record({"results": s.array(ref("ListedTask")), "next": s.nullable(s.TEXT)}),
        _query("status", s.TEXT, "Statuses with commas between them, or `active`."),
        _query("name", s.TEXT, "The task's name."),
        _query("subject", s.TEXT, "`app.model:pk`"),
        _query("parent", s.TEXT, "A task's id, or `none`."),
        _query("mine", s.TRUTH, "Only the caller's own."),
        _query("waiting_for_me", s.TRUTH, "Only those that wait for the caller's answer."),
        _query("before", s.TEXT, "As it is in `next`."),
        _limit(listing.DEFAULT_TASKS, listing.MAX_TASKS),
    ),
    views.PollView: _operation(
        "pollTasks",
        "What is new in several tasks; one with no cursor gets a snapshot",
        s.record({"frames": s.array(ref("Frame"))}),
        body=ref("Poll"),
    )
    | {"security": [{}]},  # The tokens are in the body.
    views.TicketView: _operation(
        "createTicket",
        "A ticket for the WebSocket",
        s.record({"ticket": s.TEXT, "expires_in": s.SECONDS, "user": s.TEXT}),
    ),
    views.SnapshotView: _operation("getSnapshot", "A task's state", ref("Snapshot"), _TASK) | _BY_TOKEN,
    views.RightsView: _operation(
        "getRights",
        "Whether the caller may cancel, and which prompts they may answer",
        s.record({"cancel": s.TRUTH, "answer": s.array(s.ID)}),
        _TASK,
    )
    | _BY_TOKEN,
    views.EventsView: _operation(
        "listEvents",
        "A page of the log",
        s.record({"events": s.array(ref("Event")), "head": s.COUNT, "more": s.TRUTH}),
        _TASK,
        _query("after", s.CURSOR, "By default the log's start."),
        _limit(pages.DEFAULT_EVENTS, pages.MAX_EVENTS),
        responses={"410": _problem("`gap`: the history is gone, so carry on from the snapshot", "Gap")},
    )
    | _BY_TOKEN,
    stream.StreamView: _operation(
        "streamEvents",
        "Server-sent events",
        s.TEXT,
        _TASK,
        _query("after", s.CURSOR, "Without it, the stream starts with a snapshot."),
        _query("format", s.choice(["json", "html"]), "`html` sends the rendered card."),
        {"name": "Last-Event-ID", "in": "header", "schema": s.CURSOR, "description": "Beats `after`."},
        responses={
            "200": _content("A message for each event or snapshot, then `end`", s.ANY, "text/event-stream"),
            "204": {"description": "`Last-Event-ID` is the task's ending"},
        },
    )
    | _BY_TOKEN,
    views.CancelView: _operation(
        "cancelTask",
        "Cancel a task; a session needs its CSRF token",
        ref("Snapshot"),
        _TASK,
        body=s.record({}, reason=s.nullable(s.TEXT)),
    ),
    views.AnswerView: _operation(
        "answerPrompt",
        "Answer a prompt; a session needs its CSRF token",
        {"oneOf": [ref("Snapshot"), s.record({"task": s.ID, "prompts": s.CLOSED_PROMPTS})]},
        _TASK,
        body=s.record({"prompt": s.TEXT | {"description": "Its id or its name."}, "value": s.ANY}),
        conflicts=True,
    ),
    workers.ClaimView: _for_workers(
        "workerClaim",
        "Start an attempt",
        s.record(s.STANDING | {"name": s.TEXT, "saved": s.OBJECT}),
        {},
        worker=s.NAME,
    ),
    workers.ReportView: _for_workers(
        "workerReport", "Apply a batch of calls", ref("Standing"), _SENT | {"calls": s.CALLS}
    ),
    workers.RenewView: _for_workers("workerRenew", "Renew the lease", ref("Standing"), {}),
    workers.FinishView: _for_workers(
        "workerFinish",
        "End the attempt",
        ref("Standing"),
        _SENT | {"outcome": s.choice(OUTCOMES)},
        calls=s.CALLS,
        result=s.ANY,
        message=s.nullable(s.TEXT),
        diagnostics=s.nullable(s.TEXT),
        retry_after=s.SECONDS,
    ),
}
