"""A remote worker's calls. They are untrusted, so each goes through the code that checks a local one."""

from __future__ import annotations

import inspect
import json
import re
import time
from collections.abc import Callable
from typing import Any

from taskevents import payloads
from taskevents.exceptions import Conflict, InvalidPayload
from taskevents.log import attempts, reports
from taskevents.log.append import Log
from taskevents.log.facts import Fact
from taskevents.worker.reporter import MAX_OPEN_STEPS, Reporter
from taskevents.worker.wire import plain_json

_STEP_OUTCOMES = ("completed", "failed", "stopped")
_LONGEST_AGO = 86_400
_SPELLED_NUMBER = re.compile(r"NaN|-?Infinity|-?[1-9][0-9]{15,3100}")  # As `payloads.clean` spells them.


def call_with[T](function: Callable[..., T], arguments: dict[str, Any], *first: Any) -> T:
    """Call a function with keywords from a request."""
    signature = inspect.signature(function)
    known = list(signature.parameters)[len(first) :]
    for unknown in sorted(arguments.keys() - set(known)):
        raise InvalidPayload(f"There is no field {unknown!r:.60}; the fields are {', '.join(known)}.")
    try:
        signature.bind(*first, **arguments)
    except TypeError as error:
        raise InvalidPayload(f"The request is {error}.") from None
    return function(*first, **arguments)


def apply(log: Log, calls: list[Any], skip: int) -> None:
    """Write all but the first `skip` calls. A refusal of one call has its `index`."""
    receiver = _Receiver(log)
    for index, call in enumerate(calls[skip:], skip):
        try:
            receiver.receive(call)
        except (InvalidPayload, Conflict) as error:
            refusal = type(error)(f"calls[{index}]: {error}")
            vars(refusal)["index"] = index
            raise refusal from None
    receiver.write_reports()


class _Receiver(Reporter):
    def __init__(self, log: Log) -> None:
        super().__init__(log.row.attempt, log.state["metrics"])
        self._log = log
        self._steps = {step["id"]: step for step in log.state["steps"]}
        self._emitted: dict[str | None, Fact] = {}  # Not in the database yet, where `repeats` looks.
        self._reports: list[reports.Report] = []
        self._taken = 0
        self._calls: dict[str, Callable[..., None]] = {
            "progress": self.progress,
            "write": self.write,
            "log": self.log,
            "diagnose": self.diagnose,
            "metric": self._metric,
            "step_started": self._step_started,
            "step_ended": self._step_ended,
            "emit": self._emit,
            "update": self._update,
            "checkpoint": self._checkpoint,
        }

    def receive(self, call: Any) -> None:
        arguments = dict(_object(call, "A call"))
        name = arguments.pop("call", None)
        if not (method := self._calls.get(str(name).strip().lower())):
            raise InvalidPayload(f'"call" must be one of {", ".join(self._calls)}, not {name!r:.60}.')
        at = time.time() - min(payloads.seconds(arguments.pop("ago", 0), "ago", zero=True), _LONGEST_AGO)
        call_with(method, arguments)
        for kind, _, *values in self._buffer.after(self._taken):
            self._reports.append((kind, at, *values))
            self._taken += 1

    def write_reports(self) -> None:
        reports.write(self._log, self._reports)
        self._reports = []

    def _wait_for_room(self) -> None:
        """The size of a request bounds the buffer."""

    def _metric(self, values: Any) -> None:
        self.metric(**{name: _unspelled(value) for name, value in _object(values, "values").items()})

    def _step_id(self, given: Any) -> str:
        return f"{self.attempt}.{payloads.name(given, 'The name or id of a step')}"

    def _step_started(self, name: Any, id: Any = None, parent: Any = None) -> None:
        step = {"id": self._step_id(name if id is None else id), "name": self.step(name).name, "parent": None}
        if step["id"] in self._steps:
            raise InvalidPayload(f"The step {name!r} is open already; give each an id of its own.")
        if len(self._steps) >= MAX_OPEN_STEPS:
            raise InvalidPayload(f"A task has at most {MAX_OPEN_STEPS} steps open at once.")
        if parent is not None:
            step["parent"] = self._step_id(parent)
        self._steps[step["id"]] = step
        self._buffer.add("step_started", step)

    def _step_ended(self, name: Any = None, id: Any = None, outcome: Any = "completed") -> None:
        outcome = one_of(outcome, _STEP_OUTCOMES, "outcome")
        if not (step := self._steps.pop(self._step_id(given := name if id is None else id), None)):
            raise InvalidPayload(f"No step {given!r} is open.")
        self._buffer.add("step_ended", step, outcome)

    def _emit(self, type: Any, data: Any = None, id: Any = None) -> None:
        fact = Fact.checked(type, data, id)
        if fact.id is not None and (first := self._emitted.get(fact.id)):
            if payloads.digest(*first) != payloads.digest(*fact):
                raise Conflict(f"An earlier call has the id {fact.id!r}, with another type or data.")
        elif not fact.repeats(self._log):
            self.write_reports()
            fact.append_to(self._log)
            self._emitted[fact.id] = fact

    def _update(self, values: Any) -> None:
        cleaned = payloads.clean(_object(values, "values"), "data")
        self.write_reports()
        self._log.append("data", "task.updated", set={"data": self._log.state["data"] | cleaned})

    def _checkpoint(self, values: Any) -> None:
        values = plain_json(_object(values, "values"), "checkpoint")
        self.write_reports()
        attempts.save_checkpoint(self._log, values, self._log.ledger.checkpoint.get("spoken", []))


def one_of(given: Any, choices: tuple[str, ...], label: str) -> str:
    if (spelled := str(given).strip().lower()) not in choices:
        raise InvalidPayload(f"{label} must be one of {', '.join(choices)}, not {given!r:.60}.")
    return spelled


def _unspelled(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and _SPELLED_NUMBER.fullmatch(value) else value


def _object(value: Any, label: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidPayload(f"{label} must be a JSON object, not {value!r:.60}.")
    return value
