"""The protocol's bodies as JSON Schema. The views have no serializers, because events are stored encoded."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from taskevents.api.views import MAX_POLLED
from taskevents.models import Status
from taskevents.payloads import MAX_NAME
from taskevents.worker.remote_calls import _STEP_OUTCOMES
from taskevents.worker.wire import MAX_CALLS

Schema = dict[str, Any]


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def record(required: dict[str, Schema], **optional: Schema) -> Schema:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def closed(required: dict[str, Schema], **optional: Schema) -> Schema:
    """A record that refuses other keys."""
    return record(required, **optional) | {"additionalProperties": False}


def array(items: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": items, **limits}


def mapping(values: Schema, **limits: Any) -> Schema:
    return {"type": "object", "additionalProperties": values, **limits}


def nullable(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def choice(values: Iterable[str]) -> Schema:
    return {"type": "string", "enum": list(values)}


ANY: Schema = {}
TEXT: Schema = {"type": "string"}
TRUTH: Schema = {"type": "boolean"}
NUMBER: Schema = {"type": "number"}
SECONDS = NUMBER | {"minimum": 0}
COUNT: Schema = {"type": "integer", "minimum": 0}
OBJECT = mapping(ANY)
ID = TEXT | {"format": "uuid"}
TIME = TEXT | {"format": "date-time"}
NAME = TEXT | {"minLength": 1, "maxLength": MAX_NAME}
CURSOR = TEXT | {"description": "A place in the log: an event's `cursor`, or a bare seq."}
REASON = choice(["pruned", "missing", "forked"])

_FIGURE = {"type": ["number", "string"], "description": "A string if a browser would misread the number."}
_STATE = {
    "status": ref("Status"),
    "attempt": COUNT,
    "progress": nullable(record({"current": _FIGURE, "total": nullable(_FIGURE), "message": TEXT})),
    "steps": array(record({"id": TEXT, "name": TEXT, "parent": nullable(TEXT)})),
    "data": OBJECT,
    "metrics": mapping(_FIGURE),
    "prompts": mapping(record({"name": TEXT, "data": ANY, "expires_at": nullable(TIME)})),
    "children": mapping(COUNT),
    "retries": COUNT,
    "retry_at": nullable(TIME),
    "cancel_requested": TRUTH,
    "result": ANY,
    "error": nullable(record({"code": TEXT, "message": TEXT})),
}
_TEXTS = {"text": mapping(TEXT)}
_PLACE = {"task": ID, "name": TEXT, "seq": COUNT, "cursor": CURSOR}
_PROBLEM = {"type": TEXT, "title": TEXT, "status": COUNT, "code": TEXT, "detail": TEXT}
STANDING = {
    "attempt": COUNT,
    "status": ref("Status"),
    "reported": COUNT,
    "lease": SECONDS,
    "cancel_requested": TRUTH,
}
CLOSED_PROMPTS = array(ref("ClosedPrompt"))
CALLS = array(ref("Call"), maxItems=MAX_CALLS)


def _frame(op: str, required: dict[str, Schema], **optional: Schema) -> Schema:
    return record({"op": choice([op])} | required, **optional)


def _call(call: str, required: dict[str, Schema], **optional: Schema) -> Schema:
    return closed({"call": choice([call])} | required, ago=SECONDS, **optional)


SCHEMAS: dict[str, Schema] = {
    "Status": choice(Status.values),
    "State": record(_STATE | _TEXTS),
    "Snapshot": record(_PLACE | {"state": ref("State")}, incomplete=TRUTH, reason=REASON),
    "ListedTask": record(_PLACE | {"state": record(_STATE), "created_at": TIME, "parent": nullable(ID)}),
    "Event": record(
        {"seq": COUNT, "id": TEXT, "cursor": CURSOR, "type": TEXT, "attempt": COUNT, "at": TIME},
        data=ANY,
        set=record({}, **_STATE, **_TEXTS) | {"description": "Replace these keys of the state."},
        append=mapping(TEXT, description="Then add each text to `state.text[name]`."),
    ),
    "Frame": {
        "oneOf": [
            {"allOf": [_frame("snapshot", {}), ref("Snapshot")]},
            _frame("events", {"task": ID, "events": array(ref("Event"))}),
            _frame("error", {"code": TEXT, "detail": TEXT}, task=TEXT, prompts=CLOSED_PROMPTS),
            _frame("heartbeat", {"n": COUNT, "heads": mapping(COUNT)}),
        ]
    },
    "Poll": record(
        {"tasks": mapping(record({}, after=nullable(CURSOR), token=nullable(TEXT)), maxProperties=MAX_POLLED)}
    ),
    "Call": {
        "oneOf": [
            _call("progress", {"current": NUMBER}, total=nullable(NUMBER), message=TEXT),
            _call("write", {"text": TEXT}, stream=NAME),
            _call("log", {"message": TEXT}, level=TEXT),
            _call("diagnose", {"text": TEXT}, level=TEXT),
            _call("metric", {"values": mapping(_FIGURE)}),
            _call("step_started", {"name": NAME}, id=NAME, parent=NAME),
            _call("step_ended", {}, name=NAME, id=NAME, outcome=choice(_STEP_OUTCOMES)),
            _call("emit", {"type": NAME}, data=ANY, id=NAME),
            _call("update", {"values": OBJECT}),
            _call("checkpoint", {"values": OBJECT}),
        ]
    },
    "Standing": record(STANDING),
    "ClosedPrompt": record(
        {
            "id": ID,
            "name": TEXT,
            "status": choice(["answered", "expired", "closed"]),
            "value": ANY,
            "by_me": TRUTH,
        }
    ),
    "Problem": record(_PROBLEM, prompts=CLOSED_PROMPTS),
    "Gap": record(_PROBLEM | {"reason": REASON, "snapshot": ref("Snapshot")}),
    "WorkerProblem": record(_PROBLEM, index=COUNT, retry_after=NUMBER, reported=COUNT, ended=ref("Status")),
}
