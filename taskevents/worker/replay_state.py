"""The calls that one attempt has made, from which it can tell whether a stored result is a call's own.

The job's threads and asyncio tasks share this. The background writer never uses it.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from taskevents import payloads
from taskevents.exceptions import ReplayError
from taskevents.log.append import Log
from taskevents.worker import failures
from taskevents.worker.error_copies import describe_error
from taskevents.worker.once import OnceCall
from taskevents.worker.reporter import Reporter, recordings
from taskevents.worker.undoable import Undoable

USE_ITEM_KEY = "Put the item's key in the question's name or data."


class ReplayState:
    def __init__(
        self,
        run: Reporter,
        reported_metrics: set[str],
        shown_slots: list[str],
        earlier_failures: list[failures.FailedCall],
    ) -> None:
        self._run = run
        self._reported_metrics = reported_metrics
        self.unsaved_results: dict[str, tuple[OnceCall, Any]] = {}  # By slot, until their save has run.
        self._earlier_failures = earlier_failures
        self.errors: dict[str, ReplayError] = {}  # They fail the job even if it catches them.
        self.running_calls: list[OnceCall] = []
        self.shown_slots = shown_slots  # The `once` calls whose text viewers have.
        self._used_slots: dict[str, object] = {}  # Of `once` and `map` calls.
        self._failed_calls: list[OnceCall] = []
        self._failure_counts: dict[int, int] = {}  # The length of `_failed_calls` at a checkpoint, by seq.
        self._turns: Counter[str] = Counter()  # How often each question was asked.
        self._open_questions: set[str] = set()  # Asked, and not yet returned.
        self._posed_prompts: set[str] = set()
        self._checkpointed_questions = Undoable(frozenset[str]())  # Asked before the last checkpoint.
        self._guarded_questions: set[str] = set()  # Asked before the last `guard()` ended.

    @contextmanager
    def track_error(self, key: str) -> Iterator[None]:
        try:
            yield
        except ReplayError as error:
            self.errors[key] = error
            raise

    def raise_error(self, message: str) -> NoReturn:
        with self.track_error(message):
            raise ReplayError(message)

    def get_enclosing_calls(self) -> list[OnceCall]:
        return [call for call in recordings.get() if call.run is self._run and isinstance(call, OnceCall)]

    def has_unblocked_calls(self) -> bool:
        """Whether a `once` call is in progress that is not itself waiting for an answer or a map."""
        return any(not call.blocked_wait_count for call in self.running_calls)

    def is_in_unblocked_function(self) -> bool:
        calls = self.get_enclosing_calls()
        return any(call.is_function_running for call in calls) and not any(
            call.blocked_wait_count for call in calls
        )

    def reserve_name(self, slot: str, name: str) -> None:
        """A loop or a concurrent call that repeats a name would get the first call's result."""
        reservation = object()  # `setdefault` is atomic, so this holds between threads.
        if self._used_slots.setdefault(slot, reservation) is not reservation:
            self.raise_error(f"This attempt has used the name {name!r} already; give each call its own.")
        for outer in self.get_enclosing_calls():
            outer.nested_slots.append(slot)

    @contextmanager
    def enter_call(self, call: OnceCall) -> Iterator[OnceCall]:
        self.reserve_name(call.slot, call.name)
        self.running_calls.append(call)
        token = recordings.set((*recordings.get(), call))
        try:
            with self.track_error(call.slot):
                yield call
                if call.storage_error:
                    raise ReplayError(call.storage_error)
            self.errors.pop(call.slot, None)  # An earlier call with this name failed, and did not match.
        except BaseException as error:
            del self._used_slots[call.slot]  # The caller may try the call again.
            if call.is_function_running and failures.is_replayable(error):
                with suppress(Exception):  # A faulty `__str__` must not replace the error.
                    call.failure = describe_error(error)
            if call.failure:
                self._failed_calls.append(call)
            raise
        finally:
            with suppress(ValueError):  # An abandoned coroutine is closed in another context.
                recordings.reset(token)
            self.running_calls.remove(call)

    def replay_failure(self, call: OnceCall) -> None:
        """Raise the error that this call gave before the job's last wait, if there was one."""
        if error := call.load_failure(self._earlier_failures):
            self._restore_effects(call, with_text=not call.is_output_kept)
            self._restore_metrics(call, are_kept=call.is_output_kept)
            raise error

    def replay_result(self, call: OnceCall) -> None:
        self._restore_effects(call, with_text=call.slot not in self.shown_slots)
        self._restore_metrics(call, are_kept=True)
        self.mark_shown(call)

    def _restore_metrics(self, call: OnceCall, *, are_kept: bool) -> None:
        """Report the call's last values again if they were withdrawn, or overwritten by this attempt."""
        stale = {
            name: value
            for name, value in call.metrics.items()
            if not are_kept or name in self._reported_metrics
        }
        self._run.metric(
            **{name: json.loads(value) if isinstance(value, str) else value for name, value in stale.items()}
        )
        for outer in self.get_enclosing_calls()[:-1]:
            outer.metrics |= call.metrics

    def mark_shown(self, call: OnceCall) -> None:
        if call.stored_text and call.slot not in self.shown_slots:
            self.shown_slots.append(call.slot)

    def _restore_effects(self, call: OnceCall, *, with_text: bool) -> None:
        """Count what the skipped function did, and write its text, which this attempt has withdrawn."""
        self._used_slots |= dict.fromkeys(call.nested_slots, call)
        self._turns += call.questions
        for outer in self.get_enclosing_calls()[:-1]:
            outer.nested_slots += call.nested_slots
            outer.questions += call.questions
        for stream, text in call.stored_text.items() if with_text else ():
            self._run.write(text, stream)

    def describe_failures(self, checkpoint_seq: int) -> list[failures.FailedCall]:
        kept_count = self._failure_counts.get(checkpoint_seq, 0)  # The checkpoint keeps their output.
        return [
            call.describe_failure(checkpoint_seq, is_output_kept=index < kept_count)
            for index, call in enumerate(self._failed_calls)
        ]

    def record_checkpoint(self, log: Log) -> None:
        seq = log.row.head
        for call in list(self.running_calls):
            call.text_counts[seq] = len(call.texts)
        self._failure_counts[seq] = len(self._failed_calls)
        if self._turns:
            self._checkpointed_questions.set(log.db, frozenset(self._turns))

    def record_guard(self) -> None:
        self._guarded_questions.update(self._turns)

    def get_next_prompt(self, question: str, name: str, *, has_input: bool) -> str:
        """The digest of the question's prompt. A repeat in one attempt, as in a chat, is a new prompt."""
        if question in self._checkpointed_questions.get() or (
            question in self._guarded_questions and not has_input
        ):
            self.raise_error(
                f"This attempt asked {name!r} before its checkpoint or guard(), so a resumed one could take "
                f"that answer for this question. {USE_ITEM_KEY}"
            )
        return payloads.digest(question, self._turns[question])

    def record_pose(self, prompt: str) -> None:
        self._posed_prompts.add(prompt)

    def open_question(self, question: str, name: str) -> None:
        if question in self._open_questions:
            self.raise_error(
                f"This attempt is asking {name!r} already; the answers could be swapped. {USE_ITEM_KEY}"
            )
        self._open_questions.add(question)
        self._turns[question] += 1
        for outer in self.get_enclosing_calls():
            outer.questions[question] += 1

    def close_question(self, question: str) -> None:
        self._open_questions.discard(question)

    def get_unasked_prompts(self) -> set[str]:
        """The digests of the next repeat of each question. If one exists, an earlier attempt went further."""
        return {
            payloads.digest(question, turn) for question, turn in self._turns.items()
        } - self._posed_prompts
