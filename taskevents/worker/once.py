"""One call of `run.once`, and its row in `Saved`."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from taskevents import exact, payloads
from taskevents.exceptions import InvalidPayload, ReplayError
from taskevents.fingerprints import fingerprint_call
from taskevents.log import sql
from taskevents.log.append import Log
from taskevents.log.attempts import build_insert
from taskevents.models import Saved
from taskevents.worker import failures
from taskevents.worker.error_copies import rebuild_error
from taskevents.worker.reporter import Recording, Reporter


def _build_query(task_id: UUID, slot: str) -> QuerySet[Any, Any]:
    return Saved.objects.filter(task=task_id, slot=slot).values_list("value", "metadata")


class OnceCall(Recording):
    """A later attempt skips the function, so what it did through `run` is stored with its result."""

    def __init__(
        self, run: Reporter, name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> None:
        super().__init__(run)
        self.name = payloads.name(name, "name")
        if not callable(function):
            raise InvalidPayload(f"once({name!r}) takes a function and its arguments, not {function!r:.60}.")
        self.slot = payloads.digest("once", self.name)
        self.function_name, self.inputs = fingerprint_call(function, args, kwargs)
        self._list_lengths = [(each, len(each)) for each in (*args, *kwargs.values()) if type(each) is list]
        self.result: Any = None
        self.stored_text: dict[str, str] = {}
        self.storage_error: str | None = None  # Why the result could not be stored.
        self.nested_slots: list[str] = []  # Of the `once` and `map` calls that the function made.
        self.questions: Counter[str] = Counter()  # How often the function asked each question.
        self.text_counts: dict[int, int] = {}  # The length of `texts` at each checkpoint, by its seq.
        self.is_output_kept = False  # For a failed call: a checkpoint followed it.
        self.blocked_wait_count = 0
        self.is_function_running = False
        self.failure: dict[str, Any] | None = None  # The function's error, or how soon it was cancelled.

    def load(self, task_id: UUID) -> bool:
        """Read what an earlier attempt stored. False if there is nothing."""
        if not (rows := sql.select(sql.connection(), _build_query, task_id, self.slot)):
            return False
        value, metadata_json = rows[0]
        metadata = json.loads(metadata_json or "{}")  # Format 1 has none.
        function_name = metadata.get("function")
        if function_name and self.function_name and function_name != self.function_name:
            raise ReplayError(
                f"An earlier attempt stored once({self.name!r}) for the function {function_name}, not "
                f"{self.function_name}. Give each call its own name."
            )
        inputs = metadata.get("inputs", self.inputs)
        if changed := sorted({label for label, _ in inputs.items() ^ self.inputs.items()}):
            raise ReplayError(
                f"An earlier attempt stored once({self.name!r}) with another value of {', '.join(changed)}. "
                "If it varies, as the time does, get it inside the function or from an earlier once(). In a "
                "loop, put the item's key in the name, not its index."
            )
        if metadata.get("resized_list"):
            raise ReplayError(
                f"The function of once({self.name!r}) added to or removed from a list that it was given, and "
                "this attempt skips the function. Return the change, and apply it outside once()."
            )
        self.result, self.stored_text = exact.loads(value)
        self.storage_error = metadata.get("error")
        self.nested_slots, self.metrics = metadata.get("slots", []), metadata.get("metrics", {})
        self.questions = Counter(metadata.get("questions", {}))
        return True

    def describe_failure(self, checkpoint_seq: int, *, is_output_kept: bool) -> failures.FailedCall:
        return {
            "call": [self.slot, self.function_name, self.inputs],
            "error": self.failure,
            "is_output_kept": is_output_kept or self.is_output_kept,
            "text": self.join_texts(checkpoint_seq),
            "metrics": self.metrics,
            "slots": self.nested_slots,
            "questions": dict(self.questions),
        }

    def load_failure(self, failed_calls: list[failures.FailedCall]) -> Exception | None:
        """Take this call's first entry out of `failed_calls`, and return its error."""
        for failed in failed_calls:
            if failed["call"] == [self.slot, self.function_name, self.inputs]:
                failed_calls.remove(failed)
                self.stored_text, self.nested_slots = failed["text"], failed["slots"]
                self.metrics, self.is_output_kept = failed["metrics"], failed["is_output_kept"]
                self.questions, self.failure = Counter(failed["questions"]), failed["error"]
                if "cancelled_after" in failed["error"]:
                    return failures.CancelledBefore(failed["error"]["cancelled_after"])
                return rebuild_error(failed["error"])
        return None

    def join_texts(self, checkpoint_seq: int) -> dict[str, str]:
        """The text since the last committed checkpoint. Earlier text is never withdrawn."""
        parts = defaultdict(list)
        for stream, text in self.texts[self.text_counts.get(checkpoint_seq, 0) :]:
            parts[stream].append(text)
        return {stream: "".join(pieces) for stream, pieces in parts.items()}

    def save(self, log: Log, result: Any) -> None:
        """An unstorable result is recorded as an error, so that no later attempt calls the function again."""
        texts = self.join_texts(log.ledger.checkpoint.get("seq", 0))
        try:
            exact.dumps(result, f"The result of {self.name!r}")
            value = exact.dumps([result, texts], f"The result and text of {self.name!r}")
        except InvalidPayload as error:
            self.storage_error = f"{error} The function has run, and is not called again."
            value = exact.dumps([None, {}], "value")
        metadata = {
            "function": self.function_name,
            "inputs": self.inputs,
            "error": self.storage_error,
            "resized_list": any(len(each) != length for each, length in self._list_lengths),
            "slots": self.nested_slots,
            "questions": self.questions,
            "metrics": self.metrics,
        }
        log.statements += build_insert(log.db, log.id, self.slot, value, payloads.encode(metadata))
        self.result, self.stored_text = exact.loads(value)
        for name in self.metrics:  # They are not reported again, so a later attempt keeps them.
            log.ledger.checkpoint.setdefault("once_metrics", {})[name] = (
                log.row.head,
                log.state["metrics"][name],
            )
